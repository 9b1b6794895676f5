"""The graphs are made for a described GPU. The CPU runs those fused ops that it has too."""

import numpy as np
import pytest
import tensorflow as tf

from tests.devices import AMPERE, CPU, assert_same, count_ops, needs_onednn, normal, optimized, trace
from tests.rules.harness import f32, f64
from tf_grappler_py import Item
from tf_grappler_py.ir.export import to_graph_def
from tf_grappler_py.rules.fusion_gpu import (
    fuse_batch_norm_activation,
    fuse_batch_norm_activation_gradient,
    fuse_bias_on_gpu,
    fuse_relu_on_gpu,
)

GPU = {"devices": AMPERE, "portable": False}
VECTOR = np.abs(normal(4)) + 0.5


def dense(x):
    return x @ tf.constant(normal(3, 4), x.dtype) + tf.constant(VECTOR, x.dtype)


def convolution(width):
    return lambda x: tf.nn.relu(tf.nn.conv2d(x, normal(width, width, 4, 4), 1, "SAME") + VECTOR)


def batch_norm(x, is_training=False):
    statistics = () if is_training else (-VECTOR, 2 * VECTOR)
    return tf.compat.v1.nn.fused_batch_norm(x, VECTOR, 1 - VECTOR, *statistics, is_training=is_training)[0]


def test_fuse_bias_on_gpu(check):
    case = check(fuse_bias_on_gpu, dense, **GPU)
    case.fires(f32[None, 3], leaves=["_FusedMatMul"])
    case.holds_back(f64[2, 3])
    check(fuse_bias_on_gpu, dense, devices=AMPERE).holds_back(f32[2, 3])
    check(fuse_bias_on_gpu, dense, devices=[CPU], portable=False).holds_back(f32[2, 3])


def test_xla_clusters_get_no_fused_ops(check):
    config = tf.compat.v1.ConfigProto(graph_options={"optimizer_options": {"global_jit_level": "ON_1"}})
    check(fuse_bias_on_gpu, dense, config=config, **GPU).holds_back(f32[2, 3])


def test_fuse_relu_on_gpu(check):
    images = f32[2, 5, 5, 4]
    check(fuse_relu_on_gpu, lambda x: tf.nn.relu(dense(x)), fast_math=True, **GPU).fires(
        f32[2, 3], leaves=["_FusedMatMul"]
    )
    check(fuse_relu_on_gpu, convolution(3), fast_math=True, **GPU).fires(images, leaves=["_FusedConv2D"])
    check(fuse_relu_on_gpu, convolution(1), fast_math=True, **GPU).holds_back(images)
    check(fuse_relu_on_gpu, convolution(3), **GPU).holds_back(images)  # NaN has to stay.


@needs_onednn
@pytest.mark.parametrize("devices", [AMPERE, [CPU]])
def test_fuse_batch_norm_activation(check, devices):
    def case(fn, **options):
        return check(fuse_batch_norm_activation, fn, devices=devices, portable=False, **options)

    images = f32[2, 3, 3, 4]
    case(lambda x: tf.nn.relu(batch_norm(x)), fast_math=True).fires(images, leaves=["_FusedBatchNormEx"])
    case(lambda x: tf.nn.relu(batch_norm(x))).holds_back(images)
    case(lambda x: tf.nn.relu(batch_norm(x, is_training=True)), fast_math=True).holds_back(images)
    case(lambda x, y: tf.nn.relu(batch_norm(x) + y), fast_math=True).holds_back(images, f32[1, 1, 3, 4])


def spelt_out(program):
    """The program with the fused ops that only a GPU runs replaced by what their definitions say."""
    graph, shapes = Item(program.graph_def).load()
    for node in graph.find(["_FusedBatchNormEx", "_FusedBatchNormGradEx"]):
        kept = {name: node.attrs[name] for name in ("epsilon", "data_format", "is_training")}
        if "Grad" in node.op:
            masked = graph.add_op("mask", "ReluGrad", node.inputs[0], node.inputs[7]).output
            new = [*graph.add_op("gradient", "FusedBatchNormGradV3", masked, *node.inputs[1:6], **kept).outputs, masked]
        else:
            y, *others = graph.add_op("norm", "FusedBatchNormV3", *node.inputs[:5], **kept).outputs
            new = [
                graph.add_op("relu", "Relu", graph.add_op("sum", "AddN", y, *node.inputs[5:]).output).output,
                *others,
            ]
        spelt = graph.add_op("spelt", "IdentityN", *new)
        for old, value in zip(node.outputs, spelt.outputs):
            graph.replace_uses(old, value)
        graph.remove(node)
        graph.take_name(spelt, node)
    return program.changed(graph_def=to_graph_def(graph, shapes.library))


def test_a_side_input_joins_on_a_gpu():
    inputs = normal(2, 3, 3, 4), normal(2, 3, 3, 4)[::-1]
    before = trace(lambda x, side: tf.nn.relu(side + batch_norm(x)), *inputs)
    after = optimized(before, fast_math=True, **GPU)
    assert count_ops(after)["_FusedBatchNormEx"] == 1 and not count_ops(after)["AddV2"]
    assert_same(before, spelt_out(after), *inputs)


@pytest.mark.parametrize("has_side_input", [False, True])
def test_fuse_batch_norm_activation_gradient(check, has_side_input, monkeypatch):
    def gradient(x, side):
        y = tf.nn.relu(batch_norm(x, is_training=True) + side if has_side_input else batch_norm(x, is_training=True))
        return tf.add_n(tf.gradients(y, [x, side][: 1 + has_side_input], tf.sin(y) + side))

    inputs = normal(2, 3, 3, 4, dtype=np.float16), normal(2, 3, 3, 4, dtype=np.float16)[::-1]
    before = trace(gradient, *inputs)
    options = {"fast_math": True, **GPU}
    check(fuse_batch_norm_activation_gradient, gradient, **options).holds_back(*inputs)
    monkeypatch.setenv("TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT", "1")
    assert count_ops(optimized(before, disable=[fuse_batch_norm_activation_gradient.name], **options))["ReluGrad"]
    after = optimized(before, **options)
    assert count_ops(after)["_FusedBatchNormGradEx"] == 1 and not count_ops(after)["ReluGrad"]
    assert_same(before, spelt_out(after), *inputs, tolerance=1e-2)
