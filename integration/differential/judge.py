"""Decides whether the optimizer changed what a trial does."""

import dataclasses
from collections import Counter

import numpy as np
import tensorflow as tf

from integration.differential.noise import EPSILONS, with_noise
from tf_grappler_py import EXACT, GrapplerError
from tf_grappler_py.rules import builtin_rules

_UNITS = 4  # In the last place. A larger difference has to be explained by noise.
_NOISY_RUNS = 30  # At most.
_SPREADS = 4
_PATIENCE_MS = 400  # A changed constant may make a motif's loop endless.


@dataclasses.dataclass
class Verdict:
    kind: str = ""  # Of the fault, if there is one.
    detail: str = ""
    rules: dict = dataclasses.field(default_factory=dict)
    runs: Counter = dataclasses.field(default_factory=Counter)  # How many ended in each way.
    run: int = 0  # The one that showed the fault.


class InvalidTrial(Exception):
    """TensorFlow refuses the original graph, or does not finish it."""


def judge(trial, on_optimizing=lambda: None):
    runs = trial.runs()
    try:
        expected = trial.execute(trial.graph_def, runs, _PATIENCE_MS if trial.graph_def.library.function else 0)
    except ValueError as error:
        raise InvalidTrial(str(error)) from None
    on_optimizing()
    try:
        optimized, report = trial.optimize()
    except GrapplerError as error:
        return Verdict("failed pass", str(error))
    verdict = Verdict(rules=report.rules)
    if failed := [f"{run.name}: {run.error}" for run in report.passes if run.error]:
        return dataclasses.replace(verdict, kind="failed pass", detail=failed[0])
    try:
        actual = trial.execute(optimized, runs)
    except ValueError as error:  # Importing finds some errors early, once more is constant.
        actual = [error] * len(runs)
    for index, (run, wanted, got) in enumerate(zip(runs, expected, actual)):
        outcome, detail = _compare(trial, run, wanted, got, report.rules)
        if detail and _convolves_nothing(trial, run):
            outcome = "undefined in TensorFlow"
        elif detail:
            return dataclasses.replace(verdict, kind=outcome, detail=detail, run=index)
        verdict.runs[outcome] += 1
    return verdict


def _compare(trial, run, wanted, got, fired):
    """How the run ended, and what is wrong with that, if anything."""
    if isinstance(wanted, Exception):
        if isinstance(got, Exception):
            return "raised alike", ""
        return ("lost error", _gist(wanted)) if trial.keeps_errors else ("raised off the way to a result", "")
    if isinstance(got, Exception):
        return "new error", _gist(got)
    names = [name for name in run[0] if ":" in name]
    for name, a, b in zip(names, wanted, got):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return "wrong shape", f"{name} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
    if not any(_differs(a, b).any() for a, b in zip(wanted, got) if a.tobytes() != b.tobytes()):
        return "equal", ""
    return _compare_under_noise(trial, run, names, wanted, got, fired)


def _compare_under_noise(trial, run, names, wanted, got, fired):
    is_exact = all(rule.numerics is EXACT for rule in builtin_rules() if rule.name in fired)
    noisy = []
    with trial.running(with_noise(trial, limits_range=not is_exact)) as execute:
        while len(noisy) < _NOISY_RUNS:
            noisy += [execute(*run) for _ in range(len(noisy) + 2)]
            if any(isinstance(each, Exception) or _shapes(each) != _shapes(wanted) for each in noisy):
                return "out of range", ""
            wrong = [_differs(a, b, others) for a, b, *others in zip(wanted, got, *noisy)]
            if not any(marks.any() for marks in wrong):
                return "within rounding", ""
    name, a, b, marks = next(each for each in zip(names, wanted, got, wrong) if each[3].any())
    at = np.unravel_index(marks.argmax(), a.shape)
    return "wrong value", f"{name}{list(map(int, at))} is {b[at]!s}, not {a[at]!s}"


def _convolves_nothing(trial, run):
    """oneDNN's convolution gives an empty result the shape of its input, so the original is no reference."""
    nodes = [*trial.graph_def.node, *(node for each in trial.graph_def.library.function for node in each.node_def)]
    return any("Conv" in node.op for node in nodes) and any(x.ndim > 3 and not x.size for x in run[1].values())


def _shapes(arrays):
    return [array.shape for array in arrays]


def _differs(expected, actual, noisy=()):
    """Marks the elements that differ by more than a few units, and by more than noise moves them."""
    epsilon = EPSILONS.get(tf.as_dtype(expected.dtype).real_dtype) if expected.dtype.kind not in "OS" else None
    if epsilon is None:
        return np.logical_and.reduce([expected != actual, *(other == expected for other in noisy)])
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        expected, actual, *noisy = (array.astype(wide) for array in (expected, actual, *noisy))
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        spread = np.max([_distance(expected, other) for other in noisy], axis=0) if noisy else 0
        is_pole = np.isinf(actual) & (2 * spread > size) & (size > 0)  # Noise alone decides it, so a divisor may be 0.
        return np.asarray((_distance(expected, actual) > _UNITS * epsilon * size + _SPREADS * spread) & ~is_pole)


def _distance(a, b):
    """Infinite where NaN and the infinities are not in the same places. The two zeros are equal."""
    if a.dtype.kind == "c":
        return np.maximum(_distance(a.real, b.real), _distance(a.imag, b.imag))
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isfinite(a) & np.isfinite(b), np.abs(a - b), np.inf))


def _gist(error):
    lines = [line.strip() for line in getattr(error, "message", str(error)).splitlines()]
    lines = [line for line in lines if line and not line.startswith(("File ", "Original stack", "Detected at", "[["))]
    return " ".join(lines[-3:])[-400:]
