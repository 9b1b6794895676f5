"""The item: a graph, and everything that says how it is used."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.analysis.target import canonical_device_name
from tf_grappler_py.errors import InvalidGraphError, OptionError
from tf_grappler_py.ir import Graph, Library, Node, make_attrs
from tf_grappler_py.ir.decode import find_node, find_value, node_name
from tf_grappler_py.ir.ops import FEED, PLACEHOLDERS, VARIABLES
from tf_grappler_py.ir.traversal import fan_in

_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21


@dataclass
class Item:
    """With no `fetches`, any node may be fetched. `feeds` are tensor names, or a mapping of them to values."""

    graph_def: Any
    fetches: Sequence[str] = ()
    feeds: Sequence[str] | Mapping[str, Any] = ()
    id: str = "main graph"
    init_ops: Sequence[str] = ()
    expected_init_time: float = 0
    keep_ops: Sequence[str] = ()
    save_op: str = ""
    restore_op: str = ""
    save_restore_loc_tensor: str = ""
    queue_runners: Sequence[Any] = ()  # QueueRunnerDef protos.
    devices: set[str] = field(default_factory=set)
    allow_non_differentiable_rewrites: bool = True
    allow_pruning_stateful_and_dataset_ops: bool = True
    optimize_function_library: bool = True

    def with_graph(self, graph_def: Any) -> Item:
        return dataclasses.replace(self, graph_def=graph_def, devices=set(self.devices))

    def add_devices(self, names: Iterable[str]) -> None:
        """Add the valid names, and then report all the others in one error."""
        faults = []
        for name in names:
            try:
                self.devices.add(canonical_device_name(name))
            except OptionError as error:
                faults.append(str(error))
        if faults:
            raise OptionError("; ".join(faults))

    def infer_devices(self) -> None:
        self.add_devices(dict.fromkeys(node.device for node in self.graph_def.node))

    @property
    def checkpoint_ops(self) -> set[str]:
        return {node_name(self.save_op), node_name(self.restore_op)}

    @property
    def enqueue_ops(self) -> list[str]:
        return [name for runner in self.queue_runners for name in runner.enqueue_op_name]

    def nodes_to_preserve(self) -> set[str]:
        return {node.name for node in self._preserved(self._decode()[0])}

    def _preserved(self, graph: Graph) -> list[Node]:
        names = [*self.fetches, *self.feeds, *self.init_ops, *self.keep_ops, *self.enqueue_ops]
        names += [self.save_op, self.restore_op, self.save_restore_loc_tensor]
        names += [name for runner in self.queue_runners for name in (runner.close_op_name, runner.cancel_op_name)]
        nodes = [find_node(graph, node_name(name)) for name in names if name]
        nodes += [node for node in graph.nodes.values() if "_grappler_do_not_remove" in node.attrs]
        if not self.allow_pruning_stateful_and_dataset_ops:
            nodes += [n for n in graph if n.attrs.info is None or n.attrs.info.stateful or "Dataset" in n.op]
        return nodes

    def fan_in(self, roots: Iterable[str]) -> list[str]:
        """The names of `roots` and of all that they depend on. An ill-formed graph is an error."""
        graph, _ = self._decode()
        senders = {node.attrs["tensor_name"]: node for node in graph.find(["_Send"])}
        return [node.name for node in fan_in([find_node(graph, node_name(root)) for root in roots], senders)]

    def main_ops_fan_in(self) -> list[str]:
        return self.fan_in(self.fetches)

    def enqueue_ops_fan_in(self) -> list[str]:
        return self.fan_in(self.enqueue_ops)

    def init_ops_fan_in(self) -> list[str]:
        return self.fan_in(self.init_ops)

    def main_variables(self) -> list[str]:
        variables = {node.name for node in self.graph_def.node if node.op in VARIABLES}
        return [name for name in self.init_ops_fan_in() if name in variables]

    def _decode(self) -> tuple[Graph, Library]:
        library = Library(self.graph_def.library)
        return library.decoder.graph(self.id, self.graph_def.node), library

    def load(self) -> tuple[Graph, Inference]:
        """The graph in the IR, with what must survive pinned and its feeds hidden, and its shape inference."""
        graph, library = self._decode()
        for name in self.fetches:
            if ":" in name:
                find_value(graph, name)
        for node in self._preserved(graph) if self.fetches else graph:
            node.pinned = True
        _pin_needed_placeholders(graph)
        for name in self.feeds:
            _hide_feed(graph, name)
        graph.order()
        producer = self.graph_def.versions.producer
        return graph, Inference(library, scalars_may_be_unknown=producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK)


def _pin_needed_placeholders(graph: Graph) -> None:
    """Whoever runs the graph feeds these, named as feeds or not, and cannot feed one that is gone."""
    if unnamed := [node for node in graph.find(PLACEHOLDERS) if not node.pinned]:
        needed = fan_in(node for node in graph.nodes.values() if node.pinned)
        for node in unnamed:
            node.pinned = node in needed


def _hide_feed(graph: Graph, name: str) -> None:
    if name.startswith("^"):
        raise InvalidGraphError(f"{name!r} is a control input, which cannot be fed")
    value = find_value(graph, name)
    value.node.sealed = True
    if value.op not in PLACEHOLDERS and value.dtype is not None:
        stand_in = graph.add(f"{value.node.name}/fed", make_attrs(FEED, T=value.dtype), [value])
        graph.replace_uses(value, stand_in.output)
