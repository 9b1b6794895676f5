import numpy as np
import pytest
import tensorflow as tf

from tests.devices import CPU, VOLTA, count_ops, optimized, run, trace
from tf_grappler_py import optimize
from tf_grappler_py.options import RewriterConfig

X = np.float32([1, 2])


def implementation(fn, device):
    return tf.function(
        fn, autograph=False, experimental_attributes={"api_implements": "f", "api_preferred_device": device}
    )


def with_two_implementations(use):
    """They differ on purpose, so that the result shows which one ran."""
    plain, special = implementation(lambda x: tf.sin(x), "CPU"), implementation(lambda x: tf.exp(x * x) * x, "GPU")

    def fn(x):
        other = special.get_concrete_function(x)
        other.add_to_graph()
        other.add_gradient_functions_to_graph()
        return use(plain, tf.negative(-x))  # Smaller graphs are left alone.

    return trace(fn, X)


@pytest.mark.parametrize("use", [lambda f, x: f(x), lambda f, x: tf.function(lambda y: f(y) + 0, autograph=False)(x)])
def test_a_call_takes_the_implementation_for_its_device(use):
    program = with_two_implementations(use)
    for devices, expected in [([CPU], np.sin(X)), (VOLTA, np.exp(X * X) * X)]:
        after = optimized(program, devices=devices)
        assert not count_ops(after)["PartitionedCall"]
        np.testing.assert_allclose(run(after, X), [expected], rtol=1e-5)


def test_a_placed_call_ignores_the_gpu():
    def use(f, x):
        with tf.device("CPU:0"):
            return f(x)

    np.testing.assert_allclose(run(optimized(with_two_implementations(use), devices=VOLTA), X), [np.sin(X)], rtol=1e-5)


def test_forward_and_backward_functions_switch_together():
    def use(f, x):
        y = f(x)
        return y, *tf.gradients(y, x)

    value, gradient = run(optimized(with_two_implementations(use), devices=VOLTA), X)
    np.testing.assert_allclose(value, np.exp(X * X) * X, rtol=1e-5)
    np.testing.assert_allclose(gradient, np.exp(X * X) * (2 * X * X + 1), rtol=1e-5)


def test_a_portable_graph_leaves_the_choice_to_its_loader():
    after = optimized(with_two_implementations(lambda f, x: f(x))).graph_def
    offered = {function.attr["api_preferred_device"].s for function in after.library.function}
    assert offered == {b"CPU", b"GPU"} and "PartitionedCall" in [node.op for node in after.node]


def test_the_toggle_keeps_the_written_implementation():
    config = RewriterConfig(implementation_selector="OFF")
    after = optimized(with_two_implementations(lambda f, x: f(x)), devices=VOLTA, config=config)
    np.testing.assert_allclose(run(after, X), [np.sin(X)], rtol=1e-5)


@pytest.mark.parametrize(
    ("names", "devices", "expected"), [("CPU GPU", VOLTA, 2), ("CPU GPU", [CPU], 1), ("GPU", [CPU], 2)]
)
def test_device_index_picks_the_branch(names, devices, expected):
    def fn(x):
        index = tf.raw_ops.DeviceIndex(device_names=names.split())
        return tf.switch_case(index, [lambda: x + 1, lambda: x + 2])

    before = trace(fn, X)
    after = optimized(before, devices=devices)
    assert not count_ops(after)["DeviceIndex"] and count_ops(optimized(before))["DeviceIndex"]
    np.testing.assert_array_equal(run(after, X), [X + expected])


def test_a_decorated_function_finds_the_implementations_that_its_trace_registered():
    plain, special = implementation(lambda x: x + 1, "GPU"), implementation(lambda x: x + 2, "CPU")

    @optimize(devices=[CPU])
    def fn(x):
        special.get_concrete_function(x).add_to_graph()
        return plain(x) * 3

    np.testing.assert_array_equal(fn(tf.constant(X)), (X + 2) * 3)
