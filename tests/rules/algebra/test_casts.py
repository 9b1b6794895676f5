import functools

import pytest
import tensorflow as tf

from tests.rules.harness import boolean, c64, f16, f32, f64, i8, i32, i64, u8
from tf_grappler_py.rules.algebra import casts


def through(*specs, convert=tf.cast):
    return lambda x: functools.reduce(convert, [spec.dtype for spec in specs], x)


def test_remove_redundant_cast(check):
    case = check(casts.remove_redundant_cast, lambda x: tf.raw_ops.Cast(x=x, DstT=tf.float32))
    case.fires(f32[3], leaves=[])
    case.holds_back(i32[3])


def test_merge_casts(check):
    case = check(casts.merge_casts, through(f32, f64))
    for spec in (f16, u8, boolean):
        case.fires(spec[8], leaves=["Cast"])
    check(casts.merge_casts, through(i64, i8)).fires(i32[8], leaves=["Cast"])
    check(casts.merge_casts, through(f64, f32)).fires(f32[8], leaves=[])


@pytest.mark.parametrize(
    "types", [(f64, f32, f64), (f32, i32, boolean), (i32, f32, i32), (i8, u8, i32), (i32, f64, i8)]
)
def test_lossy_casts_stay(check, types):
    check(casts.merge_casts, through(*types[1:])).holds_back(types[0][8])


def test_remove_redundant_bitcast(check):
    rule = casts.remove_redundant_bitcast
    check(rule, through(i32, convert=tf.bitcast)).fires(i32[2], leaves=[])
    case = check(rule, through(f32, u8, convert=tf.bitcast))
    case.fires(i32[2], leaves=["Bitcast"])
    case.holds_back(i64[2])


def test_move_data_in_narrower_type(check):
    rule = casts.move_data_in_narrower_type
    case = check(rule, lambda x: tf.reverse(tf.cast(x, tf.float32), [0]))
    graph_def = case.fires(u8[2, 3], leaves=["Cast", "ReverseV2"])
    assert [node.attr["T"].type for node in graph_def.node if node.op == "ReverseV2"] == [tf.uint8]
    case.holds_back(f64[2, 3])
    check(rule, lambda x: tf.math.real(tf.transpose(x))).fires(c64[2, 3], leaves=["Real", "Transpose"])
    check(rule, lambda x: tf.math.is_finite(tf.space_to_batch(x, [2], [[1, 0]]))).holds_back(f32[1, 3, 1])
