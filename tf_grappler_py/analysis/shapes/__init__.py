"""Symbolic, incremental shape inference. Importing a module of shape functions registers them."""

from tf_grappler_py.analysis.shapes import (
    arrays,
    control_flow,
    items,
    lists,
    maths,
    networks,
    records,
    resources,
    slicing,
)
from tf_grappler_py.analysis.shapes.inference import Inference

__all__ = [
    "Inference",
    "arrays",
    "control_flow",
    "items",
    "lists",
    "maths",
    "networks",
    "records",
    "resources",
    "slicing",
]
