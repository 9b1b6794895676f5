"""Chooses how an optimized function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tf_grappler_py.analysis.effects import draws_seeded_numbers
from tf_grappler_py.options import Options
from tf_grappler_py.report import Report
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.runtime.launch import Launcher
from tf_grappler_py.tf_internals import eager_context


def default_launcher(draft: Draft) -> tuple[Launcher, Report]:
    inline = len(eager_context.context().devices()) == 1 and not any(map(draws_seeded_numbers, draft.nodes()))
    return Launcher(draft.finish(), inline), draft.report


class Tuner:
    def __init__(self, options: Options) -> None:
        self.options = options

    def choose(
        self, key: Any, build: Callable[[Options], Draft], inputs: Sequence[Any], captured: Sequence[Any]
    ) -> tuple[Launcher, Report]:
        return default_launcher(build(self.options))
