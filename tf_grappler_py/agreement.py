"""Whether two runs gave the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

TOLERANCE = 2e-4
TOLERANCE_16_BIT = 5e-2

# Given an output's name, its expected and actual values and the tolerance: whether they differ only at ties.
# None means that a tie comes before the output, so that it may be either.
TieCheck: TypeAlias = Callable[[str, np.ndarray, np.ndarray, float], bool | None]


def tolerance_for(precision: str) -> float:
    return TOLERANCE if precision == "float32" else TOLERANCE_16_BIT


class Verdict(str, Enum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Difference:
    """How one output differs. `absolute` is its largest error, and `relative` is that over its largest value."""

    name: str
    verdict: Verdict
    absolute: float | None = None
    relative: float | None = None
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.verdict.value}" + (f": {self.reason}" if self.reason else "")

    def to_dict(self) -> dict[str, Any]:
        figures = {"absolute": self.absolute, "relative": self.relative}
        finite = {key: x if x is not None and np.isfinite(x) else None for key, x in figures.items()}  # For JSON.
        return {"name": self.name, "verdict": self.verdict.value, **finite, "reason": self.reason}


@dataclass(frozen=True)
class Agreement:
    outputs: tuple[Difference, ...]

    @property
    def agrees(self) -> bool:
        return not self.differing

    @property
    def differing(self) -> list[Difference]:
        return [output for output in self.outputs if output.verdict is Verdict.DIFFERS]

    @property
    def unchecked(self) -> list[Difference]:
        return [output for output in self.outputs if output.verdict is Verdict.UNCHECKED]

    @property
    def largest(self) -> float:
        """The largest relative difference of any float output."""
        return max((output.relative for output in self.outputs if output.relative is not None), default=0.0)

    def __bool__(self) -> bool:
        return self.agrees

    def __str__(self) -> str:
        if not self.agrees:
            return "; ".join(map(str, self.differing))
        return "; ".join([f"agrees within {self.largest:.1e}", *map(str, self.unchecked)])


def agreement(
    expected: Any,
    actual: Any,
    tolerance: float = TOLERANCE,
    unchecked: Container[str] = (),
    ties: TieCheck | None = None,
) -> Agreement:
    """Compare nested tensors or arrays, output by output. Outputs are named as `named_outputs` names them.

    Those in `unchecked` depend on unseeded draws. `ties` is asked only about an output that would differ.
    """
    wanted, given = named_outputs(expected), named_outputs(actual)
    if wanted.keys() != given.keys() or not _same_structure(expected, actual):
        reason = f"the structure is {_outline(actual)}, not {_outline(expected)}"
        return Agreement((Difference("the result", Verdict.DIFFERS, reason=reason),))
    return Agreement(
        tuple(_compare(name, wanted[name], given[name], tolerance, name in unchecked, ties) for name in wanted)
    )


def named_outputs(outputs: Any) -> dict[str, Any]:
    """The leaves by their paths, such as `logits` or `1/values`, in the order of `tf.nest.flatten`."""
    named: dict[str, Any] = {}
    for path, leaf in _leaves(outputs, ()):
        name = "/".join(map(str, path)) or "output"
        while name in named:  # The key "a/b" beside the path a, b.
            name += "'"
        named[name] = leaf
    return named


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    children: Any
    if isinstance(value, Mapping):
        children = ((key, value[key]) for key in sorted(value))
    elif isinstance(value, tf.SparseTensor):
        children = ((part, getattr(value, part)) for part in ("indices", "values", "dense_shape"))
    elif isinstance(value, tf.RaggedTensor | tf.compat.v1.ragged.RaggedTensorValue):
        children = ((part, getattr(value, part)) for part in ("values", "row_splits"))
    elif isinstance(value, list | tuple):
        children = zip(getattr(value, "_fields", range(len(value))), value)
    elif (parts := tf.nest.flatten(value, expand_composites=not isinstance(value, tf.Variable))) and (
        parts[0] is not value
    ):
        children = enumerate(parts)
    else:
        yield path, value
        return
    for key, child in children:
        yield from _leaves(child, (*path, key))


def _same_structure(expected: Any, actual: Any) -> bool:
    try:
        tf.nest.assert_same_structure(expected, actual)
    except (TypeError, ValueError):
        return False
    return True


def _outline(outputs: Any) -> str:
    return f"a {type(outputs).__name__} of ({', '.join(named_outputs(outputs))})"


def _compare(name: str, expected: Any, actual: Any, tolerance: float, drawn: bool, ties: TieCheck | None) -> Difference:
    if _is_opaque(expected) and _is_opaque(actual) and expected.dtype == actual.dtype:
        return Difference(name, Verdict.UNCHECKED, reason=f"a {expected.dtype.name} cannot be compared")
    if _is_opaque(expected) or _is_opaque(actual):
        return Difference(name, Verdict.DIFFERS, reason="its dtype has changed")
    expected, actual = _array(expected), _array(actual)
    if expected.dtype != actual.dtype:
        return Difference(name, Verdict.DIFFERS, reason=f"its dtype is {actual.dtype}, not {expected.dtype}")
    if expected.shape != actual.shape:
        return Difference(name, Verdict.DIFFERS, reason=f"its shape is {actual.shape}, not {expected.shape}")
    if drawn:
        return Difference(name, Verdict.UNCHECKED, reason="it depends on unseeded random draws")
    if _is_float(expected.dtype):
        return _compare_floats(name, expected, actual, tolerance)
    wrong = np.count_nonzero(expected != actual)
    if not wrong:
        return Difference(name, Verdict.AGREES)
    counted = f"{wrong} of {expected.size} elements"
    is_tied = ties(name, expected, actual, tolerance) if ties else False
    if is_tied is None:
        return Difference(name, Verdict.UNCHECKED, reason=f"{counted} differ, after a choice between floats that tie")
    if is_tied:
        return Difference(name, Verdict.AGREES, reason=f"{counted} differ, each where floats tie")
    return Difference(name, Verdict.DIFFERS, reason=f"{counted} are not equal")


def _is_opaque(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype in (tf.variant, tf.resource)


def _array(value: Any) -> np.ndarray:
    value = value.numpy() if hasattr(value, "numpy") else value
    array = np.asarray(value, dtype=object if isinstance(value, bytes | str) else None)
    return array.astype(object) if array.dtype.kind in "SU" else array


def _is_float(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name  # NumPy does not know bfloat16 as a float.


def _compare_floats(name: str, expected: np.ndarray, actual: np.ndarray, tolerance: float) -> Difference:
    wanted, given = _real_parts(expected), _real_parts(actual)
    finite = np.isfinite(wanted) & np.isfinite(given)
    misplaced = np.count_nonzero(~(finite | (wanted == given) | (np.isnan(wanted) & np.isnan(given))))
    with np.errstate(over="ignore"):
        absolute = float(np.max(np.abs(wanted[finite] - given[finite]), initial=0))
    largest = float(np.max(np.abs(wanted[finite]), initial=0))
    relative = absolute / largest if largest else np.inf if absolute else 0.0
    if misplaced:
        reason = f"NaN or an infinity is out of place in {misplaced} of {wanted.size} elements"
    elif relative > tolerance:
        reason = f"it is off by {absolute:.3g} where its largest value is {largest:.3g} (tolerance {tolerance:g})"
    else:
        return Difference(name, Verdict.AGREES, absolute, relative)
    return Difference(name, Verdict.DIFFERS, absolute, relative, reason)


def _real_parts(array: np.ndarray) -> np.ndarray:
    parts = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
    return parts.astype(np.float64).ravel()
