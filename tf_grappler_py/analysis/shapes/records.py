"""Shapes of ops on sparse tensors and strings, and of others whose sizes depend on their data."""

from __future__ import annotations

from typing import Any

from tf_grappler_py.analysis.shapes.registry import as_size, dims, shape_of
from tf_grappler_py.ir import Node, Shape, StaticShape
from tf_grappler_py.ir.shape import unknown


@shape_of("HistogramSummary", "MergeSummary", "ScalarSummary", "ShardedFilename")
def scalar(node: Node) -> Shape:
    return ()


@shape_of("RestoreV2")
def restored(node: Node) -> Any:
    """Only the slices of a partitioned variable state their shapes."""
    slices = node.inputs[2].const
    return NotImplemented if slices is not None and any(slices.items) else []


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


@shape_of("ParseExample", "ParseExampleV2")
def parsed_examples(node: Node) -> Any:
    """The three parts of each sparse feature, then the dense ones, then the two parts of each ragged one."""
    attrs, batch = node.attrs, dims(node.inputs[0], 1) if node.op == "ParseExample" else node.inputs[0].shape
    if batch is None:
        return NotImplemented
    counts, rank = [unknown() for _ in attrs["sparse_types"]], len(batch) + 1
    shapes: list[Shape] = [
        *((count, rank) for count in counts),
        *((count,) for count in counts),
        *[(rank,)] * len(counts),
    ]
    for feature in map(StaticShape.symbolic, attrs["dense_shapes"]):
        shapes.append(None if feature is None else batch + feature)
    return shapes + [(unknown(),) for _ in node.outputs[len(shapes) :]]
