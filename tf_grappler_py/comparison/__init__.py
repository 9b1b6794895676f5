"""Runs a function or a model with no optimizer, built-in Grappler, this optimizer and XLA, side by side."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tf_grappler_py.agreement import tolerance_for
from tf_grappler_py.comparison.contest import Contest
from tf_grappler_py.comparison.functions import FunctionSubject
from tf_grappler_py.comparison.models import ModelSubject
from tf_grappler_py.comparison.result import Comparison
from tf_grappler_py.comparison.subject import Subject
from tf_grappler_py.errors import OptionError
from tf_grappler_py.graph_defs import as_item
from tf_grappler_py.models.running import TIME_LIMIT
from tf_grappler_py.models.sources import Source, read_source
from tf_grappler_py.options import Options
from tf_grappler_py.plan import Plan
from tf_grappler_py.tf_internals import graph_pb2

__all__ = ["Comparison", "compare"]

_OPTIONS = [each.name for each in dataclasses.fields(Options)]


def compare(
    subject: Any,
    /,
    *args: Any,
    seconds: float = 3.0,
    tolerance: float | None = None,
    time_limit: float = TIME_LIMIT,
    progress: Callable[[str], None] = lambda step: None,
    **keywords: Any,
) -> Comparison:
    """Compare speed, size and results, and name the rule at fault if ours differ. See docs/compare.md.

    `subject` is a function or a Keras model, followed by its arguments. Or it is the path of a SavedModel or a
    graph file, a GraphDef or a `tf.Graph`, which take `inputs`, `fetches`, `feeds`, `shapes` and `signature`.
    Other keywords are the optimizer's options, and win over those of a decorated function.
    """
    if not (seconds >= 0 and time_limit > 0 and (tolerance is None or tolerance >= 0)):
        raise OptionError("seconds and tolerance must be 0 or more, and time_limit more than 0")
    chosen: Subject
    if isinstance(subject, str | os.PathLike | graph_pb2.GraphDef | tf.Graph):
        progress("Loading the model")
        chosen = _model(subject, args, time_limit, keywords)
    elif callable(subject):
        progress("Tracing")
        chosen = _function(subject, args, keywords)
    else:
        raise OptionError(f"compare takes a function, a model's path or a graph, not {type(subject).__name__}")
    tolerance = tolerance_for(chosen.options.precision) if tolerance is None else tolerance
    return Contest(chosen, tolerance, time_limit, progress).run(seconds)


def _options(given: Mapping[str, Any]) -> Options:
    options = Options.parse(given)
    Plan.of(options)  # A misspelt name is an error before anything runs.
    return options


def _function(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Subject:
    kwargs = dict(keywords.pop("kwargs", {}))
    kwargs |= {name: keywords.pop(name) for name in _parameters(function) - set(_OPTIONS) if name in keywords}
    own = getattr(function, "options", None)
    inherited = {name: getattr(own, name) for name in _OPTIONS} if isinstance(own, Options) else {}
    return FunctionSubject(function, args, kwargs, _options(inherited | keywords))


def _parameters(function: Any) -> set[str]:
    """The keywords that it takes by name. A Keras model takes two, whether or not its `call` names them."""
    if hasattr(function, "function_type") and not hasattr(function, "python_function"):
        return {*function.function_type.parameters, *(function._arg_keywords or ())}
    return {"training", "mask", *inspect.signature(getattr(function, "call", function)).parameters}


def _model(subject: Any, args: tuple[Any, ...], time_limit: float, keywords: dict[str, Any]) -> Subject:
    request = {name: keywords.pop(name, None) for name in ("inputs", "shapes", "signature")}
    named = as_item(graph_pb2.GraphDef(), keywords.pop("fetches", ()), keywords.pop("feeds", ()))
    if isinstance(named.feeds, Mapping) and request["inputs"] is None:
        request["inputs"] = named.feeds
    options = _options(keywords)
    is_path = isinstance(subject, str | os.PathLike)
    source = read_source(subject) if is_path else Source.of_graph_def(as_item(subject).graph_def)
    return ModelSubject(source, args, options, time_limit, fetches=named.fetches, feeds=list(named.feeds), **request)
