"""Times loops with each of the loop optimizer's choices switched off in turn. Prints a Markdown table.

python -m integration.benchmarks.loops [--quick] [NAME ...]

A figure is the speed-up over built-in Grappler. A column that beats `default` asks for a change in
tf_grappler_py/passes/loops/costs.py.
"""

import argparse
import functools

import keras
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.timing import format_seconds, take_turns

DISABLED = {
    "default": [],
    "lowered": ["keep_small_loop_functional"],
    "no blocks": ["block_lstm", "block_lstm_cell", "block_gru_cell"],
    "no batching": ["batch_loop_inputs", "separate_step_inputs"],
    "no merged gates": ["merge_adjacent_gates", "split_gates_at_once"],
    "no unrolling": ["unroll_loop", "unroll_loop_partly"],
    "no loop pass": ["loop", "keep_small_loop_functional"],
}


def recurrent(kind, batch, units, masked=False, **settings):
    layer = keras.layers.Bidirectional(kind(units, return_sequences=True, **settings))
    x = tf.random.normal([batch, 100, 64])
    layer.build(x.shape)
    return (lambda x: layer(x, mask=x[..., 0] > -1 if masked else None)), x


def leapfrog():
    data = tf.random.normal([200, 20])

    def force(q):
        return -q - tf.sigmoid(tf.matmul(q, data, transpose_b=True)) @ data

    def step(i, q, p):
        p += 0.005 * force(q)
        q += 0.01 * p
        return i + 1, q, p + 0.005 * force(q)

    return (lambda q: tf.while_loop(lambda i, *_: i < 50, step, (0, q, q))[1:]), tf.random.normal([8, 20])


def newton(trips):
    def roots(x):
        return tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, (y + x / y) / 2), (0, x))[1]

    return roots, tf.random.uniform([64], 1, 9)


LSTM, GRU = keras.layers.LSTM, keras.layers.GRU
CASES = {
    "lstm_1x128": lambda: recurrent(LSTM, 1, 128),
    "lstm_128x256": lambda: recurrent(LSTM, 128, 256),
    "masked_lstm_16x128": lambda: recurrent(LSTM, 16, 128, masked=True),
    "gru_1x128": lambda: recurrent(GRU, 1, 128),
    "gru_16x128": lambda: recurrent(GRU, 16, 128),
    "gru_40x128": lambda: recurrent(GRU, 40, 128),
    "gru_reset_before_16x128": lambda: recurrent(GRU, 16, 128, reset_after=False),
    "leapfrog": leapfrog,
    "newton_10": lambda: newton(10),
    "newton_300": lambda: newton(300),
}


def row(name, seconds):
    fn, x = CASES[name]()
    traced = tf.function(fn, autograph=False)
    contenders = {label: grappler.optimize(traced, disable=steps) for label, steps in DISABLED.items()}
    calls = {label: functools.partial(each, x) for label, each in {"built-in": traced, **contenders}.items()}
    for call in calls.values():
        call()
    timings = take_turns(calls, seconds)
    builtin = timings["built-in"].median
    return [name, format_seconds(builtin), *(f"{builtin / timings[label].median:.2f}x" for label in DISABLED)]


def main():
    parser = argparse.ArgumentParser("python -m integration.benchmarks.loops", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--quick", action="store_true", help="only check that two cases run")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}")
    header = ["Case", "Built-in", *DISABLED]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name in given.names or (["gru_1x128", "leapfrog"] if given.quick else CASES):
        print("|", " | ".join(row(name, 0.1 if given.quick else 4)), "|", flush=True)


if __name__ == "__main__":
    main()
