"""TensorFlow's graph optimizer, Grappler, rebuilt in pure Python."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_grappler_py._api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that the command line can answer without importing TensorFlow."""
    if name.startswith("_") and name != "__all__":
        raise AttributeError(name)
    if importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    try:
        return getattr(importlib.import_module(f"{__name__}._api"), name)
    except AttributeError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
