"""Whether an index or a comparison differs only where the floats that it chose between tie."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir.families import COMPARISONS, IDENTITIES, RESHAPES
from tf_grappler_py.ir.traversal import fan_in
from tf_grappler_py.options import RewriterConfig

# Runs the original graph for some of its inner values. It returns None if they cannot be had.
Probe = Callable[[Sequence[Value]], Sequence[np.ndarray] | None]

INLINING = RewriterConfig(optimizers=["function"], min_graph_nodes=-1)  # It brings choices out of their calls.
_PICKS = frozenset({"ArgMax", "ArgMin", "TopKV2"})


def differs_at_ties(
    output: Value, probe: Probe, expected: np.ndarray, actual: np.ndarray, tolerance: float
) -> bool | None:
    """None if the output is computed from choices of which some tie, so that nothing can be said."""
    source = output
    while source.op in IDENTITIES | RESHAPES or (source.op == "Cast" and not source.node.inputs[0].dtype.is_floating):
        source = source.node.inputs[0]
    is_direct = _chooses(source.node)
    choices = [source.node] if is_direct else [node for node in fan_in([source.node]) if _chooses(node)]
    operands = probe([value for node in choices for value in node.inputs]) if choices else None
    if operands is None:
        return False
    pairs = zip(choices, operands[::2], operands[1::2])
    if is_direct:
        return _only_at_ties(*next(pairs), expected.ravel(), actual.ravel(), tolerance)
    return None if any(_has_tie(*pair, tolerance) for pair in pairs) else False


def _chooses(node: Node) -> bool:
    return (node.op in _PICKS or node.op in COMPARISONS) and node.attrs["T"].is_floating


def _margin(tolerance: float, *operands: np.ndarray) -> float:
    return tolerance * max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in operands)


def _ties(first: np.ndarray, second: np.ndarray, tolerance: float) -> np.ndarray:
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    with np.errstate(invalid="ignore"):
        return np.abs(first - second) <= _margin(tolerance, first, second)


def _rows(node: Node, scores: np.ndarray, parameter: np.ndarray) -> np.ndarray:
    """The scores of each pick in a row, the best being the largest."""
    moved = np.moveaxis(np.asarray(scores, np.float64), -1 if node.op == "TopKV2" else int(parameter), -1)
    return moved.reshape(-1, moved.shape[-1]) * (-1 if node.op == "ArgMin" else 1)


def _only_at_ties(
    node: Node, first: np.ndarray, second: np.ndarray, expected: np.ndarray, actual: np.ndarray, tolerance: float
) -> bool:
    differs = expected != actual
    if node.op in COMPARISONS:
        return bool(_ties(first, second, tolerance).ravel()[differs].all())
    rows = _rows(node, first, second)
    if actual.min() < 0 or actual.max() >= rows.shape[1]:
        return False
    wanted, given = (np.take_along_axis(rows, x.astype(int).reshape(len(rows), -1), 1) for x in (expected, actual))
    return bool((np.abs(wanted - given).ravel()[differs] <= _margin(tolerance, rows)).all())


def _has_tie(node: Node, first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    if node.op in COMPARISONS:
        return bool(_ties(first, second, tolerance).any())
    rows = _rows(node, first, second)
    best = np.sort(rows)[:, -(int(second) if node.op == "TopKV2" else 1) - 1 :]
    return bool((np.diff(best) <= _margin(tolerance, rows)).any())
