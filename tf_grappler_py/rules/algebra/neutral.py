"""Operands that change nothing, or that decide everything."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import fits_into
from tf_grappler_py.rewrite import ROUNDING, Builder, HoldBack, Replacement, rule
from tf_grappler_py.rules.algebra.operands import (
    TRUE_DIVISIONS,
    both_orders,
    is_all,
    is_real,
    may_flip_zeros,
    may_fuse_with_producer,
)

_NEUTRAL = {"LogicalAnd": True, "LogicalOr": False, "BitwiseOr": 0, "BitwiseXor": 0}


@rule("Mul", *TRUE_DIVISIONS, "FloorDiv", "TruncateDiv", stage="constfold", keeps_gradients=True)
def remove_factor_of_one(node: Node, b: Builder) -> Replacement:
    """`x * 1` and `x / 1` are `x`. Complex numbers need `fast_math`, as `inf * (1 + 0j)` has a NaN part."""
    for x, one in both_orders(node)[: 2 if node.op == "Mul" else 1]:
        if is_all(one, 1, x) and (is_real(x) or b.fast_math):
            return x if x.dtype.is_integer or node.op not in ("FloorDiv", "TruncateDiv") else None


@rule(*family.ADDS, "Sub", "BiasAdd", stage="constfold", keeps_gradients=True)
def remove_term_of_zero(node: Node, b: Builder) -> Replacement:
    """`x + 0` and `x - 0` are `x`. As `-0 + 0` is 0, a float `x + 0` stays unless -0 cannot occur or cannot matter."""
    for x, zero in both_orders(node)[: 2 if node.op in family.ADDS else 1]:
        if not zero.is_filled_with(0):
            continue
        if node.op == "BiasAdd" and (may_raise(node) or any(map(may_fuse_with_producer, node.output.uses))):
            return None  # The fused kernels need a bias.
        if node.op == "BiasAdd" or fits_into(zero.shape, x.shape):
            keeps_signs = is_real(x) and _is_negative(zero) != (node.op == "Sub")
            if keeps_signs or not bounds(x).may_be_negative_zero or may_flip_zeros(node, b):
                return x


@rule(*_NEUTRAL, stage="constfold", keeps_gradients=True)
def remove_neutral_bits(node: Node, b: Builder) -> Replacement:
    """`x and True`, `x or False`, `x | 0` and `x ^ 0` are `x`."""
    for x, other in both_orders(node):
        if is_all(other, _NEUTRAL[node.op], x):
            return x


@rule("Sub", stage="constfold", keeps_gradients=True)
def subtract_from_zero(node: Node, b: Builder) -> Replacement:
    """`0 - x` is `-x`, unless the sign of `0 - 0` could show."""
    zero, x = node.inputs
    if is_all(zero, 0, x) and is_real(x):
        is_safe = x.dtype.is_integer or _is_negative(zero) or not bounds(x).may_be_zero or may_flip_zeros(node, b)
        return b.op("Neg", x) if is_safe else None


@rule(*TRUE_DIVISIONS, numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def divide_one(node: Node, b: Builder) -> Replacement:
    """`1 / x` is the reciprocal of a float64 `x`. Narrower floats need `fast_math`, as their kernel approximates."""
    one, x = node.inputs
    if is_all(one, 1, x) and (x.dtype is tf.float64 or (x.dtype.is_floating and b.fast_math)):
        return b.op("Reciprocal", x)


@rule("Mul", *TRUE_DIVISIONS, "LogicalAnd", "LogicalOr", "BitwiseAnd", stage="constfold")
def absorbing_operand(node: Node, b: Builder) -> Replacement:
    """`x * 0` and `0 / x` are 0, `x and False` is false, and `x or True` is true. A float `x` must be finite."""
    result = node.op == "LogicalOr"
    for constant, x in both_orders(node)[: 1 if node.op in TRUE_DIVISIONS else 2]:
        if constant.is_filled_with(result) and not may_raise(node) and _is_absorbed(x, constant, node, b):
            return _filled_like(node, result, b)


def _is_absorbed(x: Value, zero: Value, node: Node, b: Builder) -> bool:
    if b.fast_math or x.dtype.is_integer or x.dtype.is_bool:
        return True
    known = bounds(x)
    if not known.is_finite or (node.op != "Mul" and known.may_be_zero):
        return False
    return (known.has_no_minus_sign and not _is_negative(zero)) or may_flip_zeros(node, b)


@rule("MatMul", *family.BATCH_MATMULS, stage="constfold")
def product_with_zero_matrix(node: Node, b: Builder) -> Replacement:
    """A matrix product with zeros is zeros. A float operand must be finite."""
    for zeros, x in both_orders(node):
        if zeros.is_filled_with(0) and not may_raise(node) and _is_absorbed_by_sum(x, node, b):
            return _filled_like(node, 0, b)


def _is_absorbed_by_sum(x: Value, node: Node, b: Builder) -> bool:
    return b.fast_math or x.dtype.is_integer or (bounds(x).is_finite and may_flip_zeros(node, b))


@rule("Select", "SelectV2", stage="constfold")
def select_known_branch(node: Node, b: Builder) -> Replacement:
    """A selection with a uniform constant condition, or between a tensor and itself, is that branch."""
    condition, if_true, if_false = node.inputs
    if condition.is_filled_with(True) or if_true is if_false:
        chosen, ignored = if_true, if_false
    elif condition.is_filled_with(False):
        chosen, ignored = if_false, if_true
    else:
        return None
    if (shape := node.output.shape) is not None and not may_raise(node):
        b.drop(condition, ignored)
        return chosen if chosen.shape == shape else b.op("BroadcastTo", chosen, b.shape(shape, *node.inputs))


@rule("Abs", "Relu", "Maximum", "Minimum")
def remove_redundant_clamp(node: Node, b: Builder) -> Replacement:
    """`abs`, `relu`, `maximum` or `minimum` goes where its operand is provably in range already."""
    if len(node.inputs) == 1:
        x = node.inputs[0]
        return x if not may_fuse_with_producer(node) and bounds(x).has_no_minus_sign else None
    for x, limit in both_orders(node):
        if limit.const is not None and fits_into(limit.shape, x.shape) and not bounds(limit).may_be_nan:
            lower, upper = (limit, x) if node.op == "Maximum" else (x, limit)
            if bounds(lower).high < bounds(upper).low + x.dtype.is_integer:
                return x


def _filled_like(node: Node, number: float, b: Builder) -> Value:
    """A tensor of `number` in place of the node's result. The inputs give at most its shape."""
    result = node.output
    if result.shape is None:
        raise HoldBack
    b.drop(*node.inputs)
    return b.op("Fill", b.shape(result.shape, *node.inputs), b.const(np.array(number), result.dtype))


def _is_negative(zero: Value) -> bool:
    return bounds(zero).may_be_negative_zero
