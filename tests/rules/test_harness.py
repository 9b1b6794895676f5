"""The harness catches wrong rules, and no rule escapes it."""

import ast
from pathlib import Path

import pytest
import tensorflow as tf

from tests.rules.harness import f32, i32
from tf_grappler_py import ROUNDING, rule
from tf_grappler_py.rules import builtin_rules
from tf_grappler_py.rules.folding import fold_constants


def test_every_rule_has_a_case():
    """It reads the sources, so that it holds however the tests are selected or spread over processes."""
    named = set()
    for path in Path(__file__).parent.rglob("test_*.py"):
        for test in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(test, ast.FunctionDef) and "check" in [argument.arg for argument in test.args.args]:
                named |= {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(test)}
    assert [each.name for each in builtin_rules() if each.name not in named] == []


def test_fold_constants(check):
    weights = tf.Variable([1.0, 2.0])
    check(fold_constants, lambda x: x * tf.exp([1.0, 2.0]) - weights, alone=True).fires(
        f32[None, 2], leaves=["Mul", "Sub"]
    )
    check(fold_constants, lambda x: x + tf.constant(1) // 0).holds_back(i32[2])


@rule("Sub")
def self_difference_is_zero(node, b):
    return b.op("ZerosLike", node.inputs[0])


@rule("Sub")
def swap_and_negate(node, b):
    if node.inputs[0].name < node.inputs[1].name:
        return b.op("Neg", b.op("Sub", *reversed(node.inputs)))


@rule("Maximum", numerics=ROUNDING, keeps_gradients=True)
def maximum_is_relu(node, b):
    return b.op("Relu", node.inputs[0])


@rule("AddV2", numerics=ROUNDING)
def ignore_broadcasting(node, b):
    return b.op("AddN", *node.inputs)


@pytest.mark.parametrize(
    ("wrong", "fn", "inputs", "complaint"),
    [
        (self_difference_is_zero, lambda x: x - x, [f32[8]], "nan"),
        (swap_and_negate, lambda x, y: x - y, [f32[8], f32[8]], "not equal"),
        (maximum_is_relu, lambda x: tf.maximum(x, 0.0), [[0.0, 1.0]], "gradients"),
        (ignore_broadcasting, lambda x, y: x + y, [f32[None], f32[None]], "raised"),
        (maximum_is_relu, tf.exp, [f32[2]], "did not fire"),
    ],
)
def test_wrong_rules_are_caught(check, wrong, fn, inputs, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(wrong, fn, alone=True).fires(*inputs)
