"""Reshapes move across element-wise ops, to meet each other or to let a product meet its bias."""

from __future__ import annotations

from collections.abc import Sequence

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dims, Node, Value
from tf_grappler_py.ir.families import ADDS, BATCH_MATMULS, CONVOLUTIONS, ELEMENTWISE, RESHAPES
from tf_grappler_py.ir.shape import product
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.movement.regions import Region
from tf_grappler_py.rules.movement.reshapes import has_constant_target, without_leading_ones

_POSITIONWISE = ELEMENTWISE | {"BiasAdd"}
_PRODUCTS = CONVOLUTIONS | BATCH_MATMULS | {"MatMul"}
_BIASES = ADDS | {"BiasAdd"}
_MAX_EPILOGUE = 4  # Ops after a product that a fusion may still take in: scale, shift, bias and the like.


def _operand_shapes(node: Node, shape: Dims) -> list[Dims | None] | None:
    """The shape that each operand needs for the result to have `shape`, or None where it has that already."""
    if node.op not in _POSITIONWISE or (result := node.output.shape) is None:
        return None
    if node.op == "BiasAdd":
        fits = len(shape) > 1 and shape[-1] == result[-1] and node.attrs["data_format"] == "NHWC"
        return [shape, None] if fits else None
    shapes: list[Dims | None] = []
    for value in node.inputs:
        if value.shape is None:
            return None
        core = without_leading_ones(value.shape)
        if value.shape == result:
            shapes.append(shape)
        elif not core or (core == result[-len(core) :] and shape[-1:] == (product(core),)):
            is_ready = len(core) < 2 and len(value.shape) <= len(shape)
            shapes.append(None if is_ready else shape[-1:] if core else ())
        else:
            return None
    return shapes if shape in shapes else None


def _reshaped(b: Builder, value: Value, shape: Dims) -> Value:
    if value.op in RESHAPES and value.node.inputs[0].shape == shape and not may_raise(value.node):
        b.drop(*value.node.inputs[1:])
        return value.node.inputs[0]
    return b.reshape(value, shape)


def _is_free(value: Value, shape: Dims) -> bool:
    if value.const is not None or value.shape == shape:
        return True
    return value.op in RESHAPES and value.node.inputs[0].shape == shape and not may_raise(value.node)


@rule(*_POSITIONWISE, keeps_gradients=True)
def sink_reshape(node: Node, b: Builder) -> Replacement:
    """A reshape moves below a product's bias and activation, and those of several operands become one."""
    reshapes = [value for value in node.inputs if value.op in RESHAPES and value.shape == node.output.shape]
    if not reshapes or not all(value.is_private for value in reshapes):
        return None
    reshape = reshapes[0].node
    source = reshape.inputs[0]
    if source.shape is None or node.output.dtype != source.dtype or may_raise(reshape):
        return None
    if len(set(reshapes)) < 2 and not _follows_product(source):
        return None
    if (shapes := _operand_shapes(node, source.shape)) is None or may_raise(node):
        return None
    pairs = list(zip(node.inputs, shapes))
    if all(shape != source.shape or _is_free(value, shape) for value, shape in pairs) and _are_plain(shapes, source):
        operands = [value if shape is None else _reshaped(b, value, shape) for value, shape in pairs]
        return b.like(reshape, b.like(node, *operands), *reshape.inputs[1:])


def _are_plain(shapes: Sequence[Dims | None], source: Value) -> bool:
    return all(shape in (None, source.shape) or has_constant_target(shape) for shape in shapes)


def _follows_product(value: Value) -> bool:
    for _ in range(_MAX_EPILOGUE):
        if not value.is_private or value.op not in _BIASES | {"Mul"}:
            break
        value = next((each for each in value.node.inputs if each.shape == value.shape), value.node.inputs[0])
    return value.op in _PRODUCTS and value.is_private


@rule(*RESHAPES, keeps_gradients=True)
def cancel_reshapes(node: Node, b: Builder) -> Replacement:
    """Element-wise ops between a reshape and one that undoes it work in the outer shape, and both go."""
    x, shape = node.inputs[0], node.output.shape
    if x.op not in _POSITIONWISE or not x.is_private or shape is None or may_raise(node):
        return None
    region = Region(x, shape, _operand_shapes)
    border = region.border
    added = [form for value, form in border if not _is_free(value, form)]
    removed = [value for value, _ in border if value.op in RESHAPES and region.frees(value)]
    undone = [value for value, form in border if form == shape and value.const is None and _is_free(value, form)]
    if undone and len(added) <= len(removed) and all(map(has_constant_target, added)) and dims(x) != shape:
        b.drop(*node.inputs[1:])
        return region.rebuild(
            lambda value, form: _reshaped(b, value, form), lambda each, _, operands: b.like(each, *operands)
        )
