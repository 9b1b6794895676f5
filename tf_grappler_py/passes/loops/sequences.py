"""Tensors that a loop reads a slice at a time, and lists that it fills an element at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.shapes.slicing import WHOLE, strided_slice_parts
from tf_grappler_py.ir import Dims, Node, Shape, Symbol, Value
from tf_grappler_py.ir.shape import is_static
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.costs import MAX_STEP_ELEMENTS, typical_elements
from tf_grappler_py.passes.loops.counting import indices
from tf_grappler_py.passes.loops.loop import Loop, Variable, origin
from tf_grappler_py.rewrite import Builder


@Step
def gather_loop_slices(loop: Loop) -> bool:
    """A slice at a counter that stays in range is gathered from the tensor, with no list or bounds built for it."""
    changed = False
    for node in loop.body.find(["TensorListGetItem", "StridedSlice"]):
        source = loop.outer(node.inputs[0])
        if source is None or node.sealed or node.controls:
            continue
        read = _list_read(node, source) if node.op == "TensorListGetItem" else _indexed_read(node, source)
        if read and _is_in_range(loop, *read):
            tensor, index, axis = read
            inner = node.inputs[0] if tensor is source else loop.inner(tensor, "sequence")
            loop.substitute(node.output, loop.inside.op("GatherV2", inner, index, axis))
            loop.body.move_followers(node, [])
            loop.body.remove(node)
            changed = True
    return changed


def _list_read(node: Node, source: Value) -> tuple[Value, Value, int] | None:
    if source.op == "TensorListFromTensor" and not source.node.sealed:
        tensor, element_shape = source.node.inputs
        if (
            tensor.shape
            and tensor.dtype == node.output.dtype != tf.variant
            and _admits(element_shape, tensor.shape[1:])
        ):
            return tensor, node.inputs[1], 0


def _indexed_read(node: Node, source: Value) -> tuple[Value, Value, int] | None:
    """Such as `x[i]` or `x[:, i, :]`."""
    attrs, begin, strides = node.attrs, node.inputs[1].node, node.inputs[3].const
    if begin.op != "Pack" or not (strides and strides.is_filled_with(1)) or len(begin.inputs) > (source.rank or 0):
        return None
    index_bit, axis = attrs["shrink_axis_mask"], attrs["shrink_axis_mask"].bit_length() - 1
    whole = attrs["begin_mask"] & attrs["end_mask"]
    if axis < 0 or attrs["ellipsis_mask"] or attrs["new_axis_mask"] or index_bit != 1 << axis or whole & index_bit:
        return None
    rows = (source.shape or ())[0]
    if not axis and isinstance(rows, int) and typical_elements(source) > rows * MAX_STEP_ELEMENTS:
        return None  # The slice is a view, where a gather would copy.
    if whole | index_bit == (1 << len(begin.inputs)) - 1:
        return source, begin.inputs[axis], axis


def _is_in_range(loop: Loop, tensor: Value, index: Value, axis: int) -> bool:
    numbers, length = indices(loop, index), (tensor.shape or ())[axis]
    if isinstance(numbers, range):
        return bool(numbers) and isinstance(length, int) and all(0 <= n < length for n in (numbers[0], numbers[-1]))
    return numbers == length


def _admits(element_shape: Value, shape: Shape) -> bool:
    """Whether a list surely accepts an element. A scalar stands for any shape."""
    if element_shape.shape == ():
        return element_shape.items == (-1,)
    sizes = element_shape.items
    if sizes is None or shape is None or len(sizes) != len(shape):
        return False
    return all(size in (-1, own) for size, own in zip(sizes, shape))


def all_slices(loop: Loop, value: Value) -> Value | None:
    """For a gather at a counter, its results on all trips, stacked outside the loop."""
    node, b = value.node, loop.outside
    if node.op != "GatherV2" or node.attrs["batch_dims"] or not (axes := node.inputs[2].ints()):
        return None
    tensor, axis = loop.outer(node.inputs[0]), axes[0]
    if tensor is None or not 0 <= axis < (tensor.rank or 0) or not _is_in_range(loop, tensor, node.inputs[1], axis):
        return None
    assert tensor.shape is not None
    numbers, length = indices(loop, node.inputs[1]), tensor.shape[axis]
    if isinstance(numbers, range) and isinstance(length, int) and numbers != range(length):
        tensor = b.op("GatherV2", tensor, list(numbers), axis)
    return b.op("Transpose", tensor, [axis, *(n for n in range(tensor.rank or 0) if n != axis)]) if axis else tensor


class Collector(NamedTuple):
    """A list that gets one element on every trip, and that the loop does not read."""

    variable: Variable
    item: Value
    shape: Dims  # Of an element.
    keeps_last_only: bool  # It has one place.
    is_reversed: bool


def collectors(loop: Loop) -> list[Collector]:
    return [found for each in loop.variables if each.final not in loop.outcomes and (found := _collector(loop, each))]


def _collector(loop: Loop, variable: Variable) -> Collector | None:
    write, empty = variable.next.node, variable.initial.node
    if write.op != "TensorListSetItem" or empty.op != "TensorListReserve" or write.sealed or empty.sealed:
        return None
    if write.inputs[0] is not variable.current or variable.tested.uses or len(variable.current.uses) > 1:
        return None
    _, index, item = write.inputs
    size, numbers = empty.inputs[1].items, indices(loop, index)
    if item.shape is None or item.dtype != empty.attrs["element_dtype"] or not _admits(empty.inputs[0], item.shape):
        return None
    if not _keeps_shape(loop, item.shape):
        return None
    if size == (1,) and index.ints() == (0,):
        return Collector(variable, origin(item), item.shape, True, False)
    grows = size == (0,) and write.attrs.get("resize_if_index_out_of_bounds")
    if isinstance(numbers, range) and (size == (len(numbers),) or grows):
        is_forward, is_backward = numbers == range(len(numbers)), numbers[::-1] == range(len(numbers))
        if is_forward or is_backward:
            return Collector(variable, origin(item), item.shape, False, not is_forward)
    if isinstance(numbers, Symbol) and (size == (numbers,) or grows):
        return Collector(variable, origin(item), item.shape, False, False)


def _keeps_shape(loop: Loop, shape: Dims) -> bool:
    """Whether all its sizes were fixed before the loop began."""
    return is_static(shape) or all(
        isinstance(size, int) or any(size in (each.initial.shape or ()) for each in loop.variables) for size in shape
    )


def fill_list(loop: Loop, collector: Collector, items: Value) -> None:
    """Give a list its elements from outside the loop. `items` has them stacked, in the order of the trips."""
    b = loop.outside
    if collector.keeps_last_only and (items.shape or ())[:1] != (1,):
        items = b.op("StridedSlice", items, [-1], [0], [1], end_mask=1)
    elif collector.is_reversed:
        items = b.op("ReverseV2", items, [0])
    assert items.shape is not None
    empty = collector.variable.initial
    element_shape, is_full = empty.node.inputs[0], loop.surely_runs or not collector.keeps_last_only
    if is_full:
        filled = b.op("TensorListFromTensor", items, element_shape)
    else:
        places = b.op("Range", 0, b.size(items.shape[0], items), 1)
        filled = b.op("TensorListScatterIntoExistingList", empty, items, places)
    loop.outcomes[collector.variable.final] = filled
    # Stacking an empty list fails unless its element shape is complete.
    if loop.surely_runs or (is_full and _is_complete(element_shape)):
        for stack in _stacks(loop, collector, items.shape[0]):
            loop.outcomes[stack.output] = items


def _is_complete(element_shape: Value) -> bool:
    return element_shape.items is not None and all(size not in (-1, None) for size in element_shape.items)


def _stacks(loop: Loop, collector: Collector, length: object) -> list[Node]:
    """The nodes that stack the list after the loop, and surely succeed."""
    outputs = [old for old in loop.node.outputs if loop.outcomes.get(old) is collector.variable.final]
    return [
        user
        for old in outputs
        for user in old.uses
        if user.op == "TensorListStack"
        and not user.sealed
        and not loop.is_replaced(user)
        and user.controls.keys() <= {loop.node, *loop.node.controls}
        and user.attrs["num_elements"] in (-1, length)
        and user.output.dtype == collector.item.dtype
        and _admits(user.inputs[1], collector.shape)
    ]


@Step
def keep_last_element(loop: Loop) -> bool:
    """A list of which only the last element is read gives way to a variable that holds that element."""
    changed = False
    for collector in collectors(loop) if loop.surely_runs else ():
        if collector.keeps_last_only:
            last = _last_value(loop, collector)
            if last:
                fill_list(loop, collector, loop.outside.op("ExpandDims", last, 0))
                changed = True
        elif not collector.is_reversed:
            for stack in _stacks(loop, collector, loop.trips):
                reads = list(stack.output.uses)
                is_only_last = not stack.pinned and all(_takes_last(read, loop) for read in reads)
                if is_only_last and (last := _last_value(loop, collector)):
                    loop.outcomes.update(dict.fromkeys([*(read.output for read in reads), stack.output], last))
                    changed = True
    return changed


def _takes_last(node: Node, loop: Loop) -> bool:
    if node.op != "StridedSlice" or node.sealed or node.controls or not (parts := strided_slice_parts(node)):
        return False
    return isinstance(loop.trips, int) and parts[0] in (-1, loop.trips - 1) and all(p == WHOLE for p in parts[1:])


def _last_value(loop: Loop, collector: Collector) -> Value | None:
    for variable in loop.variables:
        if variable.next is collector.item and variable.final.shape == collector.shape:
            return variable.final
    if is_static(collector.shape) and collector.item.dtype.is_floating:
        variable = loop.add_variable(zeros(loop.outside, collector.shape, collector.item.dtype), "last", collector.item)
        variable.final.shape = collector.shape
        return variable.final


def zeros(b: Builder, shape: tuple[int, ...], dtype: tf.DType) -> Value:
    return b.const(np.broadcast_to(np.zeros((), dtype.as_numpy_dtype), shape), dtype)
