"""Symbolic shapes. Every unknown size is a symbol, so `==` on sizes and shapes means provably equal."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias, TypeGuard


class Symbol(NamedTuple):
    """A size known only at run time: `factor` times the product of some unknowns, each zero or more."""

    factor: int
    unknowns: tuple[int, ...]


Dim: TypeAlias = int | Symbol
Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = Dims | None  # None: even the rank is unknown.

_unknowns = itertools.count()


class StaticShape(NamedTuple):
    """A shape as an attribute holds it: -1 for an unknown size, None for an unknown rank."""

    dims: tuple[int, ...] | None

    @classmethod
    def of(cls, shape: Shape) -> StaticShape:
        return cls(None if shape is None else tuple([d if isinstance(d, int) else -1 for d in shape]))

    def symbolic(self) -> Shape:
        """This shape with a new symbol for each unknown size."""
        if self.dims is None or -1 not in self.dims:
            return self.dims
        return tuple([d if d >= 0 else unknown() for d in self.dims])


def unknown() -> Symbol:
    """A size that equals no other."""
    return Symbol(1, (next(_unknowns),))


@functools.lru_cache(maxsize=4096)
def derived(*recipe: Hashable) -> Symbol:
    """The size that some formula makes of other sizes. The same recipe gives the same symbol."""
    return unknown()


def is_static(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and Symbol not in map(type, shape)


def product(dims: Iterable[Dim]) -> Dim:
    factor, unknowns = 1, ()  # type: int, tuple[int, ...]
    for dim in dims:
        if isinstance(dim, int):
            factor *= dim
        else:
            factor *= dim.factor
            unknowns += dim.unknowns
    return Symbol(factor, tuple(sorted(unknowns))) if unknowns and factor else factor


def quotient(whole: Dim, part: Dim) -> Dim | None:
    """`whole / part` where it divides evenly. It holds only while `part` is not zero."""
    top, bottom = (d if isinstance(d, Symbol) else Symbol(d, ()) for d in (whole, part))
    if not bottom.factor or top.factor % bottom.factor:
        return None
    left = list(top.unknowns)
    for cancelled in bottom.unknowns:
        if cancelled not in left:
            return None
        left.remove(cancelled)
    factor = top.factor // bottom.factor
    return Symbol(factor, tuple(left)) if left else factor


def size_of(shape: Shape) -> int | None:
    """The number of elements, if it is known."""
    return math.prod(shape) if is_static(shape) else None


def least_size(shape: Shape) -> int:
    """The number of elements if each unknown is one. Costs are weighed by it."""
    return 1 if shape is None else math.prod([d if isinstance(d, int) else d.factor for d in shape])


def broadcast(a: Shape, b: Shape) -> Shape:
    """The shape of an element-wise result, given that the op succeeds."""
    if a == b or b == ():
        return a
    if a is None or b is None:
        return None
    if len(a) < len(b):
        a, b = b, a
    extra = len(a) - len(b)
    return a[:extra] + tuple(map(_broadcast_dim, a[extra:], b))


def _broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"sizes {a} and {b} do not broadcast")
    return a if isinstance(a, int) else b if isinstance(b, int) else derived("broadcast", *sorted((a, b)))


def fits_into(small: Shape, large: Shape) -> bool:
    """Whether broadcasting `small` against `large` surely succeeds and gives `large`."""
    if small == ():
        return True
    if small is None or large is None or len(small) > len(large):
        return False
    return all(s == 1 or s == d for s, d in zip(reversed(small), reversed(large)))


def refine(old: Shape, new: Shape) -> Shape:
    """Combine two descriptions of one tensor."""
    if old is None or new is None or old == new or len(old) != len(new):
        return new if old is None else old
    return tuple(map(better_dim, old, new))


def better_dim(a: Dim, b: Dim) -> Dim:
    """Of two equal sizes, a number, or else the older symbol, which more tensors share."""
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return b if b.unknowns[-1] < a.unknowns[-1] else a


def contradict(a: Shape, b: Shape) -> bool:
    """Whether no tensor can have both shapes."""
    if a is None or b is None or a == b:
        return False
    return len(a) != len(b) or any(x != y and type(x) is type(y) is int for x, y in zip(a, b))


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of some sizes. It is another symbol unless all are multiples of one."""
    terms = [d if isinstance(d, Symbol) else Symbol(d, ()) for d in dims if d != 0]
    if len({term.unknowns for term in terms}) > 1:
        return derived("sum", *sorted(terms))
    factor = sum(term.factor for term in terms)
    return Symbol(factor, terms[0].unknowns) if terms and terms[0].unknowns else factor


def union(a: Shape, b: Shape) -> Shape:
    """What is known of a tensor that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple([x if x == y else unknown() for x, y in zip(a, b)])
