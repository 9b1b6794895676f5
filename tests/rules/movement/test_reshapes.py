import numpy as np
import tensorflow as tf

from tests.rules.harness import c64, f32, i32
from tf_grappler_py.rules.movement import reshapes, transposes
from tf_grappler_py.rules.movement.reshapes import add_row_as_it_is


def test_remove_redundant_reshape(check):
    case = check(reshapes.remove_redundant_reshape, lambda x: tf.reshape(x, tf.shape(-x)))
    case.fires(f32[None, None], leaves=[])
    case = check(reshapes.remove_redundant_reshape, lambda x, y: tf.reshape(x, tf.shape(y)))
    case.holds_back(f32[None, None], f32[None, None])
    case = check(reshapes.remove_redundant_reshape, lambda x: tf.broadcast_to(x, [2, 3]))
    case.fires(f32[2, 3], leaves=[])
    case.holds_back(f32[None, 3])


def test_constant_reshape_target(check):
    case = check(reshapes.constant_reshape_target, lambda x: tf.reshape(x, [tf.shape(x)[0], 2, 3]))
    case.fires(f32[None, 6], leaves=["Reshape"])
    case.holds_back(f32[None, None])  # With -1, it would accept twelve columns.
    flatten = check(reshapes.constant_reshape_target, lambda x: tf.reshape(x, [tf.shape(x)[0], -1]))
    flatten.fires(f32[None, 2, 3], leaves=["Reshape"])


def test_broadcast_as_reshape(check):
    case = check(reshapes.broadcast_as_reshape, lambda x: tf.broadcast_to(x, [1, 2, 3]))
    case.fires(f32[2, 3], leaves=["Reshape"])
    case.holds_back(f32[3])


def test_merge_reshapes(check):
    case = check(reshapes.merge_reshapes, lambda x: tf.expand_dims(tf.squeeze(tf.reshape(x, [-1, 1, 6]), 1), 0))
    case.fires(f32[None, 2, 3], leaves=["Reshape"])
    check(reshapes.merge_reshapes, lambda x: tf.squeeze(tf.expand_dims(x, 1), 1)).fires(f32[None, None], leaves=[])


def test_merged_reshapes_keep_the_inner_check(check):
    check(reshapes.merge_reshapes, lambda x: tf.reshape(tf.reshape(x, [1, 3]), [-1])).fires(f32[None])
    check(reshapes.merge_reshapes, lambda x: tf.reshape(tf.reshape(x, [-1, 3]), [-1, 2])).holds_back(f32[None, 2])
    case = check(reshapes.merge_reshapes, lambda x: tf.reshape(tf.reshape(x, [-1, 3]), [-1, 3, 2]))
    case.fires(f32[None, 2], leaves=["Reshape"])
    check(reshapes.merge_reshapes, lambda x: tf.squeeze(tf.reshape(x, [1, 1, 6]))).fires(f32[...], leaves=["Reshape"])


def test_minus_one_beside_a_zero_depends_on_the_inner_shape(check):
    case = check(reshapes.merge_reshapes, lambda x, to: tf.reshape(tf.reshape(x, [-1]), to))
    case.holds_back(f32[None, 4].holding(np.zeros([0, 4])), i32[2].holding([0, -1]))


def test_skip_reshape_before_broadcast(check):
    case = check(reshapes.skip_reshape_before_broadcast, lambda x, v: x * tf.reshape(v, [1, 1, 3]))
    case.fires(f32[None, 2, 3], f32[3], leaves=["Mul"])
    case.holds_back(f32[2, 3], f32[3])  # The reshape gives the result its rank.
    check(reshapes.skip_reshape_before_broadcast, lambda x, v: x * tf.reshape(v, [3, 1])).holds_back(f32[3, 3], f32[3])


def test_remove_identity_transpose(check):
    case = check(transposes.remove_identity_transpose, lambda x: tf.transpose(x, [1, 0, 2]))
    case.fires(f32[1, None, 3], leaves=["Reshape"])
    case.holds_back(f32[2, 2, 3])
    case = check(transposes.remove_identity_transpose, lambda z: tf.transpose(z, [0, 1], conjugate=True))
    case.fires(c64[2, 2], leaves=["Conj"])
    case.holds_back(c64[...])


def test_merge_transposes(check):
    def twice(first, second, conjugate=False):
        return check(transposes.merge_transposes, lambda x: tf.transpose(tf.transpose(x, first, conjugate), second))

    twice([1, 2, 0], [2, 0, 1]).fires(f32[2, 3, None], leaves=[])
    twice([1, 2, 0], [1, 2, 0], conjugate=True).fires(c64[2, 2, 2], leaves=["ConjugateTranspose"])
    twice([1, 0], [1, 0]).fires(f32[...], leaves=["Transpose"])  # It still checks the rank.


def test_add_row_as_it_is(check):
    case = check(add_row_as_it_is, lambda x, y: tf.nn.bias_add(x, tf.reshape(y, [-1])))
    case.fires(f32[1, 4], f32[1, 4], leaves=["AddV2"])
    case.holds_back(f32[3, 4], f32[1, 4])
    case.holds_back(f32[1, 4], f32[2, 2])
