"""Graphs built op by op, to be optimized and run with built-in Grappler off."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tests.rules.programs import as_written
from tf_grappler_py import Item, optimize_graph_def
from tf_grappler_py.ir.library import Library
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.options import RewriterConfig

v1 = tf.compat.v1


def placeholder(name, shape=(2,), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def handle(name, shape=(2,), dtype=tf.float32):
    return tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=name, name=name)


def read(resource, name=None, dtype=tf.float32):
    return tf.raw_ops.ReadVariableOp(resource=resource, dtype=dtype, name=name)


def after(*controls):
    return tf.control_dependencies(controls)


def graph_def_of(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def run(graph_def, fetches, feeds=None, first=()):
    """The fetched values, or the error. `first` are operations to run beforehand."""
    config = v1.ConfigProto(device_count={"CPU": 2}, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with tf.Graph().as_default():
        tf.import_graph_def(as_written(graph_def), name="")
        with v1.Session(config=config) as session:
            try:
                session.run(list(first))
                return session.run(fetches, feeds)
            except tf.errors.OpError as error:
                return error


@dataclasses.dataclass
class Optimized:
    original: Any
    graph_def: Any
    report: Any
    fetches: list
    init_ops: list

    @property
    def nodes(self):
        return {node.name: node for node in self.graph_def.node}

    @property
    def ops(self):
        return [node.op for node in self.graph_def.node]

    def only(self, op):
        (node,) = [node for node in self.graph_def.node if node.op == op]
        return node

    def waits_for(self, later, earlier):
        graph = Library(self.graph_def.library).decoder.graph("", self.graph_def.node)
        return graph.nodes[earlier] in fan_in([graph.nodes[later]])

    def agrees(self, feeds=None, fetches=None):
        """Assert that both graphs give the same, and return that."""
        wanted, got = (run(g, fetches or self.fetches, feeds, self.init_ops) for g in (self.original, self.graph_def))
        assert type(got) is type(wanted), f"{got} is not like {wanted}"
        if not isinstance(wanted, Exception):
            np.testing.assert_equal(got, wanted)
        return got

    def raises(self, feeds=None, fetches=None):
        return isinstance(self.agrees(feeds, fetches), Exception)


def optimized(build, fetches, feeds=(), passes=(), init_ops=(), item=None, **options):
    """`build` is a GraphDef, or fills the default graph. With `passes`, only those run."""
    graph_def = graph_def_of(build) if callable(build) else build
    verified = {"structure_verifier": "ON"}
    config = RewriterConfig(
        optimizers=passes, min_graph_nodes=-1, fail_on_optimizer_errors=True, inter_optimizer_verifier_config=verified
    )
    given = Item(graph_def, fetches, feeds, init_ops=init_ops, **(item or {}))
    return Optimized(graph_def, *optimize_graph_def(given, **{"config": config} | options), fetches, list(init_ops))


def function(fn=None, **options):
    return tf.function(fn, autograph=False, **options)


def kept_function(fn):
    """A function that is not inlined."""
    return function(fn, experimental_attributes={"_noinline": True})
