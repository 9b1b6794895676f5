import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from tests.v1_graphs import function, graph_def_of, optimized, placeholder, run, v1
from tf_grappler_py import InvalidGraphError, Item
from tf_grappler_py.ir import Tensor, make_attrs
from tf_grappler_py.ir.export import to_graph_def

_UNKNOWN_FIELD = b"\xf8\x7f\x07"  # Field 2047 holds 7.


def parsed(text):
    return text_format.Parse(text, v1.GraphDef())


def round_trip(graph_def):
    graph, shapes = Item(graph_def).load()
    return to_graph_def(graph, shapes.library, graph_def)


def by_name(graph_def):
    return {node.name: node for node in graph_def.node}


def with_loops():
    x = placeholder("x")
    _, y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.cond(i > 0, lambda: y * x, lambda: -y)), (0, x))
    tf.identity(function(lambda y: tf.split(y, 2)[1])(y), "out")


def test_a_graph_and_its_library_come_back_as_they_were():
    original = graph_def_of(with_loops)
    result = round_trip(original)
    assert by_name(result) == by_name(original)
    assert {f.signature.name: f for f in result.library.function} == {
        f.signature.name: f for f in original.library.function
    }
    assert result.versions == original.versions


def test_bodies_that_are_encoded_anew_compute_the_same():
    original = graph_def_of(with_loops)
    graph, shapes = Item(original).load()
    for each in shapes.library:
        each.body.add_op("spare", "NoOp")
    result = to_graph_def(graph, shapes.library, original)
    names = [{f.signature.name for f in each.library.function} for each in (original, result)]
    assert names[0].isdisjoint(names[1])
    assert run(result, "out:0", {"x:0": [2, 3]}) == run(original, "out:0", {"x:0": [2, 3]}) == [-27]


def test_what_is_not_understood_passes_through():
    original = parsed("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "odd" op: "NotRegistered" input: "x" attr { key: "a" value { placeholder: "p" } } }
        node { name: "twin" op: "NotRegistered" input: "x" attr { key: "a" value { placeholder: "p" } } }
        node { name: "marked" op: "Identity" input: "odd:3"
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "_mark" value { list { s: "\\377" } } } }
        node { name: "large" op: "Const" experimental_debug_info { original_node_names: "once" }
               attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 99 } } } } } }
        node { name: "out" op: "AlsoNot" input: "marked" input: "twin:1" input: "large" }
    """)
    for node in original.node:
        node.MergeFromString(_UNKNOWN_FIELD)
    result = optimized(original, ["out"], config=None)
    assert not [each.error for each in result.report.passes if each.error]
    assert result.nodes == by_name(original)
    assert all(_UNKNOWN_FIELD in node.SerializeToString() for node in result.graph_def.node)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('node { name: "a" op: "NoOp" } node { name: "a" op: "NoOp" }', "two nodes are named 'a'"),
        ('node { name: "a" op: "NoOp" input: "^b" }', "dangling input"),
        ('node { name: "a" op: "NoOp" } node { name: "b" op: "X" input: "a:1" }', "has no output 1"),
        ('node { name: "a" op: "NoOp" input: "^b" } node { name: "b" op: "NoOp" input: "^a" }', "cycle"),
        ('node { name: "a" op: "Const" }', "has no value"),
        ('node { name: "a" op: "Placeholder" }', "lacks its attribute 'dtype'"),
    ],
)
def test_an_ill_formed_graph_is_refused_with_its_cause(text, message):
    with pytest.raises(InvalidGraphError, match=message):
        round_trip(parsed(text))


@pytest.mark.parametrize("dtype", [tf.half, tf.bfloat16, tf.float64, tf.complex64, tf.int8, tf.uint64, tf.bool])
@pytest.mark.parametrize("values", [np.arange(6).reshape(2, 3), np.ones(200), np.zeros((0, 2)), np.array(1)])
def test_tensors_keep_their_bits(dtype, values):
    tensor, proto = Tensor.from_array(values, dtype), tf.make_tensor_proto(0)
    proto.Clear()
    tensor.write(proto)
    np.testing.assert_array_equal(tf.make_ndarray(proto), tensor.array, strict=True)
    assert Tensor.from_proto(proto).fingerprint == tensor.fingerprint


def test_a_failed_transaction_undoes_every_kind_of_edit():
    original = graph_def_of(with_loops)
    graph, shapes = Item(original, ["out"]).load()
    before = to_graph_def(graph, shapes.library)
    with pytest.raises(ZeroDivisionError), graph.transaction():
        x, out = graph.nodes["x"], graph.nodes["out"]
        with graph.transaction():
            minus = graph.add_op("x", "Neg", x.output)
            graph.replace_uses(x.output, minus.output)
        graph.add_control(out, minus)
        graph.set_inputs(out, [minus.output])
        graph.set_attrs(out, make_attrs("Abs", [tf.float32]))
        graph.set_device(x, "/device:CPU:0")
        graph.take_name(minus, out)
        graph.remove(out)
        assert to_graph_def(graph, shapes.library) != before
        raise ZeroDivisionError
    assert to_graph_def(graph, shapes.library) == before
    assert out.pinned and minus not in x.output.uses


def test_depth_is_no_limit():
    graph_def = graph_def_of(lambda: placeholder("n0"))
    for index in reversed(range(1, 3000)):
        graph_def.node.add(name=f"n{index}", op="Sin", input=[f"n{index - 1}"]).attr["T"].type = 1
    result = optimized(graph_def, ["n2999"], config=None)
    assert [node.name for node in result.graph_def.node] == [f"n{index}" for index in range(3000)]
