"""The structure verifier."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import ARG, DONE, FEED, RESULT


def verify(graph: Graph) -> None:
    """Raise unless nodes match their definitions, names are unique and there is no illegal cycle."""
    for name, node in graph.nodes.items():
        if node.name != name:
            raise InvalidGraphError(f"node {node.name!r} is listed as {name!r}")
        for before in node.predecessors():
            if graph.nodes.get(before.name) is not before:
                raise InvalidGraphError(f"node {name!r} depends on {before.name!r}, which is not in the graph")
        if node.op not in (ARG, RESULT, DONE, FEED):
            verify_node(node)
    graph.sort()


def verify_node(node: Node) -> None:
    info = node.attrs.info
    if info is None:
        raise InvalidGraphError(f"node {node.name!r} has op {node.op!r}, which is not registered")
    if missing := info.attr_types.keys() - node.attrs.keys():
        raise InvalidGraphError(f"node {node.name!r} lacks its attribute {min(missing)!r}")
    wanted, found = info.input_dtypes(node.attrs), [value.dtype for value in node.inputs]
    if len(found) != len(wanted) or not all(map(_can_pass, found, wanted)):
        takes, has = ([dtype and dtype.name for dtype in dtypes] for dtypes in (wanted, found))
        raise InvalidGraphError(f"{node.op} node {node.name!r} takes inputs {takes}, but has {has}")


def _can_pass(found: tf.DType | None, wanted: tf.DType) -> bool:
    """A reference may stand for its value."""
    return found is wanted or found is None or wanted in (found, found.base_dtype)
