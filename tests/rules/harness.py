"""Asks the same of each rule: it fires, it changes no result, and it holds back on near misses.

    def test_pow_two_as_square(check):
        case = check(pow_two_as_square, lambda x: x ** tf.constant([2.0, 2.0]))
        case.fires(f32[None, 2], leaves=["Square"])
        case.holds_back(f32[3, 1])

An input is a spec, which stands for awkward values, or an array, or `spec.holding(array)`. The function may
capture variables. Keyword arguments of `check` are the optimizer's options, and `alone=True` switches off the
other rules, folding aside.
"""

import numpy as np
import tensorflow as tf

from tests.rules.inputs import (
    Spec,
    bf16,
    boolean,
    c64,
    c128,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    samples,
    string,
    u8,
    u32,
)
from tests.rules.programs import Program
from tf_grappler_py import EXACT, FINITE, ROUNDING, Item, optimize_graph_def
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.rules import builtin_rules

__all__ = ["Case", "bf16", "boolean", "c64", "c128", "f16", "f32", "f64"]
__all__ += ["i8", "i16", "i32", "i64", "string", "u8", "u32"]

_PLUMBING = {"Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp", "VarHandleOp"}
_TOLERANCES = {tf.bfloat16: 4e-2, tf.float16: 5e-3, tf.float32: 2e-5, tf.float64: 1e-12}
_MAX_FED = 3
_MAX_GUARDED = 8


class Case:
    def __init__(self, rule, fn, alone=False, **options):
        self.rule, self.fn = rule, fn
        self.options = {
            "config": RewriterConfig(min_graph_nodes=-1),
            "fast_math": rule.numerics is FINITE,
            "rules": [] if rule in builtin_rules() else [rule],
        } | options
        if alone:
            self.options["disable"] = [r.name for r in builtin_rules() if r.name not in (rule.name, "fold_constants")]
        self._has_tried_near_misses = False

    def fires(self, *inputs, leaves=None):
        """`leaves` lists the ops that remain, in any order, without constants, identities and variables.

        Returns the optimized GraphDef.
        """
        specs = [Spec.of(each) for each in inputs]
        program = Program.trace(self.fn, specs)
        optimized, fired = self._optimize(program)
        assert self.rule.name in fired, f"{self.rule.name} did not fire, but {fired} did, leaving {_ops(optimized)}"
        if leaves is not None:
            assert _ops(optimized) == sorted(op for op in leaves if op not in _PLUMBING), f"left {_ops(optimized)}"
        numerics = self._numerics(fired)
        rounds = samples(specs, numerics)
        assert _compare(program, optimized, rounds, numerics), "the function raised on every input"
        if self.rule.keeps_gradients and any(spec.dtype.is_floating or spec.dtype.is_complex for spec in specs):
            self._check_gradients(program, rounds[:2])
        if not self._has_tried_near_misses:
            self._has_tried_near_misses = True
            for what, variant, arguments in _near_misses(program, rounds[0]):
                result, fired = self._optimize(variant)
                # An AddN that stays may round in another way too, as it starts from whichever term it can overwrite.
                _compare(variant, result, arguments, self._numerics({*fired, self.rule.name}), what)
        return optimized.graph_def

    def holds_back(self, *inputs):
        specs = [Spec.of(each) for each in inputs]
        program = Program.trace(self.fn, specs)
        optimized, fired = self._optimize(program)
        assert self.rule.name not in fired, f"{self.rule.name} fired, leaving {_ops(optimized)}"
        if fired:
            numerics = self._numerics(fired)
            _compare(program, optimized, samples(specs, numerics), numerics)

    def _optimize(self, program, **item_fields):
        item = Item(program.graph_def, program.fetches + program.effects, program.feeds, **item_fields)
        graph_def, report = optimize_graph_def(item, **self.options)
        assert not [f"{run.name}: {run.error}" for run in report.passes if run.error]
        return program.changed(graph_def=graph_def), report.rules

    def _numerics(self, fired):
        """The weakest promise among the rules that fired."""
        if self.options["fast_math"]:
            return FINITE
        rules = [*builtin_rules(), *self.options["rules"]]
        return EXACT if all(rule.numerics is EXACT for rule in rules if rule.name in fired) else ROUNDING

    def _check_gradients(self, program, rounds):
        optimized, fired = self._optimize(program, allow_non_differentiable_rewrites=False)
        if self.rule.name in fired:
            _compare(program, optimized, rounds, ROUNDING, "gradients", gradients=True)


