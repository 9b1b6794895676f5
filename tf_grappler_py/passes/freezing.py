"""Turns variables that are only read into constants."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from tf_grappler_py.analysis.variables import FORWARDERS, bodies_run_by, first_argument
from tf_grappler_py.ir import Attrs, Function, FunctionRef, Graph, Library, Node, StaticShape, Tensor, Value
from tf_grappler_py.ir.attrs import arg_attrs, constant_attrs, function_refs, make_attrs
from tf_grappler_py.ir.ops import ARG, READS, RESULT, WHILES
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.rewrite import Context

_STALE = ("_output_shapes", "_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes")


@graph_pass("freeze", enabled=lambda options: options.freeze, when=When.FIRST)
def freeze_variables(graph: Graph, context: Context) -> None:
    """Turns the variables that are only read into constants, also inside calls, branches and loops."""
    values = {}
    for name, tensor in context.frozen.items():
        node = graph.nodes.get(name)
        if node is None:
            continue
        constant = graph.add_constant(f"{name}/frozen", tensor, node.controls, node.device)
        graph.replace_uses(node.output, constant)
        if node.output.dtype is tf.resource:
            values[constant] = tensor
        if node.op != ARG:
            graph.move_followers(node, [constant.node])
            graph.remove(node)
            graph.take_name(constant.node, node)
    if context.frozen:
        _Retyper(context.library).follow(graph, values)
        graph.forget_shapes()


class _Retyper:
    """Mends the consumers of values that used to be handles, and now are the variables' contents."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.copies: dict[object, FunctionRef] = {}

    def follow(self, graph: Graph, values: dict[Value, Tensor]) -> None:
        for node in list(graph.order()):
            taken = {index: values[value] for index, value in enumerate(node.inputs) if value in values}
            if not taken:
                continue
            if node.op in READS:
                _read_value(graph, node)
            elif node.op in FORWARDERS:
                graph.set_attrs(node, node.attrs.changed(without=_STALE, T=taken[0].dtype))
                values.update(dict.fromkeys(node.outputs, taken[0]))
            elif node.op == RESULT:
                graph.set_attrs(node, make_attrs(RESULT, T=taken[0].dtype))
            else:
                graph.set_attrs(node, self._caller_attrs(node, taken))
                if node.op in WHILES:
                    values.update({node.outputs[index]: tensor for index, tensor in taken.items()})

    def _caller_attrs(self, node: Node, taken: Mapping[int, Tensor]) -> Attrs:
        first = first_argument(node)
        args = {index - first: tensor for index, tensor in taken.items()}
        dtypes = tuple(value.dtype for value in node.inputs[first:])
        if node.attrs.is_direct_call:
            ref = self._copy(self.library.callee(node), args)
            return make_attrs("StatefulPartitionedCall", f=ref, Tin=dtypes, Tout=node.attrs.dtypes)
        changes: dict[str, object] = {"T" if node.op in WHILES else "Tin": dtypes}
        for name in bodies_run_by(node, self.library):
            refs = tuple(self._copy(self.library.resolve(ref), args) for ref in function_refs(node.attrs[name]))
            changes[name] = refs if name == "branches" else refs[0]
        if node.op in WHILES and (shapes := node.attrs["output_shapes"]):
            changes["output_shapes"] = tuple(
                StaticShape(args[index].shape) if index in args else shape for index, shape in enumerate(shapes)
            )
        return node.attrs.changed(without=_STALE, **changes)

    def _copy(self, function: Function | None, args: Mapping[int, Tensor]) -> FunctionRef:
        assert function is not None and function.body is not None
        key = function.name, tuple((index, tensor.dtype, tensor.shape) for index, tensor in args.items())
        if key not in self.copies:
            body = function.body.copy()
            for index, tensor in args.items():
                body.set_attrs(body.args[index], arg_attrs(tensor.dtype, tensor.shape))
            self.follow(body, {body.args[index].output: tensor for index, tensor in args.items()})
            self.copies[key] = self.library.add(body, like=function)
        return self.copies[key]


def _read_value(graph: Graph, node: Node) -> None:
    """Turn an op that reads a variable into the one that does the same to a tensor."""
    contents, attrs = node.inputs[0], node.attrs
    if node.op == "VarIsInitializedOp":
        graph.set_inputs(node, [])
        graph.add_control(node, graph.anchor(contents))
        return graph.set_attrs(node, constant_attrs(Tensor.from_array(True, tf.bool)))
    kept = {}
    if node.op == "ResourceGather":
        axis = Tensor.from_array(attrs["batch_dims"], tf.int32)
        pivot = [graph.anchor(node.inputs[1])] if graph.has_frames else []
        graph.set_inputs(node, [*node.inputs, graph.add_constant(f"{node.name}/axis", axis, pivot, node.device)])
        kept = {"batch_dims": attrs["batch_dims"]}
    elif node.op == "VariableShape":
        kept = {"out_type": attrs["out_type"]}
    graph.set_attrs(node, make_attrs(_ON_TENSORS[node.op], [value.dtype for value in node.inputs], **kept))


_ON_TENSORS = {
    "ReadVariableOp": "Identity",
    "ResourceGather": "GatherV2",
    "ResourceGatherNd": "GatherNd",
    "VariableShape": "Shape",
}
