"""Transposes move across the ops that can work in either order of axes, until they cancel."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dims, Node, Value
from tf_grappler_py.ir.families import ELEMENTWISE, REDUCTIONS, UNARY
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.movement.idle import PADS
from tf_grappler_py.rules.movement.joining import axis_of_join
from tf_grappler_py.rules.movement.regions import Region, typical_size
from tf_grappler_py.rules.movement.reshapes import has_constant_target, without_leading_ones
from tf_grappler_py.rules.movement.selections import SELECTIONS, keeps_axes, picks_of, select
from tf_grappler_py.rules.movement.transposes import inverse, permutation_of

Order: TypeAlias = tuple[int, ...]


def _operand_orders(node: Node, order: Order) -> list[Order | None] | None:
    """Which operands to transpose so that the result comes out transposed by `order`."""
    if node.output.rank != len(order):
        return None
    if node.op in ELEMENTWISE:
        return [None if value.shape == () else order for value in node.inputs]
    if node.op == "ConcatV2":
        return [*[order] * (len(node.inputs) - 1), None]
    if _can_permute(node, order):
        return [order, *[None] * (len(node.inputs) - 1)]


def _can_permute(node: Node, order: Order) -> bool:
    """For an op that has data in its first input only."""
    if node.op in ("Softmax", "LogSoftmax"):
        return order[-1] == len(order) - 1
    if node.op == "BiasAdd":
        return order[-1] == (1 if node.attrs["data_format"] == "NCHW" else len(order) - 1)
    if node.op in SELECTIONS:
        return (picks := picks_of(node)) is not None and keeps_axes(node, picks)
    return node.op in (*PADS, "ReverseV2") or (node.op in REDUCTIONS and node.attrs["keep_dims"])


def _permuted(b: Builder, node: Node, order: Order, operands: list[Value]) -> Value:
    x = operands[0]
    if node.op in ELEMENTWISE or "Softmax" in node.op:
        return b.like(node, *operands)
    if node.op == "BiasAdd":
        return b.like(node, *operands, data_format="NHWC")
    if node.op == "ConcatV2":
        b.drop(operands[-1])
        return b.like(node, *operands[:-1], order.index(axis_of_join(node) or 0))
    b.drop(*operands[1:])
    if picks := picks_of(node):
        return select(b, x, tuple([picks[axis] for axis in order]))
    numbers = operands[1].ints() or ()
    if node.op in PADS:
        return b.like(node, x, b.const(np.reshape(numbers, (-1, 2))[list(order)], operands[1].dtype), *operands[2:])
    return b.like(node, x, [order.index(axis % len(order)) for axis in numbers])


def _new_shape(value: Value, order: Order) -> Dims:
    shape = (1,) * (len(order) - len(dims(value))) + dims(value)
    return tuple([shape[axis] for axis in order])


def _is_undone(value: Value, order: Order) -> bool:
    return value.op == "Transpose" and permutation_of(value.node) == inverse(order) and not may_raise(value.node)


def _is_vector(value: Value) -> bool:
    return value.shape is not None and len(value.shape) - value.shape.count(1) < 2


def _transposed(b: Builder, value: Value, order: Order) -> Value:
    if _is_undone(value, order):
        b.drop(value.node.inputs[1])
        return value.node.inputs[0]
    if _is_vector(value):
        return b.reshape(value, _new_shape(value, order))
    return b.op("Transpose", b.reshape(value, (1,) * (len(order) - len(dims(value))) + dims(value)), order)


@rule(*ELEMENTWISE, "BiasAdd", keeps_gradients=True)
def sink_transpose(node: Node, b: Builder) -> Replacement:
    """A transpose moves below an element-wise op whose other operands need no transpose for that."""
    for x in node.inputs:
        if x.op == "Transpose" and x.is_private and x.shape == node.output.shape and x.dtype == node.output.dtype:
            break
    else:
        return None
    if not (permutation := permutation_of(x.node)) or may_raise(node) or may_raise(x.node):
        return None
    order = inverse(permutation)
    pairs = list(zip(node.inputs, _operand_orders(node, order) or ()))
    if pairs and all(not form or _is_undone(value, order) or _becomes_row(value, order) for value, form in pairs):
        operands = [_transposed(b, value, order) if form else value for value, form in pairs]
        return b.like(x.node, _permuted(b, node, order, operands), x.node.inputs[1])


def _becomes_row(value: Value, order: Order) -> bool:
    """Broadcasting is fastest along the last axis."""
    shape = _new_shape(value, order)
    return len(without_leading_ones(shape)) < 2 and has_constant_target(shape)


@rule("Transpose", numerics=ROUNDING, keeps_gradients=True)
def cancel_transposes(node: Node, b: Builder) -> Replacement:
    """Ops between a transpose and its inverse work in the outer order of axes, if less is then transposed.

    That goes for element-wise ops, pads, concatenations, slices, reversals, reductions and softmax.
    """
    x, order = node.inputs[0], permutation_of(node)
    if not order or not x.is_private or may_raise(node):
        return None
    user = next(iter(node.output.uses)) if node.output.is_private else None
    if user and user.op in UNARY and user.output.dtype == x.dtype and not user.pinned and user.device == node.device:
        return None  # It sinks first, and is looked at where it comes to rest.
    region = Region(x, order, _operand_orders)
    undone = [value for value, _ in region.border if _is_undone(value, order)]
    others = [value for value, _ in region.border if value not in undone and value.const is None]
    saved = typical_size(x.shape) + sum(typical_size(value.shape) for value in undone if region.frees(value))
    if region.nodes and undone and sum(typical_size(value.shape) for value in others) < saved:
        b.drop(node.inputs[1])
        return region.rebuild(
            lambda value, form: _transposed(b, value, form),
            lambda each, form, operands: _permuted(b, each, form, operands),
        )


@rule(*REDUCTIONS, numerics=ROUNDING, keeps_gradients=True)
def reduce_before_transpose(node: Node, b: Builder) -> Replacement:
    """A reduction of a transpose reduces first, so that little or nothing is left to transpose."""
    x = node.inputs[0]
    if x.op != "Transpose" or not x.is_private or not (permutation := permutation_of(x.node)) or may_raise(node):
        return None
    reduced = sorted(permutation[axis] for axis in node.inputs[1].ints() or ())
    left = [axis for axis in permutation if node.attrs["keep_dims"] or axis not in reduced]
    b.drop(x.node.inputs[1], node.inputs[1])
    result = b.like(node, x.node.inputs[0], reduced)
    return result if left == sorted(left) else b.op("Transpose", result, [sorted(left).index(axis) for axis in left])
