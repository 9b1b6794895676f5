"""Tensors whose buffers change after they are made. When such a tensor is read matters, so rules leave it be."""

from __future__ import annotations

from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.families import VIEWS
from tf_grappler_py.ir.ops import IN_PLACE


def seal_mutable_buffers(graph: Graph) -> None:
    """Seal the readers of reference variables, and the makers and readers of what an in-place op overwrites."""
    sources = [node for node in graph.nodes.values() if node.attrs.has_ref_outputs]
    for node in graph.find(IN_PLACE):
        sources += [node, *_buffer_owners(node)]
    seen, stack = set(sources), sources
    while stack:
        node = stack.pop()
        node.sealed = True
        for user in node.consumers():
            user.sealed = True
            if user.op in VIEWS and user not in seen:
                seen.add(user)
                stack.append(user)


def _buffer_owners(node: Node) -> list[Node]:
    owners = [node.inputs[0].node]
    while owners[-1].op in VIEWS and owners[-1].inputs[0].node not in owners:
        owners.append(owners[-1].inputs[0].node)
    return owners
