import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.passes.loops.support import WHILES, check, repeat
from tests.rules.programs import Program
from tests.runtime.support import assert_same, noise
from tests.v1_graphs import after, handle, optimized, placeholder, read

n = tf.constant
X, W = noise(2, 3), noise(3, 3) / 2
ROLLED = ["unroll_loop", "unroll_loop_partly"]


@pytest.mark.parametrize("index", [0, 1, 7, -1])
def test_case_on_a_constant_is_inlined(index):
    def fn(x):
        branches = [lambda: x + 1, lambda: x * 2, lambda: tf.sin(x)]
        return tf.switch_case(tf.size(x) * 0 + tf.identity(index), branches)

    assert not check(fn, [X], fires=["inline_constant_branch"]) & {"Case", "StatelessCase"}


@pytest.mark.parametrize("truth", [True, False])
def test_an_inlined_branch_keeps_its_writes(truth):
    total = tf.Variable(0.0)

    def fn(x):
        total.assign(1.0)
        tf.cond(tf.identity(truth), lambda: total.assign_add(x), lambda: total.assign_sub(x))
        return total * 2

    assert "If" not in check(fn, [n(3.0)], fires=["inline_constant_branch"])


def test_a_branch_loses_unread_outputs_and_their_arguments():
    def fn(p, x, y):
        return tf.cond(p, lambda: (x + 1, tf.sin(y)), lambda: (x * 2, tf.cos(y)))[0]

    assert not check(fn, [n(True), X, W], [n(False), X, W], fires=["narrow_branches"]) & {"Sin", "Cos"}


def test_an_unread_variable_goes_with_its_accumulator():
    def fn(x, trips):
        unread = tf.TensorArray(tf.float32, size=trips)
        return repeat(trips, lambda i, s: (s[0] * 0.9, s[1].write(i, tf.sin(s[0]))), (x, unread))[0]

    ops = check(fn, [X, n(3)], [X, n(0)], fires=["remove_unused_loop_variables", "merge_loop_variables"])
    assert not ops & {"Sin", "TensorListSetItem"}


def test_variables_that_feed_a_read_one_stay():
    def fn(a, b, c, trips):
        return repeat(trips, lambda _, s: (s[1], s[2], s[0] + 1), (a, b, c))[0]

    check(fn, *([n(1.0), n(2.0), n(3.0), n(trips)] for trips in range(5)))


def test_variables_that_start_apart_are_not_merged():
    def fn(x):
        return tf.while_loop(lambda i, j, k: i < x, lambda i, j, k: (i + 1, j + 1, k + 2), (0, 1, 0))

    check(fn, [n(4)], [n(0)])


@pytest.mark.parametrize(
    ("start", "test", "step"),
    [
        (0, lambda i: i < 7, 2),
        (1, lambda i: i <= 7, 3),
        (9, lambda i: i > 2, -2),
        (9, lambda i: i >= 0, -3),
        (0, lambda i: tf.greater(5, i), 1),
        (0, lambda i: (i < 9) & (i < 4), 1),
        (5, lambda i: i < 5, 1),
        (5, lambda i: i < 2, -1),
        (2**31 - 4, lambda i: i > 0, 1),
    ],
)
def test_trips_are_counted(start, test, step):
    ops = check(lambda x: tf.while_loop(lambda i, _: test(i), lambda i, x: (i + step, x * 2), (start, x)), [X])
    assert bool(ops & WHILES) == (start > 100)


def test_the_first_limit_to_be_reached_is_kept():
    def fn(x):
        return tf.while_loop(lambda i, _: i < 300, lambda i, x: (i + 1, x + 1), (0, x), maximum_iterations=211)

    assert "LogicalAnd" not in check(fn, [X], fires=["simplify_loop_condition"])


def test_invariants_and_reads_leave_a_loop_of_unknown_length():
    weights = tf.Variable(W)

    def fn(x, trips):
        return repeat(trips, lambda _, h: tf.tanh(h @ tf.sin(weights)), x)

    check(fn, [X, n(3)], [X, n(0)], fires=["hoist_invariants"])
    optimized = grappler.optimize(tf.function(fn))
    assert "Sin" in [op.type for op in optimized.get_concrete_function(X, n(3)).graph.get_operations()]


