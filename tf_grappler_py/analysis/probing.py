"""Tells what a few element-wise nodes compute by running them on sample numbers, however they are spelt."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_grappler_py.ir import Node, Value

erf = np.vectorize(math.erf, otypes=[float])

FORMULAS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddN": lambda *terms: functools.reduce(np.add, terms),
    "AddV2": np.add,
    "BiasAdd": np.add,
    "Erf": erf,
    "Erfc": np.vectorize(math.erfc, otypes=[float]),
    "Exp": np.exp,
    "GreaterEqual": np.greater_equal,
    "Identity": lambda x: x,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "RealDiv": np.divide,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rsqrt": lambda x: x**-0.5,
    "RsqrtGrad": lambda y, dy: -0.5 * dy * y**3,
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sqrt": np.sqrt,
    "SqrtGrad": lambda y, dy: 0.5 * dy / y,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
# Samples cannot vouch for these between samples, so their callers put samples on every side of each bend.
PIECEWISE = frozenset({"GreaterEqual", "Maximum", "Minimum", "Relu", "Relu6", "SelectV2"})


def formula_of(node: Node) -> Callable[..., Any] | None:
    """The node as a function of float64 arrays."""
    if node.sealed or (node.op == "BiasAdd" and node.attrs["data_format"] != "NHWC"):
        return None
    if node.op != "_UnaryOpsComposition":
        return FORMULAS.get(node.op)
    if all(op in FORMULAS for op in node.attrs["op_names"]):
        return lambda x: functools.reduce(lambda y, op: FORMULAS[op](y), node.attrs["op_names"], x)


def number_in(value: Value) -> float | None:
    """The one number that fills a float constant."""
    tensor = value.const
    return float(tensor.fill) if tensor and value.dtype.is_floating and tensor.fill is not None else None


def agree(found: Any, wanted: Any, slack: Any = 0.0) -> bool:
    """Whether samples differ by no more than the rounding of float32 constants, and `slack`, explains."""
    with np.errstate(all="ignore"):
        close = np.abs(found - wanted) <= 1e-6 * np.abs(wanted) + slack
    return bool(np.where(np.isfinite(wanted), close, (found == wanted) | (np.isnan(found) & np.isnan(wanted))).all())
