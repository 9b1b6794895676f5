import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.devices import needs_plain_kernels
from tests.rules.harness import f32
from tests.rules.test_fusion import CPU
from tests.runtime.support import noise
from tf_grappler_py.rules.convolution_gradients import filter_gradient_as_convolution, input_gradient_as_convolution

pytestmark = needs_plain_kernels
IMAGES = (8, 16, 18, 32)
WINDOWS = pytest.mark.parametrize(("window", "padding"), [((3, 3), "SAME"), ((2, 5), "SAME"), ((4, 3), "VALID")])


def result_of(window, padding, stride=1):
    return tf.nn.conv2d(tf.zeros(IMAGES), tf.zeros((*window, 32, 16)), stride, padding).shape


def of_filter(window, padding, stride=1):
    return lambda x, dy: tf.compat.v1.nn.conv2d_backprop_filter(
        x, (*window, 32, 16), dy, [1, stride, stride, 1], padding
    )


def of_input(padding, stride=1):
    return lambda weights, dy: tf.compat.v1.nn.conv2d_backprop_input(
        IMAGES, weights, dy, [1, stride, stride, 1], padding
    )


def whole_numbers(*shape):
    """Their long sums are exact in any order."""
    return np.round(noise(*shape).numpy() * 4)


@WINDOWS
def test_plain_kernels_take_a_filter_gradient_as_a_convolution(check, window, padding):
    case = check(filter_gradient_as_convolution, of_filter(window, padding), **CPU)
    x, dy = whole_numbers(*IMAGES), whole_numbers(*result_of(window, padding))
    case.fires(x, dy, leaves=["Transpose", "Transpose", "Conv2D", "Transpose"])
    x[0, 0, 0, 0], dy[1, -1, 0, 1] = np.nan, np.inf
    case.fires(x, dy)


@WINDOWS
def test_plain_kernels_take_an_input_gradient_as_a_convolution(check, window, padding):
    case = check(input_gradient_as_convolution, of_input(padding), **CPU)
    weights, dy = whole_numbers(*window, 32, 16), whole_numbers(*result_of(window, padding))
    dy[1, -1, 0, 1] = np.inf
    case.fires(weights, dy)


def test_plain_kernels_keep_an_infinite_weight_from_the_border():
    weights, dy = np.ones((3, 3, 32, 16), "float32"), tf.ones(result_of((3, 3), "SAME"))
    weights[0, 0, 0, 0] = np.inf
    fast = grappler.optimize(lambda *inputs: of_input("SAME")(*inputs) + 1)
    np.testing.assert_array_equal(fast(tf.constant(weights), dy), of_input("SAME")(weights, dy) + 1)
    assert fast.report.rules["input_gradient_as_convolution"]


@pytest.mark.parametrize(("window", "stride"), [((3, 3), 2), ((1, 1), 1)])
def test_plain_kernels_keep_other_gradients(check, window, stride):
    dy = whole_numbers(*result_of(window, "SAME", stride))
    check(filter_gradient_as_convolution, of_filter(window, "SAME", stride), **CPU).holds_back(f32[IMAGES], dy)
    check(input_gradient_as_convolution, of_input("SAME", stride), **CPU).holds_back(f32[(*window, 32, 16)], dy)
