import numpy as np
import pytest
import tensorflow as tf

from tests.v1_graphs import after, function, graph_def_of, handle, kept_function, optimized, placeholder, read, run, v1
from tf_grappler_py.options import RewriterConfig

_X = {"x:0": [1, 2]}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


def inlined(build, fetches=("out:0",), **more):
    result = optimized(build, list(fetches), **more)
    assert not _CALLS & set(result.ops) and not result.graph_def.library.function
    return result


def test_nested_calls_are_inlined_and_a_fetched_one_keeps_its_name():
    inner = function(lambda a, b: (a * b, a))
    outer = function(lambda x: (inner(x, x)[0], inner(x + 1, x)[1], x))
    inlined(lambda: outer(placeholder("x")), [f"PartitionedCall:{port}" for port in range(3)]).agrees(_X)


def test_effects_wait_for_the_call_even_if_their_inputs_are_constant(tmp_path):
    log = tmp_path / "log"

    def say(text):
        tf.raw_ops.PrintV2(input=text, output_stream=f"file://{log}")
        return tf.constant(0)

    def build():
        x = placeholder("x")
        with after(tf.raw_ops.Assert(condition=x[0] > 0, data=[x])):
            first = function(lambda: say("first"))()
        with after(first):
            tf.identity(function(lambda: say("second"))(), "out")

    result = inlined(build)
    assert result.raises({"x:0": [-1, 0]}) and not log.exists()
    result.agrees(_X)
    assert log.read_text().split() == ["first", "second"] * 2


def test_effects_that_no_result_needs_still_run_before_the_results():
    def build():
        variable = handle("v")
        tf.raw_ops.AssignVariableOp(resource=variable, value=[1.0, 2.0], name="init")

        def bump(x):
            tf.raw_ops.AssignAddVariableOp(resource=variable, value=x)
            return x

        with after(tf.sin(function(bump)(placeholder("x")))):
            read(variable, "out")

    np.testing.assert_equal(inlined(build, init_ops=["init"]).agrees(_X), [[2, 4]])


def test_a_write_that_needs_one_result_comes_after_the_reads_of_all():
    def build():
        variable = handle("v")
        new, old = function(lambda x: (-x, read(variable)))(placeholder("x"))
        tf.raw_ops.AssignVariableOp(resource=variable, value=new, name="write")
        tf.sin(old, "out")

    result = inlined(build, ["out:0", "write"])
    assert result.waits_for("write", result.only("ReadVariableOp").name)


def test_a_body_joins_its_callers_branch():
    def build():
        sides = tf.raw_ops.Switch(data=placeholder("x"), pred=placeholder("p", (), tf.bool))
        failing = function(lambda unused: tf.constant(1) // tf.constant(0))
        tf.raw_ops.Merge(inputs=[function(lambda unused: tf.constant(7))(sides[0]), failing(sides[1])], name="out")

    result = inlined(build)
    assert result.agrees(_X | {"p:0": False}) == [7]
    assert result.raises(_X | {"p:0": True})


def test_a_body_takes_its_callers_device_unless_it_has_its_own():
    def body(x):
        with tf.device("/device:CPU:0"):
            y = tf.sin(x)
        return tf.cos(y)

    def build():
        with tf.device("/job:localhost/device:CPU:1"):
            tf.exp(function(body)(placeholder("x")), "out")

    result = inlined(build)
    assert [result.only(op).device for op in ("Sin", "Cos")] == [f"/job:localhost/device:CPU:{i}" for i in (0, 1)]
    result.agrees(_X)


def test_callers_that_share_a_seeded_stream_still_do():
    def build():
        draw = function(lambda: tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2))
        first = draw()
        with after(first):
            tf.stack([first, draw()], name="out")

    optimized(build, ["out:0"]).agrees()


@pytest.mark.parametrize("how", [{"feeds": ["PartitionedCall:0"]}, {"item": {"save_op": "PartitionedCall"}}])
def test_a_fed_call_and_the_save_op_stay(how):
    result = optimized(lambda: tf.sin(function(lambda x: -x)(placeholder("x")), "out"), ["out:0"], **how)
    assert "PartitionedCall" in result.ops


def test_only_aggressive_overrides_noinline():
    def build():
        tf.sin(kept_function(lambda x: -x)(placeholder("x")), "out")

    assert "PartitionedCall" in optimized(build, ["out:0"]).ops
    inlined(build, config=RewriterConfig(function_optimization="AGGRESSIVE", min_graph_nodes=-1)).agrees(_X)


def test_a_call_that_stays_loses_its_constant_inputs_and_unused_outputs():
    def build():
        x, callee = placeholder("x"), kept_function(lambda x, k: (tf.cos(x), x * tf.square(k)))
        tf.add(callee(x, tf.constant(3.0))[1], callee(x, tf.constant(4.0))[1], "out")

    result = optimized(build, ["out:0"])
    assert len(result.graph_def.library.function) == 2
    for each in result.graph_def.library.function:
        assert (len(each.signature.input_arg), len(each.signature.output_arg)) == (1, 1)
        assert sorted(node.op for node in each.node_def) == ["Const", "Mul"]
    np.testing.assert_equal(result.agrees(_X), [[25, 50]])


def test_a_symbolic_gradient_that_the_library_gives_is_inlined():
    def build():
        spec = tf.TensorSpec([2])
        forward = function(lambda x: tf.sin(x)).get_concrete_function(spec)
        backward = function(lambda x, dy: x * dy + 5).get_concrete_function(spec, spec)
        for each in (forward, backward):
            each.add_to_graph(v1.get_default_graph())
        names.update(function_name=forward.name, gradient_func=backward.name)
        x = placeholder("x")
        tf.identity(tf.raw_ops.SymbolicGradient(input=[x, x], Tout=[tf.float32], f=forward)[0], "out")

    names = {}
    graph_def = graph_def_of(build)
    graph_def.library.gradient.add(**names)
    result = inlined(graph_def)
    np.testing.assert_equal(run(result.graph_def, "out:0", _X), [6, 9])
