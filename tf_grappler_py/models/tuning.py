"""Times a frozen TF2 model with and without XLA, as a stock Session loads it, and keeps the fastest form."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable

from tf_grappler_py.analysis.compilable import LIGHT, VARIABLE_OPS
from tf_grappler_py.errors import CannotRunError, ResultsDifferError
from tf_grappler_py.models.checking import Check
from tf_grappler_py.models.rewriting import Rewritten
from tf_grappler_py.models.running import LoadedModel, session_config
from tf_grappler_py.report import Candidate
from tf_grappler_py.runtime.xla import EVERYTHING
from tf_grappler_py.timing import take_turns

_PLAIN = "without XLA"
_COMPILED = {"XLA for light ops": LIGHT, "XLA for all that it can take": EVERYTHING - VARIABLE_OPS}
_SECONDS_EACH = 0.5
_MIN_GAIN = 1.05  # Needing XLA on the server has to be worth it.


def tuned(plain: Rewritten, rewrite: Callable[[frozenset[str]], Rewritten], check: Check, seconds: float) -> Rewritten:
    """`rewrite` makes the model again, with regions of the given ops compiled. `check` has run the original."""
    if plain.object_graph is None or not check.calls:
        plain.report.note("Nothing was tuned: that needs a frozen TF2 SavedModel, and inputs that it accepts.")
        return plain
    deadline = time.monotonic() + seconds
    models, records = {_PLAIN: plain}, []
    for name, ops in _COMPILED.items():
        if time.monotonic() > deadline:
            records.append(Candidate(name, None, "not tried: out of time"))
        elif not (model := rewrite(ops)).regions:
            records.append(Candidate(name, None, "nothing to compile: XLA needs known shapes and enough work"))
        else:
            try:
                check.verify_in_memory(model.source)
                models[name] = model
            except (CannotRunError, ResultsDifferError) as error:
                records.append(Candidate(name, None, f"rejected: {error}"))
    times = _race(models, check)
    best = min(times, key=lambda name: times[name] * (1 if name == _PLAIN else _MIN_GAIN))
    report = models[best].report
    report.tuning = [Candidate(name, times[name], "kept" if name == best else "slower") for name in times] + records
    report.notes = plain.report.notes
    if best != _PLAIN:
        report.note("This model needs XLA where it is served, and compiles at its first call.")
    return models[best]


def _race(models: dict[str, Rewritten], check: Check) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        calls = {}
        for name, model in models.items():
            loaded = LoadedModel(model.source, model.source.serving_graph, session_config(True), check.time_limit)
            calls[name] = functools.partial(stack.enter_context(loaded).call, *check.calls[0])
            calls[name]()
        return {name: timing.lower_quartile for name, timing in take_turns(calls, _SECONDS_EACH * len(calls)).items()}
