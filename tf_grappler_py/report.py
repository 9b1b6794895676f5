"""What a run of the optimizer did."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple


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
class Report:
    passes: list[PassRun] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)  # The variables that became constants.
    notes: list[str] = field(default_factory=list)  # Why something was not done, and what would help.
    seconds: float = 0.0

    @property
    def rules(self) -> dict[str, int]:
        """How often each rule fired."""
        return dict(Counter(rewrite.rule for rewrite in self.rewrites).most_common())

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, rewrites=[]))
        del fields["rewrites"]
        return fields | {"rules": self.rules}

    def __str__(self) -> str:
        lines = []
        for graph in dict.fromkeys(run.graph for run in self.passes):
            lines += [graph, *(f"  {_describe(run)}" for run in self.passes if run.graph == graph)]
        lines += [f"{count:6} x {name}" for name, count in self.rules.items()]
        if self.frozen:
            lines.append(f"Froze {len(self.frozen)} variables.")
        return "\n".join([*lines, *self.notes, f"Optimized in {self.seconds * 1e3:.0f} ms."])


def _describe(run: PassRun) -> str:
    if run.error:
        outcome = f"rolled back: {run.error}"
    elif run.changed:
        nodes, edges = run.nodes_after - run.nodes_before, run.edges_after - run.edges_before
        outcome = f"{run.nodes_after} nodes ({nodes:+}), {run.edges_after} edges ({edges:+})"
    else:
        outcome = "did nothing"
    return f"{run.name:28} {outcome}, {run.seconds * 1e3:.1f} ms"
