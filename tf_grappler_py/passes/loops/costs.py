"""The sizes at which a transformation of a loop stops paying."""

from __future__ import annotations

import math

from tf_grappler_py.ir import Value

TYPICAL_SIZE = 32  # Stands for a size that is not known.

# In elements. A larger step is efficient as it is, and its values stay in the cache.
MAX_STEP_ELEMENTS = 1 << 17
MAX_STACKED_ELEMENTS = 1 << 26  # Of one value, for all steps.

# In ops. Each one that unrolling adds takes time to optimize and to instantiate.
MAX_UNROLLED = 128
MAX_UNROLLED_IN_FILES = 8  # About what the loop's arguments, results and condition take.
MAX_REPEATED_BODY = 24

# A lowered loop pays for each variable on each trip, and in return overlaps its trips. That is worth it once an op
# has more elements, or a product more multiplications, than this.
MAX_SMALL_ELEMENTS = 1 << 15
MAX_SMALL_PRODUCT = 1 << 21


def typical_elements(value: Value) -> int:
    return math.prod(size if isinstance(size, int) else TYPICAL_SIZE for size in value.shape or ())


def can_stack(value: Value, trips: object) -> bool:
    """Whether there is room for what `value` is on every trip."""
    return typical_elements(value) * (trips if isinstance(trips, int) else TYPICAL_SIZE) <= MAX_STACKED_ELEMENTS
