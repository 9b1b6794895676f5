"""The figures of the page's bar charts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tf_grappler_py.comparison.subject import Entrant
from tf_grappler_py.report import Report
from tf_grappler_py.timing import Timing, format_seconds

_OPS_CHARTED = 16


class Bar(NamedTuple):
    """Lengths are shares of the chart's width. A whisker runs from `low` to `high`."""

    series: str
    length: float
    text: str
    low: float = 0
    high: float = 0


Chart = list[tuple[str, list[Bar]]]  # Each row's label and bars.


def latency(timings: Mapping[str, Timing]) -> Chart:
    top = max((timing.upper_quartile for timing in timings.values()), default=1)
    return [
        (name, [Bar(name, t.median / top, format_seconds(t.median), t.lower_quartile / top, t.upper_quartile / top)])
        for name, t in timings.items()
    ]


def nodes_by_pass(report: Report) -> Chart:
    """For the first graph that was optimized. Functions follow it."""
    runs = [run for run in report.passes if run.graph == report.passes[0].graph]
    steps = [("original", run.nodes_before, Entrant.NONE) for run in runs[:1]]
    steps += [(run.name, run.nodes_after, Entrant.OURS) for run in runs if run.changed]
    top = max((count for _, count, _ in steps), default=1) or 1
    return [(name, [Bar(entrant.value, count / top, f"{count:,}")]) for name, count, entrant in steps]


def ranked_ops(counts: Iterable[Mapping[str, int]]) -> list[str]:
    """By their highest count in any graph."""
    entries = sorted((entry for ops in counts for entry in ops.items()), key=lambda entry: -entry[1])
    return list(dict.fromkeys(op for op, _ in entries))


def op_counts(counts: Mapping[str, Mapping[str, int]]) -> Chart:
    top = max((count for ops in counts.values() for count in ops.values()), default=1)
    return [
        (op, [Bar(name, ops.get(op, 0) / top, f"{ops.get(op, 0):,}") for name, ops in counts.items()])
        for op in ranked_ops(counts.values())[:_OPS_CHARTED]
    ]
