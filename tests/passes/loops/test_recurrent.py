import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.passes.loops.support import WHILES, check, repeat, spec
from tests.runtime.support import assert_same, noise, unoptimized

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

BLOCKS = ["block_lstm", "block_lstm_cell", "block_gru_cell"]
STEPS, UNITS = 24, 4
XS = noise(STEPS, 2, 3)
KERNEL, RECURRENT, BIAS = noise(3, 4 * UNITS), noise(UNITS, 4 * UNITS) / 2, noise(4 * UNITS)


def built(layer, width=3):
    layer.build((None, None, width))
    for seed, weight in enumerate(layer.weights):
        weight.assign(noise(*weight.shape, seed=seed) / 2)
    return lambda x, **arguments: layer(x, **arguments)


@pytest.mark.parametrize(
    "settings", [{}, {"return_sequences": True, "return_state": True, "go_backwards": True}, {"use_bias": False}]
)
def test_keras_lstm_becomes_a_block(settings):
    fn = built(keras.layers.LSTM(UNITS, **settings))
    ops = check(fn, [noise(1, STEPS, 3)], fires=["block_lstm"], freeze=not settings)
    assert not ops & {*WHILES, "TensorListStack", "TensorListFromTensor"}


@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_any_batch_and_length(kind, return_sequences):
    fn = built(kind(UNITS, return_sequences=return_sequences, return_state=True))
    calls = [[noise(batch, steps, 3)] for batch, steps in [(2, 5), (1, 1), (0, 4), (2, 0)]]
    step = "block_lstm" if kind is keras.layers.LSTM else "batch_loop_inputs"
    check(fn, *calls, signature=[spec(None, None, 3)], fires=[step])


def test_bidirectional_layers_with_special_values():
    x = noise(4, STEPS, 3).numpy()
    x[0, 9, 0], x[1, 5, 1], x[2, 7] = np.nan, np.inf, -np.inf
    fn = built(keras.layers.Bidirectional(keras.layers.LSTM(UNITS, return_sequences=True)))
    assert not check(fn, [tf.constant(x)], fires=["block_lstm"]) & WHILES


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_masks(kind):
    layer = built(kind(UNITS, return_sequences=True, return_state=True))
    calls = [[noise(batch, steps, 3)] for batch, steps in [(3, STEPS), (3, 1), (0, 2)]]
    fused = ["block_lstm_cell"] if kind is keras.layers.LSTM else ["merge_adjacent_gates", "split_gates_at_once"]
    masked = lambda x: layer(x, mask=tf.reduce_sum(x, 2) > 0)  # noqa: E731
    check(masked, *calls, signature=[spec(None, None, 3)], fires=fused, holds_back=["block_lstm"])


def test_a_mask_that_may_broadcast_the_state():
    layer = built(keras.layers.LSTM(UNITS))
    calls = [[noise(3, 5, 3), noise(batch, steps) > 0] for batch, steps in [(3, 5), (1, 5), (3, 4)]]
    signature = [spec(None, None, 3), spec(None, None, dtype=tf.bool)]
    check(lambda x, mask: layer(x, mask=mask), *calls, signature=signature, fires=["batch_loop_inputs"])


@pytest.mark.parametrize(
    ("layer", "step"),
    [
        (lambda: keras.layers.GRU(UNITS), "batch_loop_inputs"),
        (lambda: keras.layers.GRU(UNITS, reset_after=False), "block_gru_cell"),
        (lambda: keras.layers.SimpleRNN(UNITS), "batch_loop_inputs"),
        (lambda: keras.layers.LSTM(UNITS, activation="relu"), "batch_loop_inputs"),
    ],
)
def test_other_cells(layer, step):
    others = set(BLOCKS) - {step}
    ops = check(built(layer()), [noise(2, STEPS, 3)], fires=[step, "keep_last_element"], holds_back=others)
    assert "TensorListSetItem" not in ops


def joined_cell(state, x, forget_bias=1.0, squash=tf.tanh):
    """In TensorFlow 1's spelling: one product, another order of the gates, and a forget bias."""
    h, c = state
    i, g, f, o = tf.split(tf.concat([x, h], 1) @ tf.concat([KERNEL, RECURRENT], 0) + BIAS, 4, axis=1)
    c = tf.sigmoid(i) * tf.tanh(g) + c * tf.sigmoid(f + forget_bias)
    return squash(c) * tf.sigmoid(o), c


def sliced_cell(state, x):
    h, c = state
    z = BIAS + h @ RECURRENT + x @ KERNEL
    gates = tf.sigmoid(z[:, : 3 * UNITS])
    c = gates[:, :UNITS] * c + gates[:, UNITS:-UNITS] * tf.tanh(z[:, -UNITS:])
    return gates[:, -UNITS:] * tf.tanh(c), c


