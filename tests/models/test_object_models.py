import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.models.builders import WEIGHTS, X, contents, run_in_session, stored_keys, v1
from tf_grappler_py.models import rewriting, tuning
from tf_grappler_py.tf_internals import fingerprint_pb2, fingerprinting


def is_checked(report):
    return any(note.startswith("Checked") and "tf.saved_model.load" in note for note in report.notes)


def test_frozen_weights_are_stored_once_and_gone_from_the_object(dense, tmp_path):
    report = grappler.optimize_saved_model(dense, tmp_path / "out", freeze=True)
    loaded = tf.saved_model.load(tmp_path / "out")
    assert sorted(report.frozen) == ["kernel", "scale"] and is_checked(report)
    assert not hasattr(loaded, "kernel") and stored_keys(tmp_path / "out") == {"_CHECKPOINTABLE_OBJECT_GRAPH"}
    assert b"".join(contents(tmp_path / "out").values()).count(WEIGHTS.tobytes()) == 1
    expected = np.tanh(X @ WEIGHTS) * 2 / 3
    np.testing.assert_allclose(loaded.signatures["again"](x=X)["y"], expected, atol=1e-5)
    np.testing.assert_allclose(run_in_session(tmp_path / "out", {"x": X})["y"], expected, atol=1e-5)


def test_the_bytes_repeat_and_the_fingerprint_matches(dense, tmp_path):
    before = contents(dense)
    for name in "ab":
        grappler.optimize_saved_model(dense, tmp_path / name, freeze=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") and contents(dense) == before
    fresh = fingerprint_pb2.FingerprintDef.FromString(fingerprinting.CreateFingerprintDef(str(tmp_path / "a")))
    stored = tf.saved_model.experimental.read_fingerprint(str(tmp_path / "a"))
    assert (stored.saved_model_checksum, stored.checkpoint_hash) == (fresh.saved_model_checksum, fresh.checkpoint_hash)


def test_weights_past_the_limit_stay_in_the_checkpoint(dense, tmp_path, monkeypatch):
    monkeypatch.setattr(rewriting, "MAX_FROZEN_BYTES", (dense / "saved_model.pb").stat().st_size + 1000)
    report = grappler.optimize_saved_model(dense, tmp_path / "out", freeze=True)
    assert report.frozen == ["scale"] and is_checked(report)
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path / "out").kernel, WEIGHTS)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_pinned_shape_is_declared_and_enforced(dense, tmp_path, freeze):
    grappler.optimize_saved_model(dense, tmp_path / "out", freeze=freeze, shapes={"x": [3, -1]})
    loaded = tf.saved_model.load(tmp_path / "out")
    serve = loaded.signatures["serving_default"]
    assert serve.structured_input_signature[1]["x"].shape == (3, 64)
    np.testing.assert_allclose(serve(x=X)["y"], np.tanh(X @ WEIGHTS) * 2 / 3, atol=1e-5)
    with pytest.raises((tf.errors.InvalidArgumentError, TypeError)):
        serve(x=tf.constant(X[:2]))
    if not freeze:
        np.testing.assert_allclose(loaded(X[:2])["y"], np.tanh(X[:2] @ WEIGHTS), atol=1e-5)


