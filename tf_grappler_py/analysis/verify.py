"""The structure verifier."""

from __future__ import annotations

from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import ARG, DONE, FEED, RESULT
from tf_grappler_py.ir.traversal import topological_order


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
    topological_order(graph.nodes.values())


def verify_node(node: Node) -> None:
    info = node.attrs.info
    if info is None:
        raise InvalidGraphError(f"node {node.name!r} has op {node.op!r}, which is not registered")
    if missing := info.attr_types.keys() - node.attrs.keys():
        raise InvalidGraphError(f"node {node.name!r} lacks its attribute {min(missing)!r}")
    wanted = [dtype.name for dtype in info.input_dtypes(node.attrs)]
    found = [value.dtype.base_dtype.name for value in node.inputs]
    if found != wanted:
        raise InvalidGraphError(f"{node.op} node {node.name!r} takes inputs {wanted}, but has {found}")
