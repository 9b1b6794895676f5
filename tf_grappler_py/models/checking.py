"""Loads and runs a model before and after, and refuses a result that differs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.agreement import agreement
from tf_grappler_py.errors import CannotRunError, OptionError, RejectedInputsError, ResultsDifferError
from tf_grappler_py.models.inputs import Arrays, candidate_inputs
from tf_grappler_py.models.probing import traced_back
from tf_grappler_py.models.references import init_ops
from tf_grappler_py.models.running import LoadedModel, session_config
from tf_grappler_py.models.signatures import Signature
from tf_grappler_py.models.sources import Source, first_line
from tf_grappler_py.report import Report
from tf_grappler_py.tf_internals import eager_context, op_def_registry
from tf_grappler_py.ties import differs_at_ties

_ROUNDS = 2  # The second shows what the first did to the model's state.
_REDRAWS, _REDRAW_SECONDS = 200, 5.0


class Call(NamedTuple):
    signature: Signature
    inputs: Arrays


Player = Callable[[Source, Sequence[Call]], list[Arrays]]


@dataclass
class Check:
    """Of one meta graph. Its reference is the original with built-in Grappler off."""

    original: Source
    index: int
    report: Report
    tolerance: float
    time_limit: float

    def record(self, signatures: Sequence[Signature], given: Sequence[Arrays]) -> None:
        """Run the original. `given` has the user's inputs for each signature."""
        self._calls: list[Call] = []
        self._expected: list[Arrays] = []
        self._draws = False
        try:
            with self._load(self.original) as model:
                is_clean = self._find_calls(model, signatures, given)
                ends = [name for call in self._calls for name in call.signature.fetches]
                nodes = model.node_defs([*ends, *init_ops(self.original.meta_graphs[self.index])], ())
                self._draws = any(map(_draws_unseeded, nodes))
            if not is_clean:  # A call that failed may have changed the state.
                self._expected = self._in_session(self.original, self._calls)
        except CannotRunError as error:
            self._calls = []
            self.report.note(f"The results were not checked, as the original cannot be run here: {error}")
        if not signatures:
            self.report.note("The results were not checked: the model has no signature.")

    def _find_calls(self, model: LoadedModel, signatures: Sequence[Signature], given: Sequence[Arrays]) -> bool:
        is_clean = True
        errors: dict[str, CannotRunError] = {}
        for seed in range(_ROUNDS):
            for signature, values in zip(signatures, given):
                error = errors.get(signature.name)
                if error and not isinstance(error, RejectedInputsError):
                    continue
                for inputs in candidate_inputs(signature, values, seed):
                    try:
                        self._expected.append(model.call(signature, inputs))
                    except CannotRunError as failure:
                        is_clean = False
                        errors.setdefault(signature.name, failure)
                        if isinstance(failure, RejectedInputsError):
                            continue
                    else:
                        self._calls.append(Call(signature, inputs))
                    break
        self._explain(signatures, given, errors)
        return is_clean

    def _explain(self, signatures: Sequence[Signature], given: Sequence[Arrays], errors: dict[str, Any]) -> None:
        ran = {call.signature.name for call in self._calls}
        fed = [signature.name for signature, values in zip(signatures, given) if values]
        if fed and all(name not in ran and isinstance(errors.get(name), RejectedInputsError) for name in fed):
            raise OptionError(f"the original model fails on the given inputs: {errors[fed[0]]}")
        for signature in (each for each in signatures if each.name not in ran):
            cause = errors.get(signature.name, "no values can be generated for its inputs")
            if isinstance(cause, RejectedInputsError):
                cause = f"it needs inputs that it accepts (--inputs), and failed with: {cause}"
            self.report.note(f"Signature {signature.name!r} was not checked: {cause}")

    def verify(self, written: Source) -> None:
        """Run the written model in each way that it can be loaded."""
        if not self._calls:
            return
        ways: dict[str, Player] = {"with built-in Grappler off": self._in_session, "in a stock Session": self._in_stock}
        if self.original.meta_graphs[self.index].object_graph_def.nodes:
            ways["under tf.saved_model.load"] = self._as_object
        checked = [way for way, play in ways.items() if self._verify_way(written, way, play)]
        names = ", ".join(dict.fromkeys(repr(call.signature.name) for call in self._calls))
        self.report.note(f"Checked {names} against the original: {', '.join(checked)}.")

    def _verify_way(self, written: Source, way: str, play: Player) -> bool:
        is_reference = play == self._in_session
        try:
            actual = play(written, self._calls)
        except CannotRunError as error:
            try:
                is_reference or play(self.original, self._calls)
            except CannotRunError as own:
                self.report.note(f"Not checked {way}, where the original fails too: {own}")
                return False
            raise ResultsDifferError(f"the optimized model fails {way}, so it was not written: {error}") from None
        differences = list(self._differences(self._expected, actual))
        if differences and not is_reference:  # The loader's own optimizer may change the original in the same way.
            with contextlib.suppress(CannotRunError):
                differences = list(self._differences(play(self.original, self._calls), actual))
        if differences:
            raise ResultsDifferError(f"results differ {way}, so nothing was written: {differences[0]}")
        return True

    def _differences(self, expected: list[Arrays], actual: list[Arrays]) -> Iterator[str]:
        for call, wanted, got in zip(self._calls, expected, actual):
            result = agreement(wanted, got, self.tolerance)
            if not result.agrees:
                drawn = self._drawn_outputs.get(call.signature.name, set())
                result = agreement(wanted, got, self.tolerance, drawn, partial(self._differs_at_ties, call))
            for output in result.unchecked:
                self.report.note(f"Output {output.name!r} of {call.signature.name!r} is unchecked: {output.reason}.")
            yield from (f"in signature {call.signature.name!r}, output {output}" for output in result.differing)

    def _differs_at_ties(self, call: Call, key: str, *compared: Any) -> bool | None:
        load = partial(LoadedModel, self.original, time_limit=self.time_limit)
        return differs_at_ties(*traced_back(self.original.meta_graphs[self.index], load, *call, key), *compared)

    @cached_property
    def _drawn_outputs(self) -> dict[str, set[str]]:
        """The outputs of the original that change from load to load or from call to call, if it draws at all."""
        drawn: dict[str, set[str]] = {}
        if self._draws:
            end = time.monotonic() + _REDRAW_SECONDS
            with self._load(self.original) as model:
                for _ in range(_REDRAWS):
                    for call, wanted in zip(self._calls, self._expected):
                        again = agreement(wanted, model.call(*call), self.tolerance / 10)
                        drawn.setdefault(call.signature.name, set()).update(each.name for each in again.differing)
                    if time.monotonic() > end:
                        break
        return drawn

    def _load(self, source: Source, builtin_grappler: bool = False) -> LoadedModel:
        return LoadedModel(source, source.meta_graphs[self.index], session_config(builtin_grappler), self.time_limit)

    def _in_session(self, source: Source, calls: Sequence[Call], builtin_grappler: bool = False) -> list[Arrays]:
        with self._load(source, builtin_grappler) as model:
            return [model.call(*call) for call in calls]

    def _in_stock(self, source: Source, calls: Sequence[Call]) -> list[Arrays]:
        return self._in_session(source, calls, builtin_grappler=True)

    def _as_object(self, source: Source, calls: Sequence[Call]) -> list[Arrays]:
        """These calls have finished in a Session, and so are known to be harmless and to end."""
        try:
            with eager_context.eager_mode():
                loaded = tf.saved_model.load(str(source.path))
                return [_call_function(loaded.signatures[call.signature.name], call) for call in calls]
        except Exception as error:  # The loader runs the revivers of Keras and others, which may raise anything.
            raise CannotRunError(first_line(error)) from None


def _call_function(function: Any, call: Call) -> Arrays:
    ports = call.signature.inputs
    outputs = function(**{key: tf.constant(value, ports[key].dtype) for key, value in call.inputs.items()})
    parts = [part for key in sorted(outputs) for part in tf.nest.flatten(outputs[key], expand_composites=True)]
    arrays = [np.asarray(part.numpy(), part.dtype.as_numpy_dtype) for part in parts]
    return dict(zip(call.signature.outputs, arrays, strict=True))


def _draws_unseeded(node: Any) -> bool:
    definition = op_def_registry.get(node.op)
    if definition is None or not definition.is_stateful:
        return False
    takes_seed = any(attr.name == "seed2" for attr in definition.attr)
    is_seeded = any(node.attr[name].i for name in ("seed", "seed2") if name in node.attr)
    return (takes_seed and not is_seeded) or node.op in ("NonDeterministicInts", "Timestamp")
