"""When nodes run, and what to wait for in order to run just before one."""

from __future__ import annotations

from tf_grappler_py.analysis.memory import depths
from tf_grappler_py.analysis.zones import EVERYWHERE, zones
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import FRAME_OPS


class Timeline:
    """Every edge leads to a greater `depth`, so a new one that does too closes no cycle."""

    def __init__(self, graph: Graph) -> None:
        self.depth = depths(graph)
        self._zones = zones(graph)

    def always_runs(self, node: Node) -> bool:
        """Whether it runs exactly once: in no Switch/Merge loop, and on no branch."""
        return not self._zones or (node.op not in FRAME_OPS and self._zones.get(node) == EVERYWHERE)

    def trigger(self, user: Node, after: int, lead: int = 1) -> Node | None:
        """A node deeper than `after` that `user` waits for anyway, up to `lead` edges before it."""
        found = None
        for _ in range(lead):
            before = [node for node in user.predecessors() if self.depth.get(node, 0) > after]
            if not (before := list(filter(self.always_runs, before))):
                break
            found = user = max(before, key=self.depth.__getitem__)
        return found
