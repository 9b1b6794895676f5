"""Runs many seeds in worker processes, which a kernel may abort. This process need not import TensorFlow."""

import contextlib
import dataclasses
import importlib
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from integration.differential import motifs

_TASKS = "integration.differential.tasks"
_MAX_ATTEMPTS = 9


@dataclasses.dataclass
class Failure:
    seed: int
    kind: str
    detail: str

    def __str__(self):
        return f"seed {self.seed}: {self.kind}: {self.detail}"


@dataclasses.dataclass
class Summary:
    graphs: int = 0
    replaced: list = dataclasses.field(default_factory=list)  # Seeds on whose graph TensorFlow itself aborts or hangs.
    failures: list = dataclasses.field(default_factory=list)
    runs: Counter = dataclasses.field(default_factory=Counter)
    rules: Counter = dataclasses.field(default_factory=Counter)
    never_fired: list = dataclasses.field(default_factory=list)


def _call(name, *arguments):
    return getattr(importlib.import_module(_TASKS), name)(*arguments)


class Worker(contextlib.AbstractContextManager):
    """A process that is started anew when it dies. It is forked from one that has already imported TensorFlow."""

    def __init__(self):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([_TASKS])
        self._is_optimizing = self._context.RawValue("b")
        self._start()

    def _start(self):
        self._pool = ProcessPoolExecutor(1, self._context, _call, ("start", self._is_optimizing))

    def __exit__(self, *error):
        self._pool.shutdown()

    def perform(self, *task):
        try:
            return self._pool.submit(_call, "perform", *task).result()
        except BrokenProcessPool:
            self._start()
            raise

    def check(self, seed, rules):
        """The verdict on a seed, and which of its graphs that is: one that aborts unoptimized is replaced."""
        for attempt in range(_MAX_ATTEMPTS):
            # An earlier graph may have damaged the process, so only a second abort is believed.
            for _ in range(2):
                with contextlib.suppress(BrokenProcessPool):
                    return self.perform("check", seed, rules, attempt), attempt
            if self._is_optimizing.value:
                return {"kind": "abort", "detail": "the process died or hung", "rules": {}, "runs": {}}, attempt
        raise RuntimeError(f"the worker died on every graph of seed {seed}")

    def explain(self, seed, rules, attempt, detail):
        try:
            return self.perform("explain", seed, rules, attempt)
        except BrokenProcessPool:
            return detail


def run(seeds, jobs=1, rules=(), explained=5, on_failure=lambda failure: None):
    """Check each seed's graph. The first `explained` failures are shrunk."""
    motifs.record()
    remaining, failures = iter(seeds), []

    def work():
        outcomes = []
        with Worker() as worker:
            for seed in remaining:
                verdict, attempt = worker.check(seed, rules)
                outcomes.append((seed, verdict, attempt))
                if verdict["kind"]:
                    detail = f"{verdict['detail']} (rules: {', '.join(verdict['rules'])})"
                    if len(failures) < explained and verdict["kind"] != "abort":
                        detail = worker.explain(seed, rules, attempt, detail)
                    failures.append(failure := Failure(seed, verdict["kind"], detail))
                    on_failure(failure)
            return outcomes, worker.perform("default_rules")

    with ThreadPoolExecutor(jobs) as threads:
        results = [future.result() for future in [threads.submit(work) for _ in range(jobs)]]
    summary = Summary(failures=failures)
    for seed, verdict, attempt in (outcome for outcomes, _ in results for outcome in outcomes):
        summary.graphs += 1
        summary.replaced += [seed] * attempt
        summary.runs.update(verdict["runs"])
        summary.rules.update(verdict["rules"])
    summary.never_fired = [name for name in rules or results[0][1] if name not in summary.rules]
    return summary
