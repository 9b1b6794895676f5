import json

import numpy as np
import pytest
import tensorflow as tf

from tf_grappler_py.agreement import Verdict, agreement, named_outputs, tolerance_for

NAN, INF = float("nan"), float("inf")


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (f32(1000, 0), f32(1000, 0.1)),
        (f32(NAN, INF, -INF, 1), f32(NAN, INF, -INF, 1.0001)),
        (f32(), f32()),
        (tf.constant([1, 2]), np.array([1, 2], np.int32)),
        (tf.constant("a\0"), b"a\0"),
        (tf.constant([1 + 2j]), tf.constant([1 + 2.0001j])),
        (tf.constant([1.0], tf.bfloat16), tf.constant([1.0], tf.bfloat16)),
        ({"a": [None, f32(1)]}, {"a": [None, f32(1)]}),
        (tf.ragged.constant([[1.0], []]), tf.ragged.constant([[1.0], []])),
    ],
)
def test_agrees(expected, actual):
    assert agreement(expected, actual).agrees


@pytest.mark.parametrize(
    ("expected", "actual", "reason"),
    [
        (f32(1000, 0), f32(1000, 0.3), "off by 0.3"),
        (f32(INF, 1), f32(INF, 2), "off by 1"),
        (f32(0), f32(1e-30), "off by"),
        (f32(NAN, 1), f32(0, 1), "out of place"),
        (f32(1, 1), f32(NAN, 1), "out of place"),
        (f32(INF), f32(-INF), "out of place"),
        (f32(1), np.array([1.0]), "dtype"),
        (f32(1), np.float32(1), "shape"),
        (np.array([2**62]), np.array([2**62 + 1]), "not equal"),
        (tf.constant("a\0"), tf.constant("a"), "not equal"),
        (tf.constant([1 + 2j]), tf.constant([1 - 2j]), "off by 4"),
        ({"a": f32(1)}, {"b": f32(1)}, "structure"),
        ([f32(1)], (f32(1),), "structure"),
        (tf.ragged.constant([[1], []]), tf.ragged.constant([[], [1]]), "row_splits"),
        (tf.sparse.from_dense([0, 1]), tf.sparse.from_dense([1, 0]), "indices"),
    ],
)
def test_differs(expected, actual, reason):
    result = agreement(expected, actual)
    assert not result.agrees
    assert reason in str(result)
    json.dumps([output.to_dict() for output in result.outputs], allow_nan=False)


def test_sixteen_bits_have_a_wider_tolerance():
    assert agreement(f32(1), f32(1.04), tolerance_for("bfloat16")).largest == pytest.approx(0.04)
    assert agreement(f32(1), f32(1.04), tolerance_for("bfloat16"))
    assert not agreement(f32(1), f32(1.06), tolerance_for("float16"))


def test_random_outputs_are_checked_for_dtype_and_shape_alone():
    result = agreement({"noise": f32(1)}, {"noise": f32(2)}, unchecked={"noise"})
    assert result.agrees
    assert [output.verdict for output in result.outputs] == [Verdict.UNCHECKED]
    assert not agreement({"noise": f32(1)}, {"noise": f32(1, 2)}, unchecked={"noise"})


def test_outputs_are_named_in_the_order_of_nest():
    outputs = {"b": tf.ragged.constant([[1]]), "a": (tf.constant(2), tf.sparse.from_dense([3]))}
    named = named_outputs(outputs)
    assert list(named) == ["a/0", "a/1/indices", "a/1/values", "a/1/dense_shape", "b/values", "b/row_splits"]
    assert all(x is y for x, y in zip(named.values(), tf.nest.flatten(outputs, expand_composites=True)))
