"""A `While` taken apart for editing. The graph around it stays as it is until `splice` puts it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tf_grappler_py.analysis.aliasing import seal_mutable_buffers
from tf_grappler_py.analysis.effects import draws_seeded_numbers, has_effect
from tf_grappler_py.analysis.shapes.loops import Varying, guess, widen
from tf_grappler_py.ir import Dim, Function, Graph, Library, Node, Value, make_attrs
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import ARG, LOWER
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.pruning import prune
from tf_grappler_py.passes.specialization import MAX_PUSHED_BYTES, can_copy
from tf_grappler_py.rewrite import Builder, Context

_MAX_COPIED_BYTES = 1 << 10  # A file holds a larger constant only once.


@dataclass(eq=False)
class Variable:
    """One loop variable."""

    initial: Value  # Outside the loop.
    current: Value  # The body's argument.
    tested: Value  # The condition's argument.
    result: Node
    final: Value  # Stands for the loop's output in what is built outside.

    @property
    def next(self) -> Value:
        return origin(self.result.inputs[0])

    @property
    def is_invariant(self) -> bool:
        return self.next is self.current


class Loop:
    """Private copies of a loop's functions, and what is to replace the values that came out of it."""

    def __init__(self, node: Node, graph: Graph, context: Context, body: Graph, cond: Graph) -> None:
        self.node, self.graph, self.context = node, graph, context
        self.body, self.cond = body.copy(), cond.copy()
        seal_mutable_buffers(self.body, context.library)
        self.outside, self.inside = Builder(graph, context), Builder(self.body, context)
        self.outside.device = node.device
        self.variables = [
            Variable(initial, current.output, tested.output, result, _stand_in(initial))
            for initial, current, tested, result in zip(node.inputs, self.body.args, self.cond.args, self.body.results)
        ]
        # Old outputs, values made from them, and variables' `final`s, each with what it has turned into.
        self.outcomes = {old: each.final for old, each in zip(node.outputs, self.variables) if old.uses}
        self.awaited: list[Node] = []  # Nodes that left the loop, and must run though nothing reads them.
        self.trips: Dim | None = None
        self.is_changed = False
        self.effects: list[Node] = []
        self._find_effects()
        skipped = {} if node.pinned or needs_all_inputs(node, graph) else self.unused_variables()
        self.computed_inputs = [each.initial for each in self.variables if each not in skipped]

    @classmethod
    def open(cls, node: Node, graph: Graph, context: Context) -> Loop | None:
        functions = [context.library.resolve(node.attrs[name]) for name in ("body", "cond")]
        bodies = editable_bodies(node, functions, context.library)
        if bodies is None:
            return None
        body, cond = bodies
        if not len(node.inputs) == len(body.args) == len(body.results) == len(cond.args) or len(cond.results) != 1:
            return None
        return cls(node, graph, context, body, cond)

    def apply(self, step: Step) -> bool:
        changed = step.apply(self.node, self.graph, self.context, self)
        self.is_changed |= changed
        return changed

    def simplify(self) -> None:
        self.context.simplify(self.body, self.context)
        self._find_effects()

    def _find_effects(self) -> None:
        library = self.context.library
        in_body, in_cond = (
            [node for node in part.nodes.values() if not node.attrs.pure and has_effect(node, library)]
            for part in (self.body, self.cond)
        )
        self.effects = in_body + in_cond
        assert self.body.done is not None
        self.body.add_controls(self.body.done, in_body)  # An effect must not hang on a result alone, which may go.

    @property
    def surely_runs(self) -> bool:
        return type(self.trips) is int and self.trips > 0

    @property
    def only_computes(self) -> bool:
        """Whether a trip is no more than its values: nothing in it has an effect, an order or a place of its own."""
        return not self.effects and not any(
            node.device not in ("", self.node.device)
            or "_class" in node.attrs
            or (node.sealed and node.attrs.info)
            or any(control.attrs.pure for control in node.controls)
            for part in (self.body, self.cond)
            for node in part.nodes.values()
        )

    def variable(self, value: Value) -> Variable | None:
        """The variable whose argument, in the body or the condition, `value` is."""
        value = origin(value)
        if value.op == ARG:
            return next(each for each in self.variables if value is each.current or value is each.tested)

    def is_fixed(self, value: Value) -> bool:
        """Whether `value` is a constant or an invariant variable."""
        variable = self.variable(value)
        return variable.is_invariant if variable else value.const is not None and not value.node.sealed

    def outer(self, value: Value) -> Value | None:
        """The same value outside the loop, for a constant or an invariant variable."""
        value = origin(value)
        if value.const is not None and not value.node.sealed:
            return self.outside.const(value.const)
        variable = self.variable(value)
        return variable.initial if variable and variable.is_invariant else None

    def inner(self, value: Value, name: str) -> Value:
        """The same value inside the body, for one from outside."""
        if value.const is not None and can_push(value, self.context):
            inner = self.body.add_constant(name, value.const)
            self.context.shapes.infer(inner.node, self.body)
            return inner
        return self.add_variable(value, name).current

    def add_variable(self, initial: Value, name: str, following: Value | None = None) -> Variable:
        """A variable that takes the value `following` after each trip, or else is invariant."""
        name = name.rpartition("/")[2].lower() or "value"
        current, tested = self.body.add_arg(name, initial.dtype), self.cond.add_arg(name, initial.dtype)
        result = self.body.add_result(following or current, name)
        current.shape, current.handle = initial.shape, initial.handle
        self.variables.append(Variable(initial, current, tested, result, _stand_in(initial)))
        return self.variables[-1]

    def remove_variables(self, variables: Iterable[Variable]) -> None:
        """Remove variables on which only each other's next values depend."""
        gone = dict.fromkeys(variables)
        self.variables = [each for each in self.variables if each not in gone]
        for each in gone:
            self.body.remove(each.result)
            self.body.set_pinned(each.current.node, False)
            self.cond.set_pinned(each.tested.node, False)
            self.body.move_followers(each.current.node, [])
            self.cond.move_followers(each.tested.node, [])
        self.body.args = [each.current.node for each in self.variables]
        self.cond.args = [each.tested.node for each in self.variables]
        self.body.results = [each.result for each in self.variables]
        prune(self.body, self.context)
        prune(self.cond, self.context)

    def attached(self, value: Value, scope: str) -> Value:
        """Add to the body the nodes that `inside` built for `value`."""
        for node in detached_nodes([value]):
            node.name = f"{scope}/{node.op}"
            self.body.attach(node)
        return value

    def substitute(self, old: Value, new: Value) -> None:
        self.body.replace_uses(old, self.attached(new, old.node.name))

    def infer(self) -> None:
        """Tell the body what holds on every trip: what holds at first, less what a trip is seen to change."""
        shapes, variables = self.context.shapes, self.variables
        varying: list[Varying] = [set() if v.initial.rank or v.is_invariant else {"items"} for v in variables]
        widened = [True]
        while any(widened):
            guesses = [guess(each.initial.facts, parts) for each, parts in zip(variables, varying)]
            self.body.forget_shapes()
            shapes.assume(self.body, guesses)
            shapes.run(self.body)
            widened = [widen(parts, guessed, v.next.facts) for parts, guessed, v in zip(varying, guesses, variables)]
        for each in variables:
            each.final.shape, each.final.items, each.final.handle = each.current.facts

    def needed(self) -> set[Variable]:
        """The variables whose final values something after the loop is made from."""
        wanted = [new for old, new in self.outcomes.items() if old.node.attached and self._is_still_read(old)]
        sources = set(detached_nodes(wanted, self.outcomes))
        return {each for each in self.variables if each.final.node in sources}

    def unused_variables(self) -> dict[Variable, None]:
        """Those on which no output, effect or test depends."""
        assert self.body.done is not None
        needed, unused = self.needed(), dict.fromkeys(self.variables)
        live = [each for each in unused if each in needed or each.tested.uses]
        reached = fan_in([self.body.done])
        while live := live or [each for each in unused if each.current.node in reached]:
            for each in live:
                del unused[each]
            reached |= fan_in(each.result for each in live)
            live = []
        return unused

    def _is_still_read(self, old: Value) -> bool:
        return old.node.pinned or any(not self.is_replaced(user) for user in old.uses)

    def is_replaced(self, node: Node) -> bool:
        """Whether a node after the loop goes away with it."""
        return node is not self.node and any(value in self.outcomes for value in node.outputs)


