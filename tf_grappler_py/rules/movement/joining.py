"""Concatenations and stacks, and the splits that undo them."""

from __future__ import annotations

import itertools

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.movement.selections import Span, keeps_axes, pick_of, picks_of, select

_MAX_NESTED = 256  # At a time. The rule then fires again on its own result.


def axis_of_join(node: Node) -> int | None:
    """The axis that a concatenation or a split works along, counted from the front if the rank is known."""
    axis, rank = node.inputs[0 if node.op == "Split" else -1].ints(), node.output.rank
    if axis is None or len(axis) != 1:
        return None
    return axis[0] + rank if rank and axis[0] < 0 else axis[0]


def _concat(b: Builder, like: Node, operands: list[Value]) -> Value:
    if len(operands) > 1:
        return b.like(like, *operands, like.inputs[-1])
    b.drop(like.inputs[-1])
    return operands[0]


def _continues(inner: Value, outer: Node) -> bool:
    """Whether `inner` is a concatenation that only serves one along the same axis, and only once."""
    if inner.op != "ConcatV2" or outer.op != "ConcatV2" or not inner.is_private or len(inner.uses[outer]) > 1:
        return False
    axis = axis_of_join(outer)
    return axis is not None and axis == axis_of_join(inner.node)


@rule("ConcatV2", stage="constfold", keeps_gradients=True)
def merge_concats(node: Node, b: Builder) -> Replacement:
    """Nested concatenations along one axis are one."""
    if node.output.is_private and _continues(node.output, next(iter(node.output.uses))):
        return None  # The outermost takes them all at once, which keeps a long chain linear.
    operands, stack = [], [(value, node) for value in reversed(node.inputs[:-1])]
    while stack:
        value, outer = stack.pop()
        if len(b.covered) < _MAX_NESTED and _continues(value, outer):
            b.covers(value.node)
            b.drop(value.node.inputs[-1])
            stack += [(each, value.node) for each in reversed(value.node.inputs[:-1])]
        else:
            operands.append(value)
    if b.covered:
        return _concat(b, node, operands)


@rule("ConcatV2", stage="constfold", keeps_gradients=True)
def join_adjacent_constants(node: Node, b: Builder) -> Replacement:
    """Constants that stand side by side in a concatenation become one."""
    *parts, axis = node.inputs
    runs = [list(run) for _, run in itertools.groupby(parts, lambda value: value.const is not None or value)]
    if axis.const is None or len(runs) in (1, len(parts)):
        return None
    operands = []
    for run in runs:
        joined = b.op("ConcatV2", *run, axis) if run[0].const is not None and len(run) > 1 else run[0]
        operands += run if joined.const is None or len(run) == 1 else [joined]
    if len(operands) < len(parts):
        return _concat(b, node, operands)


@rule("ConcatV2", stage="constfold")
def drop_empty_operands(node: Node, b: Builder) -> Replacement:
    """An operand with nothing along the axis adds nothing to a concatenation."""
    if not any(value.shape and 0 in value.shape for value in node.inputs) or may_raise(node):
        return None
    axis, parts = axis_of_join(node) or 0, node.inputs[:-1]
    kept = [value for value in parts if dims(value)[axis] != 0]
    if 0 < len(kept) < len(parts):
        b.drop(*parts)
        return _concat(b, node, kept)


@rule("ConcatV2", keeps_gradients=True)
def concat_of_split(node: Node, b: Builder) -> Replacement:
    """All the pieces of a split, concatenated in order, are what was split."""
    *parts, _ = node.inputs
    axis = axis_of_join(node)
    for start, first in enumerate(parts):
        split = first.node
        if split.op not in ("Split", "SplitV") or first.port or axis is None or axis != axis_of_join(split):
            continue
        if parts[start : start + len(split.outputs)] == split.outputs and not may_raise(split):
            b.drop(*split.inputs)
            whole = split.inputs[split.op == "Split"]
            return _concat(b, node, [*parts[:start], whole, *parts[start + len(split.outputs) :]])


@rule("ConcatV2", keeps_gradients=True)
def concat_of_slices(node: Node, b: Builder) -> Replacement:
    """Neighbouring slices of one tensor, concatenated in order, are one slice."""
    *parts, _ = node.inputs
    if (first := picks_of(parts[0].node)) is None or may_raise(node):
        return None
    x, axis = parts[0].node.inputs[0], axis_of_join(node) or 0
    if x.rank != node.output.rank or not isinstance(size := dims(x)[axis], int):
        return None
    spans: list[Span] = []
    for part in parts:
        picks = picks_of(part.node)
        if picks is None or part.node.inputs[0] is not x or may_raise(part.node):
            return None
        span = picks[axis]
        if not isinstance(span, Span) or span.step != 1 or (spans and span.start != spans[-1].stop):
            return None
        if picks[:axis] + picks[axis + 1 :] != first[:axis] + first[axis + 1 :] or not keeps_axes(part.node, picks):
            return None
        spans.append(span)
        b.drop(*part.node.inputs[1:])
    b.drop(node.inputs[-1])
    joined = pick_of(range(size)[spans[0].start : spans[-1].stop], size)
    return select(b, x, (*first[:axis], joined, *first[axis + 1 :]))


@rule("Pack", keeps_gradients=True)
def stack_of_unstack(node: Node, b: Builder) -> Replacement:
    """All the pieces of an unstacked tensor, stacked in order, are that tensor with at most one axis moved."""
    unstack = node.inputs[0].node
    if unstack.op != "Unpack" or node.inputs != unstack.outputs or may_raise(unstack) or may_raise(node):
        return None
    x = unstack.inputs[0]
    axes = list(range(len(dims(x))))
    moved = axes.pop(unstack.attrs["axis"])
    axes.insert(node.attrs["axis"] % len(dims(x)), moved)
    return x if axes == sorted(axes) else b.op("Transpose", x, axes)


@rule("Unpack", "Split", "SplitV")
def split_of_join(node: Node, b: Builder) -> Replacement:
    """Splitting or unstacking at the seams gives back the operands."""
    join = node.inputs[node.op == "Split"].node
    if join.op != ("Pack" if node.op == "Unpack" else "ConcatV2") or may_raise(join) or may_raise(node):
        return None
    if node.op == "Unpack":
        parts, is_same_axis = join.inputs, (node.attrs["axis"] - join.attrs["axis"]) % len(dims(join.output)) == 0
    else:
        parts, is_same_axis = join.inputs[:-1], axis_of_join(node) == axis_of_join(join)
    if is_same_axis and [value.shape for value in parts] == [value.shape for value in node.outputs]:
        b.drop(*join.inputs[len(parts) :], *(value for value in node.inputs if value is not join.output))
        return parts
