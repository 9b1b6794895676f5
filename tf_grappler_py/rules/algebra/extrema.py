"""Maxima and minima of monotonic functions."""

from __future__ import annotations

import math

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import is_private, may_flip_zeros, may_fuse_with_producer

_ALL = (-math.inf, math.inf)
# With the inputs on which each is defined.
_STRICTLY_INCREASING = dict.fromkeys(["Asinh", "Exp", "Sinh"], _ALL) | {
    "Acosh": (1, math.inf),
    "Asin": (-1, 1),
    "Atanh": (-1, 1),
    "Log": (0, math.inf),
    "Log1p": (-1, math.inf),
    "Sqrt": (0, math.inf),
}
_WITH_PLATEAUS = ["Atan", "Ceil", "Elu", "Erf", "Expm1", "Floor", "Relu", "Relu6", "Rint", "Selu", "Sigmoid", "Sign"]
_INCREASING = _STRICTLY_INCREASING | dict.fromkeys([*_WITH_PLATEAUS, "Softplus", "Tanh"], _ALL)
_INCREASING["Softsign"] = (-6e4, 6e4)  # It is NaN at infinity.
_DECREASING = {"Acos": (-1, 1), "Erfc": _ALL, "Neg": _ALL, "Rsqrt": (1e-30, math.inf)}
_MONOTONIC = _INCREASING | _DECREASING
# Unequal inputs may give the two zeros, and which of those a reduction picks depends on their order.
_TIE_ZEROS = ("Ceil", "Floor", "Relu", "Relu6", "Rint", "Sign")

_OPPOSITE = {"Max": "Min", "ArgMax": "ArgMin", "SegmentMax": "SegmentMin", "UnsortedSegmentMax": "UnsortedSegmentMin"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}
_POOLS = ("MaxPool", "MaxPoolV2", "MaxPool3D")


@rule(*(op for op in _OPPOSITE if not op.startswith("Arg")), *_POOLS, numerics=ROUNDING)
def reduce_before_monotonic(node: Node, b: Builder) -> Replacement:
    """`max(f(x))` is `f(max(x))` for an increasing `f` and `f(min(x))` for a decreasing one.

    No window may be empty, and `x` must be in the domain of `f`. Pools and segments skip NaN, so there it must be
    finite. `fast_math` assumes the last two.
    """
    y = node.inputs[0]
    if not is_private(y, _INCREASING if node.op in _POOLS else _MONOTONIC) or not y.dtype.is_floating:
        return None
    x, (low, high) = y.node.inputs[0], _MONOTONIC[y.op]
    if may_fuse_with_producer(y.node) or not _has_no_empty_window(node):
        return None
    if y.op in _TIE_ZEROS and not may_flip_zeros(node, b):
        return None
    known = bounds(x)
    skips_nothing = node.op in ("Max", "Min") or (known.is_finite and bounds(y).is_finite)
    if b.fast_math or (low <= known.low and known.high <= high and skips_nothing):
        return b.like(y.node, _reduced(node, x, y.op in _DECREASING, b))


@rule("ArgMax", "ArgMin")
def index_before_monotonic(node: Node, b: Builder) -> Replacement:
    """`argmax(-x)` is `argmin(x)` for floats. Under `fast_math`, a strictly increasing function goes too."""
    y = node.inputs[0]
    if y.dtype.is_floating and (y.op == "Neg" or (b.fast_math and y.op in _STRICTLY_INCREASING)):
        return _reduced(node, y.node.inputs[0], y.op == "Neg", b)


def _reduced(node: Node, x: Value, is_reversed: bool, b: Builder) -> Value:
    if not is_reversed:
        return b.like(node, x, *node.inputs[1:])
    b.covers(node)
    attrs = {name: node.attrs[name] for name in ("keep_dims", "output_type") if name in node.attrs}
    return b.op(_OPPOSITE[node.op], x, *node.inputs[1:], **attrs)


def _has_no_empty_window(node: Node) -> bool:
    """An empty one gets a filler, which must not pass through the function."""
    if node.op in _POOLS:
        return node.attrs["padding"] != "EXPLICIT"
    shape, numbers = node.inputs[0].shape, node.inputs[1].ints()
    if shape is None or not numbers or node.output.shape is None:
        return False
    if node.op in ("Max", "Min"):
        return all(isinstance(shape[axis], int) and shape[axis] != 0 for axis in numbers)
    count = node.output.shape[0] if node.op.startswith("Unsorted") else max(numbers) + 1
    return len({number for number in numbers if number >= 0}) == count
