"""The type, the shape and sometimes the value of each node's inputs and outputs."""

from __future__ import annotations

import collections
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.shapes.registry import known_tensor
from tf_grappler_py.inspection.reporting import ReportingInference, as_read, recorded_shapes
from tf_grappler_py.inspection.subject import Execution, Subject
from tf_grappler_py.inspection.unification import Equalities
from tf_grappler_py.ir import Dim, Graph, Node, Shape, StaticShape, Value
from tf_grappler_py.ir.attrs import decode_shape, encode_attr
from tf_grappler_py.ir.decode import find_value, node_name
from tf_grappler_py.ir.ops import FEED, SWITCHES
from tf_grappler_py.ir.shape import contradict, union
from tf_grappler_py.tf_internals import graph_pb2


class TensorProperties(NamedTuple):
    """In `shape`, -1 is an unknown size, and equal numbers below it are equal unknown sizes. None: unknown rank."""

    dtype: tf.DType | None
    shape: tuple[int, ...] | None = None
    value: np.ndarray | None = None

    @property
    def tensor_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape and [size if size >= 0 else None for size in self.shape])


class GraphProperties:
    """Of an `Item`, a GraphDef, a `tf.Graph` or a `ConcreteFunction`. Nothing is known until something is inferred.

    `feeds` are names, or a mapping of them to values. For a `ConcreteFunction` they may be its arguments.
    """

    def __init__(self, graph: Any, fetches: Any = (), feeds: Any = ()) -> None:
        self._subject = Subject.of(graph, fetches, feeds)
        self._inputs: dict[str, list[TensorProperties]] = {}
        self._outputs: dict[str, list[TensorProperties]] = {}
        self._contradicted: set[str] = set()
        self._executions: dict[str, list[Execution]] = {}

    # Inferring

    def infer_statically(
        self,
        assume_valid_feeds: bool = True,
        aggressive_shape_inference: bool = False,
        include_input_tensor_values: bool = True,
        include_output_tensor_values: bool = True,
    ) -> GraphProperties:
        """Work everything out from the graph, without running it."""
        graph = ReportingInference(self._subject, assume_valid_feeds, aggressive_shape_inference).graph
        equalities = Equalities(graph)
        symbols: dict[Dim, int] = {}

        def number(size: Dim) -> int:
            size = equalities.simplest(size)
            return size if isinstance(size, int) else symbols.setdefault(size, -2 - len(symbols))

        def describe(value: Value) -> TensorProperties:
            tensor = known_tensor(value) if include_input_tensor_values or include_output_tensor_values else None
            shape = None if value.shape is None else tuple(map(number, value.shape))
            return TensorProperties(value.dtype, shape, _read_only(tensor.array) if tensor else None)

        known = {value: describe(as_read(value)) for node in graph.order() for value in node.outputs}
        self._keep(graph, known, include_input_tensor_values, include_output_tensor_values)
        self._contradicted = {node.name for node in graph if _contradicts_record(node)}
        return self

    def infer_dynamically(self) -> GraphProperties:
        """Run the graph once and keep the shapes seen. A size that changed between a loop's trips is -1."""
        executions = collections.defaultdict(list)
        seen: dict[str, list[Shape]] = collections.defaultdict(list)
        seen.update({name: [array.shape] for name, array in self._subject.fed_values.items()})
        for execution in self._subject.run():
            if execution.in_graph:
                executions[execution.node].append(execution)
                for port, (_, shape) in execution.outputs.items():
                    seen[f"{execution.node}:{port}"].append(shape)
        self._keep_shapes({name: StaticShape.of(functools.reduce(union, shapes)) for name, shapes in seen.items()})
        self._executions = executions
        return self

    def infer_from_cost_graph(self, cost_graph: Any) -> GraphProperties:
        """Read the shapes from a CostGraphDef, which is taken to be of this graph."""
        outputs = [(node.name, port, info) for node in cost_graph.node for port, info in enumerate(node.output_info)]
        self._keep_shapes({f"{name}:{port}": decode_shape(info.shape) for name, port, info in outputs})
        return self

    def _keep_shapes(self, shapes: dict[str, StaticShape]) -> None:
        """Nodes of which no output was seen did not run, and get no properties."""
        graph, _ = self._subject.item.load()
        values = [value for node in graph for value in node.outputs if value.name in shapes]
        known = {value: TensorProperties(value.dtype, shapes[value.name].dims) for value in values}
        self._keep(graph, known | {as_read(value): each for value, each in known.items()})

    def _keep(
        self, graph: Graph, known: dict[Value, TensorProperties], input_values: bool = True, output_values: bool = True
    ) -> None:
        def listed(values: list[Value], keeps_values: bool) -> list[TensorProperties]:
            found = [known.get(value) or TensorProperties(value.dtype) for value in values]
            return found if keeps_values else [each._replace(value=None) for each in found]

        self.clear()
        for node in graph.order():
            if node.op != FEED and (not node.outputs or any(value in known for value in node.outputs)):
                self._inputs[node.name] = listed(node.inputs, input_values)
                self._outputs[node.name] = listed(node.outputs, output_values)

    # Asking

    @property
    def has_properties(self) -> bool:
        return bool(self._inputs or self._outputs)

    def has_inputs(self, node: str) -> bool:
        return node in self._inputs

    def has_outputs(self, node: str) -> bool:
        return node in self._outputs

    def inputs(self, node: str) -> list[TensorProperties]:
        """Empty for a node that is not known."""
        return list(self._inputs.get(node, ()))

    def outputs(self, node: str) -> list[TensorProperties]:
        """Empty for a node that is not known."""
        return list(self._outputs.get(node, ()))

    def __getitem__(self, tensor: Any) -> TensorProperties:
        """Those of one tensor, given as itself or as `name:1`."""
        name = getattr(tensor, "name", tensor)
        outputs, port = self.outputs(node_name(name)), name.partition(":")[2] or "0"
        if not port.isdecimal() or int(port) >= len(outputs):
            find_value(self._subject.item.load()[0], name)  # Says so if there is no such tensor.
            raise KeyError(f"nothing has been inferred about {name!r}")
        return outputs[int(port)]

    def contradicts_recorded_run(self, node: str) -> bool:
        """Whether the shapes recorded in a node's attributes cannot be those that were inferred statically."""
        return node in self._contradicted

    # Forgetting

    def clear_inputs(self, node: str) -> None:
        self._inputs.pop(node, None)

    def clear_outputs(self, node: str) -> None:
        self._outputs.pop(node, None)

    def clear(self) -> None:
        self._inputs, self._outputs, self._contradicted, self._executions = {}, {}, set(), {}

    # Writing

    def annotate(self) -> Any:
        """A copy of the GraphDef with `_output_shapes`, and after a dynamic inference a record of that run."""
        graph_def = graph_pb2.GraphDef()
        graph_def.CopyFrom(self._subject.item.graph_def)
        for proto in graph_def.node:
            attrs = _record(proto.op, self._executions[proto.name]) if proto.name in self._executions else {}
            if outputs := self._outputs.get(proto.name):
                shapes = [each.shape and tuple([max(size, -1) for size in each.shape]) for each in outputs]
                attrs["_output_shapes"] = tuple(map(StaticShape, shapes))
            for name, value in attrs.items():
                proto.attr[name].Clear()
                encode_attr(value, proto.attr[name])
        return graph_def


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _contradicts_record(node: Node) -> bool:
    return any(contradict(value.shape, shape) for value, shape in zip(node.outputs, recorded_shapes(node)))


def _record(op: str, executions: list[Execution]) -> dict[str, Any]:
    runs = [[made for _, made in sorted(execution.outputs.items())] for execution in executions]
    is_constant = all(run == runs[0] for run in runs)
    stored = runs[:1] if is_constant else runs
    attrs = {
        "_execution_count": len(runs),
        "_same_output_for_iterations": is_constant,
        "_output_sizes_vector": tuple(map(len, stored)),
        "_output_dtype_vector": tuple([dtype for run in stored for dtype, _ in run]),
        "_output_shape_vector": tuple([StaticShape(shape) for run in stored for _, shape in run]),
    }
    if op in SWITCHES:
        attrs["_output_slot_vector"] = tuple([port for execution in executions for port in execution.outputs])
    return attrs
