"""Whole-graph transformations. Every pass in a module of this package is built in."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from tf_grappler_py.passes.declare import Pass


@functools.cache
def builtin_passes() -> dict[str, Pass]:
    modules = [importlib.import_module(module.name) for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
    return {member.name: member for module in modules for member in vars(module).values() if isinstance(member, Pass)}
