"""TensorFlow's own shape functions, for the ops that we have none for."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import tensorflow as tf

from tf_grappler_py.analysis.shapes.registry import known_tensor
from tf_grappler_py.ir import Node, Shape, StaticShape, Tensor
from tf_grappler_py.ir.attrs import ANNOTATIONS
from tf_grappler_py.tf_internals import node_def_pb2

_MAX_CONSTANT = 256  # Elements. No shape depends on the contents of a larger tensor.


@dataclass
class _Question:
    """Compared by key alone, and emptied once answered, so that the cache keeps no graph alive."""

    key: Hashable
    node: Node | None = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.key)


def ask_tensorflow(node: Node) -> list[Shape]:
    """Symbols do not survive the trip: each unknown size comes back as a new one."""
    if node.attrs.info is None or node.attrs.functions or any(value.dtype is None for value in node.inputs):
        return []
    inputs = tuple(
        tensor.fingerprint if (tensor := _small_constant(node, index)) else StaticShape.of(value.shape)
        for index, value in enumerate(node.inputs)
    )
    return [shape.symbolic() for shape in _answer(_Question((node.attrs.key, inputs), node))]


def _small_constant(node: Node, index: int) -> Tensor | None:
    tensor = known_tensor(node.inputs[index])
    return tensor if tensor is not None and tensor.size <= _MAX_CONSTANT else None


@functools.lru_cache(maxsize=4096)
def _answer(question: _Question) -> list[StaticShape]:
    node, question.node = question.node, None
    assert node is not None
    proto = node_def_pb2.NodeDef(name="asked")
    node.attrs.changed(without=[*ANNOTATIONS, "_class"]).write(proto)
    with tf.Graph().as_default() as graph:
        try:
            inputs = [_stand_in(node, index) for index in range(len(node.inputs))]
            outputs = tf.Operation.from_node_def(proto, graph, inputs).outputs
        except (ValueError, TypeError, tf.errors.OpError):
            return []
    shapes = [output.shape for output in outputs]
    return [StaticShape(None if s.rank is None else tuple([-1 if d is None else d for d in s])) for s in shapes]


def _stand_in(node: Node, index: int) -> tf.Tensor:
    value = node.inputs[index]
    if tensor := _small_constant(node, index):
        return tf.constant(tensor.array, tensor.dtype)
    shape = tf.TensorShape(value.shape and [d if isinstance(d, int) else None for d in value.shape])
    if value.dtype._is_ref_dtype:
        return tf.raw_ops.VariableV2(shape=shape, dtype=value.dtype.base_dtype)
    return tf.raw_ops.Placeholder(dtype=value.dtype, shape=shape)