def test_a_hoisted_read_stays_between_the_writes_around_its_loop():
    scale = tf.Variable(1.0)

    def fn(x, trips):
        scale.assign(tf.reduce_sum(tf.ones([200, 200]) @ tf.fill([200, 200], x)) * 0 + 2)
        result = repeat(trips, lambda _, h: h * scale, x)
        scale.assign(5.0)
        return result

    check(fn, *[[n(1.0), n(3)]] * 5, fires=["hoist_invariants"])


def test_a_read_stays_in_a_loop_that_writes_under_another_handle():
    shared = tf.Variable(1.0)

    def fn(read, written, trips):
        written.assign(1.0)
        return repeat(trips, lambda _, h: h + read + written.assign_add(1.0) * 0, 0.0)

    check(fn, [shared, shared, n(3)], holds_back=["hoist_invariants"])


def test_what_may_raise_is_not_run_for_a_loop_that_may_not():
    def fn(x, index, trips):
        return repeat(trips, lambda _, total: total + tf.gather(x, index), tf.zeros(3))

    check(fn, [X, n(9), n(0)], [X, n(9), n(1)], [X, n(1), n(2)], holds_back=["hoist_invariants"])
    fixed = lambda x, index: fn(x, index, 300)  # noqa: E731
    check(fixed, [X, n(9)], [X, n(1)], fires=["hoist_invariants"])


def leapfrog(trips, force, last_force=None):
    def step(_, state):
        q, p = state
        p += 0.1 * force(q)
        q += 0.2 * p
        return q, p + 0.1 * (last_force or force)(q)

    return lambda q, p: repeat(trips, step, (q, p))


def test_a_value_of_the_previous_trip_is_carried():
    force = lambda q: tf.tanh(q @ W)  # noqa: E731
    check(leapfrog(31, force), [X, -X], fires=["carry_repeated_values"])
    check(leapfrog(31, force, lambda q: tf.tanh(q @ (W + 1))), [X, -X], holds_back=["carry_repeated_values"])
    any_length = lambda q, p, trips: leapfrog(trips, force)(q, p)  # noqa: E731
    check(any_length, [X, -X, n(0)], [X, -X, n(3)], fires=["carry_repeated_values"])


def test_a_tiny_body_is_repeated():
    fn = lambda x: repeat(300, lambda i, s: (s[1], s[0] + tf.cast(i, tf.float32)), (x, -x))  # noqa: E731
    check(fn, [X], fires=["unroll_loop_partly"])
    check(fn, [X], holds_back=ROLLED, disable=ROLLED)
    check(fn, [X], holds_back=ROLLED, portable=True)


def test_seeded_draws_keep_their_stream():
    # A sum, as trips that overlap may draw in any order.
    fn = lambda x: repeat(3, lambda _, h: h + tf.random.uniform([3], seed=1), x)  # noqa: E731
    check(fn, [X], [X], holds_back=[*ROLLED, "keep_small_loop_functional"])


def test_a_check_in_a_loop_still_raises():
    def step(i, h):
        tf.debugging.assert_less(tf.reduce_sum(h), 100.0)
        return h * 2

    check(lambda x: repeat(4, step, x), [n([1.0])], [n([50.0])])


def test_nested_loops():
    def fn(x, trips):
        return repeat(trips, lambda i, h: repeat(i, lambda _, g: tf.tanh(g @ (W * 2)) + h, h), x)

    check(fn, [X, n(4)], [X, n(0)])


def test_a_growing_variable_keeps_its_shape():
    def fn(x):
        grow = lambda i, h: (i + 1, tf.concat([h, h[:1] * tf.cast(tf.shape(h)[0], tf.float32)], 0))  # noqa: E731
        invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        return tf.while_loop(lambda i, _: i < 3, grow, (0, x), shape_invariants=invariants)[1]

    check(fn, [X], fires=["unroll_loop"])
    check(fn, [X], disable=ROLLED)


def test_gradients_pass_through_a_loop():
    fn = lambda x: repeat(3, lambda _, h: tf.tanh(h @ W), x)  # noqa: E731
    gradients = []
    for function in (tf.function(fn), grappler.optimize(tf.function(fn))):
        with tf.GradientTape() as tape:
            tape.watch(X)
            result = function(X)
        gradients.append(tape.gradient(result, X))
    assert_same(*gradients)


