"""The entry point for models on disk."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_grappler_py.agreement import tolerance_for
from tf_grappler_py.errors import OptionError
from tf_grappler_py.models.checking import Check
from tf_grappler_py.models.destinations import check_destination, staged
from tf_grappler_py.models.inputs import assign_inputs, read_inputs
from tf_grappler_py.models.pinning import Shapes
from tf_grappler_py.models.rewriting import Rewritten, rewrite_model
from tf_grappler_py.models.running import TIME_LIMIT
from tf_grappler_py.models.sources import Kind, read_source
from tf_grappler_py.models.tuning import tuned
from tf_grappler_py.models.writing import write_model
from tf_grappler_py.options import Options
from tf_grappler_py.plan import Plan
from tf_grappler_py.report import Report


def optimize_saved_model(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    shapes: Shapes | None = None,
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    force: bool = False,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    time_limit: float = TIME_LIMIT,
    progress: Callable[[str], object] = lambda step: None,
    **options: Any,
) -> Report:
    """Optimize a SavedModel, or a GraphDef or MetaGraphDef file, check the result, and only then write it.

    `shapes` pins inputs by name, `inputs` has values to check on, and `force` replaces an earlier result.
    `fetches` and `feeds` are for graph files. See docs/saved-models.md.
    """
    parsed = Options.parse(options)
    Plan.of(parsed)  # A misspelt name is an error before any work is done.
    if tolerance is not None and not tolerance >= 0:
        raise OptionError(f"the tolerance must be zero or more, not {tolerance}")
    if not time_limit >= 0.001:
        raise OptionError(f"the time limit must be at least 0.001 seconds, not {time_limit}")
    tolerance = tolerance_for(parsed.precision) if tolerance is None else tolerance
    progress("Reading")
    original, target, arrays = read_source(source), Path(destination), read_inputs(inputs)
    check_destination(original, target, force)

    progress("Optimizing")
    model = rewrite_model(original, parsed, shapes, _listed(fetches), _listed(feeds))
    if not fetches and original.kind is not Kind.SAVED_MODEL:
        _name_outputs(model)

    progress("Running the original")
    given = iter(assign_inputs(arrays, [each for signatures in model.signatures for each in signatures]))
    checks = [Check(original, index, model.report, tolerance, time_limit) for index in range(len(model.signatures))]
    for check, signatures in zip(checks, model.signatures):
        check.record(signatures, [next(given) for _ in signatures])

    if parsed.tune:
        progress("Tuning")
        again = functools.partial(rewrite_model, original, parsed, shapes, (), ())
        model = tuned(model, again, checks[0], parsed.tune_seconds)

    progress("Writing")
    with staged(original, target, force) as path:
        write_model(model, path)
        progress("Checking the result")
        written = read_source(path)
        if written.kind is not Kind.SAVED_MODEL:  # A meta graph goes on using the source's checkpoint.
            written = dataclasses.replace(written, path=original.path)
        for check in checks:
            check.verify(written)
    return model.report


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _name_outputs(model: Rewritten) -> None:
    names = dict.fromkeys(name for signature in model.signatures[0] for name in signature.fetches)
    model.report.note(f"No fetch was given, so the outputs are: {', '.join(names)}")
