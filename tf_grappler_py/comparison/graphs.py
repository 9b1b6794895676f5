"""The size of the graph that a contender runs."""

from __future__ import annotations

import time
from collections import Counter
from typing import NamedTuple

from tf_grappler_py.analysis.memory import estimated_peak_bytes
from tf_grappler_py.analysis.target import local_devices
from tf_grappler_py.comparison.subject import CalledGraph
from tf_grappler_py.ir import StaticShape
from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.item import Item
from tf_grappler_py.models.running import session_config
from tf_grappler_py.models.signatures import needed_nodes
from tf_grappler_py.tf_internals import meta_graph_pb2, tf_optimizer


class Size(NamedTuple):
    ops: dict[str, int]  # Those that a call may run, with the ops of each function counted once.
    peak_bytes: int | None


def measure(called: CalledGraph) -> Size:
    graph, shapes = Item(called.graph_def, called.fetches).load()
    for name, spec in called.feeds.items():
        if (node := graph.nodes.get(node_name(name))) and node.op == "Placeholder":
            graph.set_attrs(node, node.attrs.changed(without=["_output_shapes"], shape=StaticShape(tuple(spec.shape))))
    nodes = list(needed_nodes(graph, called.fetches))
    needed = set(nodes)
    for node in reversed(list(graph.order())):
        if node not in needed:
            graph.remove(node)
    ops = Counter(node.op for node in nodes)
    for function in shapes.library.reachable(called_names(nodes)):
        ops.update(node.op for node in function.proto.node_def)
    peak = estimated_peak_bytes(graph, shapes)
    return Size(dict(ops.most_common()), peak if peak >= 0 else None)


def through_builtin_grappler(called: CalledGraph) -> tuple[CalledGraph, float]:
    """What it makes of the graph, and how long that takes. In a call, both are hidden inside the runtime."""
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=called.graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(called.fetches)
    for name, spec in called.feeds.items():
        fed = meta_graph.signature_def["call"].inputs[name]
        fed.name, fed.dtype = name, spec.dtype.as_datatype_enum
    devices = local_devices()
    if len(devices) == 1:  # The runtime places a graph first, and only placed ops are fused.
        functions = meta_graph.graph_def.library.function
        for nodes in (meta_graph.graph_def.node, *(function.node_def for function in functions)):
            for node in nodes:
                node.device = devices[0].name
    start = time.perf_counter()
    optimized = tf_optimizer.OptimizeGraph(session_config(True), meta_graph, verbose=False)
    return called._replace(graph_def=optimized), time.perf_counter() - start
