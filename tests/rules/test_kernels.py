import tensorflow as tf

from tests.devices import needs_onednn, needs_plain_kernels
from tests.rules.harness import f32, i32, string
from tests.rules.test_fusion import CPU
from tests.runtime.support import noise
from tf_grappler_py.rules.kernels import (
    pointwise_as_matmul,
    stride_by_gather,
    transpose_by_einsum,
    transpose_constant_weights,
)


@needs_onednn
def test_transpose_by_einsum(check):
    heads = check(transpose_by_einsum, lambda x: tf.transpose(x, [0, 2, 1, 3]), **CPU)
    heads.fires(f32[None, 3, 2, 16], leaves=["Einsum"])
    heads.fires(f32[2, 3, 4, 2], leaves=["Einsum"])
    heads.holds_back(f32[None, 3, 2, 2])
    heads.holds_back(i32[2, 3, 4, 16])
    check(transpose_by_einsum, tf.transpose, **CPU).holds_back(f32[256, 256])
    check(transpose_by_einsum, tf.transpose).holds_back(f32[4, 4])


def test_stride_by_gather(check):
    case = check(stride_by_gather, lambda x: x[:, 1::2, ::3], **CPU)
    case.fires(f32[2, 16, 16, 64], leaves=["Reshape", "GatherV2"])
    case.fires(string[2, 16, 16, 64], leaves=["Reshape", "GatherV2"])
    case.holds_back(f32[None, 16, 16, 64])
    check(stride_by_gather, lambda x: x[1, ::2, None], **CPU).fires(f32[2, 128, 64])
    check(stride_by_gather, lambda x: x[::2, ::2], **CPU).holds_back(f32[128, 128])
    check(stride_by_gather, lambda x: x[::-2], **CPU).holds_back(f32[128, 128])


@needs_onednn
def test_pointwise_as_matmul(check):
    def case(stride=1, channels=16):
        return check(pointwise_as_matmul, lambda x: tf.nn.conv2d(x, noise(1, 1, channels, 4), stride, "SAME"), **CPU)

    case().fires(f32[1, 2, 3, 16], leaves=["Reshape", "MatMul", "Reshape"])
    case().holds_back(f32[1, 8, 8, 16])
    case().holds_back(f32[None, 2, 3, 16])
    case(channels=8).holds_back(f32[1, 2, 2, 16])  # In groups.


@needs_plain_kernels
def test_plain_kernels_transpose_constant_weights(check):
    def product(x, weights=None):
        return tf.matmul(x, noise(5, 3) if weights is None else weights, transpose_b=True)

    case = check(transpose_constant_weights, product, **CPU)
    case.fires(f32[None, 3], leaves=["MatMul"])
    case.holds_back(f32[2, 3], f32[5, 3])
    check(transpose_constant_weights, lambda x: product(x) + product(tf.sin(x)), **CPU).holds_back(f32[2, 3])
    check(transpose_constant_weights, product).holds_back(f32[2, 3])
