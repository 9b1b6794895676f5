"""Dilated convolutions that are spelt with a round trip through the batch axis."""

from __future__ import annotations

import numpy as np

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule


@rule("BatchToSpaceND", numerics=ROUNDING)
def dilated_convolution(node: Node, b: Builder) -> Replacement:
    """`SpaceToBatchND`, a convolution in one or two dimensions and `BatchToSpaceND` are a dilated convolution.

    A depthwise convolution stays, as its stock CPU kernel has no dilation.
    """
    convolution = _past_reshape(node.inputs[0], b).node
    if convolution.op != "Conv2D" or not _is_plain(convolution) or not node.inputs[0].is_private:
        return None
    spread = _past_reshape(convolution.inputs[0], b).node
    block, crops = (value.ints() for value in node.inputs[1:])
    if spread.op != "SpaceToBatchND" or may_raise(spread) or block != spread.inputs[1].ints():
        return None
    x, kernel = spread.inputs[0], convolution.inputs[1]
    if not block or not crops or node.output.shape is None or len(crops) != 2 * len(block) or min(crops) < 0:
        return None
    paddings = np.subtract(spread.inputs[2].ints(), crops).reshape(-1, 2)  # type: ignore[arg-type]
    unit = _unit_axis(spread.output, convolution.inputs[0])
    if x.rank != len(block) + 2 or paddings.min() < 0 or unit != _unit_axis(node.inputs[0], convolution.output):
        return None
    if unit is None or (unit and dims(kernel)[unit[0] - 1] != 1):
        return None
    if paddings.any() and not b.fast_math and not (kernel.const and np.isfinite(kernel.const.array).all()):
        return None  # oneDNN takes a pad into the convolution, and then no longer multiplies its zeros by infinity.
    b.covers(node)
    b.drop(*spread.inputs[1:], *node.inputs[1:])
    padded, dilations = b.op("Pad", x, b.const(np.pad(paddings, [(1, 1), (0, 0)]))), [1, *block, 1]
    if not unit:
        return b.like(convolution, padded, kernel, dilations=dilations)
    dilations.insert(unit[0], 1)
    result = b.like(convolution, b.op("ExpandDims", padded, unit[0]), kernel, dilations=dilations)
    return b.op("Squeeze", result, squeeze_dims=unit)


def _past_reshape(value: Value, b: Builder) -> Value:
    if value.op not in RESHAPES:
        return value
    b.drop(*value.node.inputs[1:])
    return value.node.inputs[0]


def _is_plain(convolution: Node) -> bool:
    attrs = convolution.attrs
    if (attrs["padding"], attrs["data_format"]) != ("VALID", "NHWC") or max(attrs["strides"] + attrs["dilations"]) > 1:
        return False
    return convolution.output.is_private and convolution.output.dtype.is_floating and not may_raise(convolution)


def _unit_axis(outer: Value, inner: Value) -> tuple[int, ...] | None:
    """The spatial axis that a 1-D convolution adds to be 2-D. Empty if there is none, and None for other reshapes."""
    shape = dims(inner)
    if outer.shape == shape:
        return ()
    return next(
        ((axis,) for axis in (1, 2) if outer.shape and shape == (*outer.shape[:axis], 1, *outer.shape[axis:])), None
    )
