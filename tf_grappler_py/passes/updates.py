"""Updates that leave a variable as it was. They have effects, so no rule may touch them."""

from __future__ import annotations

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Graph, Node, make_attrs
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.rewrite import Context

NEUTRAL_OPERANDS = {
    "AssignAddVariableOp": 0,
    "AssignSubVariableOp": 0,
    "ResourceScatterAdd": 0,
    "ResourceScatterSub": 0,
}
NEUTRAL_OPERANDS |= {"ResourceScatterDiv": 1, "ResourceScatterMul": 1}


@Step
def remove_neutral_update(node: Node, graph: Graph, context: Context) -> bool:
    """An update of a variable by zero, or by a factor of one, goes if it cannot fail."""
    if node.sealed or not _changes_nothing(node, context) or not _succeeds(node):
        return False
    graph.add_controls(node, [graph.anchor(value) for value in node.inputs])
    graph.set_inputs(node, ())
    graph.set_attrs(node, make_attrs("NoOp"))
    return True


def _changes_nothing(node: Node, context: Context) -> bool:
    update, neutral = node.inputs[-1], NEUTRAL_OPERANDS[node.op]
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
