import os
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py
from tests.v1_graphs import after, function, graph_def_of, kept_function, optimized, placeholder, run, v1
from tf_grappler_py import DeadlineError, OptionError, PassError, optimize_graph_def, register_pass
from tf_grappler_py.ir import make_attrs
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.passes import builtin_passes, declare
from tf_grappler_py.plan import ORDER
from tf_grappler_py.rewrite import context as context_module

_X = {"x:0": [1, 2]}
_NAMES = [
    *["pruning", "function", "common_subgraph_elimination", "debug_stripper", "constfold", "shape"],
    *["auto_mixed_precision", "auto_mixed_precision_mkl", "pin_to_host", "arithmetic", "layout", "remap", "loop"],
    *["dependency", "memory", "autoparallel", "scoped_allocator"],
]
_TOGGLES = {
    "function": "function_optimization",
    "common_subgraph_elimination": "common_subgraph_elimination",
    "constfold": "constant_folding",
    "shape": "shape_optimization",
    "arithmetic": "arithmetic_optimization",
    "remap": "remapping",
    "dependency": "dependency_optimization",
}


def simple():
    x = placeholder("x")
    tf.add(tf.sin(tf.identity(x)) * tf.square(3.0), tf.sin(x), "out")


def optimize(build=simple, **config):
    return optimized(build, ["out:0"], config=RewriterConfig(**config))


def names(result):
    return [each.name for each in result.report.passes if each.graph == "main graph"]


@pytest.fixture
def custom():
    """Registers a function of a graph and a context as a pass, for one test."""
    before = dict(declare.registered_passes)
    yield lambda name, run: register_pass(name)(lambda parameters, config: run)
    declare.registered_passes.clear()
    declare.registered_passes.update(before)


def sines_to_cosines(graph, context):
    for node in graph.find(["Sin"]):
        graph.set_attrs(node, make_attrs("Cos", [node.output.dtype]))


def test_every_built_in_pass_has_a_place_in_the_order():
    assert set(builtin_passes()) <= set(ORDER)


@pytest.mark.parametrize("name", _NAMES)
def test_each_of_grapplers_names_selects_a_pass(name):
    assert names(optimize(optimizers=[name]))[0] == name


@pytest.mark.parametrize(("name", "toggle"), _TOGGLES.items())
def test_a_pass_is_switched_off_by_its_toggle_or_its_name(name, toggle):
    assert name in names(optimize())
    assert name not in names(optimize(**{toggle: "OFF"}))
    assert name not in names(optimized(simple, ["out"], disable=[name]))
    assert name in names(optimize(optimizers=[name], **{toggle: "OFF"}))


def test_the_remaining_switches():
    assert "pruning" not in names(optimize(disable_model_pruning=True))
    assert "common_subgraph_elimination" not in names(optimize(arithmetic_optimization="OFF"))
    assert "control_reduction" not in names(optimized(simple, ["out"], disable=["dependency"]))
    result = optimize(disable_meta_optimizer=True, optimizers=["constfold"])
    assert not names(result) and list(result.graph_def.node) == list(result.original.node)


def test_named_passes_run_in_their_order_in_each_iteration():
    assert names(optimize(optimizers=["shape", "pruning"])) == ["shape", "pruning"] * 2
    assert names(optimize(optimizers=["shape", "pruning"], meta_optimizer_iterations="ONE")) == ["shape", "pruning"]


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(OptionError, match="Did you mean 'constfold'"):
        optimize(optimizers=["constfld"])


def test_a_small_graph_is_left_alone_and_a_shrunken_one_gets_no_second_iteration():
    assert "fewer than min_graph_nodes" in optimize(min_graph_nodes=9).report.notes[0]
    assert not names(optimize(min_graph_nodes=9))
    shrunken = names(optimize(min_graph_nodes=8))
    assert shrunken.count("constfold") == shrunken.count("remap") == 1


