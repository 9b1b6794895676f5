"""Which nodes may raise. An error on the way to a result is behaviour too, so a rewrite must keep it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import tensorflow as tf

from tf_grappler_py.analysis.shapes.slicing import strided_slice_parts
from tf_grappler_py.ir import Node, Shape
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.ops import ARG, FEED
from tf_grappler_py.ir.shape import fits_into, is_static, product

Proof = Callable[[Node], object]

_NEVER_FAIL = (
    family.UNARY
    | family.IDENTITIES
    | {
        ARG,
        FEED,
        "Const",
        "IdentityN",
        "NoOp",
        "OnesLike",
        "Rank",
        "ReadVariableOp",
        "Shape",
        "ShapeN",
        "Size",
    }
    | {"VariableShape", "ZerosLike", "L2Loss", "FakeParam"}
)
_proofs: dict[str, Proof] = {}


def may_raise(node: Node) -> bool:
    """False only if the inferred shapes and constants prove that the node succeeds."""
    if node.op in _NEVER_FAIL:
        return False
    proof = _proofs.get(node.op)
    if proof is None or any(value.shape is None for value in node.outputs):
        return True
    return any(value.shape is None for value in node.inputs) or not proof(node)


def _succeeds(ops: Iterable[str]) -> Callable[[Proof], Proof]:
    """Declare when some ops cannot fail. The ranks of their inputs and outputs are known by then."""

    def register(proof: Proof) -> Proof:
        _proofs.update(dict.fromkeys(ops, proof))
        return proof

    return register


def _shapes(node: Node) -> list[tuple]:
    return [value.shape or () for value in node.inputs]


def _without(shape: Shape, axis: int) -> Shape:
    return shape and shape[:axis] + shape[axis:][1:]


@_succeeds(family.BINARY | {"SelectV2"})
def _broadcasts(node: Node) -> object:
    if not all(fits_into(value.shape, node.output.shape) for value in node.inputs):
        return False
    if node.output.dtype.is_integer and (node.op in family.DIVISIONS or node.op == "Pow"):
        right = node.inputs[1].const
        return right is not None and (right.array > 0).all()
    # The kernels broadcast up to five axes.
    return len(node.output.shape or ()) <= 5 or len({shape for shape in _shapes(node) if shape}) == 1


@_succeeds(family.UNARY_GRADIENTS | {"AddN", "Pack", "Select"})
def _shapes_are_equal(node: Node) -> object:
    return len(set(_shapes(node))) == 1 and node.output.dtype is not tf.variant


@_succeeds(["BiasAdd"])
def _bias_fits(node: Node) -> object:
    x, bias = _shapes(node)
    return len(x) > 1 and bias == (x[1 if node.attrs["data_format"] == "NCHW" else -1],)


@_succeeds(["Reshape"])
def _size_is_kept(node: Node) -> object:
    x, wanted = node.inputs[0].shape or (), node.inputs[1].items
    if wanted is None or None in wanted or product(x) != product(node.output.shape or ()):
        return False
    return -1 not in wanted or (wanted.count(-1) == 1 and all(type(d) is int and d for d in wanted))


@_succeeds(["Squeeze"])
def _squeezed_axes_are_one(node: Node) -> object:
    return all(_shapes(node)[0][axis] == 1 for axis in node.attrs["squeeze_dims"])


@_succeeds(family.REDUCTIONS | {"ExpandDims", "Transpose", "ConjugateTranspose", "ReverseV2"})
def _axes_are_valid(node: Node) -> object:
    axes, rank = node.inputs[1].ints(), len(_shapes(node)[0]) + (node.op == "ExpandDims")
    if axes is None or not all(-rank <= axis < rank for axis in axes):
        return False
    return len({axis % rank for axis in axes}) == len(axes)


@_succeeds(["Softmax", "LogSoftmax", "BiasAddGrad"])
def _has_axes(node: Node) -> object:
    return len(_shapes(node)[0]) >= (2 if node.op == "BiasAddGrad" else 1)


@_succeeds(family.BATCH_MATMULS | {"MatMul"})
def _inner_sizes_agree(node: Node) -> object:
    a, b = _shapes(node)
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    if a[-1 - node.attrs[flags[0]]] != b[-2 + node.attrs[flags[1]]]:
        return False
    batch = (node.output.shape or ())[:-2]
    return a[:-2] == b[:-2] or (node.op != "BatchMatMul" and fits_into(a[:-2], batch) and fits_into(b[:-2], batch))


@_succeeds(family.CONVOLUTIONS | family.POOLS)
def _window_fits(node: Node) -> object:
    x, result = _shapes(node)[0], node.output.shape or ()
    if node.attrs["data_format"][-1] != "C" or not is_static(x[1:]) or not is_static(result[1:]) or 0 in result:
        return False
    return node.op in family.POOLS or (is_static(kernel := _shapes(node)[1]) and kernel[-2] == x[-1] != 0)


@_succeeds(["ConcatV2"])
def _other_axes_agree(node: Node) -> object:
    axis = node.inputs[-1].ints()
    return axis and len({(len(shape), _without(shape, axis[0])) for shape in _shapes(node)[:-1]}) == 1


@_succeeds(["StridedSlice"])
def _indices_are_in_range(node: Node) -> object:
    parts = strided_slice_parts(node)
    if parts is None:
        return False
    taken = zip([part for part in parts if part is not None], _shapes(node)[0])
    return all(type(size) is int and -size <= part < size for part, size in taken if type(part) is int)


@_succeeds(["Slice"])
def _slice_is_in_range(node: Node) -> object:
    begin, size = node.inputs[1].ints(), node.inputs[2].items
    if begin is None or size is None:
        return False
    return all(
        (start == 0 and length in (-1, whole))
        or (type(whole) is type(length) is int and start >= 0 and length >= -1 and start + max(length, 0) <= whole)
        for start, length, whole in zip(begin, size, _shapes(node)[0])
    )


@_succeeds(["Pad", "PadV2", "Tile"])
def _amounts_are_known(node: Node) -> object:
    amounts = node.inputs[1].ints()
    return amounts is not None and min(amounts, default=0) >= 0


@_succeeds(["Fill", "BroadcastTo"])
def _target_is_a_shape(node: Node) -> object:
    dims, source = node.inputs if node.op == "Fill" else reversed(node.inputs)
    if dims.items != node.output.shape:
        return False
    return source.shape == () or (node.op != "Fill" and fits_into(source.shape, node.output.shape))


@_succeeds(["Split", "SplitV", "Unpack"])
def _parts_are_known(node: Node) -> object:
    if node.op == "Unpack":
        return _shapes(node)[0][node.attrs["axis"]] == node.attrs["num"]
    x, axis = reversed(node.inputs) if node.op == "Split" else node.inputs[::2]
    if not (where := axis.ints()):
        return False
    sizes = [(value.shape or ())[where[0]] for value in node.outputs]
    return is_static(tuple(sizes)) and sum(sizes) == (x.shape or ())[where[0]]  # type: ignore[arg-type]


@_succeeds(["GatherV2"])
def _constant_indices_are_in_range(node: Node) -> object:
    indices, axis = node.inputs[1].ints(), node.inputs[2].ints()
    if indices is None or not axis or node.attrs["batch_dims"]:
        return False
    size = _shapes(node)[0][axis[0]]
    return type(size) is int and all(0 <= index < size for index in indices)


@_succeeds(["Range"])
def _range_is_known(node: Node) -> object:
    start, limit, step = (value.items for value in node.inputs)
    return start == (0,) and step == (1,) and limit == node.output.shape
