"""Work that is never needed: slices and strides move ahead of the ops that feed them."""

from __future__ import annotations

import math
from typing import Any

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import BATCH_MATMULS, RESHAPES
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.rewrite import ROUNDING, Builder, HoldBack, Replacement, rule
from tf_grappler_py.rules.movement.axes import input_picks, is_pointwise
from tf_grappler_py.rules.movement.regions import Region, typical_size
from tf_grappler_py.rules.movement.reshapes import has_constant_target
from tf_grappler_py.rules.movement.selections import (
    SELECTIONS,
    Periodic,
    Picks,
    Span,
    pick_of,
    picked_shape,
    picks_of,
    positions_of,
    select,
)

# Work is counted in elements of a cheap element-wise op.
_PRODUCTS_PER_ELEMENT = 16
_COPY = 2
_NODE_OVERHEAD = 4096
_LARGEST_SHARE = 0.51  # To keep more than half gains too little to pay for the fusions that a slice may break.


@rule(*SELECTIONS, numerics=ROUNDING)
def slice_before_work(node: Node, b: Builder) -> Replacement:
    """Element-wise ops, reductions, products and convolutions compute only the part that a slice keeps."""
    x = node.inputs[0]
    if not x.is_private or (picks := picks_of(node)) is None or (region := _worthwhile(x, picks)) is None:
        return None
    b.drop(*node.inputs[1:])
    narrow = region.rebuild(
        lambda value, wanted: select(b, value, wanted),
        lambda each, wanted, operands: _narrowed(b, each, wanted, operands),
    )
    return select(b, narrow, (None,) * len(picks), node.output.shape)


@rule("Conv2D", numerics=ROUNDING)
def stride_as_slice(node: Node, b: Builder) -> Replacement:
    """Where only strided 1x1 convolutions read a tensor, they share a slice of it, which then moves upstream."""
    x = node.inputs[0]
    if (picks := _skipped_by_stride(node)) is None or x.node.pinned:
        return None
    slices = [user for user in x.uses if user.op in SELECTIONS and not user.controls and user.device == node.device]
    if any(x.uses[user] != (0,) or (_skipped_by_stride(user) or picks_of(user)) != picks for user in x.uses):
        return None
    if _worthwhile(x, picks, has_slice=bool(slices)):
        shared = next((each.output for each in slices if each.output.rank == x.rank), None)
        return b.like(node, shared or select(b, x, picks), node.inputs[1], strides=(1, 1, 1, 1))


def _skipped_by_stride(node: Node) -> Picks | None:
    if not is_pointwise(node) or max(node.attrs["strides"]) == 1 or may_raise(node):
        return None
    axes = zip(dims(node.inputs[0]), node.attrs["strides"])
    return tuple(
        pick_of(range(0, size, step), size) if isinstance(size, int) else Span(0, None, step) if step > 1 else None
        for size, step in axes
    )


def _worthwhile(x: Value, picks: Picks, has_slice: bool = True) -> Region[Picks] | None:
    if _share(x, picks) > _LARGEST_SHARE:
        return None
    region = Region(x, picks, _needs)
    saved = sum(_work(node) * (1 - _share(node.output, wanted)) for node, (wanted, _) in region.nodes.items())
    added = sum(_cost_of_slice(value, wanted) for value, wanted in region.border)
    return region if saved > max(0, added - has_slice * _cost_of_slice(x, picks)) else None


def _needs(node: Node, picks: Picks) -> list[Picks | None] | None:
    if may_raise(node):
        return None
    if node.op in RESHAPES and not has_constant_target(picked_shape(dims(node.output), picks)):
        return None
    return input_picks(node, picks) or ([None, None] if _as_stride(node, picks) else None)


def _narrowed(b: Builder, node: Node, picks: Picks, operands: list[Value]) -> Value:
    if node.op in RESHAPES:
        b.drop(*operands[1:])
        return b.reshape(operands[0], picked_shape(dims(node.output), picks))
    if operands != node.inputs:
        return b.like(node, *operands)
    if changes := _as_stride(node, picks):
        return b.like(node, *operands, **changes)
    raise HoldBack


def _as_stride(node: Node, picks: Picks) -> dict[str, Any] | None:
    """The attributes with which a convolution computes only every so many positions."""
    attrs = node.attrs
    if node.op != "Conv2D" or attrs["data_format"] != "NHWC" or max(attrs["dilations"]) > 1:
        return None
    x, kernel, result = dims(node.inputs[0])[1:3], dims(node.inputs[1])[:2], dims(node.output)[1:3]
    if picks[0] is not None or picks[3] is not None or not (is_static(x) and is_static(kernel) and is_static(result)):
        return None
    strides, paddings = [], []
    for axis, (size, width, count) in enumerate(zip(x, kernel, result), 1):
        kept, stride = positions_of(picks[axis], count), attrs["strides"][axis]
        if kept != range(0, count, kept.step):
            return None
        before = 0
        if attrs["padding"] == "SAME":
            before = max(0, (count - 1) * stride + width - size) // 2
        elif attrs["padding"] == "EXPLICIT":
            before = attrs["explicit_paddings"][2 * axis]
        strides.append(stride * kept.step)
        paddings += [before, max(0, kept[-1] * stride + width - size - before)]
    explicit = (0, 0, *paddings, 0, 0) if any(paddings) else ()
    return {"strides": (1, *strides, 1), "padding": "EXPLICIT" if explicit else "VALID", "explicit_paddings": explicit}


def _share(value: Value, picks: Picks) -> float:
    share = 1.0
    for pick, size in zip(picks, dims(value)):
        whole = max(1, typical_size((pick.period if isinstance(pick, Periodic) else size,)))
        share *= (1 if isinstance(pick, Periodic | int) else len(positions_of(pick, whole))) / whole
    return share


def _cost_of_slice(value: Value, picks: Picks) -> float:
    if any(isinstance(pick, Periodic) for pick in picks):
        return math.inf
    return 0 if value.const is not None else _NODE_OVERHEAD + _COPY * typical_size(value.shape) * _share(value, picks)


def _work(node: Node) -> float:
    result = typical_size(node.output.shape)
    if node.op == "Conv2D":
        return result * max(1, typical_size(dims(node.inputs[1])[:-1]) / _PRODUCTS_PER_ELEMENT)
    sizes = [typical_size(value.shape) for value in node.inputs]
    if node.op in BATCH_MATMULS or node.op in ("MatMul", "Einsum"):
        inner = (sizes[0] * sizes[-1] / max(1, result)) ** 0.5  # Exact for plain matrices.
        return result * max(1, inner / _PRODUCTS_PER_ELEMENT)
    return 0 if node.op in RESHAPES else max(result, *sizes)
