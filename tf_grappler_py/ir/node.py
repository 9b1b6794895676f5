"""Nodes and the values that flow between them. Read them freely; edit them through `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tf_grappler_py.ir.attrs import Attrs
from tf_grappler_py.ir.ops import FEED, SWITCHES
from tf_grappler_py.ir.shape import Dim, Shape, StaticShape
from tf_grappler_py.ir.tensor import Tensor

_INDIRECT = SWITCHES | {FEED, "PlaceholderWithDefault"}

Items: TypeAlias = tuple[Dim | None, ...]


class Handle(NamedTuple):
    """What a resource or a tensor list holds."""

    dtype: tf.DType
    shape: StaticShape  # As declared: nothing else can be put in.
    length: Dim | None = None  # Of a list.
    elements: Items | None = None  # The sizes that all of a list's present elements share.


Facts: TypeAlias = tuple[Shape, Items | None, Handle | None]


class Value:
    """One output of a node, with what is known about it.

    `shape`, `items` and `handle` come from shape inference. `items` lists the elements of a small integer
    scalar or vector, each a number, a symbolic size, or None if it is not known.
    """

    __slots__ = ("bounds", "const", "dtype", "handle", "items", "node", "port", "shape", "uses")

    def __init__(self, node: Node, port: int, dtype: tf.DType) -> None:
        self.node = node
        self.port = port
        self.dtype = dtype  # None on an op that is not registered.
        self.uses: dict[Node, tuple[int, ...]] = {}  # Each consumer, and at which of its inputs.
        self.const: Tensor | None = None
        self.shape: Shape = None
        self.items: Items | None = None
        self.handle: Handle | None = None
        self.bounds: Any = None  # A cache for the value-range analysis.

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}"

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def facts(self) -> Facts:
        return self.shape, self.items, self.handle

    @property
    def is_private(self) -> bool:
        """Whether one node alone reads this, so that it goes away with that node."""
        return len(self.uses) == 1 and not self.node.pinned

    def ints(self) -> tuple[int, ...] | None:
        """The elements of an integer tensor, flattened, if all are known."""
        if self.items is not None and all(type(item) is int for item in self.items):
            return self.items  # type: ignore[return-value]
        if self.const is not None and self.dtype.is_integer:
            return self.const.items
        return None

    def is_filled_with(self, number: float) -> bool:
        return self.const is not None and self.const.is_filled_with(number)

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"


class Node:
    """An op with its inputs. A new node is detached until a graph attaches it."""

    __slots__ = (
        "attached",
        "attrs",
        "controls",
        "device",
        "followers",
        "guarded",
        "inferred",
        "inputs",
        "name",
        "op",
        "outputs",
        "pinned",
        "position",
        "sealed",
        "serial",
        "stamp",
    )

    def __init__(self, name: str, attrs: Attrs, inputs: Iterable[Value] = (), device: str = "") -> None:
        self.name = name
        self.op = attrs.op
        self.attrs = attrs
        self.device = device
        self.inputs = list(inputs)
        dtypes = attrs.dtypes
        if len(dtypes) == 1:
            self.outputs = [Value(self, 0, dtypes[0])]
            if attrs.op == "Const":
                self.outputs[0].const = attrs["value"]
        else:
            self.outputs = [Value(self, port, dtype) for port, dtype in enumerate(dtypes)]
        # Dictionaries serve as ordered sets, which keeps every result repeatable.
        self.controls: dict[Node, None] = {}  # Nodes that run before this one.
        self.followers: dict[Node, None] = {}  # Nodes that list this one among their controls.
        self.pinned = False  # Its name and values must survive.
        self.sealed = attrs.opaque  # Nothing may rewrite it or look through it.
        self.attached = False
        self.inferred = False  # Shape inference has seen its present inputs.
        self.guarded = False  # A control edge, a branch or an effect comes before it. Inference sets this.
        self.serial = 0  # When it joined the graph.
        self.stamp = 0  # When it, or who uses it, last changed.
        self.position = 0  # Never below that of a predecessor, after `Graph.order`.

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def has_consumers(self) -> bool:
        outputs = self.outputs
        return bool(outputs[0].uses) if len(outputs) == 1 else any(value.uses for value in outputs)

    @property
    def is_unused(self) -> bool:
        return not (self.pinned or self.followers or self.has_consumers)

    @property
    def needs_anchor(self) -> bool:
        """Whether waiting for it is other than waiting for an output.

        That selects no branch of a Switch, runs what a feed cuts off, and skips the results of a lowered function.
        """
        return self.op in _INDIRECT or bool(self.attrs.functions)

    def consumers(self) -> Iterator[Node]:
        """The nodes that read an output. One that reads several comes several times."""
        for value in self.outputs:
            yield from value.uses

    def predecessors(self) -> list[Node]:
        return [*(value.node for value in self.inputs), *self.controls]

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"
