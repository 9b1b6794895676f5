"""Shapes of element-wise ops, reductions and products."""

from __future__ import annotations

import functools
from typing import Any

from tf_grappler_py.analysis.shapes.registry import axis_of, dims, shape_of, unknown_dims
from tf_grappler_py.ir import Dim, Node, Shape
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import better_dim, broadcast, refine, unknown


@shape_of(*family.UNARY, "CheckNumerics", "ClipByValue", "Cumprod", "Cumsum", any_rank=True)
@shape_of("LogSoftmax", "OnesLike", "ReverseV2", "Softmax", "ZerosLike", any_rank=True)
def like_first_input(node: Node) -> Shape:
    return node.inputs[0].shape


@shape_of(*family.BINARY, any_rank=True)
def broadcast_pair(node: Node) -> Shape:
    a, b = node.inputs
    if node.op in ("Equal", "NotEqual") and not node.attrs["incompatible_shape_error"] and a.shape != b.shape:
        return None
    return broadcast(a.shape, b.shape)


@shape_of("SelectV2", any_rank=True)
def broadcast_all(node: Node) -> Shape:
    return functools.reduce(broadcast, [value.shape for value in node.inputs])


@shape_of(*family.UNARY_GRADIENTS, "AddN", any_rank=True)
def like_every_input(node: Node) -> Shape:
    return functools.reduce(refine, [value.shape for value in node.inputs])


@shape_of("Select", any_rank=True)
def like_both_choices(node: Node) -> Shape:
    return refine(node.inputs[1].shape, node.inputs[2].shape)


@shape_of(*family.REDUCTIONS, "ArgMax", "ArgMin")
def reduction(node: Node) -> Any:
    shape, axes, keeps = dims(node.inputs[0]), node.inputs[1].ints(), node.attrs.get("keep_dims")
    if axes is None:
        return unknown_dims(len(shape)) if keeps else NotImplemented
    reduced = {axis_of(axis, len(shape)) for axis in axes}
    return tuple([1 if axis in reduced else d for axis, d in enumerate(shape) if keeps or axis not in reduced])


@shape_of("MatMul", "_FusedMatMul")
def matrix_product(node: Node) -> Shape:
    a, b = dims(node.inputs[0]), dims(node.inputs[1])
    return a[node.attrs["transpose_a"]], b[not node.attrs["transpose_b"]]


@shape_of(*family.BATCH_MATMULS)
def batched_product(node: Node) -> Shape:
    a, b = dims(node.inputs[0]), dims(node.inputs[1])
    return (*(broadcast(a[:-2], b[:-2]) or ()), a[-2 + node.attrs["adj_x"]], b[-1 - node.attrs["adj_y"]])


@shape_of("Einsum")
def einsum(node: Node) -> Shape:
    operands, _, result = node.attrs["equation"].partition("->")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for labels, value in zip(operands.split(","), node.inputs):
        shape = dims(value)
        head, _, tail = labels.partition("...")
        end = len(shape) - len(tail)
        batch = broadcast(batch, shape[len(head) : end])
        for label, size in zip(head + tail, shape[: len(head)] + shape[end:]):
            sizes[label] = better_dim(sizes.get(label, size), size)
    head, ellipsis, tail = result.partition("...")
    middle = batch if ellipsis and batch else ()
    return (*(sizes.get(c, unknown()) for c in head), *middle, *(sizes.get(c, unknown()) for c in tail))
