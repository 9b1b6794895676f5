"""The commands. Each imports what it needs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tf_grappler_py.cli import arguments as arg
from tf_grappler_py.cli.terminal import RESULTS_DIFFER, show, show_json, working
from tf_grappler_py.errors import DestinationError

app = typer.Typer(
    help="Make TensorFlow models faster without changing their results.",
    epilog="Exit status: 0 on success, 1 when results differ, 2 for bad input or usage.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    """The keyword options of the Python interface, from the parameters that `optimize` and `compare` share."""
    same = ("freeze", "tune", "precision", "fast_math", "inputs", "tolerance", "time_limit")
    return {name: given[name] for name in same} | {
        "disable": given["disable"] or (),
        "fetches": given["fetch"] or (),
        "feeds": given["feed"] or (),
        "shapes": arg.parse_shapes(given["shape"] or ()),
        "rules": arg.load_rules(given["rules"] or ()),
    }


@app.command()
def optimize(
    context: typer.Context,
    source: arg.Source,
    destination: Annotated[Path, typer.Argument(help="Where to write the result.", readable=False)],
    freeze: arg.Freeze = False,
    tune: arg.Tune = False,
    precision: arg.Precision = "float32",
    fast_math: arg.FastMath = False,
    disable: arg.Disable = None,
    fetch: arg.Fetch = None,
    feed: arg.Feed = None,
    shape: arg.Shape = None,
    inputs: arg.Inputs = None,
    tolerance: arg.Tolerance = None,
    rules: arg.Rules = None,
    time_limit: arg.TimeLimit = 60.0,
    force: arg.Force = False,
    json: arg.Json = False,
    verbose: arg.Verbose = False,
) -> None:
    """Write a faster model, once it has given the original's results."""
    with working(verbose, json) as step:
        keywords = _keywords(context.params)
        from tf_grappler_py.models.optimize import optimize_saved_model

        report = optimize_saved_model(source, destination, force=force, progress=step, **keywords)
    if json:
        show_json(report.to_dict() | {"destination": str(destination)})
    else:
        show(report)
        show(f"Wrote {destination}")


@app.command()
def compare(
    context: typer.Context,
    source: arg.Source,
    freeze: arg.Freeze = False,
    tune: arg.Tune = False,
    precision: arg.Precision = "float32",
    fast_math: arg.FastMath = False,
    disable: arg.Disable = None,
    fetch: arg.Fetch = None,
    feed: arg.Feed = None,
    shape: arg.Shape = None,
    inputs: arg.Inputs = None,
    tolerance: arg.Tolerance = None,
    rules: arg.Rules = None,
    time_limit: arg.TimeLimit = 60.0,
    signature: Annotated[str | None, typer.Option(metavar="NAME", help="The signature to call.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    force: Annotated[bool, typer.Option("--force", hidden=True)] = False,  # So that both commands take one line.
    json: arg.Json = False,
    verbose: arg.Verbose = False,
) -> None:
    """Time a model with no optimizer, built-in Grappler, this one and XLA."""
    with working(verbose, json) as step:
        if html:
            _check_page(html)
        keywords = _keywords(context.params)
        import tf_grappler_py

        comparison = tf_grappler_py.compare(source, signature=signature, progress=step, **keywords)
        if html:
            _write_page(html, comparison.to_html())
    show_json(comparison.to_dict()) if json else show(comparison)
    if not comparison.agrees:
        raise typer.Exit(RESULTS_DIFFER)


def _check_page(file: Path) -> None:
    if not file.parent.is_dir():
        raise DestinationError(f"cannot write {file}: there is no folder {file.parent}")
    if file.exists() and file.suffix.lower() not in (".html", ".htm"):
        raise DestinationError(f"{file} exists and is not an .html file, so it is not replaced")


def _write_page(file: Path, page: str) -> None:
    try:
        file.write_text(page, "utf-8")
    except OSError as error:
        raise DestinationError(f"cannot write {file}: {error.strerror}") from None


@app.command()
def inspect(source: arg.Source, shape: arg.Shape = None, json: arg.Json = False, verbose: arg.Verbose = False) -> None:
    """Show a model's signatures, ops, weights and peak memory."""
    with working(verbose, json) as step:
        shapes = arg.parse_shapes(shape or ())
        from tf_grappler_py.models.inspection import Inspection
        from tf_grappler_py.models.sources import read_source

        step("Reading")
        inspection = Inspection(read_source(source), shapes)
    show_json(inspection.to_dict()) if json else show(inspection)


@app.command()
def passes(rules: arg.Rules = None, json: arg.Json = False) -> None:
    """List the passes and rules, whose names --disable takes."""
    with working(as_json=json):
        from tf_grappler_py.cli.catalogue import Catalogue

        catalogue = Catalogue(arg.load_rules(rules or ()))
    show_json(catalogue.to_dict()) if json else show(catalogue)
