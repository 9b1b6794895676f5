"""Facts that pass through arguments, identities, calls, branches and loops."""

from __future__ import annotations

import functools

from tf_grappler_py.analysis.shapes import loops
from tf_grappler_py.analysis.shapes.inference import Inference
from tf_grappler_py.analysis.shapes.lists import either_handle, filled, shared
from tf_grappler_py.analysis.shapes.registry import facts_of
from tf_grappler_py.analysis.variables import is_passed_through
from tf_grappler_py.ir import Handle, Node
from tf_grappler_py.ir import ops as op
from tf_grappler_py.ir.families import IDENTITIES
from tf_grappler_py.ir.node import Facts
from tf_grappler_py.ir.shape import is_static, union, unknown

_SCALAR: Facts = ((), None, None)


def either(a: Facts, b: Facts) -> Facts:
    """What is known of a value that may be either."""
    if a == b:
        return a
    items = shared(a[1], b[1]) if a[0] == b[0] else None
    return union(a[0], b[0]), items, a[2] and b[2] and either_handle(a[2], b[2])


@facts_of(op.ARG)
def argument(node: Node, inference: Inference) -> list[Facts]:
    declared, holds = node.attrs.get("_output_shapes"), node.attrs.get("holds")
    if node.output.dtype.name == "resource":  # Some producers declare the variable's shape, not the handle's.
        return [((), None, node.output.handle or (holds and Handle(*holds)))]
    return [(declared[0].symbolic() if declared else None, None, None)]


@facts_of(*op.PLACEHOLDERS)
def declared(node: Node, inference: Inference) -> list[Facts]:
    shape = node.attrs["shape"]
    # Old graphs spell an unknown shape as a scalar's.
    is_ambiguous = shape.dims == () and inference.scalars_may_be_unknown
    handle = None
    if len(node.attrs.get("_handle_shapes", ())) == 1:
        handle = Handle(node.attrs["_handle_dtypes"][0], node.attrs["_handle_shapes"][0])
    return [(None if is_ambiguous else shape.symbolic(), None, handle)]


@facts_of("Variable", "VariableV2", "TemporaryVariable")
def reference_variable(node: Node, inference: Inference) -> list[Facts]:
    """Its shape may change between two reads, so it cannot have a symbol."""
    shape = node.attrs["shape"].symbolic()
    is_ambiguous = shape == () and (node.op == "Variable" or inference.scalars_may_be_unknown)
    return [] if is_ambiguous or not is_static(shape) or _may_be_resized(node) else [(shape, None, None)]


def _may_be_resized(variable: Node) -> bool:
    aliases, seen = [variable], {variable}
    while aliases:
        for user in aliases.pop().consumers():
            if user.op == "Assign" and not user.attrs["validate_shape"]:
                return True
            if user.attrs.has_ref_outputs and user not in seen:
                seen.add(user)
                aliases.append(user)
    return False


@facts_of(op.FEED)
def fed(node: Node, inference: Inference) -> list[Facts]:
    return []


@facts_of(*IDENTITIES, *op.ENTERS, *op.EXITS, *op.NEXT_ITERATIONS, "IdentityN", "RefIdentity")
def passed_on(node: Node, inference: Inference) -> list[Facts]:
    return [value.facts for value in node.inputs]


@facts_of(*op.SWITCHES)
def switched(node: Node, inference: Inference) -> list[Facts]:
    return [node.inputs[0].facts] * len(node.outputs)


@facts_of(*op.MERGES)
def merged(node: Node, inference: Inference) -> list[Facts]:
    if loops.is_loop_head(node):
        return [
            loops.guess(loops.entry(node).facts, inference.varying.get(node, {"rank", "handle"})),
            _SCALAR,
        ]
    return [functools.reduce(either, [value.facts for value in node.inputs]), _SCALAR]


@facts_of(*op.CALLS)
def called(node: Node, inference: Inference) -> list[Facts]:
    return inference.through(inference.library.callee(node), node.inputs)


@facts_of(*op.IFS, *op.CASES)
def branched(node: Node, inference: Inference) -> list[Facts]:
    branches = node.attrs.get("branches") or (node.attrs["then_branch"], node.attrs["else_branch"])
    outcomes = [inference.through(inference.library.resolve(ref), node.inputs[1:]) for ref in branches]
    return [functools.reduce(either, choices) for choices in zip(*outcomes)]


@facts_of(*op.WHILES)
def looped(node: Node, inference: Inference) -> list[Facts]:
    return loop_invariant_facts(node, inference)


def loop_invariant_facts(node: Node, inference: Inference) -> list[Facts]:
    """What holds for each variable of a `While` on every trip. Empty if that cannot be told."""
    body = inference.library.resolve(node.attrs["body"])
    if body is None or body.body is None or len(body.body.results) != len(node.inputs):
        return []
    # A scalar that the body computes is likely to be a counter, and guessing so saves a round.
    varying: list[loops.Varying] = [
        set() if value.rank or is_passed_through(body.body, index) else {"items"}
        for index, value in enumerate(node.inputs)
    ]
    firsts = [value.facts for value in node.inputs]
    while True:
        start = unknown()  # Any newer symbol may differ from trip to trip.
        guesses = [loops.guess(*each) for each in zip(firsts, varying)]
        outcomes = inference.through(body, guesses)
        if not outcomes:
            return []
        updated = [(*first[:2], filled(first[2], after[2], start)) for first, after in zip(firsts, outcomes)]
        if updated != firsts:
            firsts = updated
        elif not any([loops.widen(*each) for each in zip(varying, guesses, outcomes)]):  # noqa: C419
            return guesses
