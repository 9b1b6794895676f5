"""Calls, branches and loops, as functions and as Switch nodes. `fill` puts random contents into a scope."""

import tensorflow as tf

from integration.differential.scopes import Rejected, Scope
from tf_grappler_py.ir import Graph, Tensor, make_attrs

_ZERO = Tensor.from_array(0, tf.int32)


def _function_scope(outer):
    draft, graph = outer.draft, Graph(outer.draft.name("function"))
    return Scope(draft, graph, outer, lambda value: graph.add_arg(draft.name("arg"), value.dtype))


def _results(scope):
    ends = scope.loose_ends() or [scope.operand()]
    return ends[-2:] if scope.draft.is_wasteful else ends


def _define(scope, operands, results, **attrs):
    """Make a function whose last arguments stand for `operands`."""
    graph = scope.graph
    shared = [scope.enter(value).node for value in operands]
    graph.args = [arg for arg in graph.args if arg not in shared] + shared
    for value in results:
        graph.add_result(value, scope.draft.name("result"))
    graph.add_done([*scope.latest.values(), *scope.effects])
    return scope.draft.library.add(graph, **attrs)


def _run(scope, inner, op, operands, likenesses, **attrs):
    """Add the node that runs the functions of the scopes `inner`."""
    draft = scope.draft
    variables = list(dict.fromkeys(handle for each in inner for handle in each.latest))
    earlier = [scope.latest[handle] for handle in variables if handle in scope.latest]
    node = scope.add(make_attrs(op, [value.dtype for value in operands], **attrs), operands, likenesses, earlier)
    scope.latest.update(dict.fromkeys(variables, node))
    if not draft.is_wasteful:
        scope.kept += [value for value in operands if value.node.inputs and value.dtype is not tf.resource]
        scope.kept += [
            value for value, likeness in zip(node.outputs, likenesses) if value not in scope.pool and likeness
        ]
    elif len(node.outputs) > 1 and node.outputs[-1] in scope.pool:
        scope.pool.remove(node.outputs[-1])
    return node


def _likenesses(draft, values):
    return [draft.known.get(value) for value in values]


def call(scope, fill):
    draft, body = scope.draft, _function_scope(scope)
    fill(body)
    results = _results(body)
    operands = list(body.entered)
    function = _define(body, operands, results, **({"_noinline": True} if draft.chance(0.3) else {}))
    for _ in range(draft.random.choice([1, 1, 2])):
        types = [value.dtype for value in results]
        _run(
            scope,
            [body],
            "StatefulPartitionedCall",
            operands,
            _likenesses(draft, results),
            f=function,
            Tin=[value.dtype for value in operands],
            Tout=types,
        )


def _lowering(scope):
    """TensorFlow's lowering lets an argument through on a trip that is not taken, which makes a loop endless."""
    return {"_lower_using_switch_merge": scope.draft.chance(0.5) and not scope.is_framed}


def _predicate(scope):
    draft = scope.draft
    return scope.const(draft.tensor(tf.bool, ())) if draft.chance(0.3) else scope.operand(tf.bool, ())


def _both_results(branches):
    """Each branch returns what it computed, and something of the same type for what the other did."""
    draft, own = branches[0].draft, [_results(branch) for branch in branches]

    def stand_ins(branch, values):
        shapes = [draft.known[value].shape if draft.known.get(value) else () for value in values]
        return [branch.operand(value.dtype, shape) for value, shape in zip(values, shapes)]

    return [own[0] + stand_ins(branches[0], own[1]), stand_ins(branches[1], own[0]) + own[1]]


def functional_branch(scope, fill):
    draft, branches = scope.draft, [_function_scope(scope), _function_scope(scope)]
    for branch in branches:
        fill(branch)
    results = _both_results(branches)
    operands = list(dict.fromkeys(value for branch in branches for value in branch.entered))
    then, otherwise = (_define(branch, operands, own) for branch, own in zip(branches, results))
    attrs = {"Tout": [value.dtype for value in results[0]], **_lowering(scope)}
    if draft.chance(0.8):
        op, selector, attrs = "If", _predicate(scope), attrs | {"then_branch": then, "else_branch": otherwise}
    else:
        op, selector, attrs = "Case", scope.operand(tf.int32, ()), attrs | {"branches": [then, otherwise]}
    _run(scope, branches, op, [selector, *operands], _likenesses(draft, results[0]), **attrs)


def _limit(scope):
    draft = scope.draft
    trips = Tensor.from_array(draft.random.randrange(4), tf.int32)
    return scope.const(trips) if draft.chance(0.6) else scope.fresh(trips, is_held=True)


