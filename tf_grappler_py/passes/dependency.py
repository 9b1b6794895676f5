"""The dependency optimizer."""

from __future__ import annotations

from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import ARG, MERGES, PLACEHOLDERS, READS
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.passes.pruning import bypass_identities, prune
from tf_grappler_py.rewrite import Context
from tf_grappler_py.rewrite.erase import erase_unused

_SOURCES = frozenset({"Const", "NoOp", "VarHandleOp", ARG})
# These may run, or be fed, though what comes before them did not.
_BREAK_PATHS = MERGES | PLACEHOLDERS | {"ControlTrigger"}
_WINDOW = 4096  # How many nodes with followers are told apart at once, which bounds the bit sets.
_MIN_BUNDLE = 2


@graph_pass("dependency", toggle="dependency_optimization")
def dependency_optimizer(graph: Graph, context: Context) -> None:
    """Removes control edges that order nothing, and nodes that are only waited for."""
    if not any(node.controls for node in graph.nodes.values()):
        return
    _release_reads(graph)
    for node in [node for node in graph.order() if node.followers]:
        if not node.controls and (node.op == "Placeholder" or (node.op in _SOURCES and not node.sealed)):
            graph.move_followers(node, [])
        elif node.op == "NoOp":
            _bypass_no_op(node, graph)
        else:
            _drop_repeats(node, graph)
    if not graph.has_frames:
        _free_constants(graph)
    context.shapes.run(graph)
    erase_unused(graph, [node for node in graph.order() if node.followers])
    bypass_identities(graph, context)
    prune(graph, context)


def _release_reads(graph: Graph) -> None:
    """A function need not run a read just to end.

    One whose value is used stays a control output, as a caller may order a later write after it.
    """
    done = graph.done
    if done is None:
        return
    for node in done.controls.copy():
        if node.op == "NoOp" and len(node.followers) == 1 and not node.sealed:
            graph.move_followers(node, list(node.controls))
            graph.remove(node)
    if reads := [node for node in done.controls if node.op == "ReadVariableOp"]:
        needed = fan_in([*graph.results, *(node for node in done.controls if node.op != "ReadVariableOp")])
        for node in reads:
            if node not in needed and not node.controls:
                graph.remove_control(done, node)


def _bypass_no_op(node: Node, graph: Graph) -> None:
    before, after = len(node.controls), len(node.followers)
    if node.pinned or node.sealed or before * after > before + after:
        return
    if any(other.op in MERGES or other.device != node.device != "" for other in (*node.followers, *node.controls)):
        return
    graph.move_followers(node, list(node.controls))
    graph.remove(node)


def _drop_repeats(node: Node, graph: Graph) -> None:
    """A control edge beside a data edge says nothing more."""
    if len(node.outputs) == 1 and not node.needs_anchor:
        for follower in [user for user in node.output.uses if user in node.followers]:
            # A Merge does not wait for each input, nor does a function that the runtime inlines.
            if follower.op not in MERGES and not follower.attrs.functions:
                graph.remove_control(follower, node)


def _runs_as_one(node: Node) -> bool:
    """Of a call or a loop that the runtime takes apart, only the parts that are needed run."""
    return node.attrs.info is not None and not node.attrs.functions


def _free_constants(graph: Graph) -> None:
    """Without frames, a constant's consumers can do its waiting, and then equal constants merge."""
    for node in [node for node in graph.find(["Const"]) if node.controls and not node.pinned and not node.sealed]:
        users = [*node.output.uses, *node.followers]
        if len(users) * len(node.controls) <= len(users) + len(node.controls) and all(map(_runs_as_one, users)):
            for control in list(node.controls):
                graph.remove_control(node, control)
                for user in users:
                    graph.add_control(user, control)


@graph_pass("control_reduction", toggle="dependency_optimization", when=When.LAST)
def control_reduction(graph: Graph, context: Context) -> None:
    """Removes control edges that another path implies, and bundles those from another device.

    It comes last because rewrites keep the order that control edges state, and not all that data edges imply.
    """
    order = graph.sort()
    awaited = [node for node in order if node.followers]
    for start in range(0, len(awaited), _WINDOW):
        context.check_deadline()
        _drop_implied_edges(graph, order, awaited[start : start + _WINDOW])
    for node in [node for node in graph.nodes.values() if len(node.controls) >= _MIN_BUNDLE and node.device]:
        _bundle_by_device(node, graph)


def _drop_implied_edges(graph: Graph, order: list[Node], awaited: list[Node]) -> None:
    bits = {node: 1 << index for index, node in enumerate(awaited)}
    first = awaited[0].position
    last = max(follower.position for node in awaited for follower in [node, *node.followers])
    finished: dict[Node, int] = {}  # Which of `awaited` have surely ended before a node starts.
    for node in order[first : min(last + 1, first + 8 * _WINDOW)]:
        if node.op in _BREAK_PATHS:
            continue
        implied = 0
        for value in node.inputs:
            before = value.node
            # An output of a call may be ready before its effects, and one of a Switch may be dead.
            if before.attrs.pure or before.op in READS:
                implied |= finished.get(before, 0) | bits.get(before, 0)
        stated = 0
        for control in node.controls:
            implied |= finished.get(control, 0)
            stated |= bits.get(control, 0)
        if implied & stated and node is not graph.done and not node.attrs.functions:
            for control in [control for control in node.controls if implied & bits.get(control, 0)]:
                graph.remove_control(node, control)
        if (implied or stated) and not node.attrs.functions:
            finished[node] = implied | stated


def _bundle_by_device(node: Node, graph: Graph) -> None:
    groups: dict[str, list[Node]] = {}
    for control in node.controls:
        if control.device not in ("", node.device):
            groups.setdefault(control.device, []).append(control)
    for device, controls in groups.items():
        if len(controls) >= _MIN_BUNDLE and node.op not in MERGES:
            bundle = graph.add_op(f"{node.name}/controls", "NoOp", controls=controls, device=device)
            for control in controls:
                graph.remove_control(node, control)
            graph.add_control(node, bundle)
