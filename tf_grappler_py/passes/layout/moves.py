"""What each op needs in order to work on tensors whose channels have moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import is_static, size_of

T = TypeVar("T")
RANKS = range(3, 6)  # Sequences, images and volumes.


@dataclass(frozen=True)
class Layout:
    """A destination. Its permutation has a form for each rank, so a tensor may gain or lose spatial axes."""

    channels_first: bool

    def permutation(self, rank: int) -> tuple[int, ...]:
        if rank < 3:
            return tuple(range(rank))
        return (0, rank - 1, *range(1, rank - 1)) if self.channels_first else (0, *range(2, rank), 1)

    def permute(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple([items[axis] for axis in self.permutation(len(items))])

    def axis(self, axis: int, rank: int) -> int:
        """Where an axis goes."""
        return self.permutation(rank).index(axis % rank)

    def data_format(self, rank: int) -> str:
        return ("NC{}" if self.channels_first else "N{}C").format("DHW"[5 - rank :])

    @property
    def opposite(self) -> Layout:
        return Layout(not self.channels_first)


@dataclass
class Move:
    """How one node changes."""

    rank: int
    inputs: Sequence[int] = (0,)  # Those that take the new layout.
    outputs: Sequence[int] = (0,)
    vectors: Sequence[int] = ()  # Inputs with an entry for each axis.
    constants: dict[int, np.ndarray] = field(default_factory=dict)  # New values of constant inputs.
    attrs: dict[str, Any] = field(default_factory=dict)


def _each(names: str, inputs: tuple[int, ...], outputs: tuple[int, ...], vectors: tuple[int, ...] = ()) -> dict:
    return dict.fromkeys(names.split(), (inputs, outputs, vectors))


# The ops with a `data_format`, and their images in, images out and vectors.
FORMATTED: dict[str, tuple[tuple[int, ...], ...]] = {
    **dict.fromkeys(sorted(family.CONVOLUTIONS | family.POOLS | family.BATCH_NORMS), ((0,), (0,), ())),
    **_each("BiasAdd DepthToSpace SpaceToDepth", (0,), (0,)),
    **_each("BiasAddGrad", (0,), ()),
    **_each("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput", (2,), (0,), (0,)),
    **_each("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter", (0, 2), ()),
    **_each("AvgPoolGrad AvgPool3DGrad", (1,), (0,), (0,)),
    **_each("MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad", (0, 1, 2), (0,)),
    **_each("MaxPoolV2", (0,), (0,), (1, 2)),
    **_each("MaxPoolGradV2 MaxPoolGradGradV2", (0, 1, 2), (0,), (3, 4)),
    **_each("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", (0, 1), (0,)),
}
# Those whose speed depends on it. The others follow their neighbours.
SENSITIVE = frozenset(FORMATTED) - {"BiasAdd", "BiasAddGrad"}

_Planner = Callable[[Node, Layout], "Move | None"]
_planners: dict[str, _Planner] = {}


def plan_move(node: Node, layout: Layout) -> Move | None:
    """None if the node cannot work in `layout`, or does so already."""
    planner = _planners.get(node.op)
    if planner is None or node.sealed:
        return None
    move = planner(node, layout)
    if move is None or move.rank not in RANKS:
        return None
    if any(node.inputs[i].dtype is None or node.inputs[i].dtype._is_ref_dtype for i in (*move.inputs, *move.vectors)):
        return None  # A transpose would read a reference at another time.
    vectors = [node.inputs[index].shape for index in move.vectors]
    return move if all(shape and shape[0] == move.rank for shape in vectors) else None


def _plans(ops: Iterable[str]) -> Callable[[_Planner], _Planner]:
    def register(planner: _Planner) -> _Planner:
        _planners.update(dict.fromkeys(ops, planner))
        return planner

    return register


@_plans(FORMATTED)
def _formatted(node: Node, layout: Layout) -> Move | None:
    attrs, (inputs, outputs, vectors) = node.attrs, FORMATTED[node.op]
    letters = len(attrs["data_format"])  # A bias has four whatever its rank.
    rank = letters if node.op in SENSITIVE else node.inputs[0].rank or 0
    if letters not in RANKS or attrs["data_format"] != layout.opposite.data_format(letters):
        return None
    lists = [name for name in ("strides", "ksize", "dilations") if name in attrs]
    if any(len(attrs[name]) != rank for name in lists) or any(node.inputs[i].rank not in (None, rank) for i in inputs):
        return None
    changes: dict[str, Any] = {name: layout.permute(attrs[name]) for name in lists}
    if amounts := attrs.get("explicit_paddings"):
        changes["explicit_paddings"] = sum(layout.permute(list(zip(amounts[::2], amounts[1::2]))), ())
    if node.op == "Conv2DBackpropInput" and node.inputs[0].shape == (2,):  # Only height and width.
        vectors = ()
    return Move(rank, inputs, outputs, vectors, attrs=changes | {"data_format": layout.data_format(letters)})


@_plans(family.UNARY | family.IDENTITIES | {"OnesLike", "ZerosLike"})
def _unary(node: Node, layout: Layout) -> Move:
    return Move(node.inputs[0].rank or 0)


@_plans(family.BINARY | {"SelectV2"})
def _broadcasting(node: Node, layout: Layout) -> Move | None:
    rank = node.output.rank or 0
    if all(value.rank == rank or is_static(value.shape) for value in node.inputs):
        return Move(rank, [index for index, value in enumerate(node.inputs) if not _is_uniform(value, rank)])


def _is_uniform(value: Value, rank: int) -> bool:
    return size_of(value.shape) == 1 and value.rank != rank


@_plans(family.UNARY_GRADIENTS | {"AddN", "Select", "ClipByValue"})
def _same_shapes(node: Node, layout: Layout) -> Move | None:
    rank = node.output.rank or 0
    if all(value.rank in (0, rank) for value in node.inputs):
        return Move(rank, [index for index, value in enumerate(node.inputs) if value.rank])


@_plans(["Pad", "PadV2", "MirrorPad", "MirrorPadGrad", "Tile", "BroadcastTo"])
def _with_one_vector(node: Node, layout: Layout) -> Move:
    return Move(node.inputs[0].rank or 0, vectors=(1,))


@_plans(["Slice"])
def _slice(node: Node, layout: Layout) -> Move:
    return Move(node.inputs[0].rank or 0, vectors=(1, 2))


@_plans(["StridedSlice"])
def _strided_slice(node: Node, layout: Layout) -> Move | None:
    attrs, rank = node.attrs, node.inputs[0].rank or 0
    bounds = [_constant(value) for value in node.inputs[1:]]
    if attrs["new_axis_mask"] or attrs["shrink_axis_mask"] or None in bounds or len({len(b or ()) for b in bounds}) > 1:
        return None
    # Spell out the axes that an ellipsis, or the end of the list, stands for.
    entries: list[int | None] = list(range(len(bounds[0] or ())))
    gap = attrs["ellipsis_mask"].bit_length() - 1 if attrs["ellipsis_mask"] else len(entries)
    del entries[gap : gap + 1]
    if len(entries) > rank or attrs["ellipsis_mask"].bit_count() > 1:
        return None
    entries[gap:gap] = [None] * (rank - len(entries))
    moved = layout.permute(entries)
    constants = {
        index: np.array([whole if entry is None else (given or ())[entry] for entry in moved])
        for index, given, whole in zip((1, 2, 3), bounds, (0, 0, 1))
    }
    masks = {
        name: sum(1 << axis for axis, entry in enumerate(moved) if entry is None or attrs[name] >> entry & 1)
        for name in ("begin_mask", "end_mask")
    }
    return Move(rank, constants=constants, attrs=masks | {"ellipsis_mask": 0})


@_plans(["ConcatV2", "Split", "SplitV", "ReverseV2"])
def _along_axes(node: Node, layout: Layout) -> Move | None:
    last = len(node.inputs) - 1
    where = 0 if node.op == "Split" else last
    inputs = range(last) if node.op == "ConcatV2" else (int(node.op == "Split"),)
    rank = node.inputs[inputs[0]].rank or 0
    axes = _axes(node.inputs[where], rank)
    if axes is not None and all(node.inputs[index].rank == rank for index in inputs):
        constants = {where: _moved_axes(node.inputs[where], axes, rank, layout)}
        return Move(rank, inputs, range(len(node.outputs)), constants=constants)


@_plans(family.REDUCTIONS)
def _reduction(node: Node, layout: Layout) -> Move | None:
    rank = node.inputs[0].rank or 0
    axes = _axes(node.inputs[1], rank)
    outputs = (0,) if node.attrs["keep_dims"] else _outputs_without(axes, rank, layout)
    if axes is not None and outputs is not None:
        return Move(rank, outputs=outputs, constants={1: _moved_axes(node.inputs[1], axes, rank, layout)})


@_plans(["Squeeze"])
def _squeeze(node: Node, layout: Layout) -> Move | None:
    rank, listed = node.inputs[0].rank or 0, node.attrs["squeeze_dims"]
    if listed and all(-rank <= axis < rank for axis in listed):
        outputs = _outputs_without([axis % rank for axis in listed], rank, layout)
        if outputs is not None:
            return Move(rank, outputs=outputs, attrs={"squeeze_dims": tuple(layout.axis(a, rank) for a in listed)})


@_plans(["ExpandDims"])
def _expand_dims(node: Node, layout: Layout) -> Move | None:
    rank = node.inputs[0].rank or 0
    axes = _axes(node.inputs[1], rank + 1)
    if axes and rank + 1 in RANKS and _outputs_without(axes, rank + 1, layout):
        return Move(rank, constants={1: _moved_axes(node.inputs[1], axes, rank + 1, layout)})


def _outputs_without(axes: Sequence[int] | None, rank: int, layout: Layout) -> tuple[int, ...] | None:
    """Once some axes are gone, the rest may be in the old order, in the new layout, or in neither."""
    before = tuple(axis for axis in range(rank) if axis not in (axes or ()))
    after = tuple(axis for axis in layout.permutation(rank) if axis in before)
    return () if after == before else (0,) if after == layout.permute(before) else None


def _constant(value: Value) -> tuple[int, ...] | None:
    return None if value.const is None or value.node.sealed else value.ints()


def _axes(value: Value, rank: int) -> list[int] | None:
    axes = _constant(value)
    if axes is not None and all(-rank <= axis < rank for axis in axes):
        return [axis % rank for axis in axes]


def _moved_axes(value: Value, axes: Sequence[int], rank: int, layout: Layout) -> np.ndarray:
    assert value.const is not None
    return np.reshape(sorted(layout.axis(axis, rank) for axis in axes), value.const.shape)
