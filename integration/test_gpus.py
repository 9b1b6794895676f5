"""Graphs for GPUs: checked against the kernel registry everywhere, and run where there is a GPU."""

import numpy as np
import pytest
import tensorflow as tf

from integration.gpu_kernels import ops_without_a_gpu_kernel, survey
from tests.devices import needs_gpu, normal
from tests.shared import needs_shared, shared_module
from tf_grappler_py import optimize
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.runtime.builtin_off import builtin_grappler_off

needs_gpu_kernels = pytest.mark.skipif(not tf.test.is_built_with_gpu_support(), reason="needs a build for GPUs")


@needs_shared
@needs_gpu_kernels
@pytest.mark.parametrize("name", ["tabular", "hamiltonian", "option_prices"])
def test_every_op_for_a_described_gpu_has_a_gpu_kernel(name):
    assert [(label, faults) for label, _, _, faults in survey(name) if faults] == []


@needs_gpu_kernels
def test_the_survey_finds_an_op_that_only_a_cpu_has():
    _, missing = ops_without_a_gpu_kernel(tf.function(lambda: tf.as_string(1.0)).get_concrete_function())
    assert ("AsString", "float32") in missing


@pytest.fixture(autouse=True)
def full_precision():
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(before)


def assert_agrees(fn, *args, tolerance=2e-4, **options):
    with builtin_grappler_off():
        expected = tf.function(fn)(*args)
    function = optimize(fn, **options)
    for actual, wanted in zip(tf.nest.flatten(function(*args)), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    return function.report


@needs_gpu
@needs_shared
@pytest.mark.parametrize("name", ["mobilenet_v2", "encoder", "lstm", "ranker", "hamiltonian"])
@pytest.mark.parametrize("freeze", [False, True])
def test_workloads_agree_on_a_gpu(name, freeze):
    workload = shared_module("yardstick/workloads.py").build(name)
    assert_agrees(workload.fn, *workload.args, freeze=freeze)


@needs_gpu
def test_fused_kernels_and_pinning_agree_on_a_gpu():
    def network(x):
        vector = tf.constant(np.abs(normal(8)) + 0.5)
        y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, normal(3, 3, 8, 8), 1, "SAME"), vector))
        z = tf.compat.v1.nn.fused_batch_norm(y, *[vector] * 4, is_training=False)[0]
        rows = tf.reshape(tf.nn.relu(z + y), [tf.reduce_prod(tf.shape(x)[:3]), 8])
        return tf.nn.relu(rows @ normal(8, 8) + vector)

    config = RewriterConfig(pin_to_host_optimization="ON")
    report = assert_agrees(network, tf.constant(normal(2, 6, 6, 8)), fast_math=True, config=config)
    assert {"fuse_relu_on_gpu", "fuse_bias_on_gpu"} <= report.rules.keys()


@needs_gpu
def test_a_fused_batch_norm_trains_on_a_gpu(monkeypatch):
    monkeypatch.setenv("TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT", "1")

    def gradients(x, side):
        y = tf.compat.v1.nn.fused_batch_norm(x, normal(8), normal(8))[0]
        return tf.gradients(tf.square(tf.nn.relu(y + side)), [x, side])

    x = tf.constant(normal(2, 6, 6, 8, dtype=np.float16))
    report = assert_agrees(gradients, x, x[::-1], tolerance=2e-2, fast_math=True)
    assert "fuse_batch_norm_activation_gradient" in report.rules