def test_the_report_counts_nodes_and_edges_and_the_source_is_untouched():
    graph_def = graph_def_of(simple)
    graph_def.versions.producer = 1234
    before = graph_def.SerializeToString(deterministic=True)
    result = optimize(graph_def, optimizers=["pruning"])
    first, second = result.report.passes
    assert (first.nodes_before, first.nodes_after, first.edges_before, first.edges_after) == (8, 7, 8, 7)
    assert first.changed and not second.changed
    assert result.graph_def.versions.producer == 1234
    assert graph_def.SerializeToString(deterministic=True) == before


def test_a_pass_that_raises_is_rolled_back(custom):
    def vandal(graph, context):
        sines_to_cosines(graph, context)
        for node in list(reversed(graph.order())):
            graph.remove(node)
        raise KeyError("oops")

    custom("vandal", vandal)
    result = optimize(optimizers=["vandal", "constfold"])
    assert result.graph_def == optimize(optimizers=["constfold"]).graph_def
    assert [each.error for each in result.report.passes] == ["KeyError('oops')", None] * 2
    with pytest.raises(PassError, match=r"vandal failed.*oops"):
        optimize(optimizers=["vandal"], fail_on_optimizer_errors=True)


def test_a_missed_deadline_stops_the_run(custom, monkeypatch):
    ran, later = [], types.SimpleNamespace(monotonic=lambda: time.monotonic() + 7200)
    custom("slow", lambda graph, context: monkeypatch.setattr(context_module, "time", later))
    custom("next", lambda graph, context: ran.append(graph.name))
    with pytest.raises(DeadlineError, match="3600000 ms"):
        optimize(optimizers=["slow", "next"], meta_optimizer_timeout_ms=3_600_000)
    assert not ran
    optimize(optimizers=["slow", "next"], meta_optimizer_timeout_ms=-1)
    assert len(ran) == 2


@pytest.mark.parametrize("verifier", ["inter_optimizer_verifier_config", "post_optimization_verifier_config"])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda graph, out: graph.remove(out.inputs[0].node), "not in the graph"),
        (lambda graph, out: graph.set_inputs(out, out.inputs[:1]), "takes inputs"),
        (lambda graph, out: graph.add_control(out.inputs[0].node, out), "cycle"),
    ],
)
def test_a_verifier_fails_the_run(custom, verifier, harm, message):
    custom("harm", lambda graph, context: harm(graph, graph.nodes["out"]))
    with pytest.raises(PassError, match=message):
        optimize(optimizers=["harm"], meta_optimizer_iterations="ONE", **{verifier: {"structure_verifier": "ON"}})


def test_custom_passes_get_their_parameters_and_follow_the_others(custom):
    seen = []

    @register_pass("noting")
    def noting(parameters, config):
        seen.append((parameters, config.graph_options.rewrite_options.min_graph_nodes))
        return lambda graph, context: None

    entry = {"name": "noting", "parameter_map": {"level": tf.compat.v1.AttrValue(i=3)}}
    assert (
        names(optimize(optimizers=["shape"], custom_optimizers=[entry], min_graph_nodes=2)) == ["shape", "noting"] * 2
    )
    assert names(optimize(optimizers=["noting", "shape"], custom_optimizers=[entry])) == ["noting", "shape"] * 2
    assert seen == [({"level": 3}, 2), ({"level": 3}, 0)]
    with pytest.raises(OptionError, match="already registered"):
        custom("noting", print)
    register_pass("broken")(lambda parameters, config: parameters["missing"])
    with pytest.raises(PassError, match="broken could not be initialized"):
        optimize(optimizers=["broken"])


def calling(wrap):
    return lambda: tf.identity(wrap(lambda x: function(lambda x: tf.sin(x))(x) + 0.5)(placeholder("x")), "out")


def function_ops(result):
    return {node.op for each in result.graph_def.library.function for node in each.node_def}


