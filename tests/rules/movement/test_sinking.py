import numpy as np
import tensorflow as tf

from tests.rules.harness import f32
from tf_grappler_py.rules.movement.sinking_reshapes import cancel_reshapes, sink_reshape
from tf_grappler_py.rules.movement.sinking_transposes import cancel_transposes, reduce_before_transpose, sink_transpose


def dense(x, weights, bias):
    flat = tf.reshape(x, [-1, x.shape[-1]]) @ weights
    return tf.reshape(flat, tf.concat([tf.shape(x)[:-1], weights.shape[1:]], 0)) + bias


def channels_first(x):
    return tf.transpose(x, [0, 3, 1, 2])


def channels_last(x):
    return tf.transpose(x, [0, 2, 3, 1])


def test_dense_layers_stay_flat(check):
    case = check(sink_reshape, lambda x, w, bias: dense(tf.tanh(dense(x, w, bias)), w, bias))
    graph_def = case.fires(f32[None, 2, 3], f32[3, 3], f32[3])
    assert [node.op for node in graph_def.node].count("Reshape") == 2
    case.holds_back(f32[2, 2, 3], f32[3, 3], f32[2, 1])


def test_a_bias_for_each_head_is_flattened(check):
    case = check(sink_reshape, lambda x, w, bias: tf.reshape(x @ w, [-1, 2, 3]) + bias, alone=True)
    case.fires(f32[None, 4], f32[4, 6], f32[2, 3], leaves=["MatMul", "Reshape", "AddV2", "Reshape"])
    case.holds_back(f32[None, 4], f32[4, 6], f32[3])


def test_reshapes_of_both_operands_become_one(check):
    case = check(sink_reshape, lambda a, b: tf.reshape(a, [6]) - tf.reshape(b, [6]))
    case.fires(f32[2, 3], f32[2, 3], leaves=["Sub", "Reshape"])
    case.holds_back(f32[2, 3], f32[3, 2])


def test_cancel_reshapes(check):
    def fn(x, scale):
        y = tf.reshape(x, [-1, 2, 3])
        return tf.reshape(y - tf.abs(y) * scale, [-1, 3])

    case = check(cancel_reshapes, fn)
    case.fires(f32[4, 3], f32[3], leaves=["Sub", "Abs", "Mul"])
    case.holds_back(f32[4, 3], f32[2, 1])


def test_sink_transpose(check):
    def fn(a, b, shift):
        return channels_last(tf.nn.bias_add(channels_first(a) - channels_first(b), shift, "NCHW"))

    check(sink_transpose, fn).fires(f32[1, 2, 3, 4], f32[1, 2, 3, 4], f32[4], leaves=["Sub", "BiasAdd"])
    case = check(sink_transpose, lambda x, y: tf.transpose(x) - y)
    case.fires(f32[3, 3], f32[3, 1])
    case.holds_back(f32[3, 3], f32[3, 3])


def test_cancel_transposes(check):
    def fn(x):
        y = tf.pad(channels_first(x), [[0, 0], [0, 0], [1, 0], [0, 2]])
        y = tf.concat([y, y - tf.reduce_max(y, [2], keepdims=True)], 1)[:, 1:]
        return channels_last(y - np.arange(5, dtype=np.float32))

    case = check(cancel_transposes, fn)
    case.fires(f32[None, 2, 3, 4], leaves=["Pad", "Max", "Sub", "ConcatV2", "StridedSlice", "Sub"])


def test_softmax_keeps_its_axis(check):
    def around(order):
        return check(cancel_transposes, lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x, order)), order))

    around([1, 0, 2]).fires(f32[2, 3, 4], leaves=["Softmax"])
    around([0, 2, 1]).holds_back(f32[2, 3, 4])


def test_reduce_before_transpose(check):
    case = check(reduce_before_transpose, lambda x: tf.reduce_sum(channels_first(x), [2, -1]))
    case.fires(f32[None, 2, 3, 4], leaves=["Sum"])
    case = check(reduce_before_transpose, lambda x: tf.reduce_sum(channels_first(x), 0))
    case.fires(f32[2, 2, 3, 4], leaves=["Sum", "Transpose"])


def test_cancel_transposes_around_a_reversal(check):
    case = check(cancel_transposes, lambda x: tf.transpose(tf.reverse(tf.transpose(x, [1, 2, 0]), [0, -1]), [2, 0, 1]))
    case.fires(f32[2, 3, 4], leaves=["ReverseV2"])
