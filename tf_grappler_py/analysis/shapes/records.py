"""Shapes of ops on sparse tensors and strings, and of others whose sizes depend on their data."""

from __future__ import annotations

from tf_grappler_py.analysis.shapes.registry import as_size, dims, shape_of
from tf_grappler_py.ir import Node, Shape
from tf_grappler_py.ir.shape import unknown


@shape_of("HistogramSummary", "MergeSummary", "ScalarSummary", "ShardedFilename")
def scalar(node: Node) -> Shape:
    return ()


@shape_of("RestoreV2")
def restored(node: Node) -> list[Shape]:
    return []


@shape_of("StringJoin")
def joined(node: Node) -> Shape:
    """Scalars are broadcast, and the others have one shape."""
    shapes = [value.shape for value in node.inputs]
    return next(filter(None, shapes), None if None in shapes else ())


@shape_of("Where")
def where(node: Node) -> Shape:
    rank = node.inputs[0].rank
    return unknown(), unknown() if rank is None else rank


@shape_of("Unique", "UniqueWithCounts")
def unique(node: Node) -> list[Shape]:
    count = unknown()
    return [(count,), dims(node.inputs[0], 1), (count,)]


@shape_of("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def selected_boxes(node: Node) -> Shape:
    return (unknown(),)


@shape_of("SparseReshape")
def sparse_reshape(node: Node) -> list[Shape]:
    (count, _), (rank,) = dims(node.inputs[0], 2), dims(node.inputs[2], 1)
    return [(count, rank), (rank,)]


@shape_of("SparseFillEmptyRows")
def sparse_fill_empty_rows(node: Node) -> list[Shape]:
    (before, rank), after = dims(node.inputs[0], 2), unknown()
    return [(after, rank), (after,), (as_size(node.inputs[2]),), (before,)]


@shape_of("StringSplit", "StringSplitV2")
def string_split(node: Node) -> list[Shape]:
    count = unknown()
    return [(count, 2), (count,), (2,)]
