"""Sparse segment reductions, which is how bags of embeddings are looked up."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.ir import Node
from tf_grappler_py.ir.shape import size_of
from tf_grappler_py.rewrite import Builder, Replacement, rule
from tf_grappler_py.rules.algebra.casts import is_lossless
from tf_grappler_py.rules.algebra.operands import is_private, with_operand

_REDUCTIONS = [f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")]


@rule(*_REDUCTIONS)
def simplify_embedding_lookup(node: Node, b: Builder) -> Replacement:
    """A sparse segment reduction over `gather(table, unique(ids))` reads `table` and `ids` directly."""
    rows, places, *rest = node.inputs
    if not is_private(rows, ["Gather", "GatherV2"]) or places.op != "Unique" or places.port != 1:
        return None
    gather, unique = rows.node, places.node
    table, ids = gather.inputs[0], unique.inputs[0]
    if gather.op == "GatherV2" and (gather.inputs[2].ints() != (0,) or gather.attrs["batch_dims"]):
        return None
    if not table.shape or not size_of(table.shape[1:]):  # A gather of empty rows checks no index.
        return None
    # A GPU's gather gives zeros for a bad index, and its reduction need not.
    if gather.inputs[1] is unique.output and b.context.target.device_type(gather) == "CPU":
        b.covers(gather, unique)
        return b.like(node, table, ids, *rest)


@rule(*_REDUCTIONS, keeps_gradients=True)
def remove_cast_into_segment_reduction(node: Node, b: Builder) -> Replacement:
    """A sparse segment reduction takes either width of index. A narrowing cast goes only if nothing can wrap."""
    for index in (1, 2):
        if (cast := node.inputs[index]).op == "Cast":
            ids = cast.node.inputs[0]
            if ids.dtype in (tf.int32, tf.int64) and (b.fast_math or is_lossless(ids, cast.dtype)):
                return with_operand(node, index, ids, b)
