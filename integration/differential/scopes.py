"""A random graph in the making. Each op is run as it is added, so what is built is known to be valid."""

import dataclasses
import random

import numpy as np
import tensorflow as tf

from tests.rules import inputs
from tf_grappler_py.analysis.evaluate import execute
from tf_grappler_py.analysis.target import has_kernel
from tf_grappler_py.ir import Graph, Library, StaticShape, Tensor, constant_attrs, make_attrs
from tf_grappler_py.ir.families import BATCH_NORMS

DTYPES = [tf.float32] * 8 + [tf.int32] * 3 + [tf.float64, tf.float16, tf.bfloat16, tf.complex64, tf.complex128]
DTYPES += [tf.int8, tf.int16, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64, tf.bool, tf.string]
SIZES = [0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 5]
_NOTABLE = [0, 0, -0.0, 1, 1, -1, 2, 3, 0.5, -0.5, -2, 6, 1e-3, 100, np.inf, -np.inf, np.nan]
_MAX_POOLED = 4096  # Elements.


class Rejected(Exception):
    """What was about to be added is not valid."""


class Fails(Rejected):
    """It is well typed, but raises on the first inputs."""


@dataclasses.dataclass
class Feed:
    first: Tensor
    declared: tuple | None  # -1 for a size that the graph does not state.
    is_held: bool  # It may be a size or an index, so other values could exhaust memory.


def evaluate(attrs, operands):
    """The outputs for the first inputs. They are None where that takes more than a kernel."""
    if not attrs.pure or None in operands:
        return [None] * len(attrs.dtypes)
    try:
        return [Tensor.from_eager(result) for result in execute(attrs, [operand.eager for operand in operands])]
    except tf.errors.OpError as error:
        raise Fails from error


def require_kernel(attrs, dtypes):
    if attrs.info.input_dtypes(attrs) != list(dtypes) or not has_kernel(attrs, "CPU"):
        raise Rejected


