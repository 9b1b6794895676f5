"""Whether a tiny change to a value can grow into a large one in the nodes just after it."""

from __future__ import annotations

from collections.abc import Callable

from tf_grappler_py.analysis.ranges import bounds
from tf_grappler_py.ir import Graph, Library, Node, Value
from tf_grappler_py.ir import families as family
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import RESULT

_MAX_VISITED = 24
_MOVES = family.IDENTITIES | family.RESHAPES | {"ConcatV2", "Pack", "Slice", "StridedSlice", "Tile", "Transpose"}
_DIVIDE_BY_SECOND = family.DIVISIONS | {"DivNoNan", "Xdivy"}
_INVERT = frozenset({"Atan2", "Inv", "Pow", "Reciprocal", "Rsqrt"})

_STEPS = (family.COMPARISONS | family.DIVISIONS | {"Bucketize", "Ceil", "Floor", "Rint", "Round", "Sign"}) - {"RealDiv"}
_HAVE_EDGES = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Inv", "Log", "Log1p", "Pow", "Reciprocal", "Rsqrt", "Sqrt"})
_HAVE_EDGES |= {"Atan2"}
_PASS_ERRORS_ON = family.ELEMENTWISE | _MOVES | {"AddN", "BiasAdd", "ClipByValue", "GatherV2", "Max", "Min", "Select"}

_BLIND_TO_ZERO_SIGN = family.COMPARISONS | {"Abs", "Cos", "Cosh", "Exp", "IsFinite", "IsInf", "IsNan", "LogSoftmax"}
_BLIND_TO_ZERO_SIGN |= {"Log", "Shape", "Sigmoid", "Size", "Softmax", "Softplus", "Square", "SquaredDifference"}
_PASS_ZERO_SIGN_ON = _MOVES | family.ADDS | family.PRODUCTS | family.POOLS
_PASS_ZERO_SIGN_ON |= {"AddN", "BiasAdd", "Cast", "Erf", "Max", "Maximum", "Mean", "Min", "Minimum", "Mul"}
_PASS_ZERO_SIGN_ON |= {"Neg", "RealDiv", "Relu", "Relu6", "Sin", "Sqrt", "Sub", "Sum", "Tanh"}
_MAY_PASS_ZERO_SIGN_ON = (_PASS_ZERO_SIGN_ON | _PASS_ERRORS_ON | family.REDUCTIONS) - _BLIND_TO_ZERO_SIGN
_MAY_PASS_ZERO_SIGN_ON |= family.named(
    "BroadcastTo Enter Exit Merge NextIteration Pad ReverseV2 Split SplitV Switch Unpack"
)


def tolerates_rounding(value: Value) -> bool:
    """False if a step or the edge of a domain follows closely, as in `floor(x / 49)` or `acos(x / r)`.

    There a change in the last bit moves an integer or makes a NaN.
    """

    def judge(user: Node, read: Value) -> bool | None:
        if user.op in _STEPS or _divides_by(user, read) or (user.op == "Cast" and not user.output.dtype.is_floating):
            return False
        if user.op in _HAVE_EDGES and not (user.op == "Pow" and _is_whole_and_positive(user.inputs[1])):
            return False
        return None if user.op in _PASS_ERRORS_ON else True

    return _walk(value, judge, when_out_of_sight=True)


def ignores_sign_of_zero(value: Value) -> bool:
    """Whether every result provably stays as it is when zeros in `value` change their sign."""

    def judge(user: Node, read: Value) -> bool | None:
        if read.dtype.is_complex:  # It picks the side of a branch cut.
            return False
        if user.op in _BLIND_TO_ZERO_SIGN or (user.op == "Cast" and user.output.dtype.is_integer):
            return True
        if user.op not in _PASS_ZERO_SIGN_ON or _divides_by(user, read):
            return False
        return _is_never_negative_zero(user) or None

    return _walk(value, judge, when_out_of_sight=False)


def is_soon_a_divisor(value: Value, across_calls: bool = False) -> bool:
    """Whether the sign of a zero in `value` would closely after decide that of an infinity, or an angle.

    With `across_calls`, that is taken to be so of whatever enters or leaves a function.
    """

    def judge(user: Node, read: Value) -> bool | None:
        may_invert = user.op in _INVERT and not (user.op == "Pow" and bounds(user.inputs[1]).low >= 0)
        if may_invert or _divides_by(user, read):
            return False
        if user.op not in _MAY_PASS_ZERO_SIGN_ON or _is_never_negative_zero(user):
            return True
        return False if any(map(crosses, user.outputs)) else None

    def crosses(each: Value) -> bool:
        return across_calls and any(user.attrs.functions or user.op == RESULT for user in each.uses)

    return crosses(value) or not _walk(value, judge, when_out_of_sight=True)


def divides_across_calls(graph: Graph, library: Library) -> bool:
    """Whether anything is divided by just after it entered or left one of the functions that the graph reaches."""
    bodies = [each.body for each in library.reachable(called_names(graph.nodes.values())) if each.body is not None]
    if not bodies:
        return False
    calls = [node for each in (graph, *bodies) for node in each.nodes.values() if node.attrs.functions]
    crossings = [value for node in (*calls, *(arg for body in bodies for arg in body.args)) for value in node.outputs]
    return any(value.dtype and value.dtype.is_floating and is_soon_a_divisor(value) for value in crossings)


def _is_never_negative_zero(node: Node) -> bool:
    """A sum is -0 only if both terms are."""
    is_sum = node.op in family.ADDS or node.op == "BiasAdd"
    return is_sum and any(x.const is not None and not bounds(x).may_be_negative_zero for x in node.inputs)


def _walk(start: Value, judge: Callable[[Node, Value], bool | None], when_out_of_sight: bool) -> bool:
    """Follow the uses of `start` until `judge` has said True of each path or False of one."""
    queue, seen, visits = [start], {start}, 0
    for value in queue:
        if value.node.pinned and not when_out_of_sight:
            return False
        for user in value.uses:
            visits += 1
            if visits > _MAX_VISITED:
                return when_out_of_sight
            verdict = when_out_of_sight if user.sealed else judge(user, value)
            if verdict is False:
                return False
            for result in user.outputs if verdict is None else ():
                if result not in seen:
                    seen.add(result)
                    queue.append(result)
    return True


def _divides_by(user: Node, read: Value) -> bool:
    return user.op in _DIVIDE_BY_SECOND and user.inputs[1] is read


def _is_whole_and_positive(exponent: Value) -> bool:
    return any(exponent.is_filled_with(number) for number in (1, 2, 3, 4))
