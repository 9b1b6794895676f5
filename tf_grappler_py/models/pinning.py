"""Narrows the shapes that a model's inputs declare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Graph, StaticShape
from tf_grappler_py.ir.attrs import encode_shape
from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.ir.ops import CALLS, PLACEHOLDERS
from tf_grappler_py.models.inputs import names_of
from tf_grappler_py.models.signatures import Port, Signature

Shapes = Mapping[str, Sequence[int | None]]


def pin_shapes(meta_graph: Any, signatures: Sequence[Signature], shapes: Shapes) -> dict[str, list[int]]:
    """Edit `meta_graph` in place, and return the arguments of signature functions that were pinned."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    pinned: dict[str, tuple[int, ...]] = {}
    for key, port in (item for signature in signatures for item in signature.inputs.items()):
        for name in [name for name in names_of(key, port) if name in shapes][:1]:
            if port.part or nodes[node_name(port.name)].op not in PLACEHOLDERS:
                raise OptionError(f"the shape of {name!r} cannot be pinned, as it is not a dense placeholder")
            pinned[node_name(port.name)] = _merged(name, shapes[name], port)
    for name, dims in pinned.items():
        _write(dims, nodes[name].attr["shape"].shape)
        nodes[name].attr.pop("_output_shapes", None)
    for definition in meta_graph.signature_def.values():
        for info in (*definition.inputs.values(), *definition.outputs.values()):
            if node_name(info.name) in pinned:
                _write(pinned[node_name(info.name)], info.tensor_shape)
    arguments: dict[str, list[int]] = {}
    for call in nodes.values():
        function = call.attr["f"].func.name if call.op in CALLS else ""
        if function in meta_graph.object_graph_def.concrete_functions:
            for index, name in enumerate(map(node_name, call.input)):
                if name in pinned:
                    _pin_argument(meta_graph, function, index, pinned[name])
                    arguments.setdefault(function, []).append(index)
    return arguments


def _merged(name: str, wanted: Sequence[int | None], port: Port) -> tuple[int, ...]:
    dims = tuple(-1 if size is None else size for size in wanted)
    declared = (-1,) * len(dims) if port.shape is None else port.shape
    if not all(isinstance(size, int) and -1 <= size < 2**31 for size in dims):
        raise OptionError(f"{list(wanted)} is not a shape: give whole numbers, or -1 for a size that stays open")
    if len(dims) != len(declared) or any(-1 not in pair and pair[0] != pair[1] for pair in zip(dims, declared)):
        raise OptionError(f"shape {list(dims)} does not fit input {name!r}, which takes {list(declared)}")
    return tuple(map(max, dims, declared))


def _write(dims: tuple[int, ...], proto: Any) -> None:
    proto.Clear()
    encode_shape(StaticShape(dims), proto)


def _pin_argument(meta_graph: Any, name: str, index: int, dims: tuple[int, ...]) -> None:
    function = next(each for each in meta_graph.graph_def.library.function if each.signature.name == name)
    declared = function.arg_attr[index].attr["_output_shapes"].list.shape
    _write(dims, declared[0] if declared else declared.add())
    if "_input_shapes" in function.attr:
        _write(dims, function.attr["_input_shapes"].list.shape[index])
    objects = meta_graph.object_graph_def
    structures = [objects.concrete_functions[name].canonicalized_input_signature]
    callers = (node.bare_concrete_function for node in objects.nodes)
    structures += [each.function_spec.input_signature for each in callers if each.concrete_function_name == name]
    for structure in structures:
        for spec in list(_tensor_specs(structure))[index : index + 1]:
            _write(dims, spec.shape)


def _tensor_specs(structure: Any) -> Iterator[Any]:
    """Those of a StructuredValue, in the order of `tf.nest.flatten`."""
    if structure.HasField("tensor_spec_value"):
        yield structure.tensor_spec_value
    fields = structure.dict_value.fields
    for item in (*structure.list_value.values, *structure.tuple_value.values, *(fields[key] for key in sorted(fields))):
        yield from _tensor_specs(item)


def enforce_shape(body: Graph, index: int) -> None:
    """A loaded signature takes tensors of any shape, and what was folded holds only for the pinned one."""
    assert body.done is not None
    argument = body.args[index]
    (shape,) = argument.attrs["_output_shapes"]
    check = body.add_op(f"{argument.name}/pinned", "EnsureShape", argument.output, shape=shape)
    body.replace_uses(argument.output, check.output)
    body.add_control(body.done, check)
