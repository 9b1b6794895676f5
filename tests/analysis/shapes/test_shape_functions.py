import itertools

import pytest
import tensorflow as tf

from tests.analysis.shapes.oracle import check, infer
from tests.devices import needs_onednn
from tf_grappler_py.analysis.shapes import inference
from tf_grappler_py.ir.shape import is_static

raw = tf.raw_ops
IMAGE = (2, 8, 6, 4)


def ids(x, limit=2):
    return tf.cast(x * limit * 0.99, tf.int32)


def gradients(function):
    return lambda *xs: tf.gradients(function(*xs), xs)


def arrays(x):
    shape = tf.shape(x)
    return [
        tf.reshape(x, [-1, shape[2]]),
        tf.reshape(x, [shape[0], -1]),
        tf.reshape(x, [shape[0] * shape[1], 2, -1]),
        tf.expand_dims(x, -2),
        tf.squeeze(x[:, :1], 1),
        tf.transpose(x, [2, 0, 1]),
        tf.stack([x, x], -1),
        tf.concat([x, x[:, 1:], x], 1),
        tf.tile(x, [2, 1, 3]),
        tf.pad(x, [[0, 0], [1, 2], [0, 3]]),
        tf.range(shape[1]),
        tf.one_hot(ids(x), shape[1], axis=1),
        tf.broadcast_to(x, tf.concat([[2], shape], 0)),
        tf.fill(tf.broadcast_dynamic_shape(shape, [1]), 1.0),
        tf.scatter_nd([[0]], x[:1], shape),
    ]


def slices(x):
    return [
        *(x[1], x[..., 1], x[:, None, ::-1], x[-1:, ..., None, 1:-1], x[::2, 5:0:-2], x[: tf.shape(x)[1] - 3]),
        tf.slice(x, [1, 0, 1], [-1, 2, -1]),
        *tf.split(x, 2, -1),
        *tf.split(x, [1, -1], 1),
        *tf.unstack(x, 4, 1),
        tf.gather(x, [[0, 1]], axis=1),
        tf.gather(x, ids(x[:, :, 0]), batch_dims=1),
        raw.Gather(params=x, indices=[0, 0]),
        tf.gather_nd(x, [[0, 1]]),
    ]


def shape_arithmetic(x):
    shape = tf.shape(x)
    a, b, c = shape[0], shape[1], shape[2]
    numbers = [a + b, a + a, a - b, a * c // 2, b // 3, b % 3, tf.maximum(a, 1), tf.minimum(a, b), a * 2**30 // 2**30]
    vectors = [shape[::-1], tf.gather(shape, [2, 0]), tf.cast(shape, tf.int64), tf.ones_like(shape), shape * 2]
    return [*numbers, *vectors, tf.reduce_prod(shape[1:]), tf.reduce_max(shape), tf.size(x), tf.rank(x)]


def maths(x, y):
    return [
        *(x + y, tf.where(x > y, x, y), tf.add_n([x, x]), tf.cumsum(x), tf.argmax(x, 1), tf.reduce_sum(x, [0, -1])),
        tf.reduce_max(x, 1, keepdims=True),
        tf.reduce_sum(x, ids(y[0, 0])),
        tf.matmul(x[0], y, transpose_b=True),
        raw.BatchMatMulV2(x=x, y=y, adj_y=True),
        tf.einsum("...ij,kj->k...i", x, y),
        tf.einsum("abc,dc->dab", x, y),
        *tf.math.top_k(x, 2),
        tf.math.unsorted_segment_sum(x, ids(x[:, 0, 0]), 5),
        tf.math.in_top_k(ids(y[:, 0]), y, 1),
        raw.UpperBound(sorted_inputs=y, values=y[:, :2]),
        tf.signal.irfft(tf.signal.rfft(x, [8]), [8]),
    ]


def windows(x):
    kernel = tf.ones((3, 2, 4, 2))
    return [
        tf.nn.conv2d(x, kernel, 2, "SAME"),
        tf.nn.conv2d(x, kernel, [1, 2], "VALID"),
        tf.nn.conv2d(x, kernel, 1, "VALID", dilations=2),
        tf.nn.conv2d(x, kernel, 1, [[0, 0], [1, 2], [0, 3], [0, 0]]),
        tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "VALID"),
        tf.nn.max_pool2d(x, 3, 2, "VALID"),
        tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        tf.nn.bias_add(x, tf.ones(4)),
        *tf.compat.v1.nn.fused_batch_norm(x, tf.ones(4), tf.ones(4)),
    ]


def images(x):
    return [
        raw.ResizeBilinear(images=x, size=[5, 7]),
        raw.ResizeNearestNeighbor(images=x, size=tf.shape(x)[1:3] * 2),
        tf.image.crop_and_resize(x, tf.ones((3, 4)), [0, 0, 1], [2, 5]),
        tf.batch_to_space(tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]]), [2, 3], [[0, 1], [2, 0]]),
        tf.nn.depth_to_space(tf.nn.space_to_depth(x, 2), 2),
    ]


def draws(x):
    shape = tf.shape(x)
    return [tf.random.normal(shape), tf.random.stateless_uniform(shape, [1, 2]), tf.nn.dropout(x, 0.5)]


def data_dependent(x):
    sparse, text = tf.sparse.from_dense(x), tf.strings.as_string(x)
    return [
        tf.where(x > 0.5),
        *tf.unique_with_counts(ids(x[0])),
        tf.math.segment_sum(x, [0, 0, 1]),
        tf.sparse.fill_empty_rows(tf.sparse.reshape(sparse, [2, -1]), 0.0),
        tf.sparse.to_dense(sparse),
        tf.strings.join(["a", text]),
        tf.compat.v1.string_split(text[0], "."),
        tf.image.non_max_suppression(x, x[:, 0], 2),
    ]


