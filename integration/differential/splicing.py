"""Puts a motif into a scope, as it is or changed in ways that may cross its rule's conditions."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from integration.differential.scopes import DTYPES, SIZES, Fails, Rejected, converted, evaluate, require_kernel
from tests.rules import inputs
from tf_grappler_py.ir import StaticShape, Tensor, families, make_attrs
from tf_grappler_py.ir.ops import PLACEHOLDERS

_DATA_TYPES = ("T", "SrcT", "DstT", "Tparams", "Ta", "Tb", "Tout", "TI")
_LOOKALIKES = [
    sorted(family)
    for family in (
        {op for op in families.UNARY - {"Cast"} if op[0] != "_"},
        families.DIVISIONS | {"DivNoNan", "Xdivy"},
        families.COMPARISONS,
        families.REDUCTIONS,
        families.ADDS | {"Sub", "Mul", "MulNoNan", "Maximum", "Minimum", "RealDiv", "Pow", "SquaredDifference"},
        {"Transpose", "ConjugateTranspose"},
        {"LogicalAnd", "LogicalOr"},
        {"ArgMax", "ArgMin"},
        {"AvgPool", "MaxPool"},
        {"Softmax", "LogSoftmax"},
        {"Select", "SelectV2"},
    )
]
_OPPOSITE = {"SAME": "VALID", "VALID": "SAME", "NHWC": "NCHW", "NCHW": "NHWC"}


@dataclasses.dataclass(eq=False)
class _Part:
    """A node of the motif. A source has a `tensor`, and a `spec` too if it is fed."""

    node: Any
    attrs: Any
    inputs: list
    tensor: Tensor | None = None
    spec: Any = None
    wired: Any = None  # The value of the scope that stands for it.


def splice(scope, motif):
    draft, program = scope.draft, motif.program
    is_plain = all(node.attrs.pure or node.op in PLACEHOLDERS for node in motif.graph)
    if not is_plain and scope.outer is not None:
        raise Rejected
    for function in program.graph_def.library.function:
        if draft.functions.setdefault(function.signature.name, function) != function:
            raise Rejected
    parts = _parts(motif, draft)
    for _ in range(draft.random.choice([0, 0, 1, 1, 1, 2])):
        draft.random.choice(_MUTATIONS if is_plain else [_change_constant])(parts, draft)
    _wire(parts, scope, is_loose=is_plain)
    _emit(parts, _rehearse(parts, draft, may_fail=draft.may_fail and not scope.outer), motif, scope)


def _parts(motif, draft):
    specs = {name.split(":")[0]: spec for name, spec in zip(motif.program.feeds, motif.specs)}
    size, parts = draft.random.choice([1, 2, 3, 3]), []
    for node in motif.graph.order():
        part = _Part(node, node.attrs, list(node.inputs), spec=specs.get(node.name))
        if part.spec:
            part.tensor = Tensor.from_array(part.spec.sample(inputs.ordinary, draft.numbers, size), part.spec.dtype)
        elif node.op == "Const":
            part.tensor = node.output.const
        parts.append(part)
    return parts


def _choose(draft, choices):
    if not choices:
        raise Rejected
    return draft.random.choice(choices)


def _is_data(value):
    """Whether an op computes on it, and does not take it for an axis, a size or an index."""
    for user, indices in value.uses.items():
        arguments = [arg for arg in user.attrs.info.inputs for _ in arg.dtypes(user.attrs)]
        if any(arguments[index].type_attr in _DATA_TYPES for index in indices):
            return True
    return False


def _change_dtype(parts, draft):
    old, new = _choose(draft, [part.tensor.dtype for part in parts if part.tensor]), draft.random.choice(DTYPES[7:])
    for part in parts:
        if part.tensor is None:
            changes = {name: new for name in _DATA_TYPES if part.attrs.get(name) is old}
            part.attrs = part.attrs.changed(**changes) if changes else part.attrs
        elif part.tensor.dtype is old and _is_data(part.node.output):
            is_free = part.spec and part.spec.value is None
            part.tensor = draft.tensor(new, part.tensor.shape) if is_free else converted(part.tensor.array, new)


def _change_size(parts, draft):
    sources = [part for part in parts if part.tensor]
    old, new = _choose(draft, [size for part in sources for size in part.tensor.shape]), draft.random.choice(SIZES[:7])
    for part in sources if draft.chance(0.7) else [draft.random.choice(sources)]:
        array = part.tensor.array
        if part.spec or _is_data(part.node.output):
            array = np.resize(array, [new if size == old else size for size in array.shape])
        elif part.tensor.dtype.is_integer and any(u.op in ("Reshape", "BroadcastTo") for u in part.node.output.uses):
            array = np.where(array == old, new, array)
        if part.tensor.dtype is not tf.string or part.tensor.size:
            part.tensor = Tensor.from_array(array, part.tensor.dtype)


def _change_rank(parts, draft):
    part = _choose(draft, [part for part in parts if part.tensor and part.tensor.size and _is_data(part.node.output)])
    shape = part.tensor.shape
    shape = draft.random.choice([(), (1, *shape), (2, *shape), (*shape, 1), shape[1:], (1,) * 4, draft.shape()])
    part.tensor = Tensor.from_array(np.resize(part.tensor.array, shape), part.tensor.dtype)


def _change_constant(parts, draft):
    part = _choose(draft, [part for part in parts if part.node.op == "Const" and part.tensor.size])
    dtype, array = part.tensor.dtype, part.tensor.array.copy()
    where = draft.random.randrange(array.size)
    if dtype in (tf.int32, tf.int64) and draft.chance(0.8):
        if array.ndim and draft.chance(0.3):
            draft.numbers.shuffle(array)
        else:
            number = int(array.flat[where]) % 1000 if abs(int(array.flat[where])) > 1000 else int(array.flat[where])
            array.flat[where] = draft.random.choice([number + 1, number - 1, -number, 0, 1, -1, -2])
    elif draft.chance(0.4):
        array.flat[where] = draft.notable(dtype, ()).array[()]
    else:
        array = (draft.notable if draft.chance(0.7) else draft.tensor)(dtype, array.shape).array
    part.tensor = Tensor.from_array(array, dtype)


def _change_attribute(parts, draft):
    options = [
        (part, name, other)
        for part in parts
        if part.tensor is None
        for name in part.attrs.info.attr_types
        if (other := _other_value(name, part.attrs[name], draft)) is not None
    ]
    part, name, other = _choose(draft, options)
    part.attrs = part.attrs.changed(**{name: other})


def _other_value(name, value, draft):
    if type(value) is bool:
        return not value
    if type(value) is float:
        return draft.random.choice([0.0, 0.5, 1.0, 3.0] + [-1.0] * (name == "alpha"))
    if name.endswith("_mask"):
        return value ^ (1 << draft.random.randrange(3))
    if name in ("axis", "batch_dims"):
        return draft.random.randint(-2, 2)
    if name in ("strides", "dilations") and len(value) > 2:
        return (1, *draft.random.choices([1, 2], k=len(value) - 2), 1)
    if name == "DstT":
        return draft.random.choice(DTYPES)
    return _OPPOSITE.get(value) if type(value) is str else None


def _change_op(parts, draft):
    part, family = _choose(draft, [(part, each) for part in parts for each in _LOOKALIKES if part.attrs.op in each])
    op, old = draft.random.choice(family), part.attrs
    bare = make_attrs(op, old.info.input_dtypes(old))
    part.attrs = bare.changed(**{name: old[name] for name in bare.info.attr_types if name in old})


def _change_operands(parts, draft):
    part = _choose(draft, [part for part in parts if len(part.inputs) > 1])
    first, second = draft.random.sample(range(len(part.inputs)), 2)
    if not (_is_data(part.inputs[first]) and _is_data(part.inputs[second])):
        raise Rejected
    other = part.inputs[first] if draft.chance(0.7) else part.inputs[second]
    part.inputs[first], part.inputs[second] = part.inputs[second], other


_MUTATIONS = [_change_dtype, _change_constant] * 2
_MUTATIONS += [_change_size, _change_rank, _change_attribute, _change_op, _change_operands]


def _wire(parts, scope, is_loose):
    """Let the motif read what the scope already has, so that rules meet each other's results."""
    draft = scope.draft
    for part in parts:
        if part.spec and part.spec.value is None and draft.chance(0.7):
            own, by_rank = part.tensor, is_loose and draft.chance(0.4)
            part.wired = scope.pick(
                lambda tensor, own=own, by_rank=by_rank: (
                    tensor.dtype is own.dtype
                    and (len(tensor.shape) == len(own.shape) if by_rank else tensor.shape == own.shape)
                )
            )


