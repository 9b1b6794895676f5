"""Work is done on small tensors before they are repeated, and repeating is left to ops that broadcast anyway."""

from __future__ import annotations

import functools

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import broadcast, fits_into
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import REPEATS, both_orders, is_private, is_smaller, may_round, with_operand

_BROADCASTING = family.BINARY | {"AddN"}
_MAX_BROADCAST_RANK = 5
_MAX_READERS = 16
_ASSOCIATIVE = family.ADDS | {"Mul"}


@rule(*family.BINARY, stage="constfold", keeps_gradients=True)
def shrink_uniform_operand(node: Node, b: Builder) -> Replacement:
    """A large constant of one repeated number becomes a scalar, if the other operand gives the result its shape."""
    for index, (constant, x) in enumerate(both_orders(node)):
        tensor = constant.const
        if tensor is None or tensor.size < 64 or tensor.fill is None or not fits_into(tensor.shape, x.shape):
            continue
        if node.op not in family.ADDS or tensor.shape == x.shape:  # A bias has to stay a vector to be fused.
            return with_operand(node, index, b.const(tensor.fill, tensor.dtype), b)


@rule(*family.UNARY, *family.BINARY, numerics=ROUNDING, keeps_gradients=True)
def compute_before_repeating(node: Node, b: Builder) -> Replacement:
    """An element-wise op on tiled, filled or broadcast tensors and small ones is done before the repeating."""
    for repeated in node.inputs:
        if not is_private(repeated, ("BroadcastTo", "Fill", "Tile")) or not (source := _source(repeated, b)):
            continue
        operands = [(x.op in REPEATS and _source(x, b)) or x for x in node.inputs]
        is_all_repeated = node.output.shape == repeated.shape
        if is_all_repeated and not may_raise(node) and all(fits_into(x.shape, source.shape) for x in operands):
            return with_operand(repeated.node, int(repeated.op == "Fill"), b.like(node, *operands), b)


@rule(*family.BINARY, keeps_gradients=True)
def broadcast_implicitly(node: Node, b: Builder) -> Replacement:
    """An operand is not tiled, filled or broadcast if the op would broadcast it to the same shape."""
    for index, (repeated, other) in enumerate(both_orders(node)):
        if repeated.op in REPEATS and (source := _source(repeated, b)) and not may_raise(node):
            gives_the_shape = broadcast(source.shape, other.shape) == node.output.shape
            if gives_the_shape and (source.shape == () or _can_all_broadcast(repeated)):
                return with_operand(node, index, source, b)


@rule("AddN", numerics=ROUNDING, keeps_gradients=True)
def add_repeated_term(node: Node, b: Builder) -> Replacement:
    """A short `AddN` with a tiled, filled or broadcast term becomes additions, which broadcast it for free."""
    if 2 <= len(node.inputs) <= 3 and any(is_private(term, REPEATS) and _source(term, b) for term in node.inputs):
        return None if may_raise(node) else functools.reduce(lambda x, y: b.op("AddV2", x, y), node.inputs)


@rule(*_ASSOCIATIVE, numerics=ROUNDING)
def minimize_broadcasts(node: Node, b: Builder) -> Replacement:
    """In `(x * p) * q` and `(x + p) + q`, small `p` and `q` are combined first.

    Floats need `fast_math`, unless `p * q` provably stays in range or all three terms are non-negative.
    """
    for inner, second in both_orders(node):
        if inner.op != node.op or not inner.is_private or inner is second:
            continue
        for x, first in both_orders(inner.node):
            if not (is_smaller(first, x) and is_smaller(second, x)) or (first.const and second.const):
                continue
            both = b.op(node.op, first, second)
            if is_smaller(both, x) and _may_combine(node, x, both, b):
                return b.op(node.op, x, both)


def _may_combine(node: Node, x: Value, both: Value, b: Builder) -> bool:
    if not x.dtype.is_floating or b.fast_math:
        return x.dtype.is_integer or x.dtype.is_floating
    if node.op == "Mul":
        is_safe = bounds(both).is_finite and not bounds(both).may_be_zero
    else:
        is_safe = all(bounds(term).is_non_negative for term in (x, *both.node.inputs))
    return is_safe and may_round(node, b)


def _can_all_broadcast(repeated: Value) -> bool:
    """If one reader needs the repeated tensor, the others had better read it too."""
    return len(repeated.uses) <= _MAX_READERS and all(user.op in _BROADCASTING for user in repeated.uses)


def _source(repeated: Value, b: Builder) -> Value | None:
    """The tensor that `repeated` is a mere broadcast of."""
    node = repeated.node
    if repeated.shape is None or may_raise(node):
        return None
    if node.op in ("OnesLike", "ZerosLike"):
        if not (repeated.dtype.is_floating or repeated.dtype.is_integer):
            return None
        b.drop(node.inputs[0])
        return b.const(int(node.op == "OnesLike"), repeated.dtype)
    source, amounts = node.inputs[::-1] if node.op == "Fill" else node.inputs
    if not fits_into(source.shape, repeated.shape) or (source.shape and len(repeated.shape) > _MAX_BROADCAST_RANK):
        return None
    b.drop(amounts)
    return source
