import pytest
import tensorflow as tf

from integration.shape_survey import contradictions, inlined, subjects, vaguer_than_builtin
from tests.shared import needs_shared, shared_module
from tf_grappler_py import GraphMemory
from tf_grappler_py.analysis.shapes import registry

pytestmark = needs_shared


@pytest.mark.parametrize("name", ["mtcnn", "kws_lstm", "keras_lstm", "mnist_batch_norm"])
def test_shapes_agree_with_a_run_and_are_as_precise_as_builtins(name):
    for _, subject in subjects(name):
        (seen, faults), (described, vaguer) = contradictions(inlined(subject)), vaguer_than_builtin(subject.item)
        assert seen > 10 and not faults
        assert len(vaguer) <= 0.05 * described


def test_the_survey_notices_a_wrong_shape_function(monkeypatch):
    monkeypatch.setitem(registry.SHAPES, "MatMul", lambda node: node.inputs[1].shape)
    _, subject = next(subjects("mnist_text"))
    assert contradictions(subject)[1]


def test_the_memory_estimate_of_a_training_step():
    workload = shared_module("yardstick/workloads.py").build("train_cnn")
    memory = GraphMemory(tf.function(workload.fn).get_concrete_function(*workload.args), feeds=workload.args)
    assert memory.infer_statically().worst_case == pytest.approx(memory.infer_dynamically().worst_case, rel=0.15)
