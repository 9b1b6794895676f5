import numpy as np
import pytest
import tensorflow as tf

from tests.devices import count_ops, optimized, run, trace
from tf_grappler_py.options import RewriterConfig

DEBUG_OPS = {"Assert", "PrintV2", "Print", "CheckNumerics"}
GOOD, BAD = np.float32([1, 2]), np.float32([-1, np.inf])


def checked(x):
    tf.debugging.assert_positive(x)
    tf.print("seen", x)
    return tf.compat.v1.Print(tf.debugging.check_numerics(x, "x") * 2, [x], "seen")


def test_checks_and_prints_go(capfd):
    before = trace(checked, GOOD)
    after = optimized(before, config=RewriterConfig(debug_stripper="ON"))
    assert count_ops(before).keys() >= DEBUG_OPS and not DEBUG_OPS & count_ops(after).keys()
    np.testing.assert_array_equal(run(after, BAD), [2 * BAD])
    assert "seen" not in capfd.readouterr().err
    np.testing.assert_array_equal(run(after, GOOD), run(before, GOOD))
    assert "seen" in capfd.readouterr().err


def test_they_stay_by_default():
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(optimized(trace(checked, GOOD)), BAD)


def test_an_update_that_only_a_check_waited_for_still_happens():
    counter = tf.Variable(0)

    def counted(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=counter.assign_add(1) > 0, data=[x])]):
            return x + 1

    program = trace(counted, GOOD).changed(effects=[])
    assert run(optimized(program, config=RewriterConfig(debug_stripper="ON")), GOOD)[-1] == 1
