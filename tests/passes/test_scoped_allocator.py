import numpy as np
import pytest
import tensorflow as tf

from tests.devices import CPU, CPU_1, assert_same, count_ops, normal, optimized, session, trace
from tf_grappler_py import optimize_graph_def
from tf_grappler_py.options import RewriterConfig

SHAPES = [(3,), (2, 5), (), (4, 1)]
MERGING = RewriterConfig(scoped_allocator_optimization="ON")


def reduce_v1(x, key):
    fixed = {"group_size": 2, "group_key": 1, "merge_op": "Add", "final_op": "Id", "subdiv_offsets": [0]}
    return tf.raw_ops.CollectiveReduce(input=x, instance_key=key, timeout_seconds=20, **fixed)


def reduce_v2(x, key):
    fixed = {"group_size": 2, "group_key": 1, "merge_op": "Add", "final_op": "Id", "ordering_token": []}
    return tf.raw_ops.CollectiveReduceV2(input=x, instance_key=key, timeout_seconds=20, **fixed)


def merged_count(replica, config=MERGING):
    """Runs `replica(inputs, index)` on two devices, before and after, and counts the collectives of each."""
    feeds, fetches = {}, []
    with tf.Graph().as_default() as graph:
        for index, device in enumerate([CPU, CPU_1]):
            with tf.device(device):
                inputs = [tf.compat.v1.placeholder(tf.float32, shape) for shape in SHAPES]
                feeds |= {x.name: normal(*x.shape) + index for x in inputs}
                fetches += [result.name for result in replica(inputs, index)]
    graph_def, report = optimize_graph_def(graph, fetches, list(feeds), config=config)
    assert not [run.error for run in report.passes if run.error]
    with session(graph.as_graph_def(), cpus=2) as before, session(graph_def, cpus=2) as after:
        for expected, actual in zip(before.run(fetches, feeds), after.run(fetches, feeds), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return sum(node.op.startswith("Collective") for node in graph_def.node) / 2


@pytest.mark.parametrize("reduce", [reduce_v1, reduce_v2])
def test_many_collectives_become_one_with_the_same_sums(reduce):
    def replica(inputs, index):
        pairs = list(enumerate(inputs, start=1))
        return [reduce(x, key) for key, x in (pairs[::-1] if index else pairs)]

    assert merged_count(replica) == 1
    assert merged_count(replica, RewriterConfig(scoped_allocator_optimization="OFF")) == len(SHAPES)


def test_a_chain_of_control_edges_is_no_obstacle():
    def replica(inputs, index):
        results = []
        for key, x in enumerate(inputs, start=1):
            with tf.control_dependencies(results[-1:]):
                results.append(reduce_v1(x, key))
        return results

    assert merged_count(replica) == 1


def test_one_that_needs_the_result_of_another_comes_in_a_later_round():
    def replica(inputs, index):
        first = [reduce_v2(x, key) for key, x in enumerate(inputs, start=1)]
        return [reduce_v2(tf.sin(x), key) for key, x in enumerate(first, start=11)]

    assert merged_count(replica) == 2


def test_devices_that_would_merge_differently_merge_nothing():
    def replica(inputs, index):
        first = reduce_v2(inputs[0], 1)
        return [first, reduce_v2(inputs[1] + (tf.reduce_sum(first) if index else 1), 2)]

    assert merged_count(replica) == 2


def test_enable_op_names_other_ops():
    inputs = [normal(*shape) for shape in SHAPES]
    before = trace(lambda *xs: [tf.abs(x) for x in xs], *inputs)
    config = RewriterConfig(scoped_allocator_optimization="ON", scoped_allocator_opts={"enable_op": ["Abs"]})
    after = optimized(before, config=config)
    assert count_ops(after)["Abs"] == 1
    assert_same(before, after, *inputs, tolerance=0)
