import numpy as np
import tensorflow as tf

from tests.devices import CPU, VOLTA, assert_same, normal, only, optimized, trace

X = normal(50, 3)


def on_the_host(fn, devices=VOLTA):
    before = trace(fn, tf.TensorSpec([None, 3]))
    after = optimized(before, config=only("pin_to_host"), devices=devices)
    assert_same(before, after, X)
    return {node.name for node in after.graph_def.node if node.device.endswith("CPU:0")}


def scaled(x):
    count = tf.cast(tf.reduce_prod(tf.shape(x), name="size"), tf.float32, name="count")
    return tf.divide(tf.reduce_sum(x, name="total"), tf.sqrt(count, name="root"), name="result")


def test_arithmetic_on_shapes_moves_and_arithmetic_on_data_stays():
    moved = on_the_host(scaled)
    assert moved >= {"size", "count", "root"} and not moved & {"Shape", "total", "result"}


def test_a_constant_that_the_gpu_reads_stays_there():
    assert "factor" not in on_the_host(lambda x: x * tf.constant([1.0, 2.0, 3.0], name="factor"))


def test_large_results_and_random_draws_stay():
    def fn(x):
        noise = tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=1, seed2=1, name="noise")
        return x + noise, tf.fill([100], np.float32(1), name="large")

    assert not on_the_host(fn) & {"noise", "large"}


def test_nothing_moves_without_a_gpu():
    assert not on_the_host(scaled, [CPU])
