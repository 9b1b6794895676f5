"""Fewer ops for the gates of a cell that has no kernel of its own."""

from __future__ import annotations

import itertools

from tf_grappler_py.ir import Value
from tf_grappler_py.ir.families import ADDS, UNARY
from tf_grappler_py.passes.declare import Step
from tf_grappler_py.passes.loops.affine import column_slice, width
from tf_grappler_py.passes.loops.costs import MAX_SMALL_ELEMENTS, typical_elements
from tf_grappler_py.passes.loops.loop import Loop
from tf_grappler_py.passes.pruning import prune

_Cut = tuple[Value, range]


@Step
def merge_adjacent_gates(loop: Loop) -> bool:
    """Two gates that apply one function to sums of neighbouring columns are computed as one."""
    b, changed = loop.inside, False
    ending_at: dict[object, tuple[Value, list[_Cut]]] = {}
    for node in [node for node in loop.body.order() if node.op in UNARY and not node.controls]:
        if not (cuts := _summed_cuts(node.inputs[0])):
            continue
        left = ending_at.pop((node.attrs.key, frozenset((whole, part.start) for whole, part in cuts)), None)
        if left is None:
            ending_at[node.attrs.key, frozenset((whole, part.stop) for whole, part in cuts)] = node.output, cuts
            continue
        first, widths = left[0], [width(left[0]), width(node.output)]
        both = b.op("AddV2", *(b.op("Slice", whole, [0, part.start], [-1, sum(widths)]) for whole, part in left[1]))
        parts = b.outputs("SplitV", b.like(node, both), widths, 1, num_split=2)
        for old, new in zip((first, node.output), parts):
            loop.substitute(old, new)
        changed = True
    prune(loop.body, loop.context)
    return changed


def _summed_cuts(total: Value) -> list[_Cut] | None:
    terms = total.node.inputs
    if total.op not in ADDS or total.rank != 2 or not total.dtype.is_floating or not total.is_private:
        return None
    cuts = [cut for term in terms if term.shape == total.shape and term.is_private and (cut := column_slice(term))]
    return cuts if len({whole for whole, _ in cuts}) == 2 and typical_elements(total) <= MAX_SMALL_ELEMENTS else None


@Step
def split_gates_at_once(loop: Loop) -> bool:
    """Slices that divide a tensor's columns among them become one split."""
    slices: dict[Value, list[tuple[range, Value]]] = {}
    for node in loop.body.find(["Slice", "StridedSlice"]):
        if not node.controls and (cut := column_slice(node.output)):
            slices.setdefault(cut[0], []).append((cut[1], node.output))
    changed = False
    for whole, parts in slices.items():
        spans, values = zip(*sorted(parts, key=lambda part: part[0].start))
        widths = [len(span) for span in spans]
        edges = [*(span.start for span in spans), width(whole)]
        if len(parts) > 1 and whole.node.attached and edges == [0, *itertools.accumulate(widths)]:
            for old, new in zip(values, loop.inside.outputs("SplitV", whole, widths, -1, num_split=len(parts))):
                loop.substitute(old, new)
            changed = True
    prune(loop.body, loop.context)
    return changed
