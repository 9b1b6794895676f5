"""The ops that serve one value alone, and so can all be rebuilt to give it in another form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Dims, Node, Value

Form = TypeVar("Form", bound=Hashable)

_MAX_NODES = 200
_TYPICAL_SIZE = 8  # What a size that is not known counts as, when work is weighed.


def typical_size(shape: Dims | None) -> int:
    count = 1
    for size in shape or ():
        count *= size if isinstance(size, int) else size.factor * _TYPICAL_SIZE ** len(size.unknowns)
    return count


class Region(Generic[Form]):
    """Grows upstream from `top`, which is wanted in `form`.

    `needs(node, form)` gives the form that each input must then have, with None for one that stays as it is,
    or None if the op cannot be rebuilt. A node joins once all its consumers have, and agree on its form.
    """

    def __init__(self, top: Value, form: Form, needs: Callable[[Node, Form], Sequence[Form | None] | None]) -> None:
        self.top, self.form = top, form
        self.nodes: dict[Node, tuple[Form, Sequence[Form | None]]] = {}  # Each before its inputs.
        self._forms: dict[Value, dict[Form | None, None]] = {top: {form: None}}
        self._readers: dict[Value, int] = {top: len(top.uses)}
        ready = [top]
        while ready and len(self.nodes) < _MAX_NODES:
            node = (value := ready.pop()).node
            own, *others = self._forms[value]
            if others or own is None or not _can_join(value, top.node.device):
                continue
            if (forms := needs(node, own)) is None or may_raise(node):
                continue
            self.nodes[node] = own, forms
            for operand, wanted in zip(node.inputs, forms):
                self._forms.setdefault(operand, {})[wanted] = None
            for operand in dict.fromkeys(node.inputs):
                self._readers[operand] = self._readers.get(operand, 0) + 1
                if self._readers[operand] == len(operand.uses):
                    ready.append(operand)

    @property
    def border(self) -> list[tuple[Value, Form]]:
        """The values from outside that have to be converted, and to what."""
        outside = [(value, forms) for value, forms in self._forms.items() if value.node not in self.nodes]
        return [(value, form) for value, forms in outside for form in forms if form is not None]

    def frees(self, value: Value) -> bool:
        """Whether nothing else reads a value of the border."""
        return self._readers[value] == len(value.uses) and not value.node.pinned and None not in self._forms[value]

    def rebuild(
        self, convert: Callable[[Value, Form], Value], remake: Callable[[Node, Form, list[Value]], Value]
    ) -> Value:
        """`top` in its new form."""
        made: dict[tuple[Value, Form | None], Value] = {pair: convert(*pair) for pair in self.border}
        for node, (form, forms) in reversed(self.nodes.items()):
            made[node.output, form] = remake(node, form, [made.get(pair, pair[0]) for pair in zip(node.inputs, forms)])
        return made[self.top, self.form]


def _can_join(value: Value, device: str) -> bool:
    node = value.node
    if node.pinned or node.sealed or node.followers or node.device != device or not node.attrs.pure:
        return False
    return len(node.outputs) == 1 and bool(node.inputs) and value.shape is not None
