"""The nodes that save and restore a meta graph's variables."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_grappler_py.ir import Graph, Library, Node, Tensor, Value
from tf_grappler_py.ir.decode import find_node, node_name
from tf_grappler_py.ir.ops import VARIABLES
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.models.checkpoints import OBJECT_GRAPH_KEY
from tf_grappler_py.models.references import saver_nodes
from tf_grappler_py.passes.inlining import can_inline, inline

_FIRST_TENSOR = 3  # Of a SaveV2's inputs, after the prefix, the keys and the slices.
_STALE = ("_output_shapes",)


class Entry(NamedTuple):
    """Where a checkpoint has a variable's value."""

    key: str
    part: str  # Which slice, for a partitioned variable.


class Saver:
    """The saver of `graph`. If it consists of functions, they are inlined so that it can be read and edited."""

    def __init__(self, graph: Graph, library: Library, meta_graph: Any) -> None:
        self._graph = graph
        names = [node_name(name) for name in saver_nodes(meta_graph)]
        for name in names:
            call = find_node(graph, name)
            call.pinned = True
            function = library.callee(call)
            if function and function.body and can_inline(function, call, call.inputs):
                inline(graph, call, function.body, call.inputs, library, ordered=False)
        self.roots = [graph.nodes[name] for name in names]
        nodes = fan_in(self.roots)
        self._restores = [node for node in nodes if node.op == "RestoreV2" and _entries(node)]
        self._saves = [node for node in nodes if node.op == "SaveV2" and _entries(node)]
        listed = {value: entry for node in self._restores for value, entry in zip(node.outputs, _entries(node))}
        self.variables: dict[Node, Entry] = {}
        for node in nodes:
            if node.op in ("Assign", "AssignVariableOp"):
                variable, value = map(_origin, node.inputs)
                if variable.op in VARIABLES and value in listed:
                    self.variables[variable.node] = listed[value]

    @property
    def keys(self) -> set[str]:
        return {entry.key for node in self._restores for entry in _entries(node)}

    def forget(self, variables: Collection[Node], spared: Collection[Node], object_graph: bytes | None) -> None:
        """Stop saving and restoring `variables`. Their users among `spared` stay."""
        gone = {self.variables[variable] for variable in variables}
        for node in self._saves:
            self._narrow_save(node, gone, object_graph)
        users = [user for variable in variables for user in variable.consumers() if user not in spared]
        _remove_with_consumers(self._graph, users)
        self._restores = [new for node in self._restores if (new := self._narrow_restore(node, gone))]

    def _narrow_save(self, node: Node, gone: Collection[Entry], object_graph: bytes | None) -> None:
        saved = dict(zip(_entries(node), node.inputs[_FIRST_TENSOR:]))
        if object_graph is not None and Entry(OBJECT_GRAPH_KEY, "") in saved:
            saved[Entry(OBJECT_GRAPH_KEY, "")] = self._strings(node, "object_graph", object_graph)
        saved = {entry: value for entry, value in saved.items() if entry not in gone}
        if not saved:  # The op needs a tensor, and whatever merges the shards needs its file.
            saved[Entry(f"{node.name}/empty", "")] = self._strings(node, "empty", b"")
        self._graph.set_inputs(node, [node.inputs[0], *self._listing(node, list(saved)), *saved.values()])
        dtypes = tuple(value.dtype.base_dtype for value in saved.values())
        self._graph.set_attrs(node, node.attrs.changed(dtypes=dtypes))

    def _narrow_restore(self, node: Node, gone: Collection[Entry]) -> Node | None:
        graph = self._graph
        kept = {entry: value for entry, value in zip(_entries(node), node.outputs) if entry not in gone}
        new = None
        if kept:
            attrs = node.attrs.changed(without=_STALE, dtypes=tuple(value.dtype for value in kept.values()))
            inputs = [node.inputs[0], *self._listing(node, list(kept))]
            new = graph.add(node.name, attrs, inputs, node.controls, node.device)
            for old, value in zip(kept.values(), new.outputs):
                graph.replace_uses(old, value)
            graph.move_followers(node, [new])
        _remove_with_consumers(graph, [node])
        return new

    def _listing(self, node: Node, entries: Sequence[Entry]) -> list[Value]:
        return [self._strings(node, label, texts) for label, texts in zip(Entry._fields, zip(*entries))]

    def _strings(self, node: Node, label: str, texts: Any) -> Value:
        encoded = texts if isinstance(texts, bytes) else [text.encode() for text in texts]
        return self._graph.add_constant(f"{node.name}/{label}", Tensor.from_array(encoded, tf.string), (), node.device)


def _origin(value: Value) -> Value:
    while value.op == "Identity":
        value = value.node.inputs[0]
    return value


def _entries(node: Node) -> list[Entry]:
    keys, parts = (value.const for value in node.inputs[1:_FIRST_TENSOR])
    if keys is None or parts is None:
        return []
    return [Entry(key.decode(), part.decode()) for key, part in zip(keys.items, parts.items)]


def _remove_with_consumers(graph: Graph, nodes: Iterable[Node]) -> None:
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node.attached:
            stack += node.consumers()
            graph.move_followers(node, [])
            graph.remove(node)
