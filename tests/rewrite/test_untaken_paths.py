"""What did not run before a rewrite does not run after it."""

import pytest
import tensorflow as tf

from tests.v1_graphs import after, optimized, placeholder


def test_each_part_of_a_stack_stays_dead_with_its_branch():
    def build():
        x, chosen = placeholder("x"), placeholder("chosen", (), tf.bool)
        otherwise, _ = tf.raw_ops.Switch(data=tf.sin(x), pred=chosen)
        _, inside = tf.raw_ops.Switch(data=x, pred=chosen)
        parts = tf.unstack(tf.stack([x, tf.cos(inside)]))
        for name, part in zip("ab", parts):
            tf.identity(tf.raw_ops.Merge(inputs=[part, otherwise]).output, name)

    result = optimized(build, ["a:0", "b:0"])
    assert "Pack" not in result.ops
    for chosen in (False, True):
        assert not result.raises({"x:0": [1, 2], "chosen:0": chosen})


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_input_that_only_an_unused_result_of_a_branch_reads_cannot_fail(is_constant):
    def build():
        x, is_fine = placeholder("x"), placeholder("is_fine", (), tf.bool)
        with after(tf.raw_ops.Assert(condition=is_fine, data=[x])):
            checked = tf.sin(x)
        chosen = tf.constant(True) if is_constant else x[0] > 0
        tf.identity(tf.cond(chosen, lambda: (tf.cos(x), checked), lambda: (-x, checked))[0], "out")

    assert not optimized(build, ["out:0"]).raises({"x:0": [1, 2], "is_fine:0": False})
