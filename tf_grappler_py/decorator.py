"""The entry point for functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_grappler_py.errors import OptionError
from tf_grappler_py.options import Options
from tf_grappler_py.plan import Plan
from tf_grappler_py.runtime.functions import OptimizedConcreteFunction, OptimizedFunction
from tf_grappler_py.tf_internals import ConcreteFunction, polymorphic_function


def optimize(function: Any = None, /, **options: Any) -> Any:
    """A drop-in for a tf.function whose traces run optimized. Use it as `@optimize` or `@optimize(freeze=True)`.

    It also takes a plain function, a method, a ConcreteFunction or a Keras model, and changes none of them.
    """
    parsed = Options.parse(options)
    Plan.of(parsed)  # A misspelt name is an error here, and not at the first call.
    if function is None:
        return functools.partial(optimize, **options)
    if isinstance(function, ConcreteFunction):
        return OptimizedConcreteFunction.of(function, parsed)
    if not callable(function):
        raise OptionError(f"optimize takes a function or a model, not {type(function).__name__}")
    if not isinstance(function, polymorphic_function.Function):
        function = tf.function(function if inspect.isroutine(function) else _as_function(function))
    return OptimizedFunction.of(function, parsed)


def _as_function(model: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    call.__name__ = call.__qualname__ = type(model).__name__
    return call
