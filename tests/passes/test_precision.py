import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import tf_grappler_py as grappler
from tf_grappler_py.agreement import agreement, tolerance_for
from tf_grappler_py.analysis.precision_lists import ENVIRONMENT_PREFIX
from tf_grappler_py.options import RewriterConfig

v1 = tf.compat.v1
CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))
BOTH = pytest.mark.parametrize("precision", ["bfloat16", "float16"])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


W, V, X = normal(8, 8) / 3, normal(8, 8, seed=1) / 3, normal(4, 8)


def with_gpu(*capability):
    return [CPU, grappler.Device(GPU, compute_capability=capability)]


class Converted:
    """A function of arrays, as a graph that went through mixed precision alone."""

    def __init__(self, fn, *arrays, precision="bfloat16", passes=("auto_mixed_precision",), **options):
        with tf.Graph().as_default() as graph:
            inputs = [v1.placeholder(array.dtype, array.shape) for array in arrays]
            self.fetches = [tf.identity(output).name for output in tf.nest.flatten(fn(*inputs))]
            self.init = v1.global_variables_initializer().name
        self.feeds = {each.name: array for each, array in zip(inputs, arrays)}
        config = RewriterConfig(optimizers=["pruning", *passes] if passes else [], fail_on_optimizer_errors=True)
        config.inter_optimizer_verifier_config.structure_verifier = 1
        options = {"config": config, "devices": [CPU]} | options
        self.original = graph.as_graph_def()
        self.graph_def, self.report = grappler.optimize_graph_def(
            self.original, [*self.fetches, self.init], list(self.feeds), precision=precision, **options
        )

    def nodes(self, op):
        bodies = [self.graph_def.node, *(function.node_def for function in self.graph_def.library.function)]
        return [node for body in bodies for node in body if node.op == op]

    def types(self, op):
        return {tf.as_dtype(node.attr["Tparams" if op == "GatherV2" else "T"].type).name for node in self.nodes(op)}

    def run(self, graph_def, steps):
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default(), v1.Session(config=config) as session:
            tf.graph_util.import_graph_def(graph_def, name="")
            session.run(self.init)
            return [session.run(self.fetches, self.feeds) for _ in range(steps)]

    def check(self, tolerance=None, steps=1):
        expected, actual = self.run(self.original, steps), self.run(self.graph_def, steps)
        result = agreement(expected, actual, tolerance or tolerance_for("bfloat16"))
        assert result.agrees, str(result)
        return self


def two_layers(x):
    return tf.nn.relu(tf.nn.bias_add(x @ W, W[0])) @ V


@BOTH
def test_a_network_is_cast_only_at_its_ends(precision):
    result = Converted(two_layers, X, precision=precision).check()
    assert result.types("MatMul") == result.types("BiasAdd") == result.types("Relu") == {precision}
    assert len(result.nodes("Cast")) == 2
    assert {tf.as_dtype(node.attr["dtype"].type).name for node in result.nodes("Const")} == {precision}


def test_the_default_changes_no_dtype():
    assert not Converted(two_layers, X, precision="float32", passes=()).nodes("Cast")


@BOTH
def test_it_works_in_the_whole_pipeline(precision):
    assert Converted(two_layers, X, precision=precision, passes=()).check().types("MatMul") == {precision}


def test_a_deny_op_keeps_what_follows_in_float32():
    result = Converted(lambda x: tf.tanh(tf.exp(x @ W) + x @ V) @ V, X).check()
    assert result.types("Exp") == result.types("AddV2") == result.types("Tanh") == {"float32"}
    assert len(result.nodes("Cast")) == 5  # The input once, both products, the last one's operand and its result.


def test_inputs_are_prepared_in_float32():
    assert Converted(lambda x: (x - 1000.0) @ W, X + 1000).check().types("Sub") == {"float32"}


def test_data_that_is_also_read_exactly_is_not_rounded():
    def fn(x):
        tiled = tf.tile(x, [64, 1])
        return tiled @ W, tf.equal(tiled, 1001.0)

    assert Converted(fn, np.full((4, 8), 1000, np.float32)).check().types("Tile") == {"float32"}


