"""Shapes of element-wise ops, reductions and products."""

from __future__ import annotations

import functools

from tf_grappler_py.analysis.shapes.registry import as_shape, as_size, axis_of, dims, shape_of, unknown_dims
from tf_grappler_py.ir import Dim, Node, Shape
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import better_dim, broadcast, refine, size_of, unknown


@shape_of(*family.UNARY, "CheckNumerics", "ClipByValue", "Cumprod", "Cumsum")
@shape_of("LogSoftmax", "OnesLike", "ReverseV2", "Softmax", "ZerosLike")
@shape_of("AsString", "Bucketize", "DeepCopy", "GuaranteeConst", "InvertPermutation", "MatrixBandPart", "Print")
@shape_of("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
@shape_of("RandomShuffle", "ReverseSequence", "Roll", "StaticRegexFullMatch", "StaticRegexReplace")
@shape_of("StringToHashBucketFast", "StringToNumber", "TensorStridedSliceUpdate")
@shape_of("TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterSub", "TensorScatterUpdate")
def like_first_input(node: Node) -> Shape:
    return node.inputs[0].shape


@shape_of("LowerBound", "UpperBound")
def like_second_input(node: Node) -> Shape:
    return dims(node.inputs[1], 2)


@shape_of(*family.BINARY)
def broadcast_pair(node: Node) -> Shape:
    a, b = node.inputs
    if node.op in ("Equal", "NotEqual") and not node.attrs["incompatible_shape_error"] and a.shape != b.shape:
        return None
    return broadcast(a.shape, b.shape)


@shape_of("SelectV2")
def broadcast_all(node: Node) -> Shape:
    return functools.reduce(broadcast, [value.shape for value in node.inputs])


@shape_of(*family.UNARY_GRADIENTS, "AddN")
def like_every_input(node: Node) -> Shape:
    return functools.reduce(refine, [value.shape for value in node.inputs])


@shape_of("Select")
def like_both_choices(node: Node) -> Shape:
    return refine(node.inputs[1].shape, node.inputs[2].shape)


@shape_of(*family.REDUCTIONS, "ArgMax", "ArgMin")
def reduction(node: Node) -> Shape:
    shape, axes, keeps = dims(node.inputs[0]), node.inputs[1].ints(), node.attrs.get("keep_dims")
    if axes is None:
        if keeps:
            return tuple([1 if size == 1 else unknown() for size in shape])
        count = size_of(node.inputs[1].shape)
        return unknown_dims(len(shape) - 1) if count == 1 else None
    reduced = {axis_of(axis, len(shape)) for axis in axes}
    return tuple([1 if axis in reduced else d for axis, d in enumerate(shape) if keeps or axis not in reduced])


@shape_of("MatMul", "_FusedMatMul")
def matrix_product(node: Node) -> Shape:
    a, b = dims(node.inputs[0], 2), dims(node.inputs[1], 2)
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
        head, ellipsis, tail = labels.partition("...")
        shape = dims(value, None if ellipsis else len(head))
        end = len(shape) - len(tail)
        batch = broadcast(batch, shape[len(head) : end])
        for label, size in zip(head + tail, shape[: len(head)] + shape[end:]):
            # TensorFlow's kernel wants the sizes of one label equal, but XLA's broadcasts a size of one.
            other = sizes.get(label, 1)
            sizes[label] = size if other == 1 else other if size == 1 else better_dim(other, size)
    head, ellipsis, tail = result.partition("...")
    middle = batch if ellipsis and batch else ()
    return (*(sizes.get(c, unknown()) for c in head), *middle, *(sizes.get(c, unknown()) for c in tail))


@shape_of("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd", "UnsortedSegmentSum")
def unsorted_segments(node: Node) -> Shape:
    data, ids, count = node.inputs
    return (as_size(count), *dims(data)[len(dims(ids)) :])


@shape_of("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
@shape_of("SparseSegmentMean", "SparseSegmentSqrtN", "SparseSegmentSum")
def sorted_segments(node: Node) -> Shape:
    return (unknown(), *dims(node.inputs[0])[1:])


@shape_of("TopKV2")
def top_k(node: Node) -> list[Shape]:
    return [(*dims(node.inputs[0])[:-1], as_size(node.inputs[1]))] * 2


@shape_of("InTopK", "InTopKV2")
def in_top_k(node: Node) -> Shape:
    return refine(dims(node.inputs[0], 2)[:1], node.inputs[1].shape)


@shape_of("RFFT", "IRFFT")
def real_fourier_transform(node: Node) -> Shape:
    (length,) = as_shape(node.inputs[1]) or (unknown(),)
    if node.op == "RFFT":
        length = (length and length // 2 + 1) if isinstance(length, int) else unknown()
    return (*dims(node.inputs[0])[:-1], length)
