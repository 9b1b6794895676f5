import numpy as np
import pytest
import tensorflow as tf

from tests.devices import CPU, GPU, PASCAL, VOLTA, count_ops, normal, optimized, trace
from tf_grappler_py import Device, Item, OptionError, optimize, rule
from tf_grappler_py.analysis import target
from tf_grappler_py.tf_internals import device_properties_pb2

NAMED = device_properties_pb2.NamedDevice(name=GPU, properties={"environment": {"architecture": "8.6"}})


@pytest.mark.parametrize("given", [NAMED, *({"name": GPU, "compute_capability": c} for c in ([8, 6], "8.6", 8.6))])
def test_ways_to_describe_a_gpu(given):
    assert Device.of(given) == Device(GPU, compute_capability=(8, 6))


@pytest.mark.parametrize(
    "given", ["GPU:0", "gpu zero", 0, {"name": GPU, "ram": 1}, {"name": GPU, "compute_capability": "x"}]
)
def test_a_bad_description_is_an_option_error(given):
    with pytest.raises(OptionError):
        Device.of(given)


def test_nodes_are_taken_to_be_where_tensorflow_puts_them():
    with tf.Graph().as_default() as graph:
        with tf.device("CPU:0"):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], name="handle")
        read = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="read")
        with tf.device("GPU:0"):
            tf.as_string(tf.sin(read, name="sin"), name="text")
        tf.cos(read, name="cos")
    nodes = Item(graph.as_graph_def()).load()[0].nodes
    on_gpu = {name for name, node in nodes.items() if target.Target.of(VOLTA, True).device_type(node) == "GPU"}
    assert on_gpu == {"sin", "cos"}


def fires_as(op, x, devices, replaced="Neg"):
    @rule(replaced)
    def probe(node, b):
        b.covers(node)
        return b.op(op, node.inputs[0])

    program = trace(lambda x: getattr(tf.raw_ops, replaced)(x=x * x), x)
    return op in count_ops(optimized(program, rules=[probe], devices=devices))


@pytest.mark.parametrize(
    ("replaced", "op", "x"),
    [
        ("Neg", "Asin", np.ones(100, np.complex64)),  # There is no kernel for the GPU.
        ("Invert", "Neg", np.ones(100, np.int32)),  # The GPU's kernel computes in host memory.
        ("Neg", "Invert", np.ones(4, np.int32)),  # A shape would go to the GPU and back.
    ],
)
def test_no_rewrite_moves_work_between_the_gpu_and_the_host(replaced, op, x):
    assert fires_as(op, x, [CPU], replaced) and not fires_as(op, x, VOLTA, replaced)


def test_a_rewrite_that_stays_on_the_gpu_fires():
    assert fires_as("Sin", normal(100), VOLTA)


def convolution(x):
    return tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 2, 2), 1, "SAME"))


@pytest.fixture
def with_a_gpu(monkeypatch):
    if not target.has_gpu_kernels():
        pytest.skip("needs a build with GPU kernels")
    monkeypatch.setattr(target, "local_devices", lambda: tuple(map(Device.of, PASCAL)))


def test_a_file_relies_on_a_gpu_only_if_one_is_described(with_a_gpu):
    program = trace(convolution, normal(1, 4, 4, 2))
    assert not count_ops(optimized(program))["Transpose"]
    assert count_ops(optimized(program, portable=False))["Transpose"] == 2


def test_a_call_under_a_cpu_scope_runs_a_graph_for_the_cpu(with_a_gpu):
    function, x = optimize(convolution), tf.constant(normal(1, 4, 4, 2))
    with tf.device("CPU:0"):
        np.testing.assert_allclose(function(x), convolution(x), atol=1e-5)
    assert function.report.passes and not any(run.changed for run in function.report.passes if run.name == "layout")
    assert "Transpose" in [op.type for op in function.get_concrete_function(x).graph.get_operations()]


def test_a_gpu_cannot_be_described_to_a_build_without_its_kernels(monkeypatch):
    monkeypatch.setattr("tf_grappler_py.analysis.target.has_gpu_kernels", lambda: False)
    with pytest.raises(OptionError, match="no GPU kernels"):
        target.Target.of([CPU, GPU], portable=True)
