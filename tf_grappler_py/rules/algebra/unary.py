"""Element-wise functions of one tensor that cancel, repeat, or can be applied together."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import (
    PERMUTATIONS,
    TRUE_DIVISIONS,
    inverted,
    is_private,
    is_real,
    may_fuse_with_producer,
    may_round,
    with_operand,
)

_MOVES = PERMUTATIONS | family.RESHAPES
_MAX_CHAIN = 8
_COMPOSABLE = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Inv Log Log1p Neg Reciprocal Relu Relu6
    Rint Round Rsqrt Selu Sigmoid Sin Sinh Sqrt Square Tan Tanh""".split()  # noqa: SIM905
)
_COMPOSITION = "_UnaryOpsComposition"
# oneDNN has faster kernels for these.
_ONEDNN_UNARY = frozenset({"Elu", "Relu", "Relu6", "Tanh"})


@rule("Conj", "Invert", "LogicalNot", "Neg", keeps_gradients=True)
def remove_involution(node: Node, b: Builder) -> Replacement:
    """`f(f(x))` is `x` for a negation or conjugation, also with ops that only move data in between."""
    chain: list[Node] = []
    value = node.inputs[0]
    while is_private(value, _MOVES) and len(chain) < _MAX_CHAIN:
        chain.append(value.node)
        value = value.node.inputs[0]
    if value.op != node.op:
        return None
    x = value.node.inputs[0]
    for move in reversed(chain):
        x = with_operand(move, 0, x, b)
    return x


@rule("Inv", "Reciprocal", *TRUE_DIVISIONS, numerics=ROUNDING)
def remove_double_reciprocal(node: Node, b: Builder) -> Replacement:
    """`1 / (1 / x)` is `x` where `1 / x` provably does not vanish, or under `fast_math`."""
    if (inverse := inverted(node.output)) and (x := inverted(inverse)):
        is_safe = b.fast_math or (bounds(x).magnitude < float(x.dtype.max) / 8 and may_round(node, b))
        return x if is_safe else None


@rule("Abs", "Ceil", "Floor", "Relu", "Relu6", "Rint", "Round", "Sign", "Snapshot", *family.GRADIENT_BARRIERS)
def remove_idempotent(node: Node, b: Builder) -> Replacement:
    """`f(f(x))` is `f(x)` for roundings, rectifiers and copies."""
    inner = node.inputs[0]
    if inner.op == node.op and (node.op != "Sign" or is_real(inner)):
        return inner


@rule("ConcatV2", numerics=ROUNDING, keeps_gradients=True)
def hoist_unary_out_of_concat(node: Node, b: Builder) -> Replacement:
    """The same element-wise function on every part of a concatenation is applied once, after it."""
    *parts, axis = node.inputs
    first = parts[0].node
    if len(set(parts)) < 2 or not all(_is_twin(part.node, first) and part.is_private for part in parts):
        return None
    if first.inputs[0].dtype.size <= first.output.dtype.size:
        return b.like(first, b.like(node, *(part.node.inputs[0] for part in parts), axis))


@rule("Split", "SplitV", numerics=ROUNDING, keeps_gradients=True)
def hoist_unary_into_split(node: Node, b: Builder) -> Replacement:
    """The same element-wise function on every part of a split is applied once, before it."""
    if len(node.outputs) < 2 or not all(part.is_private for part in node.outputs):
        return None
    users = [next(iter(part.uses)) for part in node.outputs]
    first, place = users[0], node.op == "Split"
    if all(_is_twin(user, first) for user in users) and first.output.dtype == first.inputs[0].dtype:
        b.covers(node)
        inputs = [b.like(first, x) if index == place else x for index, x in enumerate(node.inputs)]
        return dict(zip([user.output for user in users], b.add(node.attrs, inputs)))


def _is_twin(node: Node, first: Node) -> bool:
    if node.op != first.op or node.op not in family.UNARY or may_fuse_with_producer(node):
        return False
    return node.attrs.info is not None and all(
        node.attrs[name] == first.attrs[name] for name in node.attrs.info.attr_types
    )


@rule(*_COMPOSABLE, numerics=ROUNDING, stage="remap")
def compose_unary_ops(node: Node, b: Builder) -> Replacement:
    """A chain of element-wise functions runs on a CPU as one internal op, with one buffer."""
    inner = node.inputs[0]
    if not (inner.op in _COMPOSABLE or inner.op == _COMPOSITION) or not inner.is_private:
        return None
    target = b.context.target
    if not target.uses_local_cpu(node) or inner.dtype not in (tf.float32, tf.float64):
        return None
    if _has_a_better_kernel(inner, b) or _has_a_better_kernel(node.output, b):
        return None
    names = inner.node.attrs["op_names"] if inner.op == _COMPOSITION else (inner.op,)
    return b.op(_COMPOSITION, inner.node.inputs[0], op_names=(*names, node.op))


def _has_a_better_kernel(value: Value, b: Builder) -> bool:
    """A sigmoid may yet become part of a swish."""
    if value.op == "Sigmoid" and any(user.op == "Mul" for user in value.uses):
        return True
    return value.op in _ONEDNN_UNARY and b.context.target.uses_onednn(value.node)
