"""Values that are known before the graph runs."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.evaluate import evaluate, filled
from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Tensor
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.rewrite import Builder, Replacement, rule

_FILLS = frozenset({"Fill", "OnesLike", "ZerosLike"})
_MAY_BE_EMPTY = (
    family.ELEMENTWISE
    | family.RESHAPES
    | family.REDUCTIONS
    | family.BATCH_MATMULS
    | {"BiasAdd", "ConcatV2", "GatherV2", "MatMul", "Pack", "Pad", "Slice", "StridedSlice", "Tile", "Transpose"}
)
_QUANTIZATION_EMULATION = ("FakeQuant", "QuantizeAndDequantize")


@rule(stage="constfold", keeps_gradients=True)
def fold_constants(node: Node, b: Builder) -> Replacement:
    """An op without effects whose inputs are all constant is computed now, by its own kernel."""
    inputs = node.inputs
    if not inputs or not node.attrs.pure:
        return None
    if known := _known_integers(node, b):
        return known
    if inputs[0].const is None or inputs[-1].const is None or _is_kept_by_config(node, b):
        return None
    if tensors := evaluate(node, b.context.max_constant_bytes):
        b.covers(node)
        return [b.const(tensor) for tensor in tensors]


def _known_integers(node: Node, b: Builder) -> Replacement:
    """Shape arithmetic that inference has worked out needs no kernel, and no constant inputs."""
    known = {}
    for value in node.outputs:
        if value.items is not None and (value.uses or node.pinned) and (numbers := value.ints()) is not None:
            known[value] = numbers if value.shape else numbers[0]
    if known and not may_raise(node):
        b.drop(*node.inputs)
        return {value: b.const(numbers, value.dtype) for value, numbers in known.items()}


@rule("OnesLike", "ZerosLike", stage="constfold", keeps_gradients=True)
def materialize_fill(node: Node, b: Builder) -> Replacement:
    """Zeros or ones like a tensor of known shape are a constant."""
    dtype, shape = node.output.dtype, node.output.shape
    if not is_static(shape) or not (dtype.is_numeric or dtype.is_bool) or _is_kept_by_config(node, b):
        return None
    if tensor := filled(Tensor.from_array(node.op == "OnesLike", dtype), shape):
        b.drop(*node.inputs)
        return b.const(tensor)


@rule(*_MAY_BE_EMPTY, stage="constfold")
def fold_empty_tensor(node: Node, b: Builder) -> Replacement:
    """A result with no elements is a constant, if its op cannot fail."""
    result = node.output
    if result.shape and 0 in result.shape and is_static(result.shape) and not may_raise(node):
        if result.dtype in (tf.variant, tf.resource):
            return None
        b.drop(*node.inputs)
        return b.const(np.empty(result.shape), result.dtype)


def _is_kept_by_config(node: Node, b: Builder) -> bool:
    if node.op in _FILLS:
        return b.context.options.rewriter.experimental_disable_compressed_tensor_optimization
    if node.op.startswith(_QUANTIZATION_EMULATION):
        return b.context.options.rewriter.experimental_disable_folding_quantization_emulation
    return False
