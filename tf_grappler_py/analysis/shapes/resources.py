"""What variables and tensor lists hold, and the shapes of what is read from them."""

from __future__ import annotations

from tf_grappler_py.analysis.shapes.registry import as_shape, handle_of, shape_of
from tf_grappler_py.analysis.shapes.slicing import gathered
from tf_grappler_py.ir import Handle, Node, Shape, StaticShape, Value
from tf_grappler_py.ir.shape import refine, union, unknown

_NEW_LISTS = ("EmptyTensorList", "TensorListReserve")
_GROWN_LISTS = ("TensorListSetItem", "TensorListPushBack")


def _held(value: Value) -> Shape:
    return value.handle.shape.symbolic() if value.handle else None


def _element_shape(value: Value) -> Shape:
    """A scalar stands for an unknown rank."""
    return as_shape(value) if value.rank == 1 else None


@shape_of("VarHandleOp", "TensorListFromTensor", "TensorListLength", *_NEW_LISTS, *_GROWN_LISTS, any_rank=True)
def scalar(node: Node) -> Shape:
    return ()


@handle_of("VarHandleOp")
def declared_variable(node: Node) -> Handle:
    return Handle(node.attrs["dtype"], node.attrs["shape"])


@shape_of("ReadVariableOp", any_rank=True)
def read(node: Node) -> Shape:
    return _held(node.inputs[0])


@shape_of("ResourceGather", any_rank=True)
def gather(node: Node) -> Shape:
    table, indices, batch_dims = _held(node.inputs[0]), node.inputs[1].shape, node.attrs["batch_dims"]
    if table is not None and indices is not None and batch_dims >= 0:
        return gathered(table, indices, batch_dims, batch_dims)


@handle_of(*_NEW_LISTS)
def new_list(node: Node) -> Handle:
    return Handle(node.attrs["element_dtype"], StaticShape.of(_element_shape(node.inputs[0])))


@handle_of("TensorListFromTensor")
def unstacked_list(node: Node) -> Handle:
    shape = node.inputs[0].shape
    elements = refine(shape[1:] if shape else None, _element_shape(node.inputs[1]))
    return Handle(node.attrs["element_dtype"], StaticShape.of(elements))


@handle_of(*_GROWN_LISTS)
def grown_list(node: Node) -> Handle | None:
    held, item = node.inputs[0].handle, node.inputs[-1]
    return held and Handle(held.dtype, StaticShape.of(union(held.shape.symbolic(), item.shape)))


@shape_of("TensorListGetItem", any_rank=True)
def list_item(node: Node) -> Shape:
    return _held(node.inputs[0])


@shape_of("TensorListPopBack", any_rank=True)
def popped_item(node: Node) -> list[Shape]:
    return [(), _held(node.inputs[0])]


@handle_of("TensorListPopBack")
def popped_list(node: Node) -> Handle | None:
    return node.inputs[0].handle


@shape_of("TensorListStack", any_rank=True)
def stacked_list(node: Node) -> Shape:
    elements, count = (
        refine(_held(node.inputs[0]), _element_shape(node.inputs[1])),
        node.attrs["num_elements"],
    )
    return None if elements is None else (count if count >= 0 else unknown(), *elements)
