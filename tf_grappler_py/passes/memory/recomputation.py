"""Computes activations again when their gradients need them, in place of keeping them until then."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable

from tf_grappler_py.analysis.aliasing import seal_mutable_buffers
from tf_grappler_py.analysis.memory import RESIDENTS
from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.memory.pressure import crowded_devices
from tf_grappler_py.passes.memory.timeline import Timeline
from tf_grappler_py.rewrite import Context

HINT = "_recompute_hint"
_GRADIENT_SCOPES = ("gradients/", "gradient_tape/")
_CHEAP = (
    family.ELEMENTWISE
    | family.RESHAPES
    | family.IDENTITIES
    | family.BATCH_NORMS
    | {"AddN", "BiasAdd", "BroadcastTo", "ConcatV2", "Fill", "Pad", "Select", "Tile", "Transpose"}
)
_MIN_BYTES = 4096  # A smaller tensor is kept.
_MAX_NODES = 24  # To get one tensor back.
_TYPICAL_SIZE = 32  # Stands in for a size that is not known.


def recompute_for_gradients(graph: Graph, context: Context, chooses: bool) -> None:
    """Recompute the hinted nodes and, if it `chooses`, cheap ones too. Any will do on a device that is too small."""
    hinted = dict.fromkeys(node for node in graph.nodes.values() if HINT in node.attrs)
    if not (hinted or chooses):
        return
    for node in hinted:  # The hint has kept other passes away until now.
        graph.set_attrs(node, node.attrs.changed(without=[HINT]))
        node.sealed = node.attrs.opaque
    seal_mutable_buffers(graph, context.library)
    context.shapes.run(graph)
    step = _TrainingStep(graph, context)
    step.drop_hinted(hinted)
    if chooses:
        step.drop_what_pays(lambda node: node.op in _CHEAP, _MAX_NODES)
        if crowded_devices(graph, context, 1.0):
            # Segments of the square root's length need the least memory, and each node runs at most twice.
            step.drop_what_pays(lambda node: True, math.isqrt(step.turn) + 2)
    if step.dropped:
        recompute.apply(next(iter(step.dropped)).node, graph, context, step)


class _TrainingStep:
    """A forward part, down to the depth `turn`, and a backward part that reads some of its values."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.timeline = graph, Timeline(graph)
        depth, gradients = self.timeline.depth, _gradient_nodes(graph, context)
        forward = [before for node in gradients for before in node.predecessors() if before not in gradients]
        self.turn = max([depth[node] for node in forward], default=0)
        # What is called a gradient but needs only activations runs early, and so counts as forward.
        self._backward = {node for node in gradients if depth[node] > self.turn}
        self._saved = {value: None for node in graph.order() for value in node.outputs if self._is_saved(value)}
        self.dropped: dict[Value, dict[Node, None]] = {}  # With the nodes that make it again.
        self._kept = set(self._saved)

    def _is_saved(self, value: Value) -> bool:
        return self.timeline.depth[value.node] <= self.turn and any(user in self._backward for user in value.uses)

    def late_users(self, value: Value) -> list[Node]:
        return [user for user in value.uses if user in self._backward]

    def _can_repeat(self, node: Node) -> bool:
        return node.attrs.pure and bool(node.inputs) and not node.sealed and self.timeline.always_runs(node)

    def _can_wait(self, value: Value) -> bool:
        """Whether something tells when the value is needed again."""
        users = self.late_users(value)
        first = min(users, key=self.timeline.depth.__getitem__)
        return all(map(self.timeline.always_runs, users)) and self.timeline.trigger(first, self.turn) is not None

    def drop_hinted(self, hinted: dict[Node, None]) -> None:
        for value in self._saved:
            if value.node in hinted and self._can_repeat(value.node) and self._can_wait(value):
                nodes, sources = self._recipe(value, lambda each: each.node in hinted, len(hinted))
                self._drop(value, nodes, sources)

    def drop_what_pays(self, is_cheap: Callable[[Node], bool], limit: int) -> None:
        """Drop each value that can be made again from fewer bytes than its own, besides those kept anyway."""

        def recipe(value: Value) -> tuple[dict[Node, None], set[Value]]:
            small = _weight(value) // 16
            return self._recipe(value, lambda v: v not in self._kept and is_cheap(v.node) and _weight(v) > small, limit)

        large = [value for value in self._saved if _weight(value) >= _MIN_BYTES and is_cheap(value.node)]
        candidates = [value for value in large if self._can_repeat(value.node) and self._can_wait(value)]
        # Values that start from the same source share its cost.
        claims = collections.Counter(source for value in candidates for source in recipe(value)[1])
        for value in candidates:
            nodes, sources = recipe(value)
            cost = math.fsum(_weight(each) / (claims[each] or 1) for each in sources if not self._is_free(each))
            if cost < _weight(value):
                self._drop(value, nodes, sources)

    def _is_free(self, value: Value) -> bool:
        return value in self._kept or value.op in RESIDENTS or value.op == "ReadVariableOp"

    def _recipe(
        self, value: Value, is_remade: Callable[[Value], bool], limit: int
    ) -> tuple[dict[Node, None], set[Value]]:
        """The nodes that make a value again, and the values that they start from."""
        nodes, sources, stack = {value.node: None}, set(), list(value.node.inputs)
        while stack:
            each = stack.pop()
            if each.node in nodes:
                continue
            if len(nodes) < limit and is_remade(each) and self._can_repeat(each.node):
                nodes[each.node] = None
                stack += each.node.inputs
            else:
                sources.add(each)
        return nodes, sources

    def _drop(self, value: Value, nodes: dict[Node, None], sources: set[Value]) -> None:
        self.dropped[value] = nodes
        self._kept.discard(value)
        self._kept |= sources

    def is_read_from_copy(self, value: Value) -> bool:
        return value not in self._kept

    def triggers(self, dropped: list[Value]) -> dict[Node, Node]:
        """The nodes to copy, in order, each with the last node before the first gradient that needs it."""
        depth = self.timeline.depth.__getitem__
        originals = {node: None for value in dropped for node in self.dropped[value]}
        readers: dict[Node, list[Node]] = collections.defaultdict(list)
        for value in dropped:
            readers[value.node] += self.late_users(value)
        found = {}
        for node in sorted(originals, key=depth, reverse=True):
            first = min(readers[node], key=depth, default=None)
            if first and (trigger := self.timeline.trigger(first, self.turn)):
                found[node] = trigger
                for value in filter(self.is_read_from_copy, node.inputs):
                    readers[value.node].append(first)
        return dict(reversed(found.items()))

    def stragglers(self, dropped: list[Value], triggers: Iterable[Node]) -> dict[Node, list[Node]]:
        """For each trigger, the readers of earlier copies. One that lagged behind would keep its copy alive."""
        depth = self.timeline.depth.__getitem__
        readers = {user: None for value in dropped for user in self.late_users(value) if user.attrs.pure}
        waiting = sorted(readers, key=depth, reverse=True)
        found: dict[Node, list[Node]] = {trigger: [] for trigger in sorted(triggers, key=depth)}
        for trigger, behind in found.items():
            while waiting and depth(waiting[-1]) <= depth(trigger):
                behind.append(waiting.pop())
        return found


