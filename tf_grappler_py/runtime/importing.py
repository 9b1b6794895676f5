"""Turns a program back into a ConcreteFunction with the original's signature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_grappler_py.ir.export import to_graph_def
from tf_grappler_py.ir.ops import WHILES
from tf_grappler_py.runtime.program import Program, runtime_library
from tf_grappler_py.tf_internals import ConcreteFunction, FuncGraph, handle_data_util, record


def import_program(program: Program, original: Any) -> Any:
    library = runtime_library()
    function = library.get(program.name)
    body = function.body if function else None
    assert body is not None and body.done is not None
    graph_def = to_graph_def(body, library)
    args = {arg.name for arg in body.args}
    for index in reversed([index for index, node in enumerate(graph_def.node) if node.name in args]):
        del graph_def.node[index]
    with tf.init_scope(), record.stop_recording(), FuncGraph(original.graph.name).as_default() as graph:
        graph.inputs = [_placeholder_like(tensor) for tensor in original.inputs[: program.explicit]]
        for index, tensor in enumerate(program.bound_inputs(original.captured_inputs)):
            graph.add_capture(tensor, _placeholder_like(tensor, f"captured_{index}"))
        used = {f"{arg.name}:0": tensor for arg, tensor in zip(body.args, graph.inputs) if arg.has_consumers}
        used |= {f"^{arg.name}": tensor for arg, tensor in zip(body.args, graph.inputs) if arg.followers}
        wanted = [*(f"{result.name}:0" for result in body.results), body.done.name]
        *graph.outputs, done = tf.graph_util.import_graph_def(graph_def, used, wanted, name="")
        graph.control_outputs = [done] if done.control_inputs else []
    graph._grappler_program = program  # Its functions must stay registered for as long as the graph is used.
    for loop in graph.get_operations():
        if loop.type in WHILES:  # Gradients need to know what a loop's handles hold, and importing loses that.
            for before, after in zip(loop.inputs, loop.outputs):
                handle_data_util.copy_handle_data(before, after)
    for new, old in zip(graph.outputs, original.outputs):
        new.set_shape(old.shape)
        handle_data_util.copy_handle_data(old, new)
    still_read = {id(tensor) for tensor in graph.external_captures}
    graph.variables = [v for v in original.variables if not _is_plain(v) or id(v.handle) in still_read]
    return _with_signature_of(original, graph)


def wrap_call(call: Callable[[list[Any]], Any], original: Any, explicit: int) -> Any:
    """A ConcreteFunction that does `call` on its flat inputs."""

    def flat(*inputs: Any) -> list[Any]:
        return original.function_type.output.to_tensors(call(list(inputs)))

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.op.name) for tensor in original.inputs[:explicit]]
    return _with_signature_of(original, tf.function(flat, autograph=False).get_concrete_function(*specs).graph)


def _is_plain(variable: Any) -> bool:
    return not isinstance(variable, tf.distribute.DistributedValues)


def _placeholder_like(tensor: Any, name: str = "") -> Any:
    placeholder = tf.compat.v1.placeholder(tensor.dtype, tensor.shape, name or tensor.op.name)
    handle_data_util.copy_handle_data(tensor, placeholder)
    if not name and "_user_specified_name" in tensor.op.node_def.attr:
        placeholder.op._set_attr("_user_specified_name", tensor.op.node_def.attr["_user_specified_name"])
    return placeholder


def _with_signature_of(original: Any, graph: Any) -> Any:
    graph.structured_input_signature = original.structured_input_signature
    graph.structured_outputs = _same_structure(original.structured_outputs, graph.outputs)
    graph.collective_manager_ids_used = getattr(original.graph, "collective_manager_ids_used", [])
    if not original.graph.saveable:
        graph.mark_as_unsaveable(original.graph.saving_errors)
    concrete = ConcreteFunction.from_func_graph(graph, original.function_type, {})
    concrete._arg_keywords, concrete._num_positional_args = original._arg_keywords, original._num_positional_args
    return concrete


def _same_structure(structure: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    leaves = tf.nest.flatten(structure, expand_composites=True)
    if any(isinstance(leaf, tf.TypeSpec) for leaf in leaves):  # A loaded function has specs here.
        return structure
    filled = [None if leaf is None else next(remaining) for leaf in leaves]
    return tf.nest.pack_sequence_as(structure, filled, expand_composites=True)
