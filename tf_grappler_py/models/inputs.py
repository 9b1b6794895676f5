"""Values to feed a signature: the user's, or generated ones."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_grappler_py.errors import OptionError, suggestion
from tf_grappler_py.models.signatures import Port, Signature

Arrays = dict[str, np.ndarray]
MAX_INPUT_BYTES = 1 << 31
_MAX_GENERATED_ELEMENTS = 1 << 26
# For unknown sizes: the first one, the others, and the rank. Which suits a model shows only when it runs.
_SIZES = ((2, 2, 1), (2, 32, 0), (1, 224, 2))


def read_inputs(given: Mapping[str, Any] | str | os.PathLike[str] | None) -> Arrays:
    """From a mapping, or from an .npz file, which is never unpickled."""
    if given is None or isinstance(given, Mapping):
        return {key: np.asarray(value) for key, value in (given or {}).items()}
    try:
        with zipfile.ZipFile(given) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_INPUT_BYTES:
                raise ValueError(f"it holds more than the limit of {MAX_INPUT_BYTES:,} bytes")
        with np.load(given, allow_pickle=False) as stored:
            return {key: np.asarray(stored[key]) for key in stored.files}
    except zipfile.BadZipFile:
        raise OptionError(f"{given} is not an .npz file: write it with numpy.savez(FILE, NAME=array)") from None
    except (OSError, ValueError, EOFError, MemoryError) as error:
        cause = "it holds pickled objects: store strings as dtype 'S' or 'U'" if "pickle" in str(error) else error
        raise OptionError(f"cannot read the inputs in {given}: {cause}") from None


def names_of(key: str, port: Port) -> list[str]:
    """What a user may call an input."""
    return [key, port.name, port.name.removesuffix(":0")]


def check_names(names: Sequence[str], signatures: Sequence[Signature]) -> None:
    known = {name for each in signatures for key, port in each.inputs.items() for name in names_of(key, port)}
    for name in names:
        if name not in known:
            raise OptionError(f"the model has no input named {name!r}.{suggestion(name, known)}")


def fits(shape: Sequence[int], declared: Sequence[int] | None) -> bool:
    return declared is None or (len(shape) == len(declared) and all(d in (-1, s) for s, d in zip(shape, declared)))


def assign_inputs(given: Arrays, signatures: Sequence[Signature]) -> list[Arrays]:
    """For each signature, the given values that suit it, by key. One that suits none is an error."""
    check_names(list(given), signatures)
    assigned: list[Arrays] = [{} for _ in signatures]
    for name, array in given.items():
        takers = [
            (values, key, port)
            for values, each in zip(assigned, signatures)
            for key, port in each.inputs.items()
            if name in names_of(key, port)
        ]
        suited = [(values, key, port) for values, key, port in takers if not _misfit(array, port)]
        if not suited:
            raise OptionError(f"input {name!r} {_misfit(array, takers[0][2])}")
        for values, key, port in suited:
            values[key] = array.astype(port.dtype.as_numpy_dtype) if port.dtype else array
    return assigned


def _misfit(array: np.ndarray, port: Port) -> str | None:
    if not fits(array.shape, port.shape):
        return f"has shape {list(array.shape)}, and the model takes {list(port.shape or ())}"
    if port.dtype is None:
        return None
    kinds = "SUO" if port.dtype is tf.string else "biu" if port.dtype.is_integer else "biufV"
    if array.dtype.kind not in kinds + "c" * port.dtype.is_complex:
        return f"has dtype {array.dtype}, and the model takes {port.dtype.name}"


def candidate_inputs(signature: Signature, given: Arrays | None = None, seed: int = 0) -> list[Arrays]:
    """Sets of values to try in turn: `given`, with generated ones for the other inputs. There may be none."""
    given = given or {}
    missing = {key: port for key, port in signature.inputs.items() if key not in given and not port.has_default}
    if not missing:
        return [given]
    if any(port.dtype in (None, tf.resource, tf.variant) for port in missing.values()):
        return []
    candidates = {}
    for sizes in _SIZES:
        shapes = tuple(_shape(port, *sizes) for port in missing.values())
        if sum(np.prod(shape, dtype=float) for shape in shapes) <= _MAX_GENERATED_ELEMENTS:
            random = np.random.default_rng(seed)
            candidates[shapes] = {
                key: _generate(missing[key], shape, seed, random) for key, shape in zip(missing, shapes)
            }
    return [values | given for values in candidates.values()]


def _shape(port: Port, first: int, other: int, rank: int) -> tuple[int, ...]:
    declared = port.shape if port.shape is not None else () if port.dtype is tf.bool else (-1,) * rank
    if port.part == "row_splits":
        return (first + 1 if declared[0] < 0 else declared[0],)
    if port.part in ("indices", "dense_shape"):
        other = 2
    leading = other if port.part == "dense_shape" else first
    return tuple(size if size >= 0 else other if axis else leading for axis, size in enumerate(declared))


def _generate(port: Port, shape: tuple[int, ...], seed: int, random: np.random.Generator) -> np.ndarray:
    """A sparse or ragged tensor gets one element in each row."""
    assert port.dtype is not None
    values: Any
    if port.dtype is tf.string:
        return np.full(shape, b"", object)  # Also a valid tf.Example.
    if port.part == "indices":
        values = np.zeros(shape)
        values[:, 0] = np.arange(shape[0])
    elif port.part == "dense_shape":
        values = [_SIZES[0][0], *[1] * (shape[0] - 1)]
    elif port.part == "row_splits":
        values = np.arange(shape[0])
    elif port.dtype.is_floating or port.dtype.is_complex:
        values = random.random(shape) if seed % 2 else random.standard_normal(shape)  # Some models need positives.
    elif port.dtype is tf.uint8:
        values = random.integers(0, 256, shape)
    else:  # A lone flag mostly means training, a lone integer a count, and other integers are indices.
        values = random.integers(0, 2, shape) if shape else int(port.dtype is not tf.bool)
    return np.asarray(values).astype(port.dtype.as_numpy_dtype)
