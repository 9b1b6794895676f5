"""Recurrent cells that TensorFlow has one kernel for."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tf_grappler_py.ir import Dim, Value, make_attrs
from tf_grappler_py.ir.families import ADDS
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.affine import Term, gate, join, joined_bias, joined_weights, operands, width
from tf_grappler_py.passes.loops.batching import Batch
from tf_grappler_py.passes.loops.costs import can_stack
from tf_grappler_py.passes.loops.loop import Loop, Variable
from tf_grappler_py.passes.loops.sequences import collectors, fill_list, zeros
from tf_grappler_py.passes.pruning import prune
from tf_grappler_py.rewrite import Builder, HoldBack

_SUMS = (*ADDS, "AddN")


class _Mixture(NamedTuple):
    mixed: Value
    keep: Value
    state: Value
    weight: Value
    update: Value


class _Lstm(NamedTuple):
    previous: Value  # The cell's state before the step.
    cell: Value
    hidden: Value
    gates: list[list[Term]]  # Input, forget, update and output.


def _either_way(value: Value, *ops: str) -> list[tuple[Value, Value]]:
    """The two operands of a commutative op, in both orders."""
    inputs = value.node.inputs
    if value.op not in ops or len(inputs) != 2:
        return []
    return [(inputs[0], inputs[1]), (inputs[1], inputs[0])]


def _mixtures(loop: Loop, kernel: str) -> Iterator[_Mixture]:
    """The ways to read a value of the body as `keep * state + weight * update`, if the kernel could compute it."""
    target = loop.context.target
    for node in [node for node in loop.body.order() if node.op in _SUMS]:
        mixed = node.output
        if mixed.dtype is not tf.float32 or mixed.rank != 2:
            continue
        for old, new in _either_way(mixed, *_SUMS):
            for kept, added in itertools.product(_either_way(old, "Mul"), _either_way(new, "Mul")):
                if not mixed.uses or any(value.shape != mixed.shape for value in (*kept, *added)):
                    continue
                if loop.variable(kept[1]) and target.can_run(
                    make_attrs(kernel, T=tf.float32), target.device_type(loop.node)
                ):
                    yield _Mixture(mixed, *kept, *added)


def _lstm_cells(loop: Loop) -> Iterator[_Lstm]:
    for cell, forget, previous, admit, update in _mixtures(loop, "BlockLSTMV2"):
        squashed = [user.output for user in cell.uses if user.op == "Tanh"]
        for product in [user.output for value in squashed for user in value.uses if user.op == "Mul"]:
            output = next(each for each, other in _either_way(product, "Mul") if other in squashed)
            activations = (admit, "Sigmoid"), (forget, "Sigmoid"), (update, "Tanh"), (output, "Sigmoid")
            try:
                gates = [gate(loop, *each) for each in activations]
            except HoldBack:
                continue
            if output.shape == cell.shape:
                yield _Lstm(previous, cell, product, gates)


@Step
def block_lstm(loop: Loop) -> bool:
    """A loop over an LSTM cell becomes one `BlockLSTMV2`."""
    for lstm in _lstm_cells(loop):
        cell = loop.variable(lstm.previous)
        hidden = [each for each in loop.variables if each.next is lstm.hidden and each.current in operands(lstm.gates)]
        if cell and cell.next is lstm.cell and len(hidden) == 1 and can_stack(lstm.cell, loop.trips):
            with contextlib.suppress(HoldBack):
                _run_as_block(loop, hidden[0], cell, lstm.gates)
                return True
    return False


def _run_as_block(loop: Loop, hidden: Variable, cell: Variable, gates: list[list[Term]]) -> None:
    b, batch = loop.outside, Batch(loop)
    inputs = [operand for operand in operands(gates) if operand is not hidden.current]
    lists = [each for each in collectors(loop) if each.item in (hidden.next, cell.next)]
    states = [each for each in loop.variables if each.next in (hidden.next, cell.next)]
    others = set(loop.variables) - {*states, *(each.variable for each in lists)}
    if not inputs or not all(map(batch.has, inputs)) or any(each.tested.uses for each in states):
        raise HoldBack
    if not others.isdisjoint(loop.needed()):
        raise HoldBack  # The loop would stay, and do the work again.
    if any(each.initial.shape != cell.current.shape for each in states):
        raise HoldBack
    assert loop.trips is not None
    x = join(b, [batch.stacked(each) for each in inputs], 2)
    parameters = _parameters(loop, gates, inputs, hidden.current)
    outputs = _block(b, loop.trips, x, cell.initial, hidden.initial, parameters)
    history = dict(zip((cell.next, hidden.next), outputs))
    for collector in lists:
        fill_list(loop, collector, history[collector.item])
    for state in states:
        loop.outcomes[state.final] = _last_state(loop, state.initial, history[state.next])


def _parameters(loop: Loop, gates: list[list[Term]], inputs: list[Value], hidden: Value) -> list[Value]:
    """The weights, the peepholes and the bias, outside the loop."""
    b, units, rows = loop.outside, width(hidden), (hidden.shape or ())[0]
    weights = [joined_weights(loop, gates, operand) for operand in (*inputs, hidden)]
    # The kernel logs a warning on every call if a step has an odd number of inputs or of states.
    if not isinstance(rows, int) or rows % 2:
        if units % 2:
            raise HoldBack
        if sum(map(width, inputs)) % 2:
            weights.insert(-1, zeros(b, (1, 4 * units), tf.float32))
    return [join(b, weights, 0), zeros(b, (units,), tf.float32), joined_bias(loop, gates, units)]


def _block(b: Builder, steps: Dim, x: Value, cell: Value, hidden: Value, parameters: list[Value]) -> list[Value]:
    """The cell's state and output after each step."""
    weights, peephole, bias = parameters
    length = b.cast(b.size(steps, x), tf.int64)
    if (weights.shape or ())[0] != width(x) + width(hidden):
        x = b.op("Pad", x, b.const([[0, 0], [0, 0], [0, 1]]))
    outputs = b.outputs("BlockLSTMV2", length, x, cell, hidden, weights, peephole, peephole, peephole, bias)
    for value in outputs:
        value.shape = (steps, *(cell.shape or ()))
    return [outputs[1], outputs[6]]


