"""Input specs for rule tests, such as `f32[None, 2]`, and the awkward values that they stand for."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.rewrite import EXACT, FINITE


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """`f32[2, None]` has a size that is not known, `f32[()]` is a scalar, and `f32[...]` has any rank."""

    dtype: tf.DType
    shape: Any = ()
    value: Any = None

    def __getitem__(self, shape):
        return Spec(self.dtype, None if shape is ... else shape if isinstance(shape, tuple) else (shape,))

    def holding(self, value):
        """The same spec, always fed with `value`."""
        return Spec(self.dtype, self.shape, np.asarray(value, self.dtype.as_numpy_dtype))

    @classmethod
    def of(cls, given):
        if isinstance(given, Spec):
            return given
        tensor = tf.constant(given)
        return cls(tensor.dtype, tuple(tensor.shape)).holding(tensor.numpy())

    def sample(self, draw, random, unknown_size=3):
        if self.value is not None:
            return self.value
        shape = [unknown_size if size is None else size for size in ((None, 2) if self.shape is None else self.shape)]
        if self.dtype in (tf.bool, tf.string):
            return random.choice([False, True] if self.dtype is tf.bool else [b"", b"a", b"bc"], shape)
        values = np.empty(shape, self.dtype.as_numpy_dtype)
        if self.dtype.is_complex:
            values.real, values.imag = (draw(self.dtype.real_dtype, shape, random) for _ in range(2))
        else:
            values[...] = draw(self.dtype, shape, random)
        return values


f16, bf16, f32, f64, c64, c128 = map(Spec, [tf.half, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128])
i8, i16, i32, i64, u8, u32 = map(Spec, [tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint32])
boolean, string = Spec(tf.bool), Spec(tf.string)


def ordinary(dtype, shape, random):
    return random.integers(max(dtype.min, -9), 10, shape) if dtype.is_integer else random.normal(size=shape)


def ties(dtype, shape, random):
    return random.integers(max(dtype.min, -1), 2, shape)


def special(dtype, shape, random):
    if dtype.is_integer:
        return random.choice(np.array([dtype.min, dtype.max, 0, 1], dtype.as_numpy_dtype), shape)
    return random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, -0.0, 1.0, -2.0], shape)


def sprinkled(dtype, shape, random):
    """Few enough special values that some results of a reduction or a product escape them."""
    values = np.array(ordinary(dtype, shape, random), dtype.as_numpy_dtype)
    if values.size:
        values.flat[random.integers(values.size)] = special(dtype, (), random)
    return values


def extreme(dtype, shape, random):
    if dtype.is_integer:
        return special(dtype, shape, random)
    return random.choice([float(dtype.max), float(dtype.min), 4 / float(dtype.max), -0.0, 1.0], shape)


def samples(specs, numerics):
    """Lists of arguments: ordinary ones, then ties, then all else that `numerics` promises to handle."""
    random = np.random.default_rng(0)
    draws = [ordinary, ties]
    if numerics is not FINITE:
        draws += [sprinkled, special, special, special]
    if numerics is EXACT:
        draws += [extreme, extreme]
    rounds = [[spec.sample(draw, random) for spec in specs] for draw in draws]
    if any(spec.value is None and (spec.shape is None or None in spec.shape) for spec in specs):
        for sizes in ((0, 0), (1, 1), (1, 3), (3, 1)):
            rounds.append([spec.sample(ordinary, random, sizes[index % 2]) for index, spec in enumerate(specs)])
    return rounds
