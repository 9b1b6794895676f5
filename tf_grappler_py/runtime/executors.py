"""Whether a program runs on the calling thread, or on the runtime's pool."""

from __future__ import annotations

from tf_grappler_py.analysis.effects import draws_seeded_numbers
from tf_grappler_py.runtime.build import Draft
from tf_grappler_py.tf_internals import eager_context


def may_run_inline(draft: Draft) -> bool:
    return len(eager_context.context().devices()) == 1 and not any(map(draws_seeded_numbers, draft.nodes()))


def gains_from_running_inline(built: Draft) -> bool:
    return True
