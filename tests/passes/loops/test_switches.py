import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.rules.programs import Program
from tests.runtime.support import assert_no_pass_failed

v1 = tf.compat.v1
X = np.float32([1, 2])


@pytest.fixture(autouse=True)
def frames():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def check(fn, *calls, fires=(), holds_back=(), also_feed=()):
    with tf.Graph().as_default() as graph:
        feeds = [v1.placeholder(tf.as_dtype(np.asarray(a).dtype), np.shape(a)) for a in calls[0]]
        fetches = [tf.identity(result) for result in tf.nest.flatten(fn(*feeds))]
    names = [tensor.name for tensor in feeds]
    if also_feed:
        names, calls = [*names, also_feed[0]], [[*call, also_feed[1]] for call in calls]
    program = Program(graph.as_graph_def(), names, [tensor.name for tensor in fetches], [], {})
    graph_def, report = grappler.optimize_graph_def(program.graph_def, program.fetches, program.feeds)
    assert_no_pass_failed(report)
    assert set(report.rules) >= set(fires)
    assert not set(report.rules) & set(holds_back)
    with program.running() as before, program.changed(graph_def=graph_def).running() as after:
        for call in calls:
            expected, actual = before(call), after(call)
            assert type(actual) is type(expected)
            if isinstance(expected, list):
                np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-6)
    return {node.op for node in graph_def.node}


def repeat(trips, step, state, start=0):
    return tf.while_loop(lambda i, _: i < trips, lambda i, state: (i + 1, step(state)), (start, state))[1]


@pytest.mark.parametrize("truth", [True, False])
def test_a_dead_branch_goes_with_the_loop_in_it(truth):
    def fn(x):
        return tf.cond(tf.constant(truth), lambda: repeat(3, tf.sin, x), lambda: x + 2)

    assert ("Merge" in check(fn, [X], fires=["remove_dead_branch"])) == truth


def test_a_fed_predicate_is_not_constant():
    def fn(x):
        return tf.cond(tf.constant(True, name="p"), lambda: x * 3, lambda: x + 2)

    check(fn, [X], also_feed=("p:0", False), holds_back=["remove_dead_branch"])


def test_a_constant_branch_inside_a_live_one_and_inside_a_loop():
    def inner(x):
        return tf.cond(tf.constant(False), lambda: tf.sin(x), lambda: tf.ones(2))

    def fn(x, p):
        return tf.cond(p, lambda: inner(x), lambda: repeat(2, lambda h: h + inner(h), x))

    assert "Sin" not in check(fn, [X, True], [X, False], fires=["remove_dead_branch"])


def test_the_index_of_a_merge_is_kept():
    def fn(x):
        merged, index = tf.raw_ops.Merge(inputs=tf.raw_ops.Switch(data=x, pred=True))
        return merged, index

    assert "Merge" not in check(fn, [X], fires=["remove_dead_branch"])


def test_fetching_a_dead_tensor_still_fails():
    check(lambda x: tf.raw_ops.Switch(data=x, pred=True)[0] + 1, [X], holds_back=["remove_dead_branch"])


def test_a_predicate_switched_on_itself():
    def fn(x, p):
        sides = [tf.identity(side) for side in tf.raw_ops.Switch(data=p, pred=p)]
        return tf.raw_ops.Merge(inputs=[tf.cast(side, tf.float32) + x for side in sides])[0]

    assert "Cast" not in check(fn, [X, True], [X, False], fires=["fold_switched_predicate"])


def test_a_loop_that_never_runs_goes():
    assert "Sin" not in check(lambda x: repeat(3, tf.sin, x, start=3), [X], fires=["remove_dead_branch"])
    check(lambda x: repeat(3, tf.sin, x, start=2), [X], holds_back=["remove_dead_branch"])


def test_an_inner_loop_that_runs_only_on_later_trips_stays():
    def fn(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, repeat(i, tf.sin, h)), (0, x))[1]

    check(fn, [X], holds_back=["remove_dead_branch"])


@pytest.mark.parametrize("is_popped", [False, True])
def test_pushes_go_unless_something_pops(is_popped):
    def fn(x):
        stack = tf.raw_ops.StackV2(max_size=-1, elem_type=tf.float32)
        result = repeat(3, lambda h: tf.raw_ops.StackPushV2(handle=stack, elem=h) * 2, x)
        with tf.control_dependencies([result]):
            return tf.raw_ops.StackPopV2(handle=stack, elem_type=tf.float32) if is_popped else result

    with_shapes = lambda x: tf.ensure_shape(fn(x), [2])  # noqa: E731
    assert ("StackPushV2" in check(with_shapes, [X])) == is_popped


def test_invariants_leave_a_frame_only_if_they_cannot_fail():
    def fn(x, index, trips):
        return repeat(trips, lambda h: h * tf.sin(x * 2) + tf.gather(x, index), x)

    calls = [[X, np.int32(index), np.int32(trips)] for index, trips in [(1, 3), (9, 0), (9, 1)]]
    check(fn, *calls, fires=["hoist_frame_invariant"])


def test_an_invariant_that_is_the_next_value_does_not_keep_the_loop_going():
    def fn(x, trips, p):
        return tf.cond(p, lambda: repeat(trips, lambda _: tf.sin(x + 1), x), lambda: x)

    check(fn, *([X, np.int32(trips), p] for trips in (0, 2) for p in (True, False)), fires=["hoist_frame_invariant"])
