"""Writes rules.md from the code: `python docs/generate_rules.py`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tf_grappler_py.options import Options
from tf_grappler_py.passes import builtin_passes
from tf_grappler_py.plan import ORDER
from tf_grappler_py.rewrite.rule import STAGES
from tf_grappler_py.rules import builtin_rules

PAGE = Path(__file__).with_name("rules.md")
INTRODUCTION = """\
# Passes and rules

<!-- Written by `python docs/generate_rules.py`. Edit the docstrings, not this page. -->

`disable=` and `--disable` take any name on this page, and reports use the same names.

| Numerics | Meaning |
|---|---|
| exact | The same values, NaN payloads and subnormal numbers aside. |
| rounding | Floats differ by rounding only. |
| finite | Holds only for finite, in-range values. It runs under `fast_math`, or when its pass is `AGGRESSIVE`. |

The numerics are those of the default options. Where a description mentions `fast_math`, that option lets the rule
fire in more places. Only rules that keep gradients touch a graph that may be differentiated later.
"""


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([f"`{name}`", *rest] for name, *rest in rows)]
    cells = [" | ".join(cell.replace("|", r"\|") for cell in line) for line in lines]
    return f"## {title}\n\n" + "".join(f"| {line} |\n" for line in cells)


def page() -> str:
    defaults, known = Options.parse({}), builtin_passes()
    passes = [known[name] for name in dict.fromkeys([*ORDER, *known]) if name in known]
    rows = [(p.name, p.when.value if p.is_enabled(defaults) else "when asked for", p.summary) for p in passes]
    parts = [INTRODUCTION, table("Passes, in order", ["Pass", "Runs", "What it does"], rows)]
    for stage in STAGES:
        rules = [rule for rule in builtin_rules() if rule.stage == stage]
        facts = [(r.name, r.numerics.value, "yes" if r.keeps_gradients else "no", r.summary) for r in rules]
        parts.append(table(f"Rules of `{stage}`", ["Rule", "Numerics", "Keeps gradients", "What it does"], facts))
    steps = [(step.name, f"`{each.name}`", step.summary) for each in passes for step in each.steps]
    return "\n".join([*parts, table("Other named steps", ["Step", "Pass", "What it does"], steps)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
