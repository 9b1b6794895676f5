"""Loads and runs a model before and after, and refuses a result that differs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.agreement import agreement
from tf_grappler_py.analysis.randomness import random_values
from tf_grappler_py.errors import CannotRunError, OptionError, RejectedInputsError, ResultsDifferError
from tf_grappler_py.ir.decode import find_value
from tf_grappler_py.models.inputs import Arrays, candidate_inputs
from tf_grappler_py.models.probing import traced_back
from tf_grappler_py.models.references import init_ops
from tf_grappler_py.models.running import Call, LoadedModel, session_config
from tf_grappler_py.models.signatures import Signature, decode, needed_nodes
from tf_grappler_py.models.sources import Source, first_line
from tf_grappler_py.report import Report
from tf_grappler_py.tf_internals import eager_context
from tf_grappler_py.ties import differs_at_ties

_ROUNDS = 2  # The second shows what the first did to the model's state.
_REDRAWS, _REDRAW_SECONDS = 200, 5.0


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
        self.calls: list[Call] = []
        self._expected: list[Arrays] = []
        try:
            with self._load(self.original) as model:
                is_clean = self._find_calls(model, signatures, given)
            if not is_clean:  # A call that failed may have changed the state.
                self._expected = self._in_session(self.original, self.calls)
        except CannotRunError as error:
            self.calls = []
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
                        self.calls.append(Call(signature, inputs))
                    break
        self._explain(signatures, given, errors)
        return is_clean

    def _explain(self, signatures: Sequence[Signature], given: Sequence[Arrays], errors: dict[str, Any]) -> None:
        ran = {call.signature.name for call in self.calls}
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
        if not self.calls:
            return
        ways: dict[str, Player] = {"with built-in Grappler off": self._in_session, "in a stock Session": self._in_stock}
        if self._meta_graph.object_graph_def.nodes:
            ways["under tf.saved_model.load"] = self._as_object
        checked = [way for way, play in ways.items() if self._verify_way(written, way, play)]
        names = ", ".join(dict.fromkeys(repr(call.signature.name) for call in self.calls))
        self.report.note(f"Checked {names} against the original: {', '.join(checked)}.")

    def verify_in_memory(self, model: Source) -> None:
        """For a candidate that is not written yet."""
        self._verify_way(model, "in a stock Session", self._in_stock)

    def _verify_way(self, written: Source, way: str, play: Player) -> bool:
        is_reference = play == self._in_session
        try:
            actual = play(written, self.calls)
        except CannotRunError as error:
            try:
                if not is_reference:
                    play(self.original, self.calls)
            except CannotRunError as own:
                self.report.note(f"Not checked {way}, where the original fails too: {own}")
                return False
            raise ResultsDifferError(f"the optimized model fails {way}, so it was not written: {error}") from None
        differences = list(self._differences(self._expected, actual))
        if differences and not is_reference:  # The loader's own optimizer may change the original in the same way.
            with contextlib.suppress(CannotRunError):
                differences = list(self._differences(play(self.original, self.calls), actual))
        if differences:
            raise ResultsDifferError(f"results differ {way}, so nothing was written: {differences[0]}")
        return True

    def _differences(self, expected: list[Arrays], actual: list[Arrays]) -> Iterator[str]:
        for call, wanted, got in zip(self.calls, expected, actual):
            signature = call.signature
            result = agreement(wanted, got, self.tolerance)
            if not result.agrees:
                drawn = {key for name, key in self._drawn_outputs if name == signature.name}
                result = agreement(wanted, got, self.tolerance, drawn, partial(self._differs_at_ties, call))
            for output in result.unchecked:
                self.report.note(f"Output {output.name!r} of {signature.name!r} is unchecked: {output.reason}.")
            yield from (f"in signature {signature.name!r}, output {output}" for output in result.differing)

    def _differs_at_ties(self, call: Call, key: str, *compared: Any) -> bool | None:
        load = partial(LoadedModel, self.original, time_limit=self.time_limit)
        return differs_at_ties(*traced_back(self._meta_graph, load, *call, key), *compared)

    @cached_property
    def _drawn_outputs(self) -> set[tuple[str, str]]:
        """Those that depend on unseeded draws, by signature and key. A draw in a branch not taken excuses nothing."""
        graph, library = decode(self._meta_graph)
        ports = {(each.name, key): port for each, _ in self.calls for key, port in each.outputs.items() if port.dtype}
        ends = [name for call in self.calls for name in call.signature.fetches] + init_ops(self._meta_graph)
        random = random_values(needed_nodes(graph, ends), library)
        suspects = {name for name, port in ports.items() if find_value(graph, port.name) in random}
        varied: set[tuple[str, str]] = set()
        if suspects:
            end = time.monotonic() + _REDRAW_SECONDS
            with self._load(self.original) as model:
                for _ in range(_REDRAWS):
                    for call, wanted in zip(self.calls, self._expected):
                        again = agreement(wanted, model.call(*call), self.tolerance / 10)
                        varied.update((call.signature.name, each.name) for each in again.differing)
                    if varied >= suspects or time.monotonic() > end:
                        break
        return suspects & varied

    @property
    def _meta_graph(self) -> Any:
        return self.original.meta_graphs[self.index]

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
