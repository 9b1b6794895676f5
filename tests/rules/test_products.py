import pytest
import tensorflow as tf

from tests.rules.harness import f32, i32
from tests.runtime.support import noise
from tf_grappler_py.rules.products import (
    einsum_as_batched_product,
    einsum_as_matmul,
    flatten_batched_product,
    flatten_summed_product,
    scale_before_product,
)


def test_flatten_batched_product(check):
    case = check(flatten_batched_product, lambda x, w: tf.matmul(x, w, transpose_b=True))
    case.fires(f32[None, 3, 4], f32[5, 4], leaves=["Reshape", "MatMul", "Reshape"])
    case.fires(f32[None, None, 4], f32[5, 4])
    case.holds_back(f32[2, 3, 4], f32[2, 5, 4])
    case.holds_back(f32[2, 3, None], f32[5, 4])
    check(flatten_batched_product, lambda x, w: tf.matmul(x, w, transpose_a=True)).holds_back(f32[2, 4, 4], f32[4, 4])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(None, 3, 4), (4, 2, 3)]),
        ("abcd,cde->abe", [(2, 3, 2, 3), (2, 3, 5)]),
        ("...c,dc->...d", [(None, None, 4), (5, 4)]),
        ("ca,cb->ba", [(3, 4), (3, 4)]),
        ("a,b->ab", [(3,), (2,)]),
    ],
)
def test_einsum_as_matmul(check, equation, shapes):
    case = check(einsum_as_matmul, lambda a, b: tf.einsum(equation, a, b))
    assert "Einsum" not in {node.op for node in case.fires(*(f32[shape] for shape in shapes)).node}


@pytest.mark.parametrize("equation", ["aa,ab->ab", "ab,bc->c", "ab,ab->a"])
def test_einsum_as_matmul_holds_back(check, equation):
    check(einsum_as_matmul, lambda a, b: tf.einsum(equation, a, b)).holds_back(f32[3, 3], f32[3, 3])


def test_einsum_as_batched_product(check):
    def case(equation):
        return check(
            einsum_as_batched_product,
            lambda a, b: tf.einsum(equation, a, b),
            portable=False,
            disable=["transpose_by_einsum"],
        )

    case("btnh,bsnh->bnts").fires(f32[2, 3, 2, 4], f32[2, 5, 2, 4], leaves=["Transpose", "Transpose", "BatchMatMulV2"])
    case("bnts,bsnh->btnh").fires(f32[2, 2, 3, 3], f32[2, 3, 2, 4])
    case("...ij,...jk->...ik").fires(f32[2, 3, 2, 4], f32[3, 4, 2])
    case("...ij,...jk->...ik").holds_back(f32[1, 2, 4], f32[3, 4, 2])
    case("bij,bjk->bik").holds_back(i32[3, 2, 4], i32[3, 4, 2])


def test_scale_before_product(check):
    def scores(factor):
        return check(scale_before_product, lambda q, k: tf.matmul(q, k, transpose_b=True) * factor)

    scores(0.3).fires(f32[2, 5, 2], f32[2, 5, 2])
    scores(0.3).holds_back(f32[2, 3, 4], f32[2, 3, 4])
    scores(1e20).holds_back(f32[2, 5, 2], f32[2, 5, 2])
    projected = check(scale_before_product, lambda x, k: (tf.reshape(x @ noise(3, 8), [2, 2, 4]) @ k) * 0.3)
    projected.fires(f32[2, 3], f32[2, 4, 2], leaves=["MatMul", "Reshape", "BatchMatMulV2"])


def test_flatten_summed_product(check):
    def summed(axis):
        return check(flatten_summed_product, lambda x, y: tf.reduce_sum(tf.matmul(x, y, transpose_a=True), axis))

    summed(0).fires(f32[2, 3, 4], f32[2, 3, 5], leaves=["Reshape", "Reshape", "MatMul"])
    summed(0).holds_back(f32[1, 3, 4], f32[2, 3, 5])
    summed(1).holds_back(f32[2, 3, 4], f32[2, 3, 5])


@pytest.mark.parametrize(
    "invert", [tf.math.reciprocal, lambda y: 3 / -tf.nn.selu(y), lambda y: tf.atan2(y, -1.0), lambda y: y**-3]
)
def test_a_product_keeps_its_kernel_where_the_sign_of_a_zero_shows(check, invert):
    def outer(x, y):
        return tf.einsum("a,b->ab", x, y)

    check(einsum_as_matmul, lambda x, y: invert(outer(x, y))).holds_back(f32[3], f32[2])
    check(einsum_as_matmul, lambda x, y: invert(outer(x, y) + 0.5)).fires(f32[3], f32[2])
