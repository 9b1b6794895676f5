"""Merges many small collectives into one.

They are joined by a concatenation and a split. Unlike `_ScopedAllocator` ops, those run anywhere, and ask nothing
of how the producers allocate their outputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.zones import EVERYWHERE, zones
from tf_grappler_py.ir import Graph, Node, Tensor, Value
from tf_grappler_py.ir.families import UNARY
from tf_grappler_py.ir.shape import size_of
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.rewrite import Context
from tf_grappler_py.rewrite.erase import erase_unused

_REDUCES = frozenset({"CollectiveReduce", "CollectiveReduceV2"})
_MAX_BYTES = 4 << 20  # Copying a larger tensor twice costs more than a collective of its own.


def _is_enabled(options: Options) -> bool:
    return options.rewriter.scoped_allocator_optimization in (RewriterConfig.ON, RewriterConfig.AGGRESSIVE)


@graph_pass("scoped_allocator", "scoped_allocator_optimization", _is_enabled, When.LAST)
def scoped_allocator(graph: Graph, context: Context) -> None:
    """Runs independent all-reduces of one group and type as one."""
    ops = frozenset(context.options.rewriter.scoped_allocator_opts.enable_op) or _REDUCES
    for op in sorted(ops - _REDUCES - UNARY):
        context.report.note(f"The scoped allocator cannot merge {op}: only all-reduces and element-wise unary ops.")
    ops &= _REDUCES | UNARY
    if len(graph.find(ops)) < 2:
        return
    context.shapes.run(graph)
    buckets = _buckets(graph, ops)
    disputed = _disputed_groups(buckets)
    for members in buckets:
        if len(members) > 1 and _group(members[0]) not in disputed:
            _merge(graph, members)


def _buckets(graph: Graph, ops: Collection[str]) -> list[list[Node]]:
    """Nodes that are alike, and equally many collectives deep, so that none needs another's result."""
    where = zones(graph)
    kinds = {node: _kind(node, graph, where.get(node, EVERYWHERE)) for node in graph.find(ops)}
    depths: dict[Node, int] = {}
    buckets: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.order():
        # A control edge between two that are alike only orders them, which one op needs no more.
        alike = [each for each in node.controls if each in kinds and kinds[each] == kinds.get(node)]
        others = [*(value.node for value in node.inputs), *(each for each in node.controls if each not in alike)]
        steps = [depths.get(each, 0) + (each in kinds or each.op.startswith("Collective")) for each in others]
        depths[node] = max([*steps, *(depths[each] for each in alike)], default=0)
        if node in kinds:
            buckets[kinds[node], depths[node]].append(node)
    return [sorted(members, key=lambda node: _instance(node) or 0) for members in buckets.values()]


def _kind(node: Node, graph: Graph, zone: Hashable) -> Hashable:
    """Equal for nodes that one op can stand for."""
    size = size_of(node.inputs[0].shape)
    if node.sealed or not size or size * node.inputs[0].dtype.size > _MAX_BYTES or node.attrs.get("wait_for"):
        return node
    # A session may fetch one part of a graph alone. Name scopes tell the parts apart.
    scope = node.name.rpartition("/")[0] if graph.done is None else ""
    attrs, ordering_tokens = node.attrs.changed(without=["instance_key"]), tuple(node.inputs[4:])
    return attrs.key, node.device, zone, scope, _group(node), ordering_tokens


def _group(node: Node) -> Hashable:
    """Who takes part. None for an op that is no collective."""
    if node.op == "CollectiveReduceV2":
        return tuple(value.ints() or value for value in node.inputs[1:3])
    return node.attrs.get("group_key")


def _instance(node: Node) -> Any:
    """The key that pairs a collective with those of the other devices, if it is known."""
    return (node.inputs[3].ints() or (None,))[0] if node.op == "CollectiveReduceV2" else node.attrs.get("instance_key")


def _disputed_groups(buckets: Sequence[Sequence[Node]]) -> set[Hashable]:
    """Those whose devices would not all merge the same collectives, and would then wait for each other forever."""
    plans: dict[Hashable, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for members in buckets:
        plan = repr([(_instance(node), node.inputs[0].shape) for node in members])
        plans[_group(members[0])][members[0].device].append(plan)
    plans.pop(None, None)
    return {group for group, devices in plans.items() if len({tuple(sorted(own)) for own in devices.values()}) > 1}


def _merge(graph: Graph, members: Sequence[Node]) -> None:
    first = members[0]
    pivot = [graph.anchor(first.inputs[0], members)] if graph.has_frames else []

    def constant(numbers: Any) -> Value:
        return graph.add_constant(f"{first.name}/Const", Tensor.from_array(numbers, tf.int32), pivot, first.device)

    def add(op: str, *inputs: Any, **attrs: Any) -> Node:
        values = [each if isinstance(each, Value) else constant(each) for each in inputs]
        return graph.add_op(f"{first.name}/{op}", op, *values, device=first.device, **attrs)

    shapes = [node.inputs[0].shape for node in members]
    joined = add("ConcatV2", *(add("Reshape", node.inputs[0], [-1]).output for node in members), 0).output
    inside = set(members)
    controls = [control for node in members for control in node.controls if control not in inside]
    attrs = first.attrs.changed(without=["_output_shapes"])
    merged = graph.add(f"{first.name}/merged", attrs, [joined, *first.inputs[1:]], controls, first.device)
    parts = add("SplitV", merged.output, [size_of(shape) for shape in shapes], 0, num_split=len(members)).outputs
    results = [add("Reshape", part, shape) for part, shape in zip(parts, shapes)]
    for node, result in zip(members, results):
        graph.replace_uses(node.output, result.output)
        graph.move_followers(node, [merged])
    for node, result in zip(members, results):
        graph.remove(node)
        graph.take_name(result, node)
    erase_unused(graph, [value.node for node in members for value in node.inputs[1:]])
