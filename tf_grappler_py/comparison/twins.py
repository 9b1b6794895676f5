"""Copies of a traced function that share nothing with it: no variable, no random stream and no file."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_grappler_py.errors import CannotRunError
from tf_grappler_py.ir.ops import CALLS
from tf_grappler_py.models.running import acts_outside
from tf_grappler_py.report import Report
from tf_grappler_py.runtime.builtin_off import switch_off_in_node_defs
from tf_grappler_py.runtime.functions import detached_copy
from tf_grappler_py.runtime.program import runtime_library
from tf_grappler_py.runtime.scratch import new_variable
from tf_grappler_py.tf_internals import (
    ConcreteFunction,
    atomic_function,
    function_pb2,
    op_def_registry,
    resource_variable_ops,
)

_COMPILE = "_XlaMustCompile"
_serials = itertools.count(1)


class Twin(ConcreteFunction):
    """It runs a renamed copy of the trace's function, on other variables."""

    @classmethod
    def of(
        cls, traced: Any, variables: Mapping[int, Any], compiled: bool | None = None, unoptimized: bool = False
    ) -> Twin:
        """`variables` stand in for those that it captures, by the identity of their handles."""
        twin = detached_copy(traced)
        twin.__class__ = cls
        function_type = traced._inference_function.function_type
        *callees, root = _private_functions(traced.name.decode(), unoptimized)
        if compiled is not None:
            root.attr[_COMPILE].b = compiled
        twin._callees = [atomic_function.from_function_def(proto, None) for proto in callees]
        twin._inference_function = atomic_function.from_function_def(root, function_type)
        captured = traced.captured_inputs
        twin._captured_inputs = [variables[id(each)].handle if id(each) in variables else each for each in captured]
        twin._own_variables = tuple(variables.values())
        return twin

    @property
    def name(self) -> bytes:
        return self._inference_function.name

    @property
    def variables(self) -> tuple[Any, ...]:
        return self._own_variables


def scratch_variable(value: tf.Tensor, name: str, trainable: bool) -> Any:
    return resource_variable_ops.BaseResourceVariable(
        trainable, value.shape, value.dtype, new_variable(value), handle_name=name.removesuffix(":0")
    )


def with_original_names(report: Report) -> Report:
    def original(name: str) -> str:
        return re.sub(r"_twin\d+", "", name)

    passes = [dataclasses.replace(run, graph=original(run.graph)) for run in report.passes]
    rewrites = [rewrite._replace(graph=original(rewrite.graph)) for rewrite in report.rewrites]
    return dataclasses.replace(report, passes=passes, rewrites=rewrites)


def _private_functions(root: str, unoptimized: bool) -> list[Any]:
    """Callees first. A seeded stream lives in a kernel, which all calls of a function of one name share."""
    suffix, protos = f"_twin{next(_serials)}", []
    names: dict[str, str] = {}
    for function in runtime_library().reachable([root]):
        is_own = any(
            _is_silenced(node) or _is_seeded(node) or (unoptimized and node.op in CALLS)
            for node in function.proto.node_def
        )
        if is_own or function.name == root or not names.keys().isdisjoint(function.references()):
            proto = function_pb2.FunctionDef()
            proto.CopyFrom(function.proto)
            proto.signature.name = names[function.name] = function.name + suffix
            for node in proto.node_def:
                _relink(node, names)
                if _is_silenced(node):
                    _silence(node)
            if unoptimized:
                switch_off_in_node_defs(proto.node_def)
            protos.append(proto)
    return protos


def _is_seeded(node: Any) -> bool:
    return any(name in node.attr and node.attr[name].i for name in ("seed", "seed2"))


def _is_silenced(node: Any) -> bool:
    """Timing calls a function hundreds of times, so prints are left out along with writers."""
    if not acts_outside(node):
        return node.op == "PrintV2"
    if op_def_registry.get(node.op).output_arg:
        raise CannotRunError(f"node {node.name!r} of op {node.op} may act outside this process, so nothing was run")
    return True


def _silence(node: Any) -> None:
    waits = [
        name if name.startswith("^") else f"^{name.partition(':')[0]}"
        for name in node.input
        if ":" in name or "^" in name
    ]
    node.op, node.input[:] = "NoOp", list(dict.fromkeys(waits))
    node.ClearField("attr")


def _relink(node: Any, names: Mapping[str, str]) -> None:
    node.op = names.get(node.op, node.op)
    for value in node.attr.values():
        for ref in (value.func, *value.list.func):
            if ref.name in names:
                ref.name = names[ref.name]
