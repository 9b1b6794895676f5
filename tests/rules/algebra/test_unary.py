import tensorflow as tf

from tests.rules.harness import boolean, c64, f32, f64, i8, i32
from tf_grappler_py.rules.algebra import unary


def test_remove_involution(check):
    rule = unary.remove_involution
    case = check(rule, lambda x: -tf.reverse(tf.roll(-x, 1, 0), [0]))
    case.fires(f32[5], leaves=["ReverseV2", "Roll"])
    twice = check(rule, lambda x, p, z: (~~x, ~~p, tf.math.conj(tf.math.conj(z))))
    twice.fires(i32[3], boolean[3], c64[3], leaves=[])
    check(rule, lambda x: ~tf.space_to_batch(~x, [2], [[1, 0]])).holds_back(i32[1, 3, 1])


def test_remove_double_reciprocal(check):
    rule = unary.remove_double_reciprocal
    check(rule, lambda x: 1 / tf.math.reciprocal(x)).holds_back([3e38])
    check(rule, lambda x: 1 / tf.math.reciprocal(tf.tanh(x))).fires(f32[16], leaves=["Tanh"])


def test_remove_idempotent(check):
    functions = [tf.floor, tf.math.ceil, tf.round, tf.math.rint, tf.sign, tf.nn.relu6]
    case = check(unary.remove_idempotent, lambda x: [f(f(x)) for f in functions])
    case.fires(f32[16], leaves=["Floor", "Ceil", "Round", "Rint", "Sign", "Relu6"])
    check(unary.remove_idempotent, lambda x: tf.sign(tf.sign(x))).holds_back(c64[4])


def test_hoist_unary_out_of_concat(check):
    rule = unary.hoist_unary_out_of_concat
    case = check(rule, lambda x, y: tf.concat([tf.exp(-x), tf.exp(-y)], 0))
    case.fires(f32[None, 3], f32[2, None], leaves=["ConcatV2", "Exp", "Neg"])
    cast = check(rule, lambda x, y: tf.concat([tf.cast(x, tf.float32), tf.cast(y, tf.float32)], 0))
    cast.fires(i8[2], i8[3], leaves=["Cast", "ConcatV2"])
    cast.holds_back(i8[2], i32[3])
    cast.holds_back(f64[2], f64[3])
    check(rule, lambda x: tf.concat([tf.nn.leaky_relu(x, 0.1), tf.nn.leaky_relu(x, 0.5)], 0)).holds_back(f32[4])
    check(rule, lambda x, y: tf.concat([tf.nn.relu(x + y), tf.nn.relu(x + 1)], 0)).holds_back(f32[4], f32[4])


def test_hoist_unary_into_split(check):
    rule = unary.hoist_unary_into_split
    check(rule, lambda x: [tf.sin(part) for part in tf.split(x, 2)]).fires(f32[6], leaves=["Sin", "Split"])
    check(rule, lambda x: [tf.exp(part) for part in tf.split(x, [1, 4])]).fires(f32[5], leaves=["Exp", "SplitV"])
    check(rule, lambda x: [f(part) for f, part in zip([tf.exp, tf.sin], tf.split(x, 2))]).holds_back(f32[4])


def test_compose_unary_ops(check):
    rule = unary.compose_unary_ops

    def bell(x):
        return tf.exp(-tf.square(x))

    case = check(rule, bell, portable=False)
    case.fires(f32[None], leaves=["_UnaryOpsComposition"])
    check(rule, bell).holds_back(f32[4])
    check(rule, lambda x: -tf.square(x), portable=False).holds_back(i32[4])


def test_each_composable_op_treats_special_values_as_it_does_alone(check):
    def each(x):
        ops = sorted(unary._COMPOSABLE)
        names = ["features" if op in ("Elu", "Relu", "Relu6", "Selu") else "x" for op in ops]
        return [tf.sinh(getattr(tf.raw_ops, op)(**{name: x})) for op, name in zip(ops, names)]

    check(unary.compose_unary_ops, each, portable=False, alone=True).fires(f32[32])