def test_the_cast_goes_where_the_tensor_is_smallest():
    def fn(table, ids):
        return tf.tile(tf.gather(table, ids) @ W, [2, 1]) @ V, tf.tile(table, [2, 1]) @ V

    small = Converted(lambda *args: fn(*args)[0], normal(5000, 8), np.array([1, 2])).check()
    assert small.types("GatherV2") == {"float32"}
    assert Converted(lambda *args: fn(*args)[1], X, np.array([1])).check().types("Tile") == {"bfloat16"}


def test_a_constant_table_is_stored_in_16_bits():
    result = Converted(lambda ids: tf.gather(normal(50, 8), ids) @ W, np.array([1, 2])).check()
    assert result.types("GatherV2") == {"bfloat16"}
    assert len(result.nodes("Cast")) == 1


@pytest.mark.parametrize(("precision", "lowest"), [("float16", -1e9), ("bfloat16", np.finfo(np.float32).min)])
def test_a_mask_that_would_become_infinite_stays_float32(precision, lowest):
    def fn(x, mask):
        return tf.nn.softmax(x @ W + mask * lowest) @ V

    result = Converted(fn, X, np.ones((4, 8), np.float32), precision=precision).check()
    assert result.types("Softmax") == {"float32"}


def test_an_epsilon_that_would_vanish_stays_float32():
    def fn(x):
        y = x @ W
        return (y / (tf.abs(y) + 1e-12)) @ V

    assert Converted(fn, X * 0, precision="float16").check().types("RealDiv") == {"float32"}


def test_a_variance_does_not_cancel():
    def fn(x):
        y = x @ np.eye(8, dtype=np.float32)
        variance = tf.reduce_mean(tf.square(y), 1, True) - tf.square(tf.reduce_mean(y, 1, True))
        return (y * variance) @ V

    Converted(fn, np.round(X * 2) + 60).check()


def test_a_fetched_node_keeps_its_type():
    with tf.Graph().as_default() as graph:
        product = v1.placeholder(tf.float32, [4, 8]) @ W @ V
    optimized, _ = grappler.optimize_graph_def(
        graph, [product], precision="bfloat16", config=RewriterConfig(optimizers=["pruning"])
    )
    types = [node.attr["T"].type for node in optimized.node if node.op == "MatMul"]
    assert types == [tf.bfloat16, tf.float32]


def recurrence(x):
    weights, steps = tf.constant(normal(8, 8) / 30), tf.TensorArray(tf.float32, 300)

    def step(i, h, steps):
        h = h + 0.002 * tf.tanh(h @ weights + 2.0)
        return i + 1, h, steps.write(i, h)

    _, h, steps = tf.while_loop(lambda i, *_: i < 300, step, (0, x, steps))
    return h, steps.stack()