def test_a_changed_callee_changes_the_result_and_not_the_originals(custom):
    custom("cosines", sines_to_cosines)
    callee = kept_function(lambda x: tf.sin(x))
    original, x = function(lambda x: callee(x) + 1), tf.constant(0.0)
    assert original(x) == 1
    changed = tf_grappler_py.optimize(original, config=RewriterConfig(optimizers=["function", "cosines"]))
    assert (changed(x), original(x), callee(x)) == (2, 1, 0)
    assert "PartitionedCall" in [op.type for op in changed.get_concrete_function(x).graph.get_operations()]


def test_unreachable_functions_go_and_the_others_are_optimized_once():
    def build():
        calling(kept_function)()
        function(lambda: tf.constant(1))()

    result = optimize(build, optimizers=["function", "pruning"], meta_optimizer_iterations="ONE", min_graph_nodes=-1)
    assert len(result.graph_def.library.function) == 1
    assert len(result.report.passes) == 4
    result.agrees(_X)


def test_functions_are_optimized_though_the_main_graph_is_small_unless_the_item_forbids_it():
    assert "PartitionedCall" not in function_ops(optimize(calling(kept_function)))
    result = optimized(calling(kept_function), ["out"], item={"optimize_function_library": False})
    assert "PartitionedCall" in function_ops(result)


def xla_launch():
    graph_def = graph_def_of(calling(kept_function))
    call = next(node for node in graph_def.node if node.op == "PartitionedCall")
    name = call.attr["f"].func.name
    call.ClearField("attr")
    call.op, call.attr["function"].func.name, call.attr["Nresources"].i = "XlaLaunch", name, 0
    call.attr["Tconstants"].list.SetInParent()
    call.attr["Targs"].list.type[:] = call.attr["Tresults"].list.type[:] = [1]
    return graph_def


def tpu_graph():
    graph_def = graph_def_of(calling(kept_function))
    graph_def.node.add(name="metadata", op="TPUReplicateMetadata").attr["num_replicas"].i = 1
    return graph_def


def data_pipeline():
    dataset = tf.data.Dataset.from_tensors(placeholder("x")).map(lambda x: function(lambda x: tf.sin(x))(x))
    tf.identity(dataset.get_single_element(), "out")


@pytest.mark.parametrize(
    "make",
    [lambda: calling(lambda fn: function(fn, jit_compile=True)), xla_launch, tpu_graph, lambda: data_pipeline],
    ids=["jit_compile", "XlaLaunch", "TPU", "tf.data"],
)
def test_functions_that_others_compile_are_left_alone_with_their_callees(custom, make):
    custom("cosines", sines_to_cosines)
    result = optimize(make(), custom_optimizers=[{"name": "cosines"}], min_graph_nodes=-1)
    assert len(result.graph_def.library.function) == 2
    assert all(each in result.original.library.function for each in result.graph_def.library.function)


def parametrized(**attrs):
    graph_def, typed = graph_def_of(lambda: placeholder("x")), {"T": tf.compat.v1.AttrValue(placeholder="T")}
    arguments = {"input_arg": [{"name": "a", "type_attr": "T"}], "output_arg": [{"name": "b", "type_attr": "T"}]}
    graph_def.library.function.add(
        signature={"name": "Wave", "attr": [{"name": "T", "type": "type"}], **arguments},
        node_def=[
            {"name": "same", "op": "Identity", "input": ["a"], "attr": typed},
            {"name": "sin", "op": "Sin", "input": ["same:output:0"], "attr": typed},
        ],
        ret={"b": "sin:y:0"},
        attr={name: tf.compat.v1.AttrValue(b=value) for name, value in attrs.items()},
    )
    graph_def.node.add(name="out", op="Wave", input=["x"], attr={"T": tf.compat.v1.AttrValue(type=1)})
    return graph_def


