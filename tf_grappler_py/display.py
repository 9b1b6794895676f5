"""Paragraphs and tables, shown alike as plain text, in a terminal and in a notebook."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

_TEXT_WIDTH = 120


@dataclass(frozen=True)
class Table:
    """The columns in `numeric` are aligned to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()


Block: TypeAlias = str | Table


class Displayed:
    """Gives `str`, rich and notebooks what `blocks` returns. Names in them are always shown as text."""

    def blocks(self) -> list[Block]:
        raise NotImplementedError

    def __rich__(self) -> Any:
        import rich.console

        return rich.console.Group(*map(_renderable, self.blocks()))

    def __str__(self) -> str:
        import rich.console

        text = io.StringIO()
        console = rich.console.Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
        for block in self.blocks():
            console.print(_renderable(block), soft_wrap=isinstance(block, str))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip("\n")

    def _repr_html_(self) -> str:
        return render("blocks.html.jinja", blocks=self.blocks())


def _renderable(block: Block) -> Any:
    import rich.padding
    import rich.table
    from rich.text import Text

    if isinstance(block, str):
        return Text(_printable(block))
    table = rich.table.Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(block.header):
        table.add_column(
            Text(_printable(title)), justify="right" if index in block.numeric else "left", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    return rich.padding.Padding(table, (1, 0, 0, 0), expand=False)


def _printable(text: str) -> str:
    """A name must not carry a terminal's escape sequences."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


@functools.cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("tf_grappler_py")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
