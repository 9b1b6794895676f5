"""Decides which branches and loops the runtime turns into Switch and Merge."""

from __future__ import annotations

import math

import tensorflow as tf

from tf_grappler_py.analysis.variables import bodies_run_by
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.ir.ops import CASES, IFS, LOWER, READS, WHILES
from tf_grappler_py.passes.declare import Step, When, graph_pass
from tf_grappler_py.passes.loops.costs import MAX_SMALL_ELEMENTS, MAX_SMALL_PRODUCT, typical_elements
from tf_grappler_py.rewrite import Context

_VIEW_A_PART = frozenset({"GatherV2", "ResourceGather", "Slice", "StridedSlice"})


@Step
def keep_small_loop_functional(node: Node, graph: Graph, context: Context) -> bool:
    """A loop of small ops on the CPU is not lowered, as Switch and Merge would cost more than its work."""
    bodies = [body for group in bodies_run_by(node, context.library).values() for body in group]
    for body in bodies:
        if body is None or body.has_frames:
            return False
        context.shapes.run(body)
        if not all(_is_small(each) for each in body.nodes.values() if each.attrs.info and each.op != "Const"):
            return False
    _keep_functional(node, graph)
    return True


def _is_small(node: Node) -> bool:
    # Effects keep their order and their random streams, and placed ops their devices.
    if node.device or not (node.attrs.pure or node.op in READS or node.op == "NoOp") or _needs_onednn(node):
        return False
    values = node.outputs if node.op in _VIEW_A_PART else [*node.outputs, *node.inputs[:1]]
    if not all(
        v.dtype is tf.variant or (v.shape is not None and typical_elements(v) <= MAX_SMALL_ELEMENTS) for v in values
    ):
        return False
    if "MatMul" in node.op:
        # The three matrices have m k, k n and m n elements, and the product takes m k n multiplications.
        return math.prod(map(typical_elements, [*node.inputs[:2], node.output])) <= MAX_SMALL_PRODUCT**2
    return True


def _needs_onednn(node: Node) -> bool:
    """TensorFlow hands no op to oneDNN in a function that it runs unlowered."""
    is_windowed = "strides" in node.attrs or node.attrs.get("data_format", "NHWC") != "NHWC"
    differs = node.op in ("Einsum", "Softmax")  # The plain Softmax treats infinity in another way.
    return is_windowed or differs or node.op[0] == "_" or node.attrs.get("T") in (tf.bfloat16, tf.float16)


def _keep_functional(node: Node, graph: Graph) -> None:
    graph.set_attrs(node, node.attrs.changed(without=[LOWER]))


@graph_pass("lowering", toggle="function_optimization", when=When.LAST, steps=(keep_small_loop_functional,))
def lowering(graph: Graph, context: Context) -> None:
    """Keeps control flow functional where the executor cannot run it lowered, or runs it faster as it is."""
    experimental, target = context.options.config.experimental, context.target
    cannot_lower = experimental.use_tfrt or experimental.executor_type == "SINGLE_THREADED_EXECUTOR"
    may_choose = not (target.portable or target.gpus or context.keeps_gradients)
    for node in [node for node in graph.find(IFS | CASES | WHILES) if node.attrs.get(LOWER)]:
        if cannot_lower:
            _keep_functional(node, graph)
        elif may_choose and node.op in WHILES and not node.sealed:
            keep_small_loop_functional.apply(node, graph, context)
