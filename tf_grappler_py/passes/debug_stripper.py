"""The debug stripper."""

from __future__ import annotations

from tf_grappler_py.ir import Graph, make_attrs
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.rewrite import Context

_DEBUG_OPS = ("Assert", "PrintV2", "CheckNumerics", "CheckNumericsV2", "Print")


@graph_pass("debug_stripper", "debug_stripper", lambda options: options.rewriter.debug_stripper == RewriterConfig.ON)
def debug_stripper(graph: Graph, context: Context) -> None:
    """Removes assertions, prints and numeric checks."""
    for node in graph.find(_DEBUG_OPS):
        if node.sealed:
            continue
        passed_on, unread = node.inputs[: len(node.outputs)], node.inputs[len(node.outputs) :]
        graph.add_controls(node, [graph.anchor(value) for value in unread])
        graph.set_inputs(node, passed_on)
        colocation = {"_class": node.attrs["_class"]} if "_class" in node.attrs else {}
        op = "Identity" if passed_on else "NoOp"
        graph.set_attrs(node, make_attrs(op, [value.dtype for value in passed_on], **colocation))
