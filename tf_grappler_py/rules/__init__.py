"""Local facts, a module for each subject. Every rule in a module of this package is built in."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from tf_grappler_py.rewrite import Rule


@functools.cache
def builtin_rules() -> tuple[Rule, ...]:
    """In the order that they are tried: folding first, then by module and by place in the module."""
    names = sorted(module.name for module in pkgutil.walk_packages(__path__, f"{__name__}."))
    names.sort(key=lambda name: name != f"{__name__}.folding")
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    return tuple(dict.fromkeys(member for member in members if isinstance(member, Rule)))
