"""Writes the graph after each pass, as GraphDefs that Netron and TensorBoard open."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path

from tf_grappler_py.ir import Graph, Library
from tf_grappler_py.ir.export import to_graph_def


class Dumps:
    def __init__(self, folder: str | PathLike[str], library: Library) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._library = library
        self._count = len(list(self._folder.glob("*.pb")))  # Earlier dumps are kept.

    def write(self, graph: Graph, label: str) -> None:
        name = re.sub(r"\W+", "_", f"{self._count:04}_{graph.name[:80]}_{label}")
        (self._folder / f"{name}.pb").write_bytes(to_graph_def(graph, self._library).SerializeToString())
        self._count += 1
