import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_no_pass_failed, assert_same, noise, ops_in, unoptimized
from tf_grappler_py.tf_internals import ConcreteFunction, eager_context


def foldable(x):
    return x * tf.exp(tf.constant(2.0))


def test_holds_the_optimized_graph():
    function = grappler.optimize(tf.function(foldable))
    assert "not been traced" in str(function.report)
    concrete = function.get_concrete_function(tf.TensorSpec([None]))
    assert isinstance(concrete, ConcreteFunction)
    assert "Exp" not in ops_in(concrete)
    assert_no_pass_failed(function.report)
    assert_same(concrete(noise(3)), foldable(noise(3)))
    assert_same(concrete(x=noise(4)), foldable(noise(4)))
    assert function.__name__ == "foldable"


def test_retraces_as_tf_function_does():
    def fn(x, scale=2, *, flag=False):
        traces.append(1)
        return -x * scale if flag else x * scale

    calls = [((noise(2),), {}), ((noise(2), 3), {}), ((noise(3),), {"flag": True}), ((), {"x": noise(2), "scale": 3})]
    calls += [((noise(2), noise(2, seed=1)), {}), ((np.ones(2, np.float32),), {}), ((tf.constant([1, 2]),), {})]
    counts = []
    for wrapped in (grappler.optimize(fn), tf.function(fn)):
        traces = []
        results = [wrapped(*args, **kwargs) for args, kwargs in calls * 2]
        counts.append(len(traces))
        assert_same(results, [tf.convert_to_tensor(fn(*args, **kwargs)) for args, kwargs in calls * 2])
    assert counts[0] == counts[1]


def test_a_repeated_call_skips_dispatch(monkeypatch):
    function = grappler.optimize(lambda pair, named: pair[0] - pair[1] * named["b"] + named["a"])
    arguments = [([noise(2, seed=s), noise(2, seed=s + 1)], {"b": noise(1, seed=s), "a": noise(2, 1)}) for s in (1, 5)]
    function(*arguments[0])
    monkeypatch.setattr(function, "_call", None)
    assert_same(function(*arguments[1]), function.python_function(*arguments[1]))


def test_one_tensor_passed_twice_teaches_no_wrong_order():
    function = grappler.optimize(lambda named: named["a"] - 2 * named["b"])
    x, y = noise(2), noise(2, seed=1)
    function({"b": x, "a": x})
    for _ in range(2):
        assert_same(function({"b": x, "a": y}), y - 2 * x)


def test_input_signature_converts_and_checks():
    function = grappler.optimize(tf.function(foldable, input_signature=[tf.TensorSpec([None])]))
    for x in ([1, 2], np.ones(3), noise(2), noise(5), noise(2)):
        assert_same(function(x), foldable(tf.cast(x, tf.float32)))
    assert function.experimental_get_tracing_count() == 1
    with pytest.raises(TypeError):
        function(noise(2, 2))


def test_methods_have_traces_and_variables_of_their_own():
    class Counter(tf.Module):
        total = None

        @grappler.optimize
        @tf.function
        def add(self, x):
            if self.total is None:
                self.total = tf.Variable(0.0)
            return self.total.assign_add(x)

    first, second, one = Counter(), Counter(), tf.constant(1.0)
    assert [float(each.add(one)) for each in (first, first, second, first)] == [1, 2, 1, 3]
    assert_no_pass_failed(first.add.report)
    gone = weakref.ref(first)
    del first
    gc.collect()
    assert gone() is None


def test_a_variable_may_start_from_an_argument():
    state = []

    @grappler.optimize
    def fn(x):
        if not state:
            state.append(tf.Variable(x * 2))
        return state[0] + x

    assert [float(fn(tf.constant(x))) for x in (1.0, 5.0, 6.0)] == [3, 7, 8]