def _last_state(loop: Loop, initial: Value, history: Value) -> Value:
    b = loop.outside
    if not loop.surely_runs:
        last = b.op("StridedSlice", history, [-1], [0], [1], end_mask=1)
        history = b.op("ConcatV2", b.op("ExpandDims", initial, 0), last, 0)
    return b.op("StridedSlice", history, [-1], [0], [1], shrink_axis_mask=1)


@Step
def block_lstm_cell(loop: Loop) -> bool:
    """An LSTM cell in a loop that does more, such as masking, becomes a `BlockLSTMV2` of one step."""
    b, changed = loop.inside, False  # `LSTMBlockCell` would reject an empty batch.
    for lstm in _lstm_cells(loop):
        by_width = sorted(operands(lstm.gates), key=lambda operand: operand.shape == lstm.cell.shape)
        if len(by_width) < 2 or by_width[-1].shape != lstm.cell.shape:
            continue
        *inputs, hidden = by_width
        with contextlib.suppress(HoldBack):
            parameters = [loop.inner(value, "lstm") for value in _parameters(loop, lstm.gates, inputs, hidden)]
            outputs = _block(b, 1, b.op("ExpandDims", join(b, inputs, 1), 0), lstm.previous, hidden, parameters)
            for old, new in zip((lstm.cell, lstm.hidden), outputs):
                loop.substitute(old, b.op("Squeeze", new, squeeze_dims=[0]))
            changed = True
    prune(loop.body, loop.context)
    return changed


@Step
def block_gru_cell(loop: Loop) -> bool:
    """A GRU cell that resets its state before the product becomes one `GRUBlockCell`."""
    changed = False
    for mixed, keep, state, rest, update in _mixtures(loop, "GRUBlockCell"):
        if rest.op == "Sub" and rest.node.inputs[0].is_filled_with(1) and rest.node.inputs[1] is keep:
            with contextlib.suppress(HoldBack):
                loop.substitute(mixed, _gru_cell(loop, state, keep, update))
                changed = True
    prune(loop.body, loop.context)
    return changed


def _gru_cell(loop: Loop, state: Value, keep: Value, update: Value) -> Value:
    candidate, units = [gate(loop, update, "Tanh")], width(state)
    resets = {x: reset for x in operands(candidate) for reset, h in _either_way(x, "Mul") if h is state}
    if len(resets) != 1 or len(operands(candidate)) != 2:
        raise HoldBack
    ((reset_state, reset),) = resets.items()
    (x,) = (operand for operand in operands(candidate) if operand is not reset_state)
    gates = [gate(loop, reset, "Sigmoid"), gate(loop, keep, "Sigmoid")]
    if reset.shape != state.shape or x is state or set(operands(gates)) != {x, state}:
        raise HoldBack
    parameters = [
        join(loop.outside, [joined_weights(loop, gates, operand) for operand in (x, state)], 0),
        join(loop.outside, [joined_weights(loop, candidate, operand) for operand in (x, reset_state)], 0),
        joined_bias(loop, gates, units),
        joined_bias(loop, candidate, units),
    ]
    following = loop.inside.outputs("GRUBlockCell", x, state, *(loop.inner(each, "gru") for each in parameters))[3]
    following.shape = state.shape
    return following
