"""The rules of the package on one graph, as a gradient makes it."""

import collections

import numpy as np
import tensorflow as tf

from tests.rules.harness import f32
from tests.rules.programs import Program
from tf_grappler_py import optimize_graph_def


def option_price(spot, strike, years, vol):
    def cdf(z):
        return 0.5 * (1.0 + tf.math.erf(z / tf.sqrt(2.0)))

    spread = vol * tf.sqrt(years)
    d = (tf.math.log(spot / strike) + (0.03 + vol**2 / 2) * years) / spread
    price = spot * cdf(d) - strike * tf.exp(-0.03 * years) * cdf(d - spread)
    return [price, *tf.gradients(price, [spot, vol])]


PROGRAM = Program.trace(option_price, [f32[100]] * 4)


def optimized(program, **options):
    graph_def, report = optimize_graph_def(program.graph_def, program.fetches, **options)
    assert not any(run.error for run in report.passes)
    return program.changed(graph_def=graph_def), report.rules


def test_a_gradient_loses_its_powers_and_negations_and_keeps_its_values():
    fast, _ = optimized(PROGRAM)
    ops = collections.Counter(node.op for node in fast.graph_def.node)
    assert (ops["Pow"], ops["Reciprocal"], ops["Neg"]) == (0, 0, 2)  # The two of exp(-z ** 2).
    arguments = np.random.default_rng(0).uniform([50, 50, 0.1, 0.1], [150, 150, 3, 0.5], (100, 4)).T
    with PROGRAM.running() as before, fast.running() as after:
        np.testing.assert_allclose(after(arguments), before(arguments), atol=2e-4)
    assert optimized(fast)[1] == {}


def test_each_rule_can_be_switched_off_alone():
    for name in optimized(PROGRAM)[1]:
        assert name not in optimized(PROGRAM, disable=name)[1]


def test_rewrites_grow_linearly_on_a_long_chain():
    def rewrites(length):
        def chain(x, y):
            for _ in range(length):
                x = -((x * 1.5 + 0.5) / 1.25) * y
            return x

        return sum(optimized(Program.trace(chain, [f32[4], f32[4]]))[1].values())

    assert 0 < rewrites(100) <= 11 * rewrites(10)
