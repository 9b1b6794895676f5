"""The ways in which a model is called: its own signatures, or the feeds and fetches of a bare graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tf_grappler_py.errors import InvalidGraphError, OptionError
from tf_grappler_py.ir import Graph, Library, Node, Value
from tf_grappler_py.ir.attrs import decode_shape
from tf_grappler_py.ir.decode import find_node, find_value, node_name
from tf_grappler_py.ir.ops import PLACEHOLDERS, VARIABLES
from tf_grappler_py.models.sources import Kind, Source

INIT_SIGNATURE = "__saved_model_init_op"
_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21
_SPARSE_PARTS = ("indices", "values", "dense_shape")


class Port(NamedTuple):
    """A dense tensor that is fed or fetched. For an op that is only run, `name` has no colon."""

    name: str
    dtype: tf.DType | None
    shape: tuple[int, ...] | None  # With -1 for an unknown size.
    part: str = ""  # Of a sparse tensor: indices, values or dense_shape. Of a ragged one: flat_values or row_splits.
    whole: str = ""  # The key of that sparse or ragged tensor.
    has_default: bool = False


@dataclass(frozen=True)
class Signature:
    """A sparse `x` has the keys `x_indices`, `x_values` and `x_dense_shape`, and a ragged one `x_0`, `x_1`..."""

    name: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    @property
    def feeds(self) -> list[str]:
        return [port.name for port in self.inputs.values()]

    @property
    def fetches(self) -> list[str]:
        return [port.name for port in self.outputs.values()]

    def by_tensor(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {self.inputs[key].name: value for key, value in inputs.items()}


def decode(meta_graph: Any) -> tuple[Graph, Library]:
    """The main graph in the IR. An ill-formed one is an error."""
    library = Library(meta_graph.graph_def.library)
    graph = library.decoder.graph("main graph", meta_graph.graph_def.node)
    graph.order()
    return graph, library


def signatures_of(
    source: Source, meta_graph: Any, fetches: Sequence[str] = (), feeds: Sequence[str] = ()
) -> list[Signature]:
    """The signatures of a meta graph, the default one first. A graph file has one, made of `fetches` and `feeds`."""
    if source.kind is Kind.SAVED_MODEL and (fetches or feeds):
        raise OptionError("fetches and feeds are for graph files: a SavedModel's signatures name its own")
    own = own_signatures(meta_graph)
    if source.kind is Kind.SAVED_MODEL or (own and not fetches and not feeds):
        return own
    return [_graph_signature(meta_graph, fetches, feeds)]


def own_signatures(meta_graph: Any) -> list[Signature]:
    defined = meta_graph.signature_def
    names = sorted(set(defined) - {INIT_SIGNATURE}, key=lambda name: (name != "serving_default", name))
    return [Signature(name, _ports(defined[name].inputs), _ports(defined[name].outputs)) for name in names]


def _ports(infos: Any) -> dict[str, Port]:
    return {part: port for key in sorted(infos) for part, port in _flatten(key, infos[key])}


def _flatten(key: str, info: Any) -> Iterator[tuple[str, Port]]:
    dtype = tf.as_dtype(info.dtype).base_dtype if info.dtype else None
    shape = decode_shape(info.tensor_shape).dims if info.HasField("tensor_shape") else None
    if info.HasField("coo_sparse"):
        rank = -1 if shape is None else len(shape)
        for part, kind, dims in zip(_SPARSE_PARTS, (tf.int64, dtype, tf.int64), ((-1, rank), (-1,), (rank,))):
            yield f"{key}_{part}", Port(getattr(info.coo_sparse, f"{part}_tensor_name"), kind, dims, part, key)
    elif info.HasField("composite_tensor"):
        spec, components = info.composite_tensor.type_spec, info.composite_tensor.components
        is_sparse = spec.type_spec_class == spec.SPARSE_TENSOR_SPEC
        ragged = ("flat_values", *["row_splits"] * len(components))
        parts = _SPARSE_PARTS if is_sparse else ragged if spec.type_spec_class == spec.RAGGED_TENSOR_SPEC else ()
        for index, component in enumerate(components):
            for name, port in _flatten(f"{key}_{parts[index] if is_sparse else index}", component):
                yield name, port._replace(part=parts[index], whole=key) if parts else port
    else:
        yield key, Port(info.name if ":" in info.name or dtype is None else f"{info.name}:0", dtype, shape)


def _graph_signature(meta_graph: Any, fetches: Sequence[str], feeds: Sequence[str]) -> Signature:
    graph, _ = decode(meta_graph)
    is_old = meta_graph.graph_def.versions.producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK
    fetched = [_fetched(graph, name) for name in fetches] or _evident_outputs(graph, meta_graph)
    fed = [find_value(graph, name) for name in feeds]
    needed = needed_nodes(graph, [port.name for port in fetched], [value.name for value in fed])
    fed += [node.output for node in graph.find(PLACEHOLDERS) if node in needed]
    inputs = {value.name: _port(value, is_old) for value in fed}
    return Signature("graph", inputs, {port.name: port for port in fetched})


def _fetched(graph: Graph, name: str) -> Port:
    node = find_node(graph, node_name(name))
    is_only_run = name.startswith("^") or (":" not in name and node.attrs.info and not node.outputs)
    return Port(node.name, None, None) if is_only_run else _port(find_value(graph, name))


def _port(value: Value, is_old: bool = False) -> Port:
    shape = value.const.shape if value.const is not None else None
    if value.op in PLACEHOLDERS:
        shape = value.node.attrs["shape"].dims
        shape = None if is_old and shape == () and value.op == "Placeholder" else shape
    dtype = value.dtype and value.dtype.base_dtype
    return Port(value.name, dtype, shape, has_default=value.op == "PlaceholderWithDefault")


def _evident_outputs(graph: Graph, meta_graph: Any) -> list[Port]:
    """The outputs of the nodes that nothing follows, apart from stray sources and the saver."""
    saver = {node_name(meta_graph.saver_def.save_tensor_name), meta_graph.saver_def.restore_op_name}
    ends = [node for node in graph.order() if node.is_unused and node.name not in saver]
    computed = [node for node in ends if node.op not in PLACEHOLDERS | VARIABLES | {"Const"}] or ends
    names = [name for node in computed for name in [value.name for value in node.outputs] or [node.name]]
    if not names:
        raise InvalidGraphError("the graph has no evident output: name one as a fetch")
    return [_fetched(graph, name) for name in names]


def needed_nodes(graph: Graph, fetches: Iterable[str], feeds: Iterable[str] = ()) -> dict[Node, None]:
    """The nodes that one call runs."""
    fed = {find_value(graph, name) for name in feeds}
    computed = [name for name in fetches if ":" not in name or find_value(graph, name) not in fed]
    stack = [find_node(graph, node_name(name)) for name in computed]
    reached = dict.fromkeys(stack)
    while stack:
        node = stack.pop()
        controls = (each for each in node.controls if each.op != "Placeholder" or each.output not in fed)
        for before in (*(value.node for value in node.inputs if value not in fed), *controls):
            if before not in reached:
                reached[before] = None
                stack.append(before)
    return reached
