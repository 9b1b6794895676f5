"""What mixed precision may do to each node, taken alone."""

from __future__ import annotations

import math
import os
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.precision_lists import ENVIRONMENT_PREFIX, PLAIN_CPU_SUMS, SMALL_WINDOW, Kind, op_kinds
from tf_grappler_py.analysis.target import has_kernel
from tf_grappler_py.ir import Attrs, Node, Tensor
from tf_grappler_py.ir.shape import size_of
from tf_grappler_py.rewrite import Context

# The compute capability from which a GPU is faster in each type.
MIN_CAPABILITY = {tf.float16: (7, 0), tf.bfloat16: (8, 0)}
# The largest magnitudes that a constant may have: beyond them it overflows, or loses its digits.
_RANGES = {tf.float16: (2.0**-14, 65504.0), tf.bfloat16: (0.0, 3.38e38)}
_TYPE_ATTRS = ("T", "Ta", "Tb", "Tout", "Tparams")


class Policy:
    def __init__(self, dtype: tf.DType, device_types: Collection[str], context: Context) -> None:
        self.dtype = dtype
        self._target = context.target
        usable = [kind for kind in device_types if kind != "GPU" or self.gpus_are_fast]
        self._kinds = {kind: op_kinds(dtype, kind, context.options.precision_lists) for kind in usable}
        self._allowed = {op for kinds in self._kinds.values() for op, kind in kinds.items() if kind is Kind.ALLOW}
        asked_for = {op for ops in context.options.precision_lists.values() for op in ops}
        self._inexact = set() if self._target.onednn_computes(dtype) else PLAIN_CPU_SUMS - asked_for
        self._narrowed: dict[int, tuple[Attrs, Attrs]] = {}  # By identity, as equal nodes share their attributes.
        self._fits: dict[Tensor, bool] = {}

    @property
    def gpus_are_fast(self) -> bool:
        if os.environ.get(f"{ENVIRONMENT_PREFIX}IGNORE_PERFORMANCE", "").lower() in ("1", "true"):
            return True
        return not any((0, 0) < gpu.compute_capability < MIN_CAPABILITY[self.dtype] for gpu in self._target.gpus)

    def has_work(self, nodes: Collection[Node]) -> bool:
        return any(node.op in self._allowed and any(v.dtype is tf.float32 for v in node.inputs) for node in nodes)

    def kind(self, node: Node) -> Kind:
        """The node's list, or `UNLISTED` if it cannot change its type."""
        dtypes = [value.dtype for value in node.inputs]
        if not any(dtype is tf.float32 for dtype in dtypes) or any(dtype is None for dtype in dtypes):
            return Kind.UNLISTED
        device_type = self._target.device_type(node)
        kind = self._kinds.get(device_type, {}).get(node.op, Kind.UNLISTED)
        if kind in (Kind.UNLISTED, Kind.DENY):
            return kind
        if node.pinned or node.sealed or (node.op == "Enter" and not node.attrs["is_constant"]):
            return Kind.UNLISTED
        if device_type == "CPU" and node.op in self._inexact and _window(node) > SMALL_WINDOW:
            return Kind.UNLISTED
        narrowed = self.narrowed(node.attrs)
        if narrowed is node.attrs or not has_kernel(narrowed, device_type) or _holds_state(node):
            return Kind.UNLISTED
        constants = (value.const for value in node.inputs if value.const and value.dtype is tf.float32)
        return kind if all(map(self._can_hold, constants)) else Kind.DENY

    def narrowed(self, attrs: Attrs) -> Attrs:
        """The attributes of the 16-bit form of a node. They are the same if it has none."""
        if id(attrs) not in self._narrowed:
            changes = {name: self.dtype for name in _TYPE_ATTRS if attrs.get(name) is tf.float32}
            self._narrowed[id(attrs)] = attrs, attrs.changed(**changes) if changes else attrs
        return self._narrowed[id(attrs)][1]

    def _can_hold(self, tensor: Tensor) -> bool:
        """Such constants as a mask's -1e9 and a norm's 1e-12 do not survive float16."""
        if tensor not in self._fits:
            array = tensor.array if tensor.fill is None else tensor.fill
            largest = max(array.max(initial=0), -array.min(initial=0))
            if not np.isfinite(largest):
                largest = np.abs(array[np.isfinite(array)]).max(initial=0)
            low, high = _RANGES[self.dtype]
            self._fits[tensor] = largest == 0 or low <= largest <= high
        return self._fits[tensor]


def _window(node: Node) -> float:
    """How many terms each element of a pool or a depthwise convolution adds up."""
    if node.op == "DepthwiseConv2dNative" and (shape := node.inputs[1].shape):
        return size_of(shape[:2]) or math.inf
    return math.prod(node.attrs.get("ksize", [math.inf]))


def _holds_state(node: Node) -> bool:
    """Whether it is one end of a variable, a list or a loop, whose other ends would have to change with it."""
    if node.op in ("Merge", "NextIteration") or node.attrs.functions:
        return True
    return any(value.dtype is tf.resource or value.dtype is tf.variant for value in (*node.inputs, *node.outputs))
