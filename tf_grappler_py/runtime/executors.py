"""Whether a program runs on the calling thread, op after op, or on the runtime's pool."""

from __future__ import annotations

from tf_grappler_py.analysis.effects import draws_seeded_numbers, has_effect
from tf_grappler_py.ir.shape import is_static, size_of
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.tf_internals import eager_context

# Elements written. Up to here, handing ops from thread to thread costs more than running two at once gains.
_MAX_INLINE_WORK = 1 << 18
_UNKNOWN_SIZE = 1 << 12
_NEVER_WAIT = ("Assert", "Assign", "CheckNumerics", "LookupTable", "Print", "Random", "Resource", "Rng", "Stateful")


def may_run_inline(draft: Draft) -> bool:
    """Not if an op may wait for another, or keeps state in its kernel, as inline kernels are made anew at times."""
    return len(eager_context.context().devices()) == 1 and all(
        node.attrs.functions
        or not has_effect(node, draft.library)
        or (node.op.startswith(_NEVER_WAIT) and not draws_seeded_numbers(node))
        for node in draft.nodes()
    )


def gains_from_running_inline(built: Draft) -> bool:
    work = 0
    for graph in built.graphs():
        built.shapes.run(graph)
        for node in graph.nodes.values():
            if node.inputs and node.op not in ("ReadVariableOp", "Reshape"):
                work += sum(size_of(v.shape) or 0 if is_static(v.shape) else _UNKNOWN_SIZE for v in node.outputs)
    return work <= _MAX_INLINE_WORK
