"""Without oneDNN, a convolution runs up to twice as fast as its gradients, and they are convolutions too."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.ir import Node, Shape, Value
from tf_grappler_py.ir.shape import is_static, least_size
from tf_grappler_py.rewrite import ROUNDING, Builder, HoldBack, Replacement, rule

_MIN_MULTIPLICATIONS = 1 << 22
_MIN_DEPTH = 8  # Of the axes that become channels, which the kernel reads a vector at a time.


def _padding(node: Node, images: Shape, window: Shape, b: Builder) -> list[tuple[int, int]]:
    """The zeros around the rows and the columns, if this is the gradient of a plain and large convolution."""
    attrs, dy = node.attrs, node.inputs[2]
    if not b.context.target.uses_plain_kernels(node) or dy.dtype is not tf.float32 or attrs["data_format"] != "NHWC":
        raise HoldBack
    if {*attrs["strides"], *attrs["dilations"]} != {1} or attrs["padding"] == "EXPLICIT":
        raise HoldBack
    if not (is_static(images) and is_static(window) and len(images) == len(window) == 4) or window[:2] == (1, 1):
        raise HoldBack
    padding = [((width - 1) // 2, width // 2) if attrs["padding"] == "SAME" else (0, 0) for width in window[:2]]
    sizes = [size + sum(zeros) - width + 1 for size, zeros, width in zip(images[1:], padding, window)]
    if dy.shape != (images[0], *sizes, window[3]) or images[3] != window[2]:
        raise HoldBack
    if least_size(dy.shape) * least_size(window[:3]) < _MIN_MULTIPLICATIONS:
        raise HoldBack
    return padding


def _convolve(x: Value, weights: Value, padding: list[tuple[int, int]], b: Builder) -> Value:
    amounts = (0, 0, *padding[0], *padding[1], 0, 0)
    return b.op("Conv2D", x, weights, strides=(1, 1, 1, 1), padding="EXPLICIT", explicit_paddings=amounts)


@rule("Conv2DBackpropFilter", numerics=ROUNDING, stage="remap")
def filter_gradient_as_convolution(node: Node, b: Builder) -> Replacement:
    """The gradient of a filter is the input convolved with the result's gradient, with the batch as channels."""
    x, window, dy = node.inputs
    padding = _padding(node, x.shape, window.ints(), b)
    if least_size((x.shape or ())[:1]) < _MIN_DEPTH:
        return None
    b.covers(node)
    b.drop(window)
    summed = _convolve(b.transpose(x, [3, 1, 2, 0]), b.transpose(dy, [1, 2, 0, 3]), padding, b)
    return b.transpose(summed, [1, 2, 0, 3])


@rule("Conv2DBackpropInput", numerics=ROUNDING, stage="remap")
def input_gradient_as_convolution(node: Node, b: Builder) -> Replacement:
    """The gradient of an input is the result's gradient convolved with the mirrored filter, if that is finite."""
    sizes, weights, dy = node.inputs
    images, window = sizes.ints() or (), weights.shape
    padding = _padding(node, images, window, b)
    if not is_static(window) or min(window[2:]) < _MIN_DEPTH or window[3] > window[2]:
        return None
    b.drop(sizes)
    # The zeros around `dy` would turn an infinite weight into NaN. So the batch goes whole to one of the two kernels.
    is_finite = b.op("All", b.op("IsFinite", weights), [0, 1, 2, 3])
    shares = b.op("SelectV2", is_finite, b.const([images[0], 0]), b.const([0, images[0]]))
    usual, unusual = b.outputs("SplitV", dy, shares, 0, num_split=2)
    mirrored = b.transpose(b.op("ReverseV2", weights, [0, 1]), [0, 1, 3, 2])
    rest = [(width - 1 - before, width - 1 - after) for width, (before, after) in zip(window, padding)]
    parts = _convolve(usual, mirrored, rest, b), b.like(node, b.const(images[1:3]), weights, unusual)
    return b.op("ConcatV2", *parts, 0)
