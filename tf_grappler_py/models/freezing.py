"""Decides which variables of a meta graph become constants, and strips it down to what serving needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.variables import uses_of
from tf_grappler_py.errors import GrapplerError, SourceError
from tf_grappler_py.ir import Node, Tensor
from tf_grappler_py.ir.decode import find_node, node_name
from tf_grappler_py.ir.encode import encode_graph
from tf_grappler_py.ir.ops import CALLS, READS, VARIABLES
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.models import references
from tf_grappler_py.models.checkpoints import Checkpoint
from tf_grappler_py.models.objects import Objects, signature_functions
from tf_grappler_py.models.savers import Saver
from tf_grappler_py.models.signatures import Signature, decode
from tf_grappler_py.report import Report
from tf_grappler_py.tf_internals import graph_pb2

_TRAINABLE = "trainable_variables"
_WRITES = ("Assign", "Apply", "Scatter", "CountUpTo")  # In the names of the ops that change a variable.


class NotFrozenError(GrapplerError):
    """Why a meta graph stays whole."""


@dataclass
class Frozen:
    """What is left to do to a stripped meta graph, and what it still needs of the checkpoint."""

    values: dict[str, Tensor] = field(default_factory=dict)  # By variable node, for a plain graph.
    arguments: dict[str, dict[int, Tensor]] = field(default_factory=dict)  # By signature function, for a TF2 model.
    keys: set[str] = field(default_factory=set)
    object_graph: bytes | None = None
    nbytes: int = 0


class Freezer:
    """`strip` edits the meta graph in place, unless it raises `NotFrozenError`."""

    def __init__(self, meta_graph: Any, signatures: Sequence[Signature], checkpoint: Checkpoint) -> None:
        if not signatures:
            raise NotFrozenError("the model has no signature, and a frozen model keeps only those")
        self._meta_graph = meta_graph
        self._checkpoint = checkpoint
        self._graph, self._library = graph, library = decode(meta_graph)
        self._saver = Saver(graph, library, meta_graph)
        if missing := sorted({entry.key for entry in self._saver.variables.values()} - set(checkpoint.dtypes)):
            if not checkpoint.dtypes:
                raise NotFrozenError("no checkpoint lies beside the meta graph")
            raise SourceError(f"variable {missing[0]!r} is missing from the model's checkpoint")
        names = [name for each in signatures for name in (*each.feeds, *each.fetches)]
        self._ends = [find_node(graph, node_name(name)) for name in [*names, *references.loader_nodes(meta_graph)]]
        for node in self._ends:
            node.pinned = True
        self._objects: Objects | None = None
        self._calls: list[Node] = []
        if meta_graph.object_graph_def.nodes:
            self._objects = Objects(meta_graph.object_graph_def, checkpoint.object_graph())
            functions = set(signature_functions(meta_graph.object_graph_def))
            self._calls = [node for node in graph.find(CALLS) if node.attrs["f"].name in functions]
            if {call.attrs["f"].name for call in self._calls} != functions:
                raise NotFrozenError("the model's objects and its graph have different signatures")
        self._needed = fan_in(self._ends)

    def strip(self, budget: int, report: Report) -> Frozen:
        """`budget` is how many bytes of weights the graph can take."""
        variables, checkpoint = self._saver.variables, self._checkpoint
        fitting = self._within(budget, self._freezable(), report)
        held = self._objects.held_keys() if self._objects else set()
        self._needed |= fan_in(node for node in variables if variables[node].key in held)
        chosen = self._apart_from_initializers([node for node in fitting if variables[node].key not in held])
        live = [node for node in variables if node in self._needed and node not in chosen]
        values = {node: checkpoint.read(*variables[node]) for node in chosen}
        report.frozen += [node.attrs.get("shared_name") or node.name for node in chosen]
        if live:
            names = ", ".join(node.name for node in live[:3]) + ", ..." * (len(live) > 3)
            report.note(f"{len(live)} of the variables in use could not be frozen and stay live: {names}")
        frozen = Frozen(nbytes=sum(tensor.nbytes for tensor in values.values()))
        live_keys = {variables[node].key for node in live}
        if self._objects:
            frozen.arguments = {call.attrs["f"].name: self._detach(call, values) for call in self._calls}
            for function, arguments in frozen.arguments.items():
                self._objects.unbind(function, arguments)
            frozen.object_graph = self._objects.keep_for_serving(live_keys)
            report.note("The frozen model keeps its signatures, and not its other methods.")
        else:
            frozen.values = {node.name: tensor for node, tensor in values.items()}
        gone = variables.keys() - set(live)
        self._saver.forget([node for node in variables if node in gone], self._needed, frozen.object_graph)
        has_state = bool(self._saver.keys or self._objects or not variables)
        if has_state:
            frozen.keys = set(checkpoint.dtypes) - ({variables[node].key for node in gone} - live_keys)
        else:
            self._meta_graph.ClearField("saver_def")
        self._write_back(self._saver.roots if has_state else [], chosen)
        return frozen

    def _freezable(self) -> list[Node]:
        """The variables that all signatures only read."""
        variables = self._saver.variables
        trainable = {node_name(v.variable_name) for v in references.variable_defs(self._meta_graph, _TRAINABLE)}
        trainable_keys = self._objects.trainable_keys() if self._objects else set()
        loading = {find_node(self._graph, node_name(name)) for name in references.init_ops(self._meta_graph)}
        only_loading = fan_in(loading).keys() - fan_in(set(self._ends) - loading).keys()
        ends = set(self._ends)
        handles = Counter(_shared_name(node) for node in self._needed if node.op in VARIABLES)
        found = []
        for node in [node for node in variables if node in self._needed]:
            others = self._other_users(node)
            writers = [user for user in others if user not in only_loading and any(w in user.op for w in _WRITES)]
            if writers and (node.name in trainable or variables[node].key in trainable_keys):
                raise NotFrozenError(f"a signature writes the trainable variable {node.name!r}, so it trains")
            is_plain = self._checkpoint.dtypes[variables[node].key] is not tf.variant and node not in ends
            is_plain &= handles[_shared_name(node)] == 1
            if is_plain and not others and (not self._objects or self._is_only_captured(node)):
                found.append(node)
        return found

    def _other_users(self, variable: Node) -> list[Node]:
        """The nodes that serving runs and that do more with a variable than read it."""
        if variable.op == "VarHandleOp":
            users = [user for user in uses_of(variable.output, self._library) if user.op not in READS]
        else:
            users = [user for user, places in variable.output.uses.items() if _takes_reference(user, places)]
        return [user for user in users if user in self._needed or self._graph.nodes.get(user.name) is not user]

    def _is_only_captured(self, variable: Node) -> bool:
        return all(user in self._calls for user in variable.consumers() if user in self._needed)

    def _within(self, budget: int, candidates: list[Node], report: Report) -> list[Node]:
        """The smallest variables come first, as they are the ones that fold."""
        keys = {node: self._saver.variables[node].key for node in candidates}
        sizes = {key: self._checkpoint.nbytes(key) for key in keys.values()}
        taken = set()
        for key in sorted(sizes, key=sizes.__getitem__):
            budget -= sizes[key]
            if budget >= 0:
                taken.add(key)
        if left := sum(sizes[key] for key in sizes.keys() - taken):
            report.note(f"{left:,} bytes of weights stay in the checkpoint, as a graph cannot pass 2 GB.")
        return [node for node in candidates if keys[node] in taken]

    def _apart_from_initializers(self, chosen: list[Node]) -> dict[Node, None]:
        """A loader that rebuilds a live variable needs its initializer, so what that uses stays live too."""
        nodes = self._graph.nodes
        keys = sorted(key for key in self._meta_graph.collection_def if key.endswith("variables"))
        entries = [entry for key in keys for entry in references.entries(self._meta_graph, key) if entry]
        left = dict.fromkeys(chosen)
        while due := [
            entry for entry in entries if nodes.get(entry[0]) in self._needed and nodes[entry[0]] not in left
        ]:
            started = {entry[0] for entry in due}
            entries = [entry for entry in entries if entry[0] not in started]
            used = fan_in(nodes[name] for entry in due for name in entry if name in nodes)
            self._needed |= used
            left = {node: None for node in left if node not in used}
        return left

    def _detach(self, call: Node, values: dict[Node, Tensor]) -> dict[int, Tensor]:
        """Stop passing weights to a signature's function, and return them by their places from the end."""
        assert self._objects
        places = dict(enumerate(call.inputs, -len(call.inputs)))
        taken = {place: values[value.node] for place, value in places.items() if value.node in values}
        for place in self._objects.captured_constants(call.attrs["f"].name):
            if (constant := places[place].const) is not None:
                taken[place] = constant
        inputs = [value for place, value in places.items() if place not in taken]
        self._graph.set_inputs(call, inputs)
        types = tuple(value.dtype for value in inputs)
        self._graph.set_attrs(call, call.attrs.changed(without=["_read_only_resource_inputs"], Tin=types))
        return taken

    def _write_back(self, saver: Iterable[Node], chosen: Collection[Node]) -> None:
        graph, meta_graph = self._graph, self._meta_graph
        roots = [*self._ends, *saver]
        if self._objects:
            constants = [node.constant.operation for node in meta_graph.object_graph_def.nodes]
            roots += [find_node(graph, name) for name in constants if name]
        else:
            roots += self._needed
        kept = fan_in(roots)
        for node in [node for node in graph if node not in kept]:
            graph.remove(node)
        stripped = graph_pb2.GraphDef()
        encode_graph(graph, stripped.node)
        meta_graph.graph_def.ClearField("node")
        meta_graph.graph_def.node.extend(stripped.node)
        references.keep_serving_collections(meta_graph, graph.nodes.keys() - {node.name for node in chosen})


def _shared_name(variable: Node) -> tuple[str, str]:
    """Nodes that agree in this stand for one variable."""
    return variable.attrs["container"], variable.attrs["shared_name"] or variable.name


def _takes_reference(user: Node, places: Iterable[int]) -> bool:
    if user.attrs.info is None:
        return True
    dtypes = user.attrs.info.input_dtypes(user.attrs)
    return any(dtypes[place] != dtypes[place].base_dtype for place in places)
