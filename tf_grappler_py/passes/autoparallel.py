"""Turns a training step into a synchronous data-parallel one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import tensorflow as tf

from tf_grappler_py.analysis.colocation import colocation_groups
from tf_grappler_py.analysis.target import has_kernel
from tf_grappler_py.analysis.zones import EVERYWHERE, zones
from tf_grappler_py.ir import Graph, Node, Tensor, Value
from tf_grappler_py.ir.ops import ARG, ENTERS, FEED, PLACEHOLDERS, VARIABLES
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.rewrite import Context

_OPTIMIZERS = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")
_SCATTERS = frozenset({"ScatterAdd", "ScatterSub", "ResourceScatterAdd", "ResourceScatterSub"})
_INCREMENTS = frozenset({"AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"})
_GRADIENT_NAMES = ("grad", "delta", "updates", "value")
_DEQUEUES = ("QueueDequeue", "IteratorGetNext", "MultiDeviceIteratorGetNext", "Unstage")
_WRITES = ("Assign", "Apply", "Scatter", "CountUpTo")


@graph_pass("autoparallel", enabled=lambda options: options.rewriter.auto_parallel.enable, when=When.FIRST)
def auto_parallel(graph: Graph, context: Context) -> None:
    """Computes the gradients once on each replica, each from its own batch, and applies their mean."""
    count = context.options.rewriter.auto_parallel.num_replicas
    if count < 2:
        return context.report.note("Auto parallel did nothing: num_replicas is less than 2.")
    context.shapes.run(graph)
    updates = _find_updates(graph)
    step = _find_step(graph, [node.inputs[i].node for node in updates for i in _operands(node)], context)
    updates = [node for node in updates if node.inputs[_operands(node)[0]].node in step]
    if not updates:
        if graph.done is None:
            context.report.note("Auto parallel did nothing: no fetch updates a variable with a gradient.")
        return
    waiting = [(follower, node) for node in step for follower in node.followers if follower not in step]
    replicas = [{node: node for node in step}]
    for index in range(1, count):
        replicas.append(_replicate(graph, replicas[-1], f"replica_{index}/"))
        for follower, node in waiting:  # Such as a write that has to follow the reads.
            graph.add_control(follower, replicas[-1][node])
    for update in updates:
        _apply_mean(graph, update, replicas)
    _place(graph, replicas, context)
    graph.forget_shapes()


def _find_updates(graph: Graph) -> list[Node]:
    """The optimizer's ops. Where there are none, as in Keras 3, it is written as increments of variables."""
    writes = [node for node in graph.order() if not node.attrs.pure and not node.attrs.opaque]
    is_fused = any(node.op.startswith(_OPTIMIZERS) for node in writes)
    ops = _SCATTERS if is_fused else _SCATTERS | _INCREMENTS
    found = [node for node in writes if (node.op.startswith(_OPTIMIZERS) or node.op in ops) and _operands(node)]
    where = zones(graph)
    return [node for node in found if not where.get(node, EVERYWHERE).loops]


def _operands(update: Node) -> list[int]:
    """Which inputs are the gradient and, for a sparse update, its rows. Empty if they cannot be averaged."""
    assert update.attrs.info is not None
    names = [arg.name for arg in update.attrs.info.inputs]
    found = [names.index(name) for name in (*_GRADIENT_NAMES, "indices") if name in names]
    if not found or not update.inputs[found[0]].dtype.is_floating:
        return []
    is_plain = len(found) == 1 or (update.inputs[found[1]].rank == 1 and update.inputs[found[0]].rank != 0)
    return found if is_plain else []


def _find_step(graph: Graph, gradients: Iterable[Node], context: Context) -> dict[Node, None]:
    """What leads to the gradients, in order, back to the variables, the feeds and the input pipeline."""
    gradients = list(gradients)
    dequeues = [node for node in fan_in(gradients) if node.op.startswith(_DEQUEUES)]
    pipeline = fan_in([value.node for node in dequeues for value in node.inputs])
    where = zones(graph)
    step: set[Node] = set()
    stack = gradients
    while stack:
        node = stack.pop()
        is_in_loop = where.get(node, EVERYWHERE).loops  # A loop is copied whole.
        if node not in step and (is_in_loop or not (node in pipeline or _is_shared(node, context))):
            step.add(node)
            stack += node.predecessors()
    return {node: None for node in graph.order() if node in step}


