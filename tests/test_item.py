import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import queue_runner_pb2

from tests.v1_graphs import after, graph_def_of, handle, optimized, placeholder, read, v1
from tf_grappler_py import InvalidGraphError, Item, OptionError, optimize_graph_def

_CPU = "/job:a/replica:0/task:0/device:CPU:0"
_ROLES = ["fetch", "feed", "init", "keep", "save", "restore", "file", "enqueue", "close", "cancel"]


def item_with_every_role(**fields):
    def build():
        for name in [*_ROLES, "spare", "marked"]:
            tf.constant(name, name=name)
        tf.random.uniform([], name="draw")

    graph_def = graph_def_of(build)
    next(node for node in graph_def.node if node.name == "marked").attr["_grappler_do_not_remove"].b = True
    runner = queue_runner_pb2.QueueRunnerDef(
        enqueue_op_name=["enqueue"], close_op_name="close", cancel_op_name="cancel"
    )
    checkpoints = {"save_op": "save", "restore_op": "restore", "save_restore_loc_tensor": "file:0"}
    named = {"init_ops": ["init"], "keep_ops": ["^keep"], "queue_runners": [runner]}
    return Item(graph_def, ["fetch:0"], ["feed:0"], **named, **checkpoints, **fields)


def test_every_named_node_survives():
    item = item_with_every_role()
    assert item.nodes_to_preserve() == {*_ROLES, "marked"}
    assert {node.name for node in optimize_graph_def(item).graph_def.node} == {*_ROLES, "marked"}


def test_stateful_nodes_survive_when_asked():
    item = item_with_every_role(allow_pruning_stateful_and_dataset_ops=False)
    assert item.nodes_to_preserve() == {*_ROLES, "marked", "draw/RandomUniform"}


def test_with_another_graph_keeps_the_rest():
    item, other = item_with_every_role(devices={_CPU}), v1.GraphDef()
    copy = item.with_graph(other)
    assert copy.graph_def is other and copy.with_graph(item.graph_def) == item
    copy.devices.clear()
    assert item.devices == {_CPU}


def test_valid_devices_are_added_and_the_others_reported_together():
    item = Item(v1.GraphDef())
    with pytest.raises(OptionError, match=r"'nonsense' is not a device name.*'/device:GPU:0' is incomplete"):
        item.add_devices(["nonsense", "/job:a/replica:0/task:0/cpu:0", "/device:GPU:0"])
    assert item.devices == {_CPU}


def test_devices_are_inferred_from_nodes():
    item = Item(v1.GraphDef(node=[{"name": "a", "op": "NoOp"}, {"name": "b", "op": "NoOp", "device": _CPU}]))
    with pytest.raises(OptionError, match="'' is incomplete"):
        item.infer_devices()
    assert item.devices == {_CPU}


def test_fan_ins():
    def build():
        weight, _ = handle("weight"), handle("other")
        tf.raw_ops.AssignVariableOp(resource=weight, value=tf.constant([1.0, 2.0], name="first"), name="init")
        with after(tf.no_op("gate")):
            read(weight, "out")

    item = Item(graph_def_of(build), ["out:0"], init_ops=["init"])
    assert sorted(item.main_ops_fan_in()) == ["gate", "out", "weight"]
    assert sorted(item.init_ops_fan_in()) == ["first", "init", "weight"]
    assert item.main_variables() == ["weight"]
    assert item_with_every_role().enqueue_ops_fan_in() == ["enqueue"]
    with pytest.raises(InvalidGraphError, match="Did you mean 'weight'"):
        item.fan_in(["wieght"])


def test_fan_in_leads_from_a_receiver_to_its_sender():
    graph_def = graph_def_of(lambda: placeholder("x"))
    for op, inputs, type_attr, tensor in [("_Send", ["x"], "T", "t"), ("_Recv", [], "tensor_type", "t")]:
        node = graph_def.node.add(name=op[1:], op=op, input=inputs)
        node.attr[type_attr].type, node.attr["tensor_name"].s = 1, tensor.encode()
    assert sorted(Item(graph_def).fan_in(["Recv"])) == ["Recv", "Send", "x"]
    del graph_def.node[1]
    assert Item(graph_def).fan_in(["Recv"]) == ["Recv"]


def arithmetic():
    x, two = placeholder("x"), tf.constant([2.0, 2.0], name="two")
    tf.add(tf.identity(tf.sin(x, "a"), "same") * tf.square(two, "four"), tf.sin(x, "b"), "out")
    tf.shape(two, name="shape")


def test_without_fetches_any_node_can_be_fetched():
    result = optimized(arithmetic, [])
    result.agrees({"x:0": [1, 2]}, [f"{node.name}:0" for node in result.original.node])
    assert result.nodes["four"].op == "Const"


def test_a_fed_constant_has_no_known_value_or_shape():
    result = optimized(graph_def_of(arithmetic), ["four:0"], ["two:0"])
    np.testing.assert_equal(result.agrees({"two:0": [3, 4]}), [[9, 16]])


@pytest.mark.parametrize("default", [tf.sin, lambda x: v1.placeholder_with_default(x, [2])])
def test_what_a_feed_cuts_off_does_not_run(default):
    def build():
        fed = default(placeholder("never_fed"))
        with after(tf.identity(fed), tf.cos(fed)):
            tf.negative(placeholder("x"), "out")
        names.append(fed.name)

    names = []
    graph_def = graph_def_of(build)
    assert not optimized(graph_def, ["out:0"], [*names, "x:0"]).raises({names[0]: [1, 2], "x:0": [3, 4]})


def test_a_placeholder_that_had_to_be_fed_can_still_be():
    result = optimized(lambda: tf.raw_ops.Shape(input=placeholder("x"), name="out"), ["out:0"])
    assert result.nodes["out"].op == "Const"
    result.agrees({"x:0": [1, 2]})


def test_fetches_are_given_as_a_session_takes_them():
    with tf.Graph().as_default() as graph:
        arithmetic()
    a, b = graph.get_tensor_by_name("a:0"), graph.get_operation_by_name("four")
    results = [optimize_graph_def(graph, given).graph_def for given in ([a, b], {"1": a, "2": [b]}, {"four", "a:0"})]
    assert results[0] == results[1] == results[2]
    assert {node.name for node in results[0].node} == {"x", "a", "four"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fetches": "outt"}, "Did you mean 'out'"),
        ({"fetches": "out:1"}, "has no output 1"),
        ({"fetches": [3]}, "must be a tensor, an operation or a name"),
        ({"feeds": "^x"}, "cannot be fed"),
    ],
)
def test_bad_names_are_refused(arguments, message):
    with pytest.raises(InvalidGraphError, match=message):
        optimize_graph_def(graph_def_of(arithmetic), **arguments)
