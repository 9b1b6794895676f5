"""How passes are declared, and the registry of users' own."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tf_grappler_py.errors import OptionError
from tf_grappler_py.ir import Graph
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.rewrite import Context

Run = Callable[[Graph, Context], None]
Factory = Callable[[Mapping[str, Any], Any], Run]  # From a pass's parameters and the whole ConfigProto.


class When(enum.Enum):
    FIRST = "in the first iteration"
    EACH = "in each iteration"
    LAST = "once, after all iterations"


@dataclass(frozen=True)
class Pass:
    name: str
    run: Run
    toggle: str = ""  # Its field in RewriterConfig.
    enabled: Callable[[Options], Any] | None = None  # By default: unless its toggle is OFF.
    when: When = When.EACH

    @property
    def summary(self) -> str:
        return " ".join((self.run.__doc__ or "").split("\n\n")[0].split())

    def setting(self, options: Options) -> int:
        return getattr(options.rewriter, self.toggle) if self.toggle else RewriterConfig.DEFAULT

    def is_enabled(self, options: Options) -> bool:
        return bool(self.enabled(options)) if self.enabled else self.setting(options) != RewriterConfig.OFF


def graph_pass(
    name: str, toggle: str = "", enabled: Callable[[Options], Any] | None = None, when: When = When.EACH
) -> Callable[[Run], Pass]:
    """Declare a built-in pass. It edits through `Graph`, so that it can be rolled back."""
    return lambda run: Pass(name, run, toggle, enabled, when)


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
