import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from tests.devices import (
    AMPERE,
    CPU,
    PASCAL,
    VOLTA,
    all_nodes,
    assert_same,
    count_ops,
    needs_onednn,
    normal,
    only,
    optimized,
    run,
    trace,
)
from tf_grappler_py.options import RewriterConfig

IMAGES = normal(2, 8, 6, 4)
TO_NCHW = only("layout", "constfold", cpu_layout_conversion=RewriterConfig.NHWC_TO_NCHW)


def conv(x, data_format="NHWC", strides=1, padding="SAME"):
    channels = x.shape[data_format.index("C")]
    kernel = tf.constant(normal(*[3] * (len(data_format) - 2), channels, 4) / 4, x.dtype)
    if len(data_format) == 4:
        return tf.nn.conv2d(x, kernel, strides, padding, data_format)
    return tf.nn.convolution(x, kernel, strides, padding, data_format)


def formats(program):
    return {node.attr["data_format"].s.decode() for node in all_nodes(program.graph_def) if "data_format" in node.attr}


def network(x, data_format="NHWC"):
    scale = np.abs(normal(4)) + 0.5
    y = tf.nn.relu(tf.nn.bias_add(conv(x, data_format), scale, data_format))
    y = tf.compat.v1.nn.fused_batch_norm(y, scale, scale, data_format=data_format)[0]
    y = tf.nn.max_pool2d(y + conv(y, data_format), 2, (2, 1), "SAME", data_format)
    strides = (1, 1, 1, 1)
    y = tf.nn.depthwise_conv2d(y, normal(3, 3, 4, 2), strides, "SAME", data_format)
    return tf.nn.avg_pool2d(tf.tanh(y), (1, 2), 1, "VALID", data_format)


@needs_onednn
@pytest.mark.parametrize("options", [{"config": TO_NCHW}, {"devices": PASCAL}])
def test_nchw_gives_the_same_outputs_with_transposes_only_at_the_ends(options):
    before = trace(network, IMAGES)
    after = optimized(before, **options)
    assert formats(after) == {"NCHW"}
    first, last = (node for node in after.graph_def.node if node.op == "Transpose")
    assert f"{first.input[0]}:0" in after.feeds and f"{last.name}:0" in after.fetches
    assert_same(before, after, IMAGES)


@needs_onednn
@pytest.mark.parametrize("batch", [2, None])
def test_gradients_move_too(batch):
    def gradients(x):
        kernel, bias = tf.constant(normal(3, 3, 4, 4)), tf.constant(normal(4))
        y = network(tf.nn.bias_add(tf.nn.conv2d(x, kernel, (1, 2), "SAME"), bias))
        return tf.gradients(tf.reduce_sum(tf.square(y)), [x, kernel, bias])

    before = trace(gradients, tf.TensorSpec([batch, 8, 6, 4]))
    after = optimized(before, devices=PASCAL)
    assert formats(after) == {"NCHW"}
    assert count_ops(after)["Transpose"] == 2
    assert_same(before, after, IMAGES, tolerance=1e-3)


AGNOSTIC = {
    "channel vector": lambda y: y * normal(4),
    "computed vector": lambda y: y - tf.reduce_mean(y, [0, 1, 2]),
    "plane": lambda y: y + normal(8, 6, 1),
    "select": lambda y: tf.where(y > 0, y, 0.5),
    "sum": lambda y: tf.add_n([y, tf.sin(y), tf.cos(y)]),
    "pad": lambda y: tf.pad(y, [[0, 0], [1, 2], [3, 0], [0, 1]]),
    "mirror": lambda y: tf.pad(y, [[0, 0], [1, 2], [3, 0], [0, 0]], "REFLECT"),
    "tile": lambda y: tf.tile(y, [1, 2, 1, 3]),
    "slice": lambda y: tf.slice(y, [0, 1, 2, 1], [-1, 4, 3, 2]),
    "computed slice": lambda y: tf.slice(y, [0, 1, 2, tf.cast(tf.reduce_max(y) > 0, tf.int32)], [2, 4, 3, 2]),
    "strided": lambda y: y[:, 1:-1, ::-2],
    "ellipsis": lambda y: y[1:, ..., :3],
    "concat": lambda y: tf.concat([y, tf.sin(y)], -1),
    "split": lambda y: tf.multiply(*tf.split(y, 2, 3)),
    "uneven split": lambda y: tf.split(y, [5, 3], 1)[0],
    "reverse": lambda y: tf.reverse(y, [1, 3]),
    "kept axes": lambda y: y * tf.reduce_max(y, [1, 3], keepdims=True),
    "through rank 3": lambda y: tf.expand_dims(tf.sin(tf.reduce_sum(y, 1)), 2),
    "squeeze": lambda y: tf.expand_dims(tf.sin(tf.squeeze(y[:, :1], [1])), 1),
}


@needs_onednn
@pytest.mark.parametrize("name", AGNOSTIC)
def test_transposes_are_pushed_through(name):
    before = trace(lambda x: conv(AGNOSTIC[name](conv(x))), IMAGES)
    after = optimized(before, config=TO_NCHW)
    assert formats(after) == {"NCHW"} and count_ops(after)["Transpose"] <= 2
    assert_same(before, after, IMAGES)


@needs_onednn
@pytest.mark.parametrize(
    "between",
    [
        tf.nn.softmax,
        lambda y: tf.reshape(y, [2, 6, 8, 4]),
        lambda y: y[:, 0, None],
        lambda y: tf.reduce_sum(y, 0)[None],
    ],
)
def test_other_ops_get_their_own_layout_back(between):
    before = trace(lambda x: conv(between(conv(x))), IMAGES)
    assert_same(before, optimized(before, config=TO_NCHW), IMAGES)


