"""The intermediate representation: nodes, values, tensors, the undo log, and protos in and out."""

from tf_grappler_py.ir.attrs import Attrs, FunctionRef, constant_attrs, make_attrs
from tf_grappler_py.ir.graph import Graph
from tf_grappler_py.ir.library import Function, Library
from tf_grappler_py.ir.node import Handle, Node, Value
from tf_grappler_py.ir.shape import Dim, Dims, Shape, StaticShape, Symbol
from tf_grappler_py.ir.tensor import Tensor

__all__ = [
    "Attrs",
    "Dim",
    "Dims",
    "Function",
    "FunctionRef",
    "Graph",
    "Handle",
    "Library",
    "Node",
    "Shape",
    "StaticShape",
    "Symbol",
    "Tensor",
    "Value",
    "constant_attrs",
    "make_attrs",
]
