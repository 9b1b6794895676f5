"""`may_raise` against the kernels themselves: what it calls safe has to run."""

import random

import numpy as np
import pytest
import tensorflow as tf

from tf_grappler_py.analysis.evaluate import execute
from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.ir import Graph, Library, StaticShape, Tensor
from tf_grappler_py.tf_internals import function_pb2


class Draw(random.Random):
    """Operands that are small, and wrong about as often as right."""

    def floats(self, *ranks):
        shape = [self.choice([0, 1, 1, 2, 2, 2, 2, 4]) for _ in range(self.choice(ranks or (0, 1, 2, 2, 3)))]
        return np.ones(shape, np.float32)

    def ints(self, low, high, *shape):
        return np.array([self.randint(low, high) for _ in range(int(np.prod(shape)))], np.int32).reshape(shape)

    def vector(self, low, high):
        return self.ints(low, high, self.choice([0, 1, 2, 2, 2, 3]))


CASES = {
    "AddV2": lambda d: ([d.floats(), d.floats()], {}),
    "ArgMax": lambda d: ([d.floats(), d.ints(-2, 2)], {}),
    "BatchMatMulV2": lambda d: ([d.floats(1, 2, 3), d.floats(2, 3)], {"adj_x": d.random() < 0.5}),
    "BiasAdd": lambda d: ([d.floats(), d.floats(1, 1, 2)], {"data_format": d.choice(["NHWC", "NCHW"])}),
    "BroadcastGradientArgs": lambda d: ([d.vector(0, 3), d.vector(0, 3)], {}),
    "BroadcastTo": lambda d: ([d.floats(), d.vector(-1, 2)], {}),
    "ClipByValue": lambda d: ([d.floats(), d.floats(0, 1), d.floats(0, 1)], {}),
    "ConcatV2": lambda d: ([d.floats(0, 1, 2), d.floats(1, 2), d.ints(-2, 2)], {}),
    "Cumsum": lambda d: ([d.floats(), d.ints(-2, 2)], {}),
    "Einsum": lambda d: ([d.floats(), d.floats()], {"equation": d.choice(["ab,bc->ac", "...a,...a->...", "aa,b->a"])}),
    "EnsureShape": lambda d: ([d.floats()], {"shape": StaticShape(tuple(d.vector(-1, 2).tolist()))}),
    "ExpandDims": lambda d: ([d.floats(), d.choice([d.ints(-3, 3), d.vector(-1, 1)])], {}),
    "Fill": lambda d: ([d.vector(-1, 3), d.floats(0, 0, 1)], {}),
    "FloorDiv": lambda d: ([d.vector(-2, 2), d.choice([d.ints(-1, 2), d.vector(0, 3)])], {}),
    "GatherV2": lambda d: ([d.floats(), d.vector(-1, 2), d.ints(-2, 2)], {}),
    "MatMul": lambda d: ([d.floats(1, 2, 2, 2), d.floats(2, 2, 3)], {"transpose_b": d.random() < 0.5}),
    "MirrorPad": lambda d: ([d.floats(1, 2), d.ints(0, 2, 1, 2)], {"mode": d.choice(["REFLECT", "SYMMETRIC"])}),
    "Pad": lambda d: ([d.floats(), d.ints(-1, 4, d.randint(1, 2), 2)], {}),
    "Reshape": lambda d: ([d.floats(), d.vector(-2, 2)], {}),
    "ReverseV2": lambda d: ([d.floats(), d.vector(-2, 2)], {}),
    "Select": lambda d: ([d.floats(0, 1, 2) > 0, d.floats(2), d.floats(2)], {}),
    "Slice": lambda d: ([d.floats(1, 2), d.vector(0, 1), d.vector(-1, 2)], {}),
    "SpaceToBatchND": lambda d: ([d.floats(1, 2, 3), d.ints(0, 2, 1), d.ints(0, 2, 1, 2)], {}),
    "Split": lambda d: ([d.ints(-2, 2), d.floats()], {"num_split": 2}),
    "SplitV": lambda d: ([d.floats(1, 2), d.ints(-1, 2, 2), d.ints(-1, 1)], {"num_split": 2}),
    "Squeeze": lambda d: ([d.floats()], {"squeeze_dims": d.vector(-2, 1).tolist()}),
    "StridedSlice": lambda d: (
        [d.floats(), d.ints(-3, 3, 2), d.ints(-3, 3, 2), d.ints(-1, 2, 2)],
        {mask: d.randrange(4) for mask in d.sample(["shrink_axis_mask", "ellipsis_mask", "new_axis_mask"], 2)},
    ),
    "Sum": lambda d: ([d.floats(), d.vector(-2, 2)], {}),
    "Tile": lambda d: ([d.floats(), d.vector(-1, 3)], {}),
    "Transpose": lambda d: ([d.floats(1, 2), d.vector(-1, 1)], {}),
    "Unpack": lambda d: ([d.floats()], {"num": 2, "axis": d.randint(-2, 2)}),
}


@pytest.mark.parametrize("op", CASES)
def test_what_is_called_safe_runs(op):
    draw, proven = Draw(op), 0
    for _ in range(150):
        operands, attrs = CASES[op](draw)
        graph, inputs = Graph("case"), []
        for operand in operands:
            dtype = tf.as_dtype(operand.dtype)
            if dtype.is_integer:
                inputs.append(graph.add_constant("c", Tensor.from_array(operand, dtype)))
            else:
                declared = StaticShape(tuple(-1 if draw.random() < 0.1 else size for size in operand.shape))
                inputs.append(graph.add_op("x", "Placeholder", dtype=dtype, shape=declared).output)
        node = graph.add_op("node", op, *inputs, **attrs)
        Inference(Library(function_pb2.FunctionDefLibrary())).run(graph)
        if not may_raise(node):
            proven += 1
            try:
                execute(node.attrs, [tf.constant(operand) for operand in operands])
            except tf.errors.OpError as error:
                pytest.fail(f"{[x.tolist() if x.dtype == np.int32 else x.shape for x in operands]} {attrs}: {error}")
    assert proven
