"""How passes are declared, and the registry of users' own."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Graph, Node
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.report import Rewrite
from tf_grappler_py.rewrite import Context

Run = Callable[[Graph, Context], None]
Factory = Callable[[Mapping[str, Any], Any], Run]  # From a pass's parameters and the whole ConfigProto.


class When(enum.Enum):
    FIRST = "in the first iteration"
    EACH = "in each iteration"
    LAST = "once, after all iterations"


@dataclass(frozen=True)
class Step:
    """A decorator for one transformation of a pass, which `disable` then accepts and the report counts.

    The function returns whether it changed anything.
    """

    run: Callable[..., object]

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def summary(self) -> str:
        return _first_paragraph(self.run)

    def apply(self, node: Node, graph: Graph, context: Context, *arguments: Any) -> bool:
        """Run it on `arguments`, or else on the node, the graph and the context."""
        name, rewrites, limit = node.name, context.report.rewrites, context.options.max_rewrites
        if self.name in context.options.disable or (limit is not None and len(rewrites) >= limit):
            return False
        changed = bool(self.run(*(arguments or (node, graph, context))))
        if changed:
            rewrites.append(Rewrite(self.name, graph.name, name))
        return changed


def _first_paragraph(function: Callable[..., object]) -> str:
    return " ".join((function.__doc__ or "").split("\n\n")[0].split())


@dataclass(frozen=True)
class Pass:
    name: str
    run: Run
    toggle: str = ""  # Its field in RewriterConfig.
    enabled: Callable[[Options], Any] | None = None  # By default: unless its toggle is OFF.
    when: When = When.EACH
    steps: tuple[Step, ...] = ()

    @property
    def summary(self) -> str:
        return _first_paragraph(self.run)

    def setting(self, options: Options) -> int:
        return getattr(options.rewriter, self.toggle) if self.toggle else RewriterConfig.DEFAULT

    def is_enabled(self, options: Options) -> bool:
        return bool(self.enabled(options)) if self.enabled else self.setting(options) != RewriterConfig.OFF


def graph_pass(
    name: str,
    toggle: str = "",
    enabled: Callable[[Options], Any] | None = None,
    when: When = When.EACH,
    steps: tuple[Step, ...] = (),
) -> Callable[[Run], Pass]:
    """Declare a built-in pass. It edits through `Graph`, so that it can be rolled back."""
    return lambda run: Pass(name, run, toggle, enabled, when, steps)


registered_passes: dict[str, Factory] = {}


def register_pass(name: str) -> Callable[[Factory], Factory]:
    """Make a pass available to `RewriterConfig.optimizers` and `custom_optimizers`.

    The decorated factory is called with the entry's parameters and the ConfigProto, and returns the pass:
    a function of a graph and a context.
    """

    def register(factory: Factory) -> Factory:
        if name in registered_passes:
            raise OptionError(f"a pass named {name!r} is already registered")
        registered_passes[name] = factory
        return factory

    return register
