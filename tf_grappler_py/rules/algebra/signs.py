"""Negations, which are absorbed by what comes before or after them."""

from __future__ import annotations

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.rewrite import Builder, HoldBack, Replacement, rule
from tf_grappler_py.rules.algebra.operands import (
    TRUE_DIVISIONS,
    both_orders,
    is_all,
    is_private,
    is_real,
    is_smaller,
    may_flip_zeros,
)

_PRODUCTS = TRUE_DIVISIONS | {"Mul"}


@rule(*family.ADDS, "Sub", keeps_gradients=True)
def remove_negation(node: Node, b: Builder) -> Replacement:
    """`a + -c` and `-c + a` are `a - c`, and `a - -c` is `a + c`."""
    left, right = node.inputs
    if right.op == "Neg":
        return b.op("AddV2" if node.op == "Sub" else "Sub", left, right.node.inputs[0])
    if left.op == "Neg" and node.op != "Sub":
        return b.op("Sub", right, left.node.inputs[0])
    if left.op == "Neg" and right.const is not None:
        return b.op("Sub", _negated(right, b), left.node.inputs[0])


@rule("Mul", keeps_gradients=True)
def multiply_by_minus_one(node: Node, b: Builder) -> Replacement:
    """`x * -1` is `-x`, which a neighbour can often absorb."""
    for x, factor in both_orders(node):
        if is_all(factor, -1, x) and is_real(x):
            return b.op("Neg", x)


@rule(*_PRODUCTS, keeps_gradients=True)
def lift_negation(node: Node, b: Builder) -> Replacement:
    """In a product or quotient, a negation cancels another, joins a constant, or moves to the result."""
    for index, (negated, other) in enumerate(both_orders(node)):
        if negated.op != "Neg" or not _commutes_with_negation(node):
            continue
        x = negated.node.inputs[0]
        if other.op == "Neg" or other.const is not None:
            return _rebuilt(node, index, x, _negated(other, b), b)
        if negated.is_private and x.shape is not None and x.shape == node.output.shape:
            return b.op("Neg", _rebuilt(node, index, x, other, b))


@rule("Neg", keeps_gradients=True)
def negate_cheaper_operand(node: Node, b: Builder) -> Replacement:
    """The negation of a product or quotient moves to an operand that is constant or smaller."""
    product = node.inputs[0]
    if not is_private(product, _PRODUCTS) or not _commutes_with_negation(product.node):
        return None
    for index, (small, large) in enumerate(both_orders(product.node)):
        if small.const is not None or is_smaller(small, large):
            return _rebuilt(product.node, index, _negated(small, b), large, b)


@rule("Neg", keeps_gradients=True)
def negate_difference(node: Node, b: Builder) -> Replacement:
    """`-(a - c)` is `c - a`, unless the sign of a zero could show."""
    difference = node.inputs[0]
    if not is_private(difference, ["Sub"]) or not is_real(difference):
        return None
    if difference.dtype.is_integer or not bounds(difference).may_be_zero or may_flip_zeros(node, b):
        return b.like(difference.node, *reversed(difference.node.inputs))


@rule("Abs", "Cos", "Cosh", "Square", keeps_gradients=True)
def even_function_of_negation(node: Node, b: Builder) -> Replacement:
    """`f(-x)` is `f(x)` for an even `f`."""
    if (negated := node.inputs[0]).op == "Neg" and is_real(negated):
        return b.like(node, negated.node.inputs[0])


def _commutes_with_negation(product: Node) -> bool:
    """The least integer is its own negation, which a quotient shows."""
    dtype = product.output.dtype
    return dtype.is_floating or (dtype.is_integer and product.op == "Mul")


def _negated(value: Value, b: Builder) -> Value:
    result = value.node.inputs[0] if value.op == "Neg" else b.op("Neg", value)
    if value.const is not None and result.const is None:  # It is too large to fold.
        raise HoldBack
    return result


def _rebuilt(node: Node, index: int, at_index: Value, other: Value, b: Builder) -> Value:
    return b.like(node, other, at_index) if index else b.like(node, at_index, other)
