"""A traced function as a GraphDef, and how to run it with built-in Grappler off."""

import contextlib
import copy
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.runtime.builtin_off import switch_off_in_graph_def

_AS_WRITTEN = tf.compat.v1.ConfigProto()
_AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True
_AS_WRITTEN.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


def as_written(graph_def):
    """A copy whose calls run no built-in Grappler of their own."""
    graph_def = copy.deepcopy(graph_def)
    switch_off_in_graph_def(graph_def)
    return graph_def


@dataclasses.dataclass(frozen=True)
class Program:
    graph_def: Any
    feeds: list
    fetches: list
    effects: list  # Ops to run for their effects alone.
    variables: dict  # The first value of each, by shared name.

    @classmethod
    def trace(cls, fn, specs):
        signature = [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs]
        graph = tf.function(lambda *args: fn(*args), autograph=False).get_concrete_function(*signature).graph
        graph_def, variables = graph.as_graph_def(), {}
        nodes = {node.name: node for node in graph_def.node}
        for outside, inside in graph.captures:
            node = nodes[inside.op.name]
            node.ClearField("attr")
            if inside.dtype is tf.resource:
                value = variables[node.name] = next(v for v in graph.variables if v.handle is outside).numpy()
                node.op, node.attr["shared_name"].s = "VarHandleOp", node.name.encode()
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
            else:
                node.op, value = "Const", outside.numpy()
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
            node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
        parts = graph.inputs[: len(specs)], graph.outputs, graph.control_outputs
        return cls(graph_def, *([each.name for each in part] for part in parts), variables)

    def changed(self, **changes):
        return dataclasses.replace(self, **changes)

    def inner_tensors(self):
        """The plain tensors between the feeds and the results, last first."""
        graph = tf.Graph()
        with graph.as_default():
            tf.import_graph_def(self.graph_def, name="")
        results = [graph.get_tensor_by_name(name).op for name in self.fetches]
        read = [tensor for op in reversed(graph.get_operations()) if op not in results for tensor in op.inputs]
        plain = [t for t in read if t.dtype not in (tf.resource, tf.variant) and t.name not in self.feeds]
        return {tensor.name: tensor.dtype for tensor in plain}

    @contextlib.contextmanager
    def running(self, gradients=False):
        """Yields a function from arguments to the results and final variables, or to the error that it raised."""
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(as_written(self.graph_def), name="")
            feeds, fetches = ([graph.get_tensor_by_name(name) for name in part] for part in (self.feeds, self.fetches))
            if gradients:
                fetches = _gradients(fetches, feeds)
            handles = [
                tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
                for name, value in self.variables.items()
            ]
            pairs = list(zip(handles, self.variables.values()))
            resets = [tf.raw_ops.AssignVariableOp(resource=handle, value=value) for handle, value in pairs]
            reads = [tf.raw_ops.ReadVariableOp(resource=handle, dtype=value.dtype) for handle, value in pairs]
        session = tf.compat.v1.Session(graph=graph, config=_AS_WRITTEN)

        def run(arguments):
            if resets:
                session.run(resets)
            try:
                results, _ = session.run([fetches, self.effects], dict(zip(feeds, arguments)))
            except tf.errors.OpError as error:
                return error
            return [np.asarray(result) for result in results + (session.run(reads) if reads else [])]

        with contextlib.closing(session):
            yield run


def _gradients(results, inputs):
    """An input that gets no gradient gives `False`. The weights differ, so that misplaced elements show."""
    results = [y for y in results if y.dtype.is_floating or y.dtype.is_complex]
    weights = [tf.reshape(tf.cast(tf.range(tf.size(y)) % 7 + 1, y.dtype), tf.shape(y)) for y in results]
    found = tf.gradients(results, inputs, weights) if results and inputs else []
    return [tf.convert_to_tensor(False if gradient is None else gradient) for gradient in found]
