"""Makes the trial of a seed."""

import contextlib
import functools

import numpy as np
import tensorflow as tf

from integration.differential import steps, structures
from integration.differential.motifs import motifs_by_rule
from integration.differential.scopes import Draft, Feed, Rejected
from integration.differential.splicing import splice
from integration.differential.trial import Trial
from tests.rules import inputs
from tf_grappler_py.ir.export import to_graph_def
from tf_grappler_py.rules import builtin_rules

_STEPS = [steps.unary, steps.binary, steps.movement] * 3 + [steps.control_edge, steps.variable] * 2 + [steps.duplicate]
_STRUCTURES = [
    structures.call,
    structures.functional_branch,
    structures.functional_loop,
    structures.switched_branch,
    structures.switched_loop,
]
_PASSES = ["function", "pruning", "common_subgraph_elimination", "dependency", "constfold", "arithmetic"]
_ATTEMPTS = 4
_MAX_DEPTH = 2


def generate(seed, rules=()):
    """Motifs come from the cases of `rules`, or from those of any rule."""
    draft = Draft(seed)
    _fill(draft.main, rules or list(motifs_by_rule()))
    fetches = _fetches(draft)
    _feed_inner_tensor(draft)
    has_functions = any(node.attrs.functions for node in draft.main.graph)
    has_structures = has_functions or draft.main.graph.has_frames
    return Trial(
        graph_def=to_graph_def(draft.main.graph, draft.library),
        fetches=fetches,
        rounds=_rounds(draft),
        init_ops=draft.init_ops,
        options={"portable": draft.chance(0.4), "disable": _disabled(draft, rules)},
        keeps_errors=not (draft.is_wasteful and has_structures),
        keeps_gradients=draft.chance(0.04),
        runs_alone=draft.random.choice(fetches) if not has_structures and draft.chance(0.15) else None,
    )


def _fill(scope, rules):
    draft = scope.draft
    for _ in range(draft.random.randint(1, 2) if scope.outer else draft.random.randint(2, 6)):
        if scope.depth < _MAX_DEPTH and draft.chance(0.07):
            step = functools.partial(draft.random.choice(_STRUCTURES), fill=lambda inner: _fill(inner, rules))
        elif draft.chance(0.55):
            step = functools.partial(splice, motif=_motif(draft, rules))
        else:
            step = draft.random.choice(_STEPS)
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(Rejected):
                step(scope)
                break


def _motif(draft, rules):
    motifs = motifs_by_rule()[draft.random.choice(rules)]
    return draft.random.choices(motifs, [1 + 3 * (motif.fires and motif.is_default) for motif in motifs])[0]


def _fetches(draft):
    main = draft.main
    values = main.loose_ends() or [main.op("Identity", main.operand()).output]
    values += [value for value in main.pool if value.node.inputs and draft.chance(0.04)]
    if draft.chance(0.2):  # The two zeros count as equal, until something divides by them.
        values += [main.op("Reciprocal", value).output for value in values if value.dtype is tf.float32]
    for handle, first in draft.variables:
        if handle in main.latest:
            values.append(main.op("ReadVariableOp", handle, dtype=first.dtype, controls=[main.latest[handle]]).output)
    if draft.chance(0.6):  # As tracing leaves them. Otherwise the fetched names belong to the ops themselves.
        values = [main.op("Identity", value).output for value in values]
    return list(dict.fromkeys([*(value.name for value in values), *(node.name for node in main.effects)]))


def _feed_inner_tensor(draft):
    """What is fed stands in for what would have been computed, so it may not decide a size or an order."""
    known = draft.known
    values = [value for node in draft.main.nodes if node.attrs.pure for value in node.outputs if value.uses]
    if values and not draft.variables and draft.chance(0.1):
        value = draft.random.choice(values)
        if (first := known.get(value)) is not None and first.dtype.is_floating:
            draft.feeds[value.name] = Feed(draft.tensor(first.dtype, first.shape), first.shape, is_held=True)


def _disabled(draft, focus):
    """With some rules and passes off, the others meet graphs that they would seldom see."""
    if not draft.chance(0.15):
        return []
    names = [rule.name for rule in builtin_rules() if rule.name not in focus] + _PASSES[: 4 if focus else None]
    return [name for name in names if draft.chance(0.3)]


def _rounds(draft):
    """The first inputs, then awkward values, then other sizes, alike and at odds."""
    feeds, random = draft.feeds, draft.random

    def drawn(draw, resize=lambda size: size):
        return {name: _value(draft, feed, draw, resize) for name, feed in feeds.items()}

    rounds = [{name: feed.first.array for name, feed in feeds.items()}, drawn(inputs.ties)]
    rounds.append(drawn(random.choice([inputs.sprinkled, inputs.sprinkled, inputs.special, inputs.extreme])))
    if any(feed.declared is None or -1 in feed.declared for feed in feeds.values()):
        rounds.append(drawn(inputs.ordinary, functools.cache(lambda size: random.choice([0, 1, 2, size]))))
        rounds.append(drawn(inputs.ordinary, lambda size: random.choice([1, 4, size, size, size])))
    return rounds


def _value(draft, feed, draw, resize):
    first = feed.first
    if feed.is_held:
        return first.array
    if first.dtype is tf.bool and not first.shape:  # It may be asserted, and most runs should pass.
        return np.array(draft.chance(0.7))
    declared = [-1] * len(first.shape) if feed.declared is None else feed.declared
    shape = [resize(size) if stated < 0 else size for size, stated in zip(first.shape, declared)]
    return draft.tensor(first.dtype, shape, draw).array
