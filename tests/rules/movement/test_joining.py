import functools

import tensorflow as tf

from tests.rules.harness import f32
from tf_grappler_py import optimize_graph_def
from tf_grappler_py.rules.movement import joining, tiling


def test_merge_concats(check):
    def nested(axis):
        return check(joining.merge_concats, lambda a, b: tf.concat([b, tf.concat([a, -a], axis)], 1))

    nested(-1).fires(f32[None, 2], f32[None, 3], leaves=["ConcatV2", "Neg"])
    nested(0).holds_back(f32[1, 2], f32[2, 3])


def test_a_long_chain_of_concats_merges_in_few_steps():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [1])
        result = functools.reduce(lambda y, _: tf.concat([y, x], 0), range(300), x)
    graph_def, report = optimize_graph_def(graph, result, x)
    assert [len(node.input) for node in graph_def.node if node.op == "ConcatV2"] == [302]
    assert report.rules["merge_concats"] == 2


def test_join_adjacent_constants(check):
    case = check(joining.join_adjacent_constants, lambda x: tf.concat([[1.0], x, x, [2.0], [3.0, 4.0]], 0))
    (concat,) = [node for node in case.fires(f32[None]).node if node.op == "ConcatV2"]
    assert len(concat.input) == 5
    check(joining.join_adjacent_constants, lambda x: tf.concat([[1.0], x, [2.0]], 0)).holds_back(f32[None])


def test_drop_empty_operands(check):
    case = check(joining.drop_empty_operands, lambda a, b: tf.concat([a, b], 0))
    case.fires(f32[0, 2], f32[None, 2], leaves=[])
    case.holds_back(f32[0, 2], f32[2, None])


def test_concat_of_split(check):
    case = check(joining.concat_of_split, lambda x: tf.concat([-x, *tf.split(x, [1, 3], 1)], -1))
    case.fires(f32[None, 4], leaves=["Neg", "ConcatV2"])
    check(joining.concat_of_split, lambda x: tf.concat(tf.split(x, 2)[::-1], 0)).holds_back(f32[4])
    check(joining.concat_of_split, lambda x: tf.concat(tf.split(x, 2), 1)).holds_back(f32[4, 2])
    check(joining.concat_of_split, lambda x: tf.concat(tf.split(x, 2), 0)).holds_back(f32[None])


def test_concat_of_slices(check):
    check(joining.concat_of_slices, lambda x: tf.concat([x[:, :1], x[:, 1:]], 1)).fires(f32[None, 4], leaves=[])
    check(joining.concat_of_slices, lambda x: tf.concat([x[:, 1:], x[:, :1]], 1)).holds_back(f32[2, 4])
    check(joining.concat_of_slices, lambda x: tf.concat([x[:1, :1], x[1:, 1:]], 1)).holds_back(f32[2, 4])


def test_stack_of_unstack(check):
    check(joining.stack_of_unstack, lambda x: tf.stack(tf.unstack(x, axis=1), -2)).fires(f32[None, 2, 3], leaves=[])
    case = check(joining.stack_of_unstack, lambda x: tf.stack(tf.unstack(x, 2), -1))
    case.fires(f32[2, 3, 4], leaves=["Transpose"])
    case.holds_back(f32[None, 3, 4])


def test_split_of_join(check):
    case = check(joining.split_of_join, lambda a, b: tf.split(tf.concat([a, b], 1), 2, -1))
    case.fires(f32[2, 2], f32[2, 2], leaves=[])
    case.holds_back(f32[2, 1], f32[2, 3])
    check(joining.split_of_join, lambda a, b: tf.unstack(tf.stack([a, b]))[1]).fires(f32[2], f32[2], leaves=[])
    check(joining.split_of_join, lambda a, b: tf.unstack(tf.stack([a, b]), axis=1)).holds_back(f32[2], f32[2])


def test_stacked_copies_as_tile(check):
    def stacked(first, second):
        def fn(x):
            return tf.stack([tf.stack([tf.unstack(x)[1]] * 2, first)] * 3, second)

        return check(tiling.stacked_copies_as_tile, fn)

    stacked(-2, 0).fires(f32[2, None, 4], leaves=["Unpack", "Tile", "Reshape"])
    stacked(0, -1).holds_back(f32[2, 3, 4])


def test_times_ones_as_tile(check):
    case = check(tiling.times_ones_as_tile, lambda x: x * tf.ones([1, 2, 3]))
    case.fires(f32[None, 1, 3], leaves=["Tile"])
    case.holds_back(f32[2, None, 1])


def test_tile_in_fewer_axes(check):
    def upsample(x):
        return tf.reshape(tf.tile(tf.reshape(x, [-1, 2, 1, 3, 1, 2]), [1, 1, 2, 1, 2, 1]), [-1, 4, 6, 2])

    check(tiling.tile_in_fewer_axes, upsample).fires(f32[None, 2, 3, 2], leaves=["Tile", "Reshape"])
