import numpy as np
import tensorflow as tf

from tests.rules.harness import boolean, c64, f32, f64, i32
from tf_grappler_py.rules.algebra import neutral


def test_remove_factor_of_one(check):
    case = check(neutral.remove_factor_of_one, lambda x: tf.ones([3], x.dtype) * x)
    case.fires(f32[None, 3], leaves=[])
    case.holds_back(f32[None])  # Its length may be 1, or not fit.
    case.holds_back(c64[3])
    floor = check(neutral.remove_factor_of_one, lambda x: x // 1)
    floor.fires(i32[...], leaves=[])
    floor.holds_back(f32[4])
    check(neutral.remove_factor_of_one, lambda x: x * tf.ones([0, 3])).holds_back(f32[1, 3])


def test_remove_term_of_zero(check):
    rule = neutral.remove_term_of_zero
    case = check(rule, lambda x: x + 0)
    case.fires(i32[4], leaves=[])
    case.holds_back(f32[4])
    check(rule, lambda x: x - 0.0).fires(f32[8], leaves=[])
    check(rule, lambda x: x - -0.0).holds_back(f32[8])
    check(rule, lambda x: x + tf.zeros([2, 3], tf.int32)).holds_back(i32[3])


def test_zero_goes_where_its_sign_cannot_occur_or_matter(check):
    rule = neutral.remove_term_of_zero
    check(rule, lambda x: tf.abs(x) + 0).fires(f32[8], leaves=["Abs"])
    check(rule, lambda x: tf.exp(tf.sin(tf.nn.bias_add(x, [0.0, 0.0])))).fires(f32[4, 2], leaves=["Exp", "Sin"])
    check(rule, lambda x: tf.exp(2 / tf.sin(x + 0))).holds_back(f32[8])
    check(rule, lambda x: tf.math.log(x + 0)).holds_back(c64[8])


def test_remove_neutral_bits(check):
    check(neutral.remove_neutral_bits, lambda x: (x & True) | False).fires(boolean[4], leaves=[])
    check(neutral.remove_neutral_bits, lambda x: x & [True, True]).holds_back(boolean[1])


def test_subtract_from_zero(check):
    case = check(neutral.subtract_from_zero, lambda x: 0 - x)
    case.fires(i32[4], leaves=["Neg"])
    case.holds_back(f32[4])
    check(neutral.subtract_from_zero, lambda x: tf.exp(0 - x)).fires(f32[8], leaves=["Exp", "Neg"])


def test_divide_one(check):
    case = check(neutral.divide_one, lambda x: tf.raw_ops.Div(x=tf.ones([], x.dtype), y=x))
    case.fires(f64[16], leaves=["Reciprocal"])
    case.holds_back(f32[16])  # Its reciprocal of 1 can be 0.99999994.
    case.holds_back([1, 2, -1])


def test_absorbing_operand(check):
    rule = neutral.absorbing_operand
    case = check(rule, lambda x: x * 0)
    case.fires(i32[2, 3], leaves=[])
    case.fires(i32[None, 3])
    case.holds_back(f32[3])
    check(rule, lambda x: tf.cast(x, tf.float32) * 0).fires(np.uint8([0, 255]), leaves=[])
    check(rule, lambda x: tf.cast(x, tf.float32) * 0).holds_back([-1, 1])  # The product has a sign.
    check(rule, lambda x: 0 / x, fast_math=True).fires([2.0, -1.0], leaves=[])
    check(rule, lambda x: (x & False, x | True)).fires(boolean[2], leaves=[])
    check(rule, lambda x, i: tf.gather(x, i) * 0).fires([1, 2], i32[3])  # A bad index still raises.


def test_product_with_zero_matrix(check):
    case = check(neutral.product_with_zero_matrix, lambda x: x @ tf.zeros([3, 2], x.dtype))
    case.fires(i32[2, 3], leaves=[])
    case.holds_back(f32[2, 3])


def test_select_known_branch(check):
    case = check(neutral.select_known_branch, lambda x, y: tf.where(True, x, y))
    case.fires(f32[2, 3], f32[3], leaves=[])
    case.fires(f32[3], f32[2, 3], leaves=["BroadcastTo"])
    case.holds_back(f32[None], f32[None])
    check(neutral.select_known_branch, lambda c, x: tf.where(c, x, x)).fires(boolean[3], f32[3], leaves=[])
    check(neutral.select_known_branch, lambda x, y: tf.where([True, False], x, y)).holds_back(f32[2], f32[2])


def test_remove_redundant_clamp(check):
    rule = neutral.remove_redundant_clamp
    check(rule, lambda x: tf.nn.relu(tf.abs(tf.exp(x)))).fires(f32[16], leaves=["Exp"])
    check(rule, lambda x: tf.clip_by_value(tf.tanh(x), -2, 0.5)).fires(f32[16], leaves=["Minimum", "Tanh"])
    check(rule, lambda x: tf.abs(tf.sqrt(x))).holds_back(f32[8])  # The root of -0 is -0.
    check(rule, lambda x: tf.abs(tf.square(x))).holds_back(i32[8])  # The square wraps.
