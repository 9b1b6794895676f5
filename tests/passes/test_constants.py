import numpy as np
import pytest
import tensorflow as tf

from tests.rules.harness import f32
from tests.rules.programs import Program
from tf_grappler_py import optimize_graph_def


def optimized_ops(program, *arguments):
    """Checks that results and variables stay the same, bit for bit."""
    graph_def, report = optimize_graph_def(program.graph_def, program.fetches + program.effects, program.feeds)
    assert not any(run.error for run in report.passes)
    with program.running() as before, program.changed(graph_def=graph_def).running() as after:
        assert [x.tobytes() for x in after(arguments)] == [x.tobytes() for x in before(arguments)]
    return [node.op for node in graph_def.node]


@pytest.mark.parametrize(("spec", "stays"), [(f32[None, 2], False), (f32[2, None], True)])
def test_an_assertion_goes_once_it_is_proven(spec, stays):
    def fn(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.shape(x)[1] > 1, data=[x])]):
            return -x

    assert ("Assert" in optimized_ops(Program.trace(fn, [spec]), np.ones([2, 2]))) == stays


def test_a_single_row_needs_no_shuffle():
    program = Program.trace(lambda x: -tf.random.shuffle(x), [f32[1, 3]])
    assert "RandomShuffle" not in optimized_ops(program, [[1, 2, 3]])


def test_constants_fold_through_identity_n():
    def fn(x):
        y, two = tf.identity_n([x, tf.constant(2.0)])
        return y + tf.exp(two)

    assert "Exp" not in optimized_ops(Program.trace(fn, [f32[()]]), 1.0)


def test_constants_fold_through_enter_and_merge():
    with tf.Graph().as_default() as graph:
        x, two = tf.compat.v1.placeholder(tf.float32, []), tf.constant(2.0)
        dead = tf.raw_ops.Switch(data=x, pred=x > 0).output_false
        merged = tf.raw_ops.Merge(inputs=[dead, two])
        entered, y = (tf.raw_ops.Enter(data=each, frame_name="f", is_constant=each is two) for each in (two, x))
        result = tf.raw_ops.Exit(data=y + tf.exp(entered)) + tf.sin(merged.output)
    ops = optimized_ops(Program(graph.as_graph_def(), [x.name], [result.name], [], {}), 1.0)
    assert not {"Exp", "Sin"} & set(ops)
