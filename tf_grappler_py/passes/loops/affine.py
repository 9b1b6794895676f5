"""Reads a recurrent cell's gates as sums of products and biases, however they were cut and joined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.slicing import WHOLE, strided_slice_parts
from tf_grappler_py.ir import Value
from tf_grappler_py.ir.families import ADDS
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.rewrite import Builder, HoldBack

_MAX_TERMS = 16


class Term(NamedTuple):
    """`operand @ weights[rows, columns]`, or with no operand the bias `weights[columns]`. Both are in the body."""

    operand: Value | None
    weights: Value
    rows: range
    columns: range


def column_slice(value: Value) -> tuple[Value, range] | None:
    """The tensor from whose last axis `value` is cut, and which part of that axis it is."""
    node = value.node
    if node.op not in ("Split", "SplitV", "StridedSlice", "Slice") or node.sealed or may_raise(node):
        return None
    whole = node.inputs[node.op == "Split"]
    if not whole.shape or not value.shape or value.shape[:-1] != whole.shape[:-1]:
        return None
    width, own = whole.shape[-1], value.shape[-1]
    if not isinstance(width, int) or not isinstance(own, int):
        return None
    if node.op == "StridedSlice":
        *leading, last = strided_slice_parts(node) or [None]
        is_plain = isinstance(last, slice) and last.step in (None, 1) and all(part == WHOLE for part in leading)
        start = last.indices(width)[0] if isinstance(last, slice) and is_plain else None
    elif node.op == "Slice":
        start = (node.inputs[1].ints() or (None,))[-1]
    else:
        axis = node.inputs[0 if node.op == "Split" else 2].ints()
        widths = [(earlier.shape or ())[-1] for earlier in node.outputs[: value.port]]
        start = sum(w for w in widths if isinstance(w, int)) if axis in ((-1,), (len(whole.shape) - 1,)) else None
    return None if start is None else (whole, range(start, start + own))


def gate(loop: Loop, value: Value, activation: str) -> list[Term]:
    """The terms whose sum `activation` turns into the matrix `value`."""
    value, columns = _uncut(value, range(width(value)))
    if value.op != activation:
        raise HoldBack
    terms: list[Term] = []
    stack = [(value.node.inputs[0], columns)]
    while stack:
        part, columns = stack.pop()
        if loop.is_fixed(part) and (part.shape == () or (part.rank == 1 and width(part) >= columns.stop)):
            terms.append(Term(None, part, range(0), columns))
            continue
        part, columns = _uncut(part, columns)
        node = part.node
        if part.rank != 2 or (part.shape or ())[0] != (value.shape or ())[0] or width(part) < columns.stop:
            raise HoldBack
        if may_raise(node) or len(terms) + len(stack) > _MAX_TERMS:
            raise HoldBack
        if node.op in (*ADDS, "AddN", "BiasAdd"):
            stack += [(each, columns) for each in node.inputs]
        elif node.op == "MatMul" and loop.is_fixed(node.inputs[1]):
            terms += _products(part, columns)
        else:
            raise HoldBack
    return terms


def _uncut(value: Value, columns: range) -> tuple[Value, range]:
    while cut := column_slice(value):
        value, columns = cut[0], cut[1][columns.start : columns.stop]
    return value, columns


def _products(product: Value, columns: range) -> list[Term]:
    (left, weights), attrs = product.node.inputs, product.node.attrs
    if attrs["transpose_a"] or attrs["transpose_b"]:
        raise HoldBack
    is_joined = left.op == "ConcatV2" and left.node.inputs[-1].ints() in ((1,), (-1,)) and not may_raise(left.node)
    terms, start = [], 0
    for operand in left.node.inputs[:-1] if is_joined else [left]:
        terms.append(Term(operand, weights, range(start, start + width(operand)), columns))
        start += width(operand)
    return terms


def width(value: Value) -> int:
    """The size of the last axis."""
    if not value.shape or not isinstance(value.shape[-1], int):
        raise HoldBack
    return value.shape[-1]


def operands(gates: Sequence[list[Term]]) -> list[Value]:
    return list(dict.fromkeys(term.operand for terms in gates for term in terms if term.operand))


def joined_weights(loop: Loop, gates: Sequence[list[Term]], operand: Value) -> Value:
    """Outside the loop, the matrix that `operand` is multiplied by, with the gates side by side."""
    found = [[term for term in terms if term.operand is operand] for terms in gates]
    if any(len(terms) != 1 for terms in found):  # Zeros in place of a missing one would turn an infinity into NaN.
        raise HoldBack
    return _side_by_side(loop, [terms[0] for terms in found])


def joined_bias(loop: Loop, gates: Sequence[list[Term]], units: int) -> Value:
    b = loop.outside
    biases = [[term for term in terms if term.operand is None] for terms in gates]
    if all(len(terms) == 1 and terms[0].weights.rank for terms in biases):
        return _side_by_side(loop, [terms[0] for terms in biases])
    sums = []
    for terms in biases:
        total = b.const([0.0] * units, gates[0][0].weights.dtype)
        for term in terms:
            total = b.op("AddV2", total, _side_by_side(loop, [term]))
        sums.append(total)
    return join(b, sums, 0)


def _side_by_side(loop: Loop, terms: list[Term]) -> Value:
    merged = terms[:1]
    for term in terms[1:]:
        last = merged[-1]
        if (term.weights, term.rows, term.columns.start) == (last.weights, last.rows, last.columns.stop):
            merged[-1] = last._replace(columns=range(last.columns.start, term.columns.stop))
        else:
            merged.append(term)
    return join(loop.outside, [_cut(loop, term) for term in merged], -1)


def _cut(loop: Loop, term: Term) -> Value:
    weights = loop.outer(term.weights)
    assert weights is not None
    spans = [term.rows, term.columns][2 - (term.weights.rank or 0) :]
    sizes = [len(span) for span in spans]
    if tuple(sizes) == term.weights.shape:
        return weights
    return loop.outside.op("Slice", weights, [span.start for span in spans], sizes)


def join(b: Builder, parts: list[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else b.op("ConcatV2", *parts, axis)
