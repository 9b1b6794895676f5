"""A function or a Keras model with its arguments, as the subject of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.effects import function_has_effect
from tf_grappler_py.analysis.randomness import random_values
from tf_grappler_py.analysis.variables import is_only_read, uses_of
from tf_grappler_py.comparison.subject import CalledGraph, Entrant, Runner, Subject
from tf_grappler_py.comparison.twins import Twin, scratch_variable, with_original_names
from tf_grappler_py.decorator import optimize
from tf_grappler_py.errors import CannotRunError, OptionError
from tf_grappler_py.ir import StaticShape, Value, make_attrs
from tf_grappler_py.ir.export import as_main_graph, to_graph_def
from tf_grappler_py.options import Options
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.runtime.functions import OptimizedConcreteFunction
from tf_grappler_py.runtime.launch import Launcher
from tf_grappler_py.runtime.program import runtime_library
from tf_grappler_py.runtime.scratch import read_variable
from tf_grappler_py.tf_internals import ConcreteFunction, config_pb2, eager_context, polymorphic_function
from tf_grappler_py.ties import INLINING, Probe

_LOOKUPS = ("LookupTableFind", "LookupTableSize", "LookupTableExport")


class _Variable(NamedTuple):
    name: str
    value: tf.Tensor
    trainable: bool
    is_written: bool
    argument: int  # Which of the function's inputs its handle is.


class FunctionSubject(Subject):
    entrants = (Entrant.NONE, Entrant.BUILTIN, Entrant.OURS, Entrant.XLA)

    def __init__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options) -> None:
        if not tf.executing_eagerly():
            raise OptionError("a function can be compared only while TensorFlow executes eagerly")
        self.options = options
        self._arguments = tf.nest.map_structure(_as_tensor, (tuple(args), dict(kwargs)))
        self._traced = _trace(function, *self._arguments)
        self.name = getattr(function, "name", None) or self._traced.graph.name
        self.name = self.name if isinstance(self.name, str) else self._traced.graph.name
        self._draft = Draft(Twin.of(self._traced, {}))
        if self._draft.body is None:
            raise CannotRunError(f"{self.name} has an op that is not registered")
        self._body = self._draft.body
        self._variables = self._find_variables()
        self.is_stateful = function_has_effect(self._draft.function.name, self._draft.library)
        self.trains = any(each.trainable and each.is_written for each in self._variables.values())

    def _find_variables(self) -> dict[int, _Variable]:
        """By the identity of their handles."""
        given = [each for each in tf.nest.flatten(self._arguments) if isinstance(each, tf.Variable)]
        known = [part for each in (*self._traced.variables, *given) for part in getattr(each, "values", [each])]
        owners = {id(variable.handle): variable for variable in known}
        found: dict[int, _Variable] = {}
        for index, (arg, handle) in enumerate(zip(self._body.args, _flat_inputs(self._traced, *self._arguments))):
            if arg.output.dtype is not tf.resource:
                continue
            if (value := read_variable(handle)) is not None:
                owner = owners.get(id(handle))
                name, trainable = (arg.name, False) if owner is None else (owner.name, owner.trainable)
                is_written = not is_only_read(arg.output, self._draft.library)
                found[id(handle)] = _Variable(name, value, trainable, is_written, index)
            elif users := [n for n in uses_of(arg.output, self._draft.library) if not n.op.startswith(_LOOKUPS)]:
                raise CannotRunError(
                    f"node {users[0].name!r} of op {users[0].op} would change an iterator, table or queue, which "
                    "cannot be copied: compare a function that takes its data as arguments"
                )
        return found

    def _twin(self, entrant: Entrant) -> tuple[Twin, tuple[Any, Any], dict[int, Any]]:
        copies = {key: scratch_variable(each.value, each.name, each.trainable) for key, each in self._variables.items()}
        arguments = tf.nest.map_structure(
            lambda each: copies.get(id(each.handle), each) if isinstance(each, tf.Variable) else each, self._arguments
        )
        compiled = None if entrant is Entrant.OURS else entrant is Entrant.XLA
        return Twin.of(self._traced, copies, compiled, unoptimized=entrant is Entrant.NONE), arguments, copies

    def runner(self, entrant: Entrant, options: Options) -> Runner:
        twin, (args, kwargs), copies = self._twin(entrant)
        inputs = _flat_inputs(twin, args, kwargs)

        def variables() -> dict[str, Any]:
            return {_label(each): copies[key].read_value() for key, each in self._variables.items() if each.is_written}

        if entrant is not Entrant.OURS:
            call = _under(twin, args, kwargs, builtin_grappler=entrant is Entrant.BUILTIN)
            return Runner(call, lambda: _called_graph(twin.name.decode(), inputs), variables=variables)

        ours = OptimizedConcreteFunction.of(twin, options)

        def graph() -> CalledGraph:
            if (launcher := ours._trace.launcher) is None:
                return _called_graph(twin.name.decode(), inputs)
            bound = launcher.program.bound_inputs(twin.captured_inputs)
            return _called_graph(launcher.program.name, inputs[: launcher.program.explicit] + bound)

        call = _under(ours, args, kwargs, builtin_grappler=False)
        return Runner(call, graph, lambda: with_original_names(ours.report), variables)

    def unrepeatable(self, outputs: Sequence[str]) -> set[str]:
        random = random_values(self._body, self._draft.library)
        values = dict(zip(outputs, (result.inputs[0] for result in self._body.results)))
        values |= {_label(each): self._body.args[each.argument].output for each in self._variables.values()}
        return {name for name, value in values.items() if value in random}

    def traced_back(self, outputs: Sequence[str], name: str, calls: int) -> tuple[Value, Probe]:
        twin, arguments, _ = self._twin(Entrant.NONE)
        inputs, draft = _flat_inputs(twin, *arguments), Draft(twin)
        draft.optimize(Options.parse({"config": INLINING}))
        body = draft.body
        assert body is not None

        def probe(values: Sequence[Value]) -> list[np.ndarray]:
            for value in values:
                body.add_result(value, "probe")
            program = draft.finish()
            launcher, flat = Launcher(program, inline=False), inputs[: program.explicit]
            results = [launcher(flat + program.bound_inputs(twin.captured_inputs)) for _ in range(calls)][-1]
            return [np.asarray(result) for result in results[-len(values) :]]

        return body.results[list(outputs).index(name)].inputs[0], probe


def _label(variable: _Variable) -> str:
    return f"{variable.name} (input {variable.argument})"  # Names of variables are not unique.


def _as_tensor(value: Any) -> Any:
    """Converted once, and not in every timed call. Keras wraps its variables."""
    if isinstance(inner := getattr(value, "_value", None), tf.Variable):
        return inner
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def _trace(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not hasattr(function, "get_traced_function"):
        if isinstance(function, ConcreteFunction):
            return function
        if isinstance(function, polymorphic_function.Function):
            return function.get_concrete_function(*args, **kwargs)
        function = optimize(function)
    return function.get_traced_function(*args, **kwargs)


def _flat_inputs(concrete: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The tensors that a call would hand to the runtime."""
    spy = object.__new__(type(concrete))
    vars(spy).update(vars(concrete), _call_flat=lambda explicit, captured_inputs: [*explicit, *captured_inputs])
    try:
        return spy(*args, **kwargs)
    except TypeError as error:
        raise OptionError(f"the arguments do not fit the function: {error}") from None


