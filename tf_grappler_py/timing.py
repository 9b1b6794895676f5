"""Times contenders fairly on a noisy machine."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

_TURN_SECONDS = 0.02  # A turn repeats a fast call for about this long.
_WANTED_TURNS = 9
_RESOLUTION = 0.02  # Two copies of one graph differ by this much, however often they are timed.


@dataclass(frozen=True)
class Timing:
    """The seconds that a call took, in each turn."""

    turns: tuple[float, ...]

    @property
    def median(self) -> float:
        return float(np.median(self.turns))

    @property
    def lower_quartile(self) -> float:
        """The best figure to choose by, as noise only ever adds time."""
        return float(np.percentile(self.turns, 25))

    @property
    def upper_quartile(self) -> float:
        return float(np.percentile(self.turns, 75))

    @property
    def spread(self) -> float:
        """The distance between the quartiles."""
        return self.upper_quartile - self.lower_quartile

    def is_noise(self, other: Timing) -> bool:
        """Whether chance could explain the difference between the medians: their 95% intervals overlap."""
        if min(len(self.turns), len(other.turns)) < 3:
            return True
        if min(len(self.turns), len(other.turns)) < _WANTED_TURNS and self._overlaps(other):
            return True  # The quartiles of so few turns say little.
        margin = sum(1.58 * each.spread / math.sqrt(len(each.turns)) for each in (self, other))
        return abs(self.median - other.median) <= max(margin, _RESOLUTION * min(self.median, other.median))

    def _overlaps(self, other: Timing) -> bool:
        return min(self.turns) <= max(other.turns) and min(other.turns) <= max(self.turns)

    def to_dict(self) -> dict[str, float]:
        quartiles = {"lower_quartile": self.lower_quartile, "upper_quartile": self.upper_quartile}
        return {"median": self.median, **quartiles, "turns": len(self.turns)}


def take_turns(
    calls: Mapping[str, Callable[[], object]],
    seconds: float,
    min_turns: int = 3,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """Time the calls one after another, round after round, so that the machine's noise hits all alike.

    It takes about `seconds`, or as long as `min_turns` rounds do. Each call must have run before, and must
    return only when its work is done.
    """

    def timed(call: Callable[[], object], repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        return (clock() - start) / repeats

    end = clock() + seconds
    turn = min(_TURN_SECONDS, seconds / (_WANTED_TURNS * max(len(calls), 1)))
    turns: dict[str, list[float]] = {name: [] for name in calls}
    names, rounds = list(calls), 0
    while names and (rounds < min_turns or clock() < end):
        for name in names:
            # This call also brings the weights back into the cache, and lets the last contender's threads settle.
            once = timed(calls[name], 1)
            turns[name].append(timed(calls[name], max(1, int(turn / max(once, 1e-7)))))
        names, rounds = names[1:] + names[:1], rounds + 1
    return {name: Timing(tuple(times)) for name, times in turns.items()}


def format_seconds(seconds: float) -> str:
    """Three digits, in the unit that suits."""
    for scale, unit in ((1e6, "µs"), (1e3, "ms")):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"
