import numpy as np
import pytest
import tensorflow as tf

from tests.v1_graphs import after, function, handle, kept_function, optimized, placeholder, read

_X = {"x:0": [1, 2]}


def merged(make, **more):
    def build():
        first, second = make(placeholder("x"))
        tf.stack([first, second], name="out")

    result = optimized(build, ["out:0"], passes=["common_subgraph_elimination"], **more)
    return result, len(set(result.nodes["out"].input)) == 1


def on(device, x):
    with tf.device(device):
        return tf.sin(x)


def waiting(x):
    with after(tf.no_op()):
        return tf.sin(x)


def large(last):
    return tf.constant([1.0] * 4001 + [last, 1.0])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (tf.sin(x + 1.0), tf.sin(1.0 + x)),
        lambda x: (large(2), large(2)),
        lambda x: (lambda f: (f(x), f(x)))(function(lambda x: tf.sin(x))),
    ],
)
def test_equal_nodes_merge(make):
    result, is_merged = merged(make)
    assert is_merged
    result.agrees(_X)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (x - 1.0, 1.0 - x),
        lambda x: (tf.constant(0.0), tf.constant(-0.0)),
        lambda x: (large(2), large(3)),
        lambda x: (tf.add(tf.as_string(x), "a"), tf.add("a", tf.as_string(x))),
        lambda x: (tf.nn.leaky_relu(x, 0.1), tf.nn.leaky_relu(x, 0.2)),
        lambda x: (on("/device:CPU:0", x), on("/device:CPU:1", x)),
        lambda x: (tf.sin(x), waiting(x)),
        lambda x: (tf.random.uniform([2], seed=1), tf.random.uniform([2], seed=1)),
        lambda x: (lambda f: (f(), f()))(function(lambda: tf.random.uniform([2]))),
        lambda x: (placeholder("a"), placeholder("b")),
    ],
)
def test_nodes_that_only_look_alike_stay_apart(make):
    assert not merged(make)[1]


def test_fetched_twins_keep_their_names_and_a_fed_one_is_no_twin():
    def build():
        x = placeholder("x")
        tf.add_n([tf.sin(x, name) for name in "abcd"], "out")

    result = optimized(build, ["b:0", "c:0", "out:0"], ["d:0"], passes=["common_subgraph_elimination"])
    assert list(result.nodes["out"].input) == ["b", "b", "b", "d"]
    result.agrees(_X | {"d:0": [7, 8]})


def test_reads_merge_unless_a_write_comes_between():
    assert merged(lambda x: (lambda v: (read(v), read(v)))(handle("v")))[1]

    def around_a_write(reader):
        def make(x):
            variable = handle("v")
            first = reader(variable)
            with after(first):
                write = tf.raw_ops.AssignVariableOp(resource=variable, value=x)
            with after(write):
                return first, reader(variable)

        return merged(make)[1]

    assert not around_a_write(read)
    by_name = function(lambda: read(handle("v")))
    assert not around_a_write(lambda variable: by_name())


@pytest.mark.parametrize("wrap", [lambda fn: fn, function, kept_function])
def test_buffers_that_are_updated_in_place_stay_apart(wrap):
    def build():
        x, update = placeholder("x"), wrap(lambda x: tf.raw_ops.InplaceAdd(x=x, i=[0], v=[10.0]))
        updated = update(tf.negative(x))
        with after(updated):
            tf.add(updated, tf.negative(x, "late") * 1.0, "out")
        tf.exp(tf.negative(x), "other")

    result = optimized(build, ["out:0", "other:0"])
    assert result.ops.count("Neg") >= 2
    np.testing.assert_equal(result.agrees(_X)[0], [8, -4])


def test_reads_of_a_reference_variable_keep_their_place():
    def build():
        variable = tf.raw_ops.VariableV2(shape=[2], dtype=tf.float32)
        tf.raw_ops.Assign(ref=variable, value=[1.0, 2.0], name="init")
        before, x = tf.identity(variable) * 1.0, placeholder("x")
        with after(before):
            added = tf.raw_ops.AssignAdd(ref=variable, value=x)
        tf.stack([before, tf.identity(added) * 1.0], name="out")

    np.testing.assert_equal(optimized(build, ["out:0"], init_ops=["init"]).agrees(_X), [[[1, 2], [2, 4]]])
