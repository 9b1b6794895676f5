"""The keyword options that every entry point takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from tf_grappler_py.analysis.precision_lists import parse_edits
from tf_grappler_py.errors import OptionError, suggestion
from tf_grappler_py.tf_internals import config_pb2, rewriter_config_pb2

RewriterConfig = rewriter_config_pb2.RewriterConfig
PRECISIONS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Options:
    """See docs/options.md."""

    freeze: bool = False
    tune: bool = False
    precision: str = "float32"
    fast_math: bool = False
    disable: Sequence[str] = ()
    portable: bool | None = None
    devices: Sequence[Any] | None = None
    config: Any = None  # Always a ConfigProto once parsed.
    rules: Sequence[Any] = ()
    dump: str | PathLike[str] | None = None
    tune_seconds: float = 30.0
    precision_lists: Mapping[str, Iterable[str]] = field(default_factory=dict)
    max_rewrites: int | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        known = [option.name for option in dataclasses.fields(cls)]
        for name in given:
            if name not in known:
                raise OptionError(f"there is no option {name!r}.{suggestion(name, known)}")
        options = cls(**given)
        if options.precision not in PRECISIONS:
            raise OptionError(f"precision must be one of {', '.join(PRECISIONS)}, not {options.precision!r}")
        return options.changed(
            disable=_several(options.disable),
            devices=None if options.devices is None else _several(options.devices),
            rules=_several(options.rules),
            precision_lists=parse_edits(options.precision_lists),
            config=_config_proto(options.config),
        )

    def changed(self, **changes: Any) -> Options:
        return dataclasses.replace(self, **changes)

    @property
    def rewriter(self) -> Any:
        """The `RewriterConfig`."""
        return self.config.graph_options.rewrite_options


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else (given,)


def _config_proto(given: Any) -> Any:
    config = config_pb2.ConfigProto()
    if isinstance(given, config_pb2.ConfigProto):
        config.CopyFrom(given)
    elif isinstance(given, RewriterConfig):
        config.graph_options.rewrite_options.CopyFrom(given)
    elif given is not None:
        raise OptionError(f"config must be a ConfigProto or a RewriterConfig, not {type(given).__name__}")
    return config
