"""What reaches the screen: progress, one line for an error, and the result."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tf_grappler_py.errors import GrapplerError, ResultsDifferError

RESULTS_DIFFER, BAD_INPUT, INTERNAL_ERROR = 1, 2, 70
_STDOUT, _STDERR = 1, 2
_UNATTENDED_WIDTH = 160


@contextlib.contextmanager
def working(verbose: bool = False, as_json: bool = False) -> Iterator[Callable[[str], None]]:
    """Do a command's work. The block gets a function that says which step has begun."""
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So as to clean up.
    try:
        with _progress() as step, _diverted(verbose):
            yield step
    except GrapplerError as error:
        line = "".join(each if each.isprintable() else " " for each in str(error))
        typer.echo(f"error: {line}", err=True)
        if as_json:
            show_json({"error": line})
        raise typer.Exit(RESULTS_DIFFER if isinstance(error, ResultsDifferError) else BAD_INPUT) from None
    except Exception:  # Python's own status would say that results differ.
        traceback.print_exc()
        raise typer.Exit(INTERNAL_ERROR) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    with open(os.dup(_STDERR), "w", encoding=sys.stderr.encoding, errors="replace") as screen:
        columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        with Progress(
            *columns,
            console=Console(file=screen),
            transient=True,
            disable=not screen.isatty(),
            redirect_stdout=False,
            redirect_stderr=False,
        ) as progress:
            task = progress.add_task("Starting TensorFlow")
            yield lambda step: progress.update(task, description=step)


@contextlib.contextmanager
def _diverted(verbose: bool) -> Iterator[None]:
    """TensorFlow and the models that it runs write to the file descriptors, not to Python's streams."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR)}
    with open(os.devnull, "wb") as nowhere:
        for descriptor in saved:
            os.dup2(_STDERR if verbose else nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def show(result: Any) -> None:
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    console = Console(width=None if sys.stdout.isatty() else _UNATTENDED_WIDTH, markup=False, highlight=False)
    console.print(result, soft_wrap=isinstance(result, str))


def show_json(result: Any) -> None:
    typer.echo(json.dumps(result, indent=2))
