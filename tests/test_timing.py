import itertools

import pytest

from tf_grappler_py.timing import Timing, format_seconds, take_turns


def test_contenders_take_turns_within_the_budget():
    now, order = [0.0], []

    def contender(name, cost):
        def call():
            now[0] += cost
            order.append(name)

        return call

    timings = take_turns({"a": contender("a", 1e-3), "b": contender("b", 5e-3)}, 1.0, clock=lambda: now[0])
    assert (timings["a"].median, timings["b"].median) == pytest.approx((1e-3, 5e-3))
    assert len(list(itertools.groupby(order))) > 9
    assert 1.0 <= now[0] < 1.1


def test_noise_is_called_noise():
    steady = Timing((1.0, 1.01, 0.99, 1.0, 1.0))
    assert not steady.is_noise(Timing((1.2, 1.21, 1.19, 1.2, 1.2)))
    assert steady.is_noise(Timing((0.7, 0.9, 1.2, 1.5, 1.9)))
    assert steady.is_noise(Timing((1.01,) * 5))
    assert steady.is_noise(Timing((5.0,)))


def test_format_seconds():
    assert [format_seconds(x) for x in (12e-6, 0.0009999, 0.25, 3)] == ["12 µs", "1 ms", "250 ms", "3 s"]
