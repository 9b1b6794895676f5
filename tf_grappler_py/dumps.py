"""Writes the graph after each pass: as a GraphDef for Netron, and as a run for TensorBoard."""

from __future__ import annotations

import re
from os import PathLike
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Graph, Library
from tf_grappler_py.ir.export import to_graph_def

_MAX_SHOWN_BYTES = 1024  # TensorBoard shows no larger constant.


class Dumps:
    def __init__(self, folder: str | PathLike[str], library: Library) -> None:
        self._folder = Path(folder)
        self._library = library
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(f"cannot dump to {folder}: {error.strerror}") from None

    def write(self, graph: Graph, label: str) -> None:
        name = re.sub(r"\W+", "_", f"{self._next_number():04}_{graph.name[:80]}_{label}")
        graph_def = to_graph_def(graph, self._library)
        (self._folder / f"{name}.pb").write_bytes(graph_def.SerializeToString())
        run = self._folder / "tensorboard" / name
        run.mkdir(parents=True, exist_ok=True)
        event = tf.compat.v1.Event(graph_def=_without_weights(graph_def).SerializeToString())
        with tf.io.TFRecordWriter(str(run / "events.out.tfevents.0.graph")) as writer:
            writer.write(event.SerializeToString())

    def _next_number(self) -> int:
        """Earlier dumps are kept."""
        numbers = (file.name.partition("_")[0] for file in self._folder.glob("*.pb"))
        return max((int(number) for number in numbers if number.isdecimal()), default=-1) + 1


def _without_weights(graph_def: Any) -> Any:
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for tensor in (node.attr["value"].tensor for node in nodes if node.op == "Const"):
            if len(tensor.tensor_content) > _MAX_SHOWN_BYTES:
                tensor.ClearField("tensor_content")
    return graph_def
