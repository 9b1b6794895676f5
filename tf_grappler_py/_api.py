"""The public names."""

from tf_grappler_py.analysis.target import Device
from tf_grappler_py.comparison import Comparison, compare
from tf_grappler_py.decorator import optimize
from tf_grappler_py.errors import (
    CannotRunError,
    DeadlineError,
    DestinationError,
    GrapplerError,
    InvalidGraphError,
    OptionError,
    PassError,
    ResultsDifferError,
    SourceError,
)
from tf_grappler_py.graph_defs import optimize_graph_def
from tf_grappler_py.inspection import GraphMemory, GraphProperties, TensorProperties
from tf_grappler_py.item import Item
from tf_grappler_py.models.optimize import optimize_saved_model
from tf_grappler_py.passes.declare import register_pass
from tf_grappler_py.report import Report
from tf_grappler_py.rewrite import EXACT, FINITE, ROUNDING, rule

__all__ = [
    "EXACT",
    "FINITE",
    "ROUNDING",
    "CannotRunError",
    "Comparison",
    "DeadlineError",
    "DestinationError",
    "Device",
    "GraphMemory",
    "GraphProperties",
    "GrapplerError",
    "InvalidGraphError",
    "Item",
    "OptionError",
    "PassError",
    "Report",
    "ResultsDifferError",
    "SourceError",
    "TensorProperties",
    "compare",
    "optimize",
    "optimize_graph_def",
    "optimize_saved_model",
    "register_pass",
    "rule",
]