def _ops(program):
    return sorted(node.op for node in program.graph_def.node if node.op not in _PLUMBING)


def _near_misses(program, arguments):
    """The program with its inner tensors fetched, shared, under control edges, and fed."""
    inner = program.inner_tensors()
    if not inner:
        return
    fetched = program.changed(fetches=[*program.fetches, *inner])
    yield "inner tensors fetched", fetched, [arguments]
    yield "inner tensors shared", _shared(program, inner), [arguments]
    guarded = _guarded(program, list(dict.fromkeys(name.split(":")[0] for name in inner))[:_MAX_GUARDED])
    count = len(guarded.feeds) - len(program.feeds)
    yield (
        "inner nodes under assertions",
        guarded,
        [arguments + list(flags) for flags in ~np.eye(count + 1, count, 0, bool)],
    )
    with fetched.running() as run:
        values = run(arguments)
    if not isinstance(values, Exception):
        for name, value in list(zip(inner, values[len(program.fetches) :]))[:_MAX_FED]:
            yield f"{name} fed", program.changed(feeds=[*program.feeds, name]), [[*arguments, _another(value)]]


def _shared(program, inner):
    graph_def = _copy(program.graph_def)
    for index, (name, dtype) in enumerate(inner.items()):
        reader = graph_def.node.add(name=f"reader_{index}", op="DeepCopy", input=[name])
        reader.attr["T"].type = dtype.as_datatype_enum
    return program.changed(graph_def=graph_def, fetches=program.fetches + [f"reader_{i}:0" for i in range(len(inner))])


def _guarded(program, names):
    graph_def = _copy(program.graph_def)
    for node in [node for node in graph_def.node if node.name in names]:
        flag = graph_def.node.add(name=f"{node.name}/flag", op="Placeholder")
        flag.attr["dtype"].type = tf.bool.as_datatype_enum
        guard = graph_def.node.add(name=f"{node.name}/guard", op="Assert", input=[flag.name, flag.name])
        guard.attr["T"].list.type.append(tf.bool.as_datatype_enum)
        node.input.append(f"^{guard.name}")
    return program.changed(graph_def=graph_def, feeds=program.feeds + [f"{name}/flag:0" for name in names])


def _copy(proto):
    return type(proto).FromString(proto.SerializeToString())


def _another(value):
    """Integers may be sizes or axes, so they only change places."""
    if value.dtype == bool:
        return ~value
    return np.flip(value) if value.dtype.kind in "iuOS" else (value / 2 + 1.25).astype(value.dtype)


def _compare(program, optimized, rounds, numerics, what="results", gradients=False):
    """Returns how many of the rounds gave results. In the others, both raised."""
    successes = 0
    with program.running(gradients) as reference, optimized.running(gradients) as candidate:
        for arguments in rounds:
            expected, actual = reference(arguments), candidate(arguments)
            context = f"{what}: {_ops(optimized)} on {arguments}"
            if isinstance(expected, Exception) or isinstance(actual, Exception):
                assert isinstance(expected, Exception), f"{context} raised {actual.message}"
                assert isinstance(actual, Exception), f"{context} lost the error {expected.message}"
                continue
            successes += 1
            for wanted, got in zip(expected, actual, strict=True):
                _assert_same(wanted, got, numerics, context)
    return successes


def _assert_same(expected, actual, numerics, context):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    tolerance = _TOLERANCES.get(tf.as_dtype(expected.dtype).real_dtype)
    if tolerance is None:
        return np.testing.assert_array_equal(actual, expected, context)
    expected, actual = (np.stack([x.real, x.imag]).astype(np.float64) for x in (expected, actual))
    if numerics is EXACT:
        np.testing.assert_array_equal(actual, expected, context)
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), context)
    else:
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0.1)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * largest, err_msg=context)