START = noise(2, UNITS), noise(2, UNITS, seed=1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", [joined_cell, sliced_cell])
def test_handwritten_lstm_under_scan(cell, reverse):
    assert not check(lambda xs: tf.scan(cell, xs, START, reverse=reverse), [XS], fires=["block_lstm"]) & WHILES


def test_zero_trips_give_the_first_state():
    def fn(xs):
        return repeat(tf.shape(xs)[1], lambda i, state: joined_cell(state, xs[:, i, :]), START)

    calls = [[noise(2, steps, 3)] for steps in (5, 0, 1)]
    check(fn, *calls, signature=[spec(2, None, 3)], fires=["block_lstm"])
    check(fn, *calls, signature=[spec(2, None, 3)], fires=["batch_loop_inputs"], disable=BLOCKS)
    scan = lambda xs: tf.scan(joined_cell, xs, START)  # noqa: E731
    check(scan, [XS], [XS[:0]], signature=[spec(None, 2, 3)], fires=["block_lstm"])


@pytest.mark.parametrize(
    "cell",
    [
        lambda state, x: joined_cell(state, x, squash=tf.sin),
        lambda state, x: joined_cell(state, x, forget_bias=state[1]),
        lambda state, x: joined_cell(state, x, forget_bias=START[0]),
        lambda state, x: joined_cell(state, x)[::-1],
        lambda state, x: joined_cell(state, x + state[0][:, :3]),
    ],
)
def test_cells_that_are_nearly_an_lstm(cell):
    check(lambda xs: tf.scan(cell, xs, START), [XS], holds_back=["block_lstm"])


@pytest.mark.parametrize(("units", "disable"), [(3, []), (UNITS, ["block_lstm"])])
def test_the_kernel_gets_no_odd_sizes(units, disable):
    ops = check(built(keras.layers.LSTM(units)), [noise(1, STEPS, 3)], disable=disable)
    assert ops & {"BlockLSTMV2", "Pad"} == ({"BlockLSTMV2", "Pad"} if units == UNITS else set())


def test_stacked_cells_and_large_states():
    cells = [keras.layers.LSTMCell(UNITS), keras.layers.LSTMCell(3)]
    assert "Sigmoid" not in check(built(keras.layers.RNN(cells)), [noise(2, STEPS, 3)], fires=["block_lstm_cell"])
    unclipped = lambda xs: tf.scan(joined_cell, xs, (START[0], START[1] * 1e3))  # noqa: E731
    check(unclipped, [XS], fires=["block_lstm"])
    check(unclipped, [XS], fires=["block_lstm_cell"], disable="block_lstm")


def test_a_state_that_may_broadcast_is_no_block():
    def fn(xs, h, c):
        return repeat(STEPS, lambda i, state: sliced_cell(state, xs[i]), (h, c))

    signature = [spec(STEPS, None, 3), spec(None, UNITS), spec(None, UNITS)]
    check(fn, [XS, *START], [XS[:, :1], *START], signature=signature, holds_back=["block_lstm"])


@pytest.mark.parametrize("trips", [STEPS - 3, STEPS + 1])
def test_a_loop_that_stops_early_or_runs_past_the_end(trips):
    check(lambda xs: repeat(trips, lambda i, state: joined_cell(state, xs[i]), START), [XS])


def test_a_list_with_unwritten_places_keeps_its_zeros():
    def fn(xs):
        places = tf.TensorArray(tf.float32, size=STEPS + 2, element_shape=[2, 4 * UNITS])
        return repeat(STEPS, lambda i, out: out.write(i, xs[i] @ KERNEL), places).stack()

    check(fn, [XS], fires=["batch_loop_inputs"])


def test_a_map_of_products_needs_no_loop():
    fn = lambda xs: tf.map_fn(lambda x: tf.nn.relu(x @ KERNEL + BIAS), xs)  # noqa: E731
    assert not check(fn, [XS], fires=["batch_loop_inputs"]) & WHILES
    check(fn, [XS], [XS[:0]], signature=[spec(None, None, 3)], fires=["batch_loop_inputs"])


def test_only_the_last_element_is_kept():
    scan = lambda xs: tf.scan(lambda total, x: tf.sin(total) + x, xs, XS[0])  # noqa: E731
    xs = noise(101, 2, 3)
    assert "TensorListStack" not in check(lambda xs: scan(xs)[-1], [xs], fires=["keep_last_element"])
    check(lambda xs: scan(xs)[-2], [xs], holds_back=["keep_last_element"])


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_what_is_left_compiles_with_xla(kind):
    fn, x = built(kind(UNITS, return_sequences=True)), noise(2, STEPS, 3)
    optimized = grappler.optimize(tf.function(fn), disable=BLOCKS, portable=True)
    concrete = optimized.get_concrete_function(x)
    assert "batch_loop_inputs" in optimized.report.rules
    assert_same(tf.function(concrete, jit_compile=True)(x), unoptimized(fn)(x))


@pytest.mark.parametrize(
    ("second", "columns", "merges"),
    [(tf.sigmoid, slice(4, 8), True), (tf.tanh, slice(4, 8), False), (tf.sigmoid, slice(8, 12), False)],
)
def test_only_like_gates_on_neighbouring_columns_merge(second, columns, merges):
    def cell(h, x):
        inputs, state = x @ KERNEL, h @ RECURRENT
        return tf.sigmoid(inputs[:, :4] + state[:, :4]) - second(inputs[:, 4:8] + state[:, columns])

    expectation = {"fires" if merges else "holds_back": ["merge_adjacent_gates"]}
    check(lambda xs: tf.scan(cell, xs, START[0]), [XS], **expectation)


@pytest.mark.parametrize("whole", [1.0, 0.9])
def test_a_handwritten_gru(whole):
    def cell(h, x):
        weights = tf.concat([KERNEL, RECURRENT], 0)
        keep, reset = tf.split(tf.sigmoid(tf.concat([x, h], 1) @ weights[:, :8] + BIAS[:8]), 2, axis=1)
        return (whole - keep) * tf.tanh(tf.concat([x, h * reset], 1) @ weights[:, -4:]) + h * keep

    expectation = {"fires": ["block_gru_cell"]} if whole == 1 else {"holds_back": ["block_gru_cell"]}
    check(lambda xs: tf.scan(cell, xs, START[0]), [XS], **expectation)


def test_a_joined_product_is_separated_and_batched():
    cell = lambda state, x: joined_cell(state, x, squash=tf.sin)  # noqa: E731
    check(lambda xs: tf.scan(cell, xs, START), [XS], fires=["separate_step_inputs", "batch_loop_inputs"])
