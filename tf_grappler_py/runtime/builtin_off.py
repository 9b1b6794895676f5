"""Keeps built-in Grappler away from what we run.

A call that the runtime does not inline, such as a fetched one or one of a `_noinline` function, is optimized as its own
`config_proto` says, whatever the session or the outer call says.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from tf_grappler_py.analysis.exemptions import Exemptions, is_compiled
from tf_grappler_py.ir import Graph, Library
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import CALLS
from tf_grappler_py.tf_internals import config_pb2, eager_context


@functools.lru_cache(maxsize=8)
def without_grappler(config: bytes) -> bytes:
    """A call's config replaces the context's, soft placement included, so it starts as a copy of that."""
    proto = config_pb2.ConfigProto.FromString(config)
    proto.graph_options.rewrite_options.disable_meta_optimizer = True
    return proto.SerializeToString(deterministic=True)


@contextlib.contextmanager
def builtin_grappler_off() -> Iterator[None]:
    """For the functions that this thread calls eagerly."""
    context = eager_context.context()
    before = context.function_call_options
    config = config_pb2.ConfigProto.FromString(without_grappler(before.config_proto_serialized))
    context.function_call_options = eager_context.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        context.function_call_options = before


def switch_off_in_calls(body: Graph, library: Library) -> None:
    """For the calls of a body and of the functions that it reaches, but for those that are left to XLA or tf.data."""
    functions = library.reachable(called_names(body.nodes.values()))
    if not functions:
        return
    exemptions = Exemptions(body, library)
    for graph in (body, *(each.body for each in functions if each.body and not exemptions.is_exempt(each))):
        for call in graph.find(CALLS):
            if not is_compiled(call):
                config = without_grappler(call.attrs["config_proto"].encode(errors="surrogateescape"))
                graph.set_attrs(
                    call, call.attrs.changed(config="", config_proto=config.decode(errors="surrogateescape"))
                )


def switch_off_in_node_defs(nodes: Iterable[Any]) -> None:
    for node in nodes:
        if node.op in CALLS:
            node.attr["config"].s = b""
            node.attr["config_proto"].s = without_grappler(node.attr["config_proto"].s)


def switch_off_in_graph_def(graph_def: Any) -> None:
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        switch_off_in_node_defs(nodes)
