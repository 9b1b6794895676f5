"""Keeps the built-in Grappler of whoever loads a graph from fusing what we brought together, where that is unsafe.

With oneDNN, a Relu that is fused into a convolution, a product or a batch norm turns NaN into 0, and a fused
GELU turns infinity into NaN. Some fusions with Mish have no kernel at all.
"""

from __future__ import annotations

from collections.abc import Iterator

from tf_grappler_py.ir import Graph, Node, StaticShape, Value
from tf_grappler_py.ir.families import ADDS, BATCH_NORMS, CONVOLUTIONS, IDENTITIES
from tf_grappler_py.passes.declare import When, graph_pass
from tf_grappler_py.rewrite import Context

_CONTRACTIONS = CONVOLUTIONS | {"MatMul"}
_BIASES = ADDS | {"BiasAdd"}
_LINKS = _BIASES | {"AddN", "Mul"}
_MAX_LINKS = 4
_ERFS = frozenset({"Erf", "Erfc"})
_ACTIVATIONS = _ERFS | {"Relu", "Relu6", "Softplus"}


def _applies(context: Context) -> bool:
    return context.target.portable and not context.options.fast_math


@graph_pass("fusion_survey", when=When.FIRST)
def survey_fusions(graph: Graph, context: Context) -> None:
    """Notes which activations the loader would fuse in the original graph, for `fusion_guard`."""
    if not _applies(context):
        return
    fused: set[str] = context.memory.setdefault(survey_fusions, set())
    for activation, value in _activations(graph):
        for chain in _chains(value):
            if _is_fused(chain, activation, graph, context):
                fused.update(node.name for node in (activation, *chain))


@graph_pass("fusion_guard", when=When.LAST)
def guard_fusions(graph: Graph, context: Context) -> None:
    """Keeps the loader from fusing an activation that would lose NaN, unless it would in the original too."""
    if not _applies(context):
        return
    fused = context.memory.get(survey_fusions, set())
    exposed: dict[Value, Node] = {}
    for activation, value in _activations(graph):
        chains = [chain for chain in _chains(value) if not any(map(_scales_by_variable, chain))]
        if not chains or activation.name in fused or any(chain[0].name in fused for chain in chains):
            continue
        if not value.node.sealed and not activation.sealed:
            exposed[value] = activation
    if exposed:
        context.shapes.run(graph)
    for value, activation in exposed.items():
        if value.rank is not None:  # The loader fuses only where it knows the rank.
            # This op copies nothing, and built-in Grappler neither removes it nor looks through it.
            name, shape = f"{activation.name}/unfused", StaticShape((-1,) * value.rank)
            guard = graph.add_op(name, "EnsureShape", value, shape=shape, device=value.node.device)
            graph.replace_uses(value, guard.output)


def _activations(graph: Graph) -> list[tuple[Node, Value]]:
    return [(node, _operand(node)) for node in graph.find(_ACTIVATIONS) if node.output.dtype.is_floating]


def _operand(activation: Node) -> Value:
    """What an activation is applied to. A GELU scales it, and may negate it, on its way to the Erf."""
    value = _source(activation.inputs[0])
    for _ in range(2 if activation.op in _ERFS else 0):
        if value.op in ("Mul", "RealDiv", "Neg"):
            value = max(map(_source, value.node.inputs), key=lambda each: not _is_constant(each))
    return value


def _source(value: Value) -> Value:
    while value.op in IDENTITIES or value.op == "IdentityN":
        value = value.node.inputs[value.port]
    return value


def _chains(value: Value) -> Iterator[list[Node]]:
    """The paths from `value` back to a kernel that might take in everything up to the activation."""
    stack = [[value.node]]
    while stack:
        chain = stack.pop()
        last = chain[-1]
        if (last.op in BATCH_NORMS and len(chain) <= 2) or (last.op in _CONTRACTIONS and len(chain) > 1):
            yield chain
        elif last.op in _LINKS and len(chain) <= _MAX_LINKS and len(last.inputs) == 2:
            stack += [[*chain, _source(each).node] for each in last.inputs]


def _scales_by_variable(node: Node) -> bool:
    """The loader gets past a product only by folding a constant factor."""
    return node.op == "Mul" and not any(map(_is_constant, node.inputs))


def _is_fused(chain: list[Node], activation: Node, graph: Graph, context: Context) -> bool:
    """Whether the loader is sure to fuse the chain with the activation."""
    # The loader prunes a training graph to what is fetched, which leaves out the other readers.
    is_shared = any(len(node.output.uses) > 1 for node in chain[activation.op not in ("Relu", "Relu6") :])
    if (is_shared and not context.keeps_gradients) or any(node.pinned for node in chain):
        return False
    *links, kernel = chain
    if kernel.op in BATCH_NORMS:
        return activation.op == "Relu" and not links
    if links[-1].op == "Mul" and kernel.op in ("Conv2D", "Conv3D") and not context.options.freeze:
        if not (_is_constant(kernel.inputs[1]) and any(map(_is_constant, links[-1].inputs))):
            return False
        kernel = links.pop()  # The loader folds a constant scale into a constant filter.
    if not links or len(links) > 2 or links[-1].op not in _BIASES:
        return False
    if len(links) == 1 and links[0].op == "BiasAdd":
        return True
    context.shapes.run(graph)
    bias = links[-1]
    (added,) = [each for each in bias.inputs if _source(each).node is not kernel] or [bias.inputs[1]]
    shape = bias.output.shape
    is_bias = bias.op == "BiasAdd" or bool(shape and added.shape and added.shape == _as_bias(shape, len(added.shape)))
    if len(links) == 1:
        return is_bias
    left, right = links[0].inputs
    return is_bias and links[0].op != "Mul" and left.shape is not None and left.shape == right.shape


def _as_bias(shape: tuple[object, ...], rank: int) -> tuple[object, ...]:
    return (*[1] * (rank - 1), shape[-1])


def _is_constant(value: Value, depth: int = 6) -> bool:
    node = value.node
    if value.const is not None:
        return True
    return depth > 0 and node.attrs.pure and all(_is_constant(each, depth - 1) for each in node.inputs)
