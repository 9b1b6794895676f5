"""Inference for reports. It takes liberties that rewriting cannot: it trusts feeds, queues and annotations."""

from __future__ import annotations

import functools

from tf_grappler_py.analysis.evaluate import evaluate
from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.analysis.shapes.inference import describe_constant, learn
from tf_grappler_py.analysis.shapes.registry import as_size, dims, known_tensor
from tf_grappler_py.analysis.shapes.resources import held_shape
from tf_grappler_py.errors import InvalidGraphError
from tf_grappler_py.inspection.subject import Subject
from tf_grappler_py.ir import Graph, Node, Shape, StaticShape, Value
from tf_grappler_py.ir.decode import find_value
from tf_grappler_py.ir.ops import ENTERS, FEED, PLACEHOLDERS, SWITCHES
from tf_grappler_py.ir.shape import contradict, refine, union, unknown
from tf_grappler_py.ir.traversal import fan_in

_MAX_EVALUATED_BYTES = 1 << 16
_QUEUES = ("FIFOQueueV2", "PaddingFIFOQueueV2", "RandomShuffleQueueV2", "FIFOQueue", "RandomShuffleQueue")
_ENQUEUES = ("QueueEnqueueV2", "QueueEnqueueManyV2", "QueueEnqueue", "QueueEnqueueMany")
_DEQUEUES = frozenset(f"QueueDequeue{amount}{version}" for amount in ("", "Many", "UpTo") for version in ("", "V2"))


class ReportingInference(Inference):
    """Holds a private `graph` of the subject, with its shapes inferred."""

    def __init__(self, subject: Subject, assume_valid_feeds: bool = True, aggressive: bool = False) -> None:
        self.graph, plain = subject.item.load()
        super().__init__(plain.library, plain.scalars_may_be_unknown)
        self._trusts_feeds = assume_valid_feeds
        self._fed: dict[Node, Shape] = {self.fed(name).node: None for name in subject.item.feeds}
        self._fed.update({self.fed(name).node: array.shape for name, array in subject.fed_values.items()})
        self._queued: dict[Node, list[StaticShape]] = {}  # The components of each queue.
        self.run(self.graph)
        self._settle_queues()
        self._shape_restored_tensors()
        if aggressive:
            self._guess()

    def fed(self, name: str) -> Value:
        """What the consumers of a fed tensor read."""
        return as_read(find_value(self.graph, name))

    def infer(self, node: Node, graph: Graph) -> None:
        if node in self._fed:
            node.inferred = True
            if not self._trusts_feeds:
                return
            if node.op in PLACEHOLDERS:
                super().infer(node, graph)
                for shape in node.attrs.get("_output_shapes", ())[:1]:  # Old graphs state it only here.
                    _tell(node.output, shape.symbolic())
            declared, given = (node.inputs[0] if node.op == FEED else node.output).shape, self._fed[node]
            if contradict(declared, given):
                raise InvalidGraphError(f"the value of shape {given} that is fed to {node.name!r} does not fit it")
            _tell(node.output, refine(declared, given))
        elif node.op in _DEQUEUES and (queue := _queue_of(node)):
            node.inferred = True
            for value, shape in zip(node.outputs, self._dequeued(node, queue)):
                _tell(value, shape)
        else:
            super().infer(node, graph)

    def _dequeued(self, node: Node, queue: Node) -> list[Shape]:
        shapes = [each.symbolic() for each in self._queued.get(queue) or queue.attrs["shapes"]]
        if len(node.inputs) == 1:
            return shapes
        count = as_size(node.inputs[1]) if "Many" in node.op else unknown()
        return [None if shape is None else (count, *shape) for shape in shapes]

    def _settle_queues(self) -> None:
        """A queue holds what its enqueues put in. One that follows a dequeue waits until that has a shape."""
        enqueues = {node: queue for node in self.graph.find(_ENQUEUES) if (queue := _queue_of(node))}
        filled = set(enqueues.values())
        sources = {node: {_queue_of(n) for n in fan_in([node]) if n.op in _DEQUEUES} & filled for node in enqueues}
        for is_patient in (True, False):
            while True:
                before = dict(self._queued)
                for node, queue in enqueues.items():
                    if not is_patient or sources[node] <= before.keys():
                        self._admit(node, queue)
                if self._queued == before:
                    break
                self.varying.clear()
                self.graph.forget_shapes()
                self.run(self.graph)

    def _admit(self, node: Node, queue: Node) -> None:
        components = node.inputs[1:]
        if tuple([value.dtype.base_dtype for value in components]) != queue.attrs["component_types"]:
            raise InvalidGraphError(f"{node.name!r} enqueues other types than queue {queue.name!r} holds")
        shapes = [dims(value)[1:] if value.shape and "Many" in node.op else value.shape for value in components]
        if declared := queue.attrs["shapes"]:
            shapes = [refine(each.symbolic(), shape) for each, shape in zip(declared, shapes)]
        if queue in self._queued:
            shapes = [union(each.symbolic(), shape) for each, shape in zip(self._queued[queue], shapes)]
        self._queued[queue] = list(map(StaticShape.of, shapes))

    def _shape_restored_tensors(self) -> None:
        """A checkpoint holds each variable in the shape that it is declared with."""
        for node in self.graph.find(("Assign", "AssignVariableOp")):
            variable, value = node.inputs
            while value.op == "Identity":
                value = value.node.inputs[0]
            if value.op == "RestoreV2":
                _tell(value, variable.shape if node.op == "Assign" else held_shape(variable))
        self._sweep(self.graph)

    def _guess(self) -> None:
        """Believe annotations and recorded runs, and compute what depends on known values alone."""
        for node in self.graph.order():
            if not node.inferred:
                self.infer(node, self.graph)
            if node in self._fed:
                continue
            annotated = [each.symbolic() for each in node.attrs.get("_output_shapes", ())]
            for value, shape in [*zip(node.outputs, recorded_shapes(node)), *zip(node.outputs, annotated)]:
                if not contradict(value.shape, shape):
                    _tell(value, shape)
            tensors = evaluate(node, _MAX_EVALUATED_BYTES) or map(known_tensor, node.outputs)
            for value, tensor in zip(node.outputs, tensors):
                if tensor is not None and value.const is None:
                    value.const = tensor
                    describe_constant(value)
                    _revisit_users(value)


def as_read(value: Value) -> Value:
    """The stand-in of a fed tensor, or else the tensor itself."""
    return next((user.output for user in value.uses if user.op == FEED), value)


def recorded_shapes(node: Node) -> list[Shape]:
    """For each output, what the executions that are recorded in the node's attributes have in common."""
    shapes = [each.symbolic() for each in node.attrs.get("_output_shape_vector", ())]
    count = 1 if node.op in SWITCHES else len(node.outputs)  # A Switch makes one output each time.
    if not shapes or not count or len(shapes) % count:
        return []
    return [functools.reduce(union, shapes[port % count :: count]) for port in range(len(node.outputs))]


def _queue_of(node: Node) -> Node | None:
    source = node.inputs[0].node
    while source.op in ENTERS or source.op in SWITCHES or source.op == "Identity":
        source = source.inputs[0].node
    return source if source.op in _QUEUES else None


def _tell(value: Value, shape: Shape) -> None:
    if learn(value, shape, None, None):
        _revisit_users(value)


def _revisit_users(value: Value) -> None:
    for user in value.uses:
        user.inferred = False