@pytest.mark.parametrize("functional", [True, False])
def test_a_loop_carries_float32_and_casts_no_weights(functional, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", functional)
    result = Converted(recurrence, X + 4).check(tolerance=1e-3)  # In bfloat16, 4 + 0.002 is 4.
    assert result.types("MatMul") == {"bfloat16"}
    assert len(result.nodes("Cast")) == 2


def test_live_weights_are_cast_before_the_loop():
    def fn(x, w):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w)), (0, x))[1]

    result = Converted(fn, X, W).check()
    assert [node.input for node in result.graph_def.node if node.op == "Cast"] == [["Placeholder_1"]]


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("functional", [True, False])
def test_branches(functional, taken, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", functional)

    def fn(x, p):
        w = tf.constant(W)
        return tf.cond(p, lambda: x @ w, lambda: tf.nn.relu(x @ w) @ V)

    assert Converted(fn, X, np.array(taken)).check().types("MatMul") == {"bfloat16"}


@BOTH
def test_training_updates_variables_in_float32(precision):
    def step(x):
        weights = [v1.get_variable(name, initializer=W, use_resource=True) for name in "ab"]
        read = [w.read_value() for w in weights]
        loss = tf.nn.l2_loss(tf.tanh(x @ read[0]) @ read[1])
        updates = [w.assign(r - 1e-5 * g) for w, r, g in zip(weights, read, tf.gradients(loss, read))]
        return [update - W for update in updates]  # Far below what 16 bits can add to a weight.

    result = Converted(step, X, precision=precision).check(steps=3)
    assert result.types("MatMul") == result.types("TanhGrad") == {precision}
    assert result.types("Sub") == {"float32"}


IMAGES, FILTER = normal(16, 24, 24, 4) + 2, normal(1, 1, 4, 4) + 2
LONG_SUMS = {
    "MatMul": lambda x: tf.matmul(*[tf.reshape(x, [-1, 4]) / 8] * 2, transpose_a=True),
    "BatchMatMulV2": lambda x: tf.matmul(*[tf.reshape(x, [2, -1, 4]) / 8] * 2, transpose_a=True),
    "Conv3D": lambda x: tf.nn.conv3d(x[None] / 8, np.abs(normal(16, 24, 24, 4, 2)), [1] * 5, "VALID"),
    "Conv2DBackpropInput": lambda x: v1.nn.conv2d_backprop_input(
        x.shape, np.abs(normal(24, 24, 4, 4)), x / 8, [1] * 4, "SAME"
    ),
    "Einsum": lambda x: tf.einsum("abcd,abce->de", x / 8, x / 8),
    "Conv2D": lambda x: tf.nn.conv2d(x / 8, np.abs(normal(24, 24, 4, 2)), 1, "VALID"),
    "Conv2DBackpropFilter": lambda x: v1.nn.conv2d_backprop_filter(x / 8, FILTER.shape, x / 8, [1] * 4, "SAME"),
    "DepthwiseConv2dNative": lambda x: tf.nn.depthwise_conv2d(x, np.ones((24, 24, 4, 1), "f"), [1] * 4, "VALID"),
    "DepthwiseConv2dNativeBackpropFilter": lambda x: tf.nn.depthwise_conv2d_backprop_filter(
        x / 8, (1, 1, 4, 1), x / 8, [1] * 4, "SAME"
    ),
    "BiasAddGrad": lambda x: tf.raw_ops.BiasAddGrad(out_backprop=tf.nn.conv2d(x, FILTER / 8, 1, "SAME")),
    "AvgPool": lambda x: tf.nn.avg_pool2d(tf.nn.conv2d(x, FILTER, 1, "SAME"), 24, 1, "VALID"),
    "Softmax": lambda x: tf.nn.softmax(tf.reshape(x, [-1, 4])[:4] @ (normal(4, 9000) / 50)),
    "Sum": lambda x: [tf.reduce_sum(tf.nn.conv2d(x, FILTER, 1, "SAME"), a) for a in ([0, 1, 2], [1, 2], [1, 2, 3])],
    "Mean": lambda x: [tf.reduce_mean(tf.nn.conv2d(x, FILTER, 1, "SAME"), a) for a in ([0, 1, 2], [1, 2], [1, 2, 3])],
    "FusedBatchNormV3": lambda x: v1.nn.fused_batch_norm(tf.nn.conv2d(x, FILTER, 1, "SAME"), W[0, :4], W[1, :4]),
}


@BOTH
@pytest.mark.parametrize("op", LONG_SUMS)
def test_long_sums_keep_their_small_terms(op, precision):
    for portable in (True, False):
        assert Converted(LONG_SUMS[op], IMAGES, precision=precision, portable=portable).check(2e-2).nodes(op)


def test_a_portable_graph_does_not_count_on_onednn():
    assert Converted(LONG_SUMS["Einsum"], IMAGES).types("Einsum") == {"float32"}
    small = Converted(lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 1), [1] * 4, "SAME"), IMAGES).check()
    assert small.types("DepthwiseConv2dNative") == {"bfloat16"}


