import tensorflow as tf

from tests.rules.harness import c64, f32, i32
from tf_grappler_py.rules.algebra import signs


def test_remove_negation(check):
    case = check(signs.remove_negation, lambda x, y: (x + -y, -x + tf.abs(y), x - -y, -x - 2))
    case.fires(f32[None], f32[None], leaves=["Abs", "AddV2", "Sub", "Sub", "Sub"])
    check(signs.remove_negation, lambda x, y: -x - y).holds_back(f32[8], f32[8])


def test_multiply_by_minus_one(check):
    case = check(signs.multiply_by_minus_one, lambda x, y: x + y * -1)
    case.fires(f32[8], f32[8], leaves=["Sub"])
    case.holds_back(c64[8], c64[8])


def test_lift_negation(check):
    rule = signs.lift_negation
    case = check(rule, lambda x, y: x - tf.raw_ops.Div(x=-x, y=y))
    case.fires(f32[8], f32[8], leaves=["AddV2", "Div"])
    case.holds_back([-(2**31), 4], [2, 2])
    check(rule, lambda x, y: (-x * -y, 3 / -x)).fires(f32[8], f32[8], leaves=["Mul", "RealDiv"])
    check(rule, lambda x, y: x * -y).holds_back(f32[8], f32[()])


def test_negate_cheaper_operand(check):
    check(signs.negate_cheaper_operand, lambda x: -(x * 3)).fires(f32[8], leaves=["Mul"])
    case = check(signs.negate_cheaper_operand, lambda x, y: -(x / y))
    case.fires(f32[4, 2], f32[2], leaves=["Neg", "RealDiv"])
    case.holds_back(f32[2], f32[2])


def test_a_fill_that_is_too_large_to_negate_ends_the_rewriting(check):
    check(signs.multiply_by_minus_one, lambda x: -(x * tf.fill([300, 300], 2.0))).holds_back(f32[1])


def test_negate_difference(check):
    case = check(signs.negate_difference, lambda x, y: -(x - y))
    case.fires(i32[None], i32[None], leaves=["Sub"])
    case.holds_back(f32[8], f32[8])
    check(signs.negate_difference, lambda x, y: tf.exp(-(x - y))).fires(f32[8], f32[8], leaves=["Exp", "Sub"])


def test_even_function_of_negation(check):
    case = check(signs.even_function_of_negation, lambda x: (tf.abs(-x), tf.square(-x), tf.cos(-x), tf.cosh(-x)))
    case.fires(f32[16], leaves=["Abs", "Cos", "Cosh", "Square"])
    check(signs.even_function_of_negation, lambda x: tf.square(-x)).holds_back(c64[4])
