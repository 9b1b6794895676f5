import numpy as np
import tensorflow as tf

from tests.rules.harness import f32, i32
from tf_grappler_py.rules.algebra import segments


def lookup(table, ids, axis=0):
    unique = tf.unique(ids)
    return tf.sparse.segment_mean(tf.gather(table, unique.y, axis=axis), unique.idx, [0, 0, 1, 1])


def test_simplify_embedding_lookup(check):
    rule = segments.simplify_embedding_lookup
    case = check(rule, lookup)
    case.fires(f32[5, 2], np.int64([4, 1, 4, 0]), leaves=["SparseSegmentMean"])
    check(rule, lambda table, ids: lookup(table, tf.abs(ids))).fires(f32[5, 2], i32[4])  # A bad id still raises.
    check(rule, lambda table, ids: lookup(table, ids, axis=1)).holds_back(f32[5, 5], [4, 1, 4, 0])
    case.holds_back(f32[5, None], np.int64([4, 1, 4, 0]))
    table = tf.Variable(tf.ones([5, 2]))
    check(rule, lambda ids: lookup(table, ids)).holds_back([4, 1, 4, 0])


def test_remove_cast_into_segment_reduction(check):
    rule = segments.remove_cast_into_segment_reduction

    def summed(dtype):
        return lambda x, i, ids: tf.sparse.segment_sum(x, tf.cast(i, dtype), tf.cast(ids, dtype))

    check(rule, summed(tf.int64)).fires(f32[3, 2], [2, 0], [0, 1], leaves=["SparseSegmentSum"])
    check(rule, summed(tf.int32)).holds_back(f32[3, 2], np.int64([2**32 + 1, 0]), np.int64([0, 1]))
