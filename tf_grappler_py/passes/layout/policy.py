"""Which layout each device gets, and the passes that give it."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_grappler_py.analysis.target import Target, has_kernel
from tf_grappler_py.ir import Graph, Node, make_attrs
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.passes.layout.conversion import convert
from tf_grappler_py.passes.layout.moves import SENSITIVE, Layout, Move, plan_move
from tf_grappler_py.passes.layout.regions import is_transpose_to, spread
from tf_grappler_py.rewrite import Context
from tf_grappler_py.rewrite.driver import apply_rules

NCHW, NHWC = Layout(channels_first=True), Layout(channels_first=False)
_VOLTA, _AMPERE = (7, 0), (8, 0)
_NOT_IN_ONEDNN = ("ToSpace", "ToDepth", "GradGrad", "MaxPoolV2", "MaxPoolGradV2")


@graph_pass("layout", toggle="layout_optimizer", when=When.LAST)
def layout_optimizer(graph: Graph, context: Context) -> None:
    """Converts between NHWC and NCHW to suit each device, with transposes only where the two meet."""
    found, target = graph.find(SENSITIVE), context.target
    if not found:
        return
    convolutions = [node for node in found if "Conv" in node.op and target.uses_gpu(node)]
    if convolutions:
        _convert(graph, NHWC if _suit_tensor_cores(convolutions, target) else NCHW, "GPU", context)
    _convert(graph, NCHW if _wants_nchw_on_cpu(context.options) else NHWC, "CPU", context)


def _converts_early(options: Options) -> bool:
    return layout_optimizer.is_enabled(options) and "layout" not in options.disable and not _wants_nchw_on_cpu(options)


@graph_pass("channels_last", "layout_optimizer", _converts_early, When.FIRST)
def channels_last(graph: Graph, context: Context) -> None:
    """Converts the CPU's ops to NHWC before the rules that fold and fuse them, which do best in that layout."""
    _convert(graph, NHWC, "CPU", context)


def _wants_nchw_on_cpu(options: Options) -> bool:
    return options.rewriter.cpu_layout_conversion == RewriterConfig.NHWC_TO_NCHW


def _suit_tensor_cores(convolutions: Sequence[Node], target: Target) -> bool:
    capability = min(gpu.compute_capability for gpu in target.gpus)
    dtypes = [tf.float16] if capability >= _VOLTA else []
    if capability >= _AMPERE:
        dtypes.append(tf.bfloat16)
        is_training = any("Backprop" in node.op for node in convolutions)
        if tf.config.experimental.tensor_float_32_execution_enabled() and not is_training:
            dtypes.append(tf.float32)
    return 2 * sum(node.attrs["T"] in dtypes for node in convolutions) >= len(convolutions)


def _convert(graph: Graph, layout: Layout, device_type: str, context: Context) -> None:
    target, found = context.target, graph.find(SENSITIVE | {"Transpose"})
    sensitive = [node for node in found if node.op != "Transpose" and target.device_type(node) == device_type]
    misplaced = [node for node in sensitive if node.attrs["data_format"].startswith("NC") != layout.channels_first]
    transposes = [node for node in found if is_transpose_to(node, layout) or is_transpose_to(node, layout.opposite)]
    if not sensitive or not (misplaced or transposes):
        return
    context.shapes.run(graph)

    def plan(node: Node) -> Move | None:
        if context.keeps_gradients and "_gradient_op_type" in node.attrs:
            return None  # Its gradient function expects the layout that it was written for.
        move = plan_move(node, layout) if target.device_type(node) == device_type else None
        return move if move and _can_transpose(node, move, device_type, graph) else None

    required = {node: move for node in misplaced if _has_kernel_in(layout, node, context) and (move := plan(node))}
    if device_type == "GPU":
        _keep_reserve_spaces_readable(required)
    if moves := spread(required, transposes, layout, plan):
        convert(graph, moves, layout)
        apply_rules(graph, context, "constfold")


def _can_transpose(node: Node, move: Move, device_type: str, graph: Graph) -> bool:
    inputs = [node.inputs[index] for index in move.inputs]
    if graph.has_frames and any(value.rank is None for value in inputs):
        return False  # The transpose could fail where the node would not have run.
    dtypes = {value.dtype for value in (*inputs, *(node.outputs[port] for port in move.outputs))}
    return all(has_kernel(make_attrs("Transpose", [dtype, tf.int32]), device_type) for dtype in dtypes)


def _has_kernel_in(layout: Layout, node: Node, context: Context) -> bool:
    """The registry does not say which formats a kernel takes."""
    attrs, target = node.attrs, context.target
    if not layout.channels_first:
        return True
    window = attrs.get("ksize", (1,))
    if not attrs["T"].is_floating or window[0] != 1 or window[-1] != 1:
        return False
    if target.device_type(node) == "GPU":
        return True
    is_plain = attrs.get("padding") != "EXPLICIT" and not any(part in node.op for part in _NOT_IN_ONEDNN)
    if node.op.startswith("Conv") and "Backprop" in node.op:
        is_plain &= _is_ungrouped(node)
    return target.onednn and attrs["T"] is tf.float32 and is_plain


def _is_ungrouped(gradient: Node) -> bool:
    images = gradient.output, gradient.inputs[1]
    x, kernel = images if "Input" in gradient.op else (gradient.inputs[0], gradient.output)
    return bool(x.shape and kernel.shape and x.shape[-1] == kernel.shape[-2])


def _keep_reserve_spaces_readable(moves: dict[Node, Move]) -> None:
    """What cuDNN's batch norm saves for its gradient depends on the layout, so both move or neither does."""
    for node in [node for node in moves if node.op == "FusedBatchNormV3"]:
        if not all(user in moves for user in node.outputs[5].uses):
            del moves[node]
    for node in [node for node in moves if node.op == "FusedBatchNormGradV3"]:
        if node.inputs[5].node not in moves:
            del moves[node]
