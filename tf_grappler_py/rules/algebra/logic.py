"""Logical negations."""

from __future__ import annotations

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import is_private

_OPPOSITE = {"Equal": "NotEqual", "Less": "GreaterEqual", "Greater": "LessEqual"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}


@rule("LogicalNot", keeps_gradients=True)
def invert_comparison(node: Node, b: Builder) -> Replacement:
    """`not (p < q)` is `p >= q`, and so on. An ordering of floats needs `fast_math` unless NaN cannot occur."""
    if not is_private(node.inputs[0], _OPPOSITE):
        return None
    test = node.inputs[0].node
    b.covers(test)
    if test.op in ("Equal", "NotEqual"):
        return b.op(_OPPOSITE[test.op], *test.inputs, incompatible_shape_error=test.attrs["incompatible_shape_error"])
    if b.fast_math or not any(bounds(x).may_be_nan for x in test.inputs):
        return b.op(_OPPOSITE[test.op], *test.inputs)


@rule("Select", "SelectV2", keeps_gradients=True)
def select_on_negation(node: Node, b: Builder) -> Replacement:
    """A selection on `not c` is one on `c` with its branches swapped."""
    condition, if_true, if_false = node.inputs
    if condition.op == "LogicalNot":
        return b.like(node, condition.node.inputs[0], if_false, if_true)
