"""Constant tensors. They are shared by reference, and decoded or hashed at most once."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from tf_grappler_py.tf_internals import eager_context, ops, tensor_pb2

HOST = "/device:CPU:0"  # That of this process, whose job is not `localhost` in a cluster.
_SMALL_BYTES = 64
_GLANCE = 64  # Elements to look at before reading a whole tensor.


class Tensor:
    """An immutable value, held as whichever of a proto, an array or an eager tensor it came from."""

    def __init__(self, dtype: tf.DType, shape: tuple[int, ...], proto: Any = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self._proto = proto

    @classmethod
    def from_proto(cls, proto: tensor_pb2.TensorProto) -> Tensor:
        return cls(tf.as_dtype(proto.dtype), tuple([d.size for d in proto.tensor_shape.dim]), proto)

    @classmethod
    def from_array(cls, value: Any, dtype: tf.DType) -> Tensor:
        array = np.asarray(value, dtype.as_numpy_dtype)
        tensor = cls(dtype, array.shape)
        tensor.array = array
        return tensor

    @classmethod
    def from_eager(cls, value: tf.Tensor) -> Tensor:
        tensor = cls(value.dtype, value._shape_tuple())
        tensor.eager = value
        return tensor

    @cached_property
    def array(self) -> np.ndarray:
        """The elements. The buffer may be shared, so never write to it."""
        if self._proto is None:
            return np.asarray(self.eager._numpy(), self.dtype.as_numpy_dtype)
        content = self._proto.tensor_content
        if content and self.dtype is not tf.string:
            return np.frombuffer(content, self.dtype.as_numpy_dtype).reshape(self.shape)
        is_abridged = self.size > _GLANCE and self._proto.ByteSize() < _SMALL_BYTES
        if is_abridged and (only := self._only_listed_element()) is not None:
            return np.broadcast_to(only, self.shape)
        return tf.make_ndarray(self._proto)

    def _only_listed_element(self) -> np.ndarray | None:
        """A proto repeats its last element to fill its shape, which may be far too large to expand."""
        head = tensor_pb2.TensorProto()
        head.CopyFrom(self._proto)
        head.ClearField("tensor_shape")
        head.tensor_shape.dim.add(size=_GLANCE)
        return Tensor.from_array(tf.make_ndarray(head), self.dtype).fill

    @cached_property
    def eager(self) -> tf.Tensor:
        eager_context.ensure_initialized()
        return ops.EagerTensor(self.array, HOST, self.dtype.as_datatype_enum)

    @cached_property
    def items(self) -> tuple[Any, ...]:
        """The elements as a flat tuple of Python values."""
        return tuple(self.array.reshape(-1).tolist())

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.array.flat)) if self.dtype is tf.string else self.size * self.dtype.size

    @cached_property
    def fill(self) -> np.ndarray | None:
        """The scalar that every element equals bit for bit, if there is one."""
        array = self.array
        if not self.size or (self.dtype is tf.string and self.size > 1):
            return None
        first = array[(0,) * array.ndim + (...,)]
        if self.size == 1 or not any(array.strides):
            return first
        bits = first.tobytes()
        if array.flat[-_GLANCE:].tobytes() != bits * min(self.size, _GLANCE):
            return None
        return first if array.tobytes() == bits * self.size else None

    def is_filled_with(self, number: float) -> bool:
        """Whether there are elements and all equal `number`. The two zeros count as equal."""
        return self.dtype is not tf.string and self.fill is not None and bool(self.fill == number)

    @cached_property
    def fingerprint(self) -> Hashable:
        """Equal for tensors of the same type, shape and bits, so 0.0 and -0.0 stay apart."""
        if self.dtype is tf.string:
            content: Hashable = tuple(self.array.flat)
        elif self.fill is not None:
            content = self.fill.tobytes()
        else:
            content = xxhash.xxh3_128_intdigest(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data)
        return self.dtype.as_datatype_enum, self.shape, content

    @cached_property
    def magnitude(self) -> float:
        """The largest absolute value of a real tensor, or NaN if it holds one."""
        array = self.array if self.fill is None else self.fill
        return float(np.maximum(array.max(), -array.min())) if self.size else 0.0

    @cached_property
    def glance(self) -> Hashable:
        """A cheap key that is equal for equal tensors, and seldom for others."""
        sample = self.array.flat[:: max(1, self.size // _GLANCE)]
        return (
            self.dtype.as_datatype_enum,
            self.shape,
            tuple(sample) if self.dtype is tf.string else sample.tobytes(),
        )

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Tensor.from_array(self.array.reshape(shape), self.dtype)

    def write(self, proto: tensor_pb2.TensorProto) -> None:
        """Encode into `proto`. A repeated element is stored once."""
        if self._proto is not None:
            proto.CopyFrom(self._proto)
        elif self.dtype is tf.string or self.dtype.is_quantized or not self.size:
            proto.CopyFrom(tf.make_tensor_proto(self.array, self.dtype, self.shape))
        elif self.nbytes > _SMALL_BYTES and self.fill is not None:
            proto.CopyFrom(tf.make_tensor_proto(self.fill, self.dtype, self.shape))
        else:
            proto.dtype = self.dtype.as_datatype_enum
            proto.tensor_shape.SetInParent()
            for size in self.shape:
                proto.tensor_shape.dim.add(size=size)
            proto.tensor_content = self.array.tobytes()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}{list(self.shape)})"
