"""The elements of the small integer tensors that shapes are computed with."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.shapes.arrays import summed_axes
from tf_grappler_py.analysis.shapes.registry import items_of, known_ints, share_of
from tf_grappler_py.analysis.shapes.slicing import strided_slice_parts
from tf_grappler_py.ir import Dim, Node, Value
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.ir.node import Items
from tf_grappler_py.ir.shape import broadcast, derived, product, size_of, total

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1


def _elements(value: Value) -> Items:
    """With None for each that is not known."""
    return value.items or (None,) * (size_of(value.shape) or 0)


def _fitting(items: Any, node: Node) -> Items:
    """Forget the numbers that the kernel would wrap around."""
    largest = _INT32_MAX if node.output.dtype is tf.int32 else _INT64_MAX
    return tuple([item if _fits(item, largest) else None for item in items])


def _fits(item: Dim | None, largest: int) -> bool:
    """A size times a huge number is more likely a hash than another size."""
    if isinstance(item, int):
        return -largest - 1 <= item <= largest
    return item is None or item.factor <= largest >> 7


def _is_size(item: Dim | None) -> bool:
    return item is not None and not (isinstance(item, int) and item < 0)


@items_of("Shape", "ShapeN")
def shape(node: Node) -> list[Items | None]:
    return [value.shape for value in node.inputs]


@items_of("Size")
def size(node: Node) -> Items | None:
    shape = node.inputs[0].shape
    return None if shape is None else _fitting([product(shape)], node)


@items_of("Rank")
def rank(node: Node) -> Items:
    return (node.inputs[0].rank,)


@items_of(*RESHAPES, "Cast")
def same_elements(node: Node) -> Items | None:
    items = node.inputs[0].items
    return _fitting(items, node) if items and len(items) == size_of(node.output.shape) else None


@items_of("Pack", "ConcatV2")
def joined(node: Node) -> Items:
    parts = node.inputs if node.op == "Pack" else node.inputs[:-1]
    return tuple([item for part in parts for item in (_elements(part) if part.rank else part.items or (None,))])


@items_of("Unpack")
def unpacked(node: Node) -> list[Items]:
    return [(item,) for item in node.inputs[0].items or ()]


@items_of("StridedSlice")
def strided_slice(node: Node) -> Items | None:
    items, parts = node.inputs[0].items, strided_slice_parts(node)
    if items and parts:
        part = next((part for part in parts if part is not None), slice(None))
        return items[part] if isinstance(part, slice) else (items[part],)


@items_of("Slice")
def slice_(node: Node) -> Items | None:
    items, begin, length = node.inputs[0].items, node.inputs[1].ints(), size_of(node.output.shape)
    if items and begin and length is not None and 0 <= begin[0] <= len(items) - length:
        return items[begin[0] : begin[0] + length]


@items_of("GatherV2")
def gather(node: Node) -> Items | None:
    items, indices = node.inputs[0].items, node.inputs[1].ints()
    if items and indices is not None and min(indices, default=0) >= 0:
        return tuple([items[index] for index in indices])


@items_of("Prod")
def product_of_all(node: Node) -> Items | None:
    items = node.inputs[0].items
    if items is not None and node.inputs[1].ints() in ((0,), (-1,)) and all(map(_is_size, items)):
        return _fitting([product(items)], node)  # type: ignore[arg-type]


@items_of("Max", "Min", "Sum")
def reduced(node: Node) -> Items | None:
    x, axes = node.inputs
    if x.items is not None and (len(x.items) == 1 or axes.ints() == ()):
        return x.items
    if (numbers := x.ints()) and axes.ints():
        return _fitting([{"Max": max, "Min": min, "Sum": sum}[node.op](numbers)], node)  # type: ignore[operator]


@items_of("Fill", "ZerosLike", "OnesLike")
def filled(node: Node) -> Items | None:
    item = node.inputs[1].items if node.op == "Fill" else (int(node.op == "OnesLike"),)
    return item and item * (size_of(node.output.shape) or 0)


@items_of("InvertPermutation")
def inverted(node: Node) -> Items | None:
    order = node.inputs[0].ints()
    return order and tuple([order.index(axis) for axis in range(len(order))])


@items_of("DynamicStitch")
def stitched(node: Node) -> Items:
    count, placed = node.attrs["N"], {}  # type: int, dict[int, Dim | None]
    for indices, data in zip(node.inputs[:count], node.inputs[count:]):
        where = known_ints(indices)
        placed.update(zip(where, data.items or (None,) * len(where)))
    return tuple([placed.get(index) for index in range(size_of(node.output.shape) or 0)])


@items_of("BroadcastArgs")
def broadcast_args(node: Node) -> Items | None:
    a, b = node.inputs[0].items, node.inputs[1].items
    if a is not None and b is not None and all(map(_is_size, a + b)):
        return broadcast(a, b)  # type: ignore[arg-type]


items_of("BroadcastGradientArgs")(summed_axes)


@items_of("Range")
def range_(node: Node) -> Items | None:
    start, limit, step = (value.ints() for value in node.inputs)
    return tuple(range(start[0], limit[0], step[0])) if start and limit and step else None


_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
    "Mul": operator.mul,
    "Sub": operator.sub,
}


def _combine(op: str, a: Dim | None, b: Dim | None) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return _ON_NUMBERS[op](a, b)
    if a is None or b is None or not _is_size(a) or not _is_size(b):
        return None
    if op == "Mul":
        return product((a, b))
    if op in ("Add", "AddV2"):
        return total((a, b)) if all(_fits(part, _INT32_MAX >> 7) for part in (a, b)) else None
    if op == "Sub":  # A difference may be negative, which no symbol is.
        return a if b == 0 else 0 if a == b else None
    if op == "FloorDiv" and isinstance(b, int) and b:
        return share_of(a, b)
    if op in ("Maximum", "Minimum") and a == b:
        return a
    return derived(op, a, b) if op != "Maximum" or b != 0 else a


@items_of(*_ON_NUMBERS)
def arithmetic(node: Node) -> Items | None:
    a, b = node.inputs[0].items, node.inputs[1].items
    if a and b:
        pairs = zip(a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b)
        return _fitting([_combine(node.op, *pair) for pair in pairs], node)
