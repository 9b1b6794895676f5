"""Runs of scaling and shifting by constants, which collapse unless those constants overflow or cancel."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_grappler_py.analysis.failures import may_raise
from tf_grappler_py.ir import Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.rewrite import ROUNDING, Builder, HoldBack, Replacement, rule
from tf_grappler_py.rules.algebra.operands import TRUE_DIVISIONS, both_orders, is_real, is_smaller, may_round

_SHIFTS = family.ADDS | {"Sub", "BiasAdd"}
_MAX_ELEMENTS = 1 << 16
_MODERATE = 2.0**20  # Factors up to this, and down to its inverse, move only results at the very ends of the range.
_MAX_RATIO, _MAX_RATIO_OF_ONE_ELEMENT = 2.0**6, 2.0**14


class Scale(NamedTuple):
    """`x * factor`."""

    x: Value
    factor: np.ndarray


class Shift(NamedTuple):
    """`sign * x + offset`."""

    x: Value
    sign: int
    offset: np.ndarray


@rule(*TRUE_DIVISIONS, numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def divide_by_constant(node: Node, b: Builder) -> Replacement:
    """`x / c` is `x * (1 / c)` for a moderate float `c`, unless a step such as `floor` follows and `1 / c` rounds."""
    x, divisor = node.inputs
    if divisor.const is None or not x.dtype.is_floating:
        return None
    numbers = _numbers(divisor)
    if not numbers.all() or not _is_moderate(numbers, x.dtype):
        return None
    if (np.abs(np.frexp(numbers)[0]) == 0.5).all() or _may_regroup(node, b):
        return b.op("Mul", x, b.const(1 / numbers, x.dtype))


@rule("Mul", numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def merge_scales(node: Node, b: Builder) -> Replacement:
    """`(x * a) * c` is `x * (a * c)` for moderate constants."""
    if (outer := _scale(node)) and (inner := _private_scale(outer.x)) and _may_regroup(node, b):
        return _scaled(inner.x, _times(inner.factor, outer.factor, node), b)


@rule(*_SHIFTS, numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def merge_shifts(node: Node, b: Builder) -> Replacement:
    """`(x + a) + c` is `x + (a + c)`, also with `-` and `BiasAdd`, unless `a` swamps `c` or cancels it."""
    if (outer := _shift(node)) and (inner := _private_shift(outer.x)) and _may_regroup(node, b):
        first = _signed(inner.offset, outer.sign)
        offset = _plus(first, outer.offset, node, b) if outer.offset.any() else _combined(np.add, first, outer.offset)
        return _shifted(Shift(inner.x, inner.sign * outer.sign, offset), b, node, outer.x.node)


@rule(*_SHIFTS, numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def merge_shifts_around_scale(node: Node, b: Builder) -> Replacement:
    """`(x + a) * s + c` is `x * s + (a * s + c)`, unless `a * s` swamps `c` or cancels it."""
    if not ((outer := _shift(node)) and (scale := _private_scale(outer.x)) and (inner := _private_shift(scale.x))):
        return None
    if _may_regroup(node, b):
        factor = _signed(scale.factor, outer.sign)
        offset = _plus(_times(inner.offset, factor, node), outer.offset, node, b)
        return _shifted(Shift(_scaled(inner.x, _signed(factor, inner.sign), b), 1, offset), b, node)


@rule("Mul", numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def merge_scales_around_shift(node: Node, b: Builder) -> Replacement:
    """`(x * a + s) * c` is `x * (a * c) + s * c`, unless `s` is so large that the sum may be a fine cancellation."""
    if not ((outer := _scale(node)) and (shift := _private_shift(outer.x)) and (inner := _private_scale(shift.x))):
        return None
    if _may_regroup(node, b):
        offset = _times(shift.offset, outer.factor, node)
        if (
            b.fast_math
            or inner.x.dtype.is_integer
            or max(np.abs(shift.offset).max(), np.abs(offset).max()) <= _MAX_RATIO
        ):
            scaled = _scaled(inner.x, _times(_signed(inner.factor, shift.sign), outer.factor, node), b)
            return _shifted(Shift(scaled, 1, offset), b, outer.x.node)


@rule("Mul", numerics=ROUNDING, keeps_gradients=True)
def move_scale_into_factor(node: Node, b: Builder) -> Replacement:
    """In `(x * y) * c` and `(x * c) * y`, a scalar `c` joins a constant of `y`, or scales `y` if that is smaller.

    Without `fast_math`, `y` must not grow by it, as it could overflow where the product does not.
    """
    for x, y, factor in _products_with_a_scale(node):
        own = _private_scale(y)
        if factor.size != 1 or not (own or is_smaller(y, x)) or y.const is not None:
            continue
        y, total = own or Scale(y, np.ones((), factor.dtype))
        total = _times(total, factor, node)
        shrinks = (np.abs(factor) <= 1).all() or (np.abs(total) <= 1).all()
        if (shrinks or b.fast_math or x.dtype.is_integer) and _may_regroup(node, b):
            return b.op("Mul", x, _scaled(y, total, b))


def _products_with_a_scale(node: Node) -> list[tuple[Value, Value, np.ndarray]]:
    if outer := _scale(node):
        is_product = outer.x.op == "Mul" and outer.x.is_private and not _scale(outer.x.node)
        return [(x, y, outer.factor) for x, y in both_orders(outer.x.node)] if is_product else []
    return [(own.x, y, own.factor) for x, y in both_orders(node) if x is not y and (own := _private_scale(x))]


@rule("AddN", numerics=ROUNDING, stage="constfold", keeps_gradients=True)
def merge_constant_terms(node: Node, b: Builder) -> Replacement:
    """Two constants of an `AddN` become one. Floats must be neighbours that neither swamp nor cancel each other."""
    terms, dtype = list(node.inputs), node.output.dtype
    places = [index for index, term in enumerate(terms) if term.const is not None]
    if len(places) < 2 or not is_real(node.output) or may_raise(node) or not _may_regroup(node, b):
        return None
    for first, second in itertools.pairwise(places):
        if second == first + 1 or b.fast_math or dtype.is_integer:
            terms[first] = b.const(_plus(_numbers(terms[first]), _numbers(terms.pop(second)), node, b), dtype)
            return b.op("AddN", *terms)


def _scale(node: Node) -> Scale | None:
    left, right = node.inputs
    x, factor = (right, left) if right.const is None else (left, right)
    if factor.const is not None and factor.const.size <= _MAX_ELEMENTS and is_real(x):
        return Scale(x, _numbers(factor))


def _shift(node: Node) -> Shift | None:
    left, right = node.inputs
    x, offset = (right, left) if right.const is None else (left, right)
    if offset.const is None or not is_real(x):
        return None
    if node.op == "BiasAdd" and (x is right or node.attrs["data_format"] != "NHWC" or may_raise(node)):
        return None
    if node.op != "Sub":
        return Shift(x, 1, _numbers(offset))
    return Shift(x, 1, _signed(_numbers(offset), -1)) if x is left else Shift(x, -1, _numbers(offset))


def _private_scale(value: Value) -> Scale | None:
    return _scale(value.node) if value.op == "Mul" and value.is_private else None


def _private_shift(value: Value) -> Shift | None:
    return _shift(value.node) if value.op in _SHIFTS and value.is_private else None


def _scaled(x: Value, factor: np.ndarray, b: Builder) -> Value:
    return b.op("Mul", x, b.const(factor, x.dtype))


def _shifted(shift: Shift, b: Builder, *originals: Node) -> Value:
    """It stays a `BiasAdd` if it was one, as that can fuse with the op before it."""
    x, offset = shift.x, b.const(shift.offset, shift.x.dtype)
    if shift.sign < 0:
        return b.op("Sub", offset, x)
    is_bias = any(node.op == "BiasAdd" for node in originals) and (x.rank or 0) > 1
    return b.op("BiasAdd" if is_bias and x.shape and offset.shape == x.shape[-1:] else "AddV2", x, offset)


def _may_regroup(node: Node, b: Builder) -> bool:
    """One rounding of a 16-bit float is too coarse to come and go unasked."""
    dtype = node.output.dtype
    return b.fast_math or dtype.is_integer or (dtype.size > 2 and may_round(node, b))


def _numbers(constant: Value) -> np.ndarray:
    """Floats are widened, so that their results can be checked. Integers keep their type, and wrap."""
    if constant.const is None or not 0 < constant.const.size <= _MAX_ELEMENTS:
        raise HoldBack
    return constant.const.array.astype(np.float64) if constant.dtype.is_floating else constant.const.array


def _signed(numbers: np.ndarray, sign: int) -> np.ndarray:
    return numbers if sign > 0 else np.asarray(np.negative(numbers))


def _is_moderate(numbers: np.ndarray, dtype: tf.DType) -> bool:
    limit = 2.0**7 if dtype is tf.float16 else _MODERATE
    sizes = np.abs(numbers[numbers != 0])
    return bool(((sizes <= limit) & (sizes >= 1 / limit)).all())


def _times(a: np.ndarray, c: np.ndarray, node: Node) -> np.ndarray:
    dtype = node.output.dtype
    if dtype.is_floating and not (_is_moderate(a, dtype) and _is_moderate(c, dtype)):
        raise HoldBack
    return _combined(np.multiply, a, c)


def _plus(first: np.ndarray, second: np.ndarray, node: Node, b: Builder) -> np.ndarray:
    """In `(1 - p) + 1e-12` the second constant would vanish, and `(x + 2 ** 23) - 2 ** 23` rounds on purpose."""
    total = _combined(np.add, first, second)
    if node.output.dtype.is_integer:
        return total
    if not (np.abs(total) < float(node.output.dtype.max) ** 0.5).all():
        raise HoldBack
    if not b.fast_math and (_swamps(first, total) or _swamps(first, second)):
        raise HoldBack
    return total


def _swamps(large: np.ndarray, small: np.ndarray) -> bool:
    large, small = np.abs(large), np.abs(small)
    return bool(large.max() > _MAX_RATIO * small.max() or (large > _MAX_RATIO_OF_ONE_ELEMENT * small).any())


def _combined(ufunc: np.ufunc, a: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Two constants that broadcast into a larger one are cheaper apart."""
    if any(p != q and 1 not in (p, q) for p, q in zip(a.shape[::-1], c.shape[::-1])):
        raise HoldBack
    if np.broadcast(a, c).size > max(a.size, c.size):
        raise HoldBack
    with np.errstate(all="ignore"):
        return np.asarray(ufunc(a, c))
