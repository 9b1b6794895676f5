"""Runs forms of a function on its real arguments without leaving a trace, and checks them against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.agreement import agreement
from tf_grappler_py.analysis.effects import has_effect
from tf_grappler_py.analysis.randomness import draws_unseeded_numbers
from tf_grappler_py.analysis.variables import is_only_read
from tf_grappler_py.ir import Node
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.runtime.launch import Launcher
from tf_grappler_py.runtime.scratch import read_variable, scratch_copies

# What these do stays within copies of variables, or within kernels of the trial's own.
_CONTAINED = (
    "Assert",
    "Assign",
    "CheckNumerics",
    "LookupTableFind",
    "LookupTableSize",
    "ResourceApply",
    "ResourceScatter",
    "ResourceSparseApply",
    "ResourceStridedSlice",
    "RngReadAndSkip",
    "Stateful",
)
_SPECIAL = (np.nan, np.inf, -np.inf)
# Adam makes whole steps out of the rounding error in a gradient of zero, so updates are compared as a whole.
_UPDATE_TOLERANCE = 500


def obstacle_to_trials(draft: Draft) -> Node | None:
    """A node that must not run an extra time, such as a print, an iterator or a collective."""
    for node in draft.nodes():
        is_contained = node.attrs.functions or "seed2" in node.attrs or node.op.startswith(_CONTAINED)
        if not is_contained and has_effect(node, draft.library):
            return node


def draws_numbers(draft: Draft) -> bool:
    return any("seed2" in node.attrs for node in draft.nodes())


def fix_seeds(draft: Draft) -> None:
    """Make all forms of a trial draw the same numbers."""
    for graph in draft.graphs():
        for node in graph:
            if draws_unseeded_numbers(node) and "seed2" in node.attrs:
                graph.set_attrs(node, node.attrs.changed(seed=1, seed2=1))


class Outcome(NamedTuple):
    outputs: list[Any]
    updates: list[np.ndarray]  # How each written variable changed.


class Bench:
    """The arguments of one call. Each run gets copies of the variables that the function writes."""

    def __init__(self, draft: Draft, inputs: Sequence[Any], captured: Sequence[Any]) -> None:
        assert draft.body is not None
        self._inputs, self._explicit = [*inputs, *captured], len(inputs)
        handles = [(index, arg.output) for index, arg in enumerate(draft.body.args) if arg.output.dtype is tf.resource]
        self._written = {id(self._inputs[i]) for i, handle in handles if not is_only_read(handle, draft.library)}
        self._awkward = [self._inputs, *self._with_special_values()]

    def _with_special_values(self) -> list[list[Any]]:
        """The arguments again, with NaN and infinities in a few places, which compiled code might lose."""
        floats = [x.dtype.is_floating and index < self._explicit for index, x in enumerate(self._inputs)]
        if not any(floats):
            return []
        return [[_spoilt(x, seed) if is_float else x for seed, (x, is_float) in enumerate(zip(self._inputs, floats))]]

    def arguments(self, launcher: Launcher, inputs: list[Any] | None = None) -> list[Any]:
        return self._bind(launcher, self._copies(inputs or self._inputs))

    def _copies(self, inputs: list[Any]) -> list[Any]:
        written = [x for x in inputs if id(x) in self._written]
        copies = dict(zip(map(id, written), scratch_copies(written)))
        return [copies.get(id(x), x) for x in inputs]

    def _bind(self, launcher: Launcher, inputs: list[Any]) -> list[Any]:
        return inputs[: self._explicit] + launcher.program.bound_inputs(inputs[self._explicit :])

    def run(self, launcher: Launcher) -> list[Outcome | None]:
        """The outcome on the real arguments, and then on awkward ones, where None stands for an error."""
        outcomes: list[Outcome | None] = []
        for inputs in self._awkward:
            copies = self._copies(inputs)
            try:
                outputs = launcher(self._bind(launcher, copies))
            except tf.errors.OpError:
                if not outcomes:
                    raise
                outcomes.append(None)
            else:
                pairs = [(read_variable(a), read_variable(b)) for a, b in zip(inputs, copies) if a is not b]
                outcomes.append(Outcome(outputs, [] if outcomes else [_change(*pair) for pair in pairs]))
        return outcomes


def _spoilt(x: tf.Tensor, seed: int) -> tf.Tensor:
    array = np.array(x.numpy())
    # One row at most gets each, so that others come through a network unharmed.
    count = min(len(_SPECIAL), len(array) if array.ndim else 1, array.size)
    rows = np.random.default_rng(seed).permutation(len(array) if array.ndim else 1)[:count]
    for row, special in zip(rows, _SPECIAL):
        flat = array.reshape(len(array) if array.ndim else 1, -1)
        flat[row, flat.shape[1] // 2] = special
    return tf.constant(array)


def _change(before: Any, after: Any) -> np.ndarray:
    if not after.dtype.is_floating or before.shape != after.shape:
        return np.asarray(after.numpy())
    return np.asarray(after.numpy(), np.float64) - np.asarray(before.numpy(), np.float64)


def difference(expected: list[Outcome | None], actual: list[Outcome | None], tolerance: float) -> str:
    """How a form departs from the reference. Empty if it does not."""
    for wanted, got, inputs in zip(expected, actual, ("", " with NaN and infinity in its arguments")):
        if wanted is None or got is None:
            if wanted is not got:
                return f"only one of it and the reference raises{inputs}"
        elif not (verdict := agreement(wanted.outputs, got.outputs, tolerance)):
            return f"output {verdict}{inputs}"
        elif not _updates_agree(wanted.updates, got.updates, min(tolerance * _UPDATE_TOLERANCE, 0.5)):
            return "it updates variables differently"
    return ""


def _updates_agree(expected: list[np.ndarray], actual: list[np.ndarray], tolerance: float) -> bool:
    error = size = 0.0
    for wanted, got in zip(expected, actual):
        if wanted.dtype == np.float64 and wanted.shape == got.shape:
            error, size = error + np.sum(np.square(got - wanted)), size + np.sum(np.square(wanted))
        elif not np.array_equal(wanted, got):
            return False
    return bool(error <= tolerance**2 * size)