def examples(x):
    features = {
        "a": tf.io.VarLenFeature(tf.int64),
        "b": tf.io.FixedLenFeature([2], tf.float32, [0.0, 0.0]),
        "c": tf.io.FixedLenSequenceFeature([3], tf.float32, allow_missing=True),
    }
    return tf.io.parse_example(tf.fill(tf.shape(x)[:1], ""), features)


def losses(x):
    sparse = tf.nn.sparse_softmax_cross_entropy_with_logits(ids(x[:, 0]), x)
    return sparse + raw.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.stop_gradient(x)).loss


def total(function):
    return lambda *xs: tf.add_n([tf.reduce_mean(y) for y in function(*xs) if y.dtype.is_floating])


CASES = {
    "arrays": (arrays, (3, 4, 6)),
    "slices": (slices, (3, 4, 6)),
    "shape_arithmetic": (shape_arithmetic, (3, 4, 6)),
    "maths": (maths, (3, 4, 6), (4, 6)),
    "windows": (windows, IMAGE),
    "images": (images, IMAGE),
    "examples": (examples, (3,)),
    "draws": (draws, (3, 4)),
    "data_dependent": (data_dependent, (3, 4)),
    "gradients_of_windows": (gradients(total(lambda x: windows(x)[:2] + windows(x)[4:-2])), IMAGE),
    "gradients_of_losses": (gradients(losses), (3, 4)),
    "gradients_of_arrays": (gradients(total(lambda x: arrays(x)[:10])), (3, 4, 6)),
    "gradients_of_broadcasts": (gradients(lambda x, y: tf.reduce_sum(tf.tanh(x * y), 1)), (3, 1, 6), (4, 1)),
}


@pytest.mark.parametrize("hide", [None, "batch", "sizes", "rank"])
@pytest.mark.parametrize("case", CASES)
def test_shapes_agree_with_a_run_and_are_as_precise_as_tensorflows(case, hide):
    check(*CASES[case], hide=hide)


@pytest.mark.parametrize("case", CASES)
def test_common_ops_need_no_help_from_tensorflow(case, monkeypatch):
    asked = []
    monkeypatch.setattr(inference, "ask_tensorflow", lambda node: asked.append(node.op) or [])
    infer(*CASES[case])
    assert not asked


def test_other_ops_get_tensorflows_answer():
    *_, y = check(lambda x: tf.linalg.diag(tf.linalg.inv(x)), (3, 2, 2))
    assert y.shape == (3, 2, 2, 2)


def test_the_batch_symbol_survives():
    x, *outputs = check(lambda x: [*windows(x)[:-2], *images(x)[:2], tf.reshape(x, [-1, 192])], IMAGE, hide="batch")
    assert {y.shape[0] for y in outputs} == {x.shape[0]}


def test_equal_formulas_give_equal_symbols():
    def branches(x):
        return tf.nn.conv2d(x[:, 1:], tf.ones((3, 3, 4, 4)), 2, "SAME"), tf.nn.max_pool2d(x[:, 1:], 2, 2, "SAME")

    _, a, b = check(branches, IMAGE, hide="sizes")
    assert a.shape[:3] == b.shape[:3]


@pytest.mark.parametrize("shape", [(3, 2, 4), (0, 2, 4), (3, 0, 4), (0, 0, 4)])
@pytest.mark.parametrize("hide", ["batch", "sizes"])
def test_minus_one_beside_a_size_that_may_be_zero(shape, hide):
    def reshapes(x):
        a, b = tf.shape(x)[0], tf.shape(x)[1]
        return [tf.reshape(x, wanted) for wanted in ([a, -1], [a * b, -1], [a, b, -1], [a * 2, -1], [-1, 4])]

    _, flat, *_ = check(reshapes, shape, hide=hide, as_precise=False)
    assert isinstance(flat.shape[1], int) == (hide == "batch" and shape[1] > 0)


def test_broadcast_gradient_args_equal_the_kernels():
    pairs = list(itertools.product([(), (1,), (3,), (1, 1), (1, 3), (2, 1), (2, 3), (1, 2, 1)], repeat=2))
    _, *axes = check(
        lambda x: [
            raw.BroadcastGradientArgs(s0=tf.constant(a, tf.int32), s1=tf.constant(b, tf.int32)) for a, b in pairs
        ],
        (),
    )
    assert all(value.ints() is not None for value in axes)


@pytest.mark.parametrize("batch", [1, 2])
def test_an_unknown_size_may_broadcast(batch):
    def ops(x, y):
        return [x + y, *raw.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(y)), tf.einsum("...i,...i->...", x, y)]

    x, y, both, *_ = check(ops, (batch, 3), (2, 3), hide="batch")
    assert both.shape[0] not in (x.shape[0], y.shape[0])


@needs_onednn
def test_dilated_depthwise_convolutions_are_not_guessed():
    def convolve(x):
        kernel, ones = tf.ones((3, 3, 4, 1)), [1] * 4
        return raw.DepthwiseConv2dNative(input=x, filter=kernel, strides=ones, padding="VALID", dilations=[1, 2, 2, 1])

    assert not is_static(check(convolve, IMAGE, as_precise=False)[1].shape)


def test_a_variable_that_is_assigned_another_shape():
    def resize(x):
        variable = tf.compat.v1.Variable([1.0, 2.0], use_resource=False)
        with tf.control_dependencies([tf.compat.v1.assign(variable, x, validate_shape=False)]):
            return tf.negative(variable)

    _, (y,), values = infer(resize, (5,))
    assert values[y.name].shape is None
