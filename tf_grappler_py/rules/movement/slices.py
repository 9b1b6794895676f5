"""Slices, gathers and pads that follow one another, or that take apart what was just joined."""

from __future__ import annotations

import numpy as np

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dim, Node, Value
from tf_grappler_py.rewrite import Builder, HoldBack, Replacement, rule
from tf_grappler_py.rules.movement.idle import PADS
from tf_grappler_py.rules.movement.joining import axis_of_join
from tf_grappler_py.rules.movement.selections import (
    SELECTIONS,
    Pick,
    pick_of,
    picked_shape,
    picks_of,
    positions_of,
    select,
)


@rule(*SELECTIONS, keeps_gradients=True)
def merge_slices(node: Node, b: Builder) -> Replacement:
    """A slice of a slice is one slice."""
    middle, inner = node.inputs[0], node.inputs[0].node
    if inner.op not in SELECTIONS or (first := picks_of(inner)) is None or (second := picks_of(node)) is None:
        return None
    x = inner.inputs[0]
    later = iter([pick for pick, size in zip(second, dims(middle)) if size != 1])
    lengths = picked_shape(dims(x), first)
    picks = [p if length == 1 else _compose(p, next(later), size) for p, length, size in zip(first, lengths, dims(x))]
    if all(pick is None for pick in picks):
        return None
    if any(isinstance(pick, int) for pick in first):
        b.covers(inner)
    b.drop(*inner.inputs[1:], *node.inputs[1:])
    return select(b, x, tuple(picks), node.output.shape)


def _compose(first: Pick, second: Pick, size: Dim) -> Pick:
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(size, int):
        raise HoldBack
    outer = positions_of(first, size)
    inner = positions_of(second, len(outer))
    return pick_of(outer[inner.start : inner.stop : inner.step], size)


@rule(*SELECTIONS, keeps_gradients=True)
def slice_of_stack(node: Node, b: Builder) -> Replacement:
    """A slice within one operand of a stack is a slice of that operand."""
    stack = node.inputs[0].node
    if stack.op != "Pack" or (picks := picks_of(node)) is None:
        return None
    axis = stack.attrs["axis"] % len(picks)
    positions = positions_of(picks[axis], len(stack.inputs))
    if len(positions) == 1 and _may_skip(stack, b):
        b.drop(*stack.inputs, *node.inputs[1:])
        return select(b, stack.inputs[positions[0]], picks[:axis] + picks[axis + 1 :], node.output.shape)


@rule(*SELECTIONS, keeps_gradients=True)
def slice_of_concat(node: Node, b: Builder) -> Replacement:
    """A slice within one operand of a concatenation is a slice of that operand."""
    concat = node.inputs[0].node
    if concat.op != "ConcatV2" or (picks := picks_of(node)) is None or not _may_skip(concat, b):
        return None
    axis, start = axis_of_join(concat), 0
    if axis is None or not isinstance(whole := dims(concat.output)[axis], int):
        return None
    positions = positions_of(picks[axis], whole)
    for operand in concat.inputs[:-1]:
        size = _static(dims(operand)[axis])
        if positions and start <= positions[0] < start + size:
            b.drop(*concat.inputs, *node.inputs[1:])
            pick = _shifted(picks[axis], whole, start, size)
            return select(b, operand, (*picks[:axis], pick, *picks[axis + 1 :]), node.output.shape)
        start += size


def _may_skip(join: Node, b: Builder) -> bool:
    """The other operands get a gradient of zeros, which is not the same as none."""
    return not may_raise(join) and not (b.context.keeps_gradients and join.output.dtype.is_floating)


@rule(*SELECTIONS, keeps_gradients=True)
def slice_of_pad(node: Node, b: Builder) -> Replacement:
    """A slice that takes none of the padding is a slice of what was padded."""
    pad = node.inputs[0].node
    if pad.op not in PADS or (picks := picks_of(node)) is None or may_raise(pad):
        return None
    x, before = pad.inputs[0], (pad.inputs[1].ints() or ())[::2]
    axes = zip(picks, dims(pad.output), before, dims(x))
    inside = [pick if whole == size else _shifted(pick, whole, start, size) for pick, whole, start, size in axes]
    b.drop(*pad.inputs[1:], *node.inputs[1:])
    return select(b, x, tuple(inside), node.output.shape)


def _shifted(pick: Pick, whole: Dim, start: int, size: Dim) -> Pick:
    """The same positions, counted within the part of the axis that begins at `start`."""
    positions, size = positions_of(pick, _static(whole)), _static(size)
    if not positions or positions[0] < start or positions[-1] >= start + size:
        raise HoldBack
    return pick_of(range(positions.start - start, positions.stop - start, positions.step), size)


def _static(size: Dim) -> int:
    if not isinstance(size, int):
        raise HoldBack
    return size


@rule("Pad", "PadV2", keeps_gradients=True)
def merge_pads(node: Node, b: Builder) -> Replacement:
    """Padding twice with the same value is padding once."""
    inner = node.inputs[0].node
    if inner.op != node.op or not inner.output.is_private or may_raise(inner) or may_raise(node):
        return None
    if node.op == "Pad" or _are_equal(inner.inputs[2], node.inputs[2]):
        amounts = np.add(inner.inputs[1].ints(), node.inputs[1].ints()).reshape(-1, 2)  # type: ignore[arg-type]
        b.drop(inner.inputs[1], node.inputs[1])
        return b.like(node, inner.inputs[0], b.const(amounts, node.inputs[1].dtype), *node.inputs[2:])


def _are_equal(a: Value, b: Value) -> bool:
    return a is b or (a.const is not None and b.const is not None and a.const.fingerprint == b.const.fingerprint)


@rule("GatherV2", keeps_gradients=True)
def merge_gathers(node: Node, b: Builder) -> Replacement:
    """Two gathers of constant indices along one axis are one gather."""
    inner = node.inputs[0].node
    if inner.op != "GatherV2" or inner.inputs[1].rank != 1 or may_raise(inner) or may_raise(node):
        return None
    x, first, second = inner.inputs[0], inner.inputs[1].const, node.inputs[1].const
    axes = {(each.inputs[2].ints() or ())[0] % len(dims(x)) for each in (inner, node)}
    if first and second and len(axes) == 1:
        b.drop(inner.inputs[2])
        return b.like(node, x, b.const(first.array[second.array], first.dtype), node.inputs[2])
