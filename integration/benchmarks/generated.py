"""Graphs of any size, in the shapes that strain an optimizer. Each builder returns a GraphDef and its fetches."""

import numpy as np
import tensorflow as tf

FLOAT = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)


class Writer:
    """Appends NodeDefs directly, which is a hundred times as fast as making ops."""

    def __init__(self):
        self.graph_def = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        shape = {"shape": tf.TensorShape([8, 64]).as_proto()}
        self.x = self.add("Placeholder", attr={"dtype": FLOAT, "shape": shape})

    def add(self, op, *inputs, attr=None):
        name = f"n{len(self.graph_def.node)}"
        self.graph_def.node.add(name=name, op=op, input=inputs, attr={"T": FLOAT} if attr is None else attr)
        return name

    def constant(self, value):
        return self.add("Const", attr={"dtype": FLOAT, "value": {"tensor": tf.make_tensor_proto(value, tf.float32)}})

    def total(self, terms):
        return self.add("AddN", *terms, attr={"T": FLOAT, "N": {"i": len(terms)}})


def deep(nodes):
    """One chain, in which a quarter of the nodes can go."""
    w = Writer()
    x = w.x
    for _ in range(nodes // 8):
        y = w.add("Neg", w.add("Neg", w.add("Tanh", x)))
        x = w.add("Sub", w.add("Mul", w.add("Sin", w.add("Cos", y)), x), w.add("Erf", y))
    return w.graph_def, [x]


def wide(nodes):
    """One node with a consumer in every branch, and one sum of all."""
    w = Writer()
    branches = [w.add("Tanh", w.add("Sin", w.add("Mul", w.x, w.constant(2.0 + i)))) for i in range(nodes // 4)]
    return w.graph_def, [w.total(branches)]


def control_heavy(nodes):
    """Each step waits for three earlier ones, two of them needlessly."""
    w = Writer()
    left, right = [w.x] * 3, [w.x] * 3
    for _ in range(nodes // 2):
        left.append(w.add("Sin", left[-1], *(f"^{name}" for name in dict.fromkeys(right[-3:]))))
        right.append(w.add("Tanh", right[-1]))
    return w.graph_def, [w.total([left[-1], right[-1]])]


def function_heavy(nodes):
    """A chain of calls of distinct functions, every other one of which must not be inlined."""
    w = Writer()
    x, types = w.x, {"list": {"type": [FLOAT.type]}}
    for number in range(nodes // 20):
        function = w.graph_def.library.function.add()
        function.signature.name = f"f{number}"
        function.signature.input_arg.add(name="x", type=FLOAT.type)
        function.signature.output_arg.add(name="y", type=FLOAT.type)
        function.attr["_noinline"].b = bool(number % 2)
        value = "x"
        for index, op in enumerate(["Sin", "Neg", "Neg", "Tanh", "Cos", "Erf"] * 3 + ["Sin"]):
            function.node_def.add(name=f"n{index}", op=op, input=[value], attr={"T": FLOAT})
            value = f"n{index}:y:0"
        function.ret["y"] = value
        x = w.add("PartitionedCall", x, attr={"Tin": types, "Tout": types, "f": {"func": {"name": f"f{number}"}}})
    return w.graph_def, [x]


def weight_heavy(nodes):
    """Dense layers with a scale to fold, and 4 kB of weights for each node."""
    w, random = Writer(), np.random.default_rng(0)
    x = w.x
    for _ in range(nodes // 5):
        product = w.add("MatMul", x, w.constant(random.random((64, 64), np.float32)))
        x = w.add("Tanh", w.add("Mul", product, w.constant(random.random(64, np.float32))))
    return w.graph_def, [x]


BUILDERS = {builder.__name__: builder for builder in (deep, wide, control_heavy, function_heavy, weight_heavy)}
