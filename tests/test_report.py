import json

import keras
import numpy as np
import pytest
import rich.console
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.report import Candidate, PassRun, Report, Rewrite

MARKUP = "<script>alert(1)</script>[bold red]x[/]\x1b[2J"


def run(name, graph="main", before=9, after=9, error=None):
    return PassRun(name, graph, before, after, before, after, 1e-3, before != after, error)


def test_idle_passes_are_summarized():
    idle = [run(name, f"function_{index}") for index in range(300) for name in ("constfold", "shape", "loop")]
    report = Report(
        [run("constfold", after=4), *idle], [Rewrite("fold", "main", "a")] * 5, summaries={"fold": "Folds."}
    )
    report.tuning = [Candidate("XLA", 2e-3, "kept"), Candidate("inline", None, "failed")]
    text = " ".join(str(report).split())
    assert len(str(report).splitlines()) < 15
    for part in ("main (9 → 4 nodes) and 300 functions", "constfold -5 -5", "nothing: shape, loop", "fold 5 Folds."):
        assert part in text
    assert "XLA 2 ms kept inline failed" in text
    assert json.loads(json.dumps(report.to_dict()))["rules"] == {"fold": 5}


def test_names_stay_text():
    report = Report([run(MARKUP, MARKUP, after=1), run("loop", error=MARKUP)], frozen=[MARKUP])
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    console = rich.console.Console(width=300, color_system=None)
    with console.capture() as captured:
        console.print(report)
    for text in (str(report), captured.get()):
        assert text.count("[bold red]x[/]\\x1b[2J") >= 4
        assert "\x1b" not in text


def test_the_hint_counts_the_batch_norms_that_freeze_would_fold():
    layers = [layer for _ in range(3) for layer in (keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization())]
    model, x = (
        keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.LayerNormalization()]),
        tf.ones((1, 8, 8, 3)),
    )
    live, frozen = grappler.optimize(model), grappler.optimize(model, freeze=True)
    live(x), frozen(x)
    assert "20 variables into constants, and fold 3 batch norms" in str(live.report)
    assert "freeze" not in frozen.report.hints
    assert "Froze 20 variables" in str(frozen.report)


def test_a_training_step_is_not_told_to_freeze():
    weight = tf.Variable(1.0)
    step = grappler.optimize(lambda x: weight.assign_sub(weight * x))
    step(tf.constant(0.1))
    assert "freeze" not in step.report.hints


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 64], "x")
        weights = tf.constant(np.arange(64 * 64, dtype=np.float32).reshape(64, 64))
        tf.identity(tf.debugging.check_numerics(x @ (weights + 1), "bad"), "y")
    return graph


def test_a_graph_def_gets_the_hints_that_apply_to_it(graph):
    report = grappler.optimize_graph_def(graph, ["y"]).report
    assert list(report.hints) == ["debug_stripper"]


def test_dumps_are_graph_defs_and_tensorboard_runs(graph, tmp_path):
    optimized, _ = grappler.optimize_graph_def(graph, ["y"], dump=tmp_path)
    files = sorted(tmp_path.glob("*.pb"))
    assert files[0].name == "0000_main_graph_original.pb"
    assert tf.compat.v1.GraphDef.FromString(files[-1].read_bytes()).node == optimized.node
    (events,) = (tmp_path / "tensorboard" / files[-1].stem).iterdir()
    (event,) = tf.compat.v1.train.summary_iterator(str(events))
    assert [node.name for node in tf.compat.v1.GraphDef.FromString(event.graph_def).node] == [
        n.name for n in optimized.node
    ]
    assert len(event.graph_def) < 64 * 64

    files[0].unlink()
    grappler.optimize_graph_def(graph, ["y"], dump=tmp_path)
    assert len(list(tmp_path.glob("*.pb"))) == 2 * len(files) - 1
    with pytest.raises(grappler.OptionError, match="cannot dump"):
        grappler.optimize_graph_def(graph, ["y"], dump=files[1])
