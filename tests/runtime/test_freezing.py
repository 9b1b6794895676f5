import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_no_pass_failed, assert_same, noise, ops_in, unoptimized

ONE = tf.constant(1.0)


def test_variables_are_live_by_default():
    weight = tf.Variable(2.0)
    function = grappler.optimize(lambda x: x * weight)
    assert function(ONE) == 2
    weight.assign(3.0)
    assert function(ONE) == 3


def test_all_traces_share_one_snapshot_until_refreshed():
    weight = tf.Variable(2.0, name="weight")
    function = grappler.optimize(lambda x: x * weight, freeze=True)
    assert function(ONE) == 2
    concrete = function.get_concrete_function(ONE)
    weight.assign(3.0)
    assert function(ONE) == 2 and function(tf.ones([1])) == 2
    assert function.report.frozen == ["weight:0"]
    assert "ReadVariableOp" not in ops_in(concrete)
    function.refresh()
    weight.assign(4.0)
    assert function(ONE) == 3 and function(tf.ones([1])) == 3 and concrete(ONE) == 3


def test_a_sparse_update_does_not_reach_the_snapshot():
    rows = tf.Variable(tf.ones([300, 100]))
    function = grappler.optimize(lambda ids: tf.gather(rows, ids), freeze=True)
    function(tf.constant([1]))
    rows.scatter_add(tf.IndexedSlices(tf.ones([1, 100]), [1]))
    assert_same(function(tf.constant([1])), tf.ones([1, 100]))


def test_a_variable_that_any_trace_writes_is_live_in_all():
    count, weight = tf.Variable(1.0, trainable=False), tf.Variable(10.0, name="weight")

    @grappler.optimize(freeze=True)
    def function(x, bump):
        if bump:
            count.assign_add(1.0)
        return x * weight + count

    assert [float(function(ONE, bump)) for bump in (False, False, True, False)] == [11, 11, 12, 12]
    assert function.report.frozen == ["weight:0"]


def test_nothing_is_frozen_in_training():
    weight, rate = tf.Variable(1.0), tf.Variable(0.5, trainable=False)
    function = grappler.optimize(lambda x: weight.assign_sub(rate * x), freeze=True)
    function(ONE)
    rate.assign(0.25)
    assert function(ONE) == 0.25
    assert not function.report.frozen and "training" in str(function.report)


def test_nothing_is_frozen_if_an_argument_is_written():
    weight = tf.Variable(1.0, trainable=False)

    @grappler.optimize(freeze=True)
    def function(target):
        target.assign_add(1.0)
        return weight + 0

    assert [float(function(weight)) for _ in range(2)] == [2, 3]


def test_inside_loops_branches_and_calls():
    rows, scale = tf.Variable(noise(5, 3)), tf.Variable(2.0)
    kept_apart = tf.function(lambda x: x * scale, experimental_attributes={"_noinline": True})

    def fn(ids):
        total = tf.zeros([3])
        for i in ids:
            total += tf.cond(i > 1, lambda i=i: tf.gather(rows, i), lambda: tf.gather_nd(rows, [0]) * scale)
        return {"total": kept_apart(total), "shape": tf.raw_ops.VariableShape(input=rows.handle)}

    function, ids = grappler.optimize(fn, freeze=True), tf.constant([4, 0, 2])
    assert_same(function(ids), unoptimized(fn)(ids))
    assert_no_pass_failed(function.report)
    assert not {"ReadVariableOp", "ResourceGather", "ResourceGatherNd"} & set(
        ops_in(function.get_concrete_function(ids))
    )


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"freeze": True, "tune": True}])
def test_a_seeded_stream_goes_on_across_refresh(options):
    weight = tf.Variable(1.0)

    def fn(x):
        return weight * x + tf.random.uniform([3], seed=7)

    function, reference = grappler.optimize(fn, **options), unoptimized(fn)
    for value in (1.0, 2.0):
        weight.assign(value)
        function.refresh()
        draws = [function(ONE), function.get_concrete_function(ONE)(ONE)]
        np.testing.assert_allclose(draws, [reference(ONE), reference(ONE)], rtol=1e-6)
