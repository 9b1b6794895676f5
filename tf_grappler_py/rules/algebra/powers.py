"""Powers, roots, logarithms and quotients in cheaper forms."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import fits_into, size_of
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import (
    TRUE_DIVISIONS,
    both_orders,
    inverted,
    is_all,
    is_private,
    is_real,
    is_smaller,
    may_flip_zeros,
    may_round,
)

_FEW = 256  # Elements for which starting a kernel costs more than running it.
_SOFTMAX_SPAN = {tf.bfloat16: 40, tf.float32: 40, tf.float64: 600}  # No probability underflows within it.
_WHOLE_POWERS: dict[float, Callable[[Value, Builder], Value]] = {
    0: lambda x, b: b.op("OnesLike", x),
    1: lambda x, b: x,
    2: lambda x, b: b.op("Square", x),
    3: lambda x, b: b.op("Mul", x, b.op("Square", x)),
    4: lambda x, b: b.op("Square", b.op("Square", x)),
}


@rule("Pow", numerics=ROUNDING)
def convert_pow(node: Node, b: Builder) -> Replacement:
    """A power of 0 to 4, -1 or ±0.5 needs no `Pow`. For a root, the base must be neither -inf nor -0."""
    x, exponent = node.inputs
    if exponent.const is None or exponent.const.fill is None or not is_real(x):
        return None
    if not fits_into(exponent.shape, x.shape):
        return None
    power = float(exponent.const.fill)
    if power in _WHOLE_POWERS:
        b.covers(node)
        return _WHOLE_POWERS[power](x, b)
    if power < 0 and not (x.dtype.is_floating and may_round(node, b)):
        return None
    if power == -1:
        return b.op("RealDiv", 1, x)
    if abs(power) == 0.5:
        known = bounds(x)
        hides_zeros = not known.may_be_negative_zero or (power > 0 and may_flip_zeros(node, b))
        if b.fast_math or (known.low > -math.inf and hides_zeros):
            return b.op("Sqrt" if power > 0 else "Rsqrt", x)


@rule("Mul", "MulNoNan", keeps_gradients=True)
def multiply_by_itself(node: Node, b: Builder) -> Replacement:
    """`x * x` is the square of a real `x`."""
    x, other = node.inputs
    if x is other and is_real(x) and (node.op == "Mul" or not b.context.keeps_gradients):
        b.covers(node)
        return b.op("Square", x)


@rule("Square", numerics=ROUNDING, keeps_gradients=True)
def fuse_squared_difference(node: Node, b: Builder) -> Replacement:
    """`square(a - c)` is one op. Not for complex numbers, where that op multiplies by the conjugate."""
    difference = node.inputs[0]
    if is_private(difference, ["Sub"]) and is_real(difference):
        b.covers(difference.node)
        return b.op("SquaredDifference", *difference.node.inputs)


@rule(*TRUE_DIVISIONS, "Xdivy", numerics=ROUNDING)
def divide_by_square_root(node: Node, b: Builder) -> Replacement:
    """`x / sqrt(y)` is `x * rsqrt(y)`."""
    x, root = node.inputs
    if is_private(root, ["Sqrt"]) and x.dtype.is_floating and may_round(node, b):
        if node.op == "Xdivy" and not may_flip_zeros(node, b):  # It keeps a -0, and MulNoNan does not.
            return None
        inverse = b.op("Rsqrt", root.node.inputs[0])
        return b.op("MulNoNan", inverse, x) if node.op == "Xdivy" else b.op("Mul", x, inverse)


@rule("Reciprocal", "Inv", numerics=ROUNDING)
def reciprocal_of_square_root(node: Node, b: Builder) -> Replacement:
    """`1 / sqrt(x)` is `rsqrt(x)`."""
    root = node.inputs[0]
    if is_private(root, ["Sqrt"]) and root.dtype.is_floating and may_round(node, b):
        return b.op("Rsqrt", root.node.inputs[0])


@rule("Mul", numerics=ROUNDING)
def multiply_by_reciprocal(node: Node, b: Builder) -> Replacement:
    """`x * (1 / y)` is `x / y`, unless `y` is small enough for its reciprocal to be the cheaper way."""
    for x, inverse in both_orders(node):
        if (y := inverted(inverse)) and inverse.is_private and x.dtype in (tf.float32, tf.float64):
            is_worth_it = x is not inverse and inverse.shape is not None and inverse.shape == node.output.shape
            return b.op("RealDiv", x, y) if is_worth_it and may_round(node, b) else None


@rule(*TRUE_DIVISIONS, numerics=ROUNDING)
def merge_divisions(node: Node, b: Builder) -> Replacement:
    """`(x / p) / q` is `x / (p * q)`, where `p * q` provably neither overflows nor vanishes, or under `fast_math`."""
    quotient, second = node.inputs
    if not is_private(quotient, TRUE_DIVISIONS) or not quotient.dtype.is_floating:
        return None
    x, first = quotient.node.inputs
    if (first is second or (is_smaller(first, x) and is_smaller(second, x))) and may_round(node, b):
        product = b.op("Mul", first, second)
        if b.fast_math or (bounds(product).is_finite and not bounds(product).may_be_zero):
            b.covers(quotient.node)
            return b.op("RealDiv", x, product)


@rule("Log", numerics=ROUNDING)
def convert_log1p(node: Node, b: Builder) -> Replacement:
    """`log(1 + x)` is `log1p(x)`, which is also more accurate near 0."""
    total = node.inputs[0]
    if is_private(total, family.ADDS) and total.dtype.is_floating:
        for x, one in both_orders(total.node):
            if is_all(one, 1, x) and may_round(node, b):
                return b.op("Log1p", x)


@rule("Sub", numerics=ROUNDING)
def convert_expm1(node: Node, b: Builder) -> Replacement:
    """`exp(x) - 1` is `expm1(x)`. On a CPU that kernel also takes a logarithm, so there `x` must be small."""
    power, one = node.inputs
    if is_private(power, ["Exp"]) and is_all(one, 1, power) and power.dtype.is_floating and may_round(node, b):
        is_cheaper = (size_of(power.shape) or math.inf) <= _FEW or b.context.target.device_type(node) != "CPU"
        return b.op("Expm1", power.node.inputs[0]) if is_cheaper else None


@rule("Log", numerics=ROUNDING)
def log_of_softmax(node: Node, b: Builder) -> Replacement:
    """`log(softmax(x))` is `log_softmax(x)` where no probability can underflow to 0, or under `fast_math`."""
    if is_private(softmax := node.inputs[0], ["Softmax"]):
        known = bounds(logits := softmax.node.inputs[0])
        is_narrow = known.is_finite and known.high - known.low < _SOFTMAX_SPAN.get(logits.dtype, 0)
        if b.fast_math or (is_narrow and may_round(node, b)):
            b.covers(softmax.node)
            return b.op("LogSoftmax", logits)
