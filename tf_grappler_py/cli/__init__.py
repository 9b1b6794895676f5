"""The command line. Nothing here imports TensorFlow before a command needs it."""

from __future__ import annotations

from collections.abc import Sequence

from tf_grappler_py.cli.commands import app


def main(arguments: Sequence[str] | None = None) -> None:
    app(arguments, prog_name="tf-grappler")
