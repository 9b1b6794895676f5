"""Changes the types of nodes, and casts the values that cross between the two precisions."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tf_grappler_py.ir import Attrs, Graph, Node, Tensor, Value
from tf_grappler_py.rewrite.erase import erase_unused


def retype(graph: Graph, changes: Iterable[tuple[Node, Attrs]]) -> None:
    """Give each node its new attributes, with one cast for each value that a reader wants in another type."""
    readers: dict[Node, list[tf.DType]] = {}  # With the types that they take.
    changed = list(changes)
    for node, _ in changed:
        for user in node.consumers():
            if user not in readers:
                readers[user] = [value.dtype for value in user.inputs]
    for node, attrs in changed:
        assert attrs.info
        readers[node] = attrs.info.input_dtypes(attrs)
        graph.set_attrs(node, attrs)

    casts: dict[Value, Value] = {}
    for node, dtypes in readers.items():
        for index, (value, dtype) in enumerate(zip(list(node.inputs), dtypes)):
            if value.dtype is not dtype and value.dtype.base_dtype != dtype.base_dtype:
                if value not in casts:
                    casts[value] = _cast(graph, value, dtype, value.node.device or node.device)
                graph.set_input(node, index, casts[value])
    erase_unused(graph, [value.node for value in casts])
    graph.forget_shapes()


def _cast(graph: Graph, value: Value, dtype: tf.DType, device: str) -> Value:
    producer, name = value.node, f"{value.node.name}/{dtype.name}"
    if value.const is not None and not producer.sealed:
        return graph.add_constant(name, _converted(value.const, dtype), producer.controls, producer.device)
    if producer.op == "Cast" and not (producer.controls or producer.sealed):  # One cast does the work of two.
        source = producer.inputs[0]
        if source.dtype is dtype and source.dtype.size < value.dtype.size:
            return source
        if source.dtype in (tf.bool, tf.uint8):  # Masks and images, which both types hold exactly.
            value = source
    return graph.add_op(name, "Cast", value, device=device, DstT=dtype).output


def _converted(tensor: Tensor, dtype: tf.DType) -> Tensor:
    if tensor.fill is not None:
        return Tensor.from_array(np.broadcast_to(tensor.fill.astype(dtype.as_numpy_dtype), tensor.shape), dtype)
    return Tensor.from_array(tensor.array, dtype)
