"""One trace of an optimized function: its forms, and which of them a call runs."""

from __future__ import annotations

import copy
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.effects import draws_seeded_numbers
from tf_grappler_py.analysis.exemptions import Exemptions, is_compiled
from tf_grappler_py.analysis.target import Target, is_gpu_set_aside
from tf_grappler_py.options import Options
from tf_grappler_py.report import Report
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.runtime.builtin_off import builtin_grappler_off
from tf_grappler_py.runtime.forms import Choice
from tf_grappler_py.runtime.importing import import_program, wrap_call
from tf_grappler_py.runtime.launch import Launcher
from tf_grappler_py.runtime.snapshot import Snapshot
from tf_grappler_py.runtime.tuning import Tuner
from tf_grappler_py.tf_internals import (
    ConcreteFunction,
    gradients_util,
    handle_data_util,
    record,
    resource_variable_ops,
)


class Family:
    """What the traces of one function share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.snapshot = Snapshot()
        self.tuner = Tuner(options)
        self.lock = threading.RLock()
        self.report = Report(notes=["Nothing was optimized: the function has not been traced yet."])
        self.last_call = threading.local()  # The trace and flat inputs of this thread's latest eager call.


class Trace:
    """Takes over the calls of a ConcreteFunction that nobody else holds."""

    def __init__(self, concrete: Any, family: Family) -> None:
        self.original = concrete
        self.family = family
        self.report = Report()
        self.launcher: Launcher | None = None
        self.public: Any = None  # What `get_concrete_function` returned.
        self.version = -1  # That of the snapshot which the launcher is bound to.
        self.bound: list[Any] = []  # The inputs that follow the explicit ones.
        self._is_admitted = self._is_left_alone = self._keeps_its_kernels = False
        self._choice: Choice | None = None  # What tuning chose.
        self._imported: dict[bool, tuple[int, Any]] = {}
        self._call_original = functools.partial(ConcreteFunction._call_flat, concrete)
        self.pack = _packer(concrete.function_type)
        concrete._call_flat, concrete._grappler_trace = self.call, self

    def call(self, tensor_inputs: list[Any], captured_inputs: list[Any]) -> Any:
        if not tf.executing_eagerly():
            return self._call_in_graph(tensor_inputs, captured_inputs)
        if self._is_recorded(tensor_inputs + captured_inputs):
            return self._call_recorded(tensor_inputs, captured_inputs)
        if is_gpu_set_aside(self.family.options.devices):
            outputs = self._on_cpu.call(tensor_inputs, captured_inputs)
            self.family.report = self._on_cpu.report
            return outputs
        launcher = self.prepare(tensor_inputs, captured_inputs)
        if launcher is None:
            return self._call_original(tensor_inputs, captured_inputs)
        self.family.last_call.value = self, tensor_inputs
        return self.pack(launcher(tensor_inputs + launcher.program.bound_inputs(self._effective(captured_inputs))))

    @functools.cached_property
    def _on_cpu(self) -> Trace:
        """tf.function runs one trace under every device scope, but a graph that is made for a GPU needs one."""
        family = copy.copy(self.family)
        family.options = family.options.changed(devices=Target.of(None, portable=False).without_gpus().devices)
        return Trace(copy.copy(self.original), family)

    def _is_recorded(self, inputs: list[Any]) -> bool:
        if not record.could_possibly_record():
            return False
        for variable in self.original.variables:
            resource_variable_ops.variable_accessed(variable)
        return gradients_util.PossibleTapeGradientTypes(inputs) != gradients_util.POSSIBLE_GRADIENT_TYPES_NONE

    def _call_recorded(self, inputs: list[Any], captured: list[Any]) -> Any:
        """The graph is differentiated as it was traced. Its backward function is then a trace like any other."""
        with self.family.lock:
            self._admit()
        if not self.launcher:
            self.family.report = Report(notes=["Under a tape the forward pass runs as traced, to keep its gradients."])
        with builtin_grappler_off():
            outputs = self._call_original(inputs, self.family.snapshot.standing_in(captured))
        plain = self.family.options.changed(freeze=False, tune=False, precision="float32")
        original = self.original
        for functions in (
            *original._first_order_tape_functions.values(),
            *original._higher_order_tape_functions.values(),
        ):
            if functions._backward is not None and not hasattr(functions._backward, "_grappler_trace"):
                Trace(functions._backward, Family(plain))
        return outputs

    def _call_in_graph(self, inputs: list[Any], captured: list[Any]) -> Any:
        is_own = all(a is b for a, b in zip(captured, self.original._captured_inputs))
        form = self.concrete(differentiable=True) if is_own else self.original
        if form is self.original:
            return self._call_original(inputs, captured)
        return form._call_flat(inputs, form.captured_inputs)

    def _admit(self) -> Draft | None:
        """Look at the trace once. Return the draft that this took, so that it is not decoded twice."""
        if self._is_admitted:
            return None
        draft = Draft(self.original)
        if reason := _reason_to_leave_alone(draft):
            self._is_left_alone = True
            self.report = self.family.report = Report(notes=[f"Nothing was optimized: {reason}."])
        elif draft.body is not None:
            # A seeded stream lives in its kernel, so such a graph is built once, and is frozen by stand-ins.
            self._keeps_its_kernels = any(map(draws_seeded_numbers, draft.nodes()))
            if self.family.options.freeze:
                self.family.snapshot.admit(self.original, draft.body, draft.library)
        self._is_admitted = True
        return draft

    def _effective(self, captured: list[Any]) -> list[Any]:
        return self.family.snapshot.standing_in(captured) if self._keeps_its_kernels else captured

    def prepare(self, inputs: Sequence[Any] | None, captured: list[Any]) -> Launcher | None:
        """Build the form that eager calls run, unless it is there. Tuning waits for real `inputs`."""
        family = self.family
        with family.lock:
            first = [draft] if (draft := self._admit()) else []
            if self._is_left_alone:
                return None
            frozen = family.snapshot.among(captured)
            tunes = family.options.tune and inputs is not None and not self._choice
            is_stale = self.version != family.snapshot.version and not self._keeps_its_kernels
            if self.launcher is None or is_stale or tunes:
                values = {} if self._keeps_its_kernels else {index: each.value for index, each in frozen.items()}

                def new_draft() -> Draft:
                    draft = first.pop() if first else Draft(self.original)
                    draft.frozen = values
                    return draft

                if tunes and inputs is not None:
                    self._choice = family.tuner.choose(new_draft, inputs, self._effective(captured))
                elif self._choice:
                    self._choice = self._choice.again(new_draft(), family.options)
                choice = self._choice or Choice.default(new_draft().optimize(family.options))
                self.launcher, self.report = choice.launcher, choice.report
                self._imported.pop(False, None)
            if self.version != family.snapshot.version or tunes:
                self._publish(self.report, frozen)
                self.bound = self.launcher.program.bound_inputs(self._effective(captured))
                self.version = family.snapshot.version
            return self.launcher

    def _publish(self, report: Report, frozen: dict[int, Any]) -> None:
        report.frozen = [each.name for each in frozen.values()]
        if self.family.snapshot.refusal:
            report.note(self.family.snapshot.refusal)
        self.family.report = report

    def concrete(self, differentiable: bool) -> Any:
        """The optimized graph as a ConcreteFunction: the one that eager calls run, or a portable one."""
        with self.family.lock:
            captured = self.original._captured_inputs
            if differentiable:
                self._admit()
            elif not any(map(callable, captured)):
                self.prepare(None, self.original.captured_inputs)
            if differentiable and self.launcher is None and any(map(callable, captured)):
                note = "Inside another graph the function runs as traced, as it has inputs that are made at each call."
                self.family.report = Report(notes=[note])
            if self._is_left_alone or any(map(callable, captured)):
                return self.original
            version, form = self._imported.get(differentiable, (-1, None))
            if version != self.family.snapshot.version:
                form = self._import_differentiable() if differentiable else self._import_own()
                self._imported[differentiable] = self.family.snapshot.version, form
            return form

    def _import_own(self) -> Any:
        assert self.launcher is not None
        return import_program(self.launcher.program, self.original)

    def _import_differentiable(self) -> Any:
        snapshot, captured = self.family.snapshot, self.original.captured_inputs
        frozen, draft = snapshot.among(captured), Draft(self.original)
        draft.frozen = {index: each.value for index, each in frozen.items()}
        draft.optimize(self.family.options, differentiable=True)
        if self.launcher is None:
            self._publish(draft.report, frozen)
        if not any("_gradient_op_type" in node.attrs for node in draft.nodes()):
            return import_program(draft.finish(), self.original)
        # The Python function behind a custom gradient refers to the tensors of the traced graph.
        draft.report.note("Inside another graph the function runs as traced, because it has custom gradients.")
        if not frozen:
            return self.original
        return wrap_call(
            lambda inputs: self._call_original(inputs, snapshot.standing_in(captured)), self.original, draft.explicit
        )


def _reason_to_leave_alone(draft: Draft) -> str:
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return "eager execution is off, so use optimize_graph_def"
    if is_compiled(draft.function):
        return "the function is marked jit_compile=True, so it is left to XLA"
    if draft.body is None:
        return "its graph has an op that is not registered"
    if Exemptions(draft.body, draft.library).is_tpu_graph:
        return "it runs on a TPU"
    return ""


def _packer(function_type: Any) -> Callable[[list[Any]], Any]:
    """Puts flat outputs in the function's structure, by the shortest way that it allows."""
    held = [(index, spec.dtype._handle_data) for index, spec in enumerate(function_type.flat_outputs or ())]
    held = [(index, data) for index, data in held if data]
    if type(function_type.output) is tf.TensorSpec and not held:
        return operator.itemgetter(0)

    def pack(outputs: list[Any]) -> Any:
        for index, data in held:
            handle_data_util.set_handle_data(outputs[index], data.shape_inference)
        return function_type.pack_output(outputs)

    return pack
