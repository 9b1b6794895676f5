"""Work that is done side by side is done at once: fewer and larger kernels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import UNARY
from tf_grappler_py.ir.shape import is_static, least_size
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.weights import channels_of, sole_user

_MIN_TOWERS = 3
_MAX_SIBLINGS = 64
# Elements of one product's result. Beyond this, starting a kernel costs less than copying the result apart.
_MAX_MERGED_SIZE = 1 << 14
_MAX_PLAIN_TOWER_SIZE = 1 << 10  # Without oneDNN, a batched product has a slower inner loop than a single one.


def _kind_of_product(node: Node) -> Hashable:
    """Equal for the products with constant weights that can be laid side by side."""
    if node.op not in ("Conv2D", "MatMul") or node.sealed or (weights := node.inputs[1].const) is None:
        return None
    channels = channels_of(node)
    if not channels or channels[0] != -1 or node.attrs.get("transpose_b") or may_raise(node):
        return None
    if least_size(node.output.shape) > _MAX_MERGED_SIZE or not is_static(node.output.shape):
        return None
    return node.attrs.key, node.device, node.inputs[0], weights.shape[:-1]


def _with_constant_bias(product: Node) -> Node | None:
    user = sole_user(product.output)
    if user and user.op == "BiasAdd" and user.inputs[1].const and user.attrs["data_format"] == "NHWC":
        return user


@rule("Conv2D", "MatMul", numerics=ROUNDING, stage="remap")
def merge_sibling_products(node: Node, b: Builder) -> Replacement:
    """Small products or convolutions of one input, such as query, key and value, are one with joined weights."""
    x = node.inputs[0]
    if not 1 < len(x.uses) <= _MAX_SIBLINGS or b.context.target.portable or (kind := _kind_of_product(node)) is None:
        return None
    biases = {user: _with_constant_bias(user) for user in x.uses if _kind_of_product(user) == kind}
    # Adding zeros would clear the sign of a zero, so those with a bias and those without stay apart.
    group = [user for user, bias in biases.items() if bool(bias) == bool(biases[node])]
    if len(group) < 2:
        return None
    whole = b.like(node, x, b.op("ConcatV2", *(each.inputs[1] for each in group), -1))
    ends = [biases[each] or each for each in group]
    if biases[node]:
        whole = b.op("BiasAdd", whole, b.op("ConcatV2", *(end.inputs[1] for end in ends), 0))
    sizes = [(each.output.shape or ())[-1] for each in group]
    parts = b.outputs("SplitV", whole, sizes, len(whole.shape or ()) - 1, num_split=len(group))
    return {end.output: part for end, part in zip(ends, parts)}


@rule("Pack", "ConcatV2", numerics=ROUNDING)
def batch_towers(node: Node, b: Builder) -> Replacement:
    """Parallel stacks of dense layers whose results are joined, such as experts, are batched products."""
    towers = node.inputs if node.op == "Pack" else node.inputs[:-1]
    shape = towers[0].shape
    if len(towers) < _MIN_TOWERS or not shape or len(shape) != 2 or b.context.target.portable:
        return None
    if not _are_alike(towers) or least_size(shape) > _MAX_MERGED_SIZE or not _reach_products(towers):
        return None
    if b.context.target.uses_plain_kernels(node) and least_size(shape) > _MAX_PLAIN_TOWER_SIZE:
        return None
    axis = node.attrs["axis"] % 3 if node.op == "Pack" else (node.inputs[-1].ints() or [None])[0]
    if axis is None or node.output.shape is None:
        return None
    order = [1, 2]
    order.insert(axis if node.op == "Pack" else axis % 2, 0)
    return b.reshape(b.transpose(_stacked(towers, b), order), node.output.shape)


def _are_alike(values: Sequence[Value]) -> bool:
    """Whether each is the same op of a tensor of its own, and perhaps of constants."""
    first = values[0].node
    if first.op not in UNARY and first.op not in ("BiasAdd", "MatMul"):
        return False
    if first.attrs.get("transpose_a") or first.attrs.get("data_format", "NHWC") != "NHWC":
        return False
    return len(set(values)) == len(values) and all(
        value.is_private
        and value.node.attrs.key == first.attrs.key
        and [each.shape for each in value.node.inputs] == [each.shape for each in first.inputs]
        and all(each.const is not None for each in value.node.inputs[1:])
        and not may_raise(value.node)
        for value in values
    )


def _reach_products(values: Sequence[Value]) -> bool:
    while values[0].op != "MatMul":
        values = [value.node.inputs[0] for value in values]
        if not _are_alike(values):
            return False
    return values[0].dtype.is_floating


def _stacked(towers: Sequence[Value], b: Builder) -> Value:
    layers = []
    while _are_alike(towers):
        layers.append([value.node for value in towers])
        towers = [value.node.inputs[0] for value in towers]
    shared = len(set(towers)) == 1
    while layers[-1][0].op != "MatMul":  # Only a product makes a batch out of one shared input.
        towers, shared = [node.output for node in layers.pop()], False
    x = towers[0] if shared else b.op("Pack", *towers)
    for nodes in reversed(layers):
        first = nodes[0]
        if first.op in UNARY:
            x = b.like(first, x)
            continue
        arrays = [tensor.array for node in nodes if (tensor := node.inputs[1].const)]
        if first.op == "BiasAdd":
            x = b.op("AddV2", x, np.stack(arrays)[:, None])
        else:
            x = b.op("BatchMatMulV2", x, np.stack(arrays), adj_y=first.attrs["transpose_b"])
    return x
