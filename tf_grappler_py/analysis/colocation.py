"""Which nodes have to share a device."""

from __future__ import annotations

from tf_grappler_py.ir import Graph, Node


def colocation_groups(graph: Graph) -> dict[Node, list[Node]]:
    """The whole group of each node that is in one."""
    groups: dict[str, list[str]] = {}
    for node in [node for node in graph.nodes.values() if "_class" in node.attrs]:
        for entry in node.attrs["_class"]:
            own, other = (groups.setdefault(name, [name]) for name in (node.name, entry.removeprefix("loc:@")))
            if own is not other:
                smaller, larger = sorted((own, other), key=len)
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    distinct = {id(names): names for names in groups.values()}.values()
    members = [[graph.nodes[name] for name in names if name in graph.nodes] for names in distinct]
    return {node: group for group in members for node in group}