def _under(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], builtin_grappler: bool) -> Callable[[], Any]:
    """Call options belong to the thread, and are put back after each call."""
    context = eager_context.context()
    config = config_pb2.ConfigProto.FromString(context.function_call_options.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = not builtin_grappler
    own = eager_context.FunctionCallOptions(context.function_call_options.executor_type, config)
    is_asynchronous = bool(tf.config.list_logical_devices("GPU"))

    def call() -> Any:
        before, context.function_call_options = context.function_call_options, own
        try:
            outputs = function(*args, **kwargs)
        finally:
            context.function_call_options = before
        if is_asynchronous:
            tf.test.experimental.sync_devices()
        return outputs

    return call


def _called_graph(name: str, inputs: Sequence[tf.Tensor]) -> CalledGraph:
    """A function of the runtime as a main graph, whose variables declare their shapes."""
    library = runtime_library()
    function = library.get(name)
    assert function is not None and function.body is not None and function.body.done is not None
    body = function.body
    graph, feeds = as_main_graph(body), {}
    for arg, tensor in zip(graph.args, inputs):
        if (value := read_variable(tensor)) is None:
            feeds[arg.output.name] = tf.TensorSpec(tensor.shape, tensor.dtype)
        else:
            shape = StaticShape(tuple(value.shape))
            graph.set_attrs(arg, make_attrs("VarHandleOp", dtype=value.dtype, shape=shape, shared_name=arg.name))
    graph.args, graph.results, graph.done = [], [], None
    fetches = [*(f"{result.name}:0" for result in body.results), function.body.done.name]
    return CalledGraph(to_graph_def(graph, library), fetches, feeds)
