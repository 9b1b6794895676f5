import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from tests.devices import CPU, CPU_1, normal, session
from tf_grappler_py import Item, optimize_graph_def
from tf_grappler_py.options import RewriterConfig

v1 = tf.compat.v1
TWO_REPLICAS = RewriterConfig(auto_parallel={"enable": True, "num_replicas": 2})
ROWS, TARGETS, IDS = normal(24, 3), normal(24, 1), np.random.default_rng(0).integers(0, 5, 24)
STEPS = 3


class Increments:
    """An optimizer without ops of its own, as those of Keras 3 are."""

    def minimize(self, loss, global_step):
        weights = v1.trainable_variables()
        gradients = tf.tuple([tf.convert_to_tensor(each) for each in tf.gradients(loss, weights)])
        steps = [w.assign_sub(0.1 * gradient) for w, gradient in zip(weights, gradients)]
        return tf.group(*steps, global_step.assign_add(1))


def training(batch, optimizer, resource=True, between=tf.tanh):
    with tf.Graph().as_default() as graph:
        batches = tf.data.Dataset.from_tensor_slices((ROWS, TARGETS, IDS)).batch(batch, drop_remainder=True)
        iterator = v1.data.make_initializable_iterator(batches)
        x, y, ids = iterator.get_next()
        w, table = (v1.Variable(normal(*shape), use_resource=resource) for shape in ((3, 1), (5, 3)))
        count = v1.Variable(0, trainable=False, use_resource=resource)
        loss = tf.reduce_mean(tf.square(between((x + tf.gather(table, ids)) @ w) - y), name="loss")
        tf.group(optimizer().minimize(loss, global_step=count), name="train")
        tf.group(iterator.initializer, v1.global_variables_initializer(), name="start")
        state = [tf.identity(each).name for each in (w, table, count)]
    return Item(graph.as_graph_def(), ["loss:0", "train"], init_ops=["start"], keep_ops=state)


def train(graph_def, item):
    with session(graph_def, cpus=2) as running:
        running.run("start")
        losses = [running.run(item.fetches)[0] for _ in range(STEPS)]
        return losses, running.run(item.keep_ops)


def check_against_one_large_batch(optimizer, **kind):
    item, reference = training(4, optimizer, **kind), training(8, optimizer, **kind)
    graph_def, report = optimize_graph_def(item, config=TWO_REPLICAS, devices=[CPU, CPU_1])
    assert not [run.error for run in report.passes if run.error]
    assert {node.device for node in graph_def.node if "MatMul" in node.op} == {CPU, CPU_1}
    losses, state = train(graph_def, item)
    for actual, expected in zip(state, train(reference.graph_def, reference)[1], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert losses[0] == pytest.approx(train(item.graph_def, item)[0][0], rel=1e-5)


@pytest.mark.parametrize("resource", [True, False])
@pytest.mark.parametrize(
    "optimizer",
    [lambda: v1.train.GradientDescentOptimizer(0.1), lambda: v1.train.AdagradOptimizer(0.1), Increments],
    ids=["descent", "adagrad", "increments"],
)
def test_two_replicas_train_like_one_with_twice_the_batch(optimizer, resource):
    check_against_one_large_batch(optimizer, resource=resource)


@pytest.mark.parametrize("functional", [True, False])
def test_each_replica_has_its_own_loops(functional, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", functional)

    def between(y):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y)), [0, y])[1]

    check_against_one_large_batch(lambda: v1.train.MomentumOptimizer(0.1, 0.0), between=between)


def test_a_graph_that_trains_nothing_is_left_with_a_note():
    item = training(4, Increments)
    item.fetches = ["loss:0"]
    graph_def, report = optimize_graph_def(item, config=TWO_REPLICAS)
    assert "no fetch updates a variable" in report.notes[0]
    assert [node.op for node in graph_def.node].count("IteratorGetNext") == 1
