import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tests.runtime.support import assert_same, noise

STATM = Path("/proc/self/statm")


def resident_megabytes():
    gc.collect()
    return int(STATM.read_text().split()[1]) / 256


@pytest.mark.skipif(not STATM.exists(), reason="reads /proc")
def test_memory_is_flat_over_200_rounds_of_decorate_call_and_drop():
    x, sizes = noise(64, 120), []
    for number in range(240):
        kernel = tf.Variable(noise(120, 120, seed=number))

        def model(x, kernel=kernel):
            for step in range(8):  # Each product folds 56 kB of weights into its kernels.
                x = tf.tanh(x @ kernel * (0.1 + step))
            return x

        grappler.optimize(tf.function(model, autograph=False), freeze=True)(x)
        if number % 10 == 9:
            sizes.append(resident_megabytes())
    assert min(sizes[-3:]) - max(sizes[:4]) < 20  # Leaking the folded weights alone would add 90.


def test_calls_go_on_while_other_functions_are_dropped():
    x, is_done = noise(4), threading.Event()
    steady = grappler.optimize(lambda x: tf.sin(x) * 2)

    def call_until_done():
        while not is_done.is_set():
            assert_same(steady(x), tf.sin(x) * 2)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call_until_done) for _ in range(3)]
        try:
            for number in range(30):
                grappler.optimize(tf.function(lambda x, n=number: tf.cos(x) * n, autograph=False))(x)
                gc.collect(1)
        finally:
            is_done.set()
        assert [caller.result() for caller in callers] == [None] * 3
