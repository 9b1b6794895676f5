"""The elements of the small integer tensors that shapes are computed with."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tf_grappler_py.analysis.shapes.registry import items_of
from tf_grappler_py.analysis.shapes.slicing import strided_slice_parts
from tf_grappler_py.ir import Dim, Node, Value
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.ir.node import Items
from tf_grappler_py.ir.shape import product, quotient, size_of


def _elements(value: Value) -> Items:
    """With None for each that is not known."""
    return value.items or (None,) * (size_of(value.shape) or 0)


def _fitting(items: Any, node: Node) -> Items:
    """Forget the numbers that the kernel would wrap around."""
    dtype = node.output.dtype
    return tuple([None if type(item) is int and not dtype.min <= item <= dtype.max else item for item in items])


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
    if op == "FloorDiv" and isinstance(b, int):
        return quotient(a, b)
    return a if b == 0 and op in ("Add", "AddV2", "Sub", "Maximum") else None


@items_of(*_ON_NUMBERS)
def arithmetic(node: Node) -> Items | None:
    a, b = node.inputs[0].items, node.inputs[1].items
    if a and b:
        pairs = zip(a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b)
        return _fitting([_combine(node.op, *pair) for pair in pairs], node)
