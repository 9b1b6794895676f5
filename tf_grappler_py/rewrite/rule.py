"""A rule states one fact about a node. It reads the graph and builds a replacement, and never edits."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Node, Value

# For the node's first output, for each of its outputs, or for any values, such as those of its siblings.
Replacement: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value] | None
STAGES = ("constfold", "shape", "arithmetic", "remap")


class Numerics(enum.Enum):
    EXACT = "exact"  # The same values, NaN payloads aside.
    ROUNDING = "rounding"  # Floats differ by rounding only.
    FINITE = "finite"  # Holds only for finite, in-range values, so it needs `fast_math`.


EXACT, ROUNDING, FINITE = Numerics


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    ops: frozenset[str]
    propose: Callable[[Node, Any], Replacement]
    numerics: Numerics
    stage: str
    keeps_gradients: bool

    @property
    def summary(self) -> str:
        """The first paragraph of its docstring."""
        return " ".join((self.propose.__doc__ or "").split("\n\n")[0].split())


def rule(
    *ops: str, numerics: Numerics = EXACT, stage: str = "arithmetic", keeps_gradients: bool = False
) -> Callable[[Callable[[Node, Any], Replacement]], Rule]:
    """Declare a rule that is tried on the nodes of `ops`, or on every node if there are none.

    `stage` is the pass that applies it. Set `keeps_gradients` only if the replacement has the same derivatives
    of every order, also at ties: only such rules touch a graph that may be differentiated later.
    """
    if stage not in STAGES:
        raise OptionError(f"stage must be one of {', '.join(STAGES)}, not {stage!r}")
    if not isinstance(numerics, Numerics):
        raise OptionError(f"numerics must be tf_grappler_py.EXACT, ROUNDING or FINITE, not {numerics!r}")
    if not all(isinstance(op, str) for op in ops):
        raise OptionError('a rule takes the names of its ops, as in @rule("Add", "AddV2"), or none, as in @rule()')

    def declare(propose: Callable[[Node, Any], Replacement]) -> Rule:
        return Rule(propose.__name__, frozenset(ops), propose, numerics, stage, keeps_gradients)

    return declare
