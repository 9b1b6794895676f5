"""Looks at the values inside a model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_grappler_py.errors import RejectedInputsError
from tf_grappler_py.graph_defs import optimize_graph_def
from tf_grappler_py.ir import Value
from tf_grappler_py.ir.decode import find_value
from tf_grappler_py.models.inputs import Arrays
from tf_grappler_py.models.running import LoadedModel
from tf_grappler_py.models.signatures import Signature, decode
from tf_grappler_py.ties import INLINING, Probe


def traced_back(
    meta_graph: Any, load: Callable[[Any], LoadedModel], signature: Signature, inputs: Arrays, key: str, calls: int = 1
) -> tuple[Value, Probe]:
    """One output with the model's functions inlined, and a probe for the last of some calls of that graph."""
    inlined = copy.deepcopy(meta_graph)
    inlined.graph_def.CopyFrom(optimize_graph_def(inlined.graph_def, config=INLINING).graph_def)
    feeds = {signature.inputs[name].name: value for name, value in inputs.items()}

    def probe(values: Sequence[Value]) -> Sequence[np.ndarray] | None:
        fetches = [*signature.fetches, *(value.name for value in values)]
        with load(inlined) as model:
            try:
                return [model.run(fetches, feeds) for _ in range(calls)][-1][-len(values) :]
            except RejectedInputsError:  # A value inside a loop or a branch cannot be fetched.
                return None

    return find_value(decode(inlined)[0], signature.outputs[key].name), probe
