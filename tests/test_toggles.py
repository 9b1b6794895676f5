"""Each of Grappler's passes does its work when it is named or switched on, and not when it is switched off."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import tensorflow as tf

from tests.devices import CPU, VOLTA, normal
from tests.v1_graphs import after, function, graph_def_of, optimized, placeholder, run
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.passes import builtin_passes

X = normal(1, 4, 4, 2)


@dataclasses.dataclass
class Effect:
    build: Callable  # From `x` to the result.
    shows: Callable  # In the nodes of the optimized graph.
    on: dict
    off: dict
    options: dict = dataclasses.field(default_factory=dict)


def has(op, count=1):
    return lambda nodes: sum(node.op == op for node in nodes) == count


def by(toggle, build, shows, **options):
    return Effect(build, shows, {toggle: "ON"}, {toggle: "OFF"}, options)


def computes_in(dtype):
    return lambda nodes: [node.attr["T"].type for node in nodes if node.op == "MatMul"] == [dtype.as_datatype_enum]


def product(x):
    return tf.reshape(x, [4, 8]) @ normal(8, 8) + 1


def waiting(x):
    with after(tf.no_op()):
        return tf.sin(x)


def switched(x):
    dead, live = tf.raw_ops.Switch(data=x, pred=True)
    return tf.raw_ops.Merge(inputs=[tf.sin(dead), tf.cos(live)])[0]


def assigning(x):
    variable = tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=x.shape)
    with after(tf.raw_ops.AssignVariableOp(resource=variable, value=tf.sin(x))):
        return tf.raw_ops.ReadVariableOp(resource=variable, dtype=x.dtype)


def training(x):
    weights = tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=x.shape)
    with after(tf.raw_ops.AssignVariableOp(resource=weights, value=x)):
        update = tf.raw_ops.ResourceApplyGradientDescent(var=weights, alpha=0.5, delta=tf.sin(x))
    with after(update):
        return tf.raw_ops.ReadVariableOp(resource=weights, dtype=x.dtype)


def for_each_device(x):
    return tf.switch_case(tf.raw_ops.DeviceIndex(device_names=["CPU"]), [lambda: x + 1, lambda: x + 2])


def hashed(x):
    return tf.strings.to_hash_bucket_fast(tf.as_string(tf.cast(x * 100, tf.int32)), 10)


def unknown_size(x):
    return tf.reduce_prod(tf.shape(tf.where(x > 0)))


MERGE_ABS = {"scoped_allocator_opts": {"enable_op": ["Abs"]}}
EFFECTS = {
    "pruning": Effect(lambda x: tf.stop_gradient(x) + 1, has("StopGradient", 0), {}, {"disable_model_pruning": True}),
    "implementation_selector": by("implementation_selector", for_each_device, has("DeviceIndex", 0), devices=[CPU]),
    "function": by("function_optimization", lambda x: function(lambda y: tf.sin(y))(x) + 1, has("Sin")),
    "common_subgraph_elimination": by("common_subgraph_elimination", lambda x: tf.sin(x) + tf.sin(x), has("Sin")),
    "debug_stripper": by("debug_stripper", lambda x: tf.debugging.check_numerics(x, "x"), has("CheckNumerics", 0)),
    "constfold": by("constant_folding", lambda x: x + tf.sin(1.0), has("Sin", 0)),
    "shape": by("shape_optimization", unknown_size, has("Size")),
    "auto_mixed_precision": by("auto_mixed_precision", product, computes_in(tf.float16), devices=VOLTA),
    **{
        name: by(name, product, computes_in(dtype), devices=[CPU])
        for name, dtype in [
            ("auto_mixed_precision_mkl", tf.bfloat16),
            ("auto_mixed_precision_onednn_bfloat16", tf.bfloat16),
            ("auto_mixed_precision_cpu", tf.float16),
        ]
    },
    "pin_to_host": by(
        "pin_to_host_optimization", lambda x: x + tf.sin(1.0), lambda nodes: any(n.device for n in nodes), devices=VOLTA
    ),
    "arithmetic": by("arithmetic_optimization", lambda x: x * x, has("Square")),
    "layout": by(
        "layout_optimizer", lambda x: tf.nn.conv2d(x, normal(1, 1, 4, 4), 1, "SAME", "NCHW"), has("Transpose", 2)
    ),
    "remap": by("remapping", hashed, has("_TensorToHashBucketFast"), portable=False),
    "loop": by("loop_optimization", switched, has("Sin", 0)),
    "dependency": by("dependency_optimization", waiting, has("NoOp", 0)),
    "memory": Effect(
        assigning,
        lambda nodes: any("_grappler_relax_allocator_constraints" in node.attr for node in nodes),
        {"memory_optimization": "MANUAL"},
        {"memory_optimization": "NO_MEM_OPT"},
    ),
    "autoparallel": Effect(
        training,
        has("Sin", 3),
        {"auto_parallel": {"enable": True, "num_replicas": 3}},
        {"auto_parallel": {"enable": False, "num_replicas": 3}},
    ),
    "scoped_allocator": Effect(
        lambda x: tf.abs(x) + tf.abs(x - 1),
        has("Abs"),
        {"scoped_allocator_optimization": "ON"} | MERGE_ABS,
        {"scoped_allocator_optimization": "OFF"} | MERGE_ABS,
    ),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_pass_has_its_effect_by_name_and_by_toggle(name):
    effect = EFFECTS[name]
    source = graph_def_of(lambda: tf.identity(effect.build(placeholder("x", X.shape)), "out"))
    others = [other for other in builtin_passes() if other != name]

    def optimize(disable, **fields):
        config = RewriterConfig(min_graph_nodes=-1, fail_on_optimizer_errors=True, **fields)
        return optimized(source, ["out:0"], ["x:0"], config=config, disable=disable, **effect.options).graph_def

    assert not effect.shows(optimize(others, **effect.off).node)
    expected = run(source, "out:0", {"x:0": X})
    for result in (optimize(others, **effect.on), optimize([], optimizers=[name], **effect.off)):
        assert effect.shows(result.node)
        actual = run(result, "out:0", {"x:0": X})
        assert not isinstance(actual, Exception)
        if not isinstance(expected, tf.errors.UnimplementedError):  # NCHW, on a CPU without oneDNN.
            np.testing.assert_allclose(actual, expected, atol=0.2 if "precision" in name else 1e-5)
