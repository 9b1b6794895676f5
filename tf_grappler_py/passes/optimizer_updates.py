"""An optimizer's update that is written out in assignments becomes one kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_grappler_py.analysis.probing import number_in
from tf_grappler_py.ir import Graph, Node, Tensor, Value
from tf_grappler_py.ir.families import ADDS
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.passes.declare import Step, When, graph_pass
from tf_grappler_py.rewrite import Context
from tf_grappler_py.rewrite.erase import erase_unused

# The kernel takes beta and works out 1 - beta, which for 0.999 in float32 is off by 1.3e-5 of itself.
_MAX_RATE_ERROR = 2e-5


class _Average(NamedTuple):
    """`variable += (sample - variable) * rate`, and then the only read of the result."""

    update: Node
    sample: Value
    rate: float
    nodes: list[Node]


def _pairs(value: Value, *ops: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative op that nothing else reads, in both orders."""
    if value.op in ops and value.is_private and not value.node.sealed:
        a, b = value.node.inputs
        yield from ((a, b), (b, a))


def _is_read_once(value: Value, handle: Value | None = None) -> bool:
    node = value.node
    return node.op == "ReadVariableOp" and value.is_private and not node.sealed and handle in (None, node.inputs[0])


def _average(read: Value) -> _Average | None:
    if not _is_read_once(read):
        return None
    handle = read.node.inputs[0]
    for update in read.node.controls:
        if update.op == "AssignAddVariableOp" and update.inputs[0] is handle and not update.sealed:
            for gap, rate in _pairs(update.inputs[1], "Mul"):
                if gap.op == "Sub" and gap.is_private and rate.shape == () and (number := number_in(rate)):
                    sample, before = gap.node.inputs
                    if _is_read_once(before, handle) and sample.shape == before.shape:
                        nodes = [before.node, gap.node, update.inputs[1].node, update, read.node]
                        return _Average(update, sample, number, nodes)


def _decay(rate: float, dtype: np.dtype) -> np.ndarray | None:
    beta = np.asarray(1 - rate, dtype)
    return beta if abs(float(1 - beta) / rate - 1) <= _MAX_RATE_ERROR else None


@Step
def fuse_adam_update(node: Node, graph: Graph, context: Context) -> bool:
    """Adam's two moving averages and its step are one pass over the variable."""
    step = node.inputs[1]
    if step.op != "RealDiv" or not step.is_private or step.dtype.size < 4 or not is_static(step.shape):
        return False
    scaled, spread = step.node.inputs
    for momentum, alpha in _pairs(scaled, "Mul"):
        for root, epsilon in _pairs(spread, *ADDS):
            if alpha.shape != () or epsilon.shape != () or root.op != "Sqrt" or not root.is_private:
                continue
            first, second = _average(momentum), _average(root.node.inputs[0])
            if first and second and second.sample.op == "Square" and second.sample.node.inputs[0] is first.sample:
                inner = [*first.nodes, *second.nodes, root.node, spread.node, scaled.node, step.node]
                return _fuse(node, first, second, [alpha, epsilon], inner, graph, context)
    return False


def _fuse(
    node: Node,
    first: _Average,
    second: _Average,
    scalars: list[Value],
    inner: list[Node],
    graph: Graph,
    context: Context,
) -> bool:
    handles, gradient = [each.inputs[0] for each in (node, first.update, second.update)], first.sample
    decays = [_decay(average.rate, gradient.dtype.as_numpy_dtype) for average in (first, second)]
    group = dict.fromkeys([*inner, node])
    if any(decay is None for decay in decays) or len(set(handles)) < 3 or node.pinned or node.sealed:
        return False
    if any(not handle.handle or handle.handle.shape.dims != gradient.shape for handle in handles):
        return False
    controls = [control for each in group for control in each.controls if control not in group]
    ready = max(before.position for before in (*controls, *(value.node for value in (*handles, *scalars, gradient))))
    # The averages are now written later, so the step must not depend on anything that waits for them.
    if any(follower.position <= ready for each in group for follower in each.followers if follower not in group):
        return False
    if any(each.pinned or each.device not in ("", node.device) for each in inner):
        return False
    zero, beta1, beta2 = (
        graph.add_constant(f"{node.name}/beta", Tensor.from_array(number, gradient.dtype)) for number in (0, *decays)
    )
    # With powers of zero, the kernel's own correction of the rate is a factor of one.
    inputs = [*handles, zero, zero, scalars[0], beta1, beta2, scalars[1], gradient]
    fused = graph.add_op(node.name, "ResourceApplyAdam", *inputs, controls=controls, device=node.device)
    fused.position = ready
    for each in reversed(group):
        graph.move_followers(each, [fused])
        graph.remove(each)
    graph.take_name(fused, node)
    erase_unused(graph, [before for each in inner for before in each.predecessors()])
    return True


@graph_pass("optimizer_updates", toggle="remapping", when=When.LAST, steps=(fuse_adam_update,))
def optimizer_updates(graph: Graph, context: Context) -> None:
    """Fuses the assignments of an optimizer's step."""
    if graph.done is not None and not graph.has_frames and (steps := graph.find(["AssignSubVariableOp"])):
        context.shapes.run(graph)
        graph.order()
        for node in steps:
            fuse_adam_update.apply(node, graph, context)
