"""Which variables `freeze` turns into constants, and their values. All traces of a function share one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.variables import is_only_read
from tf_grappler_py.ir import Graph, Library
from tf_grappler_py.runtime.scratch import new_variable, read_variable
from tf_grappler_py.tf_internals import ops


@dataclass
class Frozen:
    name: str
    handle: tf.Tensor
    value: tf.Tensor  # Shares the variable's buffer until that is next written.
    _stand_in: tf.Tensor | None = None

    def stand_in(self) -> tf.Tensor:
        """The handle of a private variable with the frozen value, for graphs that run as they were traced."""
        if not tf.executing_eagerly():
            return new_variable(self.value)  # Made in the graph, so that saving has nothing to track.
        if self._stand_in is None:
            self._stand_in = new_variable(self.value)
        return self._stand_in


class Snapshot:
    def __init__(self) -> None:
        self.version = 0  # Grows when what was built on the snapshot is out of date.
        self.refusal = ""  # Why nothing is frozen.
        self._frozen: dict[int, Frozen] = {}  # By the identity of the handle.
        self._written: dict[int, tf.Tensor] = {}

    def admit(self, concrete: Any, body: Graph, library: Library) -> None:
        """Take the values that one more trace reads, and give up those that it writes."""
        captured = concrete.captured_inputs
        explicit = len(body.args) - len(captured)
        variables = {id(part.handle): part for variable in concrete.variables for part in _components(variable)}
        for index, arg in enumerate(body.args):
            if arg.output.dtype is not tf.resource:
                continue
            handle = captured[index - explicit] if index >= explicit else None
            variable = variables.get(id(handle))
            if is_only_read(arg.output, library):
                if isinstance(handle, ops.EagerTensor) and arg.has_consumers:
                    self._take(handle, variable.name if variable is not None else arg.name)
            elif handle is None and "holds" in arg.attrs:
                self._refuse(f"it writes its argument {arg.name}, which may be any variable")
            elif variable is not None and variable.trainable:
                self._refuse(f"it writes the trainable variable {variable.name}, so it is training")
            elif handle is not None:
                self._written[id(handle)] = handle
                self.version += self._frozen.pop(id(handle), None) is not None

    def _take(self, handle: tf.Tensor, name: str) -> None:
        key = id(handle)
        if key in self._frozen or key in self._written or self.refusal:
            return
        if (value := read_variable(handle)) is not None and value.dtype is not tf.variant:
            self._frozen[key] = Frozen(name, handle, value)

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"Nothing was frozen: {reason}."
        self.version += bool(self._frozen)
        self._frozen = {}

    def refresh(self) -> None:
        before, self._frozen = self._frozen, {}
        for frozen in before.values():
            self._take(frozen.handle, frozen.name)
        self.version += 1

    def among(self, captured: Sequence[Any]) -> dict[int, Frozen]:
        """The frozen ones of a trace's captured inputs, by position."""
        return {index: self._frozen[id(each)] for index, each in enumerate(captured) if id(each) in self._frozen}

    def standing_in(self, captured: Sequence[Any]) -> list[Any]:
        """`captured`, with a stand-in for each frozen variable."""
        frozen = self.among(captured)
        return [frozen[index].stand_in() if index in frozen else each for index, each in enumerate(captured)]


def _components(variable: Any) -> Sequence[Any]:
    """A distributed variable has one for each device."""
    return variable.values if isinstance(variable, tf.distribute.DistributedValues) else [variable]
