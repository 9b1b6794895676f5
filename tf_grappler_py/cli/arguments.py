"""The options that commands share, and how their text is read."""

from __future__ import annotations

import re
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tf_grappler_py.errors import OptionError

Source = Annotated[
    Path,
    Argument(help="A SavedModel folder, or a binary or text GraphDef or MetaGraphDef.", readable=False),
]
Freeze = Annotated[bool, Option("--freeze", help="For inference: turn variables that are only read into constants.")]
Tune = Annotated[bool, Option("--tune", help="Time forms of the model on this machine, XLA too, and keep the fastest.")]
Precision = Annotated[str, Option(metavar="P", help="float32, or bfloat16 or float16 for mixed precision.")]
FastMath = Annotated[bool, Option("--fast-math", help="Also apply rules that hold only for finite values.")]
Disable = Annotated[list[str] | None, Option(metavar="NAME", help="A pass or rule to leave out. Repeats.")]
Fetch = Annotated[list[str] | None, Option(metavar="NAME", help="An output of a graph file. Repeats.")]
Feed = Annotated[list[str] | None, Option(metavar="NAME", help="An input of a graph file. Repeats.")]
Shape = Annotated[list[str] | None, Option(metavar="NAME=1,224,224,3", help="Pin an input's shape. Repeats.")]
Inputs = Annotated[Path | None, Option(metavar="FILE.npz", help="Values to run the model on, by input name.")]
Tolerance = Annotated[
    float | None,
    Option(metavar="T", help="An output's largest error over its largest value. [default: 2e-4; 5e-2 in 16 bits]"),
]
Rules = Annotated[list[Path] | None, Option(metavar="FILE.py", help="Run this file, and apply its rules. Repeats.")]
TimeLimit = Annotated[float, Option(metavar="SECONDS", help="How long one call of the model may take.")]
Force = Annotated[bool, Option("--force", help="Replace an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Verbose = Annotated[bool, Option("--verbose", help="Show what TensorFlow prints.")]

_OPEN = ("-1", "?", "none")


def parse_shapes(texts: Iterable[str]) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.rpartition("="))
        sizes = re.findall(r"[^\s,x]+", listed.strip("[]()").lower())
        if not name or not all(size.isdecimal() or size in _OPEN for size in sizes):
            raise OptionError(f"--shape {text!r} is not like NAME=1,224,224,3 (with -1 for a size that stays open)")
        dims = [-1 if size in _OPEN else int(size) for size in sizes]
        if shapes.setdefault(name, dims) != dims:
            raise OptionError(f"--shape gives two shapes for {name!r}")
    return shapes


def load_rules(files: Iterable[Path]) -> list[Any]:
    """The rules that each file defines at its top level."""
    from tf_grappler_py.rewrite import Rule

    rules = []
    for file in files:
        try:
            found = [each for each in runpy.run_path(str(file)).values() if isinstance(each, Rule)]
        except Exception as error:
            raise OptionError(f"the rules in {file} cannot be loaded: {type(error).__name__}: {error}") from None
        if not found:
            raise OptionError(f"{file} defines no rule: declare one with @tf_grappler_py.rule")
        rules += found
    return rules
