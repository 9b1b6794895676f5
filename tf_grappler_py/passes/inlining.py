"""Puts a function's body in place of a node that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import tensorflow as tf

from tf_grappler_py.analysis.effects import has_effect, is_written
from tf_grappler_py.analysis.exemptions import is_compiled
from tf_grappler_py.ir import Function, Graph, Library, Node, Value, make_attrs
from tf_grappler_py.ir.ops import ARG, DONE, FEED, PLACEHOLDERS, RESULT

_MAX_SCOPE = 160  # Characters. Names would otherwise grow with the depth of the calls.
_SOURCES = PLACEHOLDERS | {ARG, FEED, "Const", "VarHandleOp"}


def can_inline(function: Function | None, call: Node, args: Sequence[Value]) -> bool:
    """Whether the body means the same in the caller's graph."""
    if function is None or function.body is None or call.sealed or is_compiled(function):
        return False
    body = function.body
    if [arg.output.dtype for arg in body.args] != [value.dtype for value in args]:
        return False
    if [result.inputs[0].dtype for result in body.results] != [value.dtype for value in call.outputs]:
        return False
    # A Switch may make a result dead, and some resources are known by their node's name.
    return not body.has_frames and not any(node.attrs.get("use_node_name_sharing") for node in body.nodes.values())


def inline(
    graph: Graph,
    call: Node,
    body: Graph,
    args: Sequence[Value],
    library: Library,
    ordered: bool = True,
    runs_as_one: bool = True,
) -> list[Node]:
    """Replace `call` by `body` applied to `args`, and return the copied nodes.

    `ordered` may be false if nothing in `graph` has an effect, so that no input can stand for one.
    `runs_as_one` is false for a lowered branch, of which only the effects and the results that are read have to run.
    """
    assert body.done is not None
    scope = call.name if len(call.name) < _MAX_SCOPE else body.name
    ready = _gate(graph, call, ordered and runs_as_one)
    bound = {arg.output: _after(graph, value, ready, scope) for arg, value in zip(body.args, args)}
    inner = [node for node in body.order() if node.op not in (ARG, RESULT, DONE)]
    twins = graph.paste(inner, bound, f"{scope}/")
    by_name = {node.name: twin for node, twin in twins.items()}
    for twin in twins.values():
        _adopt(graph, twin, call, by_name)
    if ready:
        _hold_back(graph, twins.values(), ready, [bound[arg.output].node for arg in body.args])
    effects = [twin for twin in twins.values() if not twin.attrs.pure and has_effect(twin, library)]
    effects += [twins[node] for node in body.done.controls if node.attrs.pure]  # They are there for their errors.
    if ordered and graph.done is None and len(body.results) > 1:  # A write may rely on any result to come after these.
        effects += [
            twin for twin in twins.values() if not twin.attrs.pure and _reads_written_resource(twin, graph, library)
        ]
    finished = list(dict.fromkeys([*(twins[node] for node in body.done.controls if node in twins), *effects]))
    last_effects = _joined(graph, list(dict.fromkeys(effects)), scope)
    results = []
    for result in body.results:
        waits = [*last_effects, *ready, *(twins[node] for node in result.controls if node in twins)]
        results.append(_after(graph, bound[result.inputs[0]], waits, scope))
    if graph.done is not None:
        graph.add_controls(graph.done, last_effects)
    _replace(graph, call, results, [*finished, *ready], runs_as_one)
    return list(twins.values())


def _gate(graph: Graph, call: Node, ordered: bool) -> list[Node]:
    """What the body has to wait for: a call starts only when all its inputs are there."""
    waits = list(call.controls)
    if graph.has_frames:
        waits += [graph.anchor(value) for value in call.inputs]
    elif ordered and graph.done is None:  # In a function, control edges already state the order of effects.
        waits += [graph.anchor(value) for value in call.inputs if value.op not in _SOURCES or value.node.controls]
    return _joined(graph, list(dict.fromkeys(waits)), call.name)


def _hold_back(graph: Graph, twins: Iterable[Node], ready: list[Node], args: list[Node]) -> None:
    """Make the body wait for `ready`, as its arguments do. Outside frames, constants need not."""
    waiting = set(args)
    for twin in twins:
        if twin.op != "Const" or graph.has_frames:
            if waiting.isdisjoint(twin.predecessors()):
                graph.add_controls(twin, ready)
            waiting.add(twin)


def _reads_written_resource(node: Node, graph: Graph, library: Library) -> bool:
    return any(value.dtype is tf.resource and is_written(value, graph, library) for value in node.inputs)


def _joined(graph: Graph, nodes: list[Node], scope: str) -> list[Node]:
    return nodes if len(nodes) < 3 else [graph.add_op(f"{scope}/NoOp", "NoOp", controls=nodes)]


def _after(graph: Graph, value: Value, waits: Sequence[Node], scope: str) -> Value:
    if not waits:
        return value
    return graph.add_op(f"{scope}/Identity", "Identity", value, controls=waits, device=value.node.device).output


def _adopt(graph: Graph, twin: Node, call: Node, by_name: dict[str, Node]) -> None:
    """Give a copied node its caller's device, and mend the attributes that hold names."""
    if call.device and not twin.device:
        graph.set_device(twin, call.device)
    elif call.device:
        host = tf.DeviceSpec.from_string(call.device).replace(device_type=None, device_index=None)
        graph.set_device(twin, host.make_merged_spec(tf.DeviceSpec.from_string(twin.device)).to_string())
    if "_class" in twin.attrs:
        leaders = [by_name.get(entry.removeprefix("loc:@")) for entry in twin.attrs["_class"]]
        kept = tuple(f"loc:@{leader.name}" for leader in leaders if leader)
        graph.set_attrs(twin, twin.attrs.changed(_class=kept) if kept else twin.attrs.changed(without=["_class"]))


def _replace(graph: Graph, call: Node, results: list[Value], finished: list[Node], runs_as_one: bool) -> None:
    for old, new in zip(call.outputs, results):
        graph.replace_uses(old, new)
    if runs_as_one and any(follower is not graph.done for follower in call.followers) and not call.pinned:
        finished = _joined(graph, [*finished, *(graph.anchor(value) for value in results)], call.name)
    if call.pinned:
        attrs = make_attrs("IdentityN", [value.dtype for value in results]) if results else make_attrs("NoOp")
        if len(results) == 1:
            attrs = make_attrs("Identity", [results[0].dtype])
        heir = graph.add(call.name, attrs, results, () if results else finished, call.device)
        graph.take_name(heir, call)
        finished = [*finished, heir]
    graph.move_followers(call, finished)
    graph.remove(call)
