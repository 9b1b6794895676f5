"""The remapper for GPUs: what cuDNN and cuBLASLt do in one kernel.

Their fused `Relu` makes no promise about NaN, so it needs `fast_math` or a proof that there is none.
"""

from __future__ import annotations

import os

import tensorflow as tf

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.analysis.shapes.networks import channel_axis
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import ADDS, BATCH_NORMS
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.fusion import fused
from tf_grappler_py.rules.weights import as_vector, channels_of, per_channel_operand

_FLOATS = (tf.float32, tf.float16)


def _may_fuse(node: Node, b: Builder) -> bool:
    """XLA's clustering fuses by itself, and cannot compile these ops."""
    target, config = b.context.target, b.context.options.config
    if target.portable or not target.uses_gpu(node) or node.output.dtype not in _FLOATS:
        return False
    return config.graph_options.optimizer_options.global_jit_level <= 0


def _has_no_nan(x: Value, b: Builder) -> bool:
    return b.fast_math or not bounds(x).may_be_nan


def _biased(node: Node, op: str, b: Builder) -> tuple[Node, list[Value]] | None:
    """The convolution or product to which `node` adds a bias, and the inputs of their fused form."""
    x = node.inputs[node.inputs[0].op != op]
    if x.op != op or not x.is_private or not (channels := channels_of(x.node)):
        return None
    if bias := per_channel_operand(node, x, *channels):
        return x.node, [*x.node.inputs, as_vector(bias, channels[1], b)]


@rule("BiasAdd", *ADDS, numerics=ROUNDING, stage="remap")
def fuse_bias_on_gpu(node: Node, b: Builder) -> Replacement:
    """A matrix product adds its own bias."""
    if _may_fuse(node, b) and (found := _biased(node, "MatMul", b)) and not found[0].attrs["transpose_a"]:
        return fused(*found, ("BiasAdd",), b)


@rule("Relu", numerics=ROUNDING, stage="remap")
def fuse_relu_on_gpu(node: Node, b: Builder) -> Replacement:
    """A product, or a convolution that is wider than one pixel, takes on its bias and the `Relu` after that."""
    x = node.inputs[0]
    if not _may_fuse(node, b) or not x.is_private or not _has_no_nan(x, b):
        return None
    if x.op == "_FusedMatMul" and x.node.attrs["fused_ops"] == ("BiasAdd",):
        return fused(x.node, x.node.inputs, ("BiasAdd", "Relu"), b)
    if (x.op == "BiasAdd" or x.op in ADDS) and (found := _biased(x.node, "Conv2D", b)):
        convolution = found[0]
        images, kernel = (value.shape or () for value in convolution.inputs)
        is_ungrouped = len(images) == 4 and images[channel_axis(convolution)] == kernel[2]
        if is_ungrouped and 1 not in kernel[:2] and convolution.attrs["padding"] != "EXPLICIT":
            return fused(*found, ("BiasAdd", "Relu"), b)


def _cudnn_trains(norm: Node) -> bool:
    """It needs a mode that may overflow, which TensorFlow uses only if the environment asks for it."""
    channels = (norm.inputs[0].shape or (None,))[-1]
    is_persistent = os.environ.get("TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT", "").lower() in ("1", "true")
    is_suitable = norm.attrs["T"] is tf.float16 and norm.attrs["data_format"] == "NHWC"
    return is_persistent and is_suitable and isinstance(channels, int) and channels % 4 == 0


@rule("Relu", numerics=ROUNDING, stage="remap")
def fuse_batch_norm_activation(node: Node, b: Builder) -> Replacement:
    """A batch norm applies the `Relu` after it, and on a GPU first adds a tensor of its own shape."""
    x, is_on_gpu = node.inputs[0], _may_fuse(node, b)
    if not is_on_gpu and not (b.context.target.uses_onednn(node) and x.dtype is tf.float32):
        return None
    terms = x.node.inputs if is_on_gpu and x.op in ADDS and x.is_private else [x]
    for y, *side in (terms, terms[::-1]):
        norm = y.node
        if y.op not in BATCH_NORMS or y.port or not y.is_private or y.rank != 4:
            continue
        if any(each is y or each.shape != y.shape for each in side) or not _has_no_nan(x, b):
            continue
        if not is_on_gpu and any(value.uses for value in norm.outputs[1:]):
            continue
        if norm.attrs["is_training"] and not (is_on_gpu and _cudnn_trains(norm)):
            continue
        kept = {name: norm.attrs[name] for name in ("epsilon", "exponential_avg_factor", "data_format", "is_training")}
        b.covers(norm)
        new = b.outputs("_FusedBatchNormEx", *norm.inputs, *side, activation_mode="Relu", **kept)
        return {node.output: new[0]} | {old: new[old.port] for old in norm.outputs[1:] if old.uses}


@rule("FusedBatchNormGradV3", numerics=ROUNDING, stage="remap")
def fuse_batch_norm_activation_gradient(node: Node, b: Builder) -> Replacement:
    """The gradient of such a batch norm takes on that of its `Relu`."""
    masked, forward = node.inputs[0], node.inputs[5].node
    if forward.op != "_FusedBatchNormEx" or masked.op != "ReluGrad" or masked.node.inputs[1] is not forward.output:
        return None
    sides = forward.attrs["num_side_inputs"]
    if node.attrs["is_training"] and forward.attrs["is_training"] and (sides or masked.is_private):
        kept = {name: node.attrs[name] for name in ("epsilon", "data_format", "is_training")}
        inputs = masked.node.inputs[0], *node.inputs[1:], forward.inputs[2], forward.output
        b.covers(node, masked.node)
        new = b.outputs("_FusedBatchNormGradEx", *inputs, num_side_inputs=sides, activation_mode="Relu", **kept)
        return dict(zip([*node.outputs, masked], new))
