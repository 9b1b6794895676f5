"""The entry points for GraphDefs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import tensorflow as tf

from tf_grappler_py.analysis.target import Target
from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.ir.export import to_graph_def
from tf_grappler_py.item import Item
from tf_grappler_py.options import Options
from tf_grappler_py.pipeline import Optimizer, paused_collector
from tf_grappler_py.report import Report
from tf_grappler_py.tf_internals import graph_pb2


class Result(NamedTuple):
    graph_def: Any
    report: Report


def optimize_graph_def(graph: Any, fetches: Any = (), feeds: Any = (), **options: Any) -> Result:
    """Optimize a GraphDef, a `tf.Graph` or an `Item`, and leave it unchanged.

    `fetches` and `feeds` are tensors, operations or their names. With no fetches, every node is kept.
    """
    parsed = Options.parse(options)
    item = as_item(graph, fetches, feeds)
    devices = parsed.devices if parsed.devices is not None else sorted(item.devices) or None
    target = Target.of(devices, portable=parsed.portable is not False)
    with paused_collector():
        main, shapes = item.load()
        optimizer = Optimizer(parsed, target, shapes)
        optimizer.run(main, item=item, keeps_gradients=not item.allow_non_differentiable_rewrites)
        for needs_more_than_a_graph in ("freeze", "tune"):
            optimizer.report.hints.pop(needs_more_than_a_graph, None)
        if parsed.freeze:
            optimizer.report.note("Nothing was frozen: a GraphDef does not hold the values of its variables.")
        if parsed.tune:
            optimizer.report.note("Nothing was tuned: a GraphDef comes with no inputs to time it on.")
        return Result(to_graph_def(main, shapes.library, item.graph_def), optimizer.report)


def as_item(graph: Any, fetches: Any = (), feeds: Any = ()) -> Item:
    if isinstance(graph, Item):
        if _names(fetches) or _names(feeds):
            raise InvalidGraphError("an Item has its own fetches and feeds, so give none beside it")
        return graph
    if isinstance(graph, tf.Graph):
        graph = graph.as_graph_def()
    if not isinstance(graph, graph_pb2.GraphDef):
        raise InvalidGraphError(f"expected a GraphDef, a tf.Graph or an Item, not {type(graph).__name__}")
    fed = dict(zip(_names(list(feeds)), feeds.values())) if isinstance(feeds, Mapping) else _names(feeds)
    return Item(graph, _names(fetches), fed)


def _names(given: Any) -> list[str]:
    """From one name, tensor or operation, or from any nest of them, as a session takes."""
    if isinstance(given, Set):
        return sorted(_names(list(given)))
    several = tf.nest.flatten(list(given) if isinstance(given, Iterator) else given)
    return [_name(each) for each in several if each is not None]


def _name(given: Any) -> str:
    name = getattr(given, "name", given)
    if not isinstance(name, str):
        raise InvalidGraphError(f"a fetch or feed must be a tensor, an operation or a name, not {given!r}")
    return name
