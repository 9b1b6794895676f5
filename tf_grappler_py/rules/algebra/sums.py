"""Sums of many terms. Floats are regrouped only where nothing can cancel, or under `fast_math`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Shape, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import (
    REPEATS,
    TRUE_DIVISIONS,
    both_orders,
    is_private,
    is_real,
    may_round,
    with_operand,
)

_SUMS = family.ADDS | {"AddN"}
_MAX_TERMS = 64  # A wider sum keeps too many tensors alive at once.
_MAX_EXACT_COUNT = 256  # In bfloat16.


@rule("AddN", numerics=ROUNDING, keeps_gradients=True)
def simplify_aggregation(node: Node, b: Builder) -> Replacement:
    """An `AddN` of one term is that term, and one of `n` copies of a real `x` is `n * x`."""
    x, count = node.inputs[0], len(node.inputs)
    if any(term is not x for term in node.inputs) or not (is_real(x) or x.dtype.is_complex):
        return None
    b.covers(node)
    if count == 1:
        return x
    if x.dtype.is_integer or (x.dtype.is_floating and count <= _MAX_EXACT_COUNT and may_round(node, b)):
        return b.op("Mul", x, b.const(np.array(count).astype(x.dtype.as_numpy_dtype), x.dtype))


@rule("AddN", numerics=ROUNDING, keeps_gradients=True)
def subtract_negated_terms(node: Node, b: Builder) -> Replacement:
    """A short `AddN` subtracts where it added negations, with its terms grouped as they were."""
    terms = node.inputs
    negated = [is_private(term, ["Neg"]) for term in terms]
    if not any(negated) or len(set(terms)) < len(terms) or may_raise(node):
        return None
    plain = [term.node.inputs[0] if is_negated else term for term, is_negated in zip(terms, negated)]
    if all(negated):
        return b.op("Neg", b.op("AddN", *plain)) if len(terms) > 1 and may_round(node, b) else None
    if len(terms) == 2:
        return b.op("AddV2", *terms)
    if negated == [True, True, False] and may_round(node, b):
        return b.op("Sub", plain[2], b.op("AddV2", *plain[:2]))
    if len(terms) == 3 and not all(negated[:2]):
        return b.op("AddV2", b.op("AddV2", *terms[:2]), terms[2])


@rule("Sum", "Mean", numerics=ROUNDING, keeps_gradients=True)
def reduce_before_scaling(node: Node, b: Builder) -> Replacement:
    """`sum(-x)` is `-sum(x)`, and `sum(x * c)` is `sum(x) * c` for a scalar `c` that cannot prevent an overflow."""
    terms = node.inputs[0]
    if not is_private(terms, ("Mul", "Neg")) or not terms.dtype.is_floating or not may_round(node, b):
        return None
    if terms.op == "Neg":
        return b.op("Neg", with_operand(node, 0, terms.node.inputs[0], b))
    for x, factor in both_orders(terms.node):
        if factor.const is not None and factor.shape == () and bounds(factor).is_finite:
            is_safe = b.fast_math or bounds(factor).magnitude >= 1
            return b.op("Mul", with_operand(node, 0, x, b), factor) if is_safe else None


@rule(*_SUMS, "Sub", numerics=ROUNDING)
def hoist_common_factor(node: Node, b: Builder) -> Replacement:
    """`x * p + x * q` is `x * (p + q)`, and `p / x + q / x` is `(p + q) / x`.

    Floats need `fast_math`, unless `p` and `q` are provably bounded and of one sign.
    """
    terms, op = node.inputs, node.inputs[0].op
    is_distributive = op == "Mul" or (op in TRUE_DIVISIONS and node.output.dtype.is_floating)
    if not is_distributive or len(terms) < 2 or not all(term.op == op and term.is_private for term in terms):
        return None
    for _, x in both_orders(terms[0].node)[: 2 if op == "Mul" else 1]:
        others = [other for term in terms if (other := _beside(x, term.node))]
        if len(others) < len(terms) or not is_real(x):
            continue
        if node.op == "AddN" and (may_raise(node) or len({other.shape for other in others}) > 1):
            continue
        total = b.op(node.op, *others)
        if b.fast_math or x.dtype.is_integer or (_is_tame(node, total, others) and may_round(node, b)):
            b.covers(*(term.node for term in terms))
            return b.op(op, total, x)


def _beside(x: Value, product: Node) -> Value | None:
    left, right = product.inputs
    return left if right is x else right if left is x and product.op == "Mul" else None


def _is_tame(node: Node, total: Value, others: Sequence[Value]) -> bool:
    known = list(map(bounds, others))
    has_one_sign = all(each.low > 0 for each in known) or all(each.high < 0 for each in known)
    return node.op != "Sub" and has_one_sign and bounds(total).is_finite


@rule(*_SUMS, numerics=ROUNDING)
def combine_additions(node: Node, b: Builder) -> Replacement:
    """A tree of additions becomes one `AddN` for each shape, and the smaller shapes are added first.

    Floats need `fast_math`, unless all terms are provably of one sign.
    """
    if not any(_is_inner_sum(term) for term in node.inputs) or not is_real(node.output):
        return None
    if _is_inner_sum(node.output) and next(iter(node.output.uses)).op in _SUMS:
        return None
    terms, count = _terms(node)
    if any(term.op == "Neg" or term.op in REPEATS for term in terms):  # A binary addition absorbs those.
        return None
    groups: dict[Shape, list[Value]] = {}
    for term in terms:
        groups.setdefault(term.shape, []).append(term)
    if may_raise(node) or None in groups or len(groups) - 1 + sum(len(group) > 1 for group in groups.values()) >= count:
        return None
    if b.fast_math or node.output.dtype.is_integer or (_has_one_sign(terms) and may_round(node, b)):
        ordered = sorted(groups.values(), key=lambda group: _weight(group[0]))
        parts = [group[0] if len(group) == 1 else b.op("AddN", *group) for group in ordered]
        return functools.reduce(lambda total, part: b.op("AddV2", total, part), parts)


def _is_inner_sum(term: Value) -> bool:
    """Adding a constant is left for the rules that merge constants or fuse a bias."""
    if not is_private(term, _SUMS) or any(each.const is not None for each in term.node.inputs):
        return False
    return not may_raise(term.node)


def _terms(root: Node) -> tuple[list[Value], int]:
    """The leaves of a tree of sums from left to right, and how many sums it has."""
    terms: list[Value] = []
    stack, count = root.inputs[::-1], 1
    while stack:
        term = stack.pop()
        if _is_inner_sum(term) and len(terms) + len(stack) + len(term.node.inputs) <= _MAX_TERMS:
            stack += term.node.inputs[::-1]
            count += 1
        else:
            terms.append(term)
    return terms, count


def _has_one_sign(terms: Sequence[Value]) -> bool:
    return all(bounds(term).low >= 0 for term in terms) or all(bounds(term).high <= 0 for term in terms)


def _weight(value: Value) -> tuple[int, int]:
    """Orders tensors by size, with each unknown size taken to be large."""
    known = [size for size in value.shape or () if isinstance(size, int)]
    return (value.rank or 0) - len(known), int(np.prod(known))
