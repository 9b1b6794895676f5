"""The list of passes and rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf_grappler_py.display import Block, Displayed, Table
from tf_grappler_py.options import Options
from tf_grappler_py.passes import builtin_passes
from tf_grappler_py.plan import ORDER
from tf_grappler_py.rewrite import Rule
from tf_grappler_py.rules import builtin_rules


class Catalogue(Displayed):
    def __init__(self, own_rules: Sequence[Rule] = ()) -> None:
        passes, defaults = builtin_passes(), Options.parse({})
        self._passes = [
            {"name": name, "default": passes[name].is_enabled(defaults), "summary": passes[name].summary}
            for name in dict.fromkeys([*ORDER, *passes])
            if name in passes
        ]
        self._rules = [
            {"name": rule.name, "pass": rule.stage, "numerics": rule.numerics.value, "summary": rule.summary}
            for rule in (*own_rules, *builtin_rules())
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"passes": self._passes, "rules": self._rules}

    def blocks(self) -> list[Block]:
        passes = [
            [str(each["name"]), "on" if each["default"] else "off", str(each["summary"])] for each in self._passes
        ]
        rules = [list(each.values()) for each in self._rules]
        return [
            Table(["Pass", "By default", "What it does"], passes),
            Table(["Rule", "Pass", "Numerics", "What it does"], rules),
        ]
