"""Single ops, checks and uses of variables, which stand between the motifs of a random graph."""

import tensorflow as tf

from integration.differential.scopes import Rejected
from integration.differential.splicing import declare_variable
from tf_grappler_py.ir import StaticShape, Tensor, families

_UNARY = sorted(op for op in families.UNARY | families.IDENTITIES if op[0] != "_" and op != "Cast")
_UNARY += ["Neg", "Abs", "Relu", "Identity", "Square", "ZerosLike", "OnesLike"] * 4
_BINARY = sorted(families.BINARY) + ["AddV2", "Mul", "Sub", "RealDiv", "Maximum"] * 5
_REDUCTIONS = sorted(families.REDUCTIONS)


def unary(scope):
    draft, x = scope.draft, scope.operand()
    if draft.chance(0.25):
        scope.op("Cast", x, DstT=scope.operand().dtype)
    else:
        scope.op(draft.random.choice(_UNARY), x)


def binary(scope):
    draft, x = scope.draft, scope.operand()
    whole = draft.known[x].shape
    part = tuple(1 if draft.chance(0.3) else size for size in whole[draft.random.randint(0, len(whole)) :])
    shape = draft.random.choice([(), whole, part, part, (2, *whole)])
    y = draft.random.choice([draft.notable, draft.tensor, scope.operand, scope.operand])(x.dtype, shape)
    scope.op(draft.random.choice(_BINARY), *draft.random.sample([x, y], 2))


def movement(scope):
    draft, x = scope.draft, scope.operand()
    random, shape = draft.random, draft.known[x].shape
    rank = len(shape)
    axis = random.randrange(-rank, rank) if rank else 0

    def bounds():
        return [random.randint(-3, 3) for _ in range(rank)]

    def alike():
        return scope.operand(x.dtype, shape)

    def masks():
        return {
            f"{name}_mask": random.randrange(1 << rank) for name in ("begin", "end", "shrink_axis") if draft.chance(0.6)
        }

    choices = [
        lambda: scope.op("Transpose", x, random.sample(range(rank), rank)),
        lambda: scope.op("Reshape", x, [-1, *shape[random.randint(1, rank + 1) :]]),
        lambda: scope.op("Reshape", x, scope.op("Shape", alike()).output),
        lambda: scope.op("BroadcastTo", x, [2, *shape]),
        lambda: scope.op("ExpandDims", x, axis),
        lambda: scope.op("Squeeze", x, squeeze_dims=[axis] * random.randrange(2)),
        lambda: scope.op("ConcatV2", x, alike(), axis),
        lambda: scope.op("Pack", x, alike(), axis=axis),
        lambda: scope.op("AddN", x, alike(), alike()),
        lambda: scope.op("IdentityN", x, scope.operand()),
        lambda: scope.op("Split", axis, x, num_split=random.randint(1, 2)),
        lambda: scope.op("Unpack", x, axis=axis, num=shape[axis] if rank and 0 < shape[axis] < 5 else 1),
        lambda: scope.op("Tile", x, random.choices([1, 1, 2], k=rank)),
        lambda: scope.op("Pad", x, [random.choices([0, 0, 1], k=2) for _ in shape]),
        lambda: scope.op("ReverseV2", x, [axis]),
        lambda: scope.op("Slice", x, random.choices([0, 0, 1], k=rank), random.choices([-1, -1, 1], k=rank)),
        lambda: scope.op("StridedSlice", x, bounds(), bounds(), random.choices([1, 1, 2, -1], k=rank), **masks()),
        lambda: scope.op("GatherV2", x, scope.fresh(draft.tensor(tf.int32, (), _zeros)), axis),
        lambda: scope.op(random.choice(["Shape", "Size", "Rank"]), x),
        lambda: scope.op("Fill", scope.op("Shape", x).output, draft.notable(x.dtype, ())),
        lambda: scope.op("SelectV2", scope.operand(tf.bool, shape), x, alike()),
        lambda: scope.op("MatMul", x, draft.tensor(x.dtype, (*shape[-1:], 2))),
        lambda: scope.op("EnsureShape", x, shape=StaticShape(shape)),
        lambda: scope.op(random.choice(_REDUCTIONS), x, [axis] * (rank > 0), keep_dims=draft.chance(0.5)),
    ]
    random.choice(choices)()


def _zeros(dtype, shape, random):
    return random.integers(0, 1, shape)


def duplicate(scope):
    """A second node like an earlier one."""
    if nodes := [node for node in scope.nodes if node.attrs.pure and node.inputs]:
        node = scope.draft.random.choice(nodes)
        scope.add(node.attrs, node.inputs, [scope.draft.known.get(value) for value in node.outputs])


def control_edge(scope):
    """An earlier node comes to wait for one before it, for an assertion, or for a NoOp that does."""
    draft = scope.draft
    nodes = [node for node in scope.nodes if node.attrs.pure]
    if len(nodes) < 2:
        raise Rejected
    first, second = sorted(draft.random.sample(range(len(nodes)), 2))
    control = nodes[first]
    if draft.chance(0.4):
        flag = scope.bring(draft.placeholder(Tensor.from_array(True, tf.bool)))
        control = scope.op("Assert", flag, flag)
    if draft.chance(0.3):
        control = scope.op("NoOp", controls=[control])
    scope.graph.add_control(nodes[second], control)


def variable(scope):
    """Each use of a variable comes after the last one, so that the original has no race."""
    draft = scope.draft
    if scope.is_framed:
        raise Rejected
    if not draft.variables or draft.chance(0.2):
        like = draft.known[draft.main.operand(draft.random.choice([tf.float32, tf.int32]))]
        first = draft.tensor(like.dtype, like.shape)
        draft.variables.append((declare_variable(draft, first), first))
    outer, first = draft.random.choice(draft.variables)
    handle, earlier = scope.bring(outer), [scope.latest[outer]] if outer in scope.latest else []
    if draft.chance(0.4):
        write = draft.random.choice(["AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"])
        value = (
            scope.operand(first.dtype, first.shape) if draft.chance(0.7) else draft.notable(first.dtype, first.shape)
        )
        checks = {"validate_shape": True} if write == "AssignVariableOp" else {}  # The handle declares a shape.
        scope.latest[outer] = scope.op(write, handle, value, controls=earlier, **checks)
        return
    read = scope.latest[outer] = scope.op("ReadVariableOp", handle, dtype=first.dtype, controls=earlier)
    scope.offer(read.output, first)
    if draft.chance(0.3):  # Only data edges put this write after the read.
        value = scope.op(draft.random.choice(["OnesLike", "Neg"]), read.output).output
        scope.latest[outer] = scope.op("AssignAddVariableOp", handle, value)
