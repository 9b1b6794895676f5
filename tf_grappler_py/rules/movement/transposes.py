"""Transposes that do nothing, or that follow one another."""

from __future__ import annotations

from collections.abc import Sequence

from tf_grappler_py.ir import Node
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.movement.reshapes import has_constant_target

TRANSPOSES = ("Transpose", "ConjugateTranspose")


def permutation_of(node: Node) -> tuple[int, ...] | None:
    """That of a transpose, if it is known and valid."""
    if node.op not in TRANSPOSES or node.inputs[1].rank != 1 or (axes := node.inputs[1].ints()) is None:
        return None
    axes = tuple([axis + len(axes) if axis < 0 else axis for axis in axes])
    return axes if sorted(axes) == list(range(len(axes))) and node.inputs[0].rank in (None, len(axes)) else None


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def _conjugates(node: Node) -> bool:
    return node.op == "ConjugateTranspose" and node.output.dtype.is_complex


@rule(*TRANSPOSES, stage="constfold", keeps_gradients=True)
def remove_identity_transpose(node: Node, b: Builder) -> Replacement:
    """A transpose that moves no axis goes, and one that moves only axes of size one is a reshape."""
    x, shape, permutation = node.inputs[0], node.output.shape, permutation_of(node)
    if permutation is None or x.shape is None or shape is None:
        return None
    moving = [axis for axis in permutation if x.shape[axis] != 1]
    if moving == sorted(moving) and (shape == x.shape or has_constant_target(shape)):
        b.drop(node.inputs[1])
        return b.reshape(b.op("Conj", x) if _conjugates(node) else x, shape)


@rule(*TRANSPOSES, keeps_gradients=True)
def merge_transposes(node: Node, b: Builder) -> Replacement:
    """Two transposes in a row are one, or none if each undoes the other."""
    inner = node.inputs[0].node
    if (first := permutation_of(inner)) and (second := permutation_of(node)) and len(first) == len(second):
        b.covers(inner, node)
        b.drop(inner.inputs[1], node.inputs[1])
        op = "Transpose" if _conjugates(inner) == _conjugates(node) else "ConjugateTranspose"
        return b.op(op, inner.inputs[0], [first[axis] for axis in second])
