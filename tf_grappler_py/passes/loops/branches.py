"""`If` and `Case`."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.ir import FunctionRef, Graph, Node
from tf_grappler_py.ir.ops import IFS
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.inlining import can_inline, inline
from tf_grappler_py.passes.loops.loop import can_push, editable_bodies, needs_all_inputs
from tf_grappler_py.passes.pruning import prune
from tf_grappler_py.passes.specialization import narrowed, replace_node
from tf_grappler_py.rewrite import Context

_MAX_PORTABLE_BYTES = 1 << 10  # Each branch gets its own copy of a constant.


def _branches(node: Node) -> tuple[FunctionRef, ...]:
    return (node.attrs["then_branch"], node.attrs["else_branch"]) if node.op in IFS else node.attrs["branches"]


@Step
def inline_constant_branch(node: Node, graph: Graph, context: Context) -> bool:
    """An `If` or `Case` on a constant is the branch that it takes."""
    choice, args, library = node.inputs[0].const, node.inputs[1:], context.library
    if choice is None or choice.shape != () or choice.dtype is tf.string or node.inputs[0].node.sealed:
        return False
    branches, (number,) = _branches(node), choice.items
    index = int(not number) if node.op in IFS else number if 0 <= number < len(branches) else -1
    function = library.resolve(branches[index])
    bodies = editable_bodies(node, [function], library)
    if not bodies or not can_inline(function, node, args):
        return False
    graph.add_controls(node, node.inputs[0].node.controls)
    inline(graph, node, bodies[0], args, library, runs_as_one=needs_all_inputs(node, graph))
    return True


@Step
def narrow_branches(node: Node, graph: Graph, context: Context) -> bool:
    """An `If` or `Case` loses the outputs and arguments that nothing reads, and its branches hold their constants."""
    library, inputs = context.library, node.inputs[1:]
    functions = [library.resolve(ref) for ref in _branches(node)]
    bodies = editable_bodies(node, functions, library)
    if not bodies or node.pinned or any(len(body.args) != len(inputs) for body in bodies):
        return False
    constants = {
        index: value.const
        for index, value in enumerate(inputs)
        if value.const and can_push(value, context)
        if value.const.nbytes <= _MAX_PORTABLE_BYTES or not context.target.portable
    }
    results = [value.port for value in node.outputs if value.uses]
    if constants or len(results) < len(node.outputs):
        bodies = [narrowed(body, constants, range(len(inputs)), results) for body in bodies]
        for body in bodies:
            prune(body, context)
    args = [index for index in range(len(inputs)) if any(body.args[index].output.uses for body in bodies)]
    if len(args) == len(inputs) and len(results) == len(node.outputs):
        return False
    kept = range(len(results))
    refs = [library.add(narrowed(body, {}, args, kept), like=function) for body, function in zip(bodies, functions)]
    shapes = node.attrs["output_shapes"]
    attrs = node.attrs.changed(
        without=["_output_shapes", "_read_only_resource_inputs"],
        Tin=tuple(inputs[index].dtype for index in args),
        Tout=tuple(node.outputs[port].dtype for port in results),
        output_shapes=shapes and tuple(shapes[port] for port in results),
        **({"then_branch": refs[0], "else_branch": refs[1]} if node.op in IFS else {"branches": tuple(refs)}),
    )
    dropped = [value for index, value in enumerate(inputs) if index not in args]
    controls = [
        *node.controls,
        *(graph.anchor(value) for value in dropped if value.node.guarded and needs_all_inputs(node, graph)),
    ]
    new = graph.add(node.name, attrs, [node.inputs[0], *(inputs[index] for index in args)], controls, node.device)
    replace_node(graph, node, new, results)
    return True
