"""Work that depends on the step's slices alone is done for all steps at once, before the loop."""

from __future__ import annotations

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import ADDS, BINARY, UNARY
from tf_grappler_py.ir.shape import product
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.affine import column_slice
from tf_grappler_py.passes.loops.costs import MAX_STEP_ELEMENTS, can_stack, typical_elements
from tf_grappler_py.passes.loops.counting import stride
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.passes.loops.sequences import all_slices, collectors, fill_list
from tf_grappler_py.passes.pruning import prune


class Batch:
    """The body's values that can be computed for all steps at once, each as one matrix of all its rows."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.sliced: dict[Value, Value] = {}  # The steps' slices, with all of them stacked.
        self.nodes: dict[Node, None] = {}  # What is computed from those.
        self._rows: dict[Value, Value] = {}
        for node in loop.body.order():
            if not node.attrs.pure or node.sealed or node.controls or node.followers or not self._has_rows(node):
                continue
            if stacked := all_slices(loop, node.output):
                self.sliced[node.output] = stacked
            elif any(map(self.has, node.inputs)) and self._works_by_row(node) and not may_raise(node):
                self.nodes[node] = None

    def has(self, value: Value) -> bool:
        return value in self.sliced or value.node in self.nodes

    def _has_rows(self, node: Node) -> bool:
        return all(
            value.shape
            and isinstance(value.shape[-1], int)
            and 0 not in value.shape
            and can_stack(value, self.loop.trips)
            for value in node.outputs
        )

    def _works_by_row(self, node: Node) -> bool:
        inputs, shape = node.inputs, node.output.shape or ()
        if not all(self.has(value) or self.loop.is_fixed(value) for value in inputs):
            return False
        if node.op == "MatMul":
            return not node.attrs["transpose_a"] and not self.has(inputs[1])
        if node.op in UNARY or node.op in BINARY or (node.op == "BiasAdd" and node.attrs["data_format"] == "NHWC"):
            return all(v.shape == shape if self.has(v) else v.rank in (0, 1) for v in inputs)
        if node.op == "ConcatV2":
            return all(map(self.has, inputs[:-1])) and inputs[-1].ints() in ((-1,), (len(shape) - 1,))
        return all(column_slice(value) for value in node.outputs)

    def stacked(self, value: Value) -> Value:
        """What `value` is on each trip, along a new first axis."""
        if value in self.sliced:
            return self.sliced[value]
        assert self.loop.trips is not None and value.shape is not None
        dims = (self.loop.trips, *value.shape)
        stacked = self.loop.outside.reshape(self._all_rows(value), dims, *self.sliced.values())
        stacked.shape = dims
        return stacked

    def _all_rows(self, wanted: Value) -> Value:
        b, rows = self.loop.outside, self._rows
        if not rows:
            for value, stacked in self.sliced.items():
                *leading, columns = stacked.shape or ()
                rows[value] = b.reshape(stacked, (product(leading), columns))
            for node in self.nodes:
                rows.update(zip(node.outputs, self._on_rows(node)))
        return rows[wanted]

    def _on_rows(self, node: Node) -> list[Value]:
        b, rows = self.loop.outside, self._rows
        if node.op == "ConcatV2":
            return [b.op("ConcatV2", *(rows[value] for value in node.inputs[:-1]), 1)]
        if parts := [part for value in node.outputs if (part := column_slice(value))]:
            return [self._columns(rows[whole], columns) for whole, columns in parts]
        inputs = [rows.get(value) or self.loop.outer(value) for value in node.inputs]
        return b.add(node.attrs.changed(without=["_output_shapes"]), [value for value in inputs if value])

    def _columns(self, matrix: Value, columns: range) -> Value:
        """Some columns of a product come from those of its weights and bias, which are less to copy."""
        b, node = self.loop.outside, matrix.node
        if not node.attached and node.op == "MatMul" and not node.attrs["transpose_b"]:
            return b.like(node, node.inputs[0], b.op("Slice", node.inputs[1], [0, columns.start], [-1, len(columns)]))
        is_biased = not node.attached and node.op in ("BiasAdd", *ADDS) and node.inputs[0].op == "MatMul"
        if is_biased and node.inputs[1].shape == (matrix.shape or ())[1:]:
            bias = b.op("Slice", node.inputs[1], [columns.start], [len(columns)])
            return b.like(node, self._columns(node.inputs[0], columns), bias)
        return b.op("Slice", matrix, [0, columns.start], [-1, len(columns)])


@Step
def separate_step_inputs(loop: Loop) -> bool:
    """The step's input is kept apart from the state: `[x, h] W + b` becomes `(x W1 + b) + h W2`."""
    batch, b, changed = Batch(loop), loop.inside, False
    if not batch.sliced:
        return False
    for node in [node for node in loop.body.order() if node.op in ("MatMul", "BiasAdd", *ADDS)]:
        inner = node.inputs[0].node
        if batch.has(node.output) or not node.inputs[0].is_private or not loop.is_fixed(node.inputs[1]):
            continue
        if may_raise(node) or may_raise(inner) or typical_elements(node.output) > MAX_STEP_ELEMENTS:
            continue
        if node.op == "MatMul" and inner.op == "ConcatV2":
            new = _split_product(loop, batch, node)
        elif node.op != "MatMul" and inner.op in ADDS and node.inputs[1].rank == 1 and node.output.dtype.is_floating:
            step, state = sorted(inner.inputs, key=batch.has, reverse=True)
            is_whole = batch.has(step) and step.shape == node.output.shape
            new = b.op("AddV2", b.like(node, step, node.inputs[1]), state) if is_whole else None
        else:
            continue
        if new:
            loop.substitute(node.output, new)
            batch.nodes[new.node.inputs[0].node] = None
            changed = True
    prune(loop.body, loop.context)
    return changed


