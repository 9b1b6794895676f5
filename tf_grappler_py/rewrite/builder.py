"""Builds a rule's proposal apart from the graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.evaluate import evaluate
from tf_grappler_py.ir import Attrs, Dim, Graph, Node, Tensor, Value, constant_attrs, make_attrs
from tf_grappler_py.ir.ops import op_info
from tf_grappler_py.rewrite.context import Context


class HoldBack(Exception):
    """Gives up a proposal from anywhere inside a rule."""


class Builder:
    """Makes detached nodes. Their shapes are inferred, and those with constant inputs fold at once."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph = graph
        self.context = context
        self.device = ""  # That of the node being rewritten.
        self.dropped: list[Value] = []
        self.covered: list[Node] = []

    @property
    def fast_math(self) -> bool:
        return self.context.fast_math

    def drop(self, *values: Value) -> None:
        """Declare operands that the replacement does without. Their effects and errors are kept."""
        self.dropped += values

    def covers(self, *nodes: Node) -> None:
        """Declare that the replacement raises whenever one of these would have."""
        self.covered += nodes

    def const(self, value: Any, dtype: tf.DType = tf.int32) -> Value:
        """A constant from a `Tensor`, an array, or Python numbers."""
        if isinstance(value, Tensor):
            attrs = constant_attrs(value)
        elif type(value) is int or (type(value) in (tuple, list) and all(type(item) is int for item in value)):
            attrs = _small_constant(tuple(value) if type(value) is list else value, dtype)
        else:
            attrs = constant_attrs(Tensor.from_array(value, dtype))
        return self.add(attrs, ())[0]

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """The first output of a new node. Python numbers among `inputs` become constants."""
        return self.outputs(op, *inputs, **attrs)[0]

    def outputs(self, op: str, *inputs: Any, **attrs: Any) -> list[Value]:
        if op_info(op) is None:
            raise ValueError(f"there is no op {op!r}")
        values = [x if type(x) is Value else self.const(x, _dtype_for(op, i, inputs)) for i, x in enumerate(inputs)]
        return self.add(make_attrs(op, [value.dtype for value in values], **attrs), values)

    def like(self, node: Node, *inputs: Any, **changes: Any) -> Value:
        """The first output of a copy of `node` with other inputs, which covers its errors."""
        self.covers(node)
        info = node.attrs.info
        assert info is not None
        derived = info.implied_attrs(tuple([value.dtype for value in node.inputs]), node.attrs)
        kept = {name: node.attrs[name] for name in info.attr_types if name not in derived}
        return self.op(node.op, *inputs, **(kept | changes))

    def add(self, attrs: Attrs, inputs: Sequence[Value]) -> list[Value]:
        node = Node("", attrs, inputs, self.device)
        self.context.shapes.infer(node, self.graph)
        if inputs and inputs[0].const is not None and (folded := evaluate(node, self.context.max_constant_bytes)):
            return [self.const(tensor) for tensor in folded]
        return node.outputs

    def reshape(self, x: Value, dims: Sequence[Dim], *sources: Value) -> Value:
        """`x` in the shape `dims`. Symbolic sizes are read at run time from `x` or `sources`, if need be."""
        if x.shape == tuple(dims):
            return x
        numbers = [size if isinstance(size, int) else -1 for size in dims]
        if -1 not in numbers or (numbers.count(-1) == 1 and 0 not in numbers):
            return self.op("Reshape", x, numbers)
        return self.op("Reshape", x, self.shape(dims, x, *sources))

    def shape(self, dims: Sequence[Dim], *sources: Value) -> Value:
        """An int32 vector of `dims`, whose symbolic sizes are read from the shapes of `sources`."""
        if all(isinstance(size, int) for size in dims):
            return self.const(tuple(dims))
        for source in sources:
            if source.shape == tuple(dims):
                return self.op("Shape", source)
        return self.op("Pack", *(self.size(size, *sources) for size in dims))

    def size(self, size: Dim, *sources: Value) -> Value:
        """An int32 scalar of one size."""
        if isinstance(size, int):
            return self.const(size)
        for source in sources:
            if source.shape and size in source.shape:
                axis = source.shape.index(size)
                return self.op("StridedSlice", self.op("Shape", source), [axis], [axis + 1], [1], shrink_axis_mask=1)
        raise HoldBack

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        """`x` with its axes permuted, by a reshape if only axes of size one move."""
        if x.shape is not None:
            moving = [axis for axis in permutation if x.shape[axis] != 1]
            if moving == sorted(moving):
                return self.reshape(x, [x.shape[axis] for axis in permutation])
        return self.op("Transpose", x, list(permutation))

    def cast(self, x: Value, dtype: tf.DType) -> Value:
        return x if x.dtype == dtype else self.op("Cast", x, DstT=dtype)


@functools.lru_cache(maxsize=1024)
def _small_constant(value: int | tuple[int, ...], dtype: tf.DType) -> Attrs:
    return constant_attrs(Tensor.from_array(np.array(value), dtype))


def _dtype_for(op: str, index: int, inputs: Sequence[Any]) -> tf.DType:
    """The type for a Python operand: that of another input that must match it, or else int32."""
    info = op_info(op)
    assert info is not None
    spare = len(inputs) - len(info.inputs)
    args = [each for arg in info.inputs for each in [arg] * (1 + spare if arg.length else 1)]
    wanted = args[index]
    for arg, other in zip(args, inputs):
        if type(other) is Value and wanted.type_attr and arg.type_attr == wanted.type_attr:
            return other.dtype
    return wanted.dtype or tf.int32
