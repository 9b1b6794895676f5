import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_no_pass_failed, assert_same, ops_in, unoptimized

WHILES = {"While", "StatelessWhile"}


def outcome(fn, arguments):
    try:
        return fn(*arguments)
    except tf.errors.OpError as error:
        return type(error)


def check(fn, *calls, signature=None, fires=(), holds_back=(), **options):
    """Run `fn` as written and optimized on each of `calls`, and return the ops of the optimized graph."""
    reference = unoptimized(fn, input_signature=signature, autograph=False)
    optimized = grappler.optimize(tf.function(fn, input_signature=signature, autograph=False), **options)
    for arguments in calls:
        expected, actual = outcome(reference, arguments), outcome(optimized, arguments)
        if isinstance(expected, type) or isinstance(actual, type):
            assert actual is expected
        else:
            assert_same(actual, expected)
    assert_no_pass_failed(optimized.report)
    fired = set(optimized.report.rules)
    assert fired >= set(fires)
    assert not fired & set(holds_back)
    return set(ops_in(optimized.get_concrete_function(*calls[0])))


def repeat(trips, step, state):
    return tf.while_loop(lambda i, _: i < trips, lambda i, state: (i + 1, step(i, state)), (0, state))[1]


def spec(*shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype)
