import tensorflow as tf

from tests.rules.harness import c64, f32, f64, i16, i32
from tf_grappler_py.rules.algebra import powers


def test_convert_pow(check):
    rule = powers.convert_pow
    case = check(rule, lambda x: x ** tf.constant([2, 2], x.dtype))
    case.fires(f32[None, 2], leaves=["Square"])
    case.holds_back(f32[3, 1])
    case.holds_back(c64[2])
    whole = check(rule, lambda x: [x**power for power in (0, 1, 3, 4)])
    whole.fires(f32[None], leaves=["Mul", "OnesLike", "Square", "Square"])
    whole.fires(i32[None], leaves=["Mul", "OnesLike", "Square", "Square"])
    inverse = check(rule, lambda x: x**-1)
    inverse.fires(f32[16], leaves=["RealDiv"])
    inverse.holds_back([1, 2])


def test_a_root_needs_a_base_without_minus_infinity_or_minus_zero(check):
    rule = powers.convert_pow
    check(rule, lambda x: (x**0.5, x**-0.5, tf.nn.relu(x) ** -0.5)).holds_back(f32[16])
    check(rule, lambda x: (tf.abs(x) ** 0.5, tf.abs(x) ** -0.5)).fires(f32[16], leaves=["Abs", "Rsqrt", "Sqrt"])
    check(rule, lambda x: x**0.5, fast_math=True).fires(f32[16], leaves=["Sqrt"])


def test_multiply_by_itself(check):
    case = check(powers.multiply_by_itself, lambda x: x * x)
    case.fires(f32[...], leaves=["Square"])
    case.holds_back(c64[4])
    check(powers.multiply_by_itself, lambda x: tf.multiply(*tf.split(x, 2))).holds_back(f32[4])


def test_fuse_squared_difference(check):
    case = check(powers.fuse_squared_difference, lambda x, y: tf.square(x - y))
    case.fires(f32[None], f32[None], leaves=["SquaredDifference"])
    case.holds_back(c64[2], c64[2])
    case.holds_back(i16[2], i16[2])


def test_divide_by_square_root(check):
    rule = powers.divide_by_square_root
    check(rule, lambda x, y: x / tf.sqrt(y)).fires(f32[32], f32[32], leaves=["Mul", "Rsqrt"])
    check(rule, lambda x, y: tf.math.xdivy(x, tf.sqrt(y))).holds_back(f32[32], f32[32])
    case = check(rule, lambda x, y: tf.abs(tf.math.xdivy(x, tf.sqrt(y))))
    case.fires(f32[32], f32[32], leaves=["Abs", "MulNoNan", "Rsqrt"])
    for divide in (tf.math.divide_no_nan, tf.truncatediv, tf.math.floordiv):
        check(rule, lambda x, y, divide=divide: divide(x, tf.sqrt(y))).holds_back(f32[4], f32[4])


def test_reciprocal_of_square_root(check):
    check(powers.reciprocal_of_square_root, lambda x: tf.math.reciprocal(tf.sqrt(x))).fires(f32[32], leaves=["Rsqrt"])


def test_multiply_by_reciprocal(check):
    case = check(powers.multiply_by_reciprocal, lambda x, y: x * tf.math.reciprocal(y))
    case.fires(f32[32], f32[32], leaves=["RealDiv"])
    case.holds_back(f32[4, 2], f32[2])
    check(powers.multiply_by_reciprocal, lambda x, y: 1 / y * x).fires(f32[32], f32[32], leaves=["RealDiv"])


def test_merge_divisions(check):
    rule = powers.merge_divisions
    check(rule, lambda x, y: x / y / y).holds_back([1e30], [1e25])
    check(rule, lambda x, y: x / y / y, fast_math=True).fires(f32[2], [3.0, -2.0], leaves=["RealDiv", "Square"])
    check(rule, lambda x, n: x / (tf.abs(tf.cast(n, tf.float32)) + 1) / 3e7).fires(f32[8], i32[()])


def test_convert_log1p(check):
    rule = powers.convert_log1p
    case = check(rule, lambda x: tf.math.log(tf.ones([8], x.dtype) + x))
    case.fires(f32[8], leaves=["Log1p"])
    case.holds_back(f32[1])
    check(rule, lambda x: 1 / tf.math.log(x + 1)).holds_back([1e-10])


def test_convert_expm1(check):
    case = check(powers.convert_expm1, lambda x: tf.exp(x) - 1)
    case.fires(f32[16], leaves=["Expm1"])
    case.holds_back(f32[None])
    check(powers.convert_expm1, lambda x: 1 - tf.exp(x)).holds_back(f64[2])


def test_log_of_softmax(check):
    rule = powers.log_of_softmax
    check(rule, lambda x: tf.math.log(tf.nn.softmax(x))).holds_back([[0.0, -200.0]])
    check(rule, lambda x: tf.math.log(tf.nn.softmax(x)), fast_math=True).fires(f32[2, 3], leaves=["LogSoftmax"])
    bounded = check(rule, lambda x: tf.math.log(tf.nn.softmax(tf.sin(tf.cast(x, tf.float32)))))
    bounded.fires(i16[4, 3], leaves=["Cast", "LogSoftmax", "Sin"])
    bounded.holds_back(f32[4, 3])  # The kernels differ in how far a NaN spreads.
