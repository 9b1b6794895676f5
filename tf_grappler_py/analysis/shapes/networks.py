"""Shapes of convolutions, pooling, normalization and recurrent blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf_grappler_py.analysis.shapes.registry import as_shape, dims, shape_of
from tf_grappler_py.ir import Dim, Node, Shape
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import product, unknown


def channel_axis(node: Node) -> int:
    """1 or -1, for a node that has a `data_format`."""
    return 1 if node.attrs["data_format"].startswith("NC") else -1


def spatial_axes(node: Node) -> range:
    first = 2 if channel_axis(node) == 1 else 1
    return range(first, first + len(node.attrs["strides"]) - 2)


def _windowed(node: Node, window: Sequence[Dim], channels: Dim) -> Shape:
    attrs, shape = node.attrs, list(dims(node.inputs[0]))
    for axis, width in zip(spatial_axes(node), window, strict=True):
        size, stride = shape[axis], attrs["strides"][axis]
        if attrs["padding"] == "SAME":
            shape[axis] = -(-size // stride) if isinstance(size, int) else size if stride == 1 else unknown()
        elif isinstance(width, int):
            reach = (width - 1) * (attrs["dilations"][axis] if "dilations" in attrs else 1)
            if attrs["padding"] == "EXPLICIT":
                reach -= sum(attrs["explicit_paddings"][2 * axis : 2 * axis + 2])
            if isinstance(size, int) and size >= reach:
                shape[axis] = -(-(size - reach) // stride)
            elif reach or stride != 1:
                shape[axis] = unknown()
        else:
            shape[axis] = unknown()
    shape[channel_axis(node)] = channels
    return tuple(shape)


@shape_of(*family.CONVOLUTIONS, "_FusedConv2D", "_FusedDepthwiseConv2dNative")
def convolution(node: Node) -> Any:
    kernel = dims(node.inputs[1])
    if len(kernel) != len(dims(node.inputs[0])) or node.attrs["data_format"] == "NCHW_VECT_C":
        return NotImplemented
    return _windowed(node, kernel[:-2], product(kernel[-2:]) if "Depthwise" in node.op else kernel[-1])


@shape_of(*family.POOLS)
def pooling(node: Node) -> Any:
    window, channels = node.attrs["ksize"], channel_axis(node)
    if window[0] != 1 or window[channels] != 1 or node.attrs["data_format"] == "NCHW_VECT_C":
        return NotImplemented
    return _windowed(node, [window[axis] for axis in spatial_axes(node)], dims(node.inputs[0])[channels])


@shape_of("BiasAdd")
def bias_add(node: Node) -> Shape:
    shape, (size,) = list(dims(node.inputs[0])), dims(node.inputs[1])
    if isinstance(size, int):
        shape[channel_axis(node)] = size
    return tuple(shape)


@shape_of("BiasAddGrad")
def bias_gradient(node: Node) -> Shape:
    return (dims(node.inputs[0])[channel_axis(node)],)


@shape_of(*family.BATCH_NORMS, "FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm(node: Node) -> list[Shape]:
    shape = dims(node.inputs[0])
    per_channel = (shape[channel_axis(node)],)
    return [shape, *[per_channel] * (2 if "Grad" in node.op else 4)]


@shape_of("MaxPoolGrad", "LRN", "_MklLayerNorm", any_rank=True)
def like_first_input(node: Node) -> Shape:
    return node.inputs[0].shape


@shape_of("Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropInput", "AvgPoolGrad", any_rank=True)
def input_gradient(node: Node) -> Any:
    return as_shape(node.inputs[0]) if node.inputs[0].shape == (4,) else NotImplemented


@shape_of("Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter", any_rank=True)
def kernel_gradient(node: Node) -> Shape:
    return as_shape(node.inputs[1])


@shape_of("SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Node) -> list[Shape]:
    logits = dims(node.inputs[0])
    return [logits[:1], logits]


@shape_of("BlockLSTM", "BlockLSTMV2")
def block_lstm(node: Node) -> list[Shape]:
    return [(*dims(node.inputs[1])[:2], dims(node.inputs[2])[1])] * 7
