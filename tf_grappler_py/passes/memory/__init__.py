"""The memory optimizer."""

from __future__ import annotations

from tf_grappler_py.analysis.memory import placer
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import Step, When, graph_pass
from tf_grappler_py.passes.memory.pressure import relieve_pressure, sum_as_ready, swap_marked_inputs, swap_to_host
from tf_grappler_py.passes.memory.recomputation import recompute, recompute_for_gradients
from tf_grappler_py.rewrite import Context

_RELAXED = "_grappler_relax_allocator_constraints"
_DEFAULT, _MANUAL, _ALL = RewriterConfig.DEFAULT_MEM_OPT, RewriterConfig.MANUAL, RewriterConfig.HEURISTICS


def _is_enabled(options: Options) -> bool:
    """XLA's clusters plan their own memory, so by default they are left whole."""
    mode, is_clustered = (
        options.rewriter.memory_optimization,
        options.config.graph_options.optimizer_options.global_jit_level > 0,
    )
    return mode != RewriterConfig.NO_MEM_OPT and not (mode == _DEFAULT and is_clustered)


@Step
def relax_allocator_constraints(node: Node, graph: Graph, context: Context) -> bool:
    """Lets an assignment keep the buffer of its value, if the variable never leaves its device."""
    graph.set_attrs(node, node.attrs.changed(**{_RELAXED: True}))  # type: ignore[arg-type]
    return True


@graph_pass(
    "memory",
    enabled=_is_enabled,
    when=When.LAST,
    steps=(recompute, sum_as_ready, swap_to_host, relax_allocator_constraints),
)
def memory_optimizer(graph: Graph, context: Context) -> None:
    """Lowers peak memory by recomputing activations, summing early and parking tensors on the host."""
    config = context.options.rewriter
    mode = _MANUAL if "memory" in config.optimizers else config.memory_optimization
    if mode in (_MANUAL, _ALL, RewriterConfig.RECOMPUTATION_HEURISTICS):
        recompute_for_gradients(graph, context, chooses=mode != _MANUAL)
    sums = mode in (_DEFAULT, _ALL, RewriterConfig.SCHEDULING_HEURISTICS)
    swaps = mode in (_DEFAULT, _ALL, RewriterConfig.SWAPPING_HEURISTICS)
    if context.target.gpus and (swaps or mode == _MANUAL):
        swap_marked_inputs(graph, context)
    if (sums or swaps) and any(device.memory_bytes for device in context.target.devices):
        relieve_pressure(graph, context, sums, swaps)
    if graph.done is None:  # A function cannot tell who else reads its variables.
        for node in _local_assignments(graph, context):
            relax_allocator_constraints.apply(node, graph, context)


def _local_assignments(graph: Graph, context: Context) -> list[Node]:
    assignments = [node for node in graph.find(("Assign", "AssignVariableOp")) if _RELAXED not in node.attrs]
    if not assignments or (not context.target.gpus and len({node.device for node in graph.nodes.values()}) == 1):
        return assignments
    device_of = placer(context.target)
    leaves = set()  # Nodes from which data reaches another device.
    for node in reversed(graph.order()):
        if any(user in leaves or device_of(user) != device_of(node) for user in node.consumers()):
            leaves.add(node)
    return [node for node in assignments if node.inputs[0].node not in leaves]
