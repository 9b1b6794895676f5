import tensorflow as tf

from tests.v1_graphs import after, kept_function, optimized, placeholder

_X = {"x:0": [1, 2]}


def pruned(build, **more):
    return optimized(build, ["out:0"], passes=["pruning"], **more)


def test_unneeded_nodes_and_identities_go():
    def build():
        x = placeholder("x")
        tf.cos(x)
        tf.sin(tf.raw_ops.AddN(inputs=[tf.stop_gradient(tf.identity(x))]), "out")

    result = pruned(build)
    assert result.ops == ["Placeholder", "Sin"]
    result.agrees(_X)
    assert "StopGradient" in pruned(build, item={"allow_non_differentiable_rewrites": False}).ops


def test_an_identity_hands_its_controls_on():
    def build():
        x = placeholder("x")
        with after(tf.Assert(x[0] > 0, [x])):
            checked = tf.identity(x, "checked")
        tf.sin(checked, "out")

    result = pruned(build)
    assert "checked" not in result.nodes
    assert result.raises({"x:0": [-1, 2]}) and not result.raises(_X)


def test_an_identity_that_selects_a_branch_stays():
    def build():
        sides = tf.raw_ops.Switch(data=placeholder("x"), pred=placeholder("p", (), tf.bool))
        results = []
        for number, side in enumerate(sides):
            with after(tf.identity(side)):
                results.append(tf.constant(number))
        tf.raw_ops.Merge(inputs=results, name="out")

    result = optimized(build, ["out:0"])
    assert [result.agrees(_X | {"p:0": p}) for p in (False, True)] == [[0], [1]]


def test_an_identity_that_copies_to_another_device_stays():
    def build():
        with tf.device("/device:CPU:0"):
            x = placeholder("x")
        with tf.device("/device:CPU:1"):
            tf.sin(tf.identity(tf.identity(x, "copy"), "again"), "out")

    result = pruned(build)
    assert list(result.nodes) == ["x", "copy", "out"]
    result.agrees(_X)


def test_unused_lanes_go_unless_they_may_raise():
    def build():
        x, index = placeholder("x"), placeholder("i", (), tf.int32)
        tf.sin(tf.identity_n([x, tf.cos(x), tf.gather(x, index)])[0], "out")

    result = optimized(build, ["out:0"])
    assert not {"IdentityN", "Cos"} & set(result.ops)
    assert result.raises(_X | {"i:0": 5}) and not result.raises(_X | {"i:0": 1})


def test_a_function_keeps_effects_that_no_result_needs():
    def checked(x):
        tf.debugging.check_numerics(x, "bad")
        tf.cos(x)
        return tf.sin(x)

    result = pruned(lambda: tf.identity(kept_function(checked)(placeholder("x")), "out"))
    assert "Cos" not in [node.op for node in result.graph_def.library.function[0].node_def]
    assert result.raises({"x:0": [1, float("nan")]})


def test_nodes_stay_together_when_the_one_they_name_goes():
    def build():
        x = placeholder("x")
        with tf.compat.v1.colocate_with(tf.cos(x, "leader")):
            tf.sin(tf.exp(x, "first"), "out")

    result = pruned(build)
    assert [result.nodes[name].attr["_class"].list.s for name in ("first", "out")] == [[b"loc:@first"]] * 2
    result.agrees(_X)
