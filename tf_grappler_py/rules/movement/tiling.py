"""Ways of repeating a tensor."""

from __future__ import annotations

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dim, Node
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.movement.reshapes import has_constant_target


def _stacks_copies(node: Node) -> bool:
    return node.op == "Pack" and len(node.inputs[0].uses.get(node, ())) == len(node.inputs)


@rule("Pack")
def stacked_copies_as_tile(node: Node, b: Builder) -> Replacement:
    """Nested stacks of one repeated tensor are a tile and a reshape.

    A single stack stays, as it copies faster than a tile.
    """
    stacks, shape = [node], node.output.shape
    if not _stacks_copies(node) or shape is None or not has_constant_target(shape):
        return None
    while (x := stacks[-1].inputs[0]).is_private and _stacks_copies(x.node):
        stacks.append(x.node)
    if len(stacks) < 2 or any(map(may_raise, stacks)):
        return None
    copies: list[int | None] = [None] * len(dims(x))  # For each axis of the result. None for one of x.
    for stack in reversed(stacks):
        copies.insert(stack.attrs["axis"] % (len(copies) + 1), len(stack.inputs))
    multiples = [1]
    for count in copies:
        multiples[-1:] = [multiples[-1], 1] if count is None else [multiples[-1] * count]
    if multiples.pop() == 1:
        return b.reshape(b.op("Tile", x, multiples), shape)


@rule("Mul")
def times_ones_as_tile(node: Node, b: Builder) -> Replacement:
    """A product with ones that only enlarges the other operand is a tile."""
    shape = node.output.shape
    for x, ones in (node.inputs, reversed(node.inputs)):
        if not ones.is_filled_with(1) or x.dtype.is_complex or x.rank != node.output.rank or x.shape == shape:
            continue
        multiples = [size if own == 1 else 1 for own, size in zip(dims(x), shape or ())]
        if not may_raise(node):
            return b.op("Tile", x, multiples)


@rule("Reshape", keeps_gradients=True)
def tile_in_fewer_axes(node: Node, b: Builder) -> Replacement:
    """Between two reshapes, as in upsampling, a tile needs no axes of size one to repeat along."""
    tile, shape = node.inputs[0].node, node.output.shape
    if tile.op != "Tile" or not tile.output.is_private or tile.inputs[0].op not in RESHAPES:
        return None
    x, wanted = tile.inputs[0], tile.inputs[1].ints()
    if wanted is None or shape is None or not has_constant_target(shape) or may_raise(tile) or may_raise(node):
        return None
    sizes: list[Dim] = []
    multiples: list[int] = []
    for size, count in zip(dims(x), wanted):
        if sizes[-1:] == [1]:
            sizes[-1], multiples[-1] = size, multiples[-1] * count
        else:
            sizes.append(size)
            multiples.append(count)
    if len(sizes) < len(wanted) and has_constant_target(sizes):
        b.drop(tile.inputs[1], node.inputs[1])
        return b.reshape(b.op("Tile", b.reshape(x, sizes), multiples), shape)
