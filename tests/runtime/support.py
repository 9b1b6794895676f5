import numpy as np
import tensorflow as tf

from tf_grappler_py.runtime.builtin_off import builtin_grappler_off


def noise(*shape, seed=0):
    return tf.constant(np.random.default_rng([seed, *shape]).normal(size=shape), tf.float32)


def unoptimized(fn, **settings):
    traced = tf.function(fn, **settings)

    def call(*args, **kwargs):
        with builtin_grappler_off():
            return traced(*args, **kwargs)

    return call


def assert_same(actual, expected, tolerance=1e-5):
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    for a, b in zip(*(tf.nest.flatten(each, expand_composites=True) for each in (actual, expected))):
        if a is None or b is None:
            assert a is b
        elif a.dtype.is_floating:
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            np.testing.assert_allclose(a, b, atol=tolerance * np.nanmax(np.abs(b), initial=1e-30), rtol=0)
        else:
            np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)


def ops_in(concrete):
    graph_def = concrete.graph.as_graph_def()
    return [node.op for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)) for node in nodes]


def assert_no_pass_failed(report):
    assert report.passes
    assert [run for run in report.passes if run.error] == []
