"""Removes nodes that nothing needs any more, and keeps the order that they imposed."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import ARG, MERGES, READS

_MAX_NEW_EDGES = 64


def is_erasable(node: Node) -> bool:
    """Whether a node matters only for its outputs and errors."""
    return (node.attrs.pure or node.op in READS) and not node.pinned and not node.sealed


def waits_for(node: Node, graph: Graph) -> list[Node]:
    """The nodes to wait for in place of `node`."""
    return list(dict.fromkeys([*(graph.anchor(value) for value in node.inputs), *node.controls]))


def erase_unused(graph: Graph, nodes: Iterable[Node], covered: Collection[Node] = ()) -> None:
    """Erase those of `nodes` that are unused, and then whatever only they used.

    One that is merely waited for goes too, unless it may raise and is not among `covered`.
    """
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if not node.attached or node.has_consumers or not is_erasable(node):
            continue
        if node.followers:
            if not (node in covered or (node.inferred and not may_raise(node))) or not _can_step_aside(node):
                continue
            graph.move_followers(node, [before for before in waits_for(node, graph) if not _is_inert(before)])
        graph.remove(node)
        stack += node.predecessors()


def _can_step_aside(node: Node) -> bool:
    if node.op == "Identity" and node.inputs[0].node.needs_anchor:
        return False
    if any(follower.op in MERGES for follower in node.followers):  # A Merge treats its controls unlike others.
        return False
    before, after = len(node.inputs) + len(node.controls), len(node.followers)
    return before * after <= max(_MAX_NEW_EDGES, before + after)


def _is_inert(node: Node) -> bool:
    return node.op in ("Const", ARG) and not node.controls
