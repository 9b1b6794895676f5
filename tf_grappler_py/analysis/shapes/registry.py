"""How shape functions are declared.

A function describes a node's outputs given that the node succeeds. It returns one answer, or a list with
one for each output. It may return `NotImplemented` to ask TensorFlow, and raise on a node that must fail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tf_grappler_py.ir import Dims, Node, Shape, Value
from tf_grappler_py.ir.shape import unknown

Function = TypeVar("Function", bound=Callable[..., Any])

SHAPES: dict[str, Callable[[Node], Any]] = {}
NEEDS_RANKS: set[str] = set()
ITEMS: dict[str, Callable[[Node], Any]] = {}
HANDLES: dict[str, Callable[[Node], Any]] = {}
FACTS: dict[str, Callable[[Node, Any], Any]] = {}


def _registrar(table: dict[str, Any], ops: Iterable[str]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def shape_of(*ops: str, any_rank: bool = False) -> Callable[[Function], Function]:
    """Unless `any_rank` is set, the function is asked only when the ranks of all inputs are known."""
    if not any_rank:
        NEEDS_RANKS.update(ops)
    return _registrar(SHAPES, ops)


def items_of(*ops: str) -> Callable[[Function], Function]:
    """The elements of an output. It is asked only about small integer scalars and vectors."""
    return _registrar(ITEMS, ops)


def handle_of(*ops: str) -> Callable[[Function], Function]:
    """What a resource or a tensor list holds."""
    return _registrar(HANDLES, ops)


def facts_of(*ops: str) -> Callable[[Function], Function]:
    """Shape, items and handle of each output at once, from the node and the `Inference`."""
    return _registrar(FACTS, ops)


def dims(value: Value) -> Dims:
    """The shape of a value whose rank is known."""
    assert value.shape is not None
    return value.shape


def unknown_dims(rank: Any) -> Shape:
    return tuple([unknown() for _ in range(rank)]) if isinstance(rank, int) else None


def as_shape(vector: Value) -> Shape:
    """The shape that an integer vector spells."""
    if vector.items is None:
        return unknown_dims(vector.shape[0]) if vector.shape else None
    return tuple([unknown() if d is None or (isinstance(d, int) and d < 0) else d for d in vector.items])


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range")
    return axis % rank