def test_a_training_step_through_a_loop():
    weights = tf.Variable(W)

    def fn(xs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.scan(lambda h, x: tf.tanh((x + h) @ weights), xs, tf.zeros([2, 3])) ** 2)
        return loss, tape.gradient(loss, weights)

    check(fn, [noise(40, 2, 3)], [noise(2, 2, 3)])


def test_max_rewrites_bounds_the_steps():
    for limit in range(5):
        optimized = grappler.optimize(tf.function(leapfrog(31, tf.sin)), max_rewrites=limit)
        assert_same(optimized(X, -X), leapfrog(31, tf.sin)(X, -X))
        assert len(optimized.report.rewrites) <= limit


def lowered(fn, **options):
    program = Program.trace(fn, [X, n(0)])
    graph_def = grappler.optimize_graph_def(program.graph_def, program.fetches, program.feeds, **options).graph_def
    (loop,) = (node for node in graph_def.node if node.op in WHILES)
    return "_lower_using_switch_merge" in loop.attr, program.changed(graph_def=graph_def)


def test_only_small_loops_for_this_process_stay_functional():
    small = lambda x, trips: repeat(trips, lambda _, h: tf.sin(h), x)  # noqa: E731
    large = lambda x, trips: small(tf.tile(x, [200, 200]), trips)  # noqa: E731
    assert not lowered(small, portable=False)[0]
    assert lowered(small)[0]
    assert lowered(small, portable=False, disable="keep_small_loop_functional")[0]
    assert lowered(large, portable=False)[0]


@pytest.mark.parametrize("experimental", [{"executor_type": "SINGLE_THREADED_EXECUTOR"}, {"use_tfrt": True}])
def test_nothing_is_lowered_for_an_executor_without_frames(experimental):
    config = tf.compat.v1.ConfigProto(experimental=experimental)
    is_lowered, program = lowered(lambda x, trips: repeat(trips, lambda _, h: h * 2, x), config=config)
    assert not is_lowered
    with program.running() as run:
        np.testing.assert_array_equal(run([X.numpy(), 3])[0], X * 8)


def test_an_unlowered_body_is_not_optimized_for_onednn():
    seen = []

    @grappler.rule("Sin")
    def spy(node, b):
        seen.append(b.context.target.onednn)

    lowered(lambda x, trips: repeat(trips, lambda _, h: tf.sin(h), x), portable=False, rules=[spy])
    assert seen and not any(seen)


def test_a_variable_that_may_be_uninitialized_is_not_read_at_zero_trips():
    def build():
        weights, trips = handle("weights"), placeholder("trips", (), tf.int32)
        tf.identity(repeat(trips, lambda _, total: total + tf.sin(read(weights)), tf.ones(2)), "out")

    result = optimized(build, ["out:0"], ["trips:0"])
    assert not result.raises({"trips:0": 0})
    assert result.raises({"trips:0": 1})


def test_a_product_keeps_its_kernel_where_the_sign_of_a_zero_shows_after_the_loop():
    def looped(x, y):
        outer = lambda i: tf.einsum("a,b->ab", x * tf.cast(i, tf.float32), y)  # noqa: E731
        return repeat(200, lambda i, last: tf.maximum(last, outer(i)), -tf.ones([3, 2]))

    check(lambda x, y: tf.tanh(1 / looped(x, y)), [noise(3), noise(2)], holds_back=["einsum_as_matmul"])
    check(looped, [noise(3), noise(2)], fires=["einsum_as_matmul"])


def test_an_unrolled_loop_can_wait_for_a_fed_tensor():
    def build():
        x = placeholder("x")
        with after(tf.raw_ops.Assert(condition=x[0] > 0, data=[x])):
            inner = tf.sin(x, "inner")
        tf.identity(repeat(2, lambda _, h: tf.cos(h), inner) + inner, "out")

    result = optimized(build, ["out:0"], ["inner:0"])
    assert result.report.rules["unroll_loop"] and not result.raises({"inner:0": [1, 2], "x:0": [1, 2]})
