"""The loop optimizer: which steps it takes, and in what order."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from tf_grappler_py.ir import Graph, Node, StaticShape
from tf_grappler_py.ir.ops import CASES, IFS, WHILES
from tf_grappler_py.passes.declare import Step, graph_pass
from tf_grappler_py.passes.deduplication import common_subgraph_elimination
from tf_grappler_py.passes.loops import (
    batching,
    branches,
    cells,
    counting,
    frames,
    gates,
    hoisting,
    sequences,
    switches,
    unrolling,
    variables,
)
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.passes.loops.splice import splice
from tf_grappler_py.passes.pruning import prune
from tf_grappler_py.rewrite import Context, HoldBack

_FUNCTIONAL = IFS | CASES | WHILES
_MODULES = (branches, variables, counting, hoisting, sequences, cells, gates, batching, unrolling, switches, frames)
_STEPS = tuple(member for module in _MODULES for member in vars(module).values() if isinstance(member, Step))


@graph_pass("loop", toggle="loop_optimization", steps=_STEPS)
def loop_optimizer(graph: Graph, context: Context) -> None:
    """Removes dead branches and loop variables, takes work out of loops, and turns recurrent cells into kernels."""
    if context.keeps_gradients:  # Gradients rely on the layout of a loop, and tell an untaken branch from none.
        return
    clock = graph.clock
    if graph.has_frames:
        _optimize_frames(graph, context)
    if graph.find(_FUNCTIONAL):
        _optimize_functional(graph, context)
    if graph.clock != clock:
        prune(graph, context)


def _optimize_frames(graph: Graph, context: Context) -> None:
    context.shapes.run(graph)
    seen = set()
    for node in [node for node in graph.order() if not node.sealed]:
        if not node.attached:
            continue
        if node.op == "Switch":
            switches.fold_switched_predicate.apply(node, graph, context)
            if node.inputs[1] not in seen:
                seen.add(node.inputs[1])
                switches.remove_dead_branch.apply(node, graph, context)
        elif node.op in ("Stack", "StackV2"):
            frames.remove_unread_stack.apply(node, graph, context)
        elif node.attrs.pure and any(map(frames.enters_unchanged, node.inputs)):
            frames.hoist_frame_invariant.apply(node, graph, context)


def _optimize_functional(graph: Graph, context: Context) -> None:
    context.shapes.run(graph)
    for node in list(graph.order()):
        if node.attached and not node.inferred:
            context.shapes.infer(node, graph)
        if node.op not in _FUNCTIONAL or not node.attached or node.sealed or (graph.has_frames and node.guarded):
            continue
        if context.memory.get(node) == _surroundings(node):
            continue
        context.check_deadline()
        if node.op in WHILES:
            node = _optimize_while(node, graph, context)
        else:
            _optimize_branches(node, graph, context)
        context.memory[node] = _surroundings(node)


def _surroundings(node: Node) -> Hashable:
    """All that could let a second attempt do more than the first."""
    inputs = tuple((value.const is None, value.ints(), StaticShape.of(value.shape)) for value in node.inputs)
    return inputs, len(set(node.inputs)), tuple(bool(value.uses) for value in node.outputs)


def _optimize_branches(node: Node, graph: Graph, context: Context) -> None:
    clock = graph.clock
    if not branches.inline_constant_branch.apply(node, graph, context):
        branches.narrow_branches.apply(node, graph, context)
    # Loops further on rely on what is inferred, and a sweep of the whole graph for each branch would be quadratic.
    added = itertools.takewhile(lambda each: each.serial > clock, reversed(graph.nodes.values()))
    for each in sorted(added, key=lambda each: each.serial):
        context.shapes.infer(each, graph)


def _optimize_while(node: Node, graph: Graph, context: Context) -> Node:
    loop = None if node.pinned else Loop.open(node, graph, context)
    if loop is None:
        return node
    rewrites = context.report.rewrites
    before = len(rewrites)
    try:
        _transform(loop)
    except HoldBack:  # A size that a step needs cannot be read outside the loop.
        del rewrites[before:]
        return node
    return (loop.is_changed and splice(loop)) or node


def _transform(loop: Loop) -> None:
    if any(node.attrs.functions for node in loop.body.nodes.values()):
        loop.simplify()  # Inlines calls.
    loop.apply(variables.push_loop_constants)
    loop.apply(variables.merge_loop_variables)
    counting.count_trips(loop)
    if loop.trips == 0 and loop.apply(variables.remove_idle_loop):
        return
    loop.apply(counting.simplify_loop_condition)
    _merge_twins(loop)
    loop.apply(hoisting.hoist_invariants)
    loop.apply(sequences.gather_loop_slices)
    loop.apply(variables.remove_unused_loop_variables)
    loop.infer()
    loop.simplify()
    loop.apply(hoisting.hoist_invariants)
    loop.context.shapes.run(loop.body)
    if loop.only_computes and loop.trips not in (0, 1):
        _transform_recurrence(loop)
    loop.apply(sequences.keep_last_element)
    loop.apply(variables.remove_unused_loop_variables)
    if loop.apply(variables.remove_idle_loop) or loop.apply(unrolling.unroll_loop):
        return
    if loop.apply(hoisting.carry_repeated_values):
        loop.apply(variables.remove_unused_loop_variables)
    loop.apply(unrolling.unroll_loop_partly)


def _merge_twins(loop: Loop) -> None:
    """Equal invariants would each leave the loop as a variable of its own, and hide that they are equal."""
    merge, options = common_subgraph_elimination, loop.context.options
    if not loop.effects and merge.is_enabled(options) and merge.name not in options.disable:
        merge.run(loop.body, loop.context)


def _transform_recurrence(loop: Loop) -> None:
    if loop.trips is not None and loop.apply(cells.block_lstm):
        return
    loop.apply(cells.block_lstm_cell)
    loop.apply(cells.block_gru_cell)
    loop.apply(gates.merge_adjacent_gates)
    if loop.trips is not None:
        loop.apply(batching.separate_step_inputs)
        loop.apply(batching.batch_loop_inputs)
    loop.apply(gates.split_gates_at_once)
