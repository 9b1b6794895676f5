import tensorflow as tf

from tests.rules.harness import c64, f32
from tf_grappler_py.rules.algebra import adjoints


def test_fold_conjugate_into_transpose(check):
    rule = adjoints.fold_conjugate_into_transpose
    check(rule, lambda z: tf.math.conj(tf.transpose(z))).fires(c64[2, 3], leaves=["ConjugateTranspose"])
    check(rule, lambda z: tf.transpose(tf.math.conj(z), conjugate=True)).fires(c64[2, 3], leaves=["Transpose"])


def test_fold_transpose_into_matmul(check):
    rule = adjoints.fold_transpose_into_matmul
    case = check(rule, lambda x, y: tf.linalg.matrix_transpose(x) @ tf.linalg.matrix_transpose(y))
    case.fires(f32[3, None], f32[4, 3], leaves=["MatMul"])
    case.fires(f32[2, 3, 5], f32[2, 4, 3], leaves=["BatchMatMulV2"])
    z = tf.complex(tf.reshape(tf.range(8.0), [2, 2, 2]), 1.0).numpy()
    case.fires(z[0], z[1], leaves=["MatMul"])
    case.holds_back(z, z)
    adjoint = check(rule, lambda x, y: tf.linalg.adjoint(x) @ y)
    adjoint.fires(z, z, leaves=["BatchMatMulV2"])
    adjoint.holds_back(z[0], z[1])
    check(rule, lambda x, y: tf.transpose(x, [1, 0, 2]) @ y).holds_back(f32[2, 2, 2], f32[2, 2, 2])