def test_long_sums_keep_their_small_terms_without_onednn():
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_long_sums_keep_their_small_terms"]
    done = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("precision", "capability", "expected"),
    [
        ("float16", (7, 0), "float16"),
        ("float16", (6, 1), "float32"),
        ("bfloat16", (8, 0), "bfloat16"),
        ("bfloat16", (7, 5), "float32"),
    ],
)
def test_gpus_need_tensor_cores(precision, capability, expected):
    result = Converted(two_layers, X, precision=precision, devices=with_gpu(*capability)).check()
    assert result.types("MatMul") == {expected}
    assert any("compute capability" in note for note in result.report.notes) == (expected == "float32")


def test_float16_leaves_the_host_alone_beside_a_gpu():
    def fn(x):
        with tf.device("CPU:0"):
            x = x[None] @ W[None]
        return x[0] @ V

    result = Converted(fn, X, precision="float16", devices=with_gpu(8, 0)).check()
    assert (result.types("BatchMatMulV2"), result.types("MatMul")) == ({"float32"}, {"float16"})


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_on_a_real_gpu():
    assert Converted(two_layers, X, precision="float16", devices=None, passes=()).check().nodes("Cast")


@pytest.mark.parametrize(
    ("toggle", "devices", "precision", "expected"),
    [
        ("auto_mixed_precision", with_gpu(7, 0), "float32", "float16"),
        ("auto_mixed_precision", [CPU], "float32", "float32"),
        ("auto_mixed_precision_mkl", [CPU], "float32", "bfloat16"),
        ("auto_mixed_precision_onednn_bfloat16", [CPU], "float32", "bfloat16"),
        ("auto_mixed_precision_onednn_bfloat16", with_gpu(8, 0), "float32", "float32"),
        ("auto_mixed_precision_cpu", [CPU], "float32", "float16"),
        ("auto_mixed_precision_cpu", [CPU], "bfloat16", "bfloat16"),
    ],
)
def test_toggles(toggle, devices, precision, expected):
    config = RewriterConfig(**{toggle: RewriterConfig.ON})
    result = Converted(two_layers, X, precision=precision, config=config, devices=devices).check()
    assert result.types("MatMul") == {expected}


def exponential(x):
    return tf.exp(tf.tanh(x @ W)) @ V


def test_lists_are_edited_by_the_option_and_the_environment(monkeypatch):
    assert Converted(exponential, X, precision_lists={"infer": ["Exp"]}).check().types("Exp") == {"bfloat16"}
    assert not Converted(exponential, X, precision_lists={"deny": "MatMul"}).nodes("Cast")
    monkeypatch.setenv(f"{ENVIRONMENT_PREFIX}ALLOWLIST_ADD", "Exp,Log")
    monkeypatch.setenv(f"{ENVIRONMENT_PREFIX}INFERLIST_REMOVE", "Tanh")
    result = Converted(exponential, X).check()
    assert (result.types("Exp"), result.types("Tanh")) == ({"bfloat16"}, {"float32"})
    assert Converted(exponential, X, precision_lists={"deny": ["Exp"]}).types("Exp") == {"float32"}


def test_the_level_can_leave_only_the_allow_list(monkeypatch):
    monkeypatch.setenv(f"{ENVIRONMENT_PREFIX}LEVEL", "TENSOR_CORES_ONLY")
    assert Converted(two_layers, X).check().types("Relu") == {"float32"}


def test_no_list_can_split_a_loop_or_a_tensor_list():
    lists = {"allow": ["TensorListSetItem", "TensorListStack", "StatelessWhile", "While", "Merge"]}
    Converted(recurrence, X, precision_lists=lists).check()


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"alow": []}, "'allow'"),
        ({"deny": ["Matmul"]}, "'MatMul'"),
        ({"deny": ["Exp"], "allow": ["Exp"]}, "both"),
        (["Exp"], "must map"),
    ],
)
def test_bad_lists(lists, message):
    with pytest.raises(grappler.OptionError, match=message):
        Converted(two_layers, X, precision_lists=lists)
