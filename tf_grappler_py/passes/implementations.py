"""The implementation selector."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.ir import Attrs, Function, FunctionRef, Graph, Node, Tensor, Value, constant_attrs
from tf_grappler_py.ir.ops import CALLS, CASES
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.rewrite import Context

_FORWARD, _BACKWARD = "backward_function_name", "forward_function_name"  # Each names its partner.
_STALE = ("_output_shapes", "_read_only_resource_inputs")


@graph_pass("implementation_selector", toggle="implementation_selector")
def implementation_selector(graph: Graph, context: Context) -> None:
    """Calls the implementation of a function that suits the device, and resolves `DeviceIndex`."""
    if _is_left_to_the_loader(context):
        return
    for node in [node for node in graph.nodes.values() if node.attrs.functions or node.op == "DeviceIndex"]:
        if node.sealed:
            continue
        if node.op == "DeviceIndex":
            _resolve_device_index(graph, node, context)
        elif (function := context.library.callee(node)) and (better := _better(function, node, context)):
            if _FORWARD in function.attrs:
                _switch_with_gradient(graph, node, better, context)
            elif _BACKWARD not in function.attrs and _accepts(better, node.inputs, node.attrs.dtypes):
                graph.set_attrs(node, _calling(node, better))


def is_choice_open(function: Function, call: Node, context: Context) -> bool:
    """Whether another implementation may yet take the function's place, so that the call has to stay."""
    if "api_implements" not in function.attrs:
        return False
    return _is_left_to_the_loader(context) or _better(function, call, context) is not None


def _is_left_to_the_loader(context: Context) -> bool:
    """The devices are not known yet, or a gradient may be taken that is tied to the present function."""
    return not context.target.is_settled or context.keeps_gradients


def _better(function: Function, call: Node, context: Context) -> Function | None:
    interface = function.attrs.get("api_implements")
    if not interface or function.attrs.get("api_preferred_device") == (device := context.target.device_type(call)):
        return None
    for other in filter(None, map(context.library.get, context.library.needed_by(function))):
        is_same_role = all((role in other.attrs) == (role in function.attrs) for role in (_FORWARD, _BACKWARD))
        offered = other.attrs.get("api_implements"), other.attrs.get("api_preferred_device")
        if is_same_role and offered == (interface, device) and not other.is_parametrized:
            return other
    return None


def _accepts(function: Function, args: list[Value], results: tuple[tf.DType, ...]) -> bool:
    wanted = function.info.input_dtypes({}), function.info.output_dtypes({})
    return wanted == ([value.dtype for value in args], results)


def _calling(call: Node, function: Function) -> Attrs:
    stated = {name: value for name, value in call.attrs.stated.items() if name not in _STALE}
    if call.op not in CALLS:
        return Attrs(function.name, stated, info=function.info)
    types = {"Tin": tuple(function.info.input_dtypes({})), "Tout": function.info.output_dtypes({})}
    op = "StatefulPartitionedCall" if function.info.stateful else call.op
    return Attrs(op, stated | types | {"f": FunctionRef(function.name)})


def _switch_with_gradient(graph: Graph, forward: Node, better: Function, context: Context) -> None:
    """A forward function ends its results with what its own backward function needs, so both switch or neither."""
    library = context.library
    function, gradient = library.callee(forward), library.get(better.attrs[_FORWARD])
    assert function is not None
    users = dict.fromkeys(forward.consumers())
    partners = [user for user in users if (f := library.callee(user)) and f.name == function.attrs[_FORWARD]]
    if gradient is None or len(partners) > 1 or forward.pinned or any(each.sealed for each in partners):
        return
    saved = _count_saved(forward, partners[0]) if partners else _count_unused(forward)
    count, dtypes = len(forward.outputs) - saved, better.info.output_dtypes({})
    if not _accepts(better, forward.inputs, forward.attrs.dtypes[:count] + dtypes[count:]):
        return
    if any(user not in partners for value in forward.outputs[count:] for user in value.uses):
        return
    for backward in partners:
        incoming = backward.inputs[: len(backward.inputs) - saved]
        wanted = [*(value.dtype for value in incoming), *dtypes[count:]], backward.attrs.dtypes
        if wanted != (gradient.info.input_dtypes({}), gradient.info.output_dtypes({})):
            return
    graph.set_attrs(forward, _calling(forward, better))
    for backward in partners:
        graph.set_inputs(backward, [*incoming, *forward.outputs[count:]])
        graph.set_attrs(backward, _calling(backward, gradient))
    graph.forget_shapes()


def _count_saved(forward: Node, backward: Node) -> int:
    pairs = list(zip(reversed(forward.outputs), reversed(backward.inputs)))
    return next((index for index, (made, read) in enumerate(pairs) if made is not read), len(pairs))


def _count_unused(forward: Node) -> int:
    return len(forward.outputs) - max((value.port + 1 for value in forward.outputs if value.uses), default=0)


def _resolve_device_index(graph: Graph, node: Node, context: Context) -> None:
    users = node.output.uses
    kinds = {context.target.device_type(user) for user in users}
    if len(kinds) == 1 and all(user.op in CASES for user in users):
        (kind,) = kinds
        names = (*node.attrs["device_names"], kind)  # One that is not listed takes the last, default branch.
        graph.set_attrs(node, constant_attrs(Tensor.from_array(names.index(kind), tf.int32)))
        for user in users:
            graph.touch(user)
