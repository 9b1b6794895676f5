"""Branches of Switch/Merge graphs that are known never to run."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.shapes.loops import entry, is_loop_head
from tf_grappler_py.ir import Graph, Node, Tensor, Value, make_attrs
from tf_grappler_py.ir.ops import MERGES, NEXT_ITERATIONS
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.rewrite import Builder, Context

_MAX_PREDICATE_DEPTH = 6
_PASS_ON = ("Identity", "Enter")
_OBSERVE_DEADNESS = frozenset({"ControlTrigger", "_Send", "_HostSend"})


@Step
def fold_switched_predicate(node: Node, graph: Graph, context: Context) -> bool:
    """A predicate that is switched on itself is false on one side and true on the other."""
    if node.inputs[0] is not node.inputs[1] or node.pinned:
        return False
    changed = False
    for side in node.outputs:
        if all(user.op == "Identity" and not user.has_consumers for user in side.uses):
            continue
        pivot = graph.add_op(f"{node.name}/pivot", "Identity", side, device=node.device)
        truth = Tensor.from_array(bool(side.port), tf.bool)
        graph.replace_uses(side, graph.add_constant(f"{node.name}/known", truth, [pivot], node.device))
        graph.set_inputs(pivot, [side])
        changed = True
    return changed


@Step
def remove_dead_branch(node: Node, graph: Graph, context: Context) -> bool:
    """The side of a `Switch` that a constant predicate never selects goes, as does a loop that never runs."""
    predicate = node.inputs[1]
    taken = _known_side(predicate, Builder(graph, context))
    if taken is None:
        return False
    switches = [user for user, inputs in predicate.uses.items() if user.op == "Switch" and 1 in inputs]
    dead_sides = [switch.outputs[not taken] for switch in switches]
    dead, merges = _spread(dead_sides)
    live = {merge: [v for v in merge.inputs if v.node not in dead and v not in dead_sides] for merge in merges}
    if any(each.pinned or each.op in _OBSERVE_DEADNESS for each in (*dead, *switches)):
        return False
    if any(each.sealed for each in switches) or not all(_can_narrow(*each) for each in live.items()):
        return False
    for merge, inputs in live.items():
        _narrow(graph, merge, inputs)
    for each in dead:
        graph.remove(each)
    for switch in [switch for switch in switches if switch.attached]:
        data = switch.inputs[0]
        waits = [*switch.controls, *([graph.anchor(predicate)] if predicate.node.guarded else [])]
        heir = graph.add_op(switch.name, "Identity", data, controls=waits, device=switch.device)
        graph.replace_uses(switch.outputs[taken], heir.output)
        graph.move_followers(switch, [heir])
        graph.remove(switch)
        graph.take_name(heir, switch)
    return True


def _known_side(predicate: Value, b: Builder) -> bool | None:
    is_loop = predicate.op == "LoopCond" and not predicate.node.sealed
    known = _constant(predicate.node.inputs[0] if is_loop else predicate, b, is_loop, _MAX_PREDICATE_DEPTH)
    if known is None or known.const is None or known.const.shape != ():
        return None
    return None if is_loop and known.const.items[0] else known.const.items[0]


def _constant(value: Value, b: Builder, on_first_trip: bool, depth: int) -> Value | None:
    node = value.node
    if node.sealed or not depth:
        return None
    if value.const is not None:
        return value
    if node.op in _PASS_ON:  # What enters a loop may have been through many trips of an outer one.
        return _constant(node.inputs[0], b, on_first_trip and node.op != "Enter", depth - 1)
    if on_first_trip and node.op == "Merge" and not value.port and is_loop_head(node):
        return _constant(entry(node), b, False, depth - 1)
    if not node.attrs.pure or len(node.inputs) > 2:
        return None
    inputs = [known for each in node.inputs if (known := _constant(each, b, on_first_trip, depth - 1))]
    result = b.add(node.attrs, inputs)[value.port] if len(inputs) == len(node.inputs) else None
    return result if result and result.const else None


def _spread(sides: list[Value]) -> tuple[dict[Node, None], list[Node]]:
    """The nodes that never run if `sides` are dead, and the merges that only lose an input."""
    dead: dict[Node, None] = {}
    merges: dict[Node, None] = {}
    dead_values, stack = set(sides), [user for side in sides for user in side.uses]
    while stack:
        node = stack.pop()
        if node in dead:
            continue
        if node.op in MERGES and any(v not in dead_values and v.op not in NEXT_ITERATIONS for v in node.inputs):
            merges[node] = None
        else:
            dead[node] = None
            dead_values.update(node.outputs)
            stack += [*node.consumers(), *node.followers]
    return dead, [merge for merge in merges if merge not in dead]


def _can_narrow(merge: Node, inputs: list[Value]) -> bool:
    if merge.sealed or merge.controls or merge.op != "Merge":
        return False
    return not merge.pinned and (len(inputs) == 1 or not merge.outputs[1].uses)


def _narrow(graph: Graph, merge: Node, inputs: list[Value]) -> None:
    index = Tensor.from_array(merge.inputs.index(inputs[0]), tf.int32)
    if merge.outputs[1].uses:
        graph.replace_uses(merge.outputs[1], graph.add_constant(f"{merge.name}/index", index, [merge], merge.device))
    graph.set_inputs(merge, inputs)
    graph.set_attrs(merge, make_attrs("Identity" if len(inputs) == 1 else "Merge", [v.dtype for v in inputs]))
