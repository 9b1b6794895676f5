"""Reads and writes the files that hold a model's variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tf_grappler_py.errors import SourceError
from tf_grappler_py.ir import Tensor
from tf_grappler_py.models.sources import first_line
from tf_grappler_py.tf_internals import eager_context, trackable_object_graph_pb2

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Checkpoint:
    def __init__(self, prefix: str | None) -> None:
        self._prefix = prefix
        reader = tf.train.load_checkpoint(prefix) if prefix else None
        self.dtypes: dict[str, tf.DType] = reader.get_variable_to_dtype_map() if reader else {}
        self.shapes: dict[str, list[int]] = reader.get_variable_to_shape_map() if reader else {}

    def nbytes(self, key: str) -> int:
        if self.dtypes[key] is tf.string:
            return self.read(key).nbytes
        return tf.TensorShape(self.shapes[key]).num_elements() * self.dtypes[key].size

    def read(self, key: str, part: str = "") -> Tensor:
        """`part` is a saver's description of a slice."""
        try:
            with eager_context.eager_mode(), tf.device("CPU:0"):
                (value,) = tf.raw_ops.RestoreV2(
                    prefix=self._prefix, tensor_names=[key], shape_and_slices=[part], dtypes=[self.dtypes[key]]
                )
        except tf.errors.OpError as error:
            raise SourceError(f"variable {key!r} cannot be read from {self._prefix}: {first_line(error)}") from None
        return Tensor.from_eager(value)

    def object_graph(self) -> Any:
        encoded = self.read(OBJECT_GRAPH_KEY).items[0] if OBJECT_GRAPH_KEY in self.dtypes else b""
        return trackable_object_graph_pb2.TrackableObjectGraph.FromString(encoded)

    def write(self, prefix: str, keys: Iterable[str], object_graph: bytes | None) -> None:
        """Write some of its tensors as a new checkpoint, with another object graph if one is given."""
        tensors: dict[str, Any] = {key: self.read(key).eager for key in sorted(keys)}
        if object_graph is not None:
            tensors[OBJECT_GRAPH_KEY] = object_graph
        with eager_context.eager_mode(), tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
            )