def _fill_trip(body, state, fill):
    """Returns the next value of each loop variable, and the further results that the loop has to carry out."""
    draft = body.draft
    fill(body)
    following = [body.operand(value.dtype, draft.known[value].shape) for value in state]
    return following, [value for value in _results(body) if value not in following and draft.known.get(value)]


def functional_loop(scope, fill):
    draft, body, test = scope.draft, _function_scope(scope), _function_scope(scope)
    starts = [scope.operand() for _ in range(draft.random.randint(1, 2))]
    counter = body.graph.add_arg("counter", tf.int32)
    body.offer(counter, _ZERO)
    state = [body.graph.add_arg(draft.name("state"), value.dtype) for value in starts]
    for value, start in zip(state, starts):
        body.offer(value, draft.known[start])
    following, extra = _fill_trip(body, state, fill)
    for value in extra:
        body.graph.add_arg(draft.name("extra"), value.dtype)
    limit = _limit(scope)
    body.enter(limit)
    carried = [scope.const(_ZERO), *starts, *(scope.const(draft.known[value]) for value in extra)]
    invariant = list(body.entered)
    results = [body.op("AddV2", counter, 1).output, *following, *extra, *body.entered.values()]
    trip, *_ = [test.graph.add_arg(draft.name("state"), value.dtype) for value in carried]
    functions = {
        "cond": _define(test, invariant, [test.op("Less", trip, test.enter(limit)).output]),
        "body": _define(body, invariant, results),
    }
    likenesses = _likenesses(draft, carried) + [None] * len(invariant)
    _run(scope, [body], "While", [*carried, *invariant], likenesses, **functions, **_lowering(scope))


def _plumbing(scope, op, *operands, **attrs):
    return scope.graph.add_op(scope.draft.name(op), op, *operands, **attrs)


def _framed_scope(outer, enter):
    if outer.graph is not outer.draft.main.graph:
        raise Rejected
    return Scope(outer.draft, outer.graph, outer, enter)


def _tied(scope, value):
    """A value that is there only on this branch or trip."""
    return scope.op("Identity", value).output


def switched_branch(scope, fill):
    draft, predicate, branches = scope.draft, _tied(scope, _predicate(scope)), []
    for side in range(2):
        branch = _framed_scope(scope, lambda x, side=side: _plumbing(scope, "Switch", x, predicate).outputs[side])
        branch.pivot = _plumbing(scope, "Identity", branch.enter(predicate))
        fill(branch)
        branches.append(branch)
    for pair in zip(*_both_results(branches)):
        merged = _plumbing(scope, "Merge", *pair).output
        scope.offer(merged, draft.known.get(pair[0]))
    _keep_entered(scope, branches)


def _keep_entered(scope, inner):
    if not scope.draft.is_wasteful:
        scope.kept += [value for each in inner for value in each.entered if value.node.inputs]


def switched_loop(scope, fill):
    draft = scope.draft
    frame = {"frame_name": draft.name("frame")}
    body = _framed_scope(scope, lambda x: _plumbing(scope, "Enter", x, is_constant=True, **frame).output)

    def head(start):
        entered = _plumbing(scope, "Enter", _tied(scope, start), **frame).output
        return _plumbing(scope, "Merge", entered, entered)

    def split(merge, likeness):
        leaving, staying = _plumbing(scope, "Switch", merge.output, goes_on).outputs
        scope.offer(_plumbing(scope, "Exit", leaving).output, likeness)
        inner = _plumbing(scope, "Identity", staying).output
        draft.known[inner] = likeness
        return inner

    starts = [scope.const(_ZERO), *(scope.operand() for _ in range(draft.random.randint(1, 2)))]
    heads = [head(start) for start in starts]
    below = _plumbing(scope, "Less", heads[0].output, body.enter(_limit(scope))).output
    goes_on = _plumbing(scope, "LoopCond", below).output
    counter, *state = [split(merge, draft.known[start]) for merge, start in zip(heads, starts)]
    body.pivot, body.pool = counter.node, [counter, *state]
    following, extra = _fill_trip(body, state, fill)
    for value in extra:
        heads.append(head(scope.const(draft.known[value])))
        split(heads[-1], draft.known[value])
    for merge, value in zip(heads, [body.op("AddV2", counter, 1).output, *following, *extra]):
        scope.graph.set_input(merge, 1, _plumbing(scope, "NextIteration", _tied(body, value)).output)
    _keep_entered(scope, [body])
