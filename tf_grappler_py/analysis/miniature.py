"""Runs the arithmetic around a reduction on a tiny stand-in for its input, to tell what that arithmetic computes."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tf_grappler_py.analysis.probing import PIECEWISE, agree, formula_of, number_in
from tf_grappler_py.ir import Node, Shape, Value
from tf_grappler_py.ir.families import RESHAPES
from tf_grappler_py.ir.shape import least_size, product

_ROWS, _COLUMNS = 5, 2
_MAX_NODES = 160
_COPIES = RESHAPES | {"BroadcastTo", "Tile"}
_CURVES = frozenset({"Erf", "Erfc", "Exp", "Relu", "Relu6", "Sigmoid", "Tanh", "Minimum"})


class Miniature:
    """Each sample has three axes: trials, rows for all the reduced axes of `x`, and columns for all its others.

    A tensor has a sample only if it is either as long as `x` along each axis of a group, or of length one.
    """

    def __init__(self, x: Value, axes: Sequence[int], spreads: Sequence[float]) -> None:
        assert x.shape is not None
        self.shape, self.axes = x.shape, sorted(axes)
        self.others = [axis for axis in range(len(x.shape)) if axis not in axes]
        self.count = product([x.shape[axis] for axis in axes])  # How many elements a reduction takes.
        self._count = self.count if isinstance(self.count, int) else 1009 * least_size((self.count,))
        self._random = np.random.default_rng(0)
        self._trials = len(spreads)
        self.full = self.form(x.shape)
        self.x = self.draw(x.shape) * np.reshape(spreads, (-1, 1, 1))
        self.samples: dict[Value, Any] = {x: self.x}
        self.parameters: dict[Value, frozenset[Value]] = {x: frozenset()}  # The outside values that each depends on.

    def form(self, shape: Shape) -> tuple[int, int] | None:
        """The rows and columns of a tensor's sample."""
        if shape is None or len(shape) > len(self.shape):
            return None
        dims = (1,) * (len(self.shape) - len(shape)) + shape
        form = []
        for group, length in ((self.axes, _ROWS), (self.others, _COLUMNS)):
            if all(dims[axis] == 1 for axis in group):
                form.append(1)
            elif all(dims[axis] == self.shape[axis] for axis in group):
                form.append(length)
            elif group is self.others and group[-1] == len(dims) - 1 and product(dims) == dims[-1] == self.shape[-1]:
                form.append(length)  # A vector of channels, which is the same for each image of a batch.
            else:
                return None
        return form[0], form[1]

    def draw(self, shape: Shape) -> Any:
        return self._random.normal(0.5, 1, (self._trials, *(self.form(shape) or ())))

    def mean(self, sample: Any) -> Any:
        return sample.mean(axis=1, keepdims=True)

    def sum(self, sample: Any) -> Any:
        return self.mean(sample) * self._count

    def give(self, value: Value, sample: Any) -> None:
        self.samples[value], self.parameters[value] = sample, frozenset()

    def grow(self, max_parameters: int = 0) -> None:
        """Find samples for all that follows from those that there are, and from a few small outside values."""
        queue = [entry for value in self.samples for entry in _users(value)]
        heapq.heapify(queue)
        with np.errstate(all="ignore"):
            while queue and len(self.samples) < _MAX_NODES:
                node = heapq.heappop(queue)[-1]
                if len(node.outputs) == 1 and node.output not in self.samples and self._run(node, max_parameters):
                    for entry in _users(node.output):
                        heapq.heappush(queue, entry)

    def _run(self, node: Node, max_parameters: int) -> bool:
        form = self.form(node.output.shape)
        if form is None or node.sealed or node.op in _CURVES:
            return False
        is_copy, is_reduction = node.op in _COPIES, node.op in ("Mean", "Sum")
        operands = node.inputs[:1] if is_copy or is_reduction else node.inputs
        formula = self._reduction(node) if is_reduction else (lambda x: x) if is_copy else formula_of(node)
        # Variances are clipped at zero, and samples have none below. Any other bend might hide between them.
        if formula is None or (node.op in PIECEWISE and not (form[0] == 1 and number_in(operands[-1]) == 0)):
            return False
        inputs = [self._sample(value, max_parameters) for value in operands]
        parameters = frozenset().union(*(self.parameters.get(value, ()) for value in operands))
        if any(each is None for each in inputs) or len(parameters) > max_parameters:
            return False
        sample = formula(*inputs)
        if node.op in RESHAPES and self.form(operands[0].shape) != form:
            return False
        if np.broadcast_shapes(np.shape(sample)[1:], form) != form:
            return False
        self.samples[node.output] = np.broadcast_to(sample, (self._trials, *form))
        self.parameters[node.output] = parameters
        return True

    def _reduction(self, node: Node) -> Any:
        x, axes = node.inputs[0], node.inputs[1].ints()
        if x.shape == self.shape and axes is not None and x in self.samples:
            reduced = {axis % len(self.shape) for axis in axes}
            if all((axis in reduced) == (axis in self.axes) for axis, size in enumerate(self.shape) if size != 1):
                return self.mean if node.op == "Mean" else self.sum

    def _sample(self, value: Value, max_parameters: int) -> Any:
        if value in self.samples:
            return self.samples[value]
        if (number := number_in(value)) is not None:
            return number
        if value.op == "Cast" and value.node.inputs[0].items == (self.count,):
            return self._count
        if max_parameters and self.form(value.shape) not in (None, self.full) and value.dtype.is_floating:
            self.samples[value], self.parameters[value] = self.draw(value.shape), frozenset([value])
            return self.samples[value]

    def matches(self, sample: Any, wanted: Any) -> bool:
        slack = 1e-6 * np.abs(wanted).max(axis=(1, 2), keepdims=True)
        return sample.shape == wanted.shape and agree(sample, wanted, slack)

    def find(self, wanted: Any) -> list[Value]:
        """The values that come to `wanted`, in the order of the graph."""
        return [value for value, sample in self.samples.items() if self.matches(sample, wanted)]


def _users(value: Value) -> Iterator[tuple[int, int, Node]]:
    return ((user.position, user.serial, user) for user in (value.uses if value.const is None else ()))
