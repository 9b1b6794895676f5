"""A SavedModel or a graph with its inputs, as the subject of a comparison."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.effects import has_effect
from tf_grappler_py.analysis.randomness import random_values
from tf_grappler_py.comparison.subject import CalledGraph, Entrant, Runner, Subject
from tf_grappler_py.errors import CannotRunError, OptionError, SourceError, suggestion
from tf_grappler_py.ir import Value
from tf_grappler_py.ir.decode import find_value
from tf_grappler_py.ir.ops import CALLS, PLACEHOLDERS, VARIABLES
from tf_grappler_py.models.inputs import assign_inputs, read_inputs
from tf_grappler_py.models.pinning import pin_shapes
from tf_grappler_py.models.probing import traced_back
from tf_grappler_py.models.rewriting import Rewritten, rewrite_model
from tf_grappler_py.models.running import LoadedModel, session_config
from tf_grappler_py.models.signatures import Signature, needed_nodes, signatures_of
from tf_grappler_py.models.sources import Kind, Source
from tf_grappler_py.options import Options
from tf_grappler_py.tf_internals import config_pb2
from tf_grappler_py.ties import Probe

_NEVER_COMPILED = CALLS | PLACEHOLDERS | VARIABLES


class ModelSubject(Subject):
    entrants = tuple(Entrant)

    def __init__(
        self,
        source: Source,
        args: Sequence[Any],
        options: Options,
        time_limit: float,
        inputs: Any = None,
        fetches: Sequence[str] = (),
        feeds: Sequence[str] = (),
        shapes: Mapping[str, Any] | None = None,
        signature: str | None = None,
    ) -> None:
        self.name, self.options = str(source.path), options
        self._source, self._original, self._time_limit = source, source.serving_graph, time_limit
        self._latest: tuple[Options, Rewritten] | None = None
        self._request = shapes or {}, fetches, feeds
        signatures = signatures_of(source, self._original, fetches, feeds)
        if shapes:
            pinned = copy.deepcopy(self._original)
            pin_shapes(pinned, signatures, shapes)
            signatures = signatures_of(source, pinned, fetches, feeds)
        self._signature = _chosen(signatures, signature)
        given = read_inputs(_by_name(args, self._signature) if args else inputs)
        given = assign_inputs(given, [self._signature, *signatures])[0]
        with self._load(source, self._original) as model:
            self._inputs = model.valid_inputs(self._signature, given)
        self._feeds = {self._signature.inputs[key].name: value for key, value in self._inputs.items()}
        self._graph, self._library = model.graph, model.library
        self._nodes = needed_nodes(self._graph, self._signature.fetches, self._feeds)
        self.is_stateful = any(has_effect(node, self._library) for node in self._nodes)

        notes = self.notes = []
        if generated := [f"{key} {list(np.shape(value))}" for key, value in self._inputs.items() if key not in given]:
            notes.append(f"Inputs were generated: {', '.join(generated)}.")
        if others := [each.name for each in signatures if each is not self._signature]:
            notes.append(f"This is signature {self._signature.name}. Not compared: {', '.join(others)}.")
        if source.kind is not Kind.SAVED_MODEL and not fetches:
            notes.append(f"The outputs are {', '.join(self._signature.outputs)}.")

    def _load(self, source: Source, meta_graph: Any, builtin_grappler: bool = False) -> LoadedModel:
        return LoadedModel(source, meta_graph, session_config(builtin_grappler), self._time_limit)

    def runner(self, entrant: Entrant, options: Options) -> Runner:
        source, meta_graph, report = self._source, self._original, None
        if entrant in (Entrant.OURS, Entrant.BOTH):
            rewritten = self._rewritten(options)
            source, meta_graph, report = rewritten.source, rewritten.source.serving_graph, rewritten.report
        elif entrant is Entrant.XLA:
            meta_graph = _marked_for_xla(meta_graph)
        try:
            model = self._load(source, meta_graph, builtin_grappler=entrant in (Entrant.BUILTIN, Entrant.BOTH))
        except CannotRunError as error:
            return Runner.failing(error, report)
        ports = self._signature.inputs
        feeds = {ports[key].name: tf.TensorSpec(np.shape(x), ports[key].dtype) for key, x in self._inputs.items()}
        return Runner(
            call=lambda: model.call(self._signature, self._inputs),
            graph=lambda: CalledGraph(meta_graph.graph_def, self._signature.fetches, feeds),
            report=lambda: report,
            check=lambda: self._check_compiled(model) if entrant is Entrant.XLA else None,
            close=model.close,
        )

    def _rewritten(self, options: Options) -> Rewritten:
        """Two entrants run the same optimized model."""
        if self._latest is None or self._latest[0] is not options:
            self._latest = options, rewrite_model(self._source, options, *self._request)
        return self._latest[1]

    def _check_compiled(self, model: LoadedModel) -> None:
        trace = config_pb2.RunMetadata()
        model.call(self._signature, self._inputs, trace)
        labels = (node.timeline_label for device in trace.step_stats.dev_stats for node in device.node_stats)
        if not any("= _XlaRun(" in label or "= XlaLaunch(" in label for label in labels):
            raise CannotRunError("XLA compiles no part of this graph")

    def unrepeatable(self, outputs: Sequence[str]) -> set[str]:
        fed = {find_value(self._graph, name) for name in self._feeds}
        random = random_values(self._nodes, self._library, fed)
        return {key for key in outputs if find_value(self._graph, self._signature.outputs[key].name) in random}

    def traced_back(self, outputs: Sequence[str], name: str, calls: int) -> tuple[Value, Probe]:
        load = functools.partial(self._load, self._source)
        return traced_back(self._original, load, self._signature, self._inputs, name, calls)


def _chosen(signatures: Sequence[Signature], name: str | None) -> Signature:
    by_name = {each.name: each for each in signatures}
    if not signatures:
        raise SourceError("the model has no signature to call")
    if name is not None and name not in by_name:
        raise OptionError(f"the model has no signature named {name!r}.{suggestion(name, by_name)}")
    return signatures[0] if name is None else by_name[name]


def _by_name(args: Sequence[Any], signature: Signature) -> Mapping[str, Any]:
    """Positional arguments are one mapping, or the value of a lone input."""
    required = [key for key, port in signature.inputs.items() if not port.has_default]
    if len(args) == 1 and isinstance(args[0], Mapping):
        return args[0]
    if len(args) == len(required) == 1:
        return {required[0]: args[0].numpy() if isinstance(args[0], tf.Tensor) else args[0]}
    raise OptionError(f"give the inputs by name, as inputs={{NAME: array}}: the model takes {', '.join(required)}")


def _marked_for_xla(meta_graph: Any) -> Any:
    """As under `tf.xla.experimental.jit_scope`. Automatic clustering on a CPU would need a process-wide flag."""
    marked = copy.deepcopy(meta_graph)
    functions = marked.graph_def.library.function
    skipped = _NEVER_COMPILED | {function.signature.name for function in functions}
    for nodes in (marked.graph_def.node, *(function.node_def for function in functions)):
        for node in nodes:
            if node.op not in skipped:
                node.attr["_XlaCompile"].b, node.attr["_XlaScope"].s = True, b"compare"
    return marked
