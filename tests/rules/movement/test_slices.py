import random

import numpy as np
import tensorflow as tf

import tf_grappler_py as grappler
from tests.rules.harness import f32
from tests.rules.programs import Program
from tf_grappler_py.rules.movement import slices


def test_merge_slices(check):
    case = check(slices.merge_slices, lambda x: x[1:, None, ::2][:, 0, 1:][-1])
    case.fires(f32[4, 7], leaves=["StridedSlice"])
    case = check(slices.merge_slices, lambda x: x[2][1:])
    case.fires(f32[None, 4], leaves=["StridedSlice"])  # It raises for a short batch, as before.
    check(slices.merge_slices, lambda x: x[1:][1:]).holds_back(f32[None])


def test_slice_of_stack(check):
    case = check(slices.slice_of_stack, lambda a, b: tf.stack([a, b], 1)[..., None, 1, :])
    case.fires(f32[2, 3], f32[2, 3], leaves=["Reshape"])
    case.holds_back(f32[None, 3], f32[None, 3])  # The stack checks that the sizes agree.
    check(slices.slice_of_stack, lambda a, b: tf.stack([a, b])[:, 1]).holds_back(f32[2], f32[2])


def test_slice_of_concat(check):
    case = check(slices.slice_of_concat, lambda a, b: tf.concat([a, b], -1)[:, 2:4])
    case.fires(f32[2, 1], f32[2, 4], leaves=["StridedSlice"])
    case.holds_back(f32[2, 3], f32[2, 4])
    case.holds_back(f32[None, 2], f32[None, 2])


def test_slice_of_pad(check):
    case = check(slices.slice_of_pad, lambda x: tf.pad(x, [[0, 0], [1, 2]])[:, 1:4])
    case.fires(f32[None, 3], leaves=[])
    case.holds_back(f32[None, 2])


def test_merge_pads(check):
    def twice(first, second):
        def fn(x):
            return tf.pad(tf.pad(x, [[1, 0], [0, 2]], constant_values=first), [[1, 1], [0, 1]], constant_values=second)

        return check(slices.merge_pads, fn)

    twice(0, 0).fires(f32[None, 2], leaves=["Pad"])
    twice(3, 3).fires(f32[None, 2], leaves=["PadV2"])
    twice(3, 4).holds_back(f32[None, 2])


def test_merge_gathers(check):
    def twice(axis):
        return check(slices.merge_gathers, lambda x: tf.gather(tf.gather(x, [2, 0, 1], axis=1), [[2], [0]], axis=axis))

    twice(-1).fires(f32[None, 3], leaves=["GatherV2"])
    twice(-1).holds_back(f32[3, None])
    twice(0).holds_back(f32[3, 3])


def _index(shape, draw):
    parts = []
    for size in shape:
        start = draw.randrange(-size, size)
        parts += [None] * (draw.random() < 0.15)
        parts.append(draw.choice([slice(None), slice(None), start, slice(start, None, draw.choice([1, 2, 3, -1]))]))
    return tuple(parts)


def test_random_slices_agree_with_numpy():
    """Of each other, and of each op that a slice can see through or move ahead of."""
    draw, x = random.Random(0), np.random.default_rng(0).normal(size=[4, 6, 5]).astype(np.float32)
    makers = [
        lambda m, x: x[:, None, 1::2],
        lambda m, x: m.stack([x, -x], 2),
        lambda m, x: m.concatenate([x, -x], 1),
        lambda m, x: m.pad(x, [[0, 0], [1, 0], [1, 1]], "constant"),
        lambda m, x: m.sqrt(m.reshape(m.abs(m.reshape(x, [-1, 5])), [-1, 3, 2, 5])),
        lambda m, x: m.sum(m.transpose(m.abs(x), [1, 0, 2]) * x[0, 0], 1),
    ]
    cases = [(make, _index(make(np, x).shape, draw)) for make in makers for _ in range(20)]
    for shape in ([4, 6, 5], [None, 6, 5]):
        inputs = [x + number for number in range(len(cases))]

        def fn(*xs):
            return [make(tf.experimental.numpy, x)[index] for x, (make, index) in zip(xs, cases)]

        program = Program.trace(fn, [f32[tuple(shape)]] * len(cases))
        graph_def, report = grappler.optimize_graph_def(program.graph_def, program.fetches, program.feeds)
        assert not any(run.error for run in report.passes)
        assert {"merge_slices", "slice_of_stack", "slice_of_concat", "slice_before_work"} <= set(report.rules)
        with program.changed(graph_def=graph_def).running() as run:
            for actual, each, (make, index) in zip(run(inputs), inputs, cases, strict=True):
                expected = make(np, each)[index]
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(actual, expected, rtol=1e-4)
