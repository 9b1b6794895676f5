"""Mixed precision: products and convolutions in 16 bits, with what lies between them."""

from __future__ import annotations

from collections.abc import Callable, Collection

import tensorflow as tf

from tf_grappler_py.ir import Graph
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.passes.precision.conversion import Conversion
from tf_grappler_py.passes.precision.policy import MIN_CAPABILITY, Policy
from tf_grappler_py.rewrite import Context

_ON = (RewriterConfig.ON, RewriterConfig.AGGRESSIVE)


def _toggled(field: str) -> Callable[[Options], bool]:
    """The `precision` keyword wins over the toggles."""
    return lambda options: options.precision == "float32" and getattr(options.rewriter, field) in _ON


def _is_wanted(options: Options) -> bool:
    return options.precision != "float32" or options.rewriter.auto_mixed_precision in _ON


@graph_pass("auto_mixed_precision", enabled=_is_wanted, when=When.LAST)
def auto_mixed_precision(graph: Graph, context: Context) -> None:
    """Computes products and convolutions in the type that `precision` names, or else in float16 on GPUs."""
    precision = context.options.precision
    if precision == "bfloat16":
        _convert(graph, context, tf.bfloat16, ("CPU", "GPU"))
    elif context.target.gpus:
        _convert(graph, context, tf.float16, ("GPU",))
    elif precision == "float16":
        _convert(graph, context, tf.float16, ("CPU",))
    else:
        context.report.note('auto_mixed_precision is for GPUs, and there is none. For a CPU, use precision="bfloat16".')


@graph_pass(
    "auto_mixed_precision_onednn_bfloat16", enabled=_toggled("auto_mixed_precision_onednn_bfloat16"), when=When.LAST
)
def bfloat16_on_cpu(graph: Graph, context: Context) -> None:
    """Computes the products and convolutions of CPUs in bfloat16."""
    _convert(graph, context, tf.bfloat16, ("CPU",))


@graph_pass("auto_mixed_precision_mkl", enabled=_toggled("auto_mixed_precision_mkl"), when=When.LAST)
def bfloat16_on_cpu_by_its_old_name(graph: Graph, context: Context) -> None:
    """The older name of auto_mixed_precision_onednn_bfloat16."""
    bfloat16_on_cpu.run(graph, context)


@graph_pass("auto_mixed_precision_cpu", enabled=_toggled("auto_mixed_precision_cpu"), when=When.LAST)
def float16_on_cpu(graph: Graph, context: Context) -> None:
    """Computes the products and convolutions of CPUs in float16, which shows what a GPU would give."""
    _convert(graph, context, tf.float16, ("CPU",))


def _convert(graph: Graph, context: Context, dtype: tf.DType, device_types: Collection[str]) -> None:
    policy = Policy(dtype, device_types, context)
    if "GPU" in device_types and not policy.gpus_are_fast:
        major, minor = MIN_CAPABILITY[dtype]
        context.report.note(f"The GPUs keep float32: {dtype.name} needs compute capability {major}.{minor}.")
    Conversion(policy, context).run(graph)
