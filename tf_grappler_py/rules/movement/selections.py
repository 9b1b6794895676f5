"""One description for all the ways of taking evenly spaced positions from a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.analysis.shapes.slicing import Part, strided_slice_parts
from tf_grappler_py.ir import Dim, Dims, Node, Symbol, Value
from tf_grappler_py.ir.shape import quotient, unknown
from tf_grappler_py.rewrite import Builder

SELECTIONS = ("Slice", "StridedSlice", "GatherV2")


class Span(NamedTuple):
    """A slice that can be hashed. Its step is positive, and on an axis of known size its bounds are tight."""

    start: int
    stop: int | None
    step: int

    def positions(self, size: int) -> range:
        return range(size)[slice(*self)]


class Periodic(NamedTuple):
    """One position in each run of an unknown length, as after axes are merged. No op can take this."""

    position: int
    period: Symbol


# None takes the whole axis. A number is one position on an axis of unknown size, and raises if there is none.
Pick: TypeAlias = Span | Periodic | int | None
Picks: TypeAlias = tuple[Pick, ...]


def pick_of(positions: range, size: int) -> Pick:
    """For positions in rising order, of which there is at least one."""
    if len(positions) == size:
        return None
    return Span(positions[0], positions[-1] + 1, positions.step if len(positions) > 1 else 1)


def positions_of(pick: Pick, size: int) -> range:
    return pick.positions(size) if isinstance(pick, Span) else range(size)


def length_of(pick: Pick, size: Dim) -> Dim:
    if isinstance(pick, Span):
        return len(pick.positions(size)) if isinstance(size, int) else unknown()
    if isinstance(pick, Periodic):
        return quotient(size, pick.period) or unknown()
    return size if pick is None else 1


def picked_shape(shape: Dims, picks: Picks) -> Dims:
    return tuple(map(length_of, picks, shape))


def picks_of(node: Node) -> Picks | None:
    """What a node takes along each axis of its input. Its result is that, give or take axes of size one."""
    parts = _parts(node) if node.op in SELECTIONS else None
    if parts is None or (shape := node.inputs[0].shape) is None or (result := node.output.shape) is None:
        return None
    picks: list[Pick] = []
    for part, size in zip([part for part in parts if part is not None], shape):
        if isinstance(size, int):
            if isinstance(part, int) and not -size <= part < size:
                return None
            positions = range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
            if size and (not positions or positions[0] > positions[-1]):
                return None
            picks.append(pick_of(positions, size))
        elif isinstance(part, int):
            picks.append(part)
        elif (part.step or 1) > 0:
            span = Span(part.start or 0, part.stop, part.step or 1)
            picks.append(None if span == (0, None, 1) else span)
        else:
            return None
    lengths = picked_shape(shape, tuple(picks))
    return tuple(picks) if len(lengths) - lengths.count(1) == len(result) - result.count(1) else None


def keeps_axes(node: Node, picks: Picks) -> bool:
    """Whether a selection neither adds nor drops an axis."""
    lengths = picked_shape(dims(node.inputs[0]), picks)
    return [size == 1 for size in lengths] == [size == 1 for size in dims(node.output)]


def _parts(node: Node) -> Sequence[Part] | None:
    if node.op == "StridedSlice":
        return strided_slice_parts(node)
    shape, starts = node.inputs[0].shape or (), node.inputs[1].ints()
    if starts is None or may_raise(node):
        return None
    if node.op == "Slice":
        spans = zip(starts, node.inputs[2].items or (), shape)
        return [slice(at, at + n if type(n) is int and n not in (-1, whole) else None) for at, n, whole in spans]
    if not starts or (node.inputs[1].rank or 0) > 1:
        return None
    step = starts[1] - starts[0] if len(starts) > 1 else 1
    if step < 1 or starts != tuple(range(starts[0], starts[-1] + 1, step)):
        return None
    parts: list[Part] = [slice(None)] * len(shape)
    parts[(node.inputs[2].ints() or ())[0]] = slice(starts[0], starts[-1] + 1, step)
    return parts


def select(b: Builder, x: Value, picks: Picks, shape: Dims | None = None) -> Value:
    """The picked part of `x`. It keeps its rank, or else has its axes of size one where `shape` has them."""
    assert x.shape is not None
    lengths = picked_shape(x.shape, picks)
    wanted = [size == 1 for size in reversed(lengths if shape is None else shape)]  # The next axis is last.
    if all(pick is None for pick in picks) and wanted == [size == 1 for size in reversed(lengths)]:
        return x
    parts: list[Part] = []
    for pick, length in zip(picks, lengths):
        assert not isinstance(pick, Periodic)
        if isinstance(pick, int):
            parts.append(pick)
        elif length == 1 and wanted[-1:] != [True]:
            parts.append(pick.start if pick else 0)
        else:
            while wanted.pop() and length != 1:
                parts.append(None)
            parts.append(slice(*pick) if pick else slice(None))
    return _strided_slice(b, x, parts + [None] * len(wanted))


def _strided_slice(b: Builder, x: Value, parts: Sequence[Part]) -> Value:
    masks = dict.fromkeys(["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"], 0)
    bounds = []
    for index, part in enumerate(parts):
        if isinstance(part, slice):
            bounds.append((part.start or 0, part.stop or 0, part.step or 1))
            masks["begin_mask"] |= (not part.start) << index
            masks["end_mask"] |= (part.stop is None) << index
        else:
            bounds.append((part or 0, (part or 0) + 1, 1))
            masks["new_axis_mask" if part is None else "shrink_axis_mask"] |= 1 << index
    return b.op("StridedSlice", x, *zip(*bounds), **masks)
