"""Shapes of ops that make, lay out and join arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

from tf_grappler_py.analysis.shapes.registry import (
    as_shape,
    as_size,
    axis_of,
    dims,
    known_ints,
    length_of,
    less,
    shape_of,
    share_of,
    unknown_dims,
)
from tf_grappler_py.ir import Dim, Dims, Node, Shape
from tf_grappler_py.ir.node import Items
from tf_grappler_py.ir.shape import is_static, product, quotient, refine, total, unknown

_STATELESS_DRAWS = [
    f"Stateless{kind}{version}"
    for kind in ("RandomNormal", "RandomUniform", "RandomUniformInt", "RandomUniformFullInt", "TruncatedNormal")
    for version in ("", "V2")
]


@shape_of("Shape", "ShapeN")
def shape_vector(node: Node) -> list[Shape]:
    return [(unknown() if value.shape is None else len(value.shape),) for value in node.inputs]


@shape_of("Size", "Rank", "L2Loss", "LoopCond")
def scalar(node: Node) -> Shape:
    return ()


@shape_of("Fill", "Empty", "StridedSliceGrad", "RandomStandardNormal", "RandomUniform", "RandomUniformInt")
@shape_of("TruncatedNormal", "ParameterizedTruncatedNormal", *_STATELESS_DRAWS)
def spelt_by_first_input(node: Node) -> Shape:
    return as_shape(node.inputs[0])


@shape_of("BroadcastTo", "SparseToDense")
def spelt_by_second_input(node: Node) -> Shape:
    return as_shape(node.inputs[1])


@shape_of("ScatterNd")
def spelt_by_third_input(node: Node) -> Shape:
    return as_shape(node.inputs[2])


@shape_of("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(node: Node) -> list[Shape]:
    return [(1,), (2,), ()]


@shape_of("ConcatOffset")
def concat_offset(node: Node) -> list[Shape]:
    return [value.shape for value in node.inputs[1:]]


@shape_of("BroadcastArgs")
def broadcast_args(node: Node) -> Shape:
    (a,), (b,) = dims(node.inputs[0], 1), dims(node.inputs[1], 1)
    return (max(a, b) if isinstance(a, int) and isinstance(b, int) else unknown(),)


@shape_of("BroadcastGradientArgs")
def broadcast_gradient_args(node: Node) -> list[Shape]:
    return [(unknown() if axes is None else len(axes),) for axes in summed_axes(node)]


def summed_axes(node: Node) -> list[Items | None]:
    """What `BroadcastGradientArgs` returns. It lists an axis of size one even if the other side has that too."""
    a, b = node.inputs[0].items, node.inputs[1].items
    if a is None or b is None or None in a or None in b:
        return [None, None]
    if a == b:
        return [(), ()]
    if not any(type(x) is type(y) is int and x != y for x, y in zip(a, b)) and len(a) == len(b):
        return [None, None]  # They may yet be equal.
    rank = max(len(a), len(b))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (a, b)]
    return [tuple([i for i, d in enumerate(shape) if d == 1]) if is_static(shape) else None for shape in padded]  # type: ignore[arg-type]


@shape_of("EnsureShape")
def ensured(node: Node) -> Shape:
    return refine(node.attrs["shape"].symbolic(), node.inputs[0].shape)


@shape_of("Reshape")
def reshape(node: Node) -> Shape:
    x, wanted = node.inputs
    shape = as_shape(wanted)
    if shape is None or x.shape is None or wanted.items is None or is_static(shape):
        return shape
    open_axes = [axis for axis, item in enumerate(wanted.items) if item is None or item == -1]
    if len(open_axes) != 1:
        return shape
    axis = open_axes[0]
    others = shape[:axis] + shape[axis + 1 :]
    if is_static(others):
        size = quotient(product(x.shape), product(others))
    else:
        size = _size_left(x.shape, others) if wanted.items[axis] == -1 else None
    return shape if size is None else (*shape[:axis], size, *shape[axis + 1 :])


def _size_left(source: Dims, others: Dims) -> Dim | None:
    """What -1 stands for beside symbols, which may be zero. The kernel then leaves all zeros out of its count."""
    symbols = [sorted(size for size in shape if not isinstance(size, int)) for shape in (source, others)]
    whole, part = (product(size for size in shape if isinstance(size, int)) for shape in (source, others))
    return quotient(whole, part) if whole and symbols[0] == symbols[1] else None


@shape_of("ExpandDims")
def expand_dims(node: Node) -> Shape:
    shape, axis = dims(node.inputs[0]), node.inputs[1].ints()
    if not axis:
        return unknown_dims(len(shape) + 1)
    at = axis_of(axis[0], len(shape) + 1)
    return (*shape[:at], 1, *shape[at:])


@shape_of("Squeeze")
def squeeze(node: Node) -> Shape:
    shape = dims(node.inputs[0])
    if axes := {axis_of(axis, len(shape)) for axis in node.attrs["squeeze_dims"]}:
        return tuple([d for axis, d in enumerate(shape) if axis not in axes])
    return tuple([d for d in shape if d != 1]) if is_static(shape) else None


@shape_of("Transpose", "ConjugateTranspose")
def transpose(node: Node) -> Shape:
    x, order = node.inputs
    shape, permutation = dims(x, length_of(order)), order.ints()
    return unknown_dims(len(shape)) if permutation is None else tuple([shape[axis] for axis in permutation])


@shape_of("Pack")
def pack(node: Node) -> Shape:
    shape = functools.reduce(refine, [value.shape for value in node.inputs])
    if shape is None:
        return None
    at = axis_of(node.attrs["axis"], len(shape) + 1)
    return (*shape[:at], len(node.inputs), *shape[at:])


@shape_of("ConcatV2")
def concat(node: Node) -> Shape:
    *parts, where = node.inputs
    rank = next((len(part.shape) for part in parts if part.shape is not None), None)
    shapes, axis = [dims(part, rank) for part in parts], where.ints()
    if not axis:
        return unknown_dims(rank)
    at = axis_of(axis[0], len(shapes[0]))
    others = functools.reduce(refine, [shape[:at] + shape[at + 1 :] for shape in shapes]) or ()  # type: ignore[arg-type]
    return (*others[:at], total([shape[at] for shape in shapes]), *others[at:])


@shape_of("Tile")
def tile(node: Node) -> Shape:
    shape = dims(node.inputs[0], length_of(node.inputs[1]))
    multiples = as_shape(node.inputs[1]) or unknown_dims(len(shape)) or ()
    return tuple([product(pair) for pair in zip(shape, multiples, strict=True)])


@shape_of("Pad", "PadV2", "MirrorPad")
def pad(node: Node) -> Shape:
    shape, amounts = dims(node.inputs[0], length_of(node.inputs[1])), node.inputs[1].ints()
    if amounts is None or min(amounts, default=0) < 0:
        return unknown_dims(len(shape))
    return tuple([total(parts) for parts in zip(shape, amounts[::2], amounts[1::2], strict=True)])


@shape_of("Range")
def range_(node: Node) -> Any:
    start, limit, step = node.inputs
    if start.items == (0,) and step.items == (1,):
        return (as_size(limit),)
    if (first := start.ints()) and (last := limit.ints()) and (stride := step.ints()):
        return (len(range(first[0], last[0], stride[0])),)
    return NotImplemented if start.const and limit.const and step.const else (unknown(),)


@shape_of("OneHot")
def one_hot(node: Node) -> Shape:
    shape = dims(node.inputs[0])
    at = axis_of(node.attrs["axis"], len(shape) + 1)
    return (*shape[:at], as_size(node.inputs[1]), *shape[at:])


@shape_of("SpaceToBatchND")
def space_to_batch(node: Node) -> Shape:
    shape, block, amounts = dims(node.inputs[0]), known_ints(node.inputs[1]), node.inputs[2].ints()
    if amounts is None:
        padded = unknown_dims(len(block)) or ()
    else:
        padded = tuple(map(total, zip(shape[1:], amounts[::2], amounts[1::2])))
    return (product((shape[0], *block)), *map(share_of, padded, block), *shape[1 + len(block) :])


@shape_of("BatchToSpaceND")
def batch_to_space(node: Node) -> Shape:
    shape, block, crops = dims(node.inputs[0]), known_ints(node.inputs[1]), node.inputs[2].ints()
    sizes = unknown_dims(len(block)) or ()
    if crops is not None:
        grown = map(product, zip(shape[1:], block))
        sizes = tuple([less(size, a + b) for size, a, b in zip(grown, crops[::2], crops[1::2])])
    return (share_of(shape[0], math.prod(block)), *sizes, *shape[1 + len(block) :])


@shape_of("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(node: Node) -> Shape:
    count = node.attrs["N"]
    indices = [value.ints() for value in node.inputs[:count]]
    rows = unknown() if None in indices else 1 + max([-1, *(i for some in indices for i in some or ())])
    return (rows, *dims(node.inputs[count])[len(dims(node.inputs[0])) :])
