"""Edits the nodes that move to a new layout, and puts transposes where the two layouts meet."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import tensorflow as tf

from tf_grappler_py.ir import Graph, Node, StaticShape, Tensor, Value
from tf_grappler_py.ir.ops import FEED
from tf_grappler_py.passes.layout.moves import Layout, Move
from tf_grappler_py.passes.layout.regions import SHAPE_READERS, is_transpose_to
from tf_grappler_py.rewrite.erase import erase_unused


def convert(graph: Graph, moves: Mapping[Node, Move], layout: Layout) -> None:
    conversion = _Conversion(graph, moves, layout)
    for node in [node for node in graph.order() if node in moves]:
        conversion.move(node, moves[node])
    conversion.finish()


class _Conversion:
    """Each moved node is followed by transposes back, which the moved nodes after it then read past."""

    def __init__(self, graph: Graph, moving: Container[Node], layout: Layout) -> None:
        self.graph, self.moving, self.layout = graph, moving, layout
        self.twins: dict[Value, Value] = {}  # The same tensor in the new layout, for the outputs of moved nodes.
        self.transposed: dict[tuple[Value, int, str], Value] = {}
        self.bypassed: list[Node] = []

    def move(self, node: Node, move: Move) -> None:
        inputs = list(node.inputs)
        for index in move.inputs:
            inputs[index] = self._twin(inputs[index], move.rank, node.device)
        for index in move.vectors:
            inputs[index] = self._permuted(inputs[index], move.rank, self.layout, node.device)
        for index, array in move.constants.items():
            inputs[index] = self._like(inputs[index], array)
        attrs = node.attrs.changed(without=["_output_shapes"], **move.attrs)
        moved = self.graph.add(node.name, attrs, inputs, node.controls, node.device)
        results = list(moved.outputs)
        for port in move.outputs:
            rank = node.outputs[port].rank or move.rank
            results[port] = self._transpose(results[port], rank, self.layout.opposite, node.device)
            results[port].shape = node.outputs[port].shape or StaticShape((-1,) * rank).symbolic()
            self.twins[results[port]] = moved.outputs[port]
        self._replace(node, moved, results)

    def _replace(self, node: Node, new: Node, results: list[Value]) -> None:
        graph = self.graph
        for old, result in zip(node.outputs, results):
            graph.replace_uses(old, result)
            if result.shape is None:
                result.shape = old.shape
        self.bypassed += [value.node for value in (*node.inputs, *results)]
        heir = new
        if node.pinned and len(results) == 1:
            heir = results[0].node
        elif node.pinned and results != new.outputs:
            heir = graph.add_op(node.name, "IdentityN", *results, device=node.device)
        graph.move_followers(node, [new])
        graph.remove(node)
        graph.take_name(heir, node)

    def finish(self) -> None:
        """Let the transposes and shape readers that were there before read past ours, and drop what is unused."""
        graph = self.graph
        for value, twin in self.twins.items():
            for user in list(value.uses):
                if is_transpose_to(user, self.layout) and user.device in ("", twin.node.device):
                    alias = graph.add_op(user.name, "Identity", twin, device=user.device)
                    self._replace(user, alias, [alias.output if user.pinned else twin])
                    self.bypassed.append(alias)
                elif user.op in SHAPE_READERS and not user.sealed:
                    self._read_shapes_from_twins(user)
        erase_unused(graph, self.bypassed)
        graph.forget_shapes()

    def _read_shapes_from_twins(self, node: Node) -> None:
        inputs = [self.twins.get(value, value) for value in node.inputs]
        new = self.graph.add(node.name, node.attrs, inputs, node.controls, node.device)
        results = [
            self._permuted(result, value.rank or 0, self.layout.opposite, node.device)
            if value in self.twins and node.op != "Size"
            else result
            for value, result in zip(node.inputs, new.outputs)
        ]
        self._replace(node, new, results)

    def _twin(self, value: Value, rank: int, device: str) -> Value:
        if value in self.twins:
            if value.rank == rank:
                return self.twins[value]
        elif is_transpose_to(value.node, self.layout.opposite) and value.rank == rank == value.node.inputs[0].rank:
            return value.node.inputs[0]
        key = value, rank, device
        if key not in self.transposed:
            self.transposed[key] = self._make_twin(value, rank, device)
        return self.transposed[key]

    def _make_twin(self, value: Value, rank: int, device: str) -> Value:
        for user in value.uses if value.rank == rank else ():
            if is_transpose_to(user, self.layout) and user.device == device and user.output.rank == rank:
                return user.output
        if value.shape is not None and len(value.shape) < rank:  # It is broadcast.
            shape = self._beside(value, (1,) * (rank - len(value.shape)) + value.shape, device)
            value = self.graph.add_op(f"{value.node.name}/Reshape", "Reshape", value, shape, device=device).output
        return self._transpose(value, rank, self.layout, device)

    def _transpose(self, value: Value, rank: int, layout: Layout, device: str) -> Value:
        axes = self._beside(value, layout.permutation(rank), device)
        name = f"{value.node.name}/to_{layout.data_format(rank)}"
        return self.graph.add_op(name, "Transpose", value, axes, device=device).output

    def _permuted(self, vector: Value, rank: int, layout: Layout, device: str) -> Value:
        if vector.const is not None and not vector.node.sealed:
            return self._like(vector, vector.const.array[list(layout.permutation(rank))])
        # Slices and a concatenation keep an int32 vector in host memory, where its readers want it.
        name, cut = f"{vector.node.name}/to_{layout.data_format(rank)}", rank - 1 if layout.channels_first else 2
        parts = []
        for start, stop in ((0, 1), (cut, rank), (1, cut)):
            bounds = [self._beside(vector, (each,), device) for each in (start, stop, 1)]
            parts.append(self.graph.add_op(f"{name}/part", "StridedSlice", vector, *bounds, device=device).output)
        return self.graph.add_op(name, "ConcatV2", *parts, self._beside(vector, 0, device), device=device).output

    def _like(self, constant: Value, array: Any) -> Value:
        node = constant.node
        return self.graph.add_constant(node.name, Tensor.from_array(array, constant.dtype), node.controls, node.device)

    def _beside(self, value: Value, numbers: Any, device: str) -> Value:
        """A constant in the frame and on the branch of `value`."""
        graph = self.graph
        controls = [graph.anchor(value, self.moving)] if graph.has_frames and value.op != FEED else []
        return graph.add_constant(f"{value.node.name}/axes", Tensor.from_array(numbers, tf.int32), controls, device)
