"""Facts about a loop variable: those of its first value, less the parts that trips are seen to change."""

from __future__ import annotations

from typing import TypeAlias

from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.node import Facts
from tf_grappler_py.ir.ops import NEXT_ITERATIONS
from tf_grappler_py.ir.shape import unknown

Varying: TypeAlias = set[int | str]  # Axes, and any of "rank", "items", "handle", "length" and "elements".
_LIST_PARTS = ("length", "elements")


def is_loop_head(merge: Node) -> bool:
    return any(value.op in NEXT_ITERATIONS for value in merge.inputs)


def entry(head: Node) -> Value:
    return min(head.inputs, key=lambda value: value.op in NEXT_ITERATIONS)


def guess(first: Facts, varying: Varying) -> Facts:
    shape, items, handle = first
    if shape is not None and "rank" not in varying:
        shape = tuple([unknown() if axis in varying else size for axis, size in enumerate(shape)])
    else:
        shape = items = None
    if handle and "length" in varying:
        handle = handle._replace(length=None)
    if handle and "elements" in varying:
        handle = handle._replace(elements=None)
    return shape, None if "items" in varying else items, None if "handle" in varying else handle


def widen(varying: Varying, guessed: Facts, after: Facts) -> bool:
    """Add what one trip changed to `varying`, and say whether that proved the guess wrong."""
    (shape, items, handle), before = guessed, set(varying)
    if shape is None or after[0] is None or len(shape) != len(after[0]):
        varying.add("rank")
    else:
        varying.update(axis for axis, (a, b) in enumerate(zip(shape, after[0])) if a != b)
    # What was not known has not been checked either, so it must not be assumed later.
    if items is None or items != after[1]:
        varying.add("items")
    claimed: dict[int | str, object] = {"rank": shape, "items": items, "handle": handle}
    if handle is None or after[2] is None or (handle.dtype, handle.shape) != (after[2].dtype, after[2].shape):
        varying.add("handle")
    else:
        claimed.update({part: getattr(handle, part) for part in _LIST_PARTS})
        varying.update(p for p in _LIST_PARTS if claimed[p] is None or claimed[p] != getattr(after[2], p))
    return any(claimed.get(part, True) is not None for part in varying - before)
