"""The functions of a library that must be left alone, or treated with care."""

from __future__ import annotations

from collections.abc import Iterable

from tf_grappler_py.analysis.target import type_of_device
from tf_grappler_py.ir import Function, Graph, Library, Node
from tf_grappler_py.ir.library import called_names, original_name
from tf_grappler_py.ir.ops import CASES, IFS, LOWER, WHILES

_TPU_OPS = frozenset({"TPUCompile", "TPUPartitionedCall", "TPUReplicateMetadata", "_TPUCompileMlir"})
_XLA_ATTRS = ("_XlaMustCompile", "_XlaCompile", "_xla_compile_id", "_tpu_replicate")


def is_compiled(owner: Function | Node) -> bool:
    """Whether XLA compiles a function, or those that a node runs."""
    return any(map(owner.attrs.get, _XLA_ATTRS)) or (isinstance(owner, Node) and owner.op.startswith(("Xla", "_Xla")))


class Exemptions:
    def __init__(self, graph: Graph, library: Library, roots: Iterable[str] = ()) -> None:
        functions = library.reachable([*called_names(graph.nodes.values()), *roots])
        graphs = [graph, *(function.body for function in functions if function.body is not None)]
        special = [node for each in graphs for node in each.nodes.values() if not node.attrs.pure]
        self.is_tpu_graph = any(node.op in _TPU_OPS for node in special)
        callers = [node for node in special if node.attrs.functions]
        # A rewrite may add ops that XLA lacks, and tf.data optimizes its functions itself.
        foreign = called_names(node for node in callers if is_compiled(node))
        foreign += [f.name for f in functions if is_compiled(f) or f.attrs.get("_tf_data_function")]
        self._exempt = {function.name for function in library.reachable(foreign)}
        gradients = called_names(node for node in callers if node.op == "SymbolicGradient")
        self.differentiated = {function.name for function in library.reachable(gradients)}
        on_cpu = called_names(node for node in callers if type_of_device(node.device) == "CPU")
        self._on_cpu = {original_name(function.name) for function in library.reachable(on_cpu)}
        self._unlowered: set[str] = set()

    def note_unlowered(self, graph: Graph, library: Library, is_unlowered: bool = False) -> None:
        """Remember the functions of the graph's branches and loops that stay functional, once it is optimized."""
        functional = [node for node in graph.find(IFS | CASES | WHILES) if is_unlowered or not node.attrs.get(LOWER)]
        self._unlowered.update(function.name for function in library.reachable(called_names(functional)))

    def runs_unlowered(self, function: Function) -> bool:
        """Whether TensorFlow runs it as it stands, and so hands none of its ops to oneDNN."""
        return function.name in self._unlowered

    def runs_on_cpu(self, function: Function) -> bool:
        """Whether a node on the CPU runs it, or the function that it is a copy of."""
        return original_name(function.name) in self._on_cpu

    def is_exempt(self, function: Function) -> bool:
        return function.name in self._exempt or is_compiled(function)
