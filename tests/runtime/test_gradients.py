import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_same, noise, ops_in

X = tf.constant([[0.0, -1.0, 2.0], [0.5, 0.0, 2.0]])
WEIGHT = tf.Variable(noise(3))


@tf.custom_gradient
def clipped_gradient(x):
    return x * 1.0, lambda upstream: tf.clip_by_value(upstream, -0.5, 0.5)


def ties(x):
    return tf.maximum(x, 0.0) * WEIGHT * x + tf.nn.relu(x) ** 2 + tf.reduce_max(x) * tf.exp(1.0)


def stopped(x):
    return tf.stop_gradient(x * WEIGHT) * x * x * tf.exp(1.0)


def custom(x):
    return clipped_gradient(x * WEIGHT) * x * x * tf.exp(1.0)


def looped(x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y * WEIGHT) * tf.exp(1.0)), (0, x))[1]


def gradients(fn, weight=WEIGHT):
    with tf.GradientTape() as tape:
        tape.watch(X)
        y = fn(X)
    return y, tape.gradient(y, [X, weight])


def derivatives(fn, weight=WEIGHT):
    with tf.GradientTape() as tape:
        tape.watch(X)
        y, first = gradients(fn, weight)
    return y, first, tape.gradient(first[0], X)


FUNCTIONS = pytest.mark.parametrize("fn", [ties, stopped, custom, looped])


@FUNCTIONS
def test_under_a_tape(fn):
    assert_same(derivatives(grappler.optimize(fn)), derivatives(fn))


@pytest.mark.parametrize("fn", [ties, stopped, custom])
def test_forward_mode(fn):
    def tangent(fn):
        with tf.autodiff.ForwardAccumulator(X, noise(2, 3)) as accumulator:
            return accumulator.jvp(fn(X))

    assert_same(tangent(grappler.optimize(fn)), tangent(tf.function(fn)))


@FUNCTIONS
@pytest.mark.parametrize("outer", [tf.function, grappler.optimize])
def test_inside_another_function(fn, outer):
    inner = grappler.optimize(fn)
    assert_same(outer(lambda: derivatives(inner))(), derivatives(fn))


@FUNCTIONS
def test_after_saving(fn, tmp_path):
    module = tf.Module()
    module.weight = WEIGHT
    module.fn = grappler.optimize(tf.function(fn, input_signature=[tf.TensorSpec([None, 3])]))
    tf.saved_model.save(module, str(tmp_path), signatures=module.fn.get_concrete_function())
    loaded = tf.saved_model.load(str(tmp_path))
    # TensorFlow cannot differentiate a loaded loop over a variable twice.
    take = gradients if fn is looped else derivatives
    assert_same(take(loaded.fn, loaded.weight), take(fn))
    assert_same(loaded.signatures["serving_default"](x=X)["output_0"], fn(X))
    assert ("Exp" in ops_in(loaded.fn.concrete_functions[0])) == (fn is custom)


@pytest.mark.parametrize("fn", [ties, custom])
def test_frozen_variables_get_none(fn, tmp_path):
    module = tf.Module()
    module.fn = grappler.optimize(tf.function(fn, input_signature=[tf.TensorSpec([None, 3])]), freeze=True)
    y, (by_input, _), second = derivatives(fn)
    module.fn(X)
    tf.saved_model.save(module, str(tmp_path))
    before = WEIGHT.read_value()
    WEIGHT.assign(before + 1)
    try:
        for form in (module.fn, tf.function(lambda x: module.fn(x)), tf.saved_model.load(str(tmp_path)).fn):
            assert_same(derivatives(form), (y, [by_input, None], second))
    finally:
        WEIGHT.assign(before)


def test_a_saved_concrete_function_is_portable(tmp_path):
    kernel, bias = noise(1, 1, 8, 8), noise(8)
    function = grappler.optimize(lambda x: tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
    module, x = tf.Module(), noise(1, 4, 4, 8)
    module.fn = function.get_concrete_function(x)
    tf.saved_model.save(module, str(tmp_path))
    assert b"_Fused" not in (tmp_path / "saved_model.pb").read_bytes()
    assert_same(tf.saved_model.load(str(tmp_path)).fn(x), function(x))
