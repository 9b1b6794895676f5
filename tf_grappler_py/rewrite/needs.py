"""Which fetches make each node run. A session may ask for any one alone, and has to get its errors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable

from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.traversal import roots_served

_MAX_FETCHES = 1024  # This bounds the bit sets. With more, nothing is taken for granted.


class Needs:
    """Worked out when first asked. It stays true while rules edit the graph, as each keeps what may fail."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._served: dict[Node, int] = {}

    @functools.cached_property
    def has_one_entry(self) -> bool:
        if self._graph.done is not None:
            return True
        fetches = [node for node in self._graph.nodes.values() if node.pinned and (node.inputs or node.controls)]
        if 1 < len(fetches) <= _MAX_FETCHES:
            self._served = roots_served(self._graph.order(), fetches)
        return len(fetches) <= 1

    def still_runs(self, node: Node, old: Collection[Node], bypassed: Collection[Node]) -> bool:
        """Whether `node` runs whenever any of `old` would have, though `bypassed` no longer read it."""
        others = (user for user in node.consumers() if user not in bypassed)
        if self.has_one_entry:
            return any(others)
        missing = self._fetches_of(old)
        for user in others:
            missing &= ~self._served.get(user, 0)
            if not missing:
                return True
        return False

    def inherit(self, new: Iterable[Node], old: Collection[Node]) -> None:
        if self._served and len(old) == 1 and (fetches := self._fetches_of(old)) >= 0:
            self._served.update(dict.fromkeys(new, fetches))

    def _fetches_of(self, nodes: Iterable[Node]) -> int:
        return functools.reduce(operator.or_, [self._served.get(node, -1) for node in nodes])
