"""Shapes of ops that take parts of an array."""

from __future__ import annotations

from typing import Any

from tf_grappler_py.analysis.shapes.registry import (
    as_shape,
    axis_of,
    dims,
    length_of,
    less,
    shape_of,
    share_of,
    unknown_dims,
)
from tf_grappler_py.ir import Dim, Dims, Node, Shape, Value
from tf_grappler_py.ir.shape import derived, unknown

Part = int | slice | None
WHOLE = slice(None, None, 1)


def strided_slice_parts(node: Node) -> list[Part] | None:
    """A `StridedSlice` with known bounds as a NumPy index, with no ellipsis and every axis spelt out."""
    parts = _parts(node)
    return None if parts is None or any(part is ... or part is _INDEX for part in parts) else parts


_INDEX = object()  # An index that is not known. A range that is not known is `...`.


def _parts(node: Node) -> list[Any] | None:
    x, attrs = node.inputs[0], node.attrs
    count = node.inputs[1].shape
    if x.shape is None or not count or not isinstance(count[0], int) or attrs["ellipsis_mask"].bit_count() > 1:
        return None
    begin, end, strides = (value.items or (None,) * count[0] for value in node.inputs[1:4])
    parts: list[Any] = []
    gap = count[0]
    for i, (start, stop, step) in enumerate(zip(begin, end, strides)):
        bit = 1 << i
        if attrs["ellipsis_mask"] & bit:
            gap = i
        elif attrs["new_axis_mask"] & bit:
            parts.append(None)
        elif attrs["shrink_axis_mask"] & bit:
            parts.append(start if type(start) is int and step == 1 else _INDEX)
        else:
            bounds = [(start, attrs["begin_mask"] & bit), (stop, attrs["end_mask"] & bit), (step, 0)]
            known = step and all(masked or type(bound) is int for bound, masked in bounds)
            parts.append(slice(*(None if masked else bound for bound, masked in bounds)) if known else ...)
    spare = len(x.shape) - sum(part is not None for part in parts)
    return parts[:gap] + [WHOLE] * spare + parts[gap:] if spare >= 0 else None


def _length(part: Any, size: Dim) -> Dim:
    if part is ...:
        return unknown()
    if isinstance(size, int):
        return len(range(size)[part])
    if part in (WHOLE, slice(0, None, 1), slice(None, None, -1)):
        return size
    return derived("slice", size, part.start, part.stop, part.step)


@shape_of("StridedSlice")
def strided_slice(node: Node) -> Shape:
    parts, sizes = _parts(node), iter(dims(node.inputs[0]))
    if parts is None:
        return None
    shape: list[Dim] = []
    for part in parts:
        size = 1 if part is None else next(sizes)
        if part is None or part is ... or isinstance(part, slice):
            shape.append(1 if part is None else _length(part, size))
    return tuple(shape)


@shape_of("Slice")
def slice_(node: Node) -> Shape:
    x, begin, size = node.inputs
    shape = dims(x, length_of(size))
    if size.items is None:
        return unknown_dims(len(shape))
    starts = begin.items or (None,) * len(shape)
    return tuple([_slice_length(*axis) for axis in zip(shape, starts, size.items, strict=True)])


def _slice_length(whole: Dim, start: Dim | None, length: Dim | None) -> Dim:
    if length != -1:
        return unknown() if length is None or (isinstance(length, int) and length < 0) else length
    return less(whole, start) if isinstance(start, int) else unknown()


def _with_axis(shape: Dims, axis: Value, sizes: list[Dim]) -> list[Shape]:
    if not (where := axis.ints()):
        return [unknown_dims(len(shape)) for _ in sizes]
    at = axis_of(where[0], len(shape))
    return [(*shape[:at], size, *shape[at + 1 :]) for size in sizes]


@shape_of("Split")
def split(node: Node) -> list[Shape]:
    axis, x = node.inputs
    where, count = axis.ints(), len(node.outputs)
    return _with_axis(dims(x), axis, [share_of(dims(x)[where[0]], count) if where else unknown()] * count)


@shape_of("SplitV")
def split_unevenly(node: Node) -> list[Shape]:
    x, wanted, axis = node.inputs
    sizes = list(as_shape(wanted) or unknown_dims(len(node.outputs)) or ())
    known, where = wanted.ints(), axis.ints()
    if known and where and -1 in known:
        sizes[known.index(-1)] = less(dims(x)[where[0]], sum(known) + 1)
    return _with_axis(dims(x), axis, sizes)


@shape_of("Unpack")
def unpack(node: Node) -> list[Shape]:
    shape = dims(node.inputs[0])
    at = axis_of(node.attrs["axis"], len(shape))
    return [shape[:at] + shape[at + 1 :]] * len(node.outputs)


def gathered(table: Dims, indices: Dims, axis: int, batch_dims: int) -> Dims:
    at = axis_of(axis, len(table))
    return table[:at] + indices[batch_dims:] + table[at + 1 :]


@shape_of("GatherV2")
def gather(node: Node) -> Any:
    table, indices, axis = node.inputs
    where, batch_dims = axis.ints(), node.attrs["batch_dims"]
    if not where or batch_dims < 0:
        return NotImplemented
    # The kernel reads axis 0 as "the first after the batch".
    return gathered(dims(table), dims(indices), where[0] or batch_dims, batch_dims)


@shape_of("Gather")
def gather_rows(node: Node) -> Shape:
    return gathered(dims(node.inputs[0]), dims(node.inputs[1]), 0, 0)


@shape_of("GatherNd")
def gather_nd(node: Node) -> Shape:
    table, indices = dims(node.inputs[0]), dims(node.inputs[1])
    return indices[:-1] + table[indices[-1] :] if isinstance(indices[-1], int) else None
