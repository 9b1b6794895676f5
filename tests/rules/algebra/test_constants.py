import numpy as np
import pytest
import tensorflow as tf

from tests.rules.harness import f16, f32, i8, i32, u8
from tf_grappler_py.rules.algebra import constants


def test_divide_by_constant(check):
    rule = constants.divide_by_constant
    case = check(rule, lambda x: x / [3.0, -7.0])
    case.fires(f32[None, 2], leaves=["Mul"])
    case.holds_back(f16[4, 2])
    check(rule, lambda x: tf.floor(x / 4)).fires(f16[8], leaves=["Floor", "Mul"])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x / 3e38,
        lambda x: x / [0.0, 2.0],
        lambda x: tf.cast(x / 41, tf.int32),
        lambda x: tf.sqrt(1 - x / 41),
        lambda x: x // 3.0,
    ],
)
def test_division_stays(check, fn):
    check(constants.divide_by_constant, fn).holds_back([41.0, 82.0])


def test_merge_scales(check):
    rule = constants.merge_scales
    case = check(rule, lambda x: 3 * (x * [100, 0]))
    case.fires(f32[None, 2], leaves=["Mul"])
    case.fires(i8[4, 2], leaves=["Mul"])
    check(rule, lambda x: x * 1e25 * 1e20).holds_back([1e-30])
    check(rule, lambda x: x * [[2.0], [3.0]] * [4.0, 5.0]).holds_back(f32[2, 2])


def test_merge_shifts(check):
    rule = constants.merge_shifts
    case = check(rule, lambda x: 7 - (x - 2) + 200)
    case.fires(f32[8], leaves=["Sub"])
    case.fires(u8[8], leaves=["Sub"])
    bias = check(rule, lambda x: tf.nn.bias_add(x, [1.0, 2.0]) - 0.5)
    bias.fires(f32[None, 2], leaves=["BiasAdd"])
    bias.holds_back(f32[2, None])
    check(rule, lambda x: tf.nn.bias_add(x, [1.0, 2.0], "NCHW") + [3.0, 5.0]).holds_back(f32[1, 2, 2, 2])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (1 - x) + 1e-12,
        lambda x: (1 - x) + [1e-12, 1.0],
        lambda x: (x + 12582912.0) - 12582912.0,
        lambda x: (x + 3e38) + 3e38,
    ],
)
def test_shifts_that_swamp_cancel_or_overflow_stay_apart(check, fn):
    check(constants.merge_shifts, fn).holds_back([1.0, 0.25])


def test_merge_shifts_around_scale(check):
    rule = constants.merge_shifts_around_scale
    case = check(rule, lambda x: 5 - (3 - x) * [2, -4])
    case.fires(f32[4, 2], leaves=["AddV2", "Mul"])
    case.fires(i32[4, 2], leaves=["AddV2", "Mul"])
    for offset in (0.0, 0.5):
        check(rule, lambda x, offset=offset: (x - 1e6) * 0.3 + offset).holds_back([1e6 + 1])


def test_merge_scales_around_shift(check):
    rule = constants.merge_scales_around_shift
    check(rule, lambda x: (1 - x / 255) * [2.0, -3.0]).fires(f32[4, 2], leaves=["AddV2", "Mul"])
    check(rule, lambda x: (x * 2 - 1e6) * 0.3).holds_back([500000.5])
    check(rule, lambda x: (x * 1e25 + 1) * 1e20).holds_back([1e-30])


def test_move_scale_into_factor(check):
    rule = constants.move_scale_into_factor
    check(rule, lambda x, y: x * (y * 3) * 0.25).fires(f32[8], f32[8], leaves=["Mul", "Mul"])
    check(rule, lambda x, y: (x * 2) * (y * 0.125)).fires(f32[8], f32[8], leaves=["Mul", "Mul"])
    case = check(rule, lambda x, y: x * 0.3 * y)
    graph_def = case.fires(f32[None, 4], f32[4], leaves=["Mul", "Mul"])
    assert any("args_1" in node.input and node.name != "mul_1" for node in graph_def.node)
    case.holds_back(f32[4], f32[4])
    check(rule, lambda x, y: x * 4 * y).holds_back([1e-3, 0.0], np.float32(3e38))


def test_merge_constant_terms(check):
    rule = constants.merge_constant_terms
    case = check(rule, lambda x: tf.add_n([tf.constant([1, 2], x.dtype), x, tf.constant([3, 5], x.dtype)]))
    assert len(next(node for node in case.fires(i32[2]).node if node.op == "AddN").input) == 2
    case.holds_back(f32[2])
    check(rule, lambda x: tf.add_n([x, [1.0, 2.0], [3.0, 5.0]])).fires(f32[2], leaves=["AddN"])
