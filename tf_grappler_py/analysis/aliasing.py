"""Tensors whose buffers change after they are made. When such a tensor is read matters, so rules leave it be."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.effects import function_holds
from tf_grappler_py.ir import Graph, Library, Node, Value
from tf_grappler_py.ir.families import VIEWS
from tf_grappler_py.ir.ops import IN_PLACE
from tf_grappler_py.ir.traversal import fan_in


def seal_mutable_buffers(graph: Graph, library: Library) -> None:
    """Seal the readers of reference variables, and the makers and readers of what an in-place op overwrites."""
    special = [node for node in graph.nodes.values() if not node.attrs.pure]
    sources = [node for node in special if node.attrs.has_ref_outputs]
    if sources and graph.done is None and not _writes_references(graph):
        for node in sources:  # Only the type of what these read is special.
            for each in (node, *node.consumers()):
                each.sealed = True
        sources = []
    for node in special:
        if _overwrites_inputs(node, library):
            targets = node.inputs[:1] if node.op in IN_PLACE else node.inputs
            sources += [node, *_buffer_owners([value for value in targets if value.dtype is not tf.resource])]
    seen, stack = set(sources), sources
    while stack:
        node = stack.pop()
        node.sealed = True
        for user in node.consumers():
            user.sealed = True
            if user.op in VIEWS and user not in seen:
                seen.add(user)
                stack.append(user)


def _writes_references(graph: Graph) -> bool:
    needed = fan_in(node for node in graph.nodes.values() if node.pinned)
    return any(
        not node.attrs.info or any(arg.is_ref for arg in node.attrs.info.inputs) for node in needed if node.inputs
    )


def _overwrites_inputs(node: Node, library: Library) -> bool:
    if node.attrs.functions:
        return any(function_holds(_overwrites_inputs, name, library, unsure=False) for name in node.attrs.functions)
    return node.op in IN_PLACE


def _buffer_owners(values: list[Value]) -> dict[Node, None]:
    owners: dict[Node, None] = {}
    stack = [value.node for value in values]
    while stack:
        node = stack.pop()
        if node not in owners:
            owners[node] = None
            if node.op in VIEWS:
                stack += [
                    value.node for value in (node.inputs if node.op in ("IdentityN", "Merge") else node.inputs[:1])
                ]
    return owners
