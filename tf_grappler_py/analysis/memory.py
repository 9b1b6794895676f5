"""How much memory a graph needs, by a simulated run: which buffers there are, and when each is alive."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.analysis.shapes.control_flow import loop_invariant_facts
from tf_grappler_py.analysis.shapes.lists import element_shape
from tf_grappler_py.analysis.target import Target
from tf_grappler_py.analysis.variables import bodies_run_by, first_argument, is_passed_through
from tf_grappler_py.ir import Graph, Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir import ops as op
from tf_grappler_py.ir.shape import is_static, size_of
from tf_grappler_py.ir.tensor import HOST
from tf_grappler_py.tf_internals import build_port

UNKNOWN = -1
SCRATCH = -1  # In place of an output's number: memory that a node needs only while it runs.
SWAP_TO_HOST = "_swap_to_host"
_UNFOLDERS = ("Conv2DBackpropFilter", "Conv2DBackpropInput")
_WORKING_SET_BYTES = 30 << 20
_STRING_BYTES = 24  # Without the text of a long one.

RESIDENTS = op.PLACEHOLDERS | op.VARIABLES | {op.ARG, op.FEED, "Const"}
# Each output is the first input's buffer.
_VIEWS = (
    family.IDENTITIES
    | family.RESHAPES
    | (op.FRAME_OPS - op.MERGES)
    | {"Bitcast", "CheckNumerics", "EnsureShape", "ReadVariableOp"}
    | {"TensorListPopBack", "TensorListPushBack", "TensorListSetItem"}
)
_VIEWS_IF_NO_SMALLER = family.REDUCTIONS | {"BroadcastTo", "Cast", "Pad", "Slice", "StridedSlice", "Tile"}
# The kernel writes over an input that nothing else needs.
_OVERWRITERS = family.ELEMENTWISE | family.UNARY_GRADIENTS | {"AddN", "BiasAdd", "LogSoftmax", "Select", "Softmax"}


@dataclass(eq=False)
class Buffer:
    """The memory behind a tensor and its views, named after the node that allocates it."""

    node: str
    output: int
    bytes: int
    allocated: float
    released: float
    device: str = ""
    resident: bool = False  # An input, a constant or a variable: it is there before the run, and after.


class Usage(NamedTuple):
    """The peak on one device, and what is alive then, largest first."""

    peak_bytes: int
    live: tuple[Buffer, ...] = ()

    @property
    def working_bytes(self) -> int:
        """The peak without inputs, constants and variables."""
        return UNKNOWN if self.peak_bytes == UNKNOWN else sum(each.bytes for each in self.live if not each.resident)


def peak_of(buffers: Iterable[Buffer]) -> Usage:
    """A buffer that is released at the moment when another is allocated is not alive with it."""
    buffers = [each for each in buffers if each.bytes > 0]
    changes: dict[float, int] = collections.defaultdict(int)
    for each in buffers:
        changes[each.allocated] += each.bytes
        changes[each.released] -= each.bytes
    times = sorted(changes)
    levels = list(itertools.accumulate(changes[time] for time in times))
    if not levels:
        return Usage(0)
    moment = times[levels.index(max(levels))]
    live = [each for each in buffers if each.allocated <= moment < each.released]
    return Usage(max(levels), tuple(sorted(live, key=lambda each: -each.bytes)))


def bytes_of(value: Value) -> int:
    """For a variable or a list, those of what it holds."""
    dtype, count, held = value.dtype, size_of(value.shape), value.handle
    if held:
        dtype, count = held.dtype, size_of(element_shape(held))
        if count is not None and value.dtype is tf.variant:
            count = count * held.length if isinstance(held.length, int) else None
    elif dtype is tf.resource or (value.port == 5 and value.op in family.BATCH_NORMS):  # The latter is opaque.
        return 0
    if count is None or dtype is None or dtype is tf.variant:
        return UNKNOWN
    return count * (_STRING_BYTES if dtype.base_dtype is tf.string else dtype.size)


def depths(graph: Graph) -> dict[Node, int]:
    """The length of the longest path to each node."""
    depth: dict[Node, int] = {}
    for node in graph.order():
        depth[node] = 1 + max([depth.get(before, 0) for before in node.predecessors()], default=0)
    return depth


class Simulation:
    """Runs one node a step. Sizes that are not known count as nothing, and are listed in `unknown`."""

    def __init__(self, graph: Graph, shapes: Inference, device_of: Callable[[Node], str] = lambda node: "") -> None:
        shapes.run(graph)
        self._shapes = shapes
        self._device_of = device_of
        self._all_pinned = all(node.pinned for node in graph.nodes.values())
        depth = depths(graph)
        self.order = sorted(depth, key=depth.__getitem__)  # The executor starts a node once its inputs are there.
        self._level_end = {depth[node]: step + 1 for step, node in enumerate(self.order)}
        self._depth = depth
        self.step = {node: step for step, node in enumerate(self.order)}
        self.buffers: list[Buffer] = []
        self.buffer_of: dict[Value, Buffer] = {}
        for node in self.order:
            self._run(node)
        self.unknown = [each for each in self.buffers if each.bytes == UNKNOWN]

    def usage(self, device: str = "") -> Usage:
        return peak_of(each for each in self.buffers if each.device == device)

    def _run(self, node: Node) -> None:
        step, device = self.step[node], self._device_of(node)
        for value in node.outputs:
            size = bytes_of(value)
            buffer = next((each for each in self._reusable(value, size) if each.device == device), None)
            if buffer is None:
                buffer = Buffer(node.name, value.port, size, step, step, device, node.op in RESIDENTS)
                if buffer.resident:
                    buffer.allocated, buffer.released = 0, math.inf
                self.buffers.append(buffer)
            buffer.bytes = max(buffer.bytes, size)
            buffer.released = max(buffer.released, self._last_use(value, device) + 1)
            self.buffer_of[value] = buffer
        if node.attrs.functions:
            self.buffers.append(Buffer(node.name, SCRATCH, self._bytes_inside(node), step, step + 1, device))

        elif node.op in _UNFOLDERS and "GPU" not in device and not build_port.IsMklEnabled():
            end = self._level_end[self._depth[node]]  # A convolution's two gradients run side by side.
            self.buffers.append(Buffer(node.name, SCRATCH, _patch_bytes(node), step, end, device))

    def _last_use(self, value: Value, device: str) -> float:
        if value.node.pinned and not (self._all_pinned and value.node.has_consumers):
            return math.inf
        last = self.step[value.node]
        for user, indices in value.uses.items():
            if user.op == op.RESULT:
                return math.inf
            if "GPU" not in device or not set(indices) <= set(swapped_inputs(user)):
                last = max(last, self.step[user])
        return last

    def _reusable(self, value: Value, size: int) -> Iterator[Buffer]:
        """The buffers of inputs that this output can live in."""
        node, sources = value.node, []
        if node.op in op.SWITCHES or (not value.port and (node.op in _VIEWS or node.attrs.has_ref_outputs)):
            sources = node.inputs[:1]
        elif node.op == "IdentityN" or (node.op in op.WHILES and self._is_carried(value)):
            sources = [node.inputs[value.port]]
        elif node.op in op.MERGES and not value.port:
            sources = node.inputs
        elif node.op in _VIEWS_IF_NO_SMALLER:
            sources = [x for x in node.inputs[:1] if x.dtype is value.dtype and bytes_of(x) == size != UNKNOWN]
        elif node.op in _OVERWRITERS:
            done = self.step[node] + 1
            alike = [x for x in node.inputs if x.dtype is value.dtype and bytes_of(x) == size != UNKNOWN]
            sources = [x for x in alike if self.buffer_of[x].released == done]
        return (self.buffer_of[source] for source in sources if source in self.buffer_of)

    def _is_carried(self, value: Value) -> bool:
        """Whether a loop returns the very buffer that it took."""
        body = self._shapes.library.body(value.node.attrs["body"])
        return value.dtype in (tf.variant, tf.resource) or (body is not None and is_passed_through(body, value.port))

    def _bytes_inside(self, node: Node) -> int:
        """What the functions that a node runs need on top of its inputs and outputs."""
        arguments = (
            loop_invariant_facts(node, self._shapes) if node.op in op.WHILES else node.inputs[first_argument(node) :]
        )
        bodies = [body for group in bodies_run_by(node, self._shapes.library).values() for body in group]
        if None in bodies or self._shapes.library.recursive(node.attrs.functions):
            return UNKNOWN
        needs = [0]
        for body in filter(None, bodies):
            body = body.copy()
            self._shapes.assume(body, arguments)
            inside = Simulation(body, self._shapes)
            needs.append(UNKNOWN if inside.unknown else inside.usage().working_bytes)
        results = 0 if node.op in op.WHILES else sum(max(bytes_of(value), 0) for value in node.outputs)
        return UNKNOWN if UNKNOWN in needs else max(max(needs) - results, 0)


def _patch_bytes(node: Node) -> int:
    """The plain CPU kernel of a convolution's gradient unfolds image patches until it has filled its working set."""
    kernel, gradient = (node.output if "Filter" in node.op else node.inputs[1]).shape, node.inputs[2].shape
    if not (is_static(kernel) and gradient and is_static(image := gradient[1:3])):
        return 0
    positions, patch, channels = math.prod(image), math.prod(kernel[:-1]), kernel[-1]
    one_image = (positions * patch + (positions + patch) * channels) * node.output.dtype.size
    return math.ceil(_WORKING_SET_BYTES / (one_image or 1)) * positions * patch * node.output.dtype.size


def placer(target: Target) -> Callable[[Node], str]:
    """Names the device that a node will run on: the first of the target's that it allows."""

    @functools.cache
    def resolve(requested: str, kind: str) -> str:
        wanted = tf.DeviceSpec.from_string(requested).replace(device_type=kind)
        specs = [tf.DeviceSpec.from_string(device.name) for device in target.devices]
        default = tf.DeviceSpec.from_string(HOST).make_merged_spec(wanted)
        return next((spec for spec in specs if spec.make_merged_spec(wanted) == spec), default).to_string()

    return lambda node: resolve(node.device, target.device_type(node))


def swapped_inputs(node: Node) -> tuple[int, ...]:
    listed = node.attrs.get(SWAP_TO_HOST, ())
    return listed if isinstance(listed, tuple) else (listed,)


def estimated_peak_bytes(graph: Graph, shapes: Inference) -> int:
    """The peak of a run on one device, with inputs, constants and variables. -1 if a size is not known."""
    simulation = Simulation(graph, shapes)
    return UNKNOWN if simulation.unknown else simulation.usage().peak_bytes
