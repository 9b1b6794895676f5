"""From protos to the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.unknown_fields import UnknownFieldSet

from tf_grappler_py.errors import InvalidGraphError, suggestion
from tf_grappler_py.ir.attrs import Attrs, decode_attr, decode_shape
from tf_grappler_py.ir.graph import Graph
from tf_grappler_py.ir.node import Node, Value
from tf_grappler_py.ir.ops import OpInfo, op_info
from tf_grappler_py.tf_internals import function_pb2, node_def_pb2

_SHARED_CONSTANT_SIZE = 64  # Larger constants are referenced in place, never encoded to look for a twin.
_MAX_PORT = 1 << 16
_READ_FIELDS = ("name", "op", "input", "device")
_OTHER_FIELDS = ("experimental_debug_info", "experimental_type")


class Decoder:
    """Turns NodeDefs into nodes. Those with the same op and attributes share one `Attrs`."""

    def __init__(self, callee_info: Callable[[str], OpInfo | None]) -> None:
        self._callee_info = callee_info
        self._shared: dict[bytes, Attrs] = {}

    def graph(self, name: str, protos: Sequence[node_def_pb2.NodeDef]) -> Graph:
        graph = Graph(name)
        self._add_nodes(graph, protos, {}, find_value)
        return graph

    def body(self, proto: function_pb2.FunctionDef) -> Graph:
        signature = proto.signature
        graph = Graph(signature.name)
        args = {}
        for index, arg in enumerate(signature.input_arg):
            attrs = _signature_attrs(arg)
            if index in proto.arg_attr:
                attrs |= {key: decode_attr(value) for key, value in sorted(proto.arg_attr[index].attr.items())}
            if index in proto.resource_arg_unique_id:
                attrs["unique_id"] = proto.resource_arg_unique_id[index]
            args[arg.name] = graph.add_arg(arg.name, tf.as_dtype(arg.type), **attrs)
        self._add_nodes(graph, proto.node_def, args, _find_labelled_value)
        for arg in signature.output_arg:
            text = proto.ret.get(arg.name, "")
            value = args.get(text) or _find_labelled_value(graph, text)
            graph.add_result(value, arg.name, **_signature_attrs(arg))
        graph.add_done([find_node(graph, name) for _, name in sorted(proto.control_ret.items())])
        return graph

    def _add_nodes(
        self,
        graph: Graph,
        protos: Sequence[node_def_pb2.NodeDef],
        known: dict[str, Value],
        find: Callable[[Graph, str], Value],
    ) -> None:
        nodes, pending = graph.nodes, []
        for proto in protos:
            name = proto.name
            if name in nodes:
                raise InvalidGraphError(f"two nodes are named {name!r}")
            node = graph.attach(Node(name, self._attrs(proto), (), proto.device))
            if texts := proto.input[:]:
                pending.append((node, texts))
        for node, texts in pending:
            inputs = node.inputs
            try:
                for text in texts:
                    if text[:1] == "^":
                        control = find_node(graph, text[1:])
                        node.controls[control] = control.followers[node] = None
                        continue
                    value = known.get(text)
                    if value is None:
                        value = known[text] = find(graph, text)
                    uses = value.uses
                    uses[node] = (*uses[node], len(inputs)) if node in uses else (len(inputs),)
                    inputs.append(value)
            except InvalidGraphError as error:
                raise InvalidGraphError(f"node {node.name!r} has a dangling input: {error}") from None

    def _attrs(self, proto: node_def_pb2.NodeDef) -> Attrs:
        if proto.op == "Const":
            if "value" not in proto.attr:
                raise InvalidGraphError(f"constant {proto.name!r} has no value")
            dims = proto.attr["value"].tensor.tensor_shape.dim
            if dims and math.prod([d.size for d in dims]) > _SHARED_CONSTANT_SIZE:
                stated = {name: decode_attr(value) for name, value in sorted(proto.attr.items())}
                is_plain = not (UnknownFieldSet(proto) or any(map(proto.HasField, _OTHER_FIELDS)))
                return Attrs("Const", stated, b"" if is_plain else _without(proto, "attr", *_READ_FIELDS))
        rest = node_def_pb2.NodeDef()
        rest.CopyFrom(proto)
        rest.name = rest.device = ""
        rest.ClearField("input")
        wire = rest.SerializeToString(deterministic=True)
        attrs = self._shared.get(wire)
        if attrs is None:
            op, stated = proto.op, {name: decode_attr(value) for name, value in sorted(proto.attr.items())}
            rest.op = ""
            rest.ClearField("attr")
            callee = None if op_info(op) else self._callee_info(op)
            attrs = self._shared[wire] = Attrs(op, stated, rest.SerializeToString(deterministic=True), callee)
            if not attrs.tensors:
                attrs.wire = wire
        return attrs


def _without(proto: node_def_pb2.NodeDef, *fields: str) -> bytes:
    rest = node_def_pb2.NodeDef()
    rest.CopyFrom(proto)
    for field in fields:
        rest.ClearField(field)
    return rest.SerializeToString(deterministic=True)


def _signature_attrs(arg: Any) -> dict[str, Any]:
    attrs: dict[str, Any] = {"arg_def": arg.SerializeToString(deterministic=True)}
    if len(arg.handle_data) == 1 and arg.handle_data[0].dtype:
        attrs["holds"] = (tf.as_dtype(arg.handle_data[0].dtype), decode_shape(arg.handle_data[0].shape))
    return attrs


def node_name(text: str) -> str:
    """The node in `name`, `name:1` or `^name`."""
    return text.removeprefix("^").partition(":")[0]


def find_node(graph: Graph, name: str) -> Node:
    node = graph.nodes.get(name)
    if node is None:
        raise InvalidGraphError(f"there is no node named {name!r}.{suggestion(name, graph.nodes)}")
    return node


def find_value(graph: Graph, text: str) -> Value:
    """The tensor that a GraphDef spells `name` or `name:1`."""
    name, _, suffix = text.partition(":")
    node = find_node(graph, name)
    port = 0 if not suffix else int(suffix) if suffix.isdecimal() else _MAX_PORT
    if port >= len(node.outputs):
        if node.attrs.info or port >= _MAX_PORT:
            raise InvalidGraphError(f"node {name!r} has no output {suffix or 0}")
        node.outputs += [Value(node, extra, None) for extra in range(len(node.outputs), port + 1)]
    return node.outputs[port]


def _find_labelled_value(graph: Graph, text: str) -> Value:
    """The tensor that a FunctionDef spells `name:output:1`."""
    name, _, label = text.partition(":")
    node = find_node(graph, name)
    try:
        return node.outputs[node.attrs.output_labels.index(label if ":" in label else f"{label}:0")]
    except ValueError:
        raise InvalidGraphError(f"node {name!r} of op {node.op} has no known output {label!r}") from None
