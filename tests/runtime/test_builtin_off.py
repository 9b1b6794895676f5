"""Built-in Grappler makes -200 of the -inf here, in any call that it gets to see."""

import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.models.running import LoadedModel, session_config
from tf_grappler_py.models.sources import read_source

X = tf.constant([0.0, -200.0])


@tf.function(input_signature=[tf.TensorSpec([2])], experimental_attributes={"_noinline": True})
def kept(x):
    return tf.sin(tf.cos(x)) * 0 + tf.math.log(tf.nn.softmax(x))


def calls_it(x):
    return kept(x) * 2


def calls_it_in_a_loop(x):
    return tf.while_loop(lambda y: y[0] < 1, lambda y: [kept(y) + 1], [x])[0]


@pytest.mark.parametrize("function", [calls_it, calls_it_in_a_loop])
@pytest.mark.parametrize("tune", [False, True])
def test_a_callee_that_is_not_inlined_runs_without_it(function, tune):
    assert grappler.optimize(function, tune=tune)(X)[1] == -np.inf


def test_the_reference_of_a_comparison_runs_without_it():
    assert grappler.compare(calls_it, X, seconds=0).agrees


@pytest.mark.parametrize(("builtin_grappler", "expected"), [(False, -np.inf), (True, -200)])
def test_a_signature_runs_with_it_only_if_asked(tmp_path, builtin_grappler, expected):
    serve = tf.function(lambda x: {"y": kept.python_function(x)}, input_signature=[tf.TensorSpec([2], name="x")])
    tf.saved_model.save(tf.Module(), str(tmp_path), serve.get_concrete_function())
    source = read_source(tmp_path)
    signature = source.serving_graph.signature_def["serving_default"]
    with LoadedModel(source, source.serving_graph, session_config(builtin_grappler)) as model:
        (y,) = model.run([signature.outputs["y"].name], {signature.inputs["x"].name: X.numpy()})
    assert y[1] == expected
