import contextlib
import os

import numpy as np
import tensorflow as tf

from integration.differential import campaign, generator, motifs
from integration.differential.generator import generate
from integration.differential.guards import guards_of, without_guard
from integration.differential.judge import InvalidTrial, judge
from integration.differential.shrinking import describe, shrink
from integration.differential.trial import Trial
from tests.rules.inputs import i32
from tests.rules.programs import Program
from tests.v1_graphs import graph_def_of, placeholder
from tf_grappler_py import ROUNDING, rule


def test_random_graphs_behave_the_same():
    summary = campaign.run(range(200))
    assert not summary.failures, "\n\n".join(map(str, summary.failures))
    assert summary.runs["equal"] > 400 and len(summary.rules) > 30


def test_a_seed_gives_the_same_graph_again():
    motifs.record()
    assert generate(7).graph_def == generate(7).graph_def != generate(8).graph_def


def test_a_process_that_dies_is_replaced():
    motifs.record()
    with campaign.Worker() as worker:
        worker._pool.submit(os._exit, 1)
        verdict, attempt = worker.check(0, ())
    assert verdict["runs"] and attempt == 0


@rule("Mul")
def times_zero(node, b):
    """x * 0 is 0 for integers."""
    x, y = node.inputs
    if y.is_filled_with(0) and x.dtype.is_integer and x.shape == node.output.shape:
        return b.op("ZerosLike", x)


@rule("AddV2", numerics=ROUNDING)
def regrouped(node, b):
    """(a + s) + c as (a + c) + s, which is not a matter of rounding where a and s cancel."""
    inner, c = node.inputs
    if inner.op == "AddV2" and inner.node.inputs[1].shape == ():
        return b.op("AddV2", b.op("AddV2", inner.node.inputs[0], c), inner.node.inputs[1])


def scaling(factor):
    @rule("Sin", numerics=ROUNDING)
    def scaled(node, b):
        """Off by a factor."""
        x = node.inputs[0]
        return None if x.op == "Mul" else b.op("Sin", b.op("Mul", x, factor))

    return scaled


def trial_of(fn, broken, **feeds):
    arrays = {name: np.asarray(value, np.float32) for name, value in feeds.items()}
    graph_def = graph_def_of(lambda: tf.identity(fn(*(placeholder(n, x.shape) for n, x in arrays.items())), "out"))
    rounds = [{f"{name}:0": array for name, array in arrays.items()}]
    return Trial(graph_def, ["out:0"], rounds, [], {"rules": [broken], "disable": [], "portable": True}, True)


def test_an_ill_conditioned_graph_is_no_alarm_and_a_small_bias_is():
    def cancelling(x):
        return 1 / (tf.sin(tf.exp(x)) - 0.41078)  # The sine of e is 0.410781.

    assert judge(trial_of(cancelling, scaling(1 + 2**-23), x=[1.0])).runs == {"within rounding": 1}
    assert judge(trial_of(tf.sin, scaling(1 + 2**-16), x=[1.0])).kind == "wrong value"
    assert judge(trial_of(lambda a, s, c: (a + s) + c, regrouped, a=[1e9], s=-1e9, c=[1])).kind == "wrong value"


def _failures(trials):
    for trial in trials:
        with contextlib.suppress(InvalidTrial):
            if (verdict := judge(trial)).kind:
                yield trial, verdict


def test_random_graphs_notice_a_missing_guard_and_the_failure_shrinks(monkeypatch):
    specs = [i32[None, 2]]
    case = motifs.Motif(times_zero.name, True, True, Program.trace(lambda x: x * 0, specs), specs)
    monkeypatch.setattr(generator, "motifs_by_rule", lambda: {times_zero.name: [case]})
    options = {"rules": [times_zero], "disable": [], "portable": True}
    trials = (generate(seed).changed(options=options) for seed in range(300))
    with without_guard(times_zero, guards_of(times_zero).index("x.dtype.is_integer")):
        trial, verdict = next(_failures(trials))
        small, its_verdict = shrink(trial, verdict)
        assert its_verdict.kind == "wrong value" and "rules: times_zero" in describe(small, its_verdict)
    assert len(small.graph_def.node) <= min(5, len(trial.graph_def.node) - 1)
    assert not judge(trial).kind
