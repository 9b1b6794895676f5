"""Applies rules until none fires, looking again only at what changed."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence

from tf_grappler_py.errors import PassError
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.report import Rewrite
from tf_grappler_py.rewrite.builder import Builder, HoldBack
from tf_grappler_py.rewrite.commit import commit
from tf_grappler_py.rewrite.context import Context
from tf_grappler_py.rewrite.needs import Needs
from tf_grappler_py.rewrite.rule import FINITE, STAGES, Rule

_REACH = 3  # How far downstream of a change a pattern may have its root.
_MAX_SWEEPS = 24
_FUEL_PER_NODE = 20
_DEADLINE_INTERVAL = 256

_Index = Callable[[str], Sequence[Rule]]


def apply_rules(graph: Graph, context: Context, stage: str) -> None:
    """Try the stage's rules on every node that it has not seen, and those of earlier stages on what they make."""
    allowed = [
        rule
        for rule in context.rules
        if (rule.numerics is not FINITE or context.fast_math) and (rule.keeps_gradients or not context.keeps_gradients)
    ]
    own = tuple(rule for rule in allowed if rule.stage == stage)
    # Fusion comes last, so it does not reopen the algebra.
    earlier = STAGES[:1] if stage == "remap" else STAGES[: STAGES.index(stage)]
    driver = _Driver(graph, context, _index(tuple(rule for rule in allowed if rule.stage in earlier) + own))
    index = _index(own)
    for _ in range(_MAX_SWEEPS):
        context.shapes.run(graph)
        since = context.memory.get((graph, stage))
        if since == graph.clock:
            return
        context.memory[graph, stage] = graph.clock
        driver.sweep(graph.order() if since is None else _near_changes(graph, since), index)
        index = driver.every_rule


@functools.lru_cache(maxsize=32)
def _index(rules: tuple[Rule, ...]) -> _Index:
    return functools.cache(lambda op: [rule for rule in rules if not rule.ops or op in rule.ops])


def _near_changes(graph: Graph, since: int) -> list[Node]:
    order = graph.order()
    edge = [node for node in order if node.stamp > since]
    near = set(edge)
    for _ in range(_REACH):
        edge = [user for node in edge for value in node.outputs for user in value.uses if user not in near]
        edge = list(set(edge))
        near.update(edge)
    return [node for node in order if node in near]


class _Driver:
    def __init__(self, graph: Graph, context: Context, every_rule: _Index) -> None:
        self.graph, self.context, self.every_rule = graph, context, every_rule
        self.builder = Builder(graph, context)
        self.needs = Needs(graph)
        self.fired: Counter[str] = Counter()
        self.fuel = _FUEL_PER_NODE * len(graph) + 100

    def sweep(self, nodes: Sequence[Node], index: _Index) -> None:
        infer, graph, start = self.context.shapes.infer, self.graph, self.graph.clock
        for count, first in enumerate(nodes):
            if not count % _DEADLINE_INTERVAL:
                self.context.check_deadline()
            stack = [first]
            while stack:
                node = stack.pop()
                if not node.attached:
                    continue
                if not node.inferred:
                    infer(node, graph)
                rules = self.every_rule(node.op) if node.stamp > start else index(node.op)
                if rules and not node.sealed and (made := self._rewrite(node, rules)):
                    stack += reversed(made)

    def _rewrite(self, node: Node, rules: Sequence[Rule]) -> list[Node] | None:
        b, context = self.builder, self.context
        rewrites, limit = context.report.rewrites, context.options.max_rewrites
        if limit is not None and len(rewrites) >= limit:
            return None
        b.device, name = node.device, node.name
        for rule in rules:
            if b.dropped or b.covered:
                b.dropped, b.covered = [], []
            try:
                replacement = rule.propose(node, b)
                made = None if replacement is None else commit(node, replacement, b, self.needs)
            except HoldBack:
                continue
            except Exception as error:
                raise PassError(f"rule {rule.name} failed at node {name!r}: {error!r}") from error
            if made is not None:
                rewrites.append(Rewrite(rule.name, self.graph.name, name))
                self._burn_fuel(rule)
                return made
        return None

    def _burn_fuel(self, rule: Rule) -> None:
        self.fired[rule.name] += 1
        if self.fired[rule.name] > self.fuel:
            culprits = " and ".join(name for name, count in self.fired.items() if count > self.fuel // 2)
            raise PassError(f"rewriting does not come to an end: {culprits} kept firing")
