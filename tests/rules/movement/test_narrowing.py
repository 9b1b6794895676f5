import numpy as np
import pytest
import tensorflow as tf

from tests.rules.harness import f32, i32
from tf_grappler_py.rules.movement.dilation import dilated_convolution
from tf_grappler_py.rules.movement.narrowing import slice_before_work, stride_as_slice
from tf_grappler_py.rules.movement.pooling import average_before_product


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 4


def shapes_of(graph_def, *ops):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return sorted(op.outputs[0].shape.as_list() for op in graph.get_operations() if op.type in ops)


def feed_forward(x, product):
    y = x + product(tf.tanh(product(x, weights(8, 16)) + weights(16)), weights(16, 8))
    return y - tf.reduce_mean(y, -1, keepdims=True)


def flat_product(x, w):
    return tf.reshape(tf.reshape(x, [-1, w.shape[0]]) @ w, [x.shape[0], tf.shape(x)[1], w.shape[1]])


@pytest.mark.parametrize("product", [tf.matmul, flat_product, lambda x, w: tf.einsum("...k,kn->...n", x, w)])
def test_only_the_last_token_is_computed(check, product):
    graph_def = check(slice_before_work, lambda x: feed_forward(x, product)[:, -1]).fires(f32[2, 6, 8])
    assert np.prod(shapes_of(graph_def, "Tanh")) == 2 * 16


def test_a_position_on_a_dynamic_axis_still_raises(check):
    graph_def = check(slice_before_work, lambda x: feed_forward(x, flat_product)[:, 2]).fires(f32[2, None, 8])
    assert np.prod(shapes_of(graph_def, "Tanh")) == 2 * 16


def test_a_slice_of_columns_goes_into_the_weights(check):
    case = check(slice_before_work, lambda x: tf.matmul(x, weights(6, 4), transpose_b=True)[:, :2])
    case.fires(f32[None, 4], leaves=["MatMul"])


@pytest.mark.parametrize(
    ("fn", "spec"),
    [
        (lambda x: tf.nn.softmax(x)[:, 0], f32[4, 8]),  # Every column is needed.
        (lambda x: tf.exp(x)[1:], f32[8, 8]),  # Too little to gain.
        (lambda x: (60 // x)[0], i32[4, 8]),  # The other rows may hold a zero.
        (lambda x: ((y := tf.exp(x))[0], y), f32[4, 8]),
    ],
)
def test_work_that_is_needed_stays(check, fn, spec):
    check(slice_before_work, fn).holds_back(spec)


@pytest.mark.parametrize(("size", "width", "padding"), [(8, 3, "SAME"), (7, 2, "SAME"), (8, 3, "VALID")])
def test_a_slice_becomes_a_stride(check, size, width, padding):
    case = check(slice_before_work, lambda x: tf.nn.conv2d(x, weights(width, 3, 2, 3), 1, padding)[:, ::2, ::3])
    case.fires(f32[2, size, size, 2], leaves=["Conv2D"])


def test_a_block_before_strided_convolutions_computes_a_quarter(check):
    def fn(x):
        y = tf.tanh(tf.nn.conv2d(x, weights(3, 3, 16, 8), 1, "SAME"))
        y = tf.abs(x + tf.nn.conv2d(y, weights(1, 1, 8, 16), 1, "VALID"))
        return [tf.nn.conv2d(y, weights(1, 1, 16, count), 2, "VALID") for count in (2, 4)]

    graph_def = check(stride_as_slice, fn).fires(f32[1, 16, 16, 16])
    assert {tuple(shape[1:3]) for shape in shapes_of(graph_def, "Conv2D")} == {(8, 8)}
    case = check(stride_as_slice, lambda x: tf.nn.conv2d(tf.abs(x), weights(2, 2, 16, 2), 2, "VALID"))
    case.holds_back(f32[1, 32, 32, 16])


def through_batch(convolve, rate, padding):
    def fn(x, kernel=weights(3, 2, 2, 3)):  # noqa: B008
        return tf.nn.with_space_to_batch(x, rate, padding, lambda x, _, how: convolve(x, kernel, how), tf.shape(kernel))

    return fn


def test_dilated_convolution(check):
    case = check(dilated_convolution, through_batch(lambda x, w, p: tf.nn.conv2d(x, w, 1, p), [2, 3], "SAME"))
    graph_def = case.fires(f32[2, 7, 8, 2])
    assert not [node for node in graph_def.node if "Batch" in node.op]
    case.holds_back(f32[2, 7, 8, 2], f32[3, 2, 2, 3])
    case = check(dilated_convolution, through_batch(lambda x, w, p: tf.nn.conv1d(x, w, 1, p), [2], "VALID"))
    case.fires(f32[2, 9, 2], f32[3, 2, 3])
    depthwise = through_batch(lambda x, w, p: tf.nn.depthwise_conv2d(x, w, [1] * 4, p), [2, 2], "SAME")
    check(dilated_convolution, depthwise).holds_back(f32[1, 6, 6, 2])


def test_average_before_product(check):
    def fn(x, w=weights(4, 32)):  # noqa: B008
        return tf.reduce_mean(flat_product(x, w) + weights(32), 1)

    case = check(average_before_product, fn)
    assert shapes_of(case.fires(f32[2, 6, 4]), "MatMul") == [[2, 32]]
    case.holds_back(f32[2, 6, 4], f32[4, 32])  # An infinite weight would give NaN in other places.
    check(average_before_product, lambda x: tf.reduce_mean(x @ weights(4, 32), -1)).holds_back(f32[8, 4])


def test_pooling_moves_ahead_of_a_convolution_without_overflow(check):
    def fn(x):
        return tf.nn.avg_pool2d(tf.nn.conv2d(x, weights(1, 1, 2, 32) / 1e3, 1, "SAME"), 2, 2, "SAME")

    case = check(average_before_product, fn)
    assert shapes_of(case.fires(f32[2, 5, 5, 2]), "Conv2D") == [[2, 3, 3, 32]]
    case.fires(np.full([1, 4, 4, 2], 3e38, np.float32))
