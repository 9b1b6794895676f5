"""Fewer loop variables. Each costs time on every trip."""

from __future__ import annotations

from collections.abc import Hashable

from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.counting import stride
from tf_grappler_py.passes.loops.loop import Loop, Variable, can_push

_MAX_COMPARED = 64  # Elements. Equal constants that are larger have been merged into one node anyway.


@Step
def push_loop_constants(loop: Loop) -> bool:
    """A constant that a loop hands on unchanged moves into its body and condition."""
    pushed = [each for each in loop.variables if each.is_invariant and can_push(each.initial, loop.context)]
    for each in pushed:
        assert each.initial.const is not None
        for part, arg in ((loop.body, each.current), (loop.cond, each.tested)):
            part.replace_uses(arg, part.add_constant(f"{arg.node.name}/value", each.initial.const))
        loop.outcomes[each.final] = each.initial
    if pushed:
        loop.remove_variables(pushed)
    return bool(pushed)


@Step
def merge_loop_variables(loop: Loop) -> bool:
    """Variables that start equal and change alike, such as two counters, become one."""
    first: dict[Hashable, Variable] = {}
    twins = {each: twin for each in loop.variables if (twin := first.setdefault(_history(each), each)) is not each}
    for each, twin in twins.items():
        loop.body.replace_uses(each.current, twin.current)
        loop.cond.replace_uses(each.tested, twin.tested)
        loop.outcomes[each.final] = twin.final
    if twins:
        loop.remove_variables(twins)
    return bool(twins)


def _history(variable: Variable) -> Hashable:
    constant = variable.initial.const
    is_small = constant is not None and constant.size <= _MAX_COMPARED and not variable.initial.node.sealed
    start = constant.fingerprint if constant and is_small else variable.initial
    return start, 0 if variable.is_invariant else stride(variable) or variable.next


@Step
def remove_unused_loop_variables(loop: Loop) -> bool:
    """A variable goes, with all that only it needs, unless an output, an effect or the condition depends on it."""
    for each in loop.variables:
        if each.is_invariant:
            loop.outcomes.setdefault(each.final, each.initial)
    unused = loop.unused_variables()
    if len(unused) == len(loop.variables) or not unused:
        return False
    loop.remove_variables(unused)
    return True


@Step
def remove_idle_loop(loop: Loop) -> bool:
    """A loop goes if it never runs, or if it surely ends and nothing needs what it computes."""
    if loop.trips == 0 and not any(loop.cond.nodes.get(node.name) is node for node in loop.effects):
        loop.outcomes |= {each.final: each.initial for each in loop.variables if each.final not in loop.outcomes}
    elif loop.trips is None or not loop.only_computes or loop.needed():
        return False
    loop.variables = []
    return True
