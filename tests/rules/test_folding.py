import pytest
import tensorflow as tf

from tests.rules.harness import f32, i32, i64
from tf_grappler_py import optimize_graph_def
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.rules.folding import fold_constants, fold_empty_tensor, materialize_fill


def test_folding_follows_the_kernels(check):
    def fn(x):
        wrapped = tf.constant(200, tf.uint8) + tf.constant(100, tf.uint8)
        return x + tf.constant(2**60 + 3, tf.int64) // 2, wrapped, tf.math.top_k([30, 10, 50], 2).indices

    check(fold_constants, fn).fires(i64[2], leaves=["AddV2"])


def test_known_sizes_fold_beside_unknown_ones(check):
    case = check(fold_constants, lambda x: tf.shape(x)[1] * tf.rank(x))
    case.fires(f32[None, 3], leaves=[])
    case.holds_back(f32[...])
    check(fold_constants, lambda x: tf.unstack(tf.shape(x))[1]).fires(f32[None, 3], leaves=[])


def test_a_constant_that_fails_still_fails(check):
    check(fold_constants, lambda x: x + tf.constant(1) // tf.constant(0)).holds_back(i32[2])


def test_a_folded_shape_keeps_the_error_of_its_tensor(check):
    def fn(x, index):
        return tf.raw_ops.Shape(input=tf.gather(x, index))

    check(fold_constants, fn).fires(f32[9], i32[1], leaves=["GatherV2"])


@pytest.mark.parametrize(("fn", "left"), [(tf.exp, []), (lambda x: tf.cumsum(x), ["Cumsum"])])
def test_large_results_are_folded_only_as_fills(fn, left):
    with tf.Graph().as_default() as graph:
        result = tf.identity(fn(tf.fill([1000, 1000], 2.0)))
    graph_def, _ = optimize_graph_def(graph, result)
    assert [node.op for node in graph_def.node if node.op not in ("Const", "Identity")] == left
    assert graph_def.ByteSize() < 1000


def test_materialize_fill(check):
    def fn(x):
        return tf.raw_ops.ZerosLike(x=x), tf.raw_ops.OnesLike(x=x > 0)

    case = check(materialize_fill, fn)
    case.fires(f32[2, 3], leaves=[])
    case.holds_back(f32[None, 3])
    config = RewriterConfig(experimental_disable_compressed_tensor_optimization=True)
    check(materialize_fill, fn, config=config).holds_back(f32[2, 3])


def test_fold_empty_tensor(check):
    case = check(fold_empty_tensor, lambda a, b: a @ b)
    case.fires(f32[0, 3], f32[3, 2], leaves=[])
    case.holds_back(f32[0, None], f32[3, 2])
    case.holds_back(f32[2, 0], f32[0, 2])