def _is_shared(node: Node, context: Context) -> bool:
    """Whether it is an input or a resource, or changes a variable, which has to happen once."""
    if node.attrs.pure:
        return False
    if node.op in PLACEHOLDERS | VARIABLES | {ARG, FEED} or _writes_variable(node):
        return True
    if node.attrs.functions:
        bodies = [function.body for function in context.library.reachable(node.attrs.functions)]
        return any(body is None or any(map(_writes_variable, body.nodes.values())) for body in bodies)
    return not node.inputs and any(value.dtype is tf.resource or node.attrs.has_ref_outputs for value in node.outputs)


def _writes_variable(node: Node) -> bool:
    return not node.attrs.pure and not node.op.startswith("TensorArray") and any(word in node.op for word in _WRITES)


def _replicate(graph: Graph, previous: dict[Node, Node], prefix: str) -> dict[Node, Node]:
    step = list(previous)
    shared = {value: value for node in step for value in node.inputs if value.node not in previous}
    twins = graph.paste(step, shared, prefix)
    names = {f"loc:@{node.name}": f"loc:@{twin.name}" for node, twin in twins.items()}
    for node, twin in twins.items():
        graph.add_controls(twin, [control for control in node.controls if control not in twins])
        if node.op.startswith(_DEQUEUES):  # The batches go to the replicas in order.
            graph.add_control(twin, previous[node])
        if node.op in ENTERS:
            graph.set_attrs(twin, twin.attrs.changed(frame_name=prefix + node.attrs["frame_name"]))
        if "_class" in node.attrs:
            graph.set_attrs(twin, twin.attrs.changed(_class=tuple(names.get(n, n) for n in node.attrs["_class"])))
    return twins


def _apply_mean(graph: Graph, update: Node, replicas: Sequence[dict[Node, Node]]) -> None:
    def add(op: str, *inputs: Value) -> Node:
        return graph.add_op(f"{update.name}/{op}", op, *inputs, device=update.device)

    def constant(number: int, dtype: tf.DType) -> Value:
        controls = [graph.anchor(gradients[0])] if graph.has_frames else []
        return graph.add_constant(f"{update.name}/Const", Tensor.from_array(number, dtype), controls, update.device)

    def copies(index: int) -> list[Value]:
        value = update.inputs[index]
        return [replica.get(value.node, value.node).outputs[value.port] for replica in replicas]

    gradient, *sparse = _operands(update)
    gradients = copies(gradient)
    if sparse:  # Optimizers need each row to come once.
        axis = constant(0, tf.int32)
        rows, positions = add("Unique", add("ConcatV2", *copies(sparse[0]), axis).output).outputs
        total = add("UnsortedSegmentSum", add("ConcatV2", *gradients, axis).output, positions, add("Size", rows).output)
        graph.set_input(update, sparse[0], rows)
    else:
        total = add("AddN", *gradients)
    graph.set_input(update, gradient, add("RealDiv", total.output, constant(len(replicas), total.output.dtype)).output)


def _place(graph: Graph, replicas: Sequence[dict[Node, Node]], context: Context) -> None:
    """On the GPUs in turn, or else on the CPUs. What uses a resource, or is colocated with that, stays put."""
    devices = context.target.gpus or [device for device in context.target.devices if device.type == "CPU"]
    groups = colocation_groups(graph)
    for index, replica in enumerate(replicas if len(devices) > 1 else ()):
        device = devices[index % len(devices)]
        free = {node for node in replica.values() if not _uses_resource(node) and has_kernel(node.attrs, device.type)}
        own = {id(group): group for node in replica.values() for group in [groups.get(node) or [node]]}
        for group in filter(free.issuperset, own.values()):
            for node in group:
                graph.set_device(node, device.name)


def _uses_resource(node: Node) -> bool:
    info = node.attrs.info
    if info is None or any(arg.is_ref for arg in (*info.inputs, *info.outputs)):
        return True
    return any(value.dtype is tf.resource for value in (*node.inputs, *node.outputs))
