"""Peak memory: how close the estimate comes to a real run, and what recomputation saves.

python -m integration.benchmarks.memory [--quick]
"""

import argparse
import gc
import statistics
import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tf_grappler_py as grappler
from tests.shared import shared_module
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.tf_internals import build_port

MB = 1e6
HEURISTICS = RewriterConfig(memory_optimization=RewriterConfig.RECOMPUTATION_HEURISTICS)
SMALL_CPU = grappler.Device("/job:localhost/replica:0/task:0/device:CPU:0", memory_bytes=1 << 20)


def measured(function, arguments, runs):
    """The median run, as the executor's order varies."""
    memory = grappler.GraphMemory(function, feeds=arguments)
    peaks = sorted((memory.infer_dynamically().peak() for _ in range(runs)), key=lambda usage: usage.peak_bytes)
    return peaks[runs // 2]


def estimates(runs):
    print("workload        estimated MB  measured MB   error   (without variables and inputs)")
    for name in ("train_cnn", "train_encoder"):
        workload = shared_module("yardstick/workloads.py").build(name)
        for label, wrap in (("traced", tf.function), ("optimized", grappler.optimize)):
            function = wrap(workload.fn).get_concrete_function(*workload.args)
            guess, real = (
                grappler.GraphMemory(function).infer_statically().peak(),
                measured(function, workload.args, runs),
            )
            error, working = guess.peak_bytes / real.peak_bytes - 1, guess.working_bytes / real.working_bytes - 1
            columns = f"{guess.peak_bytes / MB:14.1f}{real.peak_bytes / MB:13.1f}{error:+8.1%}"
            print(f"{name:14}{columns}   ({working:+.1%})  {label}")
            yield abs(error) <= 0.15


def deep_step(block, depth, shape):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(shape[1:]), *(layer for _ in range(depth) for layer in block())])

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - x))
        return tape.gradient(loss, model.trainable_variables)

    return gradients, tf.random.normal(shape)


def convolution_block():
    return [layers.Conv2D(16, 3, padding="same", use_bias=False), layers.BatchNormalization(), layers.ReLU()]


def gelu_block():
    return [layers.Dense(64, activation="gelu"), layers.LayerNormalization()]


def relu_block():
    return [layers.Dense(64, activation="relu", kernel_initializer="he_normal")]


def allocator_peak(function, x, runs):
    """What the allocator itself reports for an eager call. It keeps no figures without oneDNN."""
    peaks = []
    for _ in range(runs):
        gc.collect()
        tf.config.experimental.reset_memory_stats("CPU:0")
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        function(x)
        peaks.append(tf.config.experimental.get_memory_info("CPU:0")["peak"] - before)
    return statistics.median(peaks)


def savings(depth, runs):
    print(f"\n{depth} layers of     traced MB  optimized MB  recomputed MB   saved   (allocator)  gradients differ by")
    for block, shape, devices in (
        (convolution_block, (16, 32, 32, 16), None),
        (gelu_block, (4096, 64), None),
        (relu_block, (4096, 64), [SMALL_CPU]),
    ):
        step, x = deep_step(block, depth, shape)
        forms = [
            tf.function(step),
            grappler.optimize(step),
            grappler.optimize(step, config=HEURISTICS, devices=devices),
        ]
        peaks = [measured(form.get_concrete_function(x), [x], runs).peak_bytes for form in forms]
        difference = max(np.abs(a - b).max() / np.abs(a).max() for a, b in zip(forms[1](x), forms[2](x)))
        before, after = (allocator_peak(form, x, runs) if build_port.IsMklEnabled() else np.nan for form in forms[1:])
        saved = 1 - peaks[2] / min(peaks[:2])
        columns = "".join(f"{peak / MB:14.1f}" for peak in peaks)
        print(f"{block.__name__[:-6]:12}{columns}{saved:9.0%}   ({1 - after / before:9.0%})  {difference:.1e}")
        yield saved >= 0.3 and difference <= 2e-4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer layers and runs")
    parser.add_argument("--only", choices=["estimates", "savings"])
    arguments = parser.parse_args()
    depth, runs = (12, 1) if arguments.quick else (24, 3)
    checks = {"estimates": estimates(runs), "savings": savings(depth, runs)}
    return int(not all([met for name, check in checks.items() if arguments.only in (None, name) for met in check]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
