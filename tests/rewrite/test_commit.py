import pytest
import tensorflow as tf

from tests.v1_graphs import optimized, placeholder
from tf_grappler_py import PassError, rule

_X = {"x:0": [1, 2]}


@rule("Sin")
def as_cosine(node, b):
    """Wrong, so that it shows where it fired."""
    return b.op("Cos", *node.inputs)


@pytest.mark.parametrize("fetches", [["out:0"], ["out:0", "picked:0"], ["out:0", "other:0"], []])
def test_a_fetch_that_runs_alone_keeps_its_error(fetches):
    def build():
        picked = tf.raw_ops.GatherV2(
            params=placeholder("x"), indices=placeholder("i", [1], tf.int32), axis=0, name="picked"
        )
        tf.sin(picked, "other")
        tf.raw_ops.Shape(input=picked, name="out")

    result = optimized(build, fetches)
    assert "Shape" not in result.ops
    assert result.raises(_X | {"i:0": [2]}, ["out:0"]) and not result.raises(_X | {"i:0": [1]}, ["out:0"])


def test_a_fetched_node_with_several_outputs_folds_once():
    result = optimized(lambda: tf.unstack([1, 2], name="out"), ["out:0", "out:1"])
    assert result.report.rules == {"fold_constants": 1} and result.agrees() == [1, 2]


def test_a_replacement_takes_over_name_device_and_colocation():
    def build():
        x = placeholder("x")
        with tf.device("/device:CPU:1"):
            y = tf.exp(x, "y")
        with tf.compat.v1.colocate_with(y):
            tf.sin(y, "out")

    out = optimized(build, ["out:0"], rules=[as_cosine]).nodes["out"]
    assert (out.op, out.device, out.attr["_class"].list.s) == ("Cos", "/device:CPU:1", [b"loc:@y"])


def test_a_replacement_without_a_kernel_is_refused():
    @rule("Abs")
    def as_sine(node, b):
        """There is no sine of integers."""
        return b.op("Sin", *node.inputs)

    assert "Abs" in optimized(lambda: tf.abs(placeholder("x", dtype=tf.int32), "out"), ["out"], rules=[as_sine]).ops


def test_a_kernel_that_refuses_a_type_it_is_registered_for_is_not_used():
    def build():
        tf.stack([tf.stack([placeholder("x", (3, 4), tf.uint16)] * 2, -2)] * 3, name="out")

    assert not optimized(build, ["out:0"]).raises({"x:0": [[1, 2, 3, 4]] * 3})


def test_rules_that_undo_each_other_are_named():
    @rule("Cos")
    def as_sine(node, b):
        """The inverse of the other."""
        return b.op("Sin", *node.inputs)

    with pytest.raises(PassError, match="as_cosine and as_sine kept firing"):
        optimized(lambda: tf.sin(placeholder("x"), "out"), ["out"], rules=[as_cosine, as_sine])


def test_a_replacement_of_another_type_names_its_rule():
    @rule("Sin")
    def as_integer(node, b):
        """It changes the type."""
        return b.cast(node.inputs[0], tf.int32)

    with pytest.raises(PassError, match="rule as_integer failed at node 'out'"):
        optimized(lambda: tf.sin(placeholder("x"), "out"), ["out"], rules=[as_integer])
