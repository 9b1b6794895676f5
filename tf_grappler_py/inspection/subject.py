"""The graph under inspection, whatever form it came in, and one traced run of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.errors import InvalidGraphError, OptionError
from tf_grappler_py.graph_defs import as_item
from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.item import Item
from tf_grappler_py.tf_internals import ConcreteFunction, config_pb2, resource_variable_ops

_SCOPE = "inspected"  # Tells the graph's own nodes from those of the functions that it calls.


class Execution(NamedTuple):
    """One run of one node. A node of a function, or one that the runtime added, is not `in_graph`."""

    node: str
    in_graph: bool
    device: str
    stats: Any  # NodeExecStats.

    @property
    def outputs(self) -> dict[int, tuple[tf.DType, tuple[int, ...]]]:
        """The type and shape of each output that was made. A `Switch` makes only one."""
        made = {output.slot: output.tensor_description for output in self.stats.output}
        return {port: (tf.as_dtype(t.dtype), tuple([d.size for d in t.shape.dim])) for port, t in made.items()}


@dataclass
class Subject:
    item: Item
    variables: dict[str, tf.Tensor] = field(default_factory=dict)  # The eager handle behind each `VarHandleOp`.

    @classmethod
    def of(cls, graph: Any, fetches: Any = (), feeds: Any = ()) -> Subject:
        if isinstance(graph, ConcreteFunction):
            return _from_function(graph, fetches, feeds)
        if hasattr(graph, "get_concrete_function"):
            raise InvalidGraphError("expected one trace of this function: pass its get_concrete_function(...)")
        return cls(as_item(graph, fetches, feeds))

    @property
    def fed_values(self) -> dict[str, np.ndarray]:
        """By tensor name, with its port."""
        feeds = self.item.feeds.items() if isinstance(self.item.feeds, Mapping) else ()
        return {_tensor_name(name): np.asarray(value) for name, value in feeds if value is not None}

    def run(self) -> list[Execution]:
        """Run the item once, unoptimized, in a session of its own. The caller's variables are only read."""
        item, values = self.item, self.fed_values
        if not item.fetches:
            raise OptionError("a run needs fetches")
        if missing := [name for name in item.feeds if _tensor_name(name) not in values]:
            raise OptionError(f"a run needs a value for each feed, and there is none for {', '.join(missing)}")
        contents = {name: _read(handle) for name, handle in self.variables.items()}
        config = config_pb2.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = config_pb2.OptimizerOptions.L0
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            tf.import_graph_def(item.graph_def, name=_SCOPE)
            fed = {f"{_SCOPE}/{name}": value for name, value in values.items()}
            _copy_variables(session, contents)
            for name in item.init_ops:
                session.run(f"{_SCOPE}/{node_name(name)}", fed)
            return list(_executions(self._traced(session, fed)))

    def _traced(self, session: Any, fed: Mapping[str, Any]) -> Any:
        coordinator, metadata = tf.train.Coordinator(), config_pb2.RunMetadata()
        for proto in self.item.queue_runners:
            runner = tf.compat.v1.train.QueueRunner.from_proto(proto, import_scope=_SCOPE)
            runner.create_threads(session, coordinator, daemon=True, start=True)
        options = config_pb2.RunOptions(trace_level=config_pb2.RunOptions.SOFTWARE_TRACE)
        try:
            session.run([f"{_SCOPE}/{name.lstrip('^')}" for name in self.item.fetches], fed, options, metadata)
        finally:
            coordinator.request_stop()
            coordinator.join()
        return metadata.step_stats


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _executions(step_stats: Any) -> Iterator[Execution]:
    for device in step_stats.dev_stats:
        for stats in sorted(device.node_stats, key=lambda each: each.all_start_nanos):
            name = stats.node_name.removeprefix(f"{_SCOPE}/")
            yield Execution(name, name != stats.node_name, device.device, stats)


def _held(handle: tf.Tensor) -> Any:
    """The type and shape of a variable. None for any other tensor."""
    data = handle.dtype == tf.resource and resource_variable_ops.get_eager_safe_handle_data(handle)
    return data.shape_and_type[0] if data and len(data.shape_and_type) == 1 else None


def _read(handle: tf.Tensor) -> np.ndarray:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=_held(handle).dtype).numpy()


def _copy_variables(session: Any, contents: Mapping[str, np.ndarray]) -> None:
    assignments, fed = [], {}
    for name, array in contents.items():
        handle = session.graph.get_tensor_by_name(f"{_SCOPE}/{name}:0")
        value = tf.compat.v1.placeholder(handle.op.get_attr("dtype"))
        assignments.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
        fed[value] = array
    session.run(assignments, fed)


def _from_function(function: ConcreteFunction, fetches: Any, arguments: Any) -> Subject:
    """Its variables become the graph's own, and its other inputs become feeds."""
    graph_def, captured = function.graph.as_graph_def(), function.captured_inputs
    inputs = function.inputs[: len(function.inputs) - len(captured)]
    protos = {proto.name: proto for proto in graph_def.node}
    feeds: dict[str, Any] = {}
    variables = {}
    for tensor, value in zip(function.inputs, [*_flat_arguments(arguments, inputs), *captured]):
        name = tensor.op.name
        if held := _held(tensor if value is None else value):
            proto = protos[name]
            proto.op = "VarHandleOp"
            proto.attr.clear()
            proto.attr["dtype"].type, proto.attr["shared_name"].s = held.dtype, name.encode()
            proto.attr["shape"].shape.CopyFrom(held.shape)
            variables.update({} if value is None else {name: value})
        else:
            feeds[tensor.name] = None if tensor.dtype in (tf.resource, tf.variant) else value
    return Subject(
        as_item(graph_def, fetches or [*function.outputs, *function.graph.control_outputs], feeds), variables
    )


def _flat_arguments(arguments: Any, inputs: Sequence[tf.Tensor]) -> list[Any]:
    """One value, or None, for each of a function's inputs."""
    if isinstance(arguments, Mapping):
        names = [tensor.op.name for tensor in inputs]
        given = {node_name(key if isinstance(key, str) else key.name): value for key, value in arguments.items()}
        if strangers := [name for name in given if name not in names]:
            raise OptionError(f"the function has no input {strangers[0]!r}: its inputs are {', '.join(names)}")
        flat = [given.get(name) for name in names]
    else:
        flat = tf.nest.flatten(arguments, expand_composites=True) or [None] * len(inputs)
        if len(flat) != len(inputs):
            raise OptionError(f"the function takes {len(inputs)} tensors, but {len(flat)} were fed")
    return [value.handle if isinstance(value, tf.Variable) else value for value in flat]
