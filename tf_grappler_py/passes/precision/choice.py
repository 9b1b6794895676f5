"""Chooses the nodes that compute in 16 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator

import tensorflow as tf

from tf_grappler_py.analysis.precision_lists import Kind
from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.ir.families import REDUCTIONS
from tf_grappler_py.ir.ops import NEXT_ITERATIONS
from tf_grappler_py.passes.precision.policy import Policy

_SHAPE_READERS = frozenset({"Rank", "Shape", "Size"})
_MOMENTS = frozenset({"Identity", "Mean", "Square", "StopGradient"})
# What a cast costs, in elements: to start its kernel, and guesses for what is not known.
_KERNEL_COST, _UNKNOWN_DIM, _UNKNOWN_SIZE, _LOOP_TRIPS = 4096, 16, 1 << 16, 32

Nodes = dict[Node, None]  # An ordered set.


def choose(graph: Graph, policy: Policy, is_loop_body: bool) -> list[Node]:
    """The nodes to narrow, in the graph's order."""
    order = graph.order()
    kinds = {node: policy.kind(node) for node in order}
    allow, infer, clear, deny = (
        {node: None for node in order if kinds[node] is kind}
        for kind in (Kind.ALLOW, Kind.INFER, Kind.CLEAR, Kind.DENY)
    )
    free = infer.keys() | clear.keys()
    updates = [node for node in order if _updates_state(node)] + (graph.results if is_loop_body else [])
    # Small steps vanish when they are added in 16 bits, so an update is in float32 from its last product or sum on.
    free -= _reach(updates, lambda node: () if node.op in REDUCTIONS else _producers(node), free).keys()
    free -= _variances(order)
    free -= _reach(deny, _consumers, free).keys() & (infer.keys() | _reach(infer, _producers, clear).keys())

    between = _reach(allow, _consumers, free).keys() & _reach(allow, _producers, free).keys()
    following = {user for node in allow for user in _consumers(node)}
    narrow = allow.keys() | (infer.keys() & free & (between | following))
    narrow |= _clear_nodes([node for node in clear if node in free], narrow)
    readers = (node for node in order if node.op in _SHAPE_READERS and not node.sealed)
    narrow |= {node for node in readers if _is_narrow(node.inputs[0], narrow, policy)}
    return [node for node in order if node in narrow]


def _variances(order: list[Node]) -> set[Node]:
    """The nodes of each mean(x ** 2) - mean(x) ** 2, a difference that leaves few of its operands' digits."""
    differences = [node for node in order if node.op == "Sub" and [v.op for v in node.inputs] == ["Mean", "Square"]]
    parts = {node for node in order if node.op in _MOMENTS} if differences else set()
    return {*differences, *_reach(differences, _producers, parts)}


def _is_narrow(value: Value, narrow: Container[Node], policy: Policy) -> bool:
    if value.node not in narrow or value.dtype is not tf.float32:
        return False
    return policy.narrowed(value.node.attrs).dtypes[value.port] is policy.dtype


def _updates_state(node: Node) -> bool:
    if node.attrs.pure or node.attrs.functions:
        return False
    return node.op in NEXT_ITERATIONS or any(v.dtype is tf.resource or v.dtype._is_ref_dtype for v in node.inputs[:1])


def _floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.dtype is tf.float32]


def _producers(node: Node) -> list[Node]:
    return [value.node for value in _floats(node.inputs)]


def _consumers(node: Node) -> list[Node]:
    return [user for value in _floats(node.outputs) for user in _readers(value)]


def _readers(value: Value) -> list[Node]:
    return [user for user in value.uses if user.op not in _SHAPE_READERS]


def _reach(roots: Iterable[Node], step: Callable[[Node], Iterable[Node]], within: Container[Node]) -> Nodes:
    reached: Nodes = {}
    stack = list(roots)
    while stack:
        for node in step(stack.pop()):
            if node in within and node not in reached:
                reached[node] = None
                stack.append(node)
    return reached


def _clear_nodes(clear: list[Node], narrow: set[Node]) -> set[Node]:
    """Of those that lose nothing in 16 bits, each connected group for which that makes casting cheaper."""
    harmless: set[Node] = set()
    for node in clear:  # Its data has been rounded already.
        sources = [value.node for value in _floats(node.inputs) if value.const is None]
        if sources and all(source in narrow or source in harmless for source in sources):
            harmless.add(node)
    for node in reversed(clear):  # Its results will be rounded anyway.
        users = _consumers(node)
        if users and all(user in narrow or user in harmless for user in users):
            harmless.add(node)
    groups = _groups([node for node in clear if node in harmless])
    return {node for group in groups if _saves_casts(group, narrow) for node in group}


def _groups(nodes: list[Node]) -> Iterator[Nodes]:
    left = set(nodes)
    for first in nodes:
        if first in left:
            group = {first: None} | _reach([first], lambda node: _producers(node) + _consumers(node), left)
            left.difference_update(group)
            yield group


def _saves_casts(group: Nodes, narrow: set[Node]) -> bool:
    """A value that crosses the border is cast once, however many nodes read it. A constant costs nothing."""
    saving = 0
    for value in {value for node in group for value in _floats([*node.inputs, *node.outputs]) if value.const is None}:
        # Where a value is widely read, looking at every reader for every group would take quadratic time.
        ends = [value.node, *(_readers(value) if len(value.uses) < 64 or value.node in group else group)]
        is_cast_now = len({node in narrow for node in ends}) > 1
        is_cast_then = len({node in narrow or node in group for node in ends}) > 1
        saving += (is_cast_now - is_cast_then) * _cast_cost(value)
    return saving >= 0


def _cast_cost(value: Value) -> int:
    shape = value.shape
    size = _UNKNOWN_SIZE if shape is None else math.prod(d if isinstance(d, int) else _UNKNOWN_DIM for d in shape)
    return (_KERNEL_COST + size) * (_LOOP_TRIPS if value.op == "Enter" else 1)
