"""The outcome of a comparison, and how it is shown."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from tf_grappler_py.agreement import Agreement, Difference, Verdict
from tf_grappler_py.comparison import charts
from tf_grappler_py.comparison.blame import Culprit
from tf_grappler_py.comparison.subject import Entrant
from tf_grappler_py.display import Block, Displayed, Table, render
from tf_grappler_py.report import Report
from tf_grappler_py.timing import Timing, format_seconds

_OUTPUTS_SHOWN, _OPS_SHOWN = 12, 8


@dataclass
class Contender:
    """A figure is None where it does not apply or is not known. `error` says why it did not run."""

    name: str
    error: str | None = None
    agreement: Agreement | None = None
    timing: Timing | None = None
    first_seconds: float | None = None
    optimize_seconds: float | None = None
    ops: dict[str, int] | None = None
    peak_bytes: int | None = None
    report: Report | None = None

    @property
    def agrees(self) -> bool:
        return self.agreement is not None and self.agreement.agrees

    @property
    def nodes(self) -> int | None:
        return None if self.ops is None else sum(self.ops.values())

    def to_dict(self) -> dict[str, Any]:
        plain = ("error", "agrees", "nodes", "ops", "optimize_seconds", "first_seconds", "peak_bytes")
        outputs = [output.to_dict() for output in self.agreement.outputs] if self.agreement is not None else []
        latency = self.timing and self.timing.to_dict()
        return {name: getattr(self, name) for name in plain} | {"latency": latency, "outputs": outputs}


@dataclass(repr=False)
class Comparison(Displayed):
    """`contenders` may be looked up by name, such as "built-in Grappler"."""

    subject: str
    contenders: dict[Entrant, Contender]
    tolerance: float
    notes: list[str] = field(default_factory=list)
    culprit: Culprit | None = None

    @property
    def ours(self) -> Contender:
        return self.contenders[Entrant.OURS]

    @property
    def builtin(self) -> Contender:
        return self.contenders[Entrant.BUILTIN]

    @property
    def report(self) -> Report:
        return self.ours.report or Report()

    @property
    def faulty(self) -> Entrant | None:
        """The form of ours that differs. What built-in Grappler does to the original too is not our doing."""
        if not self.ours.agrees:
            return Entrant.OURS
        both = self.contenders.get(Entrant.BOTH)
        return Entrant.BOTH if both and not both.agrees and self.builtin.agrees else None

    @property
    def agrees(self) -> bool:
        """Whether the optimized graph gives the results of the original."""
        return self.faulty is None

    @property
    def speedup(self) -> float | None:
        """Ours over built-in Grappler, by the medians."""
        return self._speedup(self.ours)

    def _speedup(self, contender: Contender) -> float | None:
        own, builtin = contender.timing, self.builtin.timing
        return builtin.median / own.median if own and builtin else None

    def _is_noise(self, contender: Contender) -> bool | None:
        own, builtin = contender.timing, self.builtin.timing
        return own.is_noise(builtin) if own and builtin else None

    def to_dict(self) -> dict[str, Any]:
        contenders = {
            each.name: each.to_dict() | {"speedup": self._speedup(each), "is_noise": self._is_noise(each)}
            for each in self.contenders.values()
        }
        return {
            "subject": self.subject,
            "agrees": self.agrees,
            "tolerance": self.tolerance,
            "speedup": self.speedup,
            "contenders": contenders,
            "culprit": self.culprit and dataclasses.asdict(self.culprit),
            "notes": self.notes,
            "report": self.report.to_dict(),
        }

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One page that needs no other file and no script. With a `path`, it is also written there."""
        page = render("page.html.jinja", **self._page_parts())
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        return render("comparison.html.jinja", **self._page_parts())

    def _page_parts(self) -> dict[str, Any]:
        everyone = list(self.contenders.values())
        return {
            "comparison": self,
            "verdicts": self._verdicts(),
            "figures": [self._figures(), *self._remarks()],
            "outputs": [self._outputs(limit=None)],
            "latency": charts.latency({each.name: each.timing for each in everyone if each.timing}),
            "passes": charts.nodes_by_pass(self.report),
            "ops": charts.op_counts({each.name: each.ops for each in everyone if each.ops}),
            "colors": {entrant.value: entrant.name.lower() for entrant in Entrant},
        }

    def __repr__(self) -> str:
        return f"<Comparison of {self.subject}: {' '.join(self._verdicts())}>"

    def blocks(self) -> list[Block]:
        hints = [f"Hint: {hint}" for hint in self.report.hints.values()]
        failures = [f"Pass {run.name} failed and was rolled back: {run.error}" for run in self.report.failures]
        tables = [self._figures(), self._outputs(_OUTPUTS_SHOWN), self._ops()]
        remarks = [*self._remarks(), *failures, *self.report.notes, *hints]
        return [self.subject, *tables, "", *remarks, *self._verdicts()]

    def _verdicts(self) -> list[str]:
        if (faulty := self.faulty) is not None:
            contender = self.contenders[faulty]
            what = f"it fails: {contender.error}" if contender.error else str(contender.agreement)
            return [f"The results of {contender.name} DIFFER: {what}.", *([str(self.culprit)] if self.culprit else [])]
        assert self.ours.agreement is not None
        unchecked, total = len(self.ours.agreement.unchecked), len(self.ours.agreement.outputs)
        verdicts = [f"The results agree within {self.tolerance:g}."]
        if unchecked == total:
            verdicts = ["No value could be checked, only dtypes and shapes."]
        elif unchecked:
            verdicts.append(f"{unchecked} of {total} could be checked only for dtype and shape.")
        if self.speedup and self._is_noise(self.ours):
            verdicts.append(f"The difference in speed from {self.builtin.name} is noise.")
        elif self.speedup:
            verdicts.append(f"{self.ours.name} is {self.speedup:.2f}x as fast as {self.builtin.name}.")
        return verdicts

    def _remarks(self) -> list[str]:
        others = [each for entrant, each in self.contenders.items() if entrant is not self.faulty]
        others = [each for each in others if self.ours.agrees or each.report is None]  # Both forms of ours differ.
        remarks = [f"{each.name} did not run: {each.error}" for each in others if each.error]
        remarks += [f"With {each.name}, {each.agreement}." for each in others if not each.error and not each.agrees]
        unchecked = self.ours.agreement.unchecked if self.ours.agreement is not None else []
        return [
            *remarks,
            *(f"{each.name} is unchecked: {each.reason}." for each in unchecked[:_OUTPUTS_SHOWN]),
            *self.notes,
        ]

    def _table(self, title: str, rows: dict[str, Callable[[Contender], str | None]]) -> Table:
        running = [each for each in self.contenders.values() if not each.error]
        running = [each for each in running if any(cell(each) for cell in rows.values())]
        cells = [[name, *(cell(each) or "" for each in running)] for name, cell in rows.items()]
        header = [title, *(each.name for each in running)]
        return Table(header, [row for row in cells if any(row[1:])], numeric=range(1, len(header)))

    def _figures(self) -> Table:
        def speed(each: Contender) -> str | None:
            is_noise = each is not self.builtin and self._is_noise(each)
            return _shown(self._speedup(each), lambda ratio: f"{'noise, ' if is_noise else ''}{ratio:.2f}x")

        return self._table(
            "",
            {
                "Latency, median": lambda each: _shown(each.timing, lambda t: format_seconds(t.median)),
                "Spread (quartiles)": lambda each: _shown(each.timing, lambda t: f"±{format_seconds(t.spread / 2)}"),
                "Speed over built-in": speed,
                "First call": lambda each: _shown(each.first_seconds, format_seconds),
                "Time to optimize": lambda each: _shown(each.optimize_seconds, format_seconds),
                "Nodes": lambda each: _shown(each.nodes, "{:,}".format),
                "Peak memory, estimated": lambda each: _shown(each.peak_bytes, _format_bytes),
            },
        )

    def _outputs(self, limit: int | None) -> Table:
        found = {
            each.name: {output.name: output for output in each.agreement.outputs}
            for entrant, each in self.contenders.items()
            if each.agreement is not None and entrant is not Entrant.NONE
        }
        names = list(dict.fromkeys(name for outputs in found.values() for name in outputs))
        if limit and len(names) > limit:
            ours = found.get(self.ours.name, {})
            names.sort(key=lambda name: _severity(ours.get(name)), reverse=True)
        rows = {name: lambda each, name=name: _cell(found.get(each.name, {}).get(name)) for name in names[:limit]}
        shown = f" ({limit} worst of {len(names)})" if len(rows) < len(names) else ""
        return self._table(f"Largest difference{shown}", rows)  # type: ignore[arg-type]

    def _ops(self) -> Table:
        names = charts.ranked_ops([each.ops for each in self.contenders.values() if each.ops])[:_OPS_SHOWN]
        rows = {op: lambda each, op=op: each.ops and f"{each.ops.get(op, 0):,}" for op in names}
        return self._table("Commonest ops", rows)  # type: ignore[arg-type]


def _shown(figure: Any, formatted: Callable[[Any], str]) -> str | None:
    return None if figure is None else formatted(figure)


def _format_bytes(count: int) -> str:
    scale, unit = next((each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= each[0]), (1, "B"))
    return f"{count / scale:.{int(scale > 1)}f} {unit}"


def _severity(output: Difference | None) -> tuple[bool, float]:
    return (output.verdict is Verdict.DIFFERS, output.relative or 0) if output else (False, 0)


def _cell(output: Difference | None) -> str | None:
    if output is None or output.verdict is Verdict.UNCHECKED:
        return "unchecked" if output else None
    figure = f"{output.relative:.1e}" if output.relative else ""
    if output.verdict is Verdict.DIFFERS:
        return f"DIFFERS {figure}".strip()
    return figure or ("at ties" if output.reason else "equal")
