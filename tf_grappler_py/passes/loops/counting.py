"""Counters, and how many trips a loop makes."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Dim, Symbol, Value
from tf_grappler_py.ir.families import ADDS
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.loop import Loop, Variable, origin

# With the counter on the left: which way it must move to end the loop, and whether the limit itself is a trip.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
_CONNECTIVES = frozenset({*_COMPARISONS, "LogicalAnd", "Identity", "Const"})


class _Bound(NamedTuple):
    """One of the tests that a condition joins with `and`."""

    test: Value
    trips: Dim | None  # After how many it fails.
    limit: Value | None = None  # Outside the loop.


def stride(variable: Variable) -> int | None:
    """What each trip adds to an integer scalar, if that is a constant."""
    node = variable.next.node
    if variable.current.dtype not in (tf.int32, tf.int64) or variable.initial.shape != () or node.sealed:
        return None
    if node.op in ADDS or node.op == "Sub":
        operands = [origin(value) for value in node.inputs]
        counter, step = operands if node.op == "Sub" or operands[0] is variable.current else operands[::-1]
        if counter is variable.current and step.const is not None and step.const.shape == ():
            return step.const.items[0] * (-1 if node.op == "Sub" else 1)


def indices(loop: Loop, value: Value) -> range | Symbol | None:
    """The numbers that `value` runs through. A symbol stands for those from zero up to it."""
    variable = loop.variable(value)
    if variable is None or loop.trips is None or not (step := stride(variable)):
        return None
    if (start := variable.initial.ints()) is None:
        return None
    if isinstance(loop.trips, int):
        end = start[0] + loop.trips * step
        return range(start[0], end, step) if value.dtype.min <= end <= value.dtype.max else None
    return loop.trips if start == (0,) and step == 1 else None


def count_trips(loop: Loop) -> None:
    if any(node.attrs.info and node.op not in _CONNECTIVES for node in loop.cond.nodes.values()):
        loop.context.simplify(loop.cond, loop.context)
    bounds = _bounds(loop)
    binding = _binding(bounds)
    loop.trips = binding.trips if binding else 0 if _fails_at_once(loop) else None
    for variable in loop.variables:
        numbers = indices(loop, variable.current)
        if isinstance(numbers, range):
            loop.outcomes[variable.final] = loop.outside.const(numbers.stop, variable.current.dtype)
        elif numbers and binding and binding.limit:
            loop.outcomes[variable.final] = loop.outside.cast(binding.limit, variable.current.dtype)


@Step
def simplify_loop_condition(loop: Loop) -> bool:
    """Of several limits on a loop's counters, only the one that is reached first is tested."""
    result = loop.cond.results[0]
    if origin(result.inputs[0]).op != "LogicalAnd" or any(node.controls for node in loop.cond.nodes.values()):
        return False
    binding = _binding(_bounds(loop))
    if binding:
        loop.cond.set_input(result, 0, binding.test)
        loop.remove_variables([])
    return bool(binding)


def _binding(bounds: list[_Bound]) -> _Bound | None:
    if all(isinstance(bound.trips, int) for bound in bounds):
        return min(bounds, key=lambda bound: bound.trips or 0)
    return bounds[0] if all(bound.trips == bounds[0].trips is not None for bound in bounds) else None


def _bounds(loop: Loop) -> list[_Bound]:
    outside = _evaluate_condition(loop, [each for each in loop.variables if each.is_invariant])
    tests, stack = {}, [loop.cond.results[0].inputs[0]]
    while stack:
        test = origin(stack.pop())
        if test not in tests:
            tests[test] = test.op == "LogicalAnd" and not test.node.sealed
            stack += test.node.inputs if tests[test] else ()
    return [_bound(loop, test, outside) for test, is_conjunction in tests.items() if not is_conjunction]


def _bound(loop: Loop, test: Value, outside: dict[Value, Value]) -> _Bound:
    if test.op not in _COMPARISONS or test.node.sealed:
        return _Bound(test, None)
    (direction, inclusive), (left, right) = _COMPARISONS[test.op], test.node.inputs
    if left in outside:
        left, right, direction = right, left, -direction
    counter, limit = loop.variable(left), outside.get(right)
    step = counter and stride(counter)
    if not (counter and step and step * direction > 0 and limit and limit.shape == () and limit.items):
        return _Bound(test, None)
    start, end = counter.initial.ints(), limit.items[0]
    if start and isinstance(end, int):
        trips = max(0, -((start[0] - end - direction * inclusive) // step))
        wraps_around = not limit.dtype.min <= start[0] + trips * step <= limit.dtype.max
        return _Bound(test, None if wraps_around else trips, limit)
    return _Bound(test, end if (start, step, inclusive) == ((0,), 1, 0) else None, limit)


def _fails_at_once(loop: Loop) -> bool:
    outside = _evaluate_condition(loop, loop.variables)
    result = loop.cond.results[0].inputs[0]
    return result in outside and outside[result].shape == () and outside[result].is_filled_with(False)


def _evaluate_condition(loop: Loop, variables: list[Variable]) -> dict[Value, Value]:
    """The condition's values outside the loop, as far as they follow from these variables' initial values."""
    outside = {each.tested: each.initial for each in variables}
    for node in loop.cond.order():
        if node.attrs.pure and not node.sealed and not node.controls and all(v in outside for v in node.inputs):
            outputs = loop.outside.add(node.attrs, [outside[value] for value in node.inputs])
            if outputs[0].const or not may_raise(outputs[0].node):
                outside.update(zip(node.outputs, outputs))
    return outside
