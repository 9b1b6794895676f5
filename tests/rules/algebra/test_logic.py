import tensorflow as tf

from tests.rules.harness import boolean, f32, i32
from tf_grappler_py.rules.algebra import logic


def test_invert_comparison(check):
    case = check(logic.invert_comparison, lambda p, q: [~(p < q), ~(p >= q), ~(p > q + 1), ~(p <= q + 1)])
    case.fires(i32[None], i32[None], leaves=["AddV2", "Greater", "GreaterEqual", "Less", "LessEqual"])
    case.holds_back(f32[5], f32[5])
    check(logic.invert_comparison, lambda p, q: ~(p == q)).fires(f32[None], f32[None], leaves=["NotEqual"])


def test_select_on_negation(check):
    case = check(logic.select_on_negation, lambda c, x, y: tf.where(~c, x, y))
    case.fires(boolean[None], f32[None], f32[()], leaves=["SelectV2"])
