"""Walks over nodes. None of them recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.ir.node import Node
from tf_grappler_py.ir.ops import MERGES, NEXT_ITERATIONS

_UNSEEN, _OPEN = -1, -2


def topological_order(nodes: Collection[Node]) -> list[Node]:
    """Sort all the nodes of a graph, keeping their order where it is valid, and number their positions."""
    for node in nodes:
        node.position = _UNSEEN
    order: list[Node] = []
    for node in nodes:
        if node.position != _UNSEEN:
            continue
        for value in node.inputs:
            if value.node.position < 0:
                break
        else:
            if not node.controls:
                node.position = len(order)
                order.append(node)
                continue
        _append_with_fan_in(node, order)
    return order


def _append_with_fan_in(root: Node, order: list[Node]) -> None:
    stack = [root]
    while stack:
        node = stack[-1]
        if node.position == _UNSEEN:
            node.position = _OPEN
            for before in reversed(node.predecessors()):
                if before.position >= 0 or (before.op in NEXT_ITERATIONS and node.op in MERGES):
                    continue
                if before.position == _OPEN:
                    raise InvalidGraphError(f"node {before.name!r} is part of a cycle that is not a loop")
                stack.append(before)
        elif stack.pop().position == _OPEN:
            node.position = len(order)
            order.append(node)


def fan_in(roots: Iterable[Node], senders: dict[str, Node] | None = None) -> dict[Node, None]:
    """The roots and all that they depend on. `senders` leads on from a `_Recv` by its tensor name."""
    reached = dict.fromkeys(roots)
    stack = list(reached)
    while stack:
        node = stack.pop()
        for value in node.inputs:
            before = value.node
            if before not in reached:
                reached[before] = None
                stack.append(before)
        others: Iterable[Node] = node.controls
        if senders and node.op == "_Recv" and node.attrs["tensor_name"] in senders:
            others = [*others, senders[node.attrs["tensor_name"]]]
        for before in others:
            if before not in reached:
                reached[before] = None
                stack.append(before)
    return reached


def roots_served(order: Sequence[Node], roots: Sequence[Node]) -> dict[Node, int]:
    """For each node, a bit for each of `roots` that depends on it. Back edges are not followed."""
    served = dict.fromkeys(order, 0) | {root: 1 << index for index, root in enumerate(roots)}
    for node in reversed(order):
        bits = served[node]
        for value in node.inputs:
            served[value.node] |= bits
        for control in node.controls:
            served[control] |= bits
    return served


def depends_on(nodes: Iterable[Node], targets: Collection[Node]) -> bool:
    """Whether any of `nodes` is one of `targets` or comes after one. It relies on the nodes' positions."""
    floor = min(target.position for target in targets)
    seen = set(nodes)
    stack = list(seen)
    while stack:
        node = stack.pop()
        if node in targets:
            return True
        for before in node.predecessors():
            if before.position >= floor and before not in seen and before.op not in NEXT_ITERATIONS:
                seen.add(before)
                stack.append(before)
    return False
