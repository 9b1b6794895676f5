"""Common subgraph elimination."""

from __future__ import annotations

from collections.abc import Hashable

import tensorflow as tf

from tf_grappler_py.analysis.effects import function_holds, has_effect
from tf_grappler_py.ir import Graph, Library, Node
from tf_grappler_py.ir.ops import READS
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.rewrite import Context

# The order of the operands of the others shows in strings, in the sign of a zero, or in rounding.
_COMMUTATIVE = frozenset({"Add", "AddV2", "Mul", "Equal", "NotEqual", "LogicalAnd", "LogicalOr"})
_SMALL = 1024  # Elements. A larger constant is hashed whole only if a glance finds a likely twin.


def _is_enabled(options: Options) -> bool:
    toggles = options.rewriter.common_subgraph_elimination, options.rewriter.arithmetic_optimization
    return RewriterConfig.OFF not in toggles


@graph_pass("common_subgraph_elimination", enabled=_is_enabled)
def common_subgraph_elimination(graph: Graph, context: Context) -> None:
    """Merges nodes that compute the same values from the same inputs."""
    library = context.library
    impure = [node for node in graph.nodes.values() if not node.attrs.pure]
    nothing_is_written = not any(has_effect(node, library) for node in impure)
    first: dict[Hashable, Node] = {}
    for node in graph.order():
        if node.sealed or not (node.attrs.pure or _is_repeatable(node, library, nothing_is_written)):
            continue
        if node.op == "Const" and not node.output.dtype.is_numpy_compatible:
            continue
        twin = first.setdefault(_key(node), node)
        if twin is not node and node.op == "Const" and twin.attrs.key != node.attrs.key:
            twin = first.setdefault((node.attrs.key, node.device, frozenset(node.controls)), node)
        if twin is not node:
            _merge(node, twin, graph)


def _is_repeatable(node: Node, library: Library, nothing_is_written: bool) -> bool:
    """For a node that is not plainly pure. Two reads that wait for the same nodes may as well run at once."""
    if node.op in READS:
        return True
    if not node.attrs.functions or has_effect(node, library):
        return False
    if nothing_is_written:
        return True
    return not any(function_holds(_reads_state, name, library) for name in node.attrs.functions)


def _reads_state(node: Node, library: Library) -> bool:
    return node.op in READS or any(function_holds(_reads_state, name, library) for name in node.attrs.functions)


def _key(node: Node) -> Hashable:
    inputs: Hashable = tuple(node.inputs)
    if node.op in _COMMUTATIVE and node.outputs[0].dtype is not tf.string:
        inputs = frozenset(node.inputs)
    tensor = node.outputs[0].const if node.outputs else None
    what = tensor.glance if tensor and tensor.size > _SMALL else node.attrs.key
    return what, node.device, inputs, frozenset(node.controls) if node.controls else None


def _merge(node: Node, twin: Node, graph: Graph) -> None:
    for old, new in zip(node.outputs, twin.outputs):
        graph.replace_uses(old, new)
    if node.followers:
        graph.move_followers(node, [twin])
    if not (node.pinned and twin.pinned):
        graph.remove(node)
        if node.pinned:
            graph.take_name(twin, node)