def editable_bodies(node: Node, functions: Iterable[Function | None], library: Library) -> list[Graph] | None:
    """The bodies of a node's functions, if it may run changed copies of them."""
    bodies = []
    for function in functions:
        if function is None or function.body is None or function.body.has_frames or not can_copy(function, library):
            return None
        bodies.append(function.body)
    # Lowered, each node gets kernels of its own. Otherwise all callers of a function draw from one stream.
    return bodies if node.attrs.get(LOWER) or not any(map(draws_seeded_numbers, nodes_run_by(node, library))) else None


def needs_all_inputs(node: Node, graph: Graph) -> bool:
    """Once it is lowered, an input that nothing reads is not computed, and so cannot fail."""
    return graph.has_frames or not node.attrs.get(LOWER)


def nodes_run_by(node: Node, library: Library) -> Iterator[Node]:
    for function in library.reachable(called_names([node])):
        if function.body is not None:
            yield from function.body.nodes.values()


def can_push(value: Value, context: Context) -> bool:
    """Whether a function may as well hold this constant itself."""
    if value.const is None or value.node.sealed:
        return False
    is_shared = len(value.uses) > 1 or value.node.pinned
    return value.const.nbytes <= (_MAX_COPIED_BYTES if is_shared and context.target.portable else MAX_PUSHED_BYTES)


def origin(value: Value) -> Value:
    """The value that some identities pass on."""
    while value.op == "Identity" and not value.node.sealed:
        value = value.node.inputs[0]
    return value


def detached_nodes(values: Iterable[Value], aliases: dict[Value, Value] | None = None) -> list[Node]:
    """The detached nodes that `values` come from, each after its inputs. A detached value may have an alias."""
    order: dict[Node, None] = {}
    opened: set[Node] = set()
    stack = list(values)[::-1]
    while stack:
        node = resolve(stack[-1], aliases or {}).node
        if node.attached or node in order:
            stack.pop()
        elif node in opened:
            order[node] = None
        else:
            opened.add(node)
            stack += node.inputs[::-1]
    return list(order)


def resolve(value: Value, aliases: dict[Value, Value]) -> Value:
    while not value.node.attached and value in aliases:
        value = aliases[value]
    return value


def _stand_in(value: Value) -> Value:
    return Node("", make_attrs(ARG, T=value.dtype.base_dtype)).output
