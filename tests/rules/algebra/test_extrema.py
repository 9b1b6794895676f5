import tensorflow as tf

from tests.rules.harness import f32, i8, i32, u8
from tf_grappler_py.rules.algebra import extrema


def test_reduce_before_monotonic(check):
    rule = extrema.reduce_before_monotonic
    case = check(rule, lambda x: tf.reduce_max(tf.exp(x), 1, keepdims=True))
    case.fires(f32[None, 3], leaves=["Exp", "Max"])
    case.holds_back(f32[2, None])
    negated = check(rule, lambda x: tf.reduce_max(-x, 0))
    negated.fires(f32[2, 8], leaves=["Min", "Neg"])
    negated.holds_back(i32[2, 8])
    check(rule, lambda x: 1 / tf.reduce_min(tf.math.rint(x))).holds_back([0.3, -0.3])
    check(rule, lambda x: tf.reduce_min(tf.math.rint(x), 1) + 1).fires(f32[4, 2], leaves=["AddV2", "Min", "Rint"])
    check(rule, lambda x: tf.reduce_max(tf.sqrt(x))).holds_back([-1.0, 4.0])
    check(rule, lambda x: tf.reduce_max(tf.sqrt(tf.abs(x)))).fires(f32[4], leaves=["Abs", "Max", "Sqrt"])


def test_each_function_that_is_defined_everywhere_moves(check):
    ops = [op for op, domain in extrema._MONOTONIC.items() if domain == extrema._ALL and op not in extrema._TIE_ZEROS]

    def each(x):
        names = ["features" if op in ("Elu", "Relu", "Relu6", "Selu", "Softplus") else "x" for op in ops]
        return [tf.reduce_min(getattr(tf.raw_ops, op)(**{name: x}), 1) for op, name in zip(ops, names)]

    check(extrema.reduce_before_monotonic, each).fires(f32[32, 2], leaves=[*ops, "Max", "Min"])


def test_pools_and_segments_need_finite_values_and_no_empty_segment(check):
    rule = extrema.reduce_before_monotonic
    pool = check(rule, lambda x: tf.nn.max_pool2d(tf.tanh(tf.cast(x, tf.float32)), 2, 2, "SAME"))
    pool.fires(i8[1, 3, 3, 2], leaves=["Cast", "MaxPool", "Tanh"])
    pool.holds_back(f32[1, 3, 3, 2])

    def segments(count):
        return lambda x: tf.math.unsorted_segment_max(tf.tanh(tf.cast(x, tf.float32)), [1, 0, 1], count)

    check(rule, segments(2)).fires(u8[3], leaves=["Cast", "Tanh", "UnsortedSegmentMax"])
    check(rule, segments(3), fast_math=True).holds_back(u8[3])


def test_index_before_monotonic(check):
    rule = extrema.index_before_monotonic
    case = check(rule, lambda x: (tf.argmax(-x, 1), tf.argmin(-x, 0, tf.int32)))
    case.fires(f32[16, 3], leaves=["ArgMax", "ArgMin"])
    case.holds_back(i32[4, 3])
    check(rule, lambda x: tf.argmax(tf.exp(x))).holds_back([100.0, 200.0])
    check(rule, lambda x: tf.argmax(tf.exp(x)), fast_math=True).fires(f32[5], leaves=["ArgMax"])
    check(rule, lambda x: tf.argmax(tf.nn.relu(x)), fast_math=True).holds_back([-2.0, -1.0])
