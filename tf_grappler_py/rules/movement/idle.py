"""Ops that, with these arguments and shapes, leave every element where it is."""

from __future__ import annotations

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node
from tf_grappler_py.ir.families import REDUCTIONS
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.movement.reshapes import has_constant_target
from tf_grappler_py.rules.movement.selections import SELECTIONS, picks_of

PADS = ("Pad", "PadV2", "MirrorPad")


@rule(*PADS, "Tile", "Split", "SplitV", "EnsureShape", stage="constfold", keeps_gradients=True)
def remove_idle_op(node: Node, b: Builder) -> Replacement:
    """Padding by nothing, tiling once, splitting into one and a shape check that is proven all go."""
    x = node.inputs[node.op == "Split"]
    if len(node.outputs) == 1 and x.shape is not None and x.shape == node.output.shape:
        b.drop(*(value for value in node.inputs if value is not x))
        return x


@rule(*SELECTIONS, stage="constfold", keeps_gradients=True)
def remove_whole_slice(node: Node, b: Builder) -> Replacement:
    """A slice or a gather that takes everything goes, or is a reshape if it adds or drops axes."""
    x, shape = node.inputs[0], node.output.shape
    if shape is None or not (shape == x.shape or has_constant_target(shape)):
        return None
    if (picks := picks_of(node)) is not None and all(pick is None for pick in picks):
        b.drop(*node.inputs[1:])
        return b.reshape(x, shape)


@rule("ReverseV2", stage="constfold", keeps_gradients=True)
def remove_idle_reverse(node: Node, b: Builder) -> Replacement:
    """Reversing axes of size one does nothing."""
    x, axes = node.inputs
    if not may_raise(node) and all((x.shape or ())[axis] == 1 for axis in axes.ints() or ()):
        b.drop(axes)
        return x


@rule(*REDUCTIONS - {"EuclideanNorm"}, stage="constfold", keeps_gradients=True)
def remove_idle_reduction(node: Node, b: Builder) -> Replacement:
    """A reduction over no axes, or over axes of size one, at most drops them."""
    x, axes = node.inputs[0], node.inputs[1].ints()
    if axes is None or x.shape is None or may_raise(node) or any(x.shape[axis] != 1 for axis in axes):
        return None
    if b.context.keeps_gradients and node.op in ("Max", "Min"):
        return None  # At NaN their gradient is NaN.
    b.drop(node.inputs[1])
    return b.op("Squeeze", x, squeeze_dims=axes) if axes and not node.attrs["keep_dims"] else x


@rule("Pack", "Unpack", stage="constfold", keeps_gradients=True)
def single_stack_as_reshape(node: Node, b: Builder) -> Replacement:
    """Stacking one tensor adds an axis, and unstacking into one drops it."""
    if len(node.inputs) == len(node.outputs) == 1:
        x, axis = node.inputs[0], node.attrs["axis"]
        return b.op("ExpandDims", x, axis) if node.op == "Pack" else b.op("Squeeze", x, squeeze_dims=[axis])
