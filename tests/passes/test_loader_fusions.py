import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.devices import needs_onednn

v1 = tf.compat.v1


def weights(*shape):
    return tf.constant(np.random.default_rng(0).random(shape, "float32") + 0.5)


def convolution(x):
    return tf.nn.conv2d(x, weights(1, 1, 8, 8), 1, "SAME")


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, weights(3, 3, 8, 1), [1] * 4, "SAME")


def product(x):
    return tf.reshape(x, [-1, 8]) @ weights(8, 8)


def normalized(y):
    return tf.nn.bias_add(y, weights(8)) * weights(8) + weights(8)


def optimized(function, **options):
    with tf.Graph().as_default() as graph:
        tf.negative(function(v1.placeholder(tf.float32, [2, 4, 4, 8], "x")), "y")
    return graph.as_graph_def(), grappler.optimize_graph_def(graph, ["y:0"], ["x:0"], **options).graph_def


def run_stock(graph_def):
    """The result for an input with NaN and infinity, and what the loader fused."""
    x = np.ones([2, 4, 4, 8], "float32")
    x[0, 0, 0, 0], x[1, 0, 0, 0] = np.nan, np.inf
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        trace = v1.RunMetadata()
        y = session.run("y:0", {"x:0": x}, v1.RunOptions(output_partition_graphs=True), trace)
    nodes = [node for part in trace.partition_graphs for node in part.node if "fused_ops" in node.attr]
    return y, {name.decode() for node in nodes for name in node.attr["fused_ops"].list.s}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.relu(normalized(convolution(x))),
        pytest.param(lambda x: tf.nn.relu6(normalized(depthwise(x))), marks=needs_onednn),
        lambda x: tf.nn.relu(normalized(product(x))),
        lambda x: tf.nn.relu(normalized(convolution(x)) + tf.cos(x)),
        lambda x: tf.nn.gelu(normalized(product(x))),
    ],
)
def test_no_fusion_that_changes_a_result_is_opened(function):
    original, ours = optimized(function)
    (expected, _), (actual, fused) = run_stock(original), run_stock(ours)
    assert np.isnan(expected).any() and "BiasAdd" in fused
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.relu(tf.nn.bias_add(convolution(x), weights(8))),
        lambda x: tf.nn.relu(product(x) + weights(8)),
        lambda x: tf.nn.relu6(convolution(x) * weights(8) + weights(8)),
    ],
)
def test_what_the_original_allowed_stays_allowed(function):
    original, ours = optimized(function)
    assert run_stock(ours)[1] >= run_stock(original)[1]


def test_fast_math_opens_the_fusion():
    _, ours = optimized(lambda x: tf.nn.relu(normalized(convolution(x))), fast_math=True)
    assert "Relu" in run_stock(ours)[1]
