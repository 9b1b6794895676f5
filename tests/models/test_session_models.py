import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.models.builders import WEIGHTS, X, run_in_session, save_session_model, stored_keys, v1, write_graph
from tf_grappler_py.models.sources import read_source


def counting(use_resource):
    x = v1.placeholder(tf.float32, [None, 64], "x")
    halves = v1.fixed_size_partitioner(2)
    kernel = v1.get_variable("w", initializer=tf.constant(WEIGHTS), partitioner=halves, use_resource=use_resource)
    calls = v1.Variable(0.0, trainable=False, name="calls", use_resource=use_resource)
    y = tf.tanh(x @ tf.convert_to_tensor(kernel))
    v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y), name="train")
    return {"x": x}, {"y": y, "calls": tf.identity(v1.assign_add(calls, 1.0))}


@pytest.mark.parametrize("use_resource", [False, True])
def test_freezing_every_meta_graph(tmp_path, use_resource):
    save_session_model(tmp_path / "in", lambda: counting(use_resource), ["serve", "gpu"])
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out", freeze=True)
    assert report.frozen == ["w/part_0", "w/part_1"] and stored_keys(tmp_path / "out") == {"calls"}
    outputs = run_in_session(tmp_path / "out", {"x": X}, ["serve", "gpu"], calls=2)
    np.testing.assert_allclose(outputs["y"], np.tanh(X @ WEIGHTS), atol=1e-5)
    assert outputs["calls"] == 2
    loaded = tf.saved_model.load(tmp_path / "out", tags=["serve"])
    assert [variable.name for variable in loaded.variables] == ["calls:0"] * use_resource
    assert loaded.signatures["serving_default"](x=tf.constant(X))["calls"] == 1


def test_an_unfrozen_model_goes_on_training(tmp_path):
    save_session_model(tmp_path / "in", lambda: counting(False))
    grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out")
    trained = []
    for name in ("in", "out"):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.saved_model.load(session, ["serve"], str(tmp_path / name))
            session.run(v1.get_collection("train_op"), {"x:0": X})
            trained.append(session.run(v1.trainable_variables()[0]))
    np.testing.assert_allclose(*trained, atol=1e-5)
    assert not np.allclose(trained[1], WEIGHTS[:32])


def test_sparse_and_ragged_signatures_are_checked_on_generated_inputs(tmp_path):
    def build():
        sparse, ragged = v1.sparse_placeholder(tf.float32, [None, None]), v1.ragged.placeholder(tf.float32, 1, [])
        scale = v1.Variable(3.0)
        return {"s": sparse, "r": ragged}, {"s": sparse * scale, "r": ragged * scale}

    save_session_model(tmp_path / "in", build)
    report = grappler.optimize_saved_model(tmp_path / "in", tmp_path / "out", freeze=True)
    assert report.frozen and any(note.startswith("Checked") for note in report.notes)
    assert read_source(tmp_path / "out").serving_graph.signature_def == (
        read_source(tmp_path / "in").serving_graph.signature_def
    )


def test_a_meta_graph_file_freezes_from_the_checkpoint_beside_it(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.matmul(v1.placeholder(tf.float32, [None, 64], "x"), v1.Variable(WEIGHTS), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    grappler.optimize_saved_model(tmp_path / "model.ckpt.meta", tmp_path / "out.meta", freeze=True, fetches=["y"])
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(str(tmp_path / "out.meta"))
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), X @ WEIGHTS, atol=1e-5)


def test_a_graph_file_names_its_outputs_and_takes_the_format_of_its_suffix(tmp_path):
    report = grappler.optimize_saved_model(
        write_graph(tmp_path / "in.pb"), tmp_path / "out.pbtxt", shapes={"x": [5, 2]}
    )
    written = read_source(tmp_path / "out.pbtxt")
    nodes = {node.name: node for node in written.serving_graph.graph_def.node}
    assert written.is_text and "outputs are: y:0" in str(report) and len(nodes) == 4
    assert tf.TensorShape(nodes["x"].attr["shape"].shape) == (5, 2)
