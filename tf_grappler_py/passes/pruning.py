"""The model pruner."""

from __future__ import annotations

from tf_grappler_py.analysis.effects import has_effect
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.families import GRADIENT_BARRIERS
from tf_grappler_py.ir.ops import MERGES
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.passes.specialization import replace_node
from tf_grappler_py.rewrite import Context


@graph_pass("pruning", enabled=lambda options: not options.rewriter.disable_model_pruning)
def model_pruner(graph: Graph, context: Context) -> None:
    """Removes what no fetch or effect needs, and bypasses identities."""
    bypass_identities(graph, context)
    prune(graph, context)


def prune(graph: Graph, context: Context) -> None:
    nodes = graph.nodes.values()
    if graph.done is None:
        roots = [node for node in nodes if node.pinned]
    else:
        roots = [node for node in nodes if node.pinned or (not node.attrs.pure and has_effect(node, context.library))]
    senders = {node.attrs["tensor_name"]: node for node in nodes if node.op == "_Send"}
    needed = fan_in(roots, senders)
    if len(needed) < len(graph):
        for node in [node for node in nodes if node not in needed]:
            graph.remove(node)


def bypass_identities(graph: Graph, context: Context) -> None:
    ops = {"Identity", "IdentityN", "Snapshot", "AddN"} | (set() if context.keeps_gradients else GRADIENT_BARRIERS)
    for node in [node for node in graph.order() if node.op in ops]:
        if node.pinned or node.sealed or len(node.inputs) != len(node.outputs):
            continue
        if context.keeps_gradients and "_gradient_op_type" in node.attrs:
            continue
        if _can_bypass(node, graph):
            _bypass(node, graph)
        elif len(node.inputs) > 1 and node.has_consumers and not all(value.uses for value in node.outputs):
            _drop_unused_lanes(node, graph)


def _can_bypass(node: Node, graph: Graph) -> bool:
    if node.device and any(value.node.device not in ("", node.device) for value in node.inputs):
        return False  # It marks a copy to another device.
    if node.followers and any(value.node.needs_anchor for value in node.inputs):
        return False
    if len(node.inputs) > 1 and (graph.has_frames or not _are_lanes_independent(node)):
        return False
    if not node.controls:
        return not node.followers or not any(follower.op in MERGES for follower in node.followers)
    users = [*node.consumers(), *node.followers]
    if any(user.op in MERGES or not user.attrs.info for user in users):
        return False  # A Merge does not wait for each input, and a result cannot wait at all.
    return len(users) * len(node.controls) <= len(users) + len(node.controls)


def _are_lanes_independent(node: Node) -> bool:
    """An IdentityN makes each output wait for every input, unless it merely carries a custom gradient."""
    return "_gradient_op_type" in node.attrs or all(value.const and not value.node.controls for value in node.inputs)


def _drop_unused_lanes(node: Node, graph: Graph) -> None:
    """The other inputs are merely waited for, which the dependency optimizer ends where it means nothing."""
    used = [value for value in node.outputs if value.uses]
    inputs = [node.inputs[value.port] for value in used]
    waits = [graph.anchor(node.inputs[value.port]) for value in node.outputs if not value.uses]
    op = "IdentityN" if len(used) > 1 else "Identity"
    narrow = graph.add_op(node.name, op, *inputs, controls=[*node.controls, *waits], device=node.device)
    replace_node(graph, node, narrow, [value.port for value in used])


def _bypass(node: Node, graph: Graph) -> None:
    if node.controls:
        for user in list(node.consumers()):
            graph.add_controls(user, node.controls)
    if node.followers:
        graph.move_followers(node, node.predecessors())
    for old, new in zip(node.outputs, node.inputs):
        graph.replace_uses(old, new)
    graph.remove(node)
