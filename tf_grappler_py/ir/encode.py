"""From the IR to protos."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from tf_grappler_py.ir.attrs import Attrs, encode_attr
from tf_grappler_py.ir.graph import Graph
from tf_grappler_py.ir.node import Node, Value
from tf_grappler_py.ir.ops import ARG, DONE, FEED, RESULT
from tf_grappler_py.tf_internals import function_pb2, op_def_pb2

Relink = Callable[[Attrs], Attrs]  # Gives the attributes of a caller the final names of its callees.
_LOCATION = "loc:@"


def encode_graph(graph: Graph, protos: Any, relink: Relink | None = None) -> None:
    """Append the nodes of a main graph, in topological order, to a GraphDef's `node` field."""

    def spell(value: Value) -> str:
        node = value.node
        if node.op == FEED:
            return spell(node.inputs[0])
        return f"{node.name}:{value.port}" if value.port else node.name

    _encode_nodes(graph, (node for node in graph.order() if node.op != FEED), protos, spell, relink)


def encode_body(graph: Graph, proto: function_pb2.FunctionDef, relink: Relink | None = None) -> None:
    """Write the arguments, nodes and results of a function body into `proto`, which has none of them."""
    assert graph.done is not None
    signature = proto.signature
    taken = {node.name for node in graph.nodes.values() if node.op != ARG}
    arg_names = {node: _signature_name(node.name, taken) for node in graph.args}

    def spell(value: Value) -> str:
        node = value.node
        return arg_names[node] if node.op == ARG else f"{node.name}:{node.attrs.output_labels[value.port]}"

    for index, node in enumerate(graph.args):
        _write_arg(signature.input_arg.add(), node, arg_names[node])
        for name, value in node.attrs.items():
            if name[0] == "_":
                encode_attr(value, proto.arg_attr[index].attr[name])
        if "unique_id" in node.attrs:
            proto.resource_arg_unique_id[index] = node.attrs["unique_id"]

    body = [node for node in graph.order() if node.op not in (ARG, RESULT, DONE)]
    _encode_nodes(graph, body, proto.node_def, spell, relink, arg_names)
    taken = set(arg_names.values())
    for node in graph.results:
        name = _signature_name(node.name.removesuffix("_RetVal"), taken)
        _write_arg(signature.output_arg.add(), node, name)
        proto.ret[name] = text = spell(node.inputs[0])
        if node.controls:  # A result cannot wait for anything, so an Identity does.
            inputs = [text, *_spell_controls(node, arg_names)]
            waiting = proto.node_def.add(name=node.name, op="Identity", input=inputs)
            encode_attr(node.attrs["T"], waiting.attr["T"])
            proto.ret[name] = f"{node.name}:output:0"
    for name in sorted(node.name for node in graph.done.controls if node.op != ARG):
        signature.control_output.append(name)
        proto.control_ret[name] = name
    signature.is_stateful |= any(node.attrs.info and node.attrs.info.stateful for node in body)


def _signature_name(wanted: str, taken: set[str]) -> str:
    base = name = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9_]", "_", wanted.lower()))
    while name in taken:
        name = f"{base}_{len(taken)}" if name == base else f"{name}_"
    taken.add(name)
    return name


def _write_arg(arg: op_def_pb2.OpDef.ArgDef, node: Node, name: str) -> None:
    arg.MergeFromString(node.attrs.get("arg_def", b""))
    arg.name, arg.type = name, node.attrs["T"].as_datatype_enum


def _spell_controls(node: Node, renamed: dict[Node, str]) -> list[str]:
    return sorted(["^" + renamed.get(control, control.name) for control in node.controls])


def _encode_nodes(
    graph: Graph,
    nodes: Iterable[Node],
    protos: Any,
    spell: Callable[[Value], str],
    relink: Relink | None,
    renamed: dict[Node, str] | None = None,
) -> None:
    add, colocated = protos.add, []
    for node in nodes:
        inputs = [spell(value) for value in node.inputs]
        if node.controls:
            inputs += _spell_controls(node, renamed or {})
        proto = add(name=node.name, input=inputs)
        attrs = node.attrs
        (relink(attrs) if attrs.functions and relink else attrs).write(proto)
        if node.device:
            proto.device = node.device
        if "_class" in attrs:
            colocated.append((node, proto))
    if colocated:
        _repair_colocation(graph, colocated)


def _repair_colocation(graph: Graph, members: list[tuple[Node, Any]]) -> None:
    """Point the nodes that were colocated with a node that is gone at one of them that is still there."""
    heirs: dict[str, str] = {}
    for node, proto in members:
        entries = []
        for entry in node.attrs["_class"]:
            leader = entry.removeprefix(_LOCATION)
            if entry.startswith(_LOCATION) and leader not in graph.nodes:
                entry = _LOCATION + heirs.setdefault(leader, node.name)
            entries.append(entry.encode())
        proto.attr["_class"].list.s[:] = dict.fromkeys(entries)
