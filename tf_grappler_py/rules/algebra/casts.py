"""Changes of type."""

from __future__ import annotations

import ml_dtypes
import tensorflow as tf

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import PERMUTATIONS, is_private, with_operand

_CAST_LIKE = frozenset({"Angle", "Cast", "ComplexAbs", "Imag", "IsFinite", "IsInf", "IsNan", "Real"})
_FLOATS = (tf.bfloat16, tf.float16, tf.float32, tf.float64)


@rule("Cast", keeps_gradients=True)
def remove_redundant_cast(node: Node, b: Builder) -> Replacement:
    """A cast to the type that its input has already goes."""
    x = node.inputs[0]
    return x if x.dtype == node.output.dtype else None


@rule("Cast")
def merge_casts(node: Node, b: Builder) -> Replacement:
    """A cast of a cast is one cast, or none, if the first loses nothing."""
    middle, dtype = node.inputs[0], node.output.dtype
    if middle.op != "Cast" or node.attrs["Truncate"] or middle.node.attrs["Truncate"]:
        return None
    x = middle.node.inputs[0]
    if not is_lossless(x, middle.dtype):
        return None
    if x.dtype == dtype:
        return x
    # Otherwise the two ways could round, wrap or saturate differently.
    both_wrap = x.dtype.is_integer and middle.dtype.is_integer and dtype.is_integer
    if middle.is_private and (both_wrap or is_lossless(x, dtype)):
        return b.cast(x, dtype)


def is_lossless(x: Value, dtype: tf.DType) -> bool:
    """Whether `dtype` holds every value that `x` can have."""
    if x.dtype in _FLOATS:
        return dtype in _FLOATS and dtype.size > x.dtype.size
    if not (x.dtype.is_integer or x.dtype.is_bool):
        return False
    if dtype in _FLOATS:
        return bounds(x).magnitude <= 2 ** (ml_dtypes.finfo(dtype.as_numpy_dtype).nmant + 1)
    return dtype.is_integer and int(dtype.min) <= bounds(x).low and bounds(x).high <= int(dtype.max)


@rule("Bitcast")
def remove_redundant_bitcast(node: Node, b: Builder) -> Replacement:
    """A bitcast to the same type goes, and two in a row are one if at most one of them changes the width."""
    x, dtype = node.inputs[0], node.output.dtype
    if x.dtype != dtype:
        if x.op != "Bitcast" or x.dtype.size not in (dtype.size, x.node.inputs[0].dtype.size):
            return None
        b.covers(x.node)
        x = x.node.inputs[0]
    b.covers(node)
    return x if x.dtype == dtype else b.op("Bitcast", x, type=dtype)


@rule(*_CAST_LIKE, *PERMUTATIONS, keeps_gradients=True)
def move_data_in_narrower_type(node: Node, b: Builder) -> Replacement:
    """A cast and an op that only reorders elements change places, so that fewer bytes move."""
    is_cast = node.op in _CAST_LIKE
    if not is_private(middle := node.inputs[0], PERMUTATIONS if is_cast else _CAST_LIKE):
        return None
    x = middle.node.inputs[0]
    narrower = node.output.dtype if is_cast else x.dtype
    if 0 < narrower.size < middle.dtype.size and not narrower.is_quantized:
        return with_operand(middle.node, 0, with_operand(node, 0, x, b), b)
