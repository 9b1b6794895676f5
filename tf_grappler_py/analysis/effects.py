"""Which nodes do more than compute their outputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import tensorflow as tf

from tf_grappler_py.ir import Graph, Library, Node, Value
from tf_grappler_py.ir.ops import (
    ARG,
    CALLS,
    CASES,
    DONE,
    ENTERS,
    FEED,
    FRAME_OPS,
    IFS,
    PLACEHOLDERS,
    READS,
    RESULT,
    SWITCHES,
    VARIABLES,
    WHILES,
)

_FUNCTIONAL = CALLS | IFS | CASES | WHILES
_HARMLESS = READS | PLACEHOLDERS | VARIABLES | FRAME_OPS | {ARG, RESULT, DONE, FEED, "NoOp", "FakeParam"}
_PASS_HANDLES_ON = ENTERS | SWITCHES | {"Identity"}


def has_effect(node: Node, library: Library) -> bool:
    """Whether running the node can be seen other than through its outputs. Reading a variable cannot."""
    attrs = node.attrs
    if attrs.pure or node.op in _HARMLESS:
        return False
    if attrs.is_direct_call or node.op in _FUNCTIONAL:
        return any(function_has_effect(name, library) for name in attrs.functions)
    if attrs.info is None or not attrs.info.pure:
        return True
    names = [*attrs.functions, *(library.gradients[name] for name in attrs.functions if name in library.gradients)]
    return any(function_has_effect(name, library) for name in names)


def function_has_effect(name: str, library: Library) -> bool:
    return function_holds(has_effect, name, library)


def function_holds(test: Callable[[Node, Library], bool], name: str, library: Library, unsure: bool = True) -> bool:
    """Whether a function has a node that passes `test`, which asks this in turn about a node's callees.

    `unsure` is the answer for a function that cannot be read, and for a recursive call.
    """
    known: dict[str, bool] = library.cache.setdefault(test, {})
    if name not in known:
        # Callees come first, so nothing recurses.
        functions = library.reachable([name], stop=known)
        known.update({function.name: unsure for function in functions})
        for function in functions:
            body = function.body
            known[function.name] = unsure if body is None else any(test(n, library) for n in body.nodes.values())
    return known.setdefault(name, unsure)


def orders_effects(node: Node, graph: Graph, library: Library) -> bool:
    """Whether a data edge from the node may be all that makes it run, or puts it before a write.

    A function runs all its effects anyway, and mostly states their order. A main graph runs what a fetch needs.
    """
    if node.op in READS:
        is_stated = graph.done is not None and any(follower is not graph.done for follower in node.followers)
        return not is_stated and is_written(node.inputs[0], graph, library)
    return graph.done is None and has_effect(node, library)


def is_written(handle: Value, graph: Graph, library: Library) -> bool:
    """Whether the graph, as it was when first asked, may write the resource."""
    known = library.cache.setdefault(is_written, WeakKeyDictionary())
    if graph not in known:
        writers = [node for node in graph.nodes.values() if not node.attrs.pure and has_effect(node, library)]
        known[graph] = {_resource(value) for node in writers for value in node.inputs if value.dtype is tf.resource}
    written, resource = known[graph], _resource(handle)
    return resource in written or (bool(written) and (resource is None or None in written))


def _resource(handle: Value) -> Hashable:
    """What tells a resource from others. None if it may be any."""
    while handle.op in _PASS_HANDLES_ON:
        handle = handle.node.inputs[0]
    if handle.op == "VarHandleOp":
        return handle.node.attrs["shared_name"] or handle.node.name
    return handle.node.attrs.get("unique_id", handle.name) if handle.op == ARG else None


def runs_seeded_kernel(node: Node, library: Library) -> bool:
    """Whether the node, or a function that it runs, draws seeded numbers."""
    if node.attrs.functions:
        return any(function_holds(runs_seeded_kernel, name, library, unsure=False) for name in node.attrs.functions)
    return draws_seeded_numbers(node)


def draws_seeded_numbers(node: Node) -> bool:
    """Whether the node's kernel holds a seeded random stream, which a second copy would start again."""
    attrs = node.attrs
    return bool(attrs.info and attrs.info.stateful and (attrs.get("seed") or attrs.get("seed2")))
