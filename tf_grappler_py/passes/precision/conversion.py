"""Converts a graph, and the bodies of its loops, branches and calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.effects import draws_seeded_numbers
from tf_grappler_py.analysis.variables import bodies_run_by, first_argument, is_passed_through
from tf_grappler_py.ir import Attrs, Function, Graph, Node, Value, make_attrs
from tf_grappler_py.ir.attrs import function_refs
from tf_grappler_py.ir.ops import RESULT, WHILES
from tf_grappler_py.passes.precision.casting import retype
from tf_grappler_py.passes.precision.choice import choose
from tf_grappler_py.passes.precision.policy import Policy
from tf_grappler_py.passes.specialization import can_copy
from tf_grappler_py.rewrite import Context

_MAX_DEPTH = 8  # Functions that are nested deeper are converted on their own, later.


class Conversion:
    def __init__(self, policy: Policy, context: Context) -> None:
        self._policy, self._context, self._library = policy, context, context.library
        self._loop_bodies: set[str] = self._library.cache.setdefault(Conversion, set())

    def run(self, graph: Graph, depth: int = 0) -> None:
        policy, changes = self._policy, []
        callers = [node for node in graph.nodes.values() if node.attrs.functions and not node.attrs.is_direct_call]
        self._loop_bodies.update(node.attrs["body"].name for node in callers if node.op in WHILES)
        if policy.has_work(graph.nodes.values()):
            self._context.check_deadline()
            self._context.shapes.run(graph)
            chosen = choose(graph, policy, is_loop_body=graph.name in self._loop_bodies)
            changes += [(node, policy.narrowed(node.attrs)) for node in chosen]
        if depth < _MAX_DEPTH and not self._context.keeps_gradients:
            changes += [(node, attrs) for node in callers if (attrs := self._converted_caller(node, depth))]
        if changes:
            retype(graph, changes)

    def _converted_caller(self, node: Node, depth: int) -> Attrs | None:
        """Its functions' weights are cast here: not on each trip, and for constants not at run time at all."""
        names = list(bodies_run_by(node, self._library))
        functions = [self._library.resolve(ref) for name in names for ref in function_refs(node.attrs[name])]
        if node.sealed or not self._is_worth_copying(functions):
            return None
        bodies = [function.body.copy() for function in functions if function and function.body is not None]
        for body in bodies:
            self._context.simplify(body, self._context)
            self.run(body, depth + 1)

        first, dtype = first_argument(node), self._policy.dtype
        dtypes = list(node.attrs["T" if node.op in WHILES else "Tin"])
        for index in range(len(dtypes)):
            if dtypes[index] is tf.float32 and self._can_narrow(node, bodies, index, node.inputs[first + index]):
                dtypes[index] = dtype
                for body in bodies:
                    _narrow_argument(body, index, dtype)

        refs = iter([self._library.add(body, like=function) for body, function in zip(bodies, functions)])
        changes: dict[str, Any] = {"T" if node.op in WHILES else "Tin": tuple(dtypes)}
        for name in names:
            own = tuple(next(refs) for _ in function_refs(node.attrs[name]))
            changes[name] = own if name == "branches" else own[0]
        return node.attrs.changed(**changes)

    def _is_worth_copying(self, functions: Sequence[Function | None]) -> bool:
        if not all(can_copy(function, self._library) for function in functions):
            return False
        reached = self._library.reachable(function.name for function in functions if function)
        nodes = [node for function in reached if function.body is not None for node in function.body.nodes.values()]
        return self._policy.has_work(nodes) and not any(map(draws_seeded_numbers, nodes))

    def _can_narrow(self, node: Node, bodies: Sequence[Graph], index: int, given: Value) -> bool:
        """Whether the functions want an argument only in 16 bits, and it pays to cast it outside."""
        own_result = None
        if node.op in WHILES:
            if node.pinned or node.outputs[index].uses or not is_passed_through(bodies[1], index):
                return False
            own_result = bodies[1].results[index]
        elif given.const is None:
            return False
        users = [user for body in bodies for user in _users(body.args[index].output) if user is not own_result]
        return bool(users) and all(user.op == "Cast" and user.output.dtype is self._policy.dtype for user in users)


def _carriers(arg: Value) -> list[Value]:
    """An argument, and the identities that hand it on."""
    values = [arg]
    for value in values:
        values += [user.output for user in value.uses if user.op == "Identity" and not user.sealed]
    return values


def _users(arg: Value) -> list[Node]:
    return [user for value in _carriers(arg) for user in value.uses if user.op != "Identity" or user.sealed]


def _narrow_argument(body: Graph, index: int, dtype: tf.DType) -> None:
    arg = body.args[index].output
    users = _users(arg)
    for value in _carriers(arg):
        body.set_attrs(value.node, value.node.attrs.changed(T=dtype))
    for user in users:
        body.set_attrs(user, make_attrs(RESULT if user.op == RESULT else "Identity", T=dtype))
