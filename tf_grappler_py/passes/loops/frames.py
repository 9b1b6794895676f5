"""Loops in Switch/Merge graphs."""

from __future__ import annotations

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.variables import FORWARDERS
from tf_grappler_py.ir import Graph, Node, Value, make_attrs
from tf_grappler_py.ir.ops import MERGES
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.rewrite import Context

_PUSHES = ("StackPush", "StackPushV2")
_HANDLE_FORWARDERS = FORWARDERS | {"RefEnter", "RefSwitch", "RefIdentity"}


@Step
def remove_unread_stack(node: Node, graph: Graph, context: Context) -> bool:
    """Pushes onto a stack that nothing pops only pass their element on."""
    is_unbounded = node.op == "Stack" or (node.inputs[0].ints() or (0,))[0] < 0
    if not is_unbounded or node.attrs["stack_name"]:
        return False
    pushes, holders = [], [node]
    while holders:
        holder = holders.pop()
        if holder.pinned:
            return False
        for user in holder.consumers():
            if user.op in _HANDLE_FORWARDERS:
                holders.append(user)
            elif user.op in _PUSHES:
                pushes.append(user)
            else:
                return False
    for push in pushes:
        handle, element = push.inputs
        graph.add_control(push, graph.anchor(handle))
        graph.set_inputs(push, [element])
        graph.set_attrs(push, make_attrs("Identity", [element.dtype]))
    return bool(pushes)


def enters_unchanged(value: Value) -> bool:
    return value.op == "Enter" and value.node.attrs["is_constant"] and not value.node.sealed


@Step
def hoist_frame_invariant(node: Node, graph: Graph, context: Context) -> bool:
    """An op that cannot fail, and reads only what enters a loop unchanged, runs before that loop."""
    enters = [value.node for value in node.inputs if enters_unchanged(value)]
    if not enters or not node.attrs.pure or node.pinned or node.followers or not node.has_consumers:
        return False
    if not all(enters_unchanged(value) or (value.const and not value.node.sealed) for value in node.inputs):
        return False
    if may_raise(node) or any(user.op in MERGES or not user.attrs.info for user in node.consumers()):
        return False
    # Its control edges tie it to a trip that runs. They do the same for its consumers.
    pivots = [*node.controls, *(control for value in node.inputs if value.const for control in value.node.controls)]
    if any(each.controls for each in enters) or not all(_is_pivot(pivot) for pivot in pivots):
        return False
    outer_frame = [graph.anchor(enters[0].inputs[0])] if enters[0].inputs[0].node.guarded else []
    inputs = [
        graph.add_constant(value.node.name, value.const, outer_frame, node.device)
        if value.const
        else value.node.inputs[0]
        for value in node.inputs
    ]
    twin = graph.add(node.name, node.attrs, inputs, (), node.device)
    for new in [*(value.node for value in inputs), twin]:
        context.shapes.infer(new, graph)
    for old, new_value in zip(node.outputs, twin.outputs):
        if old.uses:
            attrs = enters[0].attrs.changed(without=["_output_shapes", "_class"], T=old.dtype)
            enter = graph.add(f"{node.name}/Enter", attrs, [new_value], (), node.device)
            context.shapes.infer(enter, graph)
            for user in old.uses:
                graph.add_controls(user, pivots)
            graph.replace_uses(old, enter.output)
    graph.remove(node)
    graph.take_name(twin, node)
    return True


def _is_pivot(node: Node) -> bool:
    """Whether a node marks the trips of a loop, and no branch within them."""
    switch = node.inputs[0].node if node.op == "Identity" else node
    return switch.op in MERGES or (switch.op == "Switch" and switch.inputs[1].op == "LoopCond")
