import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.comparison.wrong import WRONG_PASS, X, sine_as_its_argument, waves
from tf_grappler_py.comparison.functions import FunctionSubject
from tf_grappler_py.comparison.subject import Entrant
from tf_grappler_py.errors import CannotRunError
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.rules import builtin_rules
from tf_grappler_py.tf_internals import eager_context

ONLY_OWN_RULES = RewriterConfig(optimizers=["arithmetic"])
BUILTIN_RULES = [rule.name for rule in builtin_rules()]


def compare(*args, seconds=0, **keywords):
    return grappler.compare(*args, seconds=seconds, **keywords)


def test_a_keras_model_gets_every_figure():
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    result = compare(model, X, training=False, freeze=True, seconds=0.01)
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))["contenders"]
    assert result.agrees
    assert list(figures) == ["no optimizer", "built-in Grappler", "tf_grappler_py", "XLA"]
    assert all(each["agrees"] and each["latency"]["turns"] >= 3 and each["first_seconds"] for each in figures.values())
    assert result.ours.nodes < result.builtin.nodes < result.contenders["no optimizer"].nodes
    assert "ReadVariableOp" in result.builtin.ops
    assert "ReadVariableOp" not in result.ours.ops
    assert all(each.peak_bytes > 48 and each.optimize_seconds for each in (result.ours, result.builtin))
    assert all(part in str(result) for part in ("Latency", "Peak memory", "Largest difference", "results agree"))


def test_options_come_from_the_decorator_unless_they_are_given():
    weight = tf.Variable(2.0)
    function = grappler.optimize(lambda x, scale: x * weight * scale + 1, freeze=True)
    assert compare(function, X, scale=3).report.frozen
    assert not compare(function, X, kwargs={"scale": 3}, freeze=False).report.frozen
    assert compare(function.get_concrete_function(X, 3), X, 3).report.frozen
    with pytest.raises(grappler.OptionError, match="'freeze'"):
        compare(function, X, 3, freze=True)


@pytest.mark.parametrize("process_wide_off", [False, True])
def test_each_contender_runs_under_its_own_optimizer(process_wide_off, monkeypatch):
    """The runtime's record of the graphs that it ran is the witness."""
    context = eager_context.context()
    monkeypatch.setitem(context._optimizer_experimental_options, "disable_meta_optimizer", process_wide_off)
    monkeypatch.setattr(context._thread_local_data, "function_call_options", None)
    before = context.function_call_options.config_proto_serialized
    function = tf.function(lambda x: tf.sin(-tf.negative(x)) + tf.exp(tf.cos(x)), jit_compile=False)
    # Only built-in Grappler removes the negations, and only our wrong rule removes the sine.
    options = Options.parse({"rules": [sine_as_its_argument], "config": ONLY_OWN_RULES, "disable": BUILTIN_RULES})
    subject, ran = FunctionSubject(function, [X], {}, options), {}
    for entrant in subject.entrants:
        runner = subject.runner(entrant, options)
        context.enable_graph_collection()
        try:
            runner.call()
            graphs = context.export_run_metadata().function_graphs
        finally:
            context.disable_graph_collection()
        ran[entrant] = {node.op for each in graphs for part in each.partition_graphs for node in part.node}
    assert {"Neg", "Sin"} <= ran[Entrant.NONE]
    assert "Neg" not in ran[Entrant.BUILTIN] and ran[Entrant.BUILTIN]
    assert "Neg" in ran[Entrant.OURS] and "Sin" not in ran[Entrant.OURS]
    assert "Cos" not in ran[Entrant.XLA]
    assert context.function_call_options.config_proto_serialized == before


def test_xla_really_compiles_and_its_failure_is_only_noted():
    result = compare(lambda x: tf.strings.length(tf.strings.as_string(x)), X)
    assert result.agrees
    assert "XLA" in result.contenders["XLA"].error


def test_a_wrong_rule_is_named_with_its_node():
    result = compare(waves, X, rules=[sine_as_its_argument])
    assert not result.agrees
    assert result.report.rules["sine_as_its_argument"] == 2
    assert (result.culprit.kind, result.culprit.name, result.culprit.node) == ("rule", "sine_as_its_argument", "wave")
    assert "rule sine_as_its_argument at node wave" in str(result)
    assert compare(waves, X, rules=[sine_as_its_argument], disable=result.culprit.name).agrees


