"""Users' own rules and passes."""

import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.rules.harness import Case, f32
from tests.rules.programs import Program
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.passes.declare import registered_passes


@grappler.rule("RealDiv", numerics=grappler.ROUNDING, keeps_gradients=True)
def sine_over_cosine(node, b):
    top, bottom = node.inputs
    if top.op == "Sin" and bottom.op == "Cos" and top.node.inputs == bottom.node.inputs:
        return b.op("Tan", *top.node.inputs)


@grappler.rule("Sin", numerics=grappler.FINITE)
def small_angle(node, b):
    return node.inputs[0]


def slope(x):
    return tf.sin(x) / tf.cos(x)


def optimized(**options):
    program = Program.trace(slope, [f32[3]])
    graph_def, report = grappler.optimize_graph_def(program.graph_def, program.fetches, **options)
    return {node.op for node in graph_def.node} - {"Identity", "Placeholder"}, report


@pytest.fixture
def register():
    before = dict(registered_passes)
    yield grappler.register_pass
    registered_passes.clear()
    registered_passes.update(before)


def test_an_own_rule_has_the_safety_of_a_built_in_one():
    Case(sine_over_cosine, slope).fires(f32[None], leaves=["Tan"])
    Case(sine_over_cosine, lambda x, y: tf.sin(x) / tf.cos(y)).holds_back(f32[2], f32[2])


def test_an_own_rule_reaches_loop_bodies_through_the_decorator():
    def twice(x, count):
        return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, slope(x)), (0, x))[1]

    fast = grappler.optimize(twice, rules=[sine_over_cosine])
    np.testing.assert_allclose(fast(tf.constant(0.5), tf.constant(2)), np.tan(np.tan(0.5)), rtol=1e-5)
    assert fast.report.rules["sine_over_cosine"] >= 1


def test_an_own_rule_obeys_disable_and_its_numerics():
    assert optimized(rules=[sine_over_cosine], disable="sine_over_cosine")[0] == {"Sin", "Cos", "RealDiv"}
    assert "Sin" in optimized(rules=[small_angle])[0]
    assert "Sin" not in optimized(rules=[small_angle], fast_math=True)[0]
    aggressive = RewriterConfig(arithmetic_optimization=RewriterConfig.AGGRESSIVE)
    assert "Sin" not in optimized(rules=[small_angle], config=aggressive)[0]


@pytest.mark.parametrize(
    ("propose", "complaint"),
    [
        (lambda node, b: 1 / 0, "ZeroDivisionError"),
        (lambda node, b: b.op("IsNan", *node.inputs), "its replacement is bool"),
        (lambda node, b: b.op("Sine", *node.inputs), "Sine"),
        (lambda node, b: b.op("Sin", *node.inputs), "kept firing"),
        (lambda node, b: 1.0, "must return"),
        (lambda node, b: node.inputs[0].node, "must return"),
    ],
)
def test_a_broken_rule_is_named_and_rolled_back(propose, complaint):
    ops, report = optimized(rules=[grappler.rule("Sin")(propose)])
    error = next(run.error for run in report.passes if run.error)
    assert "<lambda>" in error and complaint in error
    assert ops == {"Sin", "Cos", "RealDiv"}


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: grappler.rule(slope), "names of its ops"),
        (lambda: grappler.rule(["Sin", "Cos"]), "names of its ops"),
        (lambda: grappler.rule("Sin", numerics="finite"), "numerics must be"),
        (lambda: grappler.rule("Sin", stage="algebra"), "stage must be"),
        (lambda: optimized(rules=[slope]), "is not a rule"),
        (lambda: optimized(rules=[grappler.rule("Sin")(slope), grappler.rule("Cos")(slope)]), "two rules are named"),
    ],
)
def test_a_mistaken_declaration_says_what_is_wrong(declare, complaint):
    with pytest.raises(grappler.OptionError, match=complaint):
        declare()


def test_an_own_pass_gets_its_parameters_and_the_config(register):
    seen = []

    @register("swap")
    def swap(parameters, config):
        seen.append((parameters, config.inter_op_parallelism_threads))

        def run(graph, context):
            for node in graph.find([parameters["old"]]):
                graph.replace_uses(node.output, graph.add_op(node.name, parameters["new"], *node.inputs).output)
                graph.remove(node)

        return run

    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=3)
    parameters = config.graph_options.rewrite_options.custom_optimizers.add(name="swap").parameter_map
    parameters["old"].s, parameters["new"].s = b"Sin", b"Exp"
    parameters["sizes"].list.i.extend([1, 2])
    ops, report = optimized(config=config)
    assert ops == {"Exp", "Cos", "RealDiv"}
    assert seen == [({"new": "Exp", "old": "Sin", "sizes": (1, 2)}, 3)]
    assert "swap" in [run.name for run in report.passes]
    assert "Sin" in optimized(config=config, disable="swap")[0]


def test_a_failing_pass_is_rolled_back(register):
    def run(graph, context):
        for node in graph.find(["Sin"]):
            graph.replace_uses(node.output, node.inputs[0])
        raise RuntimeError("halfway")

    register("fragile")(lambda parameters, config: run)
    ops, report = optimized(config=RewriterConfig(optimizers=["fragile", "pruning"]))
    assert "Sin" in ops and "halfway" in report.passes[0].error
    with pytest.raises(grappler.OptionError, match="already registered"):
        register("fragile")(lambda parameters, config: run)
