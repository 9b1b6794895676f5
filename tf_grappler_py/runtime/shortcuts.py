"""Remembers which trace serves which kinds of arguments, so that a repeated call skips tf.function's dispatch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.runtime.trace import Family, Trace
from tf_grappler_py.tf_internals import eager_context, ops, record

_MAX_SHORTCUTS = 512
_LITERALS = frozenset({type(None), bool, int, float, str, bytes})
_EagerTensor = ops.EagerTensor


class _Unusual(Exception):
    """An argument that only tf.function knows how to dispatch on."""


class Shortcuts:
    def __init__(self, family: Family, converts_arrays: bool) -> None:
        self._family = family
        self._converts_arrays = converts_arrays
        self._context = eager_context.context()
        self._known: dict[Any, tuple[Trace, list[int] | None]] = {}

    def call(self, dispatch: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = self._context._thread_local_data
        if not state.is_eager or record.could_possibly_record() or ops.get_default_graph()._distribution_strategy_stack:
            return dispatch(*args, **kwargs)
        kinds: list[Any] = [state.device_name]
        tensors: list[Any] = []
        try:
            args = self._scan(args, kinds, tensors)
            if kwargs:
                kinds += kwargs
                kwargs = dict(zip(kwargs, self._scan(tuple(kwargs.values()), kinds, tensors)))
        except _Unusual:
            return dispatch(*args, **kwargs)
        key = tuple(kinds)
        trace, order = self._known.get(key, _UNKNOWN)
        if trace is not None and trace.version == self._family.snapshot.version:
            inputs = tensors if order is None else [tensors[index] for index in order]
            return trace.pack(trace.launcher(inputs + trace.bound))  # type: ignore[misc]
        last_call = self._family.last_call
        last_call.value = None
        try:
            result = dispatch(*args, **kwargs)
            if last_call.value:
                self._learn(key, tensors, *last_call.value)
            return result
        finally:
            last_call.value = None

    def _scan(self, values: tuple[Any, ...], kinds: list[Any], tensors: list[Any]) -> tuple[Any, ...]:
        """Describe `values` in `kinds`, collect their tensors, and return them with arrays as tensors."""
        for index, value in enumerate(values):
            kind = type(value)
            if kind is np.ndarray and self._converts_arrays and value.dtype.kind in "fiub":
                value, kind = tf.convert_to_tensor(value), _EagerTensor
                values = (*values[:index], value, *values[index + 1 :])
            if kind is _EagerTensor:
                kinds += value._datatype_enum(), value._shape_tuple()
                tensors.append(value)
            elif kind in _LITERALS:
                kinds += kind, value
            elif kind in (list, tuple, dict):
                kinds += kind, (tuple(value) if kind is dict else len(value))
                inner = tuple(value.values() if kind is dict else value)
                if (scanned := self._scan(inner, kinds, tensors)) is not inner:
                    rebuilt = dict(zip(value, scanned)) if kind is dict else kind(scanned)
                    values = (*values[:index], rebuilt, *values[index + 1 :])
            else:
                raise _Unusual
        return values

    def _learn(self, key: Any, tensors: list[Any], trace: Trace, inputs: list[Any]) -> None:
        """Only if the trace got the very tensors that were passed, and captures the same ones each time."""
        positions = {id(tensor): index for index, tensor in enumerate(tensors)}
        if len(positions) < len(tensors) or any(id(tensor) not in positions for tensor in inputs):
            return
        if any(map(callable, trace.original._captured_inputs)) or any(t.dtype in _OPAQUE for t in tensors):
            return
        if len(self._known) >= _MAX_SHORTCUTS:
            self._known.clear()
        order = [positions[id(tensor)] for tensor in inputs]
        self._known[key] = trace, None if order == list(range(len(tensors))) else order


_UNKNOWN: Any = (None, None)
_OPAQUE = (tf.resource, tf.variant)  # A trace also depends on what these hold.
