"""Finds the rewrite or the pass after which the results differ."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from tf_grappler_py.options import Options
from tf_grappler_py.report import Report

# Optimizes with these options and runs the result: whether it differs, and the report.
Attempt = Callable[[Options], tuple[bool, Report]]


@dataclass(frozen=True)
class Culprit:
    """`kind` is "rule", "pass", "tuning" or "call". Only a rule has a node."""

    kind: str
    name: str = ""
    node: str = ""
    graph: str = ""

    def __str__(self) -> str:
        if self.kind == "tuning":
            return "The form that tuning chose is at fault: without tune, the results agree."
        if self.kind == "call":
            return "No rule or pass is at fault: the results differ with all of them off."
        place = f" at node {self.node} of {self.graph}" if self.node else ""
        return (
            f"The results first differ after {self.kind} {self.name}{place}. Leave it out with disable={self.name!r}."
        )


def find_culprit(attempt: Attempt, options: Options, report: Report) -> Culprit:
    """`options` gave results that differ, and `report`. It takes a number of attempts that grows as a logarithm."""
    options = options.changed(dump=None)
    if options.tune:
        options = options.changed(tune=False)
        differs, report = attempt(options)
        if not differs:
            return Culprit("tuning")
    rewrites = report.rewrites
    count = _first(len(rewrites), lambda count: attempt(options.changed(max_rewrites=count))[0])
    if count:
        rule, graph, node = rewrites[count - 1]
        return Culprit("rule", rule, node, graph)

    passes = list(dict.fromkeys(run.name for run in report.passes))

    def differs_after(count: int) -> bool:
        return attempt(options.changed(max_rewrites=0, disable=(*options.disable, *passes[count:])))[0]

    count = _first(len(passes), differs_after)
    return Culprit("pass", passes[count - 1]) if count else Culprit("call")


def _first(last: int, differs: Callable[[int], bool]) -> int:
    """A count that differs while the one before does not, given that `last` differs."""
    return bisect.bisect_left(range(last), True, key=differs)
