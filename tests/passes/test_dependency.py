import tensorflow as tf

from tests.v1_graphs import after, graph_def_of, handle, kept_function, optimized, placeholder, read

_X = {"x:0": [1, 2]}


def cleaned(build, **more):
    return optimized(build, ["out:0"], passes=["dependency"], **more)


def check(x, name):
    return tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x], name=name)


def controls(result, name):
    return [text[1:] for text in result.nodes[name].input if text[0] == "^"]


def test_edges_that_order_nothing_go():
    def build():
        x = placeholder("x")
        first = check(x, "first")
        with after(first):
            second, y = check(x, "second"), tf.exp(x)
        with after(first, tf.group(second), y, tf.constant(1), tf.no_op(), tf.cos(x)):
            tf.sin(y, "out")

    result = cleaned(build)
    assert controls(result, "out") == ["second"]
    assert not {"NoOp", "Cos"} & set(result.ops)
    assert result.raises({"x:0": [1, -1]}) and not result.raises(_X)


def test_a_node_that_is_waited_for_stays_if_it_may_raise():
    def build():
        x = placeholder("x")
        with after(tf.negative(tf.gather(x, placeholder("i", (), tf.int32)))):
            tf.sin(x, "out")

    result = cleaned(build)
    assert "Neg" not in result.ops
    assert result.raises(_X | {"i:0": 2}) and not result.raises(_X | {"i:0": 1})


def test_a_path_through_a_merge_implies_nothing():
    def build():
        x = placeholder("x")
        checked = check(x, "check")
        with after(checked):
            slow = tf.exp(x)
        either = tf.raw_ops.Merge(inputs=[slow, tf.cos(x)]).output
        with after(checked):
            tf.sin(either, "out")

    assert controls(cleaned(build), "out") == ["check"]


def test_a_call_keeps_a_control_edge_beside_its_data_edge():
    def build():
        draw = tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, name="draw")
        tf.identity(kept_function(lambda unused: tf.constant(1))(draw), "out")

    graph_def = graph_def_of(build)
    next(node for node in graph_def.node if node.op == "PartitionedCall").input.append("^draw")
    assert "^draw" in cleaned(graph_def).only("PartitionedCall").input


def test_edges_from_another_device_are_bundled():
    def build():
        x = placeholder("x")
        with tf.device("/device:CPU:1"):
            checks = [check(x, "a"), check(x - 1, "b")]
        with tf.device("/device:CPU:0"), after(*checks):
            tf.sin(x, "out")

    result = cleaned(build)
    (bundle,) = controls(result, "out")
    assert (result.nodes[bundle].device, controls(result, bundle)) == ("/device:CPU:1", ["a", "b"])
    assert result.raises(_X) and not result.raises({"x:0": [2, 2]})


def test_a_write_stays_after_a_read_that_only_data_put_before_it():
    def build():
        variable = handle("v")
        tf.raw_ops.AssignVariableOp(resource=variable, value=[1.0, 2.0], name="init")
        old = read(variable, "old")
        with after(
            tf.raw_ops.AssignVariableOp(
                resource=variable, value=tf.cast(tf.raw_ops.Shape(input=old), "float32") * [1, 1], name="write"
            )
        ):
            tf.stack([old, read(variable)], name="out")

    result = optimized(build, ["out:0"], init_ops=["init"])
    assert "Shape" not in result.ops and result.waits_for("write", "old")
    result.agrees()
