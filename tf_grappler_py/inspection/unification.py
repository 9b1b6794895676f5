"""Sizes that ops force to be equal. That holds only if those ops run and succeed, so no rewrite may rely on it."""

from __future__ import annotations

from collections.abc import Iterator

from tf_grappler_py.analysis.shapes.networks import channel_axis
from tf_grappler_py.ir import Dim, Graph, Node, Shape, Symbol
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.shape import better_dim, product


class Equalities:
    """If the equalities contradict each other, there are none."""

    def __init__(self, graph: Graph) -> None:
        self._equals: dict[Dim, Dim] = {}
        nodes = graph.order()
        outside = {size for node in nodes if not node.guarded for value in node.outputs for size in value.shape or ()}
        for node in nodes:
            for a, b in _equal_sizes(node):
                a, b = self._find(a), self._find(b)
                best = better_dim(a, b)
                other = b if best == a else a
                # A node on a branch that may not be taken says nothing about sizes from outside it.
                if a == b or (graph.has_frames and node.guarded and other in outside):
                    continue
                if isinstance(other, int):
                    self._equals.clear()
                    return
                self._equals[other] = best

    def _find(self, size: Dim) -> Dim:
        path = []
        while size in self._equals:
            path.append(size)
            size = self._equals[size]
        self._equals.update(dict.fromkeys(path, size))
        return size

    def simplest(self, size: Dim) -> Dim:
        size = self._find(size)
        if isinstance(size, int):
            return size
        return self._find(product([size.factor, *(self._find(Symbol(1, (each,))) for each in size.unknowns)]))


def _equal_sizes(node: Node) -> Iterator[tuple[Dim, Dim]]:
    for a, b in _equal_shapes(node):
        if a is not None and b is not None and len(a) == len(b):
            yield from zip(a, b)


def _equal_shapes(node: Node) -> list[tuple[Shape, Shape]]:
    op, attrs, shapes = node.op, node.attrs, [value.shape for value in node.inputs]
    if not node.outputs or not (result := node.output.shape):
        return []
    if op in family.UNARY_GRADIENTS or op in ("AddN", "EnsureShape"):
        return [(result, shape) for shape in shapes]
    if op == "Pack":
        return [(shapes[0], shape) for shape in shapes]
    if op == "Select":  # Its condition is a scalar, has an entry for each row, or is like the result.
        return [(result[: len(shape)], shape) for shape in shapes if shape]
    if op == "ConcatV2" and (axis := node.inputs[-1].ints()):
        at = axis[0] % len(result)
        return [(result[:at] + result[at + 1 :], shape[:at] + shape[at + 1 :]) for shape in shapes[:-1] if shape]
    if len(shapes) < 2 or not (a := shapes[0]) or not (b := shapes[1]):
        return []
    if op == "MatMul" or op in family.BATCH_MATMULS:
        flip_a, flip_b = (
            (attrs["transpose_a"], attrs["transpose_b"]) if op == "MatMul" else (attrs["adj_x"], attrs["adj_y"])
        )
        return [((a[-1 - flip_a],), (b[-2 + flip_b],))]
    if op == "BiasAdd" or op in family.BATCH_NORMS:
        return [((a[channel_axis(node)],), b)]
    return [(a[:1], b)] if op in ("SparseSoftmaxCrossEntropyWithLogits", "InTopKV2") else []