class Tunable(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def __call__(self, x):
        @tf.custom_gradient
        def damped(y):
            slope = tf.cos(y) * (tf.constant(1.0) + 2.0)
            return tf.identity(y), lambda upstream: upstream * slope

        for _ in tf.range(2):
            x = tf.tanh(x @ self.kernel)
        return {"y": tf.maximum(damped(x @ self.kernel), 0.0) + tf.stop_gradient(x) + tf.nn.silu(x)}


def test_an_unfrozen_model_can_be_fine_tuned(tmp_path):
    model = Tunable()
    tf.saved_model.save(model, tmp_path / "in", model.__call__)
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out")
    assert any(run.changed for run in report.passes)
    loaded = tf.saved_model.load(tmp_path / "out")

    def gradient(function, kernel):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(function(x=tf.constant(X))["y"])
        return tape.gradient(loss, kernel)

    for function in (loaded, loaded.signatures["serving_default"]):
        np.testing.assert_allclose(gradient(function, loaded.kernel), gradient(model, model.kernel), atol=1e-4)
    loaded.kernel.assign(tf.zeros_like(WEIGHTS))
    assert not np.any(loaded.signatures["serving_default"](x=X)["y"])


class Stateful(tf.Module):
    def __init__(self, vocabulary):
        self.weights = [tf.Variable([1.0, 2.0, 3.0]), tf.Variable(0, trainable=False, name="calls")]
        self.offset = tf.constant(np.arange(300, dtype="float32"))
        initializer = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(initializer, 2)
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert("b", 7)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(self, words):
        ids = self.table.lookup(words)
        scores = tf.gather(self.weights[0], ids) + tf.gather(self.offset, self.seen.lookup(words))
        return {"scores": scores, "calls": self.weights[1].assign_add(1), "letters": tf.strings.bytes_split(words)}

    @tf.function(input_signature=[])
    def count(self):
        return self.weights[1].read_value()


def test_freezing_keeps_tables_assets_and_written_variables(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    model = Stateful(tmp_path / "words.txt")
    tf.saved_model.save(model, tmp_path / "in", {"serving_default": model.serve, "count": model.count})
    (tmp_path / "in" / "assets.extra").mkdir()
    (tmp_path / "in" / "assets.extra" / "tf_serving_warmup_requests").write_bytes(b"warm")
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out", freeze=True, inputs={"words": ["b"]})
    assert len(report.frozen) == 1 and is_checked(report)
    assert contents(tmp_path / "out")["assets.extra/tf_serving_warmup_requests"] == b"warm"
    loaded = tf.saved_model.load(tmp_path / "out")
    (calls,) = loaded.weights
    calls.assign(10)
    outputs = loaded.signatures["serving_default"](words=tf.constant(["b", "z"]))
    assert outputs["scores"].numpy().tolist() == [9, 3] and outputs["calls"] == 11

    with tf.Graph().as_default(), v1.Session() as session:  # The graph's own saver still works.
        saver = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).saver_def
        feeds = {saver.filename_tensor_name: str(tmp_path / "again")}
        session.run(saver.save_tensor_name, feeds)
        session.run(saver.restore_op_name, feeds)
    assert {key for key, _ in tf.train.list_variables(str(tmp_path / "again"))} == stored_keys(tmp_path / "out")


def test_a_model_that_trains_is_not_frozen(tmp_path):
    model = tf.Module()
    model.weight, model.rate = tf.Variable(1.0), tf.Variable(0.5, trainable=False)
    model.step = tf.function(lambda: model.weight.assign_sub(model.rate), input_signature=[])
    tf.saved_model.save(model, tmp_path / "in", model.step)
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out", freeze=True)
    loaded = tf.saved_model.load(tmp_path / "out")
    loaded.rate.assign(2.0)
    assert not report.frozen and "trains" in str(report) and loaded.step() == -1


def test_a_tuned_model_that_needs_xla_says_so(tmp_path, monkeypatch):
    model = tf.Module()
    model.scale = tf.Variable(3.0)
    model.serve = tf.function(lambda x: tf.sin(tf.tanh(x * model.scale) + x), input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(model, tmp_path / "in", model.serve)
    race = tuning._race
    monkeypatch.setattr(tuning, "_SECONDS_EACH", 0.01)
    monkeypatch.setattr(tuning, "_race", lambda *entrants: race(*entrants) | {"without XLA": 1e9})
    options = {"freeze": True, "tune": True, "shapes": {"x": [100_000]}}
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out", **options)
    assert "needs XLA" in " ".join(report.notes) and is_checked(report)
    assert b"_XlaMustCompile" in contents(tmp_path / "out")["saved_model.pb"]
