"""Arithmetic on shapes of which only some sizes are known."""

from __future__ import annotations

from collections.abc import Callable

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes.registry import dims
from tf_grappler_py.ir import Dims, Node, Symbol, Value
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.ir.shape import broadcast, is_static, quotient
from tf_grappler_py.rewrite import FINITE, Builder, Replacement, rule

_SIZE_OPS = RESHAPES | {"Cast", "GatherV2", "Prod", "Size", "Slice", "StridedSlice"}
_SHAPE_OPS = frozenset({"ConcatV2", "Pack", "Shape"})


@rule("ShapeN", stage="constfold", keeps_gradients=True)
def split_known_shapes(node: Node, b: Builder) -> Replacement:
    """Of several shapes that are read at once, those that are known become constants."""
    if any(is_static(x.shape) for x in node.inputs):
        b.drop(*node.inputs)
        dtype = node.output.dtype
        return [
            b.const(x.shape, dtype) if is_static(x.shape) else b.op("Shape", x, out_type=dtype) for x in node.inputs
        ]


@rule("Prod", stage="shape", keeps_gradients=True)
def product_of_shape_as_size(node: Node, b: Builder) -> Replacement:
    """The product of a tensor's shape is its size."""
    shape, axes = node.inputs
    if shape.op == "Shape" and axes.ints() in ((0,), (-1,)) and not node.attrs["keep_dims"]:
        b.drop(axes)
        return b.op("Size", shape.node.inputs[0], out_type=shape.dtype)


@rule("Div", "FloorDiv", "TruncateDiv", numerics=FINITE, stage="shape", keeps_gradients=True)
def cancel_sizes(node: Node, b: Builder) -> Replacement:
    """A ratio of two sizes is a constant if their unknown factors cancel, provided that none is zero."""
    top, bottom = node.inputs
    if bottom.op == "Maximum" and bottom.node.inputs[1].ints() == (1,):  # As in the gradient of a mean.
        bottom = bottom.node.inputs[0]
    if node.output.shape != () or not top.items or not bottom.items:
        return None
    whole, part = top.items[0], bottom.items[0]
    if isinstance(whole, Symbol) and isinstance(part, Symbol) and isinstance(ratio := quotient(whole, part), int):
        b.covers(node)
        b.drop(*node.inputs)
        return b.const(ratio, node.output.dtype)


@rule(*_SIZE_OPS, stage="shape", keeps_gradients=True)
def read_size_at_source(node: Node, b: Builder) -> Replacement:
    """A dynamic size is read from the first tensor that has it, so that all who need it share one read."""
    result = node.output
    if result.shape != () or not result.items or not isinstance(size := result.items[0], Symbol) or node.guarded:
        return None
    part = Symbol(1, size.unknowns) if node.op == "Prod" else size
    source = _source(result, part, lambda shape: part in shape, b)
    if source is None or may_raise(node):
        return None
    if node.op != "Prod" and node.inputs[0].op == "Shape" and node.inputs[0].node.inputs[0] is source:
        return None
    b.drop(*node.inputs)
    axis, shape = dims(source).index(part), b.op("Shape", source, out_type=result.dtype)
    read = b.op("StridedSlice", shape, [axis], [axis + 1], [1], shrink_axis_mask=1)
    return read if part == size else b.op("Mul", read, size.factor)


@rule(*_SHAPE_OPS, stage="shape", keeps_gradients=True)
def read_shape_at_source(node: Node, b: Builder) -> Replacement:
    """A dynamic shape, read or put together, is read from the first tensor that has it."""
    items, result = node.output.items, node.output
    if not items or None in items or node.guarded or result.ints() is not None:
        return None
    source = _source(result, items, lambda shape: shape == items, b)
    if source is not None and (node.op, node.inputs[0]) != ("Shape", source) and not may_raise(node):
        b.drop(*node.inputs)
        return b.op("Shape", source, out_type=result.dtype)


def _source(start: Value, wanted: object, suits: Callable[[Dims], bool], b: Builder) -> Value | None:
    """The earliest tensor whose shape suits, on one path upstream along which the sizes came."""
    known: dict[tuple[Value, object], Value | None] = b.context.memory.setdefault(_source, {})
    symbols = {item for item in start.items or () if isinstance(item, Symbol)}
    unknowns = {each for symbol in symbols for each in symbol.unknowns}
    path: list[Value] = []
    value: Value | None = start
    source = None
    while value is not None:
        if (value, wanted) in known and _is_current(source := known[value, wanted], suits):
            break
        source = None
        path.append(value)
        node = value.node
        is_open = node.attrs.pure and not node.sealed
        value = next((x for x in node.inputs if is_open and x.node.device == node.device and _has(x, unknowns)), None)
    for value in reversed(path):
        if source is None and value is not start and value.shape is not None and suits(value.shape):
            source = value
        known[value, wanted] = source
    return source


def _is_current(source: Value | None, suits: Callable[[Dims], bool]) -> bool:
    return source is None or (source.node.attached and source.shape is not None and suits(source.shape))


def _has(value: Value, unknowns: set[int]) -> bool:
    sizes = (*(value.shape or ()), *(value.items or ()))
    return any(isinstance(size, Symbol) and not unknowns.isdisjoint(size.unknowns) for size in sizes)


@rule("Reshape", stage="constfold", keeps_gradients=True)
def constant_gradient_axes(node: Node, b: Builder) -> Replacement:
    """The axes along which a broadcast's gradient is summed are constant, though some sizes are not.

    At run time they would also list a dynamic axis that happens to have size one. The reshape hides that.
    """
    total, target = node.inputs
    if total.op != "Sum" or (axes := total.node.inputs[1]).op != "BroadcastGradientArgs" or may_raise(axes.node):
        return None
    gradient = total.node.inputs[0]
    own, other = (axes.node.inputs[port].items for port in (axes.port, 1 - axes.port))
    shape: Dims = own  # type: ignore[assignment]
    if gradient.shape is None or own != target.items or gradient.shape != broadcast(shape, other):  # type: ignore[arg-type]
        return None
    padded = (1,) * (len(gradient.shape) - len(shape)) + shape
    summed = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
    b.covers(total.node)
    b.drop(axes)
    keeps_axes = summed != list(range(len(gradient.shape) - len(shape)))
    return b.like(node, b.op("Sum", gradient, summed, keep_dims=keeps_axes), target)
