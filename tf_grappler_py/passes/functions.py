"""The function optimizer."""

from __future__ import annotations

from collections import Counter

from tf_grappler_py.analysis.aliasing import seal_mutable_buffers
from tf_grappler_py.analysis.effects import has_effect, runs_seeded_kernel
from tf_grappler_py.ir import Function, Graph, Library, Node
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import CALLS
from tf_grappler_py.passes.declare import graph_pass
from tf_grappler_py.passes.implementations import is_choice_open
from tf_grappler_py.passes.inlining import can_inline, inline
from tf_grappler_py.passes.specialization import specialize
from tf_grappler_py.rewrite import Context

_MAX_NODES = 2_000_000  # Functions that each call the next twice would otherwise grow without bound.


@graph_pass("function", toggle="function_optimization")
def function_optimizer(graph: Graph, context: Context) -> None:
    """Inlines calls, and specializes those that stay on their constant inputs and unused outputs."""
    calls = [node for node in graph.nodes.values() if node.attrs.functions and _is_call(node)]
    if not calls:
        return
    library = context.library
    ordered = any(has_effect(node, library) for node in graph.nodes.values() if not node.attrs.pure)
    recursive = library.recursive(called_names(calls))
    stack = calls[::-1]
    while stack and len(graph) < _MAX_NODES:
        context.check_deadline()
        call = stack.pop()
        function = _explicit_gradient(call, library) if call.op == "SymbolicGradient" else library.callee(call)
        if function is None or function.body is None or function.name in recursive:
            continue
        if _should_inline(function, call, graph, context) and can_inline(function, call, call.inputs):
            copied = inline(graph, call, function.body, call.inputs, library, ordered)
            stack += [node for node in reversed(copied) if node.attrs.functions and _is_call(node)]
        elif call.op != "SymbolicGradient":
            specialize(graph, call, function, context)
    seal_mutable_buffers(graph, library)


def _is_call(node: Node) -> bool:
    return node.op in CALLS or node.attrs.is_direct_call or node.op == "SymbolicGradient"


def _explicit_gradient(node: Node, library: Library) -> Function | None:
    """The gradient that the library gives. Any other is derived by the runtime, from rules that only it has."""
    ref = node.attrs["f"]
    name = library.gradients.get(ref.name)
    return library.resolve(ref._replace(name=name)) if name else None


def _should_inline(function: Function, call: Node, graph: Graph, context: Context) -> bool:
    if function.attrs.get("_noinline") and not context.aggressive:
        return False
    if call.attrs.get("executor_type") or (context.item and call.name in context.item.checkpoint_ops):
        return False
    if is_choice_open(function, call, context):
        return False
    if runs_seeded_kernel(call, context.library) and _count_callers(graph, context.library)[function.name] > 1:
        return False  # Its callers may share one stream of random numbers.
    return not (context.keeps_gradients and has_own_gradient(function, call, context))


def _count_callers(graph: Graph, library: Library) -> Counter[str]:
    if _count_callers not in library.cache:  # The main graph asks first, and inlining adds no caller that runs.
        bodies = [function.body for function in library if function.body is not None and function.body is not graph]
        nodes = (node for each in (graph, *bodies) for node in each.nodes.values())
        library.cache[_count_callers] = Counter(called_names(nodes))
    return library.cache[_count_callers]


def has_own_gradient(function: Function, call: Node, context: Context) -> bool:
    # Every traced call names a gradient, which differentiates the body.
    named = call.attrs.get("_gradient_op_type", "PartitionedCall")
    return function.name in context.library.has_custom_gradient or not named.startswith("PartitionedCall")
