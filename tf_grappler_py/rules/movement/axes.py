"""Which positions of its inputs an op reads for some positions of its result."""

from __future__ import annotations

from typing import TypeAlias

from tf_grappler_py.analysis.shapes.networks import spatial_axes
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dim, Dims, Node, Symbol, Value
from tf_grappler_py.ir.families import BATCH_MATMULS, ELEMENTWISE, REDUCTIONS, RESHAPES
from tf_grappler_py.ir.shape import product, quotient
from tf_grappler_py.rules.movement.selections import Periodic, Pick, Picks, Span, pick_of
from tf_grappler_py.rules.movement.transposes import inverse, permutation_of

# For each axis of an input, the axis of the result that runs along with it. None if all of it is read.
AxisMap: TypeAlias = list[int | None]


def input_picks(node: Node, picks: Picks) -> list[Picks | None] | None:
    """For a node that cannot raise. None for an input that is read whole, and for an op that is not understood."""
    if node.op in RESHAPES:
        found = _through_reshape(dims(node.inputs[0]), dims(node.output), picks)
        return None if found is None else [found, *[None] * (len(node.inputs) - 1)]
    maps = axis_maps(node)
    if any(pick is not None and not any(axis in each for each in maps) for axis, pick in enumerate(picks)):
        return None
    wanted = [tuple([None if axis is None else picks[axis] for axis in each]) for each in maps]
    wanted += [()] * (len(node.inputs) - len(maps))
    return [each if each.count(None) < len(each) else None for each in wanted]


def is_pointwise(node: Node) -> bool:
    """Whether a node is a convolution whose window is one position, without padding."""
    if node.op != "Conv2D" or node.attrs["data_format"] != "NHWC" or any(node.attrs["explicit_paddings"]):
        return False
    return (node.inputs[1].shape or ())[:2] == (1, 1)


def axis_maps(node: Node) -> list[AxisMap]:
    op, result = node.op, dims(node.output)
    axes: AxisMap = list(range(len(result)))
    if op in ELEMENTWISE:
        return [_aligned(dims(value), result) for value in node.inputs]
    if op == "BiasAdd":
        return [axes, [axes[1 if node.attrs["data_format"] == "NCHW" else -1]]]
    if op in ("Softmax", "LogSoftmax"):
        return [[*axes[:-1], None]]
    if op in REDUCTIONS:
        return [_unreduced(node)]
    if op == "Transpose" and (permutation := permutation_of(node)):
        return [list(inverse(permutation))]
    if op == "MatMul" or op in BATCH_MATMULS:
        flags = ("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y")
        matrices: list[AxisMap] = [[axes[-2], None], [None, axes[-1]]]
        return [
            _aligned(dims(value)[:-2], result[:-2]) + matrix[:: -1 if node.attrs[flag] else 1]
            for value, matrix, flag in zip(node.inputs, matrices, flags)
        ]
    if op == "Einsum":
        operands, _, labels = node.attrs["equation"].partition("->")
        return [_by_label(own, value, labels, len(result)) for own, value in zip(operands.split(","), node.inputs)]
    if is_pointwise(node) and all(node.attrs["strides"][axis] == 1 for axis in spatial_axes(node)):
        return [[0, 1, 2, None], [None, None, None, 3]]
    return []


def _aligned(shape: Dims, result: Dims) -> AxisMap:
    first = len(result) - len(shape)
    return [axis if size == result[axis] else None for axis, size in enumerate(shape, first)]


def _unreduced(node: Node) -> AxisMap:
    rank = len(dims(node.inputs[0]))
    reduced = {axis % rank for axis in node.inputs[1].ints() or ()}
    left = [axis for axis in range(rank) if node.attrs["keep_dims"] or axis not in reduced]
    return [None if axis in reduced else left.index(axis) for axis in range(rank)]


def _by_label(own: str, value: Value, result: str, rank: int) -> AxisMap:
    wanted = _spelt_out(result, rank)
    return [wanted.index(label) if wanted.count(label) == 1 else None for label in _spelt_out(own, len(dims(value)))]


def _spelt_out(labels: str, rank: int) -> list[str | int]:
    head, _, tail = labels.partition("...")
    return [*head, *range(len(head) + len(tail) - rank, 0), *tail]


def _through_reshape(before: Dims, after: Dims, picks: Picks) -> Picks | None:
    """An axis is found again by how many elements one step along it skips."""
    if 0 in after:
        return None
    found: list[Pick] = [None] * len(before)
    steps = {product(before[axis + 1 :]): axis for axis, size in enumerate(before) if size != 1}
    for axis, pick in enumerate(picks):
        if pick is None:
            continue
        other = steps.get(product(after[axis + 1 :]))
        if other is None:
            return None
        found[other] = pick if before[other] == after[axis] else _periodic(pick, after[axis], before[other])
        if found[other] is None:
            return None
    return tuple(found)


def _periodic(pick: Pick, size: Dim, other: Dim) -> Pick:
    """One position in every `period`, on an axis that has been merged with those before it or split from them."""
    if isinstance(pick, Periodic | int):
        position, run = pick if isinstance(pick, Periodic) else (pick, size)
        if not isinstance(run, Symbol) or quotient(other, run) is None:
            return None
        return position if other == run else Periodic(position, run)
    assert pick is not None
    if isinstance(size, int):
        positions = pick.positions(size)
        period = size if len(positions) == 1 else pick.step
        if len(positions) * period != size:
            return None
    elif pick.stop is None and quotient(size, pick.step) is not None:
        period = pick.step
    else:
        return None
    if not 0 <= pick.start < period or quotient(other, period) is None:
        return None
    return (
        pick_of(range(pick.start, other, period), other) if isinstance(other, int) else Span(pick.start, None, period)
    )
