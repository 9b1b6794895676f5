"""Short loops written out, and several trips done in one."""

from __future__ import annotations

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.costs import MAX_REPEATED_BODY, MAX_UNROLLED, MAX_UNROLLED_IN_FILES
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.passes.loops.sequences import collectors, fill_list
from tf_grappler_py.passes.pruning import prune
from tf_grappler_py.rewrite import Builder


def _work(loop: Loop) -> list[Node] | None:
    """The nodes that one trip runs, if copies of them do the same."""
    if not loop.surely_runs or not loop.only_computes:
        return None
    nodes = [node for node in loop.body.order() if node.attrs.info and node.op != "NoOp"]
    return None if any(node.attrs.functions for node in nodes) else nodes


def _size(nodes: list[Node]) -> int:
    return max(1, sum(node.op != "Const" for node in nodes))


def _trip(loop: Loop, b: Builder, nodes: list[Node], values: dict[Value, Value]) -> dict[Value, Value]:
    """Build one trip on `values`, which gains all that it computes, and return what the next one starts from."""
    for node in nodes:
        if node.inputs or node.output not in values:
            values.update(zip(node.outputs, b.add(node.attrs, [values[value] for value in node.inputs])))
    constants = {node.output: values[node.output] for node in nodes if not node.inputs}
    return constants | {each.current: values[each.next] for each in loop.variables}


def _may_be_rejected(node: Node) -> bool:
    """Whether the graph might not even load, where the loop failed only once it ran that far."""
    if not node.attrs.pure or not all(is_static(value.shape) for value in node.inputs):
        return False
    has_fixed_bounds = node.op in ("Slice", "StridedSlice") and node.inputs[1].const is not None
    return (has_fixed_bounds or (node.output.shape is None and "TensorList" not in node.op)) and may_raise(node)


@Step
def unroll_loop(loop: Loop) -> bool:
    """A short loop with a known number of trips is written out."""
    nodes, trips = _work(loop), loop.trips
    if nodes is None or not isinstance(trips, int):
        return False
    if (trips - 1) * _size(nodes) > (MAX_UNROLLED_IN_FILES if loop.context.target.portable else MAX_UNROLLED):
        return False
    values = {each.current: each.initial for each in loop.variables}
    history = []
    for _ in range(trips):
        history.append(values)
        values = _trip(loop, loop.outside, nodes, values)
    if any(_may_be_rejected(value.node) for each in history for value in each.values() if not value.node.attached):
        return False
    for collector in collectors(loop):
        items = [each[collector.item] for each in (history[-1:] if collector.keeps_last_only else history)]
        stacked = loop.outside.op("Pack", *items)
        stacked.shape = (len(items), *collector.shape)
        fill_list(loop, collector, stacked)
    for each in loop.variables:
        loop.outcomes.setdefault(each.final, values[each.current])
    loop.variables = []
    return True


@Step
def unroll_loop_partly(loop: Loop) -> bool:
    """A tiny body is repeated, so that the loop makes a fraction of its trips."""
    nodes, trips = _work(loop), loop.trips
    if nodes is None or not isinstance(trips, int) or loop.context.target.portable:
        return False
    if not all(node.attrs.pure for node in nodes):
        return False
    factor = max((n for n in range(1, MAX_REPEATED_BODY // _size(nodes) + 1) if not trips % n), default=1)
    if factor == 1:
        return False
    values = {node.output: node.output for node in nodes if not node.inputs}
    values |= {each.current: each.next for each in loop.variables}
    for _ in range(factor - 1):
        values = _trip(loop, loop.inside, nodes, values)
    for each in loop.variables:
        loop.body.set_input(each.result, 0, loop.attached(values[each.current], each.current.node.name))
    prune(loop.body, loop.context)
    loop.trips = trips // factor
    return True
