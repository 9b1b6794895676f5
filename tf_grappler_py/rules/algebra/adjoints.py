"""Transposes and conjugations that a neighbour can do on the way."""

from __future__ import annotations

from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.rewrite import ROUNDING, Builder, Replacement, rule
from tf_grappler_py.rules.algebra.operands import is_private

_OTHER_TRANSPOSE = {"Transpose": "ConjugateTranspose", "ConjugateTranspose": "Transpose"}


@rule("Conj", *_OTHER_TRANSPOSE, keeps_gradients=True)
def fold_conjugate_into_transpose(node: Node, b: Builder) -> Replacement:
    """A conjugation before or after a transpose switches between `Transpose` and `ConjugateTranspose`."""
    inner = node.inputs[0]
    if is_private(inner, _OTHER_TRANSPOSE if node.op == "Conj" else ["Conj"]) and inner.dtype.is_complex:
        transpose = inner.node if node.op == "Conj" else node
        b.covers(transpose)
        return b.op(_OTHER_TRANSPOSE[transpose.op], inner.node.inputs[0], transpose.inputs[1])


@rule("MatMul", "SparseMatMul", "QuantizedMatMul", *family.BATCH_MATMULS, numerics=ROUNDING, keeps_gradients=True)
def fold_transpose_into_matmul(node: Node, b: Builder) -> Replacement:
    """A matrix product transposes its own operands. A batched one conjugates them too."""
    is_batched = node.op in family.BATCH_MATMULS
    for index, flag in enumerate(("adj_x", "adj_y") if is_batched else ("transpose_a", "transpose_b")):
        operand = node.inputs[index]
        if operand.op not in _OTHER_TRANSPOSE or not _swaps_last_axes(operand):
            continue
        if not operand.dtype.is_complex or (operand.op == "ConjugateTranspose") == is_batched:
            b.covers(node)
            inputs = [operand.node.inputs[0] if place == index else x for place, x in enumerate(node.inputs)]
            return b.add(node.attrs.changed(without=(), **{flag: not node.attrs[flag]}), inputs)


def _swaps_last_axes(transposed: Value) -> bool:
    permutation = transposed.node.inputs[1].ints() or ()
    rank = len(permutation)
    return permutation == (*range(rank - 2), rank - 1, rank - 2)
