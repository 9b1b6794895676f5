"""What tensor lists and `TensorArray`s hold, and the shapes of what is read from them."""

from __future__ import annotations

from tf_grappler_py.analysis.shapes.registry import as_shape, as_size, dims, handle_of, items_of, shape_of
from tf_grappler_py.ir import Dim, Handle, Node, Shape, StaticShape, Symbol, Value
from tf_grappler_py.ir.node import Items
from tf_grappler_py.ir.shape import refine, union, unknown

UNSET = -1  # Among the sizes of a list's elements: it was left open, and there is no element yet.
_NEW_LISTS = ("EmptyTensorList", "TensorListReserve")
_EDITS = ("TensorListSetItem", "TensorListPushBack", "TensorListResize")


def shared(a: Items | None, b: Items | None) -> Items | None:
    """The entries on which two vectors agree."""
    if a is not None and b is not None and len(a) == len(b):
        return tuple([x if x == y else None for x, y in zip(a, b)])


def either_handle(a: Handle, b: Handle) -> Handle | None:
    if a.dtype == b.dtype:
        declared = StaticShape.of(union(a.shape.symbolic(), b.shape.symbolic()))
        return Handle(a.dtype, declared, a.length if a.length == b.length else None, shared(a.elements, b.elements))


def element_shape(held: Handle | None, asked: Value | None = None) -> Shape:
    """The shape of some one element. One that was never set takes the sizes `asked` for, or else the others'."""
    if held is None or held.elements is None:
        return held.shape.symbolic() if held else None
    rank = len(held.elements)
    wanted = (UNSET,) * rank if asked is None or asked.rank == 0 else asked.items
    if wanted is None or len(wanted) != rank:
        wanted = (None,) * rank
    sizes = [size if other in (UNSET, size) else None for size, other in zip(held.elements, wanted)]
    return refine(
        tuple([unknown() if size is None or size == UNSET else size for size in sizes]), held.shape.symbolic()
    )


def filled(before: Handle | None, after: Handle | None, newer: Symbol) -> Handle | None:
    """`before`, with the sizes that its first elements were given, if those are older than `newer`."""
    if not (before and after and before.elements and after.elements and UNSET in before.elements):
        return before
    if len(before.elements) != len(after.elements):
        return before
    sizes = [
        size if not isinstance(size, Symbol) or size.unknowns[-1] < newer.unknowns[0] else None
        for size in after.elements
    ]
    return before._replace(elements=tuple([b if a == UNSET else a for a, b in zip(before.elements, sizes)]))


def _spelt(value: Value) -> Shape:
    """A scalar stands for an unknown rank."""
    return as_shape(value) if value.rank == 1 else None


def _length(held: Handle | None) -> Dim:
    return unknown() if held is None or held.length is None else held.length


def _stacked(length: Dim, elements: Shape) -> Shape:
    return None if elements is None else (length, *elements)


@shape_of(*_NEW_LISTS, *_EDITS, "TensorListFromTensor", "TensorListLength", "OptionalFromValue", "OptionalNone")
@shape_of("TensorArrayScatterV3", "TensorArraySizeV3", "TensorArraySplitV3", "TensorArrayWriteV3")
def scalar(node: Node) -> Shape:
    return ()


@handle_of(*_NEW_LISTS)
def new_list(node: Node) -> Handle:
    declared, count = node.inputs
    length = as_size(count) if node.op == "TensorListReserve" else 0
    elements = declared.items if declared.rank == 1 else None
    return Handle(node.attrs["element_dtype"], StaticShape.of(_spelt(declared)), length, elements)


@handle_of("TensorListFromTensor")
def unstacked_list(node: Node) -> Handle:
    shape, declared = node.inputs[0].shape, StaticShape.of(_spelt(node.inputs[1]))
    return Handle(node.attrs["element_dtype"], declared, *((shape[0], shape[1:]) if shape else ()))


@handle_of(*_EDITS)
def edited_list(node: Node) -> Handle | None:
    held, last = node.inputs[0].handle, node.inputs[-1]
    if held is None:
        return None
    if node.op == "TensorListResize":
        return held._replace(length=as_size(last), elements=None)
    if node.attrs.get("resize_if_index_out_of_bounds"):
        return held._replace(length=None, elements=None)
    if node.op == "TensorListPushBack":
        held = held._replace(length=held.length + 1 if isinstance(held.length, int) else None)
    added = refine(last.shape, held.shape.symbolic())
    present = held.elements and added and tuple([b if a == UNSET else a for a, b in zip(held.elements, added)])
    return held._replace(elements=shared(present, added))


@items_of("TensorListLength")
def list_length(node: Node) -> Items | None:
    held = node.inputs[0].handle
    return held and (held.length,)


@shape_of("TensorListGetItem", "TensorArrayReadV3")
def item(node: Node) -> Shape:
    """The last input of a list's op is the shape that it asks for."""
    return element_shape(node.inputs[0].handle, node.inputs[-1])


@shape_of("TensorListPopBack")
def popped_item(node: Node) -> list[Shape]:
    return [(), item(node)]


@handle_of("TensorListPopBack")
def popped_list(node: Node) -> Handle | None:
    held = node.inputs[0].handle
    return held and held._replace(length=max(held.length - 1, 0) if isinstance(held.length, int) else None)


@shape_of("TensorListStack")
def stacked_list(node: Node) -> Shape:
    held, count = node.inputs[0].handle, node.attrs["num_elements"]
    return _stacked(count if count >= 0 else _length(held), refine(_spelt(node.inputs[1]), item(node)))


@shape_of("TensorListGather")
def gathered_items(node: Node) -> Shape:
    return _stacked(dims(node.inputs[1], 1)[0], refine(_spelt(node.inputs[2]), item(node)))


@shape_of("TensorArrayV3", "TensorArrayGradV3", "TensorArrayGradWithShape", "StackV2")
def new_array(node: Node) -> list[Shape]:
    """TensorFlow's shape functions call these handles pairs, but the kernels make scalars."""
    return [(), ()]


@handle_of("TensorArrayV3")
def declared_array(node: Node) -> Handle:
    return Handle(node.attrs["dtype"], node.attrs["element_shape"])


@shape_of("TensorArrayGatherV3")
def gathered_array(node: Node) -> Shape:
    return _stacked(dims(node.inputs[1], 1)[0], refine(node.attrs["element_shape"].symbolic(), item(node)))


@shape_of("TensorArrayConcatV3")
def joined_array(node: Node) -> list[Shape]:
    stated, elements = node.attrs["element_shape_except0"].symbolic(), item(node)
    return [_stacked(unknown(), refine(stated, elements[1:] if elements else None)), (unknown(),)]
