"""Applies the shape functions, and only where something changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_grappler_py.analysis.effects import orders_effects
from tf_grappler_py.analysis.shapes import loops
from tf_grappler_py.analysis.shapes.fallback import ask_tensorflow
from tf_grappler_py.analysis.shapes.registry import FACTS, HANDLES, ITEMS, SHAPES
from tf_grappler_py.ir import Function, Graph, Handle, Library, Node, Shape, Value
from tf_grappler_py.ir.node import Facts, Items
from tf_grappler_py.ir.ops import FRAME_OPS, MERGES
from tf_grappler_py.ir.shape import better_dim, refine, size_of

MAX_ITEMS = 64
_MAX_CALL_DEPTH = 24
_INT32, _INT64 = tf.int32, tf.int64


class Inference:
    """Writes what it learns on the values themselves."""

    def __init__(self, library: Library, scalars_may_be_unknown: bool = False) -> None:
        self.library = library
        self.scalars_may_be_unknown = scalars_may_be_unknown
        self.varying: dict[Node, loops.Varying] = {}  # For the Merge at the head of each loop variable.
        self._open: list[Function] = []
        self._scratch: dict[Function, tuple[Graph, int, Graph]] = {}  # A body, its clock, and a copy made then.

    def run(self, graph: Graph) -> None:
        """Bring the whole graph up to date."""
        if graph.inferred_at == graph.clock:
            return
        if graph.has_frames:
            self._settle_loops(graph)
        self._sweep(graph)
        graph.inferred_at = graph.clock

    def _sweep(self, graph: Graph) -> None:
        for node in graph.order():
            if not node.inferred:
                self.infer(node, graph)

    def _settle_loops(self, graph: Graph) -> None:
        """Guess that Switch/Merge loops change no shape, and weaken the guess until the back edges bear it out."""
        heads = [node for node in graph.find(MERGES) if loops.is_loop_head(node)]
        if all(head in self.varying for head in heads):
            return
        self.varying.update({head: {"items"} for head in heads})
        widened = [True]
        while any(widened):
            graph.forget_shapes()
            self._sweep(graph)
            widened = [
                loops.widen(self.varying[head], head.output.facts, value.facts)
                for head in heads
                for value in head.inputs
            ]

    def infer(self, node: Node, graph: Graph) -> None:
        """Bring one node up to date, given that its inputs are. Its consumers are marked if it changed."""
        node.inferred = True
        outputs = node.outputs
        if node.op == "Const":
            node.guarded = bool(node.controls)
            return describe_constant(outputs[0])
        changed = not node.guarded and self._is_guarded(node, graph)
        node.guarded |= changed
        try:
            if node.op in FACTS:
                for value, facts in zip(outputs, FACTS[node.op](node, self)):
                    changed |= learn(value, *facts)
            elif node.attrs.is_direct_call:
                for value, facts in zip(outputs, self.through(self.library.callee(node), node.inputs)):
                    changed |= learn(value, *facts)
            elif outputs:
                changed |= _apply_shape_functions(node)
        except (ValueError, IndexError, ZeroDivisionError):
            pass  # The node will fail if it runs, so there is nothing to know.
        if changed:
            graph.touch(node)
            for value in outputs:
                for user in value.uses:
                    user.inferred = False

    def _is_guarded(self, node: Node, graph: Graph) -> bool:
        if node.controls or node.op in FRAME_OPS:
            return True
        for value in node.inputs:
            if value.node.guarded:
                return True
        return not node.attrs.pure and orders_effects(node, graph, self.library)

    def through(self, function: Function | None, args: Sequence[Value | Facts]) -> list[Facts]:
        """What a function returns for these arguments. Empty if that cannot be told."""
        if function is None or function.body is None or len(function.body.args) != len(args):
            return []
        if function in self._open or len(self._open) >= _MAX_CALL_DEPTH:
            return []
        body = self._blank_copy(function, function.body)
        self._open.append(function)
        try:
            self.assume(body, args)
            self.run(body)
        finally:
            self._open.pop()
        return [result.inputs[0].facts for result in body.results]

    def _blank_copy(self, function: Function, body: Graph) -> Graph:
        """Somewhere to work out one call, as the body's own facts must hold for every caller."""
        source, clock, copy = self._scratch.get(function, (None, -1, body))
        if source is not body or clock != body.clock:
            copy = body.copy()
            self._scratch[function] = body, body.clock, copy
            return copy
        copy.forget_shapes()
        if copy.has_frames:
            for merge in copy.find(MERGES):
                self.varying.pop(merge, None)
        return copy

    def assume(self, body: Graph, args: Sequence[Value | Facts]) -> None:
        """Tell a private copy of a function body what its one caller passes."""
        for node, arg in zip(body.args, args):
            learn(node.output, *(arg.facts if isinstance(arg, Value) else arg))
            self.infer(node, body)


def describe_constant(value: Value) -> None:
    tensor = value.const
    assert tensor is not None
    value.shape = shape = tensor.shape
    if (value.dtype is _INT32 or value.dtype is _INT64) and len(shape) < 2 and tensor.size <= MAX_ITEMS:
        value.items = tensor.items


def _apply_shape_functions(node: Node) -> bool:
    op, outputs = node.op, node.outputs
    shapes: Any = SHAPES[op](node) if op in SHAPES else NotImplemented
    if shapes is NotImplemented:
        shapes = ask_tensorflow(node)
    changed = False
    for value, shape in zip(outputs, shapes if type(shapes) is list else (shapes,)):
        old = value.shape
        if shape != old:
            value.shape = shape if old is None else refine(old, shape)
            changed |= value.shape != old
    if op in ITEMS and (_holds_items(outputs[0]) or _holds_items(outputs[-1])):
        for value, items in zip(outputs, _listed(ITEMS[op](node))):
            if items is not None and _holds_items(value) and len(items) == size_of(value.shape):
                changed |= learn(value, None, items, None)
    elif op in HANDLES:
        for value, handle in zip(outputs, _listed(HANDLES[op](node))):
            changed |= learn(value, None, None, handle)
    return changed


def _listed(answer: Any) -> list[Any]:
    return answer if type(answer) is list else [answer]


def _holds_items(value: Value) -> bool:
    shape = value.shape
    if shape is None or not (value.dtype is _INT32 or value.dtype is _INT64):
        return False
    return not shape or (len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= MAX_ITEMS)


def learn(value: Value, shape: Shape, items: Items | None, handle: Handle | None) -> bool:
    """Add to what is known about a value, and say whether any of it was news."""
    before = value.shape, value.items, value.handle
    value.shape = shape if value.shape is None else refine(value.shape, shape)
    if items is not None and value.items is not None:
        pairs = zip(value.items, items)
        value.items = tuple([b if a is None else a if b is None else better_dim(a, b) for a, b in pairs])
    elif items is not None:
        value.items = items
    if handle:
        value.handle = handle
    return (value.shape, value.items, value.handle) != before
