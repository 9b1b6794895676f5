import contextlib
import runpy

import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.models.builders import WRONG_RULE, contents, v1, write_graph
from tf_grappler_py.models.sources import read_source


@pytest.fixture
def wrong_rule(tmp_path_factory):
    file = tmp_path_factory.mktemp("rules") / "wrong.py"
    file.write_text(WRONG_RULE)
    return runpy.run_path(str(file))["tanh_as_sigmoid"]


def notes(tmp_path, build, **options):
    source = write_graph(tmp_path / "in.pb", build)
    return " ".join(grappler.optimize_saved_model(source, tmp_path / "out.pb", **options).notes)


def test_a_wrong_rule_leaves_the_earlier_result_in_place(dense, tmp_path, wrong_rule):
    grappler.optimize_saved_model(dense, tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(grappler.ResultsDifferError, match="output y differs"):
        grappler.optimize_saved_model(dense, tmp_path / "out", rules=[wrong_rule], force=True)
    assert contents(tmp_path) == before


def test_draws_excuse_only_the_outputs_that_depend_on_them(tmp_path, wrong_rule):
    def build():
        x = v1.placeholder(tf.float32, [4])
        tf.add(x, tf.random.normal([4]), name="noisy"), tf.tanh(x)

    with pytest.raises(grappler.ResultsDifferError, match="Tanh"):
        notes(tmp_path, build, rules=[wrong_rule])
    assert "'noisy:0' of 'graph' is unchecked" in notes(tmp_path, build)


def test_a_writer_is_never_run(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [])
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "leak"), "x")]):
            tf.identity(x)

    assert "WriteFile would act outside" in notes(tmp_path, build)
    assert not (tmp_path / "leak").exists()


def test_an_endless_loop_is_stopped(tmp_path):
    def build():
        tf.while_loop(lambda x: x * x >= 0, lambda x: [tf.sin(x)], [v1.placeholder(tf.float32, [])])

    assert "did not finish" in notes(tmp_path, build, time_limit=0.1)


def test_an_op_that_is_not_loaded_passes_through(tmp_path):
    graph_def = read_source(write_graph(tmp_path / "in.pb")).serving_graph.graph_def
    graph_def.node.add(name="z", op="Homemade", input=["y"]).attr["knob"].i = 3
    (tmp_path / "in.pb").write_bytes(graph_def.SerializeToString())
    report = grappler.optimize_saved_model(tmp_path / "in.pb", tmp_path / "out.pb")
    assert "not checked" in " ".join(report.notes)
    assert graph_def.node[-1] in read_source(tmp_path / "out.pb").serving_graph.graph_def.node


@pytest.mark.parametrize(("gap", "is_tie"), [(1e-6, True), (1e-2, False)])
def test_an_index_may_differ_only_where_floats_tie(tmp_path, gap, is_tie):
    @grappler.rule("Tanh")
    def mirror(node, b):
        """Near zero, this swaps the order of the scores."""
        return b.op("Neg", node.inputs[0])

    def build():
        scores = tf.tanh(v1.placeholder(tf.float32, [2], "x")) + 1.0
        tf.argmax(scores)

    options = {"rules": [mirror], "inputs": {"x": [gap, 0]}}
    with contextlib.nullcontext() if is_tie else pytest.raises(grappler.ResultsDifferError):
        assert "Checked" in notes(tmp_path, build, **options)
