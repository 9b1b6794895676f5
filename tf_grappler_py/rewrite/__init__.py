"""How rules are declared, proposed, committed and driven."""

from tf_grappler_py.rewrite.builder import Builder, HoldBack
from tf_grappler_py.rewrite.context import Context
from tf_grappler_py.rewrite.rule import EXACT, FINITE, ROUNDING, Numerics, Replacement, Rule, rule

__all__ = [
    "EXACT",
    "FINITE",
    "ROUNDING",
    "Builder",
    "Context",
    "HoldBack",
    "Numerics",
    "Replacement",
    "Rule",
    "rule",
]
