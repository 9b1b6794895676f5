"""Holds inferred shapes against those of a real run, and against TensorFlow's own shape functions."""

import numpy as np
import tensorflow as tf

from tf_grappler_py import Item
from tf_grappler_py.ir import Symbol


class Sizes:
    """The sizes that symbols took in one run."""

    def __init__(self):
        self.seen = {}
        self.faults = []

    def check(self, name, inferred, actual):
        if inferred is None:
            return
        if len(inferred) != len(actual) or not all(map(self._agrees, inferred, actual)):
            self.faults.append(f"{name}: inferred {inferred}, but saw {tuple(actual)}")

    def _agrees(self, size, actual):
        if not isinstance(size, Symbol):
            return size is None or size == actual
        parts = [self.seen.get(Symbol(1, (each,))) for each in size.unknowns]
        if None not in parts and actual != size.factor * np.prod(parts):
            return False
        return actual >= 0 and self.seen.setdefault(size, actual) == actual


def infer(function, *shapes, dtype=tf.float32):
    """The graph of `function` on placeholders, and the inferred value of each of its tensors by name."""
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(dtype, shape) for shape in shapes]
        outputs = tf.nest.flatten(function(*inputs), expand_composites=True)
    loaded, inference = Item(graph.as_graph_def()).load()
    inference.run(loaded)
    return inputs, outputs, {value.name: value for node in loaded for value in node.outputs}


def check(function, *shapes, hide=None, as_precise=True):
    """Infer with the axes that `hide` names left open, run with `shapes`, and return the outputs' values."""
    inputs, outputs, values = infer(function, *[_hidden(shape, hide) for shape in shapes])
    graph = inputs[0].graph
    tensors = [
        tensor
        for op in graph.get_operations()
        for tensor in op.outputs
        if tensor.dtype not in (tf.variant, tf.resource) and (tensor.consumers() or any(tensor is y for y in outputs))
        if graph.is_fetchable(op) and not op._get_control_flow_context() and op.type != "Switch"
    ]
    random = np.random.default_rng(0)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with graph.as_default(), tf.compat.v1.Session(config=config) as session:
        session.run(tf.compat.v1.global_variables_initializer())
        arrays = session.run(tensors, {x: random.uniform(0.1, 1, shape) for x, shape in zip(inputs, shapes)})
    sizes = Sizes()
    for tensor, array in zip(tensors, arrays):
        value = values[tensor.name]
        sizes.check(tensor.name, value.shape, np.shape(array))
        sizes.check(f"the elements of {tensor.name}", value.items, np.ravel(array))
    assert not sizes.faults
    for tensor in outputs if as_precise else ():
        shape = values[tensor.name].shape
        ours = tf.TensorShape(shape and [size if isinstance(size, int) else None for size in shape])
        assert ours.is_subtype_of(tensor.shape), f"{tensor.name}: TensorFlow knows {tensor.shape}, and we {ours}"
    return [values[tensor.name] for tensor in [*inputs, *outputs]]


def _hidden(shape, hide):
    if hide == "rank":
        return None
    return [None if hide == "sizes" or (hide == "batch" and axis == 0) else size for axis, size in enumerate(shape)]