def test_a_wrong_pass_is_named():
    culprit = compare(waves, X, config=WRONG_PASS).culprit
    assert (culprit.kind, culprit.name) == ("pass", "sine_as_cosine")


def test_a_wrong_write_is_found_though_the_outputs_agree():
    total = tf.Variable(X)

    def accumulate(x):
        total.assign_add(tf.sin(x))
        return x + 1

    result = compare(accumulate, X, rules=[sine_as_its_argument])
    assert [output.name for output in result.ours.agreement.differing] == ["variables"]
    assert result.culprit.name == "sine_as_its_argument"


def test_a_training_step_leaves_variables_as_they_were():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dropout(0.2)])
    optimizer, counter = keras.optimizers.Adam(), tf.Variable(0)
    optimizer.build(model.trainable_variables)

    def step(x, counter):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x, training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss, "steps": counter.assign_add(1), "nothing": None}

    variables = [*model.variables, *optimizer.variables, counter]
    before = [variable.numpy() for variable in variables]
    result = compare(step, X, counter, freeze=True, seconds=0.01)
    assert result.agrees
    assert not result.ours.agreement.unchecked
    assert "Nothing was frozen" in str(result)
    assert all(np.array_equal(variable.numpy(), value) for variable, value in zip(variables, before))


@pytest.mark.parametrize("wrap", [tf.function, grappler.optimize])
def test_seeded_streams_go_on_where_they_were(wrap):
    def make():
        def draw(x):
            for _ in tf.range(tf.size(x)):
                x += tf.random.uniform([], seed=3)
            return x + tf.random.normal([], seed=4)

        return wrap(draw)

    undisturbed = tf.function(make().python_function)
    expected = [undisturbed(X).numpy() for _ in range(2)]
    function = make()
    first = function(X).numpy()
    result = compare(function, X)
    assert result.agrees and not result.ours.agreement.unchecked
    np.testing.assert_allclose([first, function(X).numpy()], expected, rtol=1e-5)


def test_only_outputs_of_unseeded_draws_go_unchecked():
    result = compare(lambda x: {"noisy": x + tf.random.normal([]), "plain": x * 2}, X)
    assert result.agrees
    assert {output.name for output in result.ours.agreement.unchecked} == {"noisy", "noisy, second call"}


def test_an_index_may_differ_at_a_tie():
    weights = np.array([[1.0, 1.001], [0, 0], [0, 0]], np.float32)  # bfloat16 cannot tell the columns apart.
    result = compare(tf.function(lambda x: tf.function(tf.argmax)(x @ weights, 1)), X, precision="bfloat16")
    assert result.agrees
    assert "where floats tie" in result.ours.agreement.outputs[0].reason
    assert not compare(lambda x: tf.argmax(tf.sin(x) * 2, 1), X, rules=[sine_as_its_argument]).agrees


def test_nothing_is_written_or_printed(tmp_path, capfd):
    def noisy(x):
        tf.print("printed")
        tf.function(lambda: tf.io.write_file(str(tmp_path / "file"), tf.strings.as_string(x[0, 0])) and None)()
        return x + 1

    assert compare(noisy, X).agrees
    assert not list(tmp_path.iterdir())
    assert "printed" not in "".join(capfd.readouterr())


def test_what_cannot_be_undone_is_refused():
    calls, numbers = [], iter(tf.data.Dataset.range(5))
    with pytest.raises(CannotRunError, match="outside this process"):
        compare(lambda x: tf.py_function(lambda: calls.append(1) or 1.0, [], tf.float32) + x, X)
    with pytest.raises(CannotRunError, match="iterator"):
        compare(lambda: next(numbers))
    assert not calls
    assert next(numbers) == 0


def test_a_table_may_be_read():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    assert compare(lambda words: table.lookup(words) + 1, tf.ragged.constant([["a"], ["b", "a"]])).agrees


def test_an_endless_call_is_given_up():
    with pytest.raises(CannotRunError, match=r"did not finish within 0\.2 s"):
        compare(lambda x: tf.while_loop(lambda x: x[0, 0] > 0, lambda x: [tf.abs(x)], [x]), X, time_limit=0.2)


def test_an_original_that_raises_is_an_error():
    with pytest.raises(CannotRunError, match=r"the original cannot be run.*indices"):
        compare(lambda x, i: tf.gather(x, i), X, tf.constant(7))
