"""Products in their plainest form, which is the one that has the fast kernels and that other rules know."""

from __future__ import annotations

from collections.abc import Sequence

from tf_grappler_py.ir import Dim, Node, Value
from tf_grappler_py.ir.families import BATCH_MATMULS, RESHAPES
from tf_grappler_py.ir.shape import is_static, least_size, product
from tf_grappler_py.rewrite import ROUNDING, Builder, HoldBack, Replacement, rule

_ELLIPSIS_LABELS = "0123456789"


@rule(*BATCH_MATMULS, numerics=ROUNDING, keeps_gradients=True)
def flatten_batched_product(node: Node, b: Builder) -> Replacement:
    """A batch of matrices times one matrix is one tall product."""
    x, weights = node.inputs
    if not x.shape or not is_static(weights.shape) or weights.rank != 2 or node.output.shape is None:
        return None
    if node.attrs["adj_x"] or not x.dtype == weights.dtype == node.output.dtype or not x.dtype.is_floating:
        return None
    if x.shape[-1] != weights.shape[node.attrs["adj_y"]] or 0 in weights.shape:
        return None
    if node.op == "BatchMatMul" and x.rank != 2:  # The first version does not broadcast.
        return None
    rows = b.reshape(x, [product(x.shape[:-1]), x.shape[-1]])
    return b.reshape(b.op("MatMul", rows, weights, transpose_b=node.attrs["adj_y"]), node.output.shape, x)


class _Contraction:
    """An Einsum of two operands, in which each label is a batch, a row, a column or summed over."""

    def __init__(self, node: Node) -> None:
        if len(node.inputs) != 2 or not node.output.dtype.is_floating or node.output.shape is None:
            raise HoldBack
        operands, _, result = node.attrs["equation"].partition("->")
        self.left, self.right = left, right = tuple(map(_spelt_out, operands.split(","), node.inputs))
        self.result = result = _spelt_out(result, node.output)
        self.sizes: dict[str, Dim] = {}
        for labels, value in zip((left, right), node.inputs):
            if any(self.sizes.setdefault(label, size) != size for label, size in zip(labels, value.shape or ())):
                raise HoldBack
        if any(len(set(labels)) < len(labels) for labels in (left, right, result)) or 0 in self.sizes.values():
            raise HoldBack
        if any((left + right + result).count(label) < 2 for label in left + right + result):
            raise HoldBack
        self.batch = [label for label in result if label in left and label in right]
        self.summed = [label for label in left if label not in result]
        self.rows = [label for label in left if label not in right]
        self.columns = [label for label in right if label not in left]

    def as_matrices(self, x: Value, labels: str, first: list[str], second: list[str], b: Builder) -> tuple[Value, bool]:
        """`x` as a batch of `first` by `second` matrices, or of their transposes if that moves less."""
        is_flipped = bool(first and second) and labels[-1] in first
        if is_flipped:
            first, second = second, first
        moved = b.transpose(x, [labels.index(label) for label in self.batch + first + second])
        return b.reshape(moved, [*self.dims(self.batch), *map(product, map(self.dims, (first, second)))]), is_flipped

    def dims(self, labels: Sequence[str]) -> list[Dim]:
        return [self.sizes[label] for label in labels]

    def build(self, node: Node, b: Builder) -> Value:
        left, flips_left = self.as_matrices(node.inputs[0], self.left, self.rows, self.summed, b)
        right, flips_right = self.as_matrices(node.inputs[1], self.right, self.summed, self.columns, b)
        if self.batch:
            matrices = b.op("BatchMatMulV2", left, right, adj_x=flips_left, adj_y=flips_right)
        else:
            matrices = b.op("MatMul", left, right, transpose_a=flips_left, transpose_b=flips_right)
        order = self.batch + self.rows + self.columns
        b.covers(node)
        result = b.reshape(matrices, self.dims(order), *node.inputs)
        return b.transpose(result, [order.index(label) for label in self.result])


def _spelt_out(labels: str, value: Value) -> str:
    if value.rank is None:
        raise HoldBack
    count = value.rank - len(labels) + 3
    return labels.replace("...", _ELLIPSIS_LABELS[:count][::-1])


@rule("Einsum", numerics=ROUNDING, keeps_gradients=True)
def einsum_as_matmul(node: Node, b: Builder) -> Replacement:
    """An Einsum with no batch, such as one against a weight, is a flat MatMul."""
    contraction = _Contraction(node)
    return None if contraction.batch else contraction.build(node, b)


@rule("Einsum", numerics=ROUNDING)
def einsum_as_batched_product(node: Node, b: Builder) -> Replacement:
    """An Einsum with a batch is a BatchMatMul, whose transposes are then shared, cancelled or found to move nothing."""
    if not b.context.target.portable:
        return _Contraction(node).build(node, b)


@rule("Mul", numerics=ROUNDING, keeps_gradients=True)
def scale_before_product(node: Node, b: Builder) -> Replacement:
    """The factor on attention scores moves to the queries, if it goes into their weights or they are fewer."""
    scores, factor = node.inputs if node.inputs[1].const is not None else reversed(node.inputs)
    if (scores.op not in BATCH_MATMULS and scores.op != "Einsum") or not scores.is_private or factor.shape != ():
        return None
    if factor.const is None or not scores.dtype.is_floating or scores.dtype.size < 4 or len(scores.node.inputs) != 2:
        return None
    queries, keys = scores.node.inputs
    if not 2**-8 <= factor.const.magnitude <= 1 or queries.dtype != scores.dtype:
        return None
    layout: list[Node] = []
    while queries.is_private and (queries.op in RESHAPES or queries.op == "Transpose"):
        layout.append(queries.node)
        queries = queries.node.inputs[0]
    source = queries.node.inputs[0] if queries.op == "BiasAdd" else queries
    folds = queries.is_private and source.op == "MatMul" and source.node.inputs[1].const is not None
    if not folds and least_size(queries.shape) >= least_size(scores.shape):
        return None
    scaled = b.op("Mul", queries, factor)
    for step in reversed(layout):
        scaled = b.like(step, scaled, *step.inputs[1:])
    return b.like(scores.node, scaled, keys)


@rule("Sum", numerics=ROUNDING, keeps_gradients=True)
def flatten_summed_product(node: Node, b: Builder) -> Replacement:
    """The sum over a batch of x^T y, which is the gradient of a shared weight, is one product."""
    batched = node.inputs[0]
    if batched.op not in BATCH_MATMULS or not batched.is_private or not batched.shape or not node.output.shape:
        return None
    x, y = batched.node.inputs
    if not batched.node.attrs["adj_x"] or batched.node.attrs["adj_y"] or not x.dtype == y.dtype == batched.dtype:
        return None
    if not x.shape or not y.shape or x.shape[:-1] != y.shape[:-1] or not x.dtype.is_floating:
        return None
    if node.inputs[1].ints() == tuple(range(len(x.shape) - 2)):
        flat = [b.reshape(each, [product(x.shape[:-1]), (each.shape or ())[-1]]) for each in (x, y)]
        return b.reshape(b.op("MatMul", *flat, transpose_a=True), node.output.shape, x, y)
