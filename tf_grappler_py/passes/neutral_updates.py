"""Updates that leave a variable as it was. They have effects, so no rule may touch them."""

from __future__ import annotations

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Graph, Node, make_attrs
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.rewrite import Context

_NEUTRAL = {"AssignAddVariableOp": 0, "AssignSubVariableOp": 0, "ResourceScatterAdd": 0, "ResourceScatterSub": 0}
_NEUTRAL |= {"ResourceScatterDiv": 1, "ResourceScatterMul": 1}


@graph_pass("neutral_updates", toggle="constant_folding")
def neutral_updates(graph: Graph, context: Context) -> None:
    """Removes updates of a variable by zero or by a factor of one, where they cannot fail."""
    for node in graph.find(_NEUTRAL):
        if not node.sealed and _changes_nothing(node, context):
            context.shapes.run(graph)
            if _succeeds(node):
                graph.add_controls(node, [graph.anchor(value) for value in node.inputs])
                graph.set_inputs(node, ())
                graph.set_attrs(node, make_attrs("NoOp"))


def _changes_nothing(node: Node, context: Context) -> bool:
    update, neutral = node.inputs[-1], _NEUTRAL[node.op]
    if not update.is_filled_with(neutral):
        return False
    if context.fast_math or update.dtype.is_integer:
        return True
    # Adding 0 would turn a -0 into 0.
    return update.dtype.is_floating and (neutral == 1 or bounds(update).may_be_negative_zero == ("Add" in node.op))


def _succeeds(node: Node) -> bool:
    variable, update = node.inputs[0].handle, node.inputs[-1]
    shape = variable.shape.symbolic() if variable and variable.dtype == update.dtype else None
    if not is_static(shape):
        return False
    if len(node.inputs) == 2:
        return update.shape == shape
    indices, rows = node.inputs[1], bounds(node.inputs[1])
    if not shape or indices.shape is None or rows.low < 0 or rows.high >= shape[0]:
        return False
    return update.shape in ((), indices.shape + shape[1:])
