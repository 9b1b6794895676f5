"""What variables hold, and the shapes of what is read from them and from tables."""

from __future__ import annotations

from tf_grappler_py.analysis.shapes.registry import dims, handle_of, items_of, shape_of
from tf_grappler_py.analysis.shapes.slicing import gathered
from tf_grappler_py.ir import Handle, Node, Shape, Value
from tf_grappler_py.ir.node import Items
from tf_grappler_py.ir.shape import is_static, unknown


def held_shape(value: Value) -> Shape:
    return value.handle.shape.symbolic() if value.handle else None


@shape_of("VarHandleOp", "VarIsInitializedOp", "IsVariableInitialized", "HashTableV2", "LookupTableSizeV2")
def scalar(node: Node) -> Shape:
    return ()


@handle_of("VarHandleOp")
def declared_variable(node: Node) -> Handle:
    return Handle(node.attrs["dtype"], node.attrs["shape"])


@shape_of("ReadVariableOp")
def read(node: Node) -> Shape:
    return held_shape(node.inputs[0])


@shape_of("VariableShape")
def variable_shape(node: Node) -> Shape:
    shape = held_shape(node.inputs[0])
    return (unknown() if shape is None else len(shape),)


@items_of("VariableShape")
def variable_sizes(node: Node) -> Items | None:
    return held_shape(node.inputs[0])


@shape_of("ResourceGather")
def gather(node: Node) -> Shape:
    table, batch_dims = held_shape(node.inputs[0]), node.attrs["batch_dims"]
    if table is not None and batch_dims >= 0:
        return gathered(table, dims(node.inputs[1]), batch_dims, batch_dims)


@shape_of("Assign", "AssignAdd", "AssignSub", "ApplyAdam", "ApplyGradientDescent", "ApplyMomentum")
@shape_of("ScatterAdd", "ScatterSub", "ScatterUpdate")
def updated_reference(node: Node) -> Shape:
    """The result is the variable itself, whose shape another assignment may have changed when it is read."""
    shape = node.inputs[0].shape
    return shape if is_static(shape) and node.attrs.get("validate_shape", True) else None


@shape_of("LookupTableFindV2")
def looked_up(node: Node) -> Shape:
    table, keys, _ = node.inputs
    return keys.shape if table.op == "HashTableV2" else None  # Other tables may hold vectors.
