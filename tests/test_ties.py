import numpy as np
import pytest
import tensorflow as tf

from tf_grappler_py import Item
from tf_grappler_py.analysis.randomness import random_values
from tf_grappler_py.ir.decode import find_value
from tf_grappler_py.ties import differs_at_ties

v1 = tf.compat.v1
SCORES = np.array([[1.0, 1.00001, 0.0], [0.2, 0.0, 0.9]], np.float32)


@pytest.mark.parametrize(
    ("fn", "actual", "verdict"),
    [
        (lambda x: tf.argmax(x, 1), [0, 2], True),
        (lambda x: tf.argmax(x, 1), [1, 0], False),
        (lambda x: tf.argmax(x, 1), [3, 2], False),
        (lambda x: tf.cast(tf.argmin(-tf.transpose(x), 0), tf.int32)[:, None] * 1, [[0], [2]], None),
        (lambda x: tf.math.top_k(x, 2).indices, [[0, 1], [2, 0]], True),
        (lambda x: tf.math.top_k(x, 2).indices, [[1, 0], [0, 2]], False),
        (lambda x: x > 1.0, [[True, True, False], [False] * 3], True),
        (lambda x: x > 1.0, [[False, True, False], [True] * 3], False),
        (lambda x: tf.gather([7, 8, 9], tf.argmax(x, 1)), [7, 9], None),
        (lambda x: tf.gather([7, 8, 9], tf.argmin(x, 1)), [7, 9], False),
        (lambda x: tf.shape(x), [2, 4], False),
    ],
)
def test_an_index_may_differ_only_at_a_tie(fn, actual, verdict):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        output = fn(tf.constant(SCORES))
        value = find_value(Item(graph.as_graph_def()).load()[0], output.name)

        def probe(values):
            return session.run([each.name for each in values])

        assert differs_at_ties(value, probe, session.run(output), np.array(actual), 2e-4) is verdict


def test_draws_are_followed_through_calls_loops_branches_and_variables():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [])
        noisy, clean = (tf.Variable(0.0) for _ in range(2))

        @tf.function
        def inner(x):
            noisy.assign_add(tf.random.normal([]) * clean)
            return tf.random.uniform([]), x + clean

        drawn, plain = inner(x)
        _, counted, late, steady = tf.while_loop(
            lambda i, *_: i < 3, lambda i, a, b, c: (i + 1, a + drawn, a, c * 2), (0, x, x, x)
        )
        random = [drawn, counted, late, noisy + 0, tf.cond(drawn > 0.5, lambda: x, lambda: -x)]
        random.append(tf.while_loop(lambda i: i < drawn, lambda i: [i + 1], [x])[0])
        repeatable = [plain, steady, clean + 0, tf.random.uniform([], seed=1)]
    decoded, shapes = Item(graph.as_graph_def()).load()
    found = {
        value.name
        for value in random_values(decoded, shapes.library)
        if decoded.nodes.get(value.node.name) is value.node
    }
    assert [each.name in found for each in random + repeatable] == [True] * len(random) + [False] * len(repeatable)
