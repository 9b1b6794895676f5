"""Runs an entrant from a fresh state, and holds its results against those of the unoptimized original."""

from __future__ import annotations

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_grappler_py.agreement import TOLERANCE_16_BIT, Agreement, Difference, Verdict, agreement, named_outputs
from tf_grappler_py.comparison.subject import Runner, Subject
from tf_grappler_py.errors import CannotRunError, RejectedInputsError
from tf_grappler_py.models.sources import first_line
from tf_grappler_py.tf_internals import cancellation, eager_context
from tf_grappler_py.ties import differs_at_ties

_T = TypeVar("_T")
_GRACE_SECONDS = 1.0  # For a cancelled call to end.


def within(seconds: float, work: Callable[[], _T]) -> _T:
    """Do `work` on a thread of its own, where no tape sees it, and give up on it after a time."""
    manager, device = cancellation.CancellationManager(), eager_context.context().device_name
    result: Future[_T] = Future()

    def run() -> None:
        try:
            with tf.device(device or None), cancellation.CancellationManagerContext(manager):
                result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        manager.start_cancel()
        thread.join(_GRACE_SECONDS)
        raise CannotRunError(f"it did not finish within {seconds:g} s")
    try:
        return result.result()
    except tf.errors.OpError as error:
        raise RejectedInputsError(first_line(error)) from None


@dataclass
class Results:
    calls: list[Any]  # The outputs of each: one, or two where a call changes state.
    variables: dict[str, Any]
    first_seconds: float


def run(subject: Subject, runner: Runner, time_limit: float) -> Results:
    def calls() -> Results:
        start = time.perf_counter()
        outputs = [runner.call()]
        seconds = time.perf_counter() - start
        outputs += [runner.call()] if subject.is_stateful else []
        results = Results(outputs, runner.variables(), seconds)
        runner.check()
        return results

    return within(time_limit, calls)


class Judge:
    def __init__(self, subject: Subject, expected: Results, tolerance: float) -> None:
        self._subject, self._expected, self._tolerance = subject, expected, tolerance
        self._names = [name for name, value in named_outputs(expected.calls[0]).items() if value is not None]
        self._unchecked = subject.unrepeatable(self._names)

    def __call__(self, actual: Results) -> Agreement:
        differences: list[Difference] = []
        for number, pair in enumerate(zip(self._expected.calls, actual.calls), start=1):
            ties = functools.partial(self._ties, number)
            found = agreement(*pair, self._tolerance, self._unchecked, ties).outputs
            differences += found if number == 1 else [_renamed(each, f"{each.name}, second call") for each in found]
        return Agreement((*differences, *self._variables(actual.variables)))

    def _ties(self, calls: int, name: str, expected: np.ndarray, actual: np.ndarray, tolerance: float) -> bool | None:
        return differs_at_ties(*self._subject.traced_back(self._names, name, calls), expected, actual, tolerance)

    def _variables(self, actual: dict[str, Any]) -> list[Difference]:
        """One entry for all that the calls wrote: the first that differs, or else the farthest off."""
        expected, tolerance = self._expected.variables, self._tolerance
        if self._subject.trains:  # Adam makes whole steps of the rounding noise in a zero gradient.
            expected, actual, tolerance = self._pooled(expected), self._pooled(actual), max(tolerance, TOLERANCE_16_BIT)
        found = agreement(expected, actual, tolerance, self._unchecked).outputs
        order = [Verdict.AGREES, Verdict.UNCHECKED, Verdict.DIFFERS]
        worst = sorted(found, key=lambda each: (order.index(each.verdict), each.relative or 0))[-1:]
        return [_renamed(each, "variables", f"{each.name}: {each.reason}" if each.reason else "") for each in worst]

    def _pooled(self, variables: dict[str, Any]) -> dict[str, Any]:
        floats = {name: x for name, x in variables.items() if x.dtype.is_floating and name not in self._unchecked}
        pool = np.concatenate([np.zeros(0), *(np.asarray(x, np.float64).ravel() for x in floats.values())])
        return {name: x for name, x in variables.items() if name not in floats} | {"all floats together": pool}


def _renamed(difference: Difference, name: str, reason: str | None = None) -> Difference:
    return dataclasses.replace(difference, name=name, reason=difference.reason if reason is None else reason)
