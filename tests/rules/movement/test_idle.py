import pytest
import tensorflow as tf

from tests.rules.harness import f32
from tf_grappler_py.rules.movement import idle


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: tf.pad(x, [[0, 0], [0, 0]]),
        lambda x: tf.tile(x, [1, 1]),
        lambda x: tf.raw_ops.Split(axis=1, value=x, num_split=1)[0],
        lambda x: tf.ensure_shape(x, [None, 3]),
    ],
)
def test_remove_idle_op(check, fn):
    case = check(idle.remove_idle_op, lambda x: -fn(x))
    case.fires(f32[None, 3], leaves=["Neg"])
    case.holds_back(f32[...])


def test_a_shape_check_that_may_fail_stays(check):
    check(idle.remove_idle_op, lambda x: tf.ensure_shape(x, [None, 3])).holds_back(f32[None, None])


def test_remove_whole_slice(check):
    case = check(idle.remove_whole_slice, lambda x: x[:, 0, None, :5])
    case.fires(f32[None, 1, 3], leaves=[])
    case.holds_back(f32[None, 2, 3])
    case.holds_back(f32[2, None, 3])
    check(idle.remove_whole_slice, lambda x: x[:, ::-1]).holds_back(f32[2, 3])
    case = check(idle.remove_whole_slice, lambda x: tf.gather(tf.slice(x, [0, 0], [-1, 3]), [0, 1, 2], axis=1))
    case.fires(f32[None, 3], leaves=[])


def test_remove_idle_reverse(check):
    case = check(idle.remove_idle_reverse, lambda x: tf.reverse(x, [-1]))
    case.fires(f32[3, 1], leaves=[])
    case.holds_back(f32[1, None])


def test_remove_idle_reduction(check):
    case = check(idle.remove_idle_reduction, lambda x: (tf.reduce_mean(x, 1), tf.reduce_max(x, -1, keepdims=True)))
    case.fires(f32[None, 1], leaves=["Squeeze"])
    case.holds_back(f32[1, None])
    check(idle.remove_idle_reduction, lambda x: tf.math.reduce_euclidean_norm(x, 1)).holds_back(f32[2, 1])


def test_single_stack_as_reshape(check):
    case = check(idle.single_stack_as_reshape, lambda x: tf.stack([-tf.unstack(x, 1, axis=-1)[0]]), alone=True)
    case.fires(f32[None, 1], leaves=["Squeeze", "Neg", "ExpandDims"])
