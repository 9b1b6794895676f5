"""What the rules of this package ask about their operands."""

from __future__ import annotations

from collections.abc import Container

from tf_grappler_py.analysis.sensitivity import ignores_sign_of_zero, tolerates_rounding
from tf_grappler_py.ir import Dims, Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import fits_into
from tf_grappler_py.rewrite import Builder

TRUE_DIVISIONS = frozenset({"Div", "RealDiv"})  # On floats. On integers `Div` truncates.
# They copy elements of their first input to other places, and add none.
PERMUTATIONS = frozenset(
    {"BatchToSpace", "BatchToSpaceND", "DepthToSpace", "Reverse", "ReverseV2", "Roll", "SpaceToDepth", "Transpose"}
)
REPEATS = frozenset({"BroadcastTo", "Fill", "OnesLike", "Tile", "ZerosLike"})
_FUSED_ACTIVATIONS = frozenset({"Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid", "Tanh"})
_TAKE_ACTIVATIONS = family.ADDS | family.BATCH_NORMS | family.CONVOLUTIONS | {"BiasAdd", "MatMul"}


def both_orders(node: Node) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    left, right = node.inputs
    return (left, right), (right, left)


def is_private(value: Value, ops: Container[str]) -> bool:
    """Whether one of `ops` makes `value` for one reader alone."""
    return value.node.op in ops and value.is_private


def is_real(value: Value) -> bool:
    return value.dtype.is_floating or value.dtype.is_integer


def is_all(constant: Value, number: float, beside: Value) -> bool:
    """Whether `constant` is filled with `number`, and broadcasts into `beside` without enlarging it."""
    return constant.const is not None and constant.is_filled_with(number) and fits_into(constant.shape, beside.shape)


def inverted(value: Value) -> Value | None:
    """The float `x`, if `value` is `1 / x`."""
    if value.op in ("Inv", "Reciprocal") or (
        value.op in TRUE_DIVISIONS and is_all(value.node.inputs[0], 1, value.node.inputs[1])
    ):
        return value.node.inputs[-1] if value.dtype.is_floating else None


def is_smaller(small: Value, large: Value) -> bool:
    """Whether `small` is repeated when it is broadcast into `large`, so that work on it is cheaper."""
    if small.shape is None or large.shape is None:
        return small.shape == ()
    return fits_into(small.shape, large.shape) and _long_axes(small.shape) < _long_axes(large.shape)


def _long_axes(shape: Dims) -> int:
    return len(shape) - shape.count(1)


def may_round(node: Node, b: Builder) -> bool:
    """Whether the last bits of the node's result may change."""
    return node.output.dtype.is_integer or b.fast_math or tolerates_rounding(node.output)


def may_flip_zeros(node: Node, b: Builder) -> bool:
    """Whether zeros in the node's result may change their sign. A gradient could yet divide by them."""
    return b.fast_math or (not b.context.keeps_gradients and ignores_sign_of_zero(node.output))


def may_fuse_with_producer(node: Node) -> bool:
    """Whether this is an activation that the kernel before it could apply for free."""
    return node.op in _FUSED_ACTIVATIONS and node.inputs[0].op in _TAKE_ACTIVATIONS


def with_operand(node: Node, index: int, operand: Value, b: Builder) -> Value:
    """A copy of `node` with one input changed."""
    return b.like(node, *(operand if place == index else x for place, x in enumerate(node.inputs)))
