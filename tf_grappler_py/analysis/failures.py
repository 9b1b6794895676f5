"""Which nodes may raise. An error on the way to a result is behaviour too, so a rewrite must keep it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import tensorflow as tf

from tf_grappler_py.analysis.shapes.slicing import strided_slice_parts
from tf_grappler_py.ir import Dim, Node, Shape
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.ops import ARG, FEED
from tf_grappler_py.ir.shape import fits_into, is_static, product, quotient, total

Proof = Callable[[Node], object]

_NEVER_FAIL = (
    family.UNARY
    | family.IDENTITIES
    | {ARG, FEED, "Const", "FakeParam", "IdentityN", "L2Loss", "NoOp", "OnesLike", "ReadVariableOp", "ZerosLike"}
    | {"Rank", "Shape", "ShapeN", "Size", "VariableShape"}
)
_MAX_RANK = 6  # Kernels that move data are compiled for a few ranks only, each at least up to this one.
_proofs: dict[str, Proof] = {}


def may_raise(node: Node) -> bool:
    """False only if the inferred shapes and constants prove that the node succeeds."""
    if node.op in _NEVER_FAIL:
        return node.op == "Cast" and tf.string in (node.inputs[0].dtype, node.output.dtype)
    if node.op in family.BINARY and (node.inputs[0].shape == () or node.inputs[1].shape == ()):
        return not _accepts_values(node)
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


def _has_axis(shape: Shape, axis: tuple[int, ...] | None) -> bool:
    return bool(shape and axis and len(axis) == 1 and -len(shape) <= axis[0] < len(shape))


def _accepts_values(binary: Node) -> bool:
    """Integers cannot be divided by zero or raised to a negative power."""
    if binary.output.dtype.is_integer and (binary.op in family.DIVISIONS or binary.op == "Pow"):
        right = binary.inputs[1].const
        return right is not None and bool((right.array >= (binary.op != "Pow")).all())
    return True


@_succeeds(family.BINARY | {"SelectV2"})
def _broadcasts(node: Node) -> object:
    if not all(fits_into(value.shape, node.output.shape) for value in node.inputs) or not _accepts_values(node):
        return False
    # The kernels broadcast up to five axes.
    return len(node.output.shape or ()) <= 5 or len({shape for shape in _shapes(node) if shape}) == 1


@_succeeds(family.UNARY_GRADIENTS | {"AddN", "Pack"})
def _shapes_are_equal(node: Node) -> object:
    return len(set(_shapes(node))) == 1 and node.output.dtype is not tf.variant


@_succeeds(["Select"])
def _condition_fits(node: Node) -> object:
    condition, x, y = _shapes(node)
    return x == y and condition in (x, x[:1], ())


@_succeeds(["ClipByValue"])
def _limits_fit(node: Node) -> object:
    x, *limits = _shapes(node)
    return all(limit in (x, ()) for limit in limits)


@_succeeds(["EnsureShape"])
def _shape_is_as_declared(node: Node) -> object:
    declared, (x,) = node.attrs["shape"].dims, _shapes(node)
    return declared is None or (len(declared) == len(x) and all(d in (-1, size) for d, size in zip(declared, x)))


@_succeeds(["BroadcastGradientArgs"])
def _spelt_shapes_broadcast(node: Node) -> object:
    a, b = (value.items for value in node.inputs)
    if a is None or b is None or None in a + b:
        return False
    return all(x == y or 1 in (x, y) for x, y in zip(a[::-1], b[::-1]))


@_succeeds(["BiasAdd"])
def _bias_fits(node: Node) -> object:
    x, bias = _shapes(node)
    return len(x) > 1 and bias == (x[1 if node.attrs["data_format"] == "NCHW" else -1],)


@_succeeds(["Reshape"])
def _size_is_kept(node: Node) -> object:
    x, wanted = _shapes(node)[0], node.inputs[1].items
    if wanted is None or None in wanted or node.inputs[1].rank != 1:
        return False
    stated = [size for size in wanted if size is not None and not (type(size) is int and size < 0)]
    if len(stated) == len(wanted):
        return product(stated) == product(x)
    if len(stated) + 1 != len(wanted) or -1 not in wanted or 0 in stated:
        return False
    # Beside a size of zero, the kernel works out -1 from the sizes that are not zero.
    symbols = Counter(size for size in stated if type(size) is not int)
    return not symbols - Counter(x) and quotient(product(x), product(stated)) is not None


@_succeeds(["Squeeze"])
def _squeezed_axes_are_one(node: Node) -> object:
    return all(_shapes(node)[0][axis] == 1 for axis in node.attrs["squeeze_dims"])


@_succeeds(family.REDUCTIONS | {"ExpandDims", "Transpose", "ConjugateTranspose", "ReverseV2", "Cumsum", "Cumprod"})
def _axes_are_valid(node: Node) -> object:
    axes, rank = node.inputs[1].ints(), len(_shapes(node)[0]) + (node.op == "ExpandDims")
    if axes is None or not all(-rank <= axis < rank for axis in axes):
        return False
    if node.op in ("ExpandDims", "Cumsum", "Cumprod"):
        return node.inputs[1].shape == () or (node.op == "ExpandDims" and len(axes) == 1)
    if node.op not in family.REDUCTIONS and (node.inputs[1].rank != 1 or rank > _MAX_RANK):
        return False
    if "Transpose" in node.op:  # TensorFlow 2.16 cannot take a negative axis here.
        return sorted(axes) == list(range(rank))
    return len({axis % rank for axis in axes}) == len(axes)


@_succeeds(["ArgMax", "ArgMin"])
def _axis_has_elements(node: Node) -> object:
    x, axis = _shapes(node)[0], node.inputs[1].ints()
    if axis is None or node.inputs[1].shape != () or not _has_axis(x, axis) or len(x) > _MAX_RANK:
        return False
    return type(x[axis[0]]) is int and x[axis[0]] > 0


@_succeeds(["Softmax", "LogSoftmax", "BiasAddGrad"])
def _has_axes(node: Node) -> object:
    return len(_shapes(node)[0]) >= (2 if node.op == "BiasAddGrad" else 1)


@_succeeds(family.BATCH_MATMULS | {"MatMul"})
def _inner_sizes_agree(node: Node) -> object:
    a, b = _shapes(node)
    if min(len(a), len(b)) < 2 or (node.op == "MatMul" and max(len(a), len(b)) > 2):
        return False
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    if a[-1 - node.attrs[flags[0]]] != b[-2 + node.attrs[flags[1]]]:
        return False
    batch = (node.output.shape or ())[:-2]
    return a[:-2] == b[:-2] or (node.op != "BatchMatMul" and fits_into(a[:-2], batch) and fits_into(b[:-2], batch))


@_succeeds(["Einsum"])
def _labels_agree(node: Node) -> object:
    operands, _, result = node.attrs["equation"].partition("->")
    sizes: dict[str, Dim] = {}
    batches = set()
    for labels, shape in zip(operands.split(","), _shapes(node)):
        head, ellipsis, tail = labels.partition("...")
        end = len(shape) - len(tail)
        if end < len(head) or (end > len(head) and not (ellipsis and "..." in result)):
            return False
        batches.add(shape[len(head) : end])
        if any(sizes.setdefault(c, size) != size for c, size in zip(head + tail, shape[: len(head)] + shape[end:])):
            return False
    return len(batches - {()}) < 2 and operands.count(",") + 1 == len(node.inputs) and set(result) <= {".", *sizes}


@_succeeds(family.CONVOLUTIONS | family.POOLS)
def _window_fits(node: Node) -> object:
    x, result = _shapes(node)[0], node.output.shape or ()
    if node.attrs["data_format"][-1] != "C" or len(x) != len(node.attrs["strides"]) or 0 in result:
        return False
    if node.attrs["padding"] != "SAME" and not (is_static(x[1:]) and is_static(result[1:])):
        return False
    return node.op in family.POOLS or (is_static(kernel := _shapes(node)[1]) and kernel[-2] == x[-1] != 0)


@_succeeds(["ConcatV2"])
def _other_axes_agree(node: Node) -> object:
    axis = node.inputs[-1].ints()
    if axis is None or not _has_axis(node.inputs[0].shape, axis):
        return False
    return len({(len(shape), _without(shape, axis[0])) for shape in _shapes(node)[:-1]}) == 1


@_succeeds(["StridedSlice"])
def _indices_are_in_range(node: Node) -> object:
    parts = strided_slice_parts(node)
    if parts is None or len(_shapes(node)[0]) > _MAX_RANK or len(set(_shapes(node)[1:])) > 1:
        return False
    taken = zip([part for part in parts if part is not None], _shapes(node)[0])
    return all(type(size) is int and -size <= part < size for part, size in taken if type(part) is int)


@_succeeds(["Slice"])
def _slice_is_in_range(node: Node) -> object:
    begin, size = node.inputs[1].ints(), node.inputs[2].items
    if begin is None or size is None or not len(begin) == len(size) == len(_shapes(node)[0]) <= _MAX_RANK:
        return False
    return all(
        (start == 0 and length in (-1, whole))
        or (type(whole) is type(length) is int and start >= 0 and length >= -1 and start + max(length, 0) <= whole)
        for start, length, whole in zip(begin, size, _shapes(node)[0])
    )


@_succeeds(["Pad", "PadV2", "MirrorPad"])
def _paddings_are_known(node: Node) -> object:
    (x, layout, *filler), amounts = _shapes(node), node.inputs[1].ints()
    if amounts is None or layout != (len(x), 2) or any(filler) or min(amounts, default=0) < 0:
        return False
    if node.op != "MirrorPad":
        return len(x) <= _MAX_RANK
    widths = zip(map(max, amounts[::2], amounts[1::2]), x)
    is_lenient = node.attrs["mode"] == "SYMMETRIC"  # REFLECT refuses an empty axis, padded or not.
    return len(x) < _MAX_RANK and all(
        width < size + is_lenient if type(size) is int else is_lenient and not width for width, size in widths
    )


@_succeeds(["Tile"])
def _multiples_are_sizes(node: Node) -> object:
    (x, layout), multiples = _shapes(node), node.inputs[1].items
    if multiples is None or None in multiples or layout != (len(x),):
        return False
    return not any(type(count) is int and count < 0 for count in multiples)


@_succeeds(["SpaceToBatchND"])
def _blocks_fit(node: Node) -> object:
    (x, blocks, layout), block, amounts = _shapes(node), node.inputs[1].ints(), node.inputs[2].ints()
    if not block or not amounts or layout != (*blocks, 2) or min(block) < 1 or min(amounts) < 0:
        return False
    axes = zip(x[1:], block, amounts[::2], amounts[1::2])
    fits = all(type(size) is int and (before + size + after) % step == 0 for size, step, before, after in axes)
    return fits and len(block) < min(len(x), 5)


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
    if (where := axis.ints()) is None or not _has_axis(x.shape, where):
        return False
    sizes = [(value.shape or ())[where[0]] for value in node.outputs]
    if node.op == "SplitV" and (node.inputs[1].ints() is None or any(type(s) is int and s < 0 for s in sizes)):
        return False
    return total(sizes) == (x.shape or ())[where[0]]


@_succeeds(["GatherV2"])
def _constant_indices_are_in_range(node: Node) -> object:
    indices, axis = node.inputs[1].ints(), node.inputs[2].ints()
    if indices is None or axis is None or not _has_axis(node.inputs[0].shape, axis) or node.attrs["batch_dims"]:
        return False
    size = _shapes(node)[0][axis[0]]
    return type(size) is int and all(0 <= index < size for index in indices)


@_succeeds(["Range"])
def _range_is_known(node: Node) -> object:
    start, limit, step = (value.items for value in node.inputs)
    return start == (0,) and step == (1,) and limit == node.output.shape
