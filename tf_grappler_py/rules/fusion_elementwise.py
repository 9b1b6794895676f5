"""Short runs of element-wise ops for which TensorFlow has one kernel, or a cheaper spelling."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.activations import activation_ending_at
from tf_grappler_py.analysis.probing import number_in
from tf_grappler_py.ir import Node
from tf_grappler_py.ir.shape import fits_into, least_size
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.weights import LINEAR

_HASHED_INTEGERS = (tf.int8, tf.int16, tf.int32, tf.int64)  # The kernel is registered for more, and refuses them.
_MIN_MISH_SIZE = 1 << 14  # Elements. Below this, oneDNN's kernel takes longer to start than the plain ops to run.


@rule("StringToHashBucketFast", stage="remap")
def hash_integers_directly(node: Node, b: Builder) -> Replacement:
    """Integers are hashed into buckets without a tensor of their decimal strings."""
    text = node.inputs[0]
    if text.op != "AsString" or not text.is_private or (numbers := text.node.inputs[0]).dtype not in _HASHED_INTEGERS:
        return None
    style = [text.node.attrs[name] for name in ("precision", "scientific", "shortest", "width", "fill")]
    if style == [-1, False, False, -1, ""]:
        b.covers(text.node, node)
        return b.op("_TensorToHashBucketFast", numbers, num_buckets=node.attrs["num_buckets"])


@rule("Maximum")
def maximum_as_leaky_relu(node: Node, b: Builder) -> Replacement:
    """max(x, a * x) is LeakyRelu, for a slope between 0 and 1."""
    for x, scaled in (node.inputs, node.inputs[::-1]):
        if scaled.op == "Mul" and scaled.is_private and x in scaled.node.inputs:
            factor = scaled.node.inputs[scaled.node.inputs[0] is x]
            slope = number_in(factor)
            # The attribute is a float32.
            if slope and 0 < slope < 1 and slope == float(np.float32(slope)) and fits_into(factor.shape, x.shape):
                return b.op("LeakyRelu", x, alpha=slope)


@rule("Mul", numerics=ROUNDING, stage="remap")
def fuse_mish(node: Node, b: Builder) -> Replacement:
    """x * tanh(softplus(x)) is one of oneDNN's kernels."""
    for x, gate in (node.inputs, node.inputs[::-1]):
        if gate.op == "Tanh" and gate.is_private and (soft := gate.node.inputs[0]).op == "Softplus":
            fits = x.dtype is tf.float32 and 0 < (x.rank or 0) <= 5 and least_size(x.shape) >= _MIN_MISH_SIZE
            if fits and soft.is_private and soft.node.inputs[0] is x and b.context.target.uses_onednn(node):
                return b.op("_MklFusedMish", x)


@rule("Mul", numerics=ROUNDING)
def move_gelu_factors_out(node: Node, b: Builder) -> Replacement:
    """GELU without a fused kernel is `u * erfc(u)` between two factors, which constant weights then take."""
    if node.output.dtype is not tf.float32 or not b.context.target.uses_plain_kernels(node):
        return None
    if not (found := activation_ending_at(node)) or found.name != "GeluExact":
        return None
    product = found.x.node.inputs[0] if found.x.op == "BiasAdd" else found.x
    if product.op not in LINEAR or product.node.inputs[1].const is None or found.x.uses.keys() - found.nodes:
        return None
    u = b.op("Mul", found.x, -math.sqrt(0.5))
    return b.op("Mul", b.op("Mul", u, b.op("Erfc", u)), -math.sqrt(0.5))
