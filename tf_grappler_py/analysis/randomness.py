"""Which values depend on unseeded random draws, and so differ from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

import tensorflow as tf

from tf_grappler_py.analysis.variables import FORWARDERS, bodies_run_by, first_argument
from tf_grappler_py.ir import Graph, Library, Node, Value
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import READS, WHILES

_Edge = tuple[Value | Node, Value | Node]
_UNREPEATABLE = frozenset({"NonDeterministicInts", "Timestamp"})


def draws_unseeded_numbers(node: Node) -> bool:
    attrs = node.attrs
    if "seed2" in attrs:
        return not (attrs.get("seed") or attrs["seed2"] or attrs.get("deterministic"))
    return node.op in _UNREPEATABLE


def random_values(nodes: Iterable[Node], library: Library, fed: Container[Value] = ()) -> set[Value]:
    """Those of `nodes` and of their functions, on this run or, by way of a variable, on a later one."""
    nodes = list(nodes)
    bodies = (function.body for function in library.reachable(called_names(nodes)))
    nodes += [node for body in bodies if body is not None for node in body.nodes.values()]
    stack: list[Value | Node] = [node for node in nodes if draws_unseeded_numbers(node)]
    onward: dict[Value | Node, list[Value | Node]] = defaultdict(list)
    for node in nodes if stack else ():
        for source, target in _edges(node, library):
            onward[source].append(target)
    reached = set(stack)
    while stack:
        for target in onward[stack.pop()]:
            if target not in reached and target not in fed:
                reached.add(target)
                stack.append(target)
    return {each for each in reached if isinstance(each, Value)}


def _edges(node: Node, library: Library) -> Iterator[_Edge]:
    """What influences what. A node stands for all that it makes and writes."""
    yield from ((node, value) for value in node.outputs)
    if node.op == "IdentityN":
        yield from zip(node.inputs, node.outputs)
        return
    if node.op not in READS:
        yield from ((node, value) for value in node.inputs if _is_state(value))
    if node.op in FORWARDERS and _is_state(node.inputs[0]):
        yield from ((value, node.inputs[0]) for value in node.outputs)
    groups = bodies_run_by(node, library)
    bodies = [(name, body) for name, group in groups.items() for body in group if body is not None]
    is_followed = bodies and len(bodies) == sum(map(len, groups.values()))
    yield from ((value, node) for value in node.inputs[: first_argument(node) if is_followed else None])
    for name, body in bodies:
        yield from _edges_through(node, name, body)


def _edges_through(node: Node, name: str, body: Graph) -> Iterator[_Edge]:
    for value, arg in zip(node.inputs[first_argument(node) :], body.args):
        yield value, arg.output
        if _is_state(value):
            yield arg.output, value
    results = [result.inputs[0] for result in body.results]
    if name == "cond":
        yield from ((value, node) for value in results)
    else:
        yield from zip(results, node.outputs)
    if node.op in WHILES:
        yield from zip(node.inputs, node.outputs)
        yield from zip(node.outputs, (arg.output for arg in body.args))


def _is_state(value: Value) -> bool:
    return value.dtype is not None and (value.dtype is tf.resource or value.dtype._is_ref_dtype)
