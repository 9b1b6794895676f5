import numpy as np
import pytest
import tensorflow as tf

from tests.rules.programs import Program
from tf_grappler_py import optimize_graph_def


def rows(values, indices):
    return tf.IndexedSlices(tf.constant(values), tf.constant(indices))


@pytest.mark.parametrize(
    ("start", "update", "goes"),
    [
        ([1, 2], lambda v: v.assign_add([0, 0]), True),
        ([1, 2], lambda v: v.assign_add([0, 1]), False),
        ([-0.0, 2.0], lambda v: v.assign_sub([0.0, 0.0]), True),
        ([-0.0, 2.0], lambda v: v.assign_add([0.0, 0.0]), False),
        ([-0.0, 2.0], lambda v: v.scatter_mul(rows([1.0], [1])), True),
        ([-0.0, 2.0], lambda v: v.scatter_mul(rows([1.0], [2])), False),
    ],
)
def test_only_updates_that_change_nothing_go(start, update, goes):
    variable = tf.Variable(start)
    program = Program.trace(lambda: update(variable) * 2, [])
    graph_def, _ = optimize_graph_def(program.graph_def, program.fetches + program.effects)
    assert any(node.op.startswith(("Assign", "ResourceScatter")) for node in graph_def.node) != goes
    with program.running() as before, program.changed(graph_def=graph_def).running() as after:
        expected, actual = before([]), after([])
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        assert np.stack(actual).tobytes() == np.stack(expected).tobytes()
