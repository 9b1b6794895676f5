"""Decides how far a new layout spreads from the ops that need it."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping

from tf_grappler_py.ir import Node, Value
from tf_grappler_py.passes.layout.moves import RANKS, SENSITIVE, Layout, Move

SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size"})
_TYPICAL_SIZE = 16  # Stands for one that is not known.


def is_transpose_to(node: Node, layout: Layout) -> bool:
    if node.op != "Transpose" or node.sealed or node.inputs[1].const is None or node.inputs[1].node.controls:
        return False
    axes = node.inputs[1].ints() or ()
    return len(axes) in RANKS and axes == layout.permutation(len(axes)) and not node.controls


def spread(
    required: Mapping[Node, Move], transposes: Iterable[Node], layout: Layout, plan: Callable[[Node], Move | None]
) -> dict[Node, Move]:
    """The required moves, and those of the regions around them and around `transposes` that are worth moving too.

    A region is a connected set of ops that work in either layout. It moves whole, if that transposes no more data.
    """
    plan = functools.cache(plan)
    moves = dict(required)
    seen: set[Value] = set()
    seeds = [value for node, move in required.items() for value in _images(node, move)]
    seeds += [value for node in transposes for value in (node.inputs[0], node.output)]
    for seed in seeds:
        region, values = _region(seed, seen, plan)
        if not region:
            continue
        before = sum(_cost(value, layout, moves.get) for value in values)
        after = sum(_cost(value, layout, ChainMap(region, moves).get) for value in values)
        # A tie moves the transposes away from the required ops, which keeps those next to what they fuse with.
        if after < before or (after == before and any(n in required for v in values for n in (v.node, *v.uses))):
            moves |= region
    return moves


def _images(node: Node, move: Move) -> Iterator[Value]:
    yield from (node.inputs[index] for index in move.inputs)
    yield from (node.outputs[port] for port in move.outputs)


def _region(seed: Value, seen: set[Value], plan: Callable[[Node], Move | None]) -> tuple[dict[Node, Move], list[Value]]:
    region: dict[Node, Move] = {}
    values, stack = [], [seed]
    while stack:
        value = stack.pop()
        if value in seen or value.const is not None:
            continue
        seen.add(value)
        values.append(value)
        for node in (value.node, *value.uses):
            if node in region or node.op in SENSITIVE or (move := plan(node)) is None:
                continue
            images = [each for each in _images(node, move) if each.rank in RANKS]
            if value in images:
                region[node] = move
                stack += images
    return region, values


def _cost(value: Value, layout: Layout, move_of: Callable[[Node], Move | None]) -> int:
    """How many elements are transposed to give each reader of a value the layout that it wants."""
    wanted = {False} if value.node.pinned else set()
    for user, indices in value.uses.items():
        if move := move_of(user):
            wanted.update(index in move.inputs for index in indices)
        elif user.op not in SHAPE_READERS:
            wanted.add(is_transpose_to(user, layout))
    source = move_of(value.node)
    is_moved = value.port in source.outputs if source else is_transpose_to(value.node, layout.opposite)
    return _elements_to_transpose(value) if (not is_moved) in wanted else 0


def _elements_to_transpose(value: Value) -> int:
    sizes = [size if isinstance(size, int) else _TYPICAL_SIZE for size in value.shape or (_TYPICAL_SIZE,) * 4]
    is_reshape = sum(size != 1 for size in sizes[1:]) < 2
    return 0 if is_reshape else math.prod(sizes)
