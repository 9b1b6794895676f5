"""Shapes of ops that make, lay out and join arrays."""

from __future__ import annotations

import functools
from typing import Any

from tf_grappler_py.analysis.shapes.registry import as_shape, axis_of, dims, shape_of, unknown_dims
from tf_grappler_py.ir import Node, Shape
from tf_grappler_py.ir.shape import is_static, product, quotient, refine, total, unknown


@shape_of("Shape", "ShapeN", any_rank=True)
def shape_vector(node: Node) -> list[Shape]:
    return [(unknown() if value.shape is None else len(value.shape),) for value in node.inputs]


@shape_of("Size", "Rank", "L2Loss", "LoopCond", any_rank=True)
def scalar(node: Node) -> Shape:
    return ()


@shape_of("Fill", "RandomStandardNormal", "RandomUniform", "RandomUniformInt", "TruncatedNormal", any_rank=True)
@shape_of("StatelessRandomNormalV2", "StatelessRandomUniformV2", "StridedSliceGrad", any_rank=True)
def spelt_by_first_input(node: Node) -> Shape:
    return as_shape(node.inputs[0])


@shape_of("BroadcastTo", any_rank=True)
def spelt_by_second_input(node: Node) -> Shape:
    return as_shape(node.inputs[1])


@shape_of("EnsureShape", any_rank=True)
def ensured(node: Node) -> Shape:
    return refine(node.attrs["shape"].symbolic(), node.inputs[0].shape)


@shape_of("Reshape", any_rank=True)
def reshape(node: Node) -> Shape:
    x, wanted = node.inputs
    shape = as_shape(wanted)
    if shape is None or x.shape is None or wanted.items is None or is_static(shape):
        return shape
    open_axes = [axis for axis, item in enumerate(wanted.items) if item is None or item == -1]
    if len(open_axes) != 1:
        return shape
    axis = open_axes[0]
    rest = product(shape[:axis] + shape[axis + 1 :])
    # Where the other sizes may be zero, the element count does not settle this one.
    size = quotient(product(x.shape), rest) if isinstance(rest, int) else None
    return shape if size is None else (*shape[:axis], size, *shape[axis + 1 :])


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
    shape, permutation = dims(node.inputs[0]), node.inputs[1].ints()
    if permutation is None:
        return unknown_dims(len(shape))
    if len(permutation) != len(shape):
        raise ValueError("the permutation has the wrong length")
    return tuple([shape[axis] for axis in permutation])


@shape_of("Pack", any_rank=True)
def pack(node: Node) -> Shape:
    shape = functools.reduce(refine, [value.shape for value in node.inputs])
    if shape is None:
        return None
    at = axis_of(node.attrs["axis"], len(shape) + 1)
    return (*shape[:at], len(node.inputs), *shape[at:])


@shape_of("ConcatV2")
def concat(node: Node) -> Any:
    shapes, axis = [dims(value) for value in node.inputs[:-1]], node.inputs[-1].ints()
    if not axis:
        return NotImplemented
    at = axis_of(axis[0], len(shapes[0]))
    others = functools.reduce(refine, [shape[:at] + shape[at + 1 :] for shape in shapes]) or ()  # type: ignore[arg-type]
    return (*others[:at], total([shape[at] for shape in shapes]), *others[at:])


@shape_of("Tile")
def tile(node: Node) -> Shape:
    shape = dims(node.inputs[0])
    multiples = as_shape(node.inputs[1]) or unknown_dims(len(shape)) or ()
    return tuple([product(pair) for pair in zip(shape, multiples, strict=True)])


@shape_of("Pad", "PadV2", "MirrorPad")
def pad(node: Node) -> Shape:
    shape, amounts = dims(node.inputs[0]), node.inputs[1].ints()
    if amounts is None:
        return unknown_dims(len(shape))
    return tuple([total(parts) for parts in zip(shape, amounts[::2], amounts[1::2], strict=True)])


@shape_of("Range")
def range_(node: Node) -> Any:
    start, limit, step = node.inputs
    if start.items == (0,) and step.items == (1,):
        return as_shape(limit) or (unknown(),)
    if (first := start.ints()) and (last := limit.ints()) and (stride := step.ints()):
        return (len(range(first[0], last[0], stride[0])),)
    return NotImplemented if start.const and limit.const and step.const else (unknown(),)


@shape_of("OneHot")
def one_hot(node: Node) -> Shape:
    shape = dims(node.inputs[0])
    at = axis_of(node.attrs["axis"], len(shape) + 1)
    return (*shape[:at], *(as_shape(node.inputs[1]) or (unknown(),)), *shape[at:])
