"""Runs the contenders side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from tf_grappler_py.comparison.blame import Culprit, find_culprit
from tf_grappler_py.comparison.graphs import measure, through_builtin_grappler
from tf_grappler_py.comparison.judge import Judge, run, within
from tf_grappler_py.comparison.result import Comparison, Contender
from tf_grappler_py.comparison.subject import Entrant, Runner, Subject
from tf_grappler_py.errors import CannotRunError
from tf_grappler_py.options import Options
from tf_grappler_py.report import Report
from tf_grappler_py.timing import take_turns

_MIN_TURNS = 5


class Contest:
    def __init__(self, subject: Subject, tolerance: float, time_limit: float, progress: Callable[[str], None]) -> None:
        self._subject, self._tolerance, self._progress = subject, tolerance, progress
        options = subject.options
        self._time_limit = time_limit + options.tune * options.tune_seconds
        self._runners: dict[Entrant, Runner] = {}

    def run(self, seconds: float) -> Comparison:
        subject = self._subject
        with contextlib.ExitStack() as self._cleanup:
            contenders = {entrant: self._enter(entrant) for entrant in subject.entrants}
            result = Comparison(subject.name, contenders, self._tolerance, notes=list(subject.notes))
            if seconds > 0:
                self._time(result, seconds)
        if (faulty := result.faulty) is not None:
            self._progress("Looking for the rewrite at fault")
            result.culprit = self._blame(faulty, contenders[faulty].report or Report())
        return result

    def _enter(self, entrant: Entrant) -> Contender:
        """Only the original must run. Whatever stops another is its result."""
        self._progress(f"Running {entrant.value}")
        contender, subject = Contender(entrant.value), self._subject
        runner = subject.runner(entrant, subject.options)
        self._cleanup.callback(runner.close)
        try:
            results = run(subject, runner, self._time_limit)
        except CannotRunError as error:
            if entrant is Entrant.NONE:
                raise type(error)(f"the original cannot be run: {error}") from None
            contender.error, contender.report = str(error), runner.report()
            return contender
        if entrant is Entrant.NONE:
            self._judge = Judge(subject, results, self._tolerance)
        self._runners[entrant] = runner
        contender.agreement, contender.first_seconds = self._judge(results), results.first_seconds
        contender.report = runner.report()
        if entrant is not Entrant.XLA:
            self._describe(contender, runner, entrant in (Entrant.BUILTIN, Entrant.BOTH))
        return contender

    def _describe(self, contender: Contender, runner: Runner, builtin_grappler: bool) -> None:
        graph = runner.graph()
        contender.optimize_seconds = contender.report.seconds if contender.report else None
        if builtin_grappler:
            graph, seconds = through_builtin_grappler(graph)
            contender.optimize_seconds = (contender.optimize_seconds or 0) + seconds
        contender.ops, contender.peak_bytes = measure(graph)

    def _time(self, result: Comparison, seconds: float) -> None:
        self._progress("Timing")
        calls = {entrant.value: runner.call for entrant, runner in self._runners.items()}
        limit = (
            self._time_limit
            + seconds
            + 2 * _MIN_TURNS * sum(each.first_seconds or 0 for each in result.contenders.values())
        )
        try:
            timings = within(limit, lambda: take_turns(calls, seconds, _MIN_TURNS))
        except CannotRunError as error:
            result.notes.append(f"Nothing was timed, as a later call failed: {error}")
            return
        for entrant in self._runners:
            result.contenders[entrant].timing = timings[entrant.value]

    def _blame(self, entrant: Entrant, report: Report) -> Culprit:
        def attempt(options: Options) -> tuple[bool, Report]:
            runner = self._subject.runner(entrant, options)
            try:
                differs = not self._judge(run(self._subject, runner, self._time_limit)).agrees
            except CannotRunError:
                differs = True
            finally:
                runner.close()
            return differs, runner.report() or Report()

        return find_culprit(attempt, self._subject.options, report)
