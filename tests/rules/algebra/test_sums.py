import tensorflow as tf

from tests.rules.harness import bf16, c64, f32, i8, i32, string, u32
from tf_grappler_py.rules.algebra import sums


def test_simplify_aggregation(check):
    rule = sums.simplify_aggregation
    case = check(rule, lambda x: tf.add_n([x] * 3))
    case.fires(f32[None], leaves=["Mul"])
    case.holds_back(c64[2])
    many = check(rule, lambda x: tf.add_n([x] * 259))
    many.fires(i8[4], leaves=["Mul"])
    many.holds_back(bf16[4])


def test_subtract_negated_terms(check):
    rule = sums.subtract_negated_terms
    case = check(rule, lambda x, y: tf.add_n([-x, y]))
    case.fires(f32[8], f32[8], leaves=["Sub"])
    case.holds_back(f32[None], f32[None])  # Sub would broadcast.
    three = f32[8], f32[8], f32[8]
    check(rule, lambda x, y, z: tf.add_n([-x, -y, z])).fires(*three, leaves=["AddV2", "Sub"])
    check(rule, lambda x, y, z: tf.add_n([x, -y, -z])).fires(*three, leaves=["Sub", "Sub"])
    check(rule, lambda x, y, z: tf.add_n([-x, -y, -z])).fires(*three, leaves=["AddN", "Neg"])


def test_reduce_before_scaling(check):
    rule = sums.reduce_before_scaling
    check(rule, lambda x, y: y + tf.reduce_sum(-x, 1)).fires(f32[None, 3], f32[()], leaves=["Sub", "Sum"])
    check(rule, lambda x: tf.reduce_mean(x * 3, 0) * 2).fires(f32[None, 3], leaves=["Mean", "Mul"])
    check(rule, lambda x: tf.reduce_sum(x * 0.25)).holds_back([3e38, 3e38])
    check(rule, lambda x: tf.reduce_sum(x * [2, 3])).holds_back(f32[2])


def test_hoist_common_factor(check):
    rule = sums.hoist_common_factor
    case = check(rule, lambda k, x, y: k * x - y * k)
    case.fires(i32[None], i32[None], i32[None], leaves=["Mul", "Sub"])
    case.holds_back(f32[2], f32[2], f32[2])
    check(rule, lambda x: x * 2 + 3 * x).fires(f32[8], leaves=["Mul"])
    check(rule, lambda x: x * 2 + -3 * x).holds_back(f32[8])
    divided = check(rule, lambda d, x, y: tf.add_n([x / d, y / d]), fast_math=True)
    divided.fires([2.0, 3.0], f32[2], f32[2], leaves=["AddN", "RealDiv"])
    divided.holds_back([2.0, 3.0], f32[2], f32[()])
    check(rule, lambda d, x, y: x // d + y // d, fast_math=True).holds_back([2.0], [1.0], [1.0])
    check(rule, lambda d, x, y: d / x + d / y, fast_math=True).holds_back([2.0], [1.0], [3.0])


def test_combine_additions(check):
    rule = sums.combine_additions
    case = check(rule, lambda a, s, c, t, d: a + s + c + (t + d))
    case.fires(i32[2, 3], i32[()], i32[2, 3], i32[()], i32[2, 3], leaves=["AddN", "AddN", "AddV2"])
    for spec in (f32[2], u32[None], string[2]):
        case.holds_back(*[spec] * 5)
    squares = check(rule, lambda x, y, z: x * x + y * y + z * z)
    squares.fires(f32[8], f32[8], f32[8], leaves=["AddN", "Square", "Square", "Square"])
