"""Recognizes activations that take several ops by what they compute."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_grappler_py.analysis.probing import FORMULAS, agree, erf, formula_of, number_in
from tf_grappler_py.ir import Node, Value

_MAX_NODES = 12
_POSITIVE = np.concatenate([np.linspace(0.01, 8, 48), np.logspace(1, 38, 16), [1e-4, np.inf]])
_SAMPLES = np.concatenate([-_POSITIVE, [0, np.nan], _POSITIVE])
# By the names that fused kernels give them.
_KNOWN: dict[str, Callable[[Any], Any]] = {
    "_MklSwish": lambda x: x * FORMULAS["Sigmoid"](x),
    "GeluExact": lambda x: 0.5 * x * (1 + erf(x / np.sqrt(2))),
    "GeluApproximate": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "_FusedHardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
with np.errstate(all="ignore"):
    _EXPECTED = {name: function(_SAMPLES) for name, function in _KNOWN.items()}
_CURVES = frozenset({"Erf", "Erfc", "Exp", "Minimum", "Relu6", "Sigmoid", "Tanh", "_UnaryOpsComposition"})


class Activation(NamedTuple):
    name: str
    x: Value
    nodes: list[Node]  # Nothing else reads any but the last.


def activation_ending_at(root: Node) -> Activation | None:
    """Swish, hard swish or GELU of one tensor."""
    nodes: list[Node] = []
    frontier = {root.output}
    while len(nodes) < _MAX_NODES:
        value = max(frontier, key=lambda each: (each.node.position, each.node.serial))
        node = value.node
        if formula_of(node) is None or value.shape != root.output.shape:
            return None
        if nodes and (node.pinned or any(user not in nodes for user in value.uses)):
            return None
        nodes.insert(0, node)
        frontier.remove(value)
        frontier.update(each for each in node.inputs if each.shape != () or number_in(each) is None)
        if not 0 < len(frontier) <= 3:
            return None
        if len(frontier) == 1 and len(nodes) > 1 and any(each.op in _CURVES for each in nodes):
            (x,) = frontier
            if name := _name_of(x, nodes):
                return Activation(name, x, nodes)


def _name_of(x: Value, nodes: list[Node]) -> str | None:
    samples: dict[Value, Any] = {x: _SAMPLES}
    with np.errstate(all="ignore"):
        for node in nodes:
            formula = formula_of(node)
            assert formula is not None
            samples[node.output] = formula(*(samples[v] if v in samples else number_in(v) for v in node.inputs))
    found = samples[nodes[-1].output]
    return next((name for name, wanted in _EXPECTED.items() if agree(found, wanted, slack=3e-7)), None)
