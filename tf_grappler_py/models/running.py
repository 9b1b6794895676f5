"""Loads a model in a Session and calls it, with a time limit and with no effect outside the process."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.errors import CannotRunError, RejectedInputsError
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.models.inputs import Arrays, candidate_inputs
from tf_grappler_py.models.references import asset_files, init_ops
from tf_grappler_py.models.signatures import Signature, decode, needed_nodes
from tf_grappler_py.models.sources import Kind, Source, first_line
from tf_grappler_py.runtime.builtin_off import switch_off_in_graph_def
from tf_grappler_py.tf_internals import config_pb2, meta_graph_lib, meta_graph_pb2, op_def_registry

TIME_LIMIT = 60.0  # Seconds for one call.
_ACTS_OUTSIDE = re.compile(
    r"Write\w+|\w*Summary\w*Writer|ImportEvent|Save|SaveV2|SaveSlices|SaveDataset\w*|MergeV2Checkpoints"
    r"|\w*DatasetToTFRecord|Snapshot\w*Dataset\w*|DistributedSave|\w*DataServiceDataset\w*|RegisterDataset\w*"
    r"|\w*SqlDataset|Debug(Identity|NanCount|NumericSummary)\w*|\w*PyFunc\w*|\w*Rpc\w*|Abort|Collective\w+|Send|Recv"
    r"|CacheDataset\w*"
)
_TENSORFLOW_ERRORS = (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError)


def session_config(builtin_grappler: bool) -> Any:
    config = config_pb2.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = not builtin_grappler
    return config


class Call(NamedTuple):
    signature: Signature
    inputs: Arrays


class LoadedModel:
    """One meta graph with its variables restored and its tables filled. What fails raises `CannotRunError`.

    `meta_graph` may be a changed copy of one of the source's. `config` is a ConfigProto, and by default has
    built-in Grappler off.
    """

    def __init__(self, source: Source, meta_graph: Any, config: Any = None, time_limit: float = TIME_LIMIT) -> None:
        self._meta_graph = meta_graph
        self._time_limit = time_limit
        self._allowed: set[tuple[str, ...]] = set()
        self.graph, self.library = decode(meta_graph)
        self._config = config or session_config(False)
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=self._config)
        try:
            self._load(source)
        except BaseException:
            self.close()
            raise

    def _load(self, source: Source) -> None:
        own = meta_graph_pb2.MetaGraphDef()
        own.CopyFrom(self._meta_graph)  # The importer writes default attributes into its argument.
        if self._config.graph_options.rewrite_options.disable_meta_optimizer:
            switch_off_in_graph_def(own.graph_def)
        try:
            with self.session.graph.as_default():
                meta_graph_lib.import_scoped_meta_graph(own)
        except _TENSORFLOW_ERRORS as error:
            raise CannotRunError(f"it does not load: {first_line(error)}") from None
        saver = own.saver_def
        if source.checkpoint and saver.restore_op_name:
            self.run([saver.restore_op_name], {saver.filename_tensor_name: source.checkpoint})
        folder = source.path / "assets" if source.kind is Kind.SAVED_MODEL else None
        assets = {tensor: str(folder / file) for tensor, file in asset_files(own).items()} if folder else {}
        if names := init_ops(own):
            self.run(names, assets)

    def __enter__(self) -> LoadedModel:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.session.close()

    def call(self, signature: Signature, inputs: Arrays, trace: Any = None) -> Arrays:
        """The outputs by key. `trace` is a RunMetadata that gets the nodes that ran."""
        values = self.run(signature.fetches, signature.by_tensor(inputs), trace)
        return {
            key: np.asarray(value, object if isinstance(value, bytes) else None)
            for key, value in zip(signature.outputs, values)
            if value is not None
        }

    def valid_inputs(self, signature: Signature, given: Arrays | None = None, seed: int = 0) -> Arrays:
        """`given`, with generated values for the other inputs that the model accepts. This calls the model."""
        errors = []
        for inputs in candidate_inputs(signature, given, seed):
            try:
                self.call(signature, inputs)
                return inputs
            except RejectedInputsError as error:
                errors.append(error)
        raise errors[0] if errors else RejectedInputsError("no values can be generated for its inputs")

    def run(self, fetches: Sequence[str], feeds: dict[str, Any], trace: Any = None) -> list[Any]:
        if (call := (*fetches, "", *feeds)) not in self._allowed:
            self._refuse_outside_effects(fetches, feeds)
            self._allowed.add(call)
        options = config_pb2.RunOptions(timeout_in_ms=int(self._time_limit * 1000))
        if trace is not None:
            options.trace_level = options.SOFTWARE_TRACE
        try:
            return self.session.run(list(fetches), feeds, options, trace)
        except (tf.errors.DeadlineExceededError, tf.errors.CancelledError):
            raise CannotRunError(f"it did not finish within {self._time_limit:g} s") from None
        except _TENSORFLOW_ERRORS as error:
            raise RejectedInputsError(first_line(error)) from None

    def node_defs(self, fetches: Iterable[str], feeds: Iterable[str]) -> Iterator[Any]:
        """The NodeDefs that a call may run, those in functions too."""
        nodes = needed_nodes(self.graph, fetches, feeds)
        yield from (self._protos[node.name] for node in nodes)
        for function in self.library.reachable(called_names(nodes)):
            yield from function.proto.node_def

    @cached_property
    def _protos(self) -> dict[str, Any]:
        return {node.name: node for node in self._meta_graph.graph_def.node}

    def _refuse_outside_effects(self, fetches: Iterable[str], feeds: Iterable[str]) -> None:
        for node in self.node_defs(fetches, feeds):
            if acts_outside(node):
                raise CannotRunError(f"node {node.name!r} of op {node.op} would act outside this process")


def acts_outside(node: Any) -> bool:
    """Whether running a NodeDef may be seen outside this process."""
    prints_to_file = node.op == "PrintV2" and b"file://" in _stream(node)
    return prints_to_file or bool(_ACTS_OUTSIDE.fullmatch(node.op) and op_def_registry.get(node.op))


def _stream(node: Any) -> bytes:
    return node.attr["output_stream"].s if "output_stream" in node.attr else b""
