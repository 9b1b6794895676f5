"""The op lists of mixed precision, and users' edits of them. An op in no list stays in float32."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from enum import Enum

import tensorflow as tf

from tf_grappler_py.errors import OptionError, suggestion
from tf_grappler_py.ir.ops import op_info


class Kind(Enum):
    ALLOW = "allow"  # Always 16 bits.
    INFER = "infer"  # 16 bits between allow ops or directly after one, unless a deny op reaches it.
    CLEAR = "clear"  # Computes nothing new, so it takes whichever type saves casts.
    DENY = "deny"  # float32, and so is what follows from it up to the next allow op.
    UNLISTED = "unlisted"  # float32.


_EVERYWHERE = {
    Kind.ALLOW: """BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
        Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
        DepthwiseConv2dNativeBackpropInput Einsum MatMul""",
    Kind.INFER: """Add AddN AddV2 AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BiasAdd BiasAddGrad Elu EluGrad Erf Erfc
        FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 LeakyRelu LeakyReluGrad Mul
        RealDiv Selu SeluGrad Sigmoid SigmoidGrad Softmax Softplus SoftplusGrad Softsign SoftsignGrad Sqrt Sub Tanh
        TanhGrad _MklLayerNorm _MklSwish""",
    Kind.CLEAR: """Abs ArgMax ArgMin BatchToSpaceND BroadcastTo ClipByValue ConcatV2 DepthToSpace EnsureShape Enter
        Equal ExpandDims GatherNd GatherV2 Greater GreaterEqual Identity Less LessEqual Max MaxPool MaxPool3D
        MaxPool3DGrad MaxPoolGrad MaxPoolV2 Maximum Min Minimum MirrorPad Neg NotEqual OnesLike Pack Pad PadV2
        PreventGradient Relu Relu6 Relu6Grad ReluGrad Reshape ResizeNearestNeighbor ReverseSequence ReverseV2 Select
        SelectV2 Slice Snapshot SpaceToBatchND SpaceToDepth Split SplitV Squeeze StopGradient StridedSlice
        StridedSliceGrad Switch Tile TopKV2 Transpose Unpack ZerosLike""",
    Kind.DENY: """Exp Expm1 L2Loss Pow SaveV2 SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits""",
}
# Squares and long sums overflow in float16. bfloat16 has the range of float32.
_BY_DTYPE = {
    tf.float16: {Kind.DENY: "Mean Sum Square SquaredDifference"},
    tf.bfloat16: {Kind.INFER: "Mean Sum Square SquaredDifference Rsqrt RsqrtGrad"},
}
_BY_DEVICE = {
    "GPU": {
        Kind.ALLOW: """BlockLSTM BlockLSTMGrad BlockLSTMGradV2 BlockLSTMV2 CudnnRNN CudnnRNNBackprop CudnnRNNBackpropV2
            CudnnRNNBackpropV3 CudnnRNNV2 CudnnRNNV3 GRUBlockCell GRUBlockCellGrad LSTMBlockCell LSTMBlockCellGrad"""
    },
    # These kernels keep their running sum in 16 bits, where 256 + 1 is 256.
    "CPU": {Kind.UNLISTED: "BiasAddGrad"},
}
# Without oneDNN, so do these. They are narrowed only where they add up a small window.
PLAIN_CPU_SUMS = frozenset(
    """AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad Conv2DBackpropFilter Conv2DBackpropInput Conv3D
    Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput Einsum""".split()  # noqa: SIM905
)
SMALL_WINDOW = 25

ENVIRONMENT_PREFIX = "TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_"
_ENVIRONMENT_NAMES = {
    "ALLOWLIST": Kind.ALLOW,
    "WHITELIST": Kind.ALLOW,
    "INFERLIST": Kind.INFER,
    "GRAYLIST": Kind.INFER,
    "CLEARLIST": Kind.CLEAR,
    "DENYLIST": Kind.DENY,
    "BLACKLIST": Kind.DENY,
}
_LEVELS = {
    "TENSOR_CORES_ONLY": dict.fromkeys((Kind.INFER, Kind.CLEAR, Kind.DENY), Kind.UNLISTED),
    "TREAT_INFER_AS_DENY": {Kind.INFER: Kind.DENY},
}


def op_kinds(dtype: tf.DType, device_type: str, edits: Mapping[str, Iterable[str]]) -> dict[str, Kind]:
    """Each op's list: by the tables, then by TensorFlow's environment variables, and then by `edits`."""
    tables = (_EVERYWHERE, _BY_DTYPE[dtype], _BY_DEVICE.get(device_type, {}))
    kinds = {op: kind for table in tables for kind, ops in table.items() for op in ops.split()}
    level = _LEVELS.get(os.environ.get(f"{ENVIRONMENT_PREFIX}LEVEL", "").upper(), {})
    kinds = {op: level.get(kind, kind) for op, kind in kinds.items()}
    for name, kind in _ENVIRONMENT_NAMES.items():
        kinds |= dict.fromkeys(_from_environment(f"{name}_ADD"), kind)
        kinds |= {op: Kind.UNLISTED for op in _from_environment(f"{name}_REMOVE") if kinds.get(op) is kind}
    return kinds | {op: Kind(name) for name, ops in edits.items() for op in ops}


def _from_environment(name: str) -> list[str]:
    return os.environ.get(ENVIRONMENT_PREFIX + name, "").replace(",", " ").split()


def parse_edits(given: Mapping[str, Iterable[str]]) -> dict[str, tuple[str, ...]]:
    """The `precision_lists` option, checked."""
    names = [kind.value for kind in Kind]
    if not isinstance(given, Mapping):
        raise OptionError(f"precision_lists must map some of {', '.join(names)} to op names")
    edits = {name: (ops,) if isinstance(ops, str) else tuple(ops) for name, ops in given.items()}
    seen: dict[str, str] = {}
    for name, ops in edits.items():
        if name not in names:
            raise OptionError(f"precision_lists has no list named {name!r}.{suggestion(name, names)}")
        for op in ops:
            if op_info(op) is None:
                raise OptionError(f"precision_lists: there is no op named {op!r}.{suggestion(op, dir(tf.raw_ops))}")
            if seen.setdefault(op, name) != name:
                raise OptionError(f"precision_lists has {op} in both {seen[op]!r} and {name!r}")
    return edits
