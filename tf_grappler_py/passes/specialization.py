"""Makes a private copy of a function for one call, without its constant inputs and unused outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tf_grappler_py.analysis.effects import draws_seeded_numbers
from tf_grappler_py.analysis.exemptions import is_compiled
from tf_grappler_py.ir import Function, Graph, Library, Node, Tensor, make_attrs
from tf_grappler_py.ir.ops import CALLS
from tf_grappler_py.rewrite import Context

MAX_PUSHED_BYTES = 1 << 20  # A larger constant stays an argument, so that it is stored once.


def can_copy(function: Function | None, library: Library) -> bool:
    """Whether a caller may run a changed copy of the function in its place."""
    if function is None or function.body is None or is_compiled(function):
        return False
    if function.attrs.get("_nospecialize") or "api_implements" in function.attrs:
        return False
    return function.name not in library.has_custom_gradient


def constant_inputs(node: Node) -> dict[int, Tensor]:
    """The inputs that a callee may as well hold itself."""
    return {
        index: value.const
        for index, value in enumerate(node.inputs)
        if value.const is not None and value.const.nbytes <= MAX_PUSHED_BYTES and not value.node.sealed
    }


def narrowed(body: Graph, constants: Mapping[int, Tensor], args: Collection[int], results: Collection[int]) -> Graph:
    """A copy of `body` that holds `constants` itself, and has only the given arguments and results.

    An argument that is left out must be constant, or unused once the other results are gone.
    """
    body = body.copy()
    for index, result in enumerate(body.results):
        if index not in results:
            body.remove(result)
    for index, arg in enumerate(body.args):
        if index in constants:
            body.replace_uses(arg.output, body.add_constant(f"{arg.name}/value", constants[index]))
        if index not in args:
            body.move_followers(arg, [])
            body.remove(arg)
    body.args = [arg for arg in body.args if arg.attached]
    body.results = [result for result in body.results if result.attached]
    return body


def specialize(graph: Graph, call: Node, function: Function, context: Context) -> None:
    body = function.body
    if body is None or call.sealed or graph.has_frames or not can_copy(function, context.library):
        return
    if context.keeps_gradients or any(map(draws_seeded_numbers, body.nodes.values())):
        return
    constants = constant_inputs(call)
    results = [value.port for value in call.outputs if value.uses or call.pinned]
    is_template = function.name != (call.attrs["f"].name if call.op in CALLS else call.op)
    if not constants and len(results) == len(call.outputs) and not is_template:
        return
    args = [index for index in range(len(call.inputs)) if index not in constants]
    ref = context.library.add(narrowed(body, constants, args, set(results)), like=function)
    inputs = [call.inputs[index] for index in args]
    types = {
        "Tin": tuple(v.dtype for v in inputs),
        "Tout": tuple(call.outputs[port].dtype for port in results),
    }
    if call.op in CALLS:
        attrs = call.attrs.changed(without=["_output_shapes", "_read_only_resource_inputs"], f=ref, **types)
    else:
        attrs = make_attrs("StatefulPartitionedCall", f=ref, **types)
    controls = [
        *call.controls,
        *(control for index in constants for control in call.inputs[index].node.controls),
    ]
    replace_node(graph, call, graph.add(call.name, attrs, inputs, controls, call.device), results)


def replace_node(graph: Graph, old: Node, new: Node, ports: Collection[int]) -> None:
    """Put `new` in place of `old`, whose outputs `ports` it has."""
    for port, value in zip(ports, new.outputs):
        graph.replace_uses(old.outputs[port], value)
    graph.move_followers(old, [new])
    graph.remove(old)
    graph.take_name(new, old)