def _rehearse(parts, draft, may_fail):
    known = {}
    for part in parts:
        if part.tensor:
            results = [draft.known[part.wired] if part.wired else part.tensor]
            dtypes = [results[0].dtype]
        else:
            dtypes = part.attrs.dtypes
            if part.attrs.pure:
                require_kernel(part.attrs, [known[value][1] for value in part.inputs])
            elif [known[value][1] for value in part.inputs] != [value.dtype for value in part.inputs]:
                raise Rejected
            try:
                results = evaluate(part.attrs, [known[value][0] for value in part.inputs])
            except Fails:
                if not may_fail:
                    raise
                results = [None] * len(dtypes)
            is_channels_first = part.attrs.op == "BiasAdd" and part.attrs["data_format"] == "NCHW"
            if is_channels_first and results[0] and len(results[0].shape) < 3:
                raise Rejected  # The kernel runs it, but TensorFlow refuses to build or import such a node.
        known.update(zip(part.node.outputs, zip(results, dtypes)))
    return {value: tensor for value, (tensor, _) in known.items()}


def _emit(parts, known, motif, scope):
    draft, program, twins = scope.draft, motif.program, {}
    for part in parts:
        node = part.node
        if part.wired:
            twins[node] = [part.wired]
        elif part.spec:
            stated = part.spec.shape and [-1 if size is None else 0 for size in part.spec.shape]
            declared = None if stated is None else tuple(hidden or s for hidden, s in zip(stated, part.tensor.shape))
            if declared is not None and len(stated) != len(part.tensor.shape):
                declared = part.tensor.shape
            twins[node] = [scope.fresh(part.tensor, declared=declared, is_held=part.spec.value is not None)]
        elif part.tensor and draft.chance(0.03):
            twins[node] = [scope.fresh(part.tensor, is_held=True)]
        elif part.tensor:
            twins[node] = [scope.const(part.tensor)]
        elif node.op == "VarHandleOp":
            first = program.variables[node.name]
            twins[node] = [declare_variable(draft, Tensor.from_array(first, tf.as_dtype(first.dtype)))]
        elif node.op == "Identity" and node.pinned and not node.controls:  # Tracing adds these to each result.
            twins[node] = [twins[node.inputs[0].node][node.inputs[0].port]]
        else:
            operands = [twins[value.node][value.port] for value in part.inputs]
            controls = [twins[control][-1] for control in node.controls if control.inputs or control.controls]
            attrs = part.attrs
            if "_class" in attrs or "_output_shapes" in attrs:
                attrs = attrs.changed(without=["_class", "_output_shapes"])
            twin = scope.add(attrs, operands, [known[value] for value in node.outputs], map(_node, controls))
            twins[node] = [*twin.outputs, twin]
    results = [twins[motif.graph.nodes[name.split(":")[0]]][0] for name in program.fetches]
    scope.kept += [value for value in results if draft.known.get(value) is None and value.dtype in DTYPES]
    effects = [_node(twins[motif.graph.nodes[name]][-1]) for name in program.effects]
    scope.effects += effects
    for handle in [twins[part.node][0] for part in parts if part.node.op == "VarHandleOp" and effects]:
        scope.kept.append(scope.op("ReadVariableOp", handle, dtype=handle.node.attrs["dtype"], controls=effects).output)


def _node(made):
    return getattr(made, "node", made)


def declare_variable(draft, first):
    main, shape = draft.main, StaticShape(first.shape)
    attrs = make_attrs("VarHandleOp", dtype=first.dtype, shape=shape, shared_name=draft.name("variable"))
    handle = main.add(attrs, [], []).output
    value = main.graph.add_constant(draft.name("first"), first)  # Outside the scope, so that it gains no edges.
    draft.init_ops.append(main.graph.add_op(draft.name("init"), "AssignVariableOp", handle, value).name)
    return handle
