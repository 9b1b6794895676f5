"""What a run of the optimizer did."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tf_grappler_py.display import Block, Displayed, Table, counted
from tf_grappler_py.timing import format_seconds

_NAMES_SHOWN = 5


class Rewrite(NamedTuple):
    """One firing of a rule."""

    rule: str
    graph: str
    node: str


@dataclass
class PassRun:
    """One run of one pass on one graph. Edges include control edges."""

    name: str
    graph: str
    nodes_before: int
    nodes_after: int
    edges_before: int
    edges_after: int
    seconds: float
    changed: bool
    error: str | None = None


@dataclass
class Candidate:
    """A form of the graph that tuning tried. `seconds` is for one call, or None if it was not timed."""

    name: str
    seconds: float | None
    outcome: str


@dataclass(repr=False)
class Report(Displayed):
    passes: list[PassRun] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)  # The variables that became constants.
    notes: list[str] = field(default_factory=list)  # Why something was not done.
    seconds: float = 0.0
    hints: dict[str, str] = field(default_factory=dict)  # What would help next, by the option that does it.
    tuning: list[Candidate] = field(default_factory=list)
    summaries: dict[str, str] = field(default_factory=dict)  # What each pass and rule does.

    @property
    def rules(self) -> dict[str, int]:
        """How often each rule fired."""
        return dict(Counter(rewrite.rule for rewrite in self.rewrites).most_common())

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @property
    def failures(self) -> list[PassRun]:
        """The passes that were rolled back."""
        return [run for run in self.passes if run.error]

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, rewrites=[], summaries={}))
        del fields["rewrites"], fields["summaries"]
        return fields | {"rules": self.rules}

    def __repr__(self) -> str:
        return f"<Report of {counted(len(self.passes), 'pass run')} and {counted(len(self.rewrites), 'rewrite')}>"

    def blocks(self) -> list[Block]:
        """A summary. `passes` and `rewrites` have every step."""
        remarks = [f"Pass {run.name} failed on {run.graph} and was rolled back: {run.error}" for run in self.failures]
        if self.frozen:
            others = f" and {len(self.frozen) - _NAMES_SHOWN:,} more" if len(self.frozen) > _NAMES_SHOWN else ""
            remarks.append(
                f"Froze {counted(len(self.frozen), 'variable')}: {', '.join(self.frozen[:_NAMES_SHOWN])}{others}."
            )
        remarks += [*self.notes, *(f"Hint: {hint}" for hint in self.hints.values())]
        if not self.passes:
            return [*remarks] or ["No pass ran."]
        tables = [self._pass_table(), self._rule_table(), self._tuning_table()]
        return [self._headline(), *(table for table in tables if table.rows), *([""] if remarks else []), *remarks]

    def _headline(self) -> str:
        main = self.passes[0].graph
        runs = [run for run in self.passes if run.graph == main]
        others = len({run.graph for run in self.passes}) - 1
        functions = f" and {counted(others, 'function')}" if others else ""
        nodes = f"{runs[0].nodes_before:,} → {runs[-1].nodes_after:,} nodes"
        return f"Optimized {main} ({nodes}){functions} in {format_seconds(self.seconds)}."

    def _pass_table(self) -> Table:
        """One row for each pass that did something, over all graphs and iterations, and one for the others."""
        by_name: dict[str, list[PassRun]] = {}
        for run in self.passes:
            by_name.setdefault(run.name, []).append(run)
        idle = [name for name, runs in by_name.items() if not any(run.changed for run in runs)]
        rows = [
            _pass_row(name, runs, self.summaries.get(name, "")) for name, runs in by_name.items() if name not in idle
        ]
        if idle:
            seconds = format_seconds(sum(run.seconds for name in idle for run in by_name[name]))
            rows.append([counted(len(idle), "other"), "", "", seconds, f"Changed nothing: {', '.join(idle)}."])
        return Table(["Pass", "Nodes", "Edges", "Time", "What it does"], rows, numeric=(1, 2, 3))

    def _rule_table(self) -> Table:
        rows = [[name, f"{count:,}", self.summaries.get(name, "")] for name, count in self.rules.items()]
        return Table(["Rule", "Fired", "What it does"], rows, numeric=(1,))

    def _tuning_table(self) -> Table:
        rows = [
            [name, "" if seconds is None else format_seconds(seconds), outcome]
            for name, seconds, outcome in map(dataclasses.astuple, self.tuning)
        ]
        return Table(["Candidate", "A call", "Outcome"], rows, numeric=(1,))


def _pass_row(name: str, runs: list[PassRun], summary: str) -> list[str]:
    nodes = sum(run.nodes_after - run.nodes_before for run in runs)
    edges = sum(run.edges_after - run.edges_before for run in runs)
    return [name, f"{nodes:+,}", f"{edges:+,}", format_seconds(sum(run.seconds for run in runs)), summary]
