"""What a model holds."""

from __future__ import annotations

from collections import Counter
from typing import Any

from rich.filesize import decimal

from tf_grappler_py.analysis.memory import Simulation
from tf_grappler_py.analysis.target import Target
from tf_grappler_py.display import Block, Displayed, Table, counted
from tf_grappler_py.ir import StaticShape, Tensor
from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.item import Item
from tf_grappler_py.models.checkpoints import OBJECT_GRAPH_KEY, Checkpoint
from tf_grappler_py.models.inputs import check_names
from tf_grappler_py.models.pinning import Shapes, pin_shapes
from tf_grappler_py.models.signatures import Port, Signature, decode, signatures_of
from tf_grappler_py.models.sources import Source
from tf_grappler_py.options import Options, RewriterConfig
from tf_grappler_py.pipeline import Optimizer


class Inspection(Displayed):
    """`shapes` pins inputs for the estimate of memory, in `source` itself. Other open sizes count as 1."""

    def __init__(self, source: Source, shapes: Shapes) -> None:
        self._source = source
        declared = [signatures_of(source, meta_graph) for meta_graph in source.meta_graphs]
        check_names(list(shapes), [each for signatures in declared for each in signatures])
        self._graphs = [_describe(source, meta_graph, shapes) for meta_graph in source.meta_graphs]
        checkpoint = Checkpoint(source.checkpoint)
        self._variable_bytes = [checkpoint.nbytes(key) for key in checkpoint.dtypes if key != OBJECT_GRAPH_KEY]

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self._source.path),
            "kind": self._source.kind.value,
            "variables": len(self._variable_bytes),
            "variable_bytes": sum(self._variable_bytes),
            "meta_graphs": self._graphs,
        }

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [f"{self._source.kind.value} {self._source.path}"]
        variables = f"{decimal(sum(self._variable_bytes))} in {counted(len(self._variable_bytes), 'variable')}"
        for graph in self._graphs:
            tags = f"Tags {', '.join(graph['tags'])}: " if graph["tags"] else ""
            blocks += [
                f"\n{tags}{counted(graph['nodes'], 'node')}, {counted(graph['functions'], 'function')}",
                f"Weights: {variables}, {decimal(graph['constant_bytes'])} in constants",
            ]
            for name, signature in graph["signatures"].items():
                blocks += _signature_blocks(name, signature)
            blocks.append(Table(["Op", "Count"], [[op, f"{n:,}"] for op, n in graph["ops"].items()], numeric=(1,)))
        return blocks


def _signature_blocks(name: str, signature: dict[str, Any]) -> list[Block]:
    bound = "at least" if signature["unknown_sizes"] else "about"
    memory = f"{bound} {decimal(signature['peak_memory_bytes'])}, with open sizes taken as 1"
    rows = [
        [side[:-1], key, port["dtype"] or "", "any" if port["shape"] is None else str(port["shape"]), port["tensor"]]
        for side in ("inputs", "outputs")
        for key, port in signature[side].items()
    ]
    return [Table([f"Signature {name}", "Name", "Type", "Shape", "Tensor"], rows), f"Peak memory: {memory}"]


def _describe(source: Source, meta_graph: Any, shapes: Shapes) -> dict[str, Any]:
    decode(meta_graph)  # An ill-formed graph is an error.
    pin_shapes(meta_graph, signatures_of(source, meta_graph), shapes)
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    constants = [node.attr["value"].tensor for node in nodes if node.op == "Const" and "value" in node.attr]
    return {
        "tags": list(meta_graph.meta_info_def.tags),
        "nodes": len(nodes),
        "functions": len(functions),
        "constant_bytes": sum(Tensor.from_proto(tensor).nbytes for tensor in constants),
        "ops": dict(Counter(node.op for node in nodes).most_common()),
        "signatures": {each.name: _signature(meta_graph, each) for each in signatures_of(source, meta_graph)},
    }


def _signature(meta_graph: Any, signature: Signature) -> dict[str, Any]:
    return {
        "inputs": {key: _port(port) for key, port in signature.inputs.items()},
        "outputs": {key: _port(port) for key, port in signature.outputs.items()},
        **_peak_memory(meta_graph, signature),
    }


def _port(port: Port) -> dict[str, Any]:
    shape = None if port.shape is None else list(port.shape)
    return {"tensor": port.name, "dtype": port.dtype and port.dtype.name, "shape": shape}


def _peak_memory(meta_graph: Any, signature: Signature) -> dict[str, int]:
    item = Item(meta_graph.graph_def, signature.fetches, signature.feeds, optimize_function_library=False)
    graph, shapes = item.load()
    for port in signature.inputs.values():
        node = graph.nodes[node_name(port.name)]
        if node.op == "Placeholder" and port.shape is not None:
            smallest = StaticShape(tuple(1 if size < 0 else size for size in port.shape))
            graph.set_attrs(node, node.attrs.changed(without=["_output_shapes"], shape=smallest))
    options = Options.parse({"config": RewriterConfig(optimizers=["function", "pruning"], min_graph_nodes=-1)})
    Optimizer(options, Target.of(None, portable=True), shapes).run(graph, item=item)
    simulation = Simulation(graph, shapes)
    return {"peak_memory_bytes": simulation.usage().peak_bytes, "unknown_sizes": len(simulation.unknown)}
