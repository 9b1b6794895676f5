"""Which nodes XLA may compile without a change in behaviour.

XLA drops assertions, clamps bad indices, draws other random numbers, and compiles again for each new shape.
"""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.analysis.variables import bodies_run_by
from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.ops import ARG, WHILES
from tf_grappler_py.ir.shape import is_static

# Left out are those whose compiled form treats NaN, ties or numbers out of range in another way.
LIGHT = (
    family.named(
        """Abs Acos Acosh AddN Asin Asinh Atan Atanh BiasAdd BiasAddGrad BroadcastTo Cast Ceil ConcatV2 Cos Cosh
        Elu Erf Erfc Exp Expm1 Fill Floor GatherV2 Identity IsFinite IsInf IsNan Log Log1p LogSoftmax LogicalAnd
        LogicalNot LogicalOr Maximum Mean Minimum Mul Neg OnesLike Pack Pad RealDiv Reciprocal ReciprocalGrad Relu
        Relu6 LeakyRelu ReverseV2 Rsqrt RsqrtGrad Select SelectV2 Selu Sigmoid SigmoidGrad Sin Sinh Slice
        Softplus SoftplusGrad Softsign Split SplitV Sqrt SqrtGrad Square SquaredDifference StridedSlice Sub Sum Tan
        Tanh TanhGrad Tile Transpose Unpack ZerosLike All Any Pow"""
    )
    | family.ADDS
    | family.COMPARISONS
    | family.RESHAPES
)
HEAVY = family.BATCH_MATMULS | family.BATCH_NORMS | {"AvgPool", "Conv2D", "Einsum", "MatMul", "Softmax"}
LISTS = family.named(
    "TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem TensorListStack TensorListLength"
)
VARIABLE_OPS = family.named("AssignAddVariableOp AssignSubVariableOp AssignVariableOp ReadVariableOp")
_IN_BODIES = LIGHT | HEAVY | LISTS | {"Const", "ReadVariableOp", "NoOp"}


def compilable_nodes(graph: Graph, shapes: Inference, ops: frozenset[str]) -> set[Node]:
    """Those of `ops`, loops included if they are among them, given that the graph has run once without an error."""
    shapes.run(graph)
    steady = _steady_values(graph, set())
    return {node for node in graph.order() if node.op in ops and _is_compilable(node, steady, shapes)}


def _steady_values(graph: Graph, given: set[Value]) -> set[Value]:
    """The values that are the same on every call."""
    steady = set(given)
    for node in graph.order():
        if node.attrs.pure and steady.issuperset(node.inputs):
            steady.update(node.outputs)
    return steady


def _is_compilable(node: Node, steady: set[Value], shapes: Inference) -> bool:
    values = [*node.inputs, *node.outputs]
    if node.sealed or node.attrs.get("is_training") or any(v.dtype is tf.string or v.dtype.is_complex for v in values):
        return False
    if node.op in VARIABLE_OPS and not node.outputs:
        return _keeps_its_shape(node)
    if node.op in WHILES:
        return _is_compilable_loop(node, steady, shapes)
    if node.op == "Softmax" and not _rows_are_summed(node.output):
        return False  # One NaN spoils a whole row under XLA, and only its own place under oneDNN.
    if node.op == "Cast" and node.inputs[0].dtype.is_floating and not node.output.dtype.is_floating:
        return False
    if node.op == "RealDiv" and node.inputs[1].const is not None and not 1e-30 < node.inputs[1].const.magnitude < 1e30:
        return False  # XLA would multiply by the reciprocal.
    if not all(is_static(value.shape) for value in [*node.inputs, *node.outputs[:1]]):
        return False
    # With static shapes, only an index or a size can make a node fail on one call and not on another.
    return not may_raise(node) or all(value in steady for value in node.inputs if value.dtype.is_integer)


def _keeps_its_shape(access: Node) -> bool:
    handle, value = access.inputs[0], (*access.inputs, *access.outputs)[-1]
    is_plain = handle.op == ARG and is_static(value.shape) and not access.device
    return is_plain and handle.handle is not None and handle.handle.shape.dims == value.shape


def _rows_are_summed(value: Value) -> bool:
    """Whether all that reads `value` is products, each of whose results takes in a whole row of it."""
    for user, places in value.uses.items():
        if user.op == "Cast" and user.output.dtype.is_floating:
            is_summed = _rows_are_summed(user.output)
        elif user.op == "Einsum":
            operands, _, result = user.attrs["equation"].partition("->")
            is_summed = all(operands.split(",")[place][-1] not in f"{result}." for place in places)
        else:
            is_product = user.op in family.BATCH_MATMULS or user.op == "MatMul"
            is_summed = is_product and places == (0,) and not (user.attrs.get("adj_x") or user.attrs.get("transpose_a"))
        if not is_summed:
            return False
    return not value.node.pinned


def _is_compilable_loop(loop: Node, steady: set[Value], shapes: Inference) -> bool:
    bodies = bodies_run_by(loop, shapes.library)
    (condition,), (body,) = bodies["cond"], bodies["body"]
    if condition is None or body is None:
        return False
    counters = {index for index, value in enumerate(loop.inputs) if value in steady}
    while True:
        inside = _steady_values(body, {body.args[index].output for index in counters})
        kept = {index for index in counters if body.results[index].inputs[0] in inside}
        if kept == counters:
            break
        counters = kept
    if condition.results[0].inputs[0] not in _steady_values(condition, {condition.args[i].output for i in counters}):
        inside = _steady_values(body, set())  # Another call may count further.
    for graph in (condition, body):
        shapes.run(graph)
        for node in graph.order():
            is_known = node.op in _IN_BODIES or node.op in WHILES
            if not node.pinned and not (is_known and _is_compilable(node, inside, shapes)):
                return False
    return True
