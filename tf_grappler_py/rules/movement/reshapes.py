"""Ops that keep the elements in their order and change only the shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Dim, Node, Value
from tf_grappler_py.ir.families import BINARY, RESHAPES
from tf_grappler_py.ir.shape import is_static, size_of
from tf_grappler_py.rewrite import Builder, Replacement, rule


def has_constant_target(dims: Sequence[Dim] | None) -> bool:
    """Whether a constant spells this shape, with -1 for its one symbolic size."""
    if dims is None:
        return False
    symbolic = sum(type(size) is not int for size in dims)
    return not symbolic or (symbolic == 1 and 0 not in dims)


def without_leading_ones(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    first = next((axis for axis, size in enumerate(dims) if size != 1), len(dims))
    return tuple(dims[first:])


@rule(*RESHAPES, "BroadcastTo", stage="constfold", keeps_gradients=True)
def remove_redundant_reshape(node: Node, b: Builder) -> Replacement:
    """A reshape or a broadcast to the shape that its input has already goes."""
    x = node.inputs[0]
    if x.shape is not None and x.shape == node.output.shape:
        b.drop(*node.inputs[1:])
        return x


@rule("Reshape", stage="constfold", keeps_gradients=True)
def constant_reshape_target(node: Node, b: Builder) -> Replacement:
    """A computed target with one dynamic size becomes a constant with -1 in its place."""
    (x, target), shape = node.inputs, node.output.shape
    if target.const is None and shape is not None and has_constant_target(shape) and not may_raise(node):
        b.drop(target)
        return b.reshape(x, shape)


@rule("BroadcastTo", stage="constfold", keeps_gradients=True)
def broadcast_as_reshape(node: Node, b: Builder) -> Replacement:
    """A broadcast that only adds leading axes of size one is a reshape."""
    (x, target), shape = node.inputs, node.output.shape
    if x.shape is None or shape is None or without_leading_ones(x.shape) != without_leading_ones(shape):
        return None
    if has_constant_target(shape) and not may_raise(node):
        b.drop(target)
        return b.reshape(x, shape)


@rule(*RESHAPES, keeps_gradients=True)
def merge_reshapes(node: Node, b: Builder) -> Replacement:
    """A reshape, squeeze or expansion of another is one reshape."""
    inner, shape = node.inputs[0].node, node.output.shape
    if inner.op not in RESHAPES:
        return None
    x = inner.inputs[0]
    b.drop(*inner.inputs[1:])
    is_plain = shape == x.shape or has_constant_target(shape)
    if shape is not None and is_plain and not may_raise(node) and not may_raise(inner):
        b.drop(*node.inputs[1:])
        return b.reshape(x, shape)
    if is_static(shape) and not may_raise(node) and _spells_size(inner):
        b.covers(inner)
        b.drop(*node.inputs[1:])
        return b.op("Reshape", x, shape)
    if node.op == "Reshape" and _depends_on_size_alone(node):
        if _checks_size_as_strictly(node, inner):
            b.covers(inner)
        return b.like(node, x, node.inputs[1])


def _spells_size(node: Node) -> bool:
    """Whether all that a node checks is its input's number of elements, against a constant."""
    target = node.inputs[-1]
    return node.op == "Reshape" and target.rank == 1 and target.ints() == node.output.shape


def _depends_on_size_alone(reshape: Node) -> bool:
    """Beside a size of zero, the kernel works out -1 from the input's other sizes."""
    x, target = reshape.inputs
    if size_of(x.shape):
        return True
    items = target.items
    if items is None or None in items:
        return False
    return -1 not in items or all(type(item) is int and item for item in items)


def _checks_size_as_strictly(outer: Node, inner: Node) -> bool:
    if inner.op != "Reshape" or inner.inputs[1].rank != 1:
        return False
    first, second = inner.inputs[1].ints(), outer.inputs[1].ints()
    if first is None or second is None or first.count(-1) > 1 or not all(size > 0 or size == -1 for size in first):
        return False
    return -1 in first and math.prod(second) % math.prod(first) == 0


@rule(*BINARY, "SelectV2", keeps_gradients=True)
def skip_reshape_before_broadcast(node: Node, b: Builder) -> Replacement:
    """Broadcasting adds leading axes of size one by itself, so an operand needs no reshape for them."""
    for index, operand in enumerate(node.inputs):
        if operand.op in RESHAPES and _only_leading_ones_differ(operand, x := operand.node.inputs[0]):
            operands = [*node.inputs[:index], x, *node.inputs[index + 1 :]]
            ranks = [value.rank for value in operands]
            if None not in ranks and max(ranks) == node.output.rank:  # type: ignore[type-var]
                b.drop(*operand.node.inputs[1:])
                return b.like(node, *operands)


def _only_leading_ones_differ(a: Value, b: Value) -> bool:
    if a.shape is None or b.shape is None:
        return False
    return without_leading_ones(a.shape) == without_leading_ones(b.shape)


@rule("BiasAdd", stage="constfold", keeps_gradients=True)
def add_row_as_it_is(node: Node, b: Builder) -> Replacement:
    """A single row need not become a bias to be added to another, as some versions of Keras have it."""
    x, bias = node.inputs
    if bias.op in RESHAPES and bias.is_private and x.rank == 2 and x.dtype.is_floating:
        row = bias.node.inputs[0]
        if row.shape == x.shape == (1, *(bias.shape or ())):
            b.drop(*bias.node.inputs[1:])
            return b.op("AddV2", x, row)
