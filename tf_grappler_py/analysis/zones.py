"""When the nodes of a Switch/Merge graph run: in which loops, and on which branches."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.ir.ops import ENTERS, EXITS, MERGES, SWITCHES


class Zone(NamedTuple):
    """Nodes of one zone run equally often."""

    loops: tuple[str, ...] = ()  # Outermost first.
    branches: frozenset[tuple[int, Value, int]] = frozenset()  # Depth in loops, predicate and side.


EVERYWHERE = Zone()


def zones(graph: Graph) -> dict[Node, Zone]:
    """That of each node's outputs. A graph without frames has none to list."""
    found: dict[Node, Zone] = {}
    for node in graph.order() if graph.has_frames else ():
        before = [_of_value(value, found[value.node]) for value in node.inputs if value.node in found]
        if node.op in MERGES and before:
            before = [before[0]._replace(branches=frozenset.intersection(*(each.branches for each in before)))]
        zone = functools.reduce(_both, [*before, *(found[control] for control in node.controls)], EVERYWHERE)
        if node.op in ENTERS:
            zone = zone._replace(loops=(*zone.loops, node.attrs["frame_name"]))
        elif node.op in EXITS:
            zone = Zone(zone.loops[:-1], frozenset(each for each in zone.branches if each[0] < len(zone.loops)))
        found[node] = zone
    return found


def _of_value(value: Value, zone: Zone) -> Zone:
    if value.op not in SWITCHES:
        return zone
    return zone._replace(branches=zone.branches | {(len(zone.loops), value.node.inputs[1], value.port)})


def _both(a: Zone, b: Zone) -> Zone:
    return b if a is EVERYWHERE or a == b else Zone(max(a.loops, b.loops, key=len), a.branches | b.branches)
