"""The public names."""

from tf_grappler_py.analysis.target import Device
from tf_grappler_py.decorator import optimize
from tf_grappler_py.errors import DeadlineError, GrapplerError, InvalidGraphError, OptionError, PassError
from tf_grappler_py.graph_defs import optimize_graph_def
from tf_grappler_py.inspection import GraphMemory, GraphProperties, TensorProperties
from tf_grappler_py.item import Item
from tf_grappler_py.passes.declare import register_pass
from tf_grappler_py.report import Report
from tf_grappler_py.rewrite import EXACT, FINITE, ROUNDING, rule

__all__ = [
    "EXACT",
    "FINITE",
    "ROUNDING",
    "DeadlineError",
    "Device",
    "GraphMemory",
    "GraphProperties",
    "GrapplerError",
    "InvalidGraphError",
    "Item",
    "OptionError",
    "PassError",
    "Report",
    "TensorProperties",
    "optimize",
    "optimize_graph_def",
    "register_pass",
    "rule",
]