@Step
def recompute(step: _TrainingStep) -> bool:
    """Copies forward nodes next to the gradients that read them, so that their first results can be freed."""
    graph, dropped = step.graph, list(filter(step.is_read_from_copy, step.dropped))
    triggers = step.triggers(dropped)
    stragglers = step.stragglers(dropped, triggers.values())
    copies: dict[Value, Value] = {}
    for node, trigger in triggers.items():
        inputs = [copies.get(value, value) for value in node.inputs]
        waits_already = any(value in copies and triggers[value.node] is trigger for value in node.inputs)
        controls = [*node.controls, *([] if waits_already else [trigger, *stragglers[trigger]])]
        copy = graph.add(f"Recomputed/{node.name}", node.attrs, inputs, controls, node.device)
        copies.update((old, new) for old, new in zip(node.outputs, copy.outputs) if step.is_read_from_copy(old))
    for value in filter(copies.__contains__, dropped):
        for user in step.late_users(value):
            for index in value.uses[user]:
                graph.set_input(user, index, copies[value])
    for node in reversed(triggers):
        if node.is_unused:
            graph.remove(node)
    return bool(copies)


def _gradient_nodes(graph: Graph, context: Context) -> dict[Node, None]:
    """Those in the gradients' scope, and all that come after them."""
    named = context.options.rewriter.memory_optimizer_target_node_name_scope
    scopes = [f"/{scope}" for scope in ([named] if named else _GRADIENT_SCOPES)]
    found: dict[Node, None] = {}
    for node in graph.order():
        is_in_scope = bool(node.inputs) and any(scope in f"/{node.name}" for scope in scopes)
        if is_in_scope or any(before in found for before in node.predecessors()):
            found[node] = None
    return found


def _weight(value: Value) -> int:
    """Its bytes, or a guess at them. Nothing if even its rank is not known."""
    if value.shape is None or value.dtype is None:
        return 0
    sizes = (d if isinstance(d, int) else d.factor * _TYPICAL_SIZE ** len(d.unknowns) for d in value.shape)
    return math.prod(sizes) * value.dtype.size
