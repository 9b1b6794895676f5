"""Averages move ahead of the products that feed them, which then see far fewer positions."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import ADDS, BATCH_MATMULS, RESHAPES
from tf_grappler_py.ir.shape import size_of
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.movement.axes import is_pointwise
from tf_grappler_py.rules.movement.reshapes import has_constant_target, without_leading_ones

_SHIFTS = ADDS | {"BiasAdd"}
_MIN_UNITS = 32  # With fewer, the product costs little more than averaging its wider input would.
_MIN_SHRINKAGE = 4
_MODEST = 1e15  # The product of two such numbers is far from overflow in float32.


@rule("Mean", "AvgPool", numerics=ROUNDING)
def average_before_product(node: Node, b: Builder) -> Replacement:
    """The average over positions of a product with weights, or of a 1x1 convolution, is the product of the average.

    Without `fast_math` the weights must be finite constants, and the input is scaled so that its sum cannot overflow.
    """
    y, result = node.inputs[0], node.output.shape
    shifts, product = _past_shifts(y, b)
    if not _is_dense(product) or y.dtype not in (tf.float32, tf.float64) or not (count := _window(node)):
        return None
    x, weights = product.inputs
    positions, width = dims(y)[:-1], dims(x)[-1]
    if not (result and has_constant_target(result) and has_constant_target((*positions, width)) and size_of((width,))):
        return None
    if product.op == "Conv2D" and dims(x)[:-1] != positions:
        return None
    x = b.reshape(x, (*positions, width))
    if not b.fast_math:
        if weights.const is None or not np.abs(weights.const.array).max(initial=0) < _MODEST:
            return None
        if bounds(product.inputs[0]).magnitude > _MODEST:
            scale = 2.0 ** math.ceil(math.log2(count))
            x, weights = b.op("Mul", x, 1 / scale), b.op("Mul", weights, scale)
    x = b.like(node, x, *node.inputs[1:], **({"keep_dims": True} if node.op == "Mean" else {}))
    y = b.like(product, x if product.op == "Conv2D" else b.op("Reshape", x, [-1, width]), weights)
    for shift in reversed(shifts):
        y = b.op("BiasAdd", y, b.reshape(shift, dims(shift)[-1:]))
    return b.reshape(y, result)


def _past_shifts(y: Value, b: Builder) -> tuple[list[Value], Node]:
    """The biases that are added on the way to `y`, and the node that comes before them and any reshapes."""
    shifts, channels = [], (y.shape or ())[-1:]
    while y.is_private and (node := y.node).op in _SHIFTS | RESHAPES and not may_raise(node):
        if dims(node.inputs[0])[-1:] != channels:
            break
        if node.op in RESHAPES:
            b.drop(*node.inputs[1:])
        elif without_leading_ones(dims(node.inputs[1])) == channels and node.attrs.get("data_format") != "NCHW":
            shifts.append(node.inputs[1])
        else:
            break
        y = node.inputs[0]
    return shifts, y.node


def _is_dense(node: Node) -> bool:
    """Whether a node multiplies each position by the same matrix, for one consumer."""
    if node.op == "MatMul" or node.op in BATCH_MATMULS:
        is_plain = node.inputs[1].rank == 2 and not (node.attrs.get("transpose_a") or node.attrs.get("adj_x"))
    else:
        is_plain = is_pointwise(node) and max(node.attrs["strides"]) == 1
    if not is_plain or not node.output.is_private or may_raise(node) or node.inputs[0].dtype != node.output.dtype:
        return False
    return (size_of(dims(node.output)[-1:]) or 0) >= _MIN_UNITS


def _window(node: Node) -> int | None:
    """How many positions are averaged at most, if channels stay apart and the positions become much fewer."""
    if may_raise(node):
        return None
    shape = dims(node.inputs[0])
    if node.op == "AvgPool":
        window, strides = node.attrs["ksize"], node.attrs["strides"]
        return math.prod(window) if window[-1] == 1 and math.prod(strides) >= _MIN_SHRINKAGE else None
    axes = {axis % len(shape) for axis in node.inputs[1].ints() or ()}
    count = size_of(tuple([shape[axis] for axis in axes]))
    return count if count and count >= _MIN_SHRINKAGE and len(shape) - 1 not in axes else None
