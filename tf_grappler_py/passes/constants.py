"""What constants settle in nodes that rules may not touch, as they have effects or steer control."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tf_grappler_py.analysis.evaluate import evaluate
from tf_grappler_py.ir import Graph, Node, Tensor, Value, constant_attrs, make_attrs
from tf_grappler_py.ir.ops import NEXT_ITERATIONS
from tf_grappler_py.rewrite import Context
from tf_grappler_py.rewrite.erase import erase_unused, waits_for

_CARRIERS = frozenset({"Enter", "IdentityN", "Merge"})
_OPS = _CARRIERS | {"Assert", "RandomShuffle"}


def settle_by_constants(graph: Graph, context: Context) -> None:
    """Shapes must be up to date."""
    carried: dict[Value, Tensor] = {}
    for node in [node for node in graph.find(_OPS) if not node.sealed]:
        if node.op in _CARRIERS:
            carried.update(_carried_constants(node, context))
        elif node.op == "RandomShuffle":
            if (node.inputs[0].shape or (None,))[0] in (0, 1):  # Then it draws no number either.
                graph.set_attrs(node, make_attrs("Identity", [node.output.dtype]))
        elif node.inputs[0].shape == () and node.inputs[0].is_filled_with(True):
            _make_no_op(node, graph)
    for user in dict.fromkeys(user for value in carried for user in value.uses):
        _fold_past_carriers(user, carried, graph, context)


def _make_no_op(node: Node, graph: Graph) -> None:
    awaited = waits_for(node, graph)
    graph.set_inputs(node, ())
    graph.set_attrs(node, make_attrs("NoOp"))
    graph.add_controls(node, awaited)
    erase_unused(graph, awaited)


def _carried_constants(node: Node, context: Context) -> Iterator[tuple[Value, Tensor]]:
    """The outputs that hold a constant whenever the node has run."""
    known = [(index, x.const) for index, x in enumerate(node.inputs) if x.const is not None and not x.node.sealed]
    if node.op == "Merge":
        # It forwards the first input to arrive, and a constant that waits for nothing is there from the start.
        ready = [(index, tensor) for index, tensor in known if not node.inputs[index].node.controls]
        if len(ready) == 1 and not any(value.op in NEXT_ITERATIONS for value in node.inputs):
            yield from zip(node.outputs, (ready[0][1], Tensor.from_array(ready[0][0], tf.int32)))
    elif node.attrs["is_constant"] if node.op == "Enter" else not context.keeps_gradients:
        yield from ((node.outputs[index], tensor) for index, tensor in known)


def _fold_past_carriers(user: Node, carried: dict[Value, Tensor], graph: Graph, context: Context) -> None:
    """Only a consumer that folds gets the constants. For any other they would be more nodes to run."""
    if user.sealed or not user.attrs.pure or user.op in ("Identity", "IdentityN"):
        return
    tensors = [carried.get(value) or value.const for value in user.inputs]
    if None in tensors:
        return
    trial = Node("", user.attrs, [Node("", constant_attrs(tensor)).output for tensor in tensors])  # type: ignore[arg-type]
    for node in [*trial.predecessors(), trial]:
        context.shapes.infer(node, graph)
    if evaluate(trial, context.max_constant_bytes):
        for index, value in enumerate(user.inputs):
            if value in carried:
                name = f"{value.node.name}/constant"
                graph.set_input(user, index, graph.add_constant(name, carried[value], [value.node], user.device))
