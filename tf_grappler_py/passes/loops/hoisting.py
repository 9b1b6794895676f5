"""Work that a loop need not do on every trip."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.ops import READS
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.passes.pruning import prune

_WRITE_NOTHING = ("Random", "TruncatedNormal", "Multinomial", "Assert", "PrintV2", "CheckNumerics")
_MIN_SAVED_PER_CARRIED = 2  # Ops. A variable costs about as much as one.


@Step
def hoist_invariants(loop: Loop) -> bool:
    """What is the same on every trip is computed once, before the loop. That includes reads of unwritten variables."""
    body = loop.body
    may_read = all(node.op.startswith(_WRITE_NOTHING) for node in loop.effects)
    outside = {each.current: each.initial for each in loop.variables if each.is_invariant}
    moved: dict[Node, None] = {}
    for node in list(body.order()):
        if node.controls or node.sealed:
            continue
        if node.op == "NoOp":
            body.move_followers(node, [])
        elif node.op == "Identity" and not node.followers:
            body.replace_uses(node.output, node.inputs[0])
            body.remove(node)
        elif (node.attrs.pure or (may_read and node.op in READS)) and (twins := _moved_out(loop, node, outside)):
            outside.update(zip(node.outputs, twins))
            moved[node] = None
            if node.followers and not twins[0].const and may_raise(twins[0].node):
                loop.awaited.append(twins[0].node)
            body.move_followers(node, [])
    for node in moved:
        for value in node.outputs:
            if any(user not in moved for user in value.uses):
                body.replace_uses(value, loop.inner(outside[value], node.name))
    prune(body, loop.context)
    return bool(moved)


def _moved_out(loop: Loop, node: Node, outside: dict[Value, Value]) -> list[Value] | None:
    """The node's outputs, computed before the loop, if its inputs are known there and that can do no harm."""
    if not node.inputs or "_class" in node.attrs:
        return None
    if not all(value in outside or (value.const and not value.node.controls) for value in node.inputs):
        return None
    if any(value.dtype is tf.variant for value in node.outputs):  # A shared list could not be updated in place.
        return None
    inputs = [outside.get(value) or loop.outside.const(value.const) for value in node.inputs]
    outputs = loop.outside.add(node.attrs, inputs)
    twin = outputs[0].node
    twin.device = node.device or twin.device
    # A variable that the graph itself makes may not be initialized yet.
    is_risky = may_raise(twin) or (twin.op in READS and inputs[0].op == "VarHandleOp")
    return outputs if twin.op == "Const" or (loop.surely_runs and not loop.effects) or not is_risky else None


@Step
def carry_repeated_values(loop: Loop) -> bool:
    """A value that the previous trip already computed, from the variables' next values, is handed on."""
    ahead = _values_of_next_trip(loop)
    outside = {each.current: each.initial for each in loop.variables}
    repeated: dict[Node, None] = {}
    for node in loop.body.order():
        is_repeated = node.inputs and node.outputs and ahead.get(node.output, node.output) is not node.output
        if is_repeated and (twins := _moved_out(loop, node, outside)):
            outside.update(zip(node.outputs, twins))
            repeated[node] = None
    carried = [v for node in repeated for v in node.outputs if any(user not in repeated for user in v.uses)]
    saved = repeated.keys() - fan_in(ahead[value].node for value in carried if ahead[value].node in repeated).keys()
    if not carried or len(saved) < _MIN_SAVED_PER_CARRIED * len(carried):
        return False
    variables = [loop.add_variable(outside[value], value.node.name, ahead[value]) for value in carried]
    for value, variable in zip(carried, variables):
        loop.body.replace_uses(value, variable.current)
    prune(loop.body, loop.context)
    loop.infer()
    return True


def _values_of_next_trip(loop: Loop) -> dict[Value, Value]:
    """For a value of the body, the one that already holds what it will be on the next trip."""
    nodes = [n for n in loop.body.order() if n.attrs.pure and not (n.sealed or n.controls or n.followers)]
    computing = {(node.attrs.key, *node.inputs): node for node in nodes if node.inputs}
    ahead = {each.current: each.next for each in loop.variables}
    for node in nodes:
        if not node.inputs:
            ahead[node.output] = node.output
        elif twin := computing.get((node.attrs.key, *map(ahead.get, node.inputs))):
            ahead.update(zip(node.outputs, twin.outputs))
    return ahead
