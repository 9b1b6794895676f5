import html.parser

import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.comparison.wrong import X, sine_as_its_argument, waves
from tf_grappler_py.comparison.blame import Culprit
from tf_grappler_py.comparison.models import ModelSubject
from tf_grappler_py.comparison.subject import Entrant
from tf_grappler_py.errors import CannotRunError
from tf_grappler_py.models.running import LoadedModel
from tf_grappler_py.models.sources import Source
from tf_grappler_py.options import Options
from tf_grappler_py.tf_internals import config_pb2

v1 = tf.compat.v1
MARKUP = '"><img src=x onerror=alert(1)></style><script>alert(2)</script>'


def compare(*args, seconds=0, **keywords):
    return grappler.compare(*args, seconds=seconds, **keywords)


def graph_of(fn):
    with tf.Graph().as_default() as graph:
        tf.identity(fn(v1.placeholder(tf.float32, [None, 3], "x")), "y")
    return graph.as_graph_def()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module = tf.Module()
    module.weight, module.calls = tf.Variable(np.eye(3, dtype=np.float32)), tf.Variable(0)
    spec = [tf.TensorSpec([None, 3], name="x")]
    serve = tf.function(lambda x: {MARKUP: waves(x @ module.weight)}, input_signature=spec)
    count = tf.function(lambda x: {"calls": module.calls.assign_add(1), "x": tf.tanh(x) * 2}, input_signature=spec)
    path = tmp_path_factory.mktemp("model")
    tf.saved_model.save(module, str(path), {"serving_default": serve, "count": count})
    return path


def test_a_saved_model(saved):
    result = compare(saved, X, freeze=True, seconds=0.01)
    assert all(each.agrees and each.timing for each in result.contenders.values())
    assert len(result.contenders) == 5
    assert result.ours.nodes < result.contenders["no optimizer"].nodes
    assert result.ours.peak_bytes
    assert "Not compared: count" in str(result)


def test_a_stateful_signature_is_called_twice_on_generated_inputs(saved):
    result = compare(saved, signature="count", shapes={"x": [1, 3]})
    assert result.agrees
    assert "calls, second call" in [output.name for output in result.ours.agreement.outputs]
    assert "generated: x [1, 3]" in str(result)
    with pytest.raises(grappler.OptionError, match="'count'"):
        compare(saved, signature="cuont")


def test_a_wrong_rule_is_named_in_a_saved_model_and_in_a_graph_file(saved, tmp_path):
    (tmp_path / "graph.pb").write_bytes(graph_of(waves).SerializeToString())
    for source in (saved, tmp_path / "graph.pb"):
        result = compare(source, inputs={"x": X}, rules=[sine_as_its_argument])
        assert not result.agrees
        assert result.culprit.name == "sine_as_its_argument"
        assert result.culprit.node.endswith("wave")


def test_each_contender_runs_under_its_own_optimizer(monkeypatch):
    graph_def = graph_of(lambda x: tf.sin(-tf.negative(x)) + tf.exp(tf.cos(x)))
    options = Options.parse({"rules": [sine_as_its_argument]})
    subject, ran = ModelSubject(Source.of_graph_def(graph_def), [X], options, 10), {}
    call = LoadedModel.call
    for entrant in subject.entrants:
        trace = config_pb2.RunMetadata()
        monkeypatch.setattr(LoadedModel, "call", lambda *args, trace=trace: call(*args, trace))
        runner = subject.runner(entrant, options)
        runner.call()
        runner.close()
        ran[entrant] = " ".join(node.timeline_label for each in trace.step_stats.dev_stats for node in each.node_stats)
    assert "= Neg(" in ran[Entrant.NONE]
    assert "Neg" not in ran[Entrant.BUILTIN] and "Sin/unary_ops_composition" in ran[Entrant.BUILTIN]
    assert "Sin" not in ran[Entrant.OURS] and "= Cos(" in ran[Entrant.OURS]
    assert "_UnaryOpsComposition" in ran[Entrant.BOTH] and "Sin" not in ran[Entrant.BOTH]
    assert "_XlaRun" in ran[Entrant.XLA]


def test_xla_is_left_out_where_it_compiles_nothing():
    with tf.Graph().as_default() as graph:
        lower = tf.strings.lower(v1.placeholder(tf.string, [2]))
    result = compare(graph, fetches=[lower])
    assert result.agrees
    assert "compiles no part" in result.contenders["XLA"].error


def test_ties_and_draws_in_a_graph():
    weights = np.array([[1.0, 1.001], [0, 0], [0, 0]], np.float32)
    tied = compare(graph_of(lambda x: tf.argmax(x @ weights, 1)), feeds={"x:0": X}, precision="bfloat16")
    assert tied.agrees and "tie" in tied.ours.agreement.outputs[0].reason
    assert "No value could be checked" in str(compare(graph_of(lambda x: tf.nn.dropout(x, 0.5))))


def test_a_tie_does_not_stop_a_model_from_being_written(tmp_path):
    weights = np.array([[1.0, 1.001], [0, 0], [0, 0]], np.float32)
    (tmp_path / "in.pb").write_bytes(graph_of(lambda x: tf.argmax(x @ weights, 1)).SerializeToString())
    grappler.optimize_saved_model(tmp_path / "in.pb", tmp_path / "out.pb", inputs={"x": X}, precision="bfloat16")
    assert (tmp_path / "out.pb").exists()


def test_a_graph_that_writes_a_file_is_not_run(tmp_path):
    def fn(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "file"), "text")]):
            return x + 1

    with pytest.raises(CannotRunError, match="outside this process"):
        compare(graph_of(fn))
    assert not list(tmp_path.iterdir())


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_shows_markup_as_text(saved, tmp_path):
    result = compare(saved, X, rules=[sine_as_its_argument], seconds=0.01)
    result.subject, result.culprit = MARKUP, Culprit("rule", MARKUP, MARKUP, MARKUP)
    result.ours.ops[MARKUP] = 1000
    result.to_html(tmp_path / "page.html")
    for page in (Page((tmp_path / "page.html").read_text("utf-8")), Page(result._repr_html_())):
        assert not page.tags & {"script", "img", "link", "iframe"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert f"at node {MARKUP}" in page.text
        assert all(title in page.text for title in ("Latency", "Nodes, pass by pass", "Ops, before and after"))
