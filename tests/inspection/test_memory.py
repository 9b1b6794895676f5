import numpy as np
import pytest
import tensorflow as tf

from tf_grappler_py import GraphMemory, OptionError
from tf_grappler_py.analysis.memory import Buffer, peak_of

v1 = tf.compat.v1
CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))
X = np.ones((256, 256), np.float32)
SIZE = X.nbytes


def traced(function, shape=X.shape):
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))


def test_what_is_released_at_a_moment_is_not_alive_with_what_is_allocated_then():
    a, b, c = Buffer("a", 0, 10, 0, 2), Buffer("b", 0, 20, 2, 4), Buffer("c", 0, 5, 1, 3)
    assert peak_of([a, b, c]) == (25, (b, c))


@pytest.mark.parametrize(
    ("function", "tensors"),
    [
        (lambda x: tf.reshape(x, [-1]), 0),
        (lambda x: tf.exp(tf.tanh(tf.sin(x))), 1),
        (lambda x: tf.cumsum(tf.cumsum(tf.cumsum(x))), 2),
        (lambda x: tf.concat([tf.sin(x), tf.cos(x)], 0), 4),
        (lambda x: tf.function(lambda y: tf.reduce_max(tf.cumsum(tf.cumsum(y))))(x), 2),
        (lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.cumsum(y)), (0, x))[1], 2),
    ],
    ids=["view", "in_place", "chain", "concat", "call", "loop"],
)
def test_the_simulation_agrees_with_a_run(function, tensors):
    memory = GraphMemory(traced(function), feeds=[X])
    for infer in (memory.infer_statically, memory.infer_dynamically):
        assert infer().worst_case == pytest.approx((tensors + 1) * SIZE, rel=0.02)
        assert memory.peak().working_bytes == pytest.approx(tensors * SIZE, rel=0.02)


def test_the_tensors_at_the_peak_are_listed():
    memory = GraphMemory(traced(lambda x: tf.tile(tf.sin(x, name="sine"), [1, 3], name="wide")), feeds=[X])
    for infer in (memory.infer_statically, memory.infer_dynamically):
        wide, *rest = infer().peak("CPU:0").live
        assert (wide.node, wide.output, wide.bytes) == ("wide", 0, 3 * SIZE)
        sine = next(each for each in rest if each.node == "sine")
        assert sine.allocated <= wide.allocated < sine.released
        assert "wide:0" in str(memory)


def test_a_control_edge_keeps_nothing_alive():
    def ordered(x):
        with tf.control_dependencies([first := tf.cumsum(x)]):
            second = tf.cumsum(x, 1)
        with tf.control_dependencies([first]):
            return tf.sin(second)

    assert GraphMemory(traced(ordered)).infer_statically().peak().working_bytes == SIZE


def test_variables_count_once_and_a_run_leaves_them_alone():
    weights = tf.Variable(X)
    memory = GraphMemory(traced(lambda x: weights.assign_add(x) * weights.read_value()[0, 0]), feeds=[X])
    assert sum(each.bytes for each in memory.infer_dynamically().peak().live if each.resident) // SIZE == 2
    assert weights[0, 0] == 1


def test_a_size_that_is_not_known():
    function = traced(tf.sin, (None, 256))
    memory = GraphMemory(function)
    assert memory.worst_case == memory.infer_statically().worst_case == memory.peak().peak_bytes == -1
    assert "x:0" in str(memory)
    assert GraphMemory(function, feeds=[X]).infer_statically().worst_case == 2 * SIZE
    with pytest.raises(OptionError, match="none for x:0"):
        memory.infer_dynamically()


@pytest.mark.parametrize(("swapped", "tensors"), [((), 3), ((1,), 2)])
def test_described_devices_and_swapped_inputs(swapped, tensors):
    with tf.Graph().as_default() as graph:
        with tf.device("CPU:0"):
            x = v1.placeholder(tf.float32, X.shape)
        early = tf.sin(x)
        y = tf.cumsum(tf.cumsum(early)) - early
        y.op._set_attr("_swap_to_host", v1.AttrValue(list=v1.AttrValue.ListValue(i=swapped)))
        tf.tile(y, [9, 9], name="not_fetched")
    memory = GraphMemory(graph, [y]).infer_statically([CPU, GPU])
    assert (memory.peak(CPU).peak_bytes, memory.peak("GPU:0").working_bytes) == (SIZE, tensors * SIZE)
    assert memory.peak("GPU:1").peak_bytes == -1
