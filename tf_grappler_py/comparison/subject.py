"""What `compare` needs of a function or a model."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import tensorflow as tf

from tf_grappler_py.ir import Value
from tf_grappler_py.options import Options
from tf_grappler_py.report import Report
from tf_grappler_py.ties import Probe


class Entrant(str, enum.Enum):
    NONE = "no optimizer"
    BUILTIN = "built-in Grappler"
    OURS = "tf_grappler_py"
    BOTH = "tf_grappler_py + built-in"  # A written model, as stock TensorFlow loads it.
    XLA = "XLA"


class CalledGraph(NamedTuple):
    """A GraphDef, what a call fetches from it, and what it feeds."""

    graph_def: Any
    fetches: Sequence[str]
    feeds: Mapping[str, tf.TensorSpec]


@dataclass
class Runner:
    """One entrant, on state of its own that starts as the subject's."""

    call: Callable[[], Any]  # Returns the outputs, when they have been computed.
    graph: Callable[[], CalledGraph]  # What it hands to TensorFlow.
    report: Callable[[], Report | None] = lambda: None
    variables: Callable[[], dict[str, Any]] = field(default=dict)  # The values of those that calls write.
    check: Callable[[], None] = lambda: None  # Raises if it does not run as it is named.
    close: Callable[[], None] = lambda: None

    @classmethod
    def failing(cls, error: Exception, report: Report | None) -> Runner:
        """For an entrant that does not even load."""

        def fail() -> NoReturn:
            raise error

        return cls(fail, fail, lambda: report)


class Subject(ABC):
    name: str
    options: Options
    entrants: Sequence[Entrant]
    notes: Sequence[str] = ()
    is_stateful = False  # A call changes what the next one gives.
    trains = False

    @abstractmethod
    def runner(self, entrant: Entrant, options: Options) -> Runner: ...

    @abstractmethod
    def unrepeatable(self, outputs: Sequence[str]) -> set[str]:
        """Those of the named outputs, and of the variables, that depend on unseeded draws."""

    @abstractmethod
    def traced_back(self, outputs: Sequence[str], name: str, calls: int) -> tuple[Value, Probe]:
        """One output in the original with its calls inlined, and a way to get values of that graph on a later call."""
