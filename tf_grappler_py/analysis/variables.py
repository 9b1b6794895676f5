"""What a graph does with each resource variable."""

from __future__ import annotations

from tf_grappler_py.ir import FunctionRef, Graph, Library, Node, Value
from tf_grappler_py.ir.ops import CALLS, CASES, IFS, READS, RESULT, WHILES

# Their outputs are the handle that they take.
FORWARDERS = frozenset({"Identity", "Enter", "Switch"})


def bodies_run_by(node: Node, library: Library) -> dict[str, list[Graph | None]]:
    """The bodies that a call, branch or loop runs, by the attribute that names them."""
    if node.attrs.is_direct_call:
        function = library.callee(node)
        return {"f": [function.body if function else None]}
    names = _FUNCTION_ATTRS.get(node.op, ())
    return {name: [library.body(ref) for ref in _refs(node.attrs[name])] for name in names}


def _refs(value: FunctionRef | tuple[FunctionRef, ...]) -> tuple[FunctionRef, ...]:
    return (value,) if isinstance(value, FunctionRef) else value


_FUNCTION_ATTRS = (
    dict.fromkeys(CALLS, ("f",))
    | dict.fromkeys(IFS, ("then_branch", "else_branch"))
    | dict.fromkeys(CASES, ("branches",))
    | dict.fromkeys(WHILES, ("cond", "body"))
)


def first_argument(node: Node) -> int:
    """Which input of a call, branch or loop is its functions' first argument."""
    return int(node.op in IFS or node.op in CASES)


def uses_of(handle: Value, library: Library) -> list[Node]:
    """The nodes that get at a resource, here and in the functions that it is passed to.

    A node that passes it on in a way that cannot be followed is among them.
    """
    found: list[Node] = []
    stack: list[tuple[Value, Node | None]] = [(handle, None)]  # With the result that may hand it to the next trip.
    seen = {handle}
    while stack:
        value, own_result = stack.pop()
        for user, indices in value.uses.items():
            onward: list[tuple[Value, Node | None]] | None = []
            if user.op in FORWARDERS and not user.pinned:
                onward = [(output, own_result) for output in user.outputs]
            elif user.attrs.functions:
                onward = _inside(user, indices, library)
            elif user.op != RESULT or user is not own_result:
                onward = None
            if onward is None:
                found.append(user)
            stack += [entry for entry in onward or () if entry[0] not in seen]
            seen.update(entry[0] for entry in onward or ())
    return found


def _inside(node: Node, indices: tuple[int, ...], library: Library) -> list[tuple[Value, Node | None]] | None:
    groups = bodies_run_by(node, library)
    onward: list[tuple[Value, Node | None]] = []
    for name, bodies in groups.items():
        for body in bodies:
            if body is None:
                return None
            for index in indices:
                arg = body.args[index - first_argument(node)].output
                if name == "body" and not is_passed_through(body, index):
                    return None
                onward.append((arg, body.results[index] if name == "body" else None))
    if node.op in WHILES:
        onward += [(node.outputs[index], None) for index in indices if node.outputs[index].uses]
    return onward if groups else None


def is_passed_through(body: Graph, index: int) -> bool:
    """Whether a loop body returns one of its arguments as it came."""
    value = body.results[index].inputs[0]
    while value.op == "Identity":
        value = value.node.inputs[0]
    return value.node is body.args[index]


def is_only_read(handle: Value, library: Library) -> bool:
    return all(user.op in READS for user in uses_of(handle, library))
