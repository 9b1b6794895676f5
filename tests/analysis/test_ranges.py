import numpy as np
import pytest
import tensorflow as tf

from tests.rules.harness import f16, f32, i8
from tests.rules.inputs import samples
from tests.rules.programs import Program
from tf_grappler_py import EXACT, Item
from tf_grappler_py.analysis.ranges import bounds

ANY_TYPE = [tf.abs, tf.negative, tf.square, tf.nn.relu, tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum]
FLOATS = [tf.exp, tf.sqrt, tf.tanh, tf.sigmoid, tf.sin, tf.cos, tf.nn.relu6, tf.nn.softmax, tf.nn.softplus, tf.realdiv]
FLOATS += [tf.math.erf, tf.math.rsqrt, tf.math.reciprocal, tf.math.squared_difference]
FLOATS += [lambda x: tf.broadcast_to(tf.reduce_sum(x), [64]), lambda x: tf.broadcast_to(tf.reduce_mean(x), [64])]
FLOATS += [lambda x: tf.cast(tf.cast(x, tf.int8), x.dtype), lambda x: tf.cast(x > 0, x.dtype), lambda x: x**2]
PAIRS = {tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.realdiv, tf.math.squared_difference}


def bounds_of_results(program):
    graph, shapes = Item(program.graph_def, program.fetches, program.feeds).load()
    shapes.run(graph)
    return [bounds(graph.nodes[name.split(":")[0]].output) for name in program.fetches]


@pytest.mark.parametrize("spec", [f32, f16, i8], ids=lambda spec: spec.dtype.name)
def test_bounds_hold_for_random_expressions(spec):
    random = np.random.default_rng(0)
    ops = ANY_TYPE + FLOATS * spec.dtype.is_floating

    def expressions(x):
        numbers = [0, 1, -3, 100] + [-0.0, 1e-4, 6e4, np.inf] * spec.dtype.is_floating
        values = [x] * 8 + [tf.constant(number, x.dtype, [64]) for number in numbers]
        for op in random.choice(ops, 400):
            values.append(op(*(values[i] for i in random.integers(len(values), size=1 + (op in PAIRS)))))
        return values

    program = Program.trace(expressions, [spec[64]])
    claims = bounds_of_results(program)
    assert sum(claim.is_finite for claim in claims) > 40
    with program.running() as run:
        for arguments in samples([spec[64]], EXACT):
            for name, claim, result in zip(program.fetches, claims, run(arguments)):
                numbers = result[~np.isnan(result)].astype(np.float64)
                assert claim.may_be_nan or numbers.size == result.size, name
                assert ((claim.low <= numbers) & (numbers <= claim.high)).all(), name
                assert claim.may_be_negative_zero or not np.signbit(numbers[numbers == 0]).any(), name


def test_a_variance_with_an_epsilon_is_positive():
    program = Program.trace(lambda x: tf.reduce_mean(tf.square(x - 1), 1) + 1e-5, [f32[None, 4]])
    (claim,) = bounds_of_results(program)
    assert claim.low > 0 and claim.may_be_nan and not claim.may_be_negative_zero


def test_a_long_chain_does_not_exhaust_the_stack():
    def chain(x):
        for _ in range(500):
            x = -x
        return tf.abs(x)

    assert bounds_of_results(Program.trace(chain, [f32[2]]))[0].has_no_minus_sign


def test_a_normalized_tensor_is_bounded():
    def normalized(x, axis=-1):
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis, keepdims=True) + 1e-12)

    program = Program.trace(lambda x: [normalized(x), normalized(x, 0)], [f32[64, 4]])
    claim, along_another_axis = bounds_of_results(program)
    assert claim.magnitude < 4.1 and along_another_axis.magnitude == np.inf
    with program.running() as run:
        assert not any((np.abs(run(each)[0]) > claim.magnitude).any() for each in samples([f32[64, 4]], EXACT))