def test_a_parametrized_function_is_inlined_or_specialized_or_left_as_it_is():
    inlined = optimized(parametrized(), ["out:0"])
    assert "Sin" in inlined.ops and not inlined.graph_def.library.function
    specialized = optimized(parametrized(_noinline=True), ["out:0"])
    assert function_ops(specialized) == {"Sin"} and not specialized.graph_def.library.function[0].signature.attr
    for result in (inlined, specialized):
        np.testing.assert_allclose(run(result.graph_def, "out:0", _X), np.sin([1, 2]), 1e-6)
    kept = optimized(parametrized(_noinline=True, _nospecialize=True), ["out:0"])
    assert kept.graph_def.library == kept.original.library


def test_a_function_that_is_differentiated_at_run_time_keeps_its_gradient():
    def build():
        fn = function(lambda x: x * tf.stop_gradient(tf.identity(x))).get_concrete_function(tf.TensorSpec([2]))
        fn.add_to_graph(v1.get_default_graph())
        inputs = [placeholder("x"), tf.ones([2])]
        tf.identity(tf.raw_ops.SymbolicGradient(input=inputs, Tout=[tf.float32], f=fn)[0], "out")

    result = optimized(build, ["out:0"])
    assert function_ops(result) == {"Mul", "StopGradient"}
    np.testing.assert_equal(result.agrees(_X), [[1, 2]])


def test_a_recursive_function_still_finds_itself():
    def build():
        def body(n):
            return tf.cond(n > 0, lambda: n + kept_function(lambda n: tf.identity(n))(n - 1), lambda: tf.identity(0))

        tf.identity(function(body)(placeholder("n", (), tf.int32)), "out")

    graph_def = graph_def_of(build)
    outer = next(node for node in graph_def.node if node.op == "PartitionedCall").attr["f"].func.name
    for node in (node for each in graph_def.library.function for node in each.node_def if node.op == "PartitionedCall"):
        node.attr["f"].func.name = outer
    result = optimized(graph_def, ["out:0"])
    defined = {each.signature.name for each in result.graph_def.library.function}
    nodes = [*result.graph_def.node, *(node for each in result.graph_def.library.function for node in each.node_def)]
    called = {value.func.name for node in nodes for value in node.attr.values()} - {""}
    assert called == defined


def busy():
    x, shared = placeholder("x"), function(lambda a, b: (tf.sin(a) * b, tf.cos(a) + b))
    checks = [tf.debugging.assert_less(x, float(bound)) for bound in range(5, 11)]
    with after(*checks):
        _, y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, sum(shared(y, x))), (0, tf.identity(x)))
    tf.add_n([shared(y, tf.constant(2.0))[0], kept_function(lambda y: y * 2 * 1)(y), y, tf.negative(-y)], "out")


def test_the_result_does_not_depend_on_the_hash_seed(tmp_path):
    graph_def, source = graph_def_of(busy), tmp_path / "graph.pb"
    source.write_bytes(graph_def.SerializeToString())
    script = """if True:
        import sys, pathlib, tensorflow as tf, tf_grappler_py
        graph_def = tf.compat.v1.GraphDef.FromString(pathlib.Path(sys.argv[1]).read_bytes())
        result = tf_grappler_py.optimize_graph_def(graph_def, {"out", "while"}).graph_def
        sys.stdout.buffer.write(result.SerializeToString(deterministic=True))"""
    other_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = os.environ | {"PYTHONHASHSEED": other_seed}
    there = subprocess.check_output(
        [sys.executable, "-c", script, source], env=environment, cwd=Path(__file__).parents[1]
    )
    assert there == optimize_graph_def(graph_def, {"out", "while"}).graph_def.SerializeToString(deterministic=True)


def test_attributes_are_read_in_the_order_of_their_names():
    """A proto's map has another order in each process, which would decide that of the library."""
    graph, _ = tf_grappler_py.Item(graph_def_of(busy)).load()
    assert all(list(node.attrs.stated) == sorted(node.attrs.stated) for node in graph)
