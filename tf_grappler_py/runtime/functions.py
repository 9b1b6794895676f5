"""What `optimize` returns: TensorFlow's own function classes, whose traces run optimized."""

from __future__ import annotations

import copy
from typing import Any

import tensorflow as tf

from tf_grappler_py.options import Options
from tf_grappler_py.report import Report
from tf_grappler_py.runtime.shortcuts import Shortcuts
from tf_grappler_py.runtime.trace import Family, Trace
from tf_grappler_py.tf_internals import ConcreteFunction, FunctionCache, polymorphic_function, save_context


class _Optimized:
    _family: Family

    @property
    def report(self) -> Report:
        """What was done to the latest trace."""
        return self._family.report

    @property
    def options(self) -> Options:
        return self._family.options

    def refresh(self) -> None:
        """Take a new snapshot of the variables that `freeze` turned into constants."""
        with self._family.lock:
            self._family.snapshot.refresh()


class _TraceCache(FunctionCache):
    """tf.function does the tracing. Each trace passes through here before it is first called."""

    def __init__(self, family: Family) -> None:
        super().__init__()
        self._family = family

    def add(self, concrete: Any, *context: Any) -> None:
        Trace(concrete, self._family)
        super().add(concrete, *context)


class OptimizedFunction(_Optimized, polymorphic_function.Function):
    @classmethod
    def of(cls, source: Any, options: Options) -> OptimizedFunction:
        """It traces the Python function of `source` anew, and leaves `source` as it is."""
        function = cls(
            source.python_function,
            source._name,
            autograph=source._autograph,
            jit_compile=source._jit_compile,
            reduce_retracing=source._reduce_retracing,
            experimental_autograph_options=source._experimental_autograph_options,
        )
        for name in ("_function_type", "_default_values", "_attributes", "_is_pure", "_shared_rendezvous"):
            setattr(function, name, getattr(source, name))
        function._configure(options)
        return tf.__internal__.decorator.make_decorator(source.python_function, function, "tf.function")

    def _clone(self, python_function: Any) -> OptimizedFunction:
        """`strategy.run` calls a clone in place of a tf.function, whose one trace holds all the replicas."""
        clone = OptimizedFunction.of(super()._clone(python_function), self.options)
        clone._configure(self.options, self._family)
        return clone

    def _configure(self, options: Options, family: Family | None = None) -> None:
        self._family = family or Family(options)
        self._function_cache = _TraceCache(self._family)
        self._shortcuts = Shortcuts(self._family, converts_arrays=self.input_signature is None)

    def __getstate__(self) -> dict[str, Any]:
        """Like a tf.function, it can be pickled and deeply copied until its first call."""
        state = super().__getstate__()
        if self._variable_creation_config is None:
            state |= {"_family": self.options, "_function_cache": None, "_shortcuts": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._function_cache is None:
            self._configure(state["_family"])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._run_functions_eagerly:
            self._family.report = Report(notes=["Nothing was optimized: run_functions_eagerly is on."])
            return super().__call__(*args, **kwargs)
        return self._shortcuts.call(super().__call__, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with self._lock:
            method = super().__get__(instance, owner)
            if isinstance(method, OptimizedFunction) and not hasattr(method, "_family"):
                method._configure(self.options)
        return method

    def get_traced_function(self, /, *args: Any, **kwargs: Any) -> Any:
        """The trace for these arguments before it is optimized, as a plain ConcreteFunction."""
        return detached_copy(super().get_concrete_function(*args, **kwargs))

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = super().get_concrete_function(*args, **kwargs)._grappler_trace
        if save_context.in_save_context() or not tf.executing_eagerly():
            return trace.concrete(differentiable=True)
        if trace.concrete(differentiable=False) is trace.original:
            return trace.original
        if trace.public is None:
            trace.public = OptimizedConcreteFunction(trace)
        return trace.public


def detached_copy(concrete: Any) -> Any:
    """A ConcreteFunction on the same graph that runs as TensorFlow runs it, and whose calls can be taken over."""
    twin = copy.copy(concrete)
    for name in ("_call_flat", "_grappler_trace"):
        vars(twin).pop(name, None)
    twin._first_order_tape_functions, twin._higher_order_tape_functions = {}, {}
    twin._grappler_source = concrete  # Its functions leave the runtime with it.
    return twin


class OptimizedConcreteFunction(_Optimized, ConcreteFunction):
    """Holds the optimized graph. To `tf.saved_model.save` it shows the portable form instead."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._family = trace.family
        self._shortcuts = Shortcuts(trace.family, converts_arrays=False)

    @classmethod
    def of(cls, source: Any, options: Options) -> OptimizedConcreteFunction:
        original = source._trace.original if isinstance(source, cls) else source
        return cls(Trace(detached_copy(original), Family(options)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in vars(self._trace.original):
            raise AttributeError(name)
        return getattr(self._trace.concrete(differentiable=save_context.in_save_context()), name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._shortcuts.call(self._trace.original, args, kwargs)

    def _call_flat(self, tensor_inputs: list[Any], captured_inputs: list[Any]) -> Any:
        if save_context.in_save_context():
            return self._trace.concrete(differentiable=True)._call_flat(tensor_inputs, captured_inputs)
        return self._trace.call(tensor_inputs, self._trace.original.captured_inputs)

    def get_traced_function(self, /, *args: Any, **kwargs: Any) -> Any:
        return detached_copy(self._trace.original)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        return self