def test_composite_values_and_variable_arguments():
    def fn(ragged, sparse, variable):
        variable.assign_add(1.0)
        return {"r": ragged * variable, "s": (tf.sparse.add(sparse, sparse), None)}

    function = grappler.optimize(fn)
    values = tf.ragged.constant([[1.0], [2.0, 3.0]]), tf.sparse.from_dense([[0.0, 1.0]])
    for start in (1.0, 2.0):
        assert_same(function(*values, tf.Variable(start)), unoptimized(fn)(*values, tf.Variable(start)))


def test_run_functions_eagerly():
    function = grappler.optimize(lambda x: tf.constant(tf.executing_eagerly()))
    assert not function(noise(1))
    tf.config.run_functions_eagerly(True)
    try:
        assert function(noise(1))
    finally:
        tf.config.run_functions_eagerly(False)


def test_jit_compiled_function_is_left_to_xla():
    function = grappler.optimize(tf.function(foldable, jit_compile=True))
    assert_same(function(noise(2)), foldable(noise(2)))
    assert "XLA" in str(function.report) and not function.report.passes


def test_concrete_function_is_left_unchanged():
    source = tf.function(foldable).get_concrete_function(tf.TensorSpec([None]))
    function = grappler.optimize(source)
    assert_same(function(noise(3)), source(noise(3)))
    assert "Exp" in ops_in(source) and "Exp" not in ops_in(function)
    assert "_call_flat" not in vars(source)


def test_keras_model_takes_its_arguments():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(64), keras.layers.Dropout(0.5)])
    function, x = grappler.optimize(model), noise(2, 4)
    assert_same(function(x), model(x))
    assert np.count_nonzero(function(x, training=True)) < 120


def test_builtin_grappler_is_off_and_stays_on_for_others():
    def fn(x, y):
        return tf.logical_not(x < y) | (x > 9.0)

    nan = tf.constant([np.nan] * 2)
    assert grappler.optimize(fn)(nan, nan).numpy().all()
    assert not tf.function(fn)(nan, nan).numpy().any()  # Built-in Grappler's answer.


def test_eight_threads_optimize_once_and_get_their_own_answers():
    built = []

    @grappler.rule("Tanh")
    def count_builds(node, b):
        built.append(b.context.report)

    function = grappler.optimize(lambda x: tf.tanh(foldable(x)), rules=[count_builds])
    inputs = [noise(5, seed=seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(function, inputs)), [tf.tanh(foldable(x)) for x in inputs])
    assert len(set(map(id, built))) == 1


def test_a_missed_deadline_runs_the_last_good_graph():
    @grappler.rule("Mul")
    def run_out_of_time(node, b):
        b.context.deadline = 0

    function = grappler.optimize(foldable, rules=[run_out_of_time])
    assert_same(function(noise(2)), foldable(noise(2)))
    assert "deadline" in str(function.report)


def test_an_interrupt_leaves_the_function_usable():
    interrupts = [KeyboardInterrupt]

    @grappler.rule("Mul")
    def interrupt(node, b):
        if interrupts:
            raise interrupts.pop()

    function = grappler.optimize(foldable, rules=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        function(noise(2))
    assert gc.isenabled()
    assert_same(function(noise(2)), foldable(noise(2)))


def test_dropping_a_function_frees_what_it_registered():
    def names():
        gc.collect()
        return {name for name in eager_context.context().list_function_names() if "foldable" in name}

    before = names()
    function = grappler.optimize(foldable)
    function.get_concrete_function(noise(2))(noise(2))
    assert names() > before
    del function
    assert names() <= before


def test_bad_options_fail_at_once():
    with pytest.raises(grappler.OptionError, match="constfold"):
        grappler.optimize(disable=["constfld"])
    with pytest.raises(grappler.OptionError, match="freeze"):
        grappler.optimize(foldable, frezee=True)
    with pytest.raises(grappler.OptionError, match="function or a model"):
        grappler.optimize(3)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_it_can_be_copied_before_its_first_call(duplicate):
    function = duplicate(grappler.optimize(foldable, disable=["remap"]))
    assert_same(function(noise(3)), foldable(noise(3)))
    assert function.report.rules["fold_constants"] and "remap" in function.options.disable
