"""Keeps small computations off the GPU."""

from __future__ import annotations

import tensorflow as tf

from tf_grappler_py.analysis.colocation import colocation_groups
from tf_grappler_py.analysis.target import Target, has_kernel, is_small
from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.rewrite import Context

_NUMBERS = (tf.int32, tf.int64, tf.float32)


def _is_enabled(options: Options) -> bool:
    return options.rewriter.pin_to_host_optimization == RewriterConfig.ON


@graph_pass("pin_to_host", "pin_to_host_optimization", _is_enabled, When.LAST)
def pin_to_host(graph: Graph, context: Context) -> None:
    """Moves ops on small tensors that are in host memory already from the GPU to the CPU."""
    target = context.target
    if any(node.op.startswith(("TPU", "_TPU")) for node in graph.nodes.values()):
        return
    context.shapes.run(graph)
    colocated = colocation_groups(graph)
    constants = {}
    for node in graph.order():
        if node not in colocated and _suits_the_host(node, target):
            if node.op == "Const":
                constants[node] = node.device
            host = tf.DeviceSpec.from_string(node.device).replace(device_type="CPU", device_index=0)
            graph.set_device(node, host.to_string())
    for node, device in constants.items():
        reads = [(user, index) for user, indices in node.output.uses.items() for index in indices]
        if not all(target.reads_from_host(user, index) for user, index in reads):
            graph.set_device(node, device)  # It would be copied to the GPU on every run.


def _suits_the_host(node: Node, target: Target) -> bool:
    # Only pure ops move: a random op would draw other numbers, and control flow and collectives keep their places.
    if not node.attrs.pure or node.sealed or target.device_type(node) != "GPU" or not has_kernel(node.attrs, "CPU"):
        return False
    return all(map(_is_light, (*node.inputs, *node.outputs))) and all(map(target.is_on_host, node.inputs))


def _is_light(value: Value) -> bool:
    return value.dtype is tf.string or (value.dtype in _NUMBERS and is_small(value))
