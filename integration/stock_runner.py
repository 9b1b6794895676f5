"""Runs corpus models in a process that cannot import this package: `python stock_runner.py CORPUS NAME=PATH...`."""

import sys

import numpy as np

sys.modules["tf_grappler_py"] = None  # Importing it now raises.
sys.path.insert(0, sys.argv[1])

import load  # noqa: E402


def same(expected, actual):
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    largest = np.max(np.abs(expected[np.isfinite(expected)]), initial=0)
    return np.allclose(expected, actual, rtol=0, atol=2e-4 * largest, equal_nan=True)


entries = {entry["name"]: entry for entry in load.entries()}
originals, failures = {}, 0
for name, _, path in (argument.partition("=") for argument in sys.argv[2:]):
    expected = originals[name] = originals.get(name) or load.run(entries[name])
    actual = load.run(entries[name], path)
    agrees = expected.keys() == actual.keys() and all(same(expected[key], actual[key]) for key in expected)
    print("same     " if agrees else "DIFFERENT", path, flush=True)
    failures += not agrees
sys.exit(bool(failures))
