import numpy as np
import tensorflow as tf

from tests.rules.harness import f32
from tf_grappler_py.rules import shape_arithmetic as rules


def test_split_known_shapes(check):
    case = check(rules.split_known_shapes, lambda a, b: tf.raw_ops.ShapeN(input=[a, b]))
    case.fires(f32[2, 3], f32[None], leaves=["Shape"])
    case.holds_back(f32[None, 3], f32[None])


def test_product_of_shape_as_size(check):
    check(rules.product_of_shape_as_size, lambda x: tf.reduce_prod(tf.shape(x), 0)).fires(f32[...], leaves=["Size"])
    check(rules.product_of_shape_as_size, lambda x: tf.reduce_prod(tf.shape(x), 0, True)).holds_back(f32[...])


def test_cancel_sizes(check):
    def fn(x):
        return tf.size(x) // tf.size(tf.reduce_sum(x, 1))

    check(rules.cancel_sizes, fn).fires(f32[None, 3].holding(np.ones([2, 3])), leaves=[])
    check(rules.cancel_sizes, fn, fast_math=False).holds_back(f32[None, 3])  # An empty batch divides by zero.


def test_read_size_at_source(check):
    def fn(x):
        shape = tf.shape(tf.exp(tf.transpose(x)))
        return tf.shape(x)[0], shape[2], tf.reduce_prod(shape[1:])

    check(rules.read_size_at_source, fn).fires(f32[None, 3, None], leaves=["Shape", "StridedSlice", "Mul"])


def test_the_size_of_a_vector_is_read_once(check):
    check(rules.read_size_at_source, lambda x: tf.size(-x)).fires(f32[None], leaves=["Shape", "Reshape"])


def test_read_shape_at_source(check):
    case = check(rules.read_shape_at_source, lambda x: tf.stack([tf.shape(-x)[0], tf.shape(x)[1]]))
    case.fires(f32[None, None], leaves=["Shape"])
    check(rules.read_shape_at_source, lambda a, b: tf.shape(a + b)).holds_back(f32[None], f32[None])


def test_constant_gradient_axes(check):
    def fn(x, bias):
        shapes = tf.shape(x), tf.shape(bias)
        axes = tf.raw_ops.BroadcastGradientArgs(s0=shapes[0], s1=shapes[1])
        return [tf.reshape(tf.reduce_sum(x - bias, each), shape) for each, shape in zip(axes, shapes)]

    case = check(rules.constant_gradient_axes, fn)
    case.fires(f32[None, 3], f32[3], leaves=["Sub", "Sum"])
    case.holds_back(f32[None, 3], f32[None, 3])