def _split_product(loop: Loop, batch: Batch, node: Node) -> Value | None:
    *parts, axis = node.inputs[0].node.inputs
    if len(parts) != 2 or axis.ints() not in ((1,), (-1,)) or node.attrs["transpose_a"] or node.attrs["transpose_b"]:
        return None
    widths = [(part.shape or ())[1] for part in parts]
    if sum(map(batch.has, parts)) != 1 or not all(isinstance(width, int) for width in widths):
        return None
    weights = loop.outside.outputs("SplitV", loop.outer(node.inputs[1]), widths, 0, num_split=2)
    pairs = sorted(zip(parts, weights), key=lambda pair: batch.has(pair[0]), reverse=True)
    return loop.inside.op("AddV2", *(loop.inside.op("MatMul", x, loop.inner(w, "weights")) for x, w in pairs))


@Step
def batch_loop_inputs(loop: Loop) -> bool:
    """Products of the step's slices, and what follows from them alone, are computed for all steps in one go."""
    batch = Batch(loop)
    if not batch.nodes or any(typical_elements(node.output) > MAX_STEP_ELEMENTS for node in batch.nodes):
        return False
    leaving = [v for node in batch.nodes for v in node.outputs if any(user not in batch.nodes for user in v.uses)]
    if len(batch.nodes) <= len(leaving) and not any(node.op == "MatMul" for node in batch.nodes):
        return False  # Each value that leaves comes back through a gather.
    for collector in collectors(loop):
        if collector.item.node in batch.nodes:
            fill_list(loop, collector, batch.stacked(collector.item))
    trip = _trip_number(loop)
    for value in leaving:
        loop.substitute(value, loop.inside.op("GatherV2", loop.inner(batch.stacked(value), "steps"), trip, 0))
    prune(loop.body, loop.context)
    return True


def _trip_number(loop: Loop) -> Value:
    for variable in loop.variables:
        if variable.initial.ints() == (0,) and stride(variable) == 1:
            return variable.current
    counter = loop.add_variable(loop.outside.const(0), "trip")
    following = loop.body.add_op("trip/next", "AddV2", counter.current, loop.inner(loop.outside.const(1), "trip/step"))
    loop.body.set_input(counter.result, 0, following.output)
    return counter.current
