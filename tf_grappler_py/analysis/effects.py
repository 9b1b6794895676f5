"""Which nodes do more than compute their outputs."""

from __future__ import annotations

from tf_grappler_py.ir import Library, Node
from tf_grappler_py.ir.ops import (
    ARG,
    CALLS,
    CASES,
    DONE,
    FEED,
    FRAME_OPS,
    IFS,
    PLACEHOLDERS,
    READS,
    RESULT,
    VARIABLES,
    WHILES,
)

_FUNCTIONAL = CALLS | IFS | CASES | WHILES
_HARMLESS = READS | PLACEHOLDERS | VARIABLES | FRAME_OPS | {ARG, RESULT, DONE, FEED, "NoOp", "FakeParam"}


def has_effect(node: Node, library: Library) -> bool:
    """Whether running the node can be seen other than through its outputs. Reading a variable cannot."""
    attrs = node.attrs
    if attrs.pure or node.op in _HARMLESS:
        return False
    if attrs.is_direct_call or node.op in _FUNCTIONAL:
        return any(function_has_effect(name, library) for name in attrs.functions)
    return attrs.info is None or not attrs.info.pure


def function_has_effect(name: str, library: Library) -> bool:
    known: dict[str, bool] = library.cache.setdefault(function_has_effect, {})
    if name not in known:
        # Callees come first, so nothing recurses. One that is still open is recursive, and counts as having one.
        functions = library.reachable([name], stop=known)
        known.update({function.name: True for function in functions})
        for function in functions:
            body = function.body
            known[function.name] = body is None or any(has_effect(node, library) for node in body.nodes.values())
    return known.setdefault(name, True)


def draws_seeded_numbers(node: Node) -> bool:
    """Whether the node's kernel holds a seeded random stream, which a second copy would start again."""
    attrs = node.attrs
    return bool(attrs.info and attrs.info.stateful and (attrs.get("seed") or attrs.get("seed2")))
