import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import noise

pytestmark = pytest.mark.skipif(bool(tf.config.list_logical_devices("GPU")), reason="applies on CPUs")
IMAGES = noise(4, 64, 64, 4)
ROWS = noise(4, 512, 16)


def widen(x):
    return tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 4, 32), 1, "SAME") + noise(32))


def network(x, between=tf.identity):
    x = tf.pad(widen(x), [[0, 0], [1, 2], [2, 1], [0, 0]])
    x = tf.tanh(tf.nn.depthwise_conv2d(between(x), noise(3, 3, 32, 1), [1] * 4, "VALID"))
    x = tf.nn.conv2d(x, noise(1, 1, 32, 32), 1, "SAME") + noise(32, seed=1) + x
    x = tf.concat([x, tf.sin(x)], -1)
    return tf.reduce_mean(tf.nn.max_pool2d(x, 2, 2, "SAME"), [1, 2])


def attention(x):
    keys = tf.sin(x) @ noise(16, 16)
    weights = tf.nn.softmax(tf.matmul(x, keys, transpose_b=True) + noise(512, 512))
    return tf.reduce_sum(weights @ x, 1)


def halvings(function, x, **options):
    fast = grappler.optimize(function, **options)
    for actual, expected in zip(tf.nest.flatten(fast(x)), tf.nest.flatten(function(x))):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.nanmax(np.abs(expected)))
    assert not [each.error for each in fast.report.passes if each.error]
    return fast.report.rules.get("halve_batch", 0)


@pytest.mark.parametrize(("function", "x"), [(network, IMAGES), (attention, ROWS)])
def test_a_large_batch_is_halved(function, x):
    assert halvings(function, x) == 1


def test_a_half_of_one_sample_keeps_its_axis():
    assert halvings(lambda x: network(x, lambda y: tf.squeeze(tf.sin(y[..., None]))), noise(2, 128, 64, 4)) == 1


def test_a_very_large_batch_is_halved_again():
    assert halvings(network, noise(24, 128, 128, 4)) >= 3


@pytest.mark.parametrize(
    "mixing",
    [
        lambda x: x - tf.reduce_mean(x, 0),
        lambda x: x * x[:1],
        lambda x: x + x[::-1],
        lambda x: tf.concat([x, tf.sin(x)], 0),
        lambda x: tf.pad(x, [[2, 0], [0, 0], [0, 0], [0, 0]]),
        lambda x: tf.reshape(tf.transpose(x, [1, 0, 2, 3]), x.shape),
        lambda x: tf.reshape(tf.sin(tf.reshape(x, [2, -1])), x.shape),
        lambda x: tf.compat.v1.nn.fused_batch_norm(x, noise(32), noise(32))[0],
        lambda x: x + noise(4, 1, 1, 32),
    ],
)
def test_what_mixes_samples_sees_them_all(mixing):
    assert halvings(lambda x: network(x, mixing), IMAGES) >= 1


def test_what_leaves_the_halves_is_whole_and_what_they_wait_for_runs():
    def checked(x):
        with tf.control_dependencies([tf.debugging.assert_less(x[0, 0, 0, 0], 100.0)]):
            return network(x), tf.reduce_max(widen(x), [1, 2])

    assert halvings(checked, IMAGES) == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        grappler.optimize(checked)(IMAGES + 200)


@pytest.mark.parametrize(
    ("function", "x", "options"),
    [
        (network, noise(5, 64, 64, 4), {}),
        (network, noise(4, 8, 8, 4), {}),
        (widen, IMAGES, {}),
        (network, IMAGES, {"portable": True}),
    ],
)
def test_other_batches_stay_whole(function, x, options):
    assert halvings(function, x, **options) == 0
