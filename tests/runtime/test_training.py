import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_no_pass_failed, noise, unoptimized
from tf_grappler_py.tf_internals import build_port


def train(wrap, make_optimizer):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(8, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.8),
            layers.Activation("tanh"),
            layers.Dropout(0.3),
            layers.Flatten(),
            layers.Dense(4),
        ]
    )
    optimizer = make_optimizer()
    optimizer.build(model.trainable_variables)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    function = wrap(step)
    for number in range(20):
        if number == 10:
            optimizer.learning_rate.assign(0.003)
        function(noise(8, 8, 8, 3, seed=number), noise(8, 4, seed=number))
    return function, [variable.numpy() for variable in (*model.variables, *optimizer.variables)]


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (lambda: keras.optimizers.SGD(0.01, momentum=0.9), {"freeze": True}),
        (lambda: keras.optimizers.AdamW(0.01), {}),
        (lambda: keras.optimizers.Adam(0.01), {"tune": True, "tune_seconds": 3}),
    ],
)
def test_twenty_steps_leave_every_variable_as_without_us(optimizer, options):
    function, actual = train(grappler.optimize(**options), optimizer)
    _, expected = train(unoptimized, optimizer)
    assert_no_pass_failed(function.report)
    assert any(value.dtype.kind in "iu" and value.shape == (2,) for value in expected)  # Dropout's seed state.
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-4 * np.abs(wanted).max() * (wanted.dtype.kind == "f"))
    if not options:
        assert function.report.rules["fuse_adam_update"] == 5
        assert "fuse_batch_norm_gradient" in function.report.rules or not build_port.IsMklEnabled()


def adam(g, w, m, v, rate=0.001, between=lambda: None):
    m.assign_add((g - m) * 0.1)
    v.assign_add((tf.square(g) - v) * rate)
    between()
    w.assign_sub(m * 0.01 / (tf.sqrt(v) + 1e-7))


@pytest.mark.parametrize(
    ("fires", "step"),
    [
        (True, adam),
        (False, lambda g, w, m, v: adam(g, w, m, v, rate=1e-6)),
        (False, lambda g, w, m, v: adam(g[0], w, m, v)),
        (False, lambda g, w, m, v: adam(g, w, m, v, between=lambda: m.assign(m * 0.5))),
        (False, lambda g, w, m, v: adam(g, w, m, v, between=lambda: w.assign_add(v))),
    ],
)
def test_fuse_adam_update(fires, step):
    def run(wrap):
        state = [tf.Variable(tf.abs(noise(3, seed=seed))) for seed in range(3)]
        function = wrap(lambda g: step(g, *state))
        function(noise(3, seed=9))
        return function, [variable.numpy() for variable in state]

    function, actual = run(grappler.optimize)
    np.testing.assert_allclose(actual, run(unoptimized)[1], rtol=2e-6)
    assert ("fuse_adam_update" in function.report.rules) == fires
