"""Trains under a strategy with and without the optimizer, and prints what came of each way as JSON.

    python integration/distributed_training.py                    # MirroredStrategy on two logical CPUs
    python integration/distributed_training.py INDEX PORT PORT    # one worker of MultiWorkerMirroredStrategy

Devices and clusters can only be set up in a new process, so test_distribution.py runs this.
"""

import json
import os
import re
import sys

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.text_format import MessageToString
from tensorflow.python.eager import context

import tf_grappler_py as grappler

STEPS, BATCH = 3, 8


def make_strategy(index=None, *ports):
    if index is None:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": int(index)}})
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=60)
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


class Training:
    def __init__(self, strategy):
        self.strategy = strategy
        random = np.random.default_rng(0)
        data = tuple(random.standard_normal((STEPS * BATCH, width), np.float32) for width in (4, 1))
        self.batches = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(data).batch(BATCH))
        self.mixing = random.standard_normal((4, 8192), np.float32)  # Large enough to be passed as an argument.
        with strategy.scope():
            self.layers = [keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)]
            for layer in self.layers:
                layer.build((None, 4))
                layer.kernel.assign(random.standard_normal(layer.kernel.shape))
            self.weights = [weight for layer in self.layers for weight in layer.weights]
            self.optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
            self.optimizer.build(self.weights)
            local = {"synchronization": tf.VariableSynchronization.ON_READ, "aggregation": tf.VariableAggregation.SUM}
            self.seen = tf.Variable(0.0, trainable=False, **local)

    def loss(self, x, y):
        x = (x @ self.mixing)[:, ::2048] * tf.sqrt(0.25)
        return tf.reduce_sum(tf.square(self.layers[1](self.layers[0](x)) - y)) / BATCH

    def gradients(self, batch):
        with tf.GradientTape() as tape:
            loss = self.loss(*batch)
        self.count(batch)
        return loss, tape.gradient(loss, self.weights)

    def count(self, batch):
        self.seen.assign_add(tf.cast(tf.shape(batch[0])[0], tf.float32))

    def apply(self, gradients):
        self.optimizer.apply(gradients, self.weights)

    def replica_step(self, batch):
        loss, gradients = self.gradients(batch)
        self.apply(gradients)
        return loss

    def step(self, batch):
        return self.total(self.strategy.run(self.replica_step, (batch,)))

    def total(self, losses):
        return self.strategy.reduce("SUM", losses, None)


def on_distributed_values(training, decorate):
    step = decorate(training.step)
    return step, [step(batch) for batch in training.batches]


def on_an_iterator(training, decorate):
    step, iterator = decorate(lambda batches: training.step(next(batches))), iter(training.batches)
    return step, [step(iterator) for _ in range(STEPS)]


def in_a_loop(training, decorate):
    def epoch(batches):
        loss = 0.0
        for _ in tf.range(STEPS):
            loss = training.step(next(batches))
        return loss

    step = decorate(epoch)
    return step, [step(iter(training.batches))]


def passed_to_run(training, decorate):
    step = decorate(training.replica_step)
    return step, [training.total(training.strategy.run(step, (batch,))) for batch in training.batches]


def nested_in_a_function(training, decorate):
    step = decorate(training.gradients)

    def replica_step(batch):
        loss, gradients = step(batch)
        training.apply(gradients)
        return loss

    outer = tf.function(lambda batch: training.total(training.strategy.run(replica_step, (batch,))))
    return step, [outer(batch) for batch in training.batches]


def under_a_tape(training, decorate):
    step = decorate(training.loss)

    def replica_step(batch):
        with tf.GradientTape() as tape:
            loss = step(*batch)
        training.count(batch)
        training.apply(tape.gradient(loss, training.weights))
        return loss

    outer = tf.function(lambda batch: training.total(training.strategy.run(replica_step, (batch,))))
    return step, [outer(batch) for batch in training.batches]


WAYS = (on_distributed_values, on_an_iterator, in_a_loop, passed_to_run, nested_in_a_function, under_a_tape)


def outcome(strategy, way, decorate):
    training = Training(strategy)
    step, losses = way(training, decorate)
    copies = [each for weight in training.weights for each in strategy.experimental_local_results(weight.value)]
    numbers = [losses[-1], *copies, training.seen.read_value()]
    return step, np.concatenate([np.ravel(each) for each in numbers]).tolist()


def optimized_functions():
    """Those that the runtime holds, apart from which worker this is and the serial numbers and digests in names."""
    runtime = context.context()
    texts = [
        MessageToString(runtime.get_function_def(name)) for name in runtime.list_function_names() if "_opt" in name
    ]
    return sorted(re.sub(r"task:\d+|_opt\w{16}x|_\d{3,}", "", text) for text in texts)


def main(*arguments):
    strategy = make_strategy(*arguments)
    results = {}
    _, expected = outcome(strategy, on_distributed_values, tf.function)  # All the ways train alike.
    for way in WAYS:
        step, actual = outcome(strategy, way, grappler.optimize)
        results[way.__name__] = {"expected": expected, "actual": actual, "report": step.report.to_dict()}
        results[way.__name__]["functions"] = optimized_functions()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
