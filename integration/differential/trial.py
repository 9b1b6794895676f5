"""A graph with its inputs and options, and how to run it with built-in Grappler off."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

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

    def execute(self, graph_def, runs):
        """For each run, the values of the fetched tensors or the error. Raises ValueError for an invalid graph."""
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        with contextlib.closing(tf.compat.v1.Session(graph=graph, config=_as_written(self.graph_def))) as session:
            return [self._run(session, *run) for run in runs]

    def _run(self, session, fetches, feeds):
        try:
            if self.init_ops:
                session.run(self.init_ops)
            return [np.asarray(value) for value in session.run(fetches, feeds) if value is not None]
        except tf.errors.OpError as error:
            return error


def _as_written(graph_def):
    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        device_count={"CPU": 2 if any(node.device for node in graph_def.node) else 1, "GPU": 0},
        inter_op_parallelism_threads=1,
        intra_op_parallelism_threads=1,
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config
