"""What runs in a worker process."""

import itertools
import resource
import signal

from integration.differential.generator import generate
from integration.differential.guards import guards_of, without_guard
from integration.differential.judge import InvalidTrial, judge
from integration.differential.motifs import motifs_by_rule
from integration.differential.shrinking import describe, shrink
from tf_grappler_py import FINITE
from tf_grappler_py.rules import builtin_rules

_MAX_SECONDS = 5
_MAX_BYTES = 3 << 30
_is_optimizing = None  # Shared with the parent, which reads it when this process has died.


def start(is_optimizing):
    global _is_optimizing
    _is_optimizing = is_optimizing
    generate(0)  # The first graph loads all that the others need, which takes a while.
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))


def perform(name, *arguments):
    try:
        return globals()[name](*arguments)
    finally:
        signal.alarm(0)


def _enter(is_optimizing):
    _is_optimizing.value = is_optimizing
    signal.alarm(_MAX_SECONDS * (10 if is_optimizing else 1))  # It ends the process: nothing else stops a kernel.


def _judged(seed, rules, attempt):
    """The first valid trial of the seed, and its verdict."""
    for number in itertools.count(attempt * 100):
        _enter(is_optimizing=False)
        trial = generate(seed * 1000 + number, rules)
        try:
            return trial, judge(trial, lambda: _enter(is_optimizing=True))
        except (InvalidTrial, MemoryError):  # Broadcasting can outgrow a worker's memory.
            if number % 100 == 99:
                raise


def check(seed, rules, attempt):
    return vars(_judged(seed, rules, attempt)[1])


def explain(seed, rules, attempt):
    trial, verdict = shrink(*_judged(seed, rules, attempt))
    return f"{verdict.detail}\n{describe(trial, verdict)}"


def default_rules():
    """Those that a random graph can fire: all but the ones whose every case needs `fast_math` or a device."""
    motifs = motifs_by_rule()
    rules = [rule.name for rule in builtin_rules() if rule.numerics is not FINITE]
    return [name for name in rules if name not in motifs or any(m.fires and m.is_default for m in motifs[name])]


def guards():
    tested = default_rules()
    rules = [rule for rule in builtin_rules() if rule.name in tested and rule.name in motifs_by_rule()]
    return [(rule.name, index, text) for rule in rules for index, text in enumerate(guards_of(rule))]


def check_without_guard(name, index, graphs):
    """The first kind of fault that shows without the guard, and not with it."""
    rule = next(rule for rule in builtin_rules() if rule.name == name)
    for seed in range(graphs):
        with without_guard(rule, index):
            trial, verdict = _judged(seed, [name], 0)
        if verdict.kind and not judge(trial).kind:
            return verdict.kind
    return ""
