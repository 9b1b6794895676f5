import numpy as np
import pytest
import tensorflow as tf

from tests.rules.harness import f32
from tests.runtime.support import noise
from tf_grappler_py.rules.weights import fold_input_scale, fold_padding, fold_scale_and_shift

GAMMA, BETA, MEAN, VARIANCE = (tf.abs(noise(4, seed=seed)) + 0.5 for seed in range(4))


def conv(x, kernel=None, stride=1, padding="SAME"):
    return tf.nn.conv2d(x, noise(3, 3, 2, 4) if kernel is None else kernel, stride, padding)


def fused_norm(x, mean=MEAN, training=False):
    return tf.compat.v1.nn.fused_batch_norm(x, GAMMA, BETA, mean, VARIANCE, is_training=training)[0]


NORMS = [
    fused_norm,
    lambda y: tf.nn.batch_normalization(y, MEAN, VARIANCE, BETA, GAMMA, 1e-3),
    lambda y: (y - MEAN) / tf.sqrt(VARIANCE) * GAMMA + BETA,
    lambda y: 2.0 * tf.nn.bias_add(y, BETA),
]


@pytest.mark.parametrize("norm", NORMS)
def test_fold_scale_and_shift_in_each_spelling(check, norm):
    check(fold_scale_and_shift, lambda x: norm(conv(x))).fires(f32[2, 4, 4, 2], leaves=["Conv2D", "BiasAdd"])


def test_fold_scale_and_shift_into_each_kind_of_weights(check):
    def depthwise(x):
        return fused_norm(tf.nn.depthwise_conv2d(x, noise(3, 3, 2, 2), [1] * 4, "SAME"))

    def transposed(x):
        return fused_norm(tf.nn.conv2d_transpose(x, noise(2, 2, 4, 2), [1, 8, 8, 4], 2))

    check(fold_scale_and_shift, depthwise).fires(f32[1, 4, 4, 2], leaves=["DepthwiseConv2dNative", "BiasAdd"])
    check(fold_scale_and_shift, transposed).fires(f32[1, 4, 4, 2], leaves=["Conv2DBackpropInput", "BiasAdd"])
    check(fold_scale_and_shift, lambda x: tf.matmul(x, noise(4, 4), transpose_b=True) * GAMMA).fires(f32[None, 4])
    heads = check(fold_scale_and_shift, lambda x: tf.reshape(x @ noise(3, 4), [-1, 2, 2]) * noise(2, 2) + noise(2, 2))
    heads.fires(f32[5, 3], leaves=["MatMul", "BiasAdd", "Reshape"])


def test_fold_scale_and_shift_into_live_weights(check):
    kernel, variance = tf.Variable(noise(1, 1, 2, 4)), tf.Variable(VARIANCE)
    case = check(
        fold_scale_and_shift,
        lambda x: tf.nn.batch_normalization(conv(x, kernel), MEAN, variance, BETA, GAMMA, 1e-3),
        portable=False,
    )
    case.fires(f32[2, 4, 4, 2])
    case.holds_back(f32[1, 1, 1, 2])  # The weights outnumber the results.
    check(fold_scale_and_shift, lambda x: conv(x, kernel) * variance, portable=False).holds_back(f32[2, 4, 4, 2])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: fused_norm(conv(x), mean=MEAN * 1e6),
        lambda x: fused_norm(conv(x), training=True),
        lambda x: conv(x, noise(3, 3, 2, 4) * 1e20) * 1e25,
        lambda x: conv(x, noise(3, 3, 2, 4) * 1e-20) * 1e-25,
        lambda x: conv(x) * noise(4, 1),
        lambda x: GAMMA / conv(x),
        lambda x: tf.nn.bias_add(conv(x), BETA) + 1e-12,
        lambda x: tf.math.multiply_no_nan(conv(x), [0.0, 1.0, 2.0, 3.0]),
    ],
)
def test_fold_scale_and_shift_holds_back(check, fn):
    check(fold_scale_and_shift, fn, alone=True).holds_back(f32[1, 4, 4, 2])


def test_fold_input_scale(check):
    check(fold_input_scale, lambda x: conv(x * 0.3)).fires(f32[2, 4, 4, 2], leaves=["Conv2D"])
    check(fold_input_scale, lambda x: (GAMMA * x) @ noise(4, 3)).fires(f32[2, 4], leaves=["MatMul"])
    check(fold_input_scale, lambda x: conv(x * 1e25)).holds_back(f32[1, 4, 4, 2])
    check(fold_input_scale, lambda x: conv(x * noise(4, 1))).holds_back(f32[1, 4, 4, 2])
    gated = check(fold_input_scale, lambda x, gate: conv(x * tf.sigmoid(gate), noise(1, 1, 2, 4)))
    gated.fires(noise(1, 4, 4, 2).numpy(), f32[1, 1, 1, 2])
    gated.holds_back(f32[2, 4, 4, 2], f32[2, 1, 1, 2])


def test_fold_padding(check):
    def padded(before, after, stride, kernel=None, value=0):
        amounts = [[0, 0], [before, after], [before, after], [0, 0]]
        return check(fold_padding, lambda x: conv(tf.pad(x, amounts, constant_values=value), kernel, stride, "VALID"))

    padded(1, 1, 1).fires(f32[1, None, None, 2], leaves=["Conv2D"])
    padded(0, 1, 2).fires(f32[1, 4, 4, 2], leaves=["Conv2D"])
    padded(1, 1, 2).fires(f32[1, 5, 5, 2], leaves=["Conv2D"])
    padded(1, 1, 2).holds_back(f32[1, 4, 4, 2])
    padded(0, 3, 2).holds_back(f32[1, 4, 4, 2])
    padded(1, 1, 1, value=1).holds_back(f32[1, 4, 4, 2])
    padded(1, 1, 1, kernel=np.full((3, 3, 2, 4), np.inf, np.float32)).holds_back(f32[1, 4, 4, 2])
