"""XLA clamps a bad index. A cheap op that raises for one goes first, so that XLA may take the op itself."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.effects import has_effect
from tf_grappler_py.ir import Graph, Library, Node, Tensor, Value
from tf_grappler_py.ir.shape import is_static

_INDEXING = frozenset({"GatherV2", "SparseSoftmaxCrossEntropyWithLogits", "UnsortedSegmentSum"})
_MAX_LIMIT = 1 << 22


def check_indices_ahead(graph: Graph, library: Library) -> list[Node]:
    """Make nodes wait for a check of their indices, input 1, where nothing else could make them fail."""
    after_effects: set[Node] = set()  # A check of these would have to wait for the effect too.
    for node in graph.order():
        if has_effect(node, library) or not after_effects.isdisjoint(node.predecessors()):
            after_effects.add(node)
    return [node for node in graph.find(_INDEXING) if node not in after_effects and _add_check(graph, node)]


def _add_check(graph: Graph, node: Node) -> bool:
    limit = _limit(node) if all(is_static(value.shape) for value in (*node.inputs, node.output)) else None
    if not limit or limit > _MAX_LIMIT or node.sealed or node.inputs[1].const is not None:
        return False

    def constant(value: object, dtype: tf.DType) -> Value:
        return graph.add_constant(f"{node.name}/constant", Tensor.from_array(value, dtype))

    indices = node.inputs[1]
    if node.op == "UnsortedSegmentSum":  # It skips negative ones.
        indices = graph.add_op(f"{node.name}/ids", "Maximum", indices, constant(0, indices.dtype)).output
    table = constant(np.zeros(limit), tf.uint8)
    check = graph.add_op(f"{node.name}/check", "GatherV2", table, indices, constant(0, tf.int32), device=node.device)
    graph.add_control(node, check)
    return True


def _limit(node: Node) -> int | None:
    """What the indices must stay below."""
    data, indices = (value.shape or () for value in node.inputs[:2])
    if node.inputs[1].dtype not in (tf.int32, tf.int64) or not node.output.dtype.is_floating or 0 in data:
        return None
    if node.op == "SparseSoftmaxCrossEntropyWithLogits":
        size = data[1] if len(data) == 2 and data[:1] == indices else None
    elif not (last := node.inputs[2].ints()):
        size = None
    elif node.op == "GatherV2":
        size = None if node.attrs["batch_dims"] else data[last[0]]
    else:
        size = last[0] if data[: len(indices)] == indices else None
    return size if isinstance(size, int) else None