@needs_onednn
def test_inner_tensors_can_be_fetched_and_fed():
    before = trace(network, IMAGES)
    inner = [name for name, dtype in before.inner_tensors().items() if dtype is tf.float32]
    fetched = before.changed(fetches=inner)
    assert_same(fetched, optimized(fetched, config=TO_NCHW), IMAGES)
    fed = before.changed(feeds=[*before.feeds, "Relu:0"])
    assert_same(fed, optimized(fed, config=TO_NCHW), IMAGES, IMAGES)


def test_a_model_written_in_nchw_runs_channels_last_on_a_cpu():
    images = IMAGES.transpose(0, 3, 1, 2)
    after = optimized(trace(lambda x: network(x, "NCHW"), images), devices=[CPU])
    assert formats(after) == {"NHWC"} and count_ops(after)["Transpose"] == 2
    (expected,) = run(trace(network, IMAGES), IMAGES)
    np.testing.assert_allclose(run(after, images)[0], expected.transpose(0, 3, 1, 2), atol=1e-4)


@pytest.mark.parametrize(("first", "last", "shape"), [("NCW", "NWC", (2, 7, 4)), ("NCDHW", "NDHWC", (2, 3, 5, 6, 4))])
def test_sequences_and_volumes(first, last, shape):
    def model(x, data_format):
        return conv(tf.nn.relu(tf.nn.bias_add(conv(x, data_format), normal(4), data_format)), data_format)

    x = normal(*shape)
    after = optimized(trace(lambda x: model(x, first), np.moveaxis(x, -1, 1)), devices=[CPU])
    assert count_ops(after)["Transpose"] == 2 and not any(each.startswith("NC") for each in formats(after))
    (expected,) = run(trace(lambda x: model(x, last), x), x)
    np.testing.assert_allclose(run(after, np.moveaxis(x, -1, 1))[0], np.moveaxis(expected, -1, 1), atol=1e-4)


def test_explicit_padding_moves():
    amounts = np.array([[0, 0], [1, 2], [0, 3], [0, 0]])
    images = IMAGES.transpose(0, 3, 1, 2)
    after = optimized(trace(lambda x: conv(x, "NCHW", padding=amounts[[0, 3, 1, 2]].tolist()), images), devices=[CPU])
    (expected,) = run(trace(lambda x: conv(x, padding=amounts.tolist()), IMAGES), IMAGES)
    np.testing.assert_allclose(run(after, images)[0], expected.transpose(0, 3, 1, 2), atol=1e-4)


def test_transposes_that_an_exporter_put_around_each_convolution_cancel():
    def exported(x):
        for _ in range(3):
            y = tf.transpose(conv(tf.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2])
            x = x + tf.nn.relu(y + normal(4, 1, 1))
        return x

    images = IMAGES.transpose(0, 3, 1, 2)
    before = trace(exported, images)
    after = optimized(before, config=only("layout"), devices=[CPU])
    assert count_ops(after)["Transpose"] <= 2 + 3  # The constants are not folded.
    assert count_ops(optimized(before, devices=[CPU]))["Transpose"] == 2
    assert_same(before, after, images)


@needs_onednn
def test_switch_and_merge_loops():
    with tf.Graph().as_default() as graph, pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
        x = tf.compat.v1.placeholder(tf.float32, IMAGES.shape, name="x")

        def trip(i, y):
            return i + 1, tf.cond(i % 2 > 0, lambda: tf.tanh(conv(y)), lambda: conv(y) * normal(4))

        result = tf.while_loop(lambda i, y: i < 3, trip, [0, x])[1]
    before = trace(network, IMAGES).changed(graph_def=graph.as_graph_def(), feeds=["x:0"], fetches=[result.name])
    after = optimized(before, config=TO_NCHW)
    assert count_ops(after)["Switch"] and formats(after) == {"NCHW"}
    assert_same(before, after, IMAGES)


@pytest.mark.parametrize(
    ("devices", "dtype", "trains", "expected"),
    [
        (PASCAL, tf.float16, False, "NCHW"),
        (VOLTA, tf.float16, True, "NHWC"),
        (VOLTA, tf.float32, False, "NCHW"),
        (AMPERE, tf.float32, False, "NHWC"),
        (AMPERE, tf.float32, True, "NCHW"),
        (AMPERE, tf.bfloat16, True, "NHWC"),
    ],
)
@pytest.mark.parametrize("written", ["NHWC", "NCHW"])
def test_tensor_cores_decide_on_a_gpu(devices, dtype, trains, expected, written):
    def model(x):
        y = conv(x, written)
        return tf.gradients(y * y, x) if trains else y

    assert formats(optimized(trace(model, tf.TensorSpec([2, 4, 4, 4], dtype)), devices=devices)) == {expected}


def test_what_is_placed_on_the_cpu_stays_channels_last():
    def model(x):
        with tf.device("CPU:0"):
            inner = tf.function(lambda y: tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [conv(y)], [y]))
            return inner(conv(x))

    assert formats(optimized(trace(model, IMAGES), devices=PASCAL)) == {"NHWC"}


@pytest.mark.parametrize("options", [{"disable": ["layout"]}, {"config": RewriterConfig(layout_optimizer="OFF")}])
def test_it_can_be_switched_off(options):
    program = trace(lambda x: network(x, "NCHW"), IMAGES.transpose(0, 3, 1, 2))
    assert formats(optimized(program, devices=[CPU], **options)) == {"NCHW"}
