"""A graph with its inputs and options, and how to run it with built-in Grappler off."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import c_api_util

from tests.rules.programs import as_written
from tf_grappler_py import Item, optimize_graph_def
from tf_grappler_py.options import RewriterConfig

_VERIFIED = RewriterConfig(min_graph_nodes=-1, post_optimization_verifier_config={"structure_verifier": "ON"})


@dataclasses.dataclass(frozen=True)
class Trial:
    graph_def: Any
    fetches: list  # Tensors, and operations to run for their effects.
    rounds: list  # For each run, the value of each feed by name.
    init_ops: list
    options: dict
    keeps_errors: bool  # All that it computes is on the way to a result, so no error may be lost.
    keeps_gradients: bool = False
    runs_alone: str | None = None  # A fetch that is also run without the others.

    def changed(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def feeds(self):
        return list(self.rounds[0])

    def item(self):
        allowed = not self.keeps_gradients
        return Item(
            self.graph_def, self.fetches, self.feeds, init_ops=self.init_ops, allow_non_differentiable_rewrites=allowed
        )

    def optimize(self):
        return optimize_graph_def(self.item(), config=_VERIFIED, **self.options)

    def runs(self):
        """The fetches and the feeds of each run."""
        alone = [([self.runs_alone], feeds) for feeds in self.rounds] if self.runs_alone in self.fetches else []
        return [(self.fetches, feeds) for feeds in self.rounds] + alone

    def execute(self, graph_def, runs, patience_ms=0):
        """For each run, the values of the fetched tensors or the error. Raises ValueError for an invalid graph."""
        with self.running(graph_def, patience_ms) as run:
            return [run(*each) for each in runs]

    @contextlib.contextmanager
    def running(self, graph_def, patience_ms=0):
        """It goes straight to the C API, as the Python around that would take most of the tester's time."""
        graph = tf.Graph()
        found = _import(graph, as_written(graph_def), [*self.fetches, *self.feeds, *self.init_ops])

        def run(fetches, feeds):
            tensors, targets = ([found[name] for name in fetches if (":" in name) == side] for side in (True, False))
            fed = {found[name]: np.asarray(value, order="C") for name, value in feeds.items()}
            try:
                if self.init_ops:
                    session._call_tf_sessionrun(None, {}, [], [found[name] for name in self.init_ops], None)
                values = session._call_tf_sessionrun(None, fed, tensors, targets, None)
            except tf.errors.DeadlineExceededError:
                raise ValueError("a loop goes on for too long") from None
            except tf.errors.OpError as error:
                return error
            return [np.asarray(value, object if type(value) is bytes else None) for value in values]

        config = _session_config(self.graph_def)
        config.operation_timeout_in_ms = patience_ms
        with contextlib.closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
            yield run


def _import(graph, graph_def, names):
    """Returns the C API's tensor or operation for each of `names`."""
    scoped = c_api_util.ScopedTFImportGraphDefOptions()
    tensors, operations = ([name for name in names if (":" in name) == side] for side in (True, False))
    for node, port in (name.split(":") for name in tensors):
        c_api.TF_ImportGraphDefOptionsAddReturnOutput(scoped.options, node, int(port))
    for name in dict.fromkeys(operations):
        c_api.TF_ImportGraphDefOptionsAddReturnOperation(scoped.options, name)
    with graph._c_graph.get() as c_graph, c_api_util.tf_buffer(graph_def.SerializeToString()) as buffer:
        try:
            imported = c_api.TF_GraphImportGraphDefWithResults(c_graph, buffer, scoped.options)
        except tf.errors.OpError as error:
            raise ValueError(error.message) from None
    held = c_api_util.ScopedTFImportGraphDefResults(imported)
    found = dict(zip(tensors, c_api.TF_ImportGraphDefResultsReturnOutputs(held.results)))
    return found | dict(zip(dict.fromkeys(operations), c_api.TF_ImportGraphDefResultsReturnOperations(held.results)))


def _session_config(graph_def):
    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        device_count={"CPU": 2 if any(node.device for node in graph_def.node) else 1, "GPU": 0},
        inter_op_parallelism_threads=1,
        intra_op_parallelism_threads=1,
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config