class Draft:
    """What all the scopes of one graph share."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.functions = {}  # FunctionDefs that motifs brought along.
        self.library = Library(load=self.functions.get)
        self.known = {}  # What values hold for the first inputs. After a loop or a write, it is a likeness.
        self.feeds = {}
        self.variables = []
        self.init_ops = []
        self.count = 0
        self.dynamism = self.random.choice([0, 0, 0.3, 0.7])
        self.is_spread = self.chance(0.05)  # Over two devices.
        self.is_wasteful = self.chance(0.3)  # Functions may compute what nothing needs.
        self.may_fail = self.chance(0.1)
        self.main = Scope(self, Graph("main"))

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem):
        self.count += 1
        return f"{stem.strip('_').lower()}_{self.count}"

    def shape(self):
        return tuple(self.random.choices(SIZES, k=self.random.choice([0, 1, 1, 2, 2, 2, 3, 4])))

    def tensor(self, dtype, shape, draw=inputs.ordinary):
        return Tensor.from_array(inputs.Spec(dtype, tuple(shape)).sample(draw, self.numbers), dtype)

    def notable(self, dtype, shape):
        """Filled with a number that rules look for."""
        if dtype is tf.string:
            return self.tensor(dtype, shape)
        return converted(np.full(shape, self.random.choice(_NOTABLE)), dtype)

    def placeholder(self, tensor, declared=..., is_held=False):
        if declared is ...:
            declared = tensor.shape
        if declared is not None:
            declared = tuple(-1 if self.chance(self.dynamism) else size for size in declared)
        if self.chance(self.dynamism / 8):
            declared = None
        attrs = make_attrs("Placeholder", dtype=tensor.dtype, shape=StaticShape(declared))
        value = self.main.add(attrs, [], [tensor]).output
        self.feeds[value.name] = Feed(tensor, declared, is_held)
        return value


def converted(array, dtype):
    if dtype is tf.string or array.dtype.kind in "OS":
        raise Rejected
    if not dtype.is_complex:
        array = array.real
    if not (dtype.is_floating or dtype.is_complex):
        array = np.nan_to_num(array.astype(np.float64), posinf=7, neginf=-7).clip(-100, 100).astype(np.int64)
    with np.errstate(over="ignore"):
        return Tensor.from_array(array.astype(dtype.as_numpy_dtype), dtype)


class Scope:
    """The main graph, a function body, or a branch or loop of Switch nodes. `enter` brings an outer value in."""

    def __init__(self, draft, graph, outer=None, enter=None):
        self.draft, self.graph, self.outer, self._enter = draft, graph, outer, enter
        self.depth = outer.depth + 1 if outer else 0
        self.nodes = []
        self.pool = []  # Values for later ops to read.
        self.entered = {}
        self.pivot = None  # What a node waits for if no input ties it to the branch or the trip.
        self.latest = {}  # The last node to use each variable.
        self.effects = []
        self.kept = []  # Values that become results even if something reads them.

    @property
    def is_framed(self):
        return self.pivot is not None or (self.outer is not None and self.outer.is_framed)

    def add(self, attrs, operands, results, controls=()):
        draft = self.draft
        if self.pivot and all(value in self.entered.values() for value in operands):
            controls = [*controls, self.pivot]
        device = f"/device:CPU:{draft.random.randrange(2)}" if draft.is_spread and attrs.pure else ""
        node = self.graph.add(draft.name(attrs.op), attrs, operands, controls, device)
        self.nodes.append(node)
        # A batch norm's last outputs are scratch space, whose contents depend on the kernel.
        for value, result in zip(node.outputs[: 3 if attrs.op in BATCH_NORMS else None], results):
            self.offer(value, result)
        return node

    def offer(self, value, tensor):
        self.draft.known[value] = tensor
        if tensor is not None and tensor.size <= _MAX_POOLED and tensor.dtype in DTYPES:
            self.pool.append(value)

    def op(self, op, *operands, controls=(), **attrs):
        """Operands are values, tensors, or Python integers and lists of them."""
        given = [Tensor.from_array(x, tf.int32) if isinstance(x, int | list) else x for x in operands]
        made = make_attrs(op, [x.dtype for x in given], **attrs)
        require_kernel(made, [x.dtype for x in given])
        results = evaluate(made, [x if isinstance(x, Tensor) else self.draft.known.get(x) for x in given])
        return self.add(made, [self.const(x) if isinstance(x, Tensor) else x for x in given], results, controls)

    def const(self, tensor):
        value = self.add(constant_attrs(tensor), [], []).output
        self.draft.known[value] = tensor
        return value

    def bring(self, value):
        """A value of the main graph, as this scope sees it."""
        return value if self.outer is None else self.enter(self.outer.bring(value))

    def enter(self, value):
        if value not in self.entered:
            self.entered[value] = inner = self._enter(value)
            self.offer(inner, self.draft.known.get(value))
        return self.entered[value]

    def pick(self, fits=lambda tensor: True):
        """A value whose first contents fit, most likely a recent one, or None."""
        draft = self.draft
        fitting = [value for value in self.pool if fits(draft.known[value])]
        if self.outer and (not fitting or draft.chance(0.2)) and (value := self.outer.pick(fits)):
            return self.enter(value)
        return draft.random.choice(fitting[-2:] if draft.chance(0.6) else fitting) if fitting else None

    def fresh(self, tensor, **how):
        """A new value that holds `tensor`: most often a feed."""
        if self.draft.chance(0.12):
            return self.const(tensor)
        return self.bring(self.draft.placeholder(tensor, **how))

    def operand(self, dtype=None, shape=None):
        draft = self.draft
        value = self.pick(lambda tensor: dtype in (None, tensor.dtype) and shape in (None, tensor.shape))
        if value is not None and draft.chance(0.85):
            return value
        return self.fresh(draft.tensor(dtype or draft.random.choice(DTYPES), draft.shape() if shape is None else shape))

    def loose_ends(self):
        """The values that nothing else would make run."""
        ends = [node for node in self.nodes if node.inputs and not node.has_consumers]
        values = [value for node in ends if node.attrs.pure for value in node.outputs[:2]]
        values += [value for value in self.pool if not value.uses and value.node.inputs]
        return list(dict.fromkeys([*(value for value in values if value.dtype in DTYPES), *self.kept]))
