"""Optimizes the meta graphs of a model, as protos."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tf_grappler_py.analysis.exemptions import is_compiled
from tf_grappler_py.analysis.shapes import Inference
from tf_grappler_py.analysis.target import Target
from tf_grappler_py.errors import GrapplerError
from tf_grappler_py.ir import Function, Graph, Library, Tensor, constant_attrs
from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.ir.encode import encode_graph
from tf_grappler_py.ir.library import called_names
from tf_grappler_py.ir.ops import PLACEHOLDERS, op_info
from tf_grappler_py.item import Item
from tf_grappler_py.models import references
from tf_grappler_py.models.checkpoints import Checkpoint
from tf_grappler_py.models.freezing import Freezer, Frozen, NotFrozenError
from tf_grappler_py.models.inputs import check_names
from tf_grappler_py.models.objects import signature_functions
from tf_grappler_py.models.pinning import Shapes, enforce_shape, pin_shapes
from tf_grappler_py.models.sharing import share_constants
from tf_grappler_py.models.signatures import Signature, decode, own_signatures, signatures_of
from tf_grappler_py.models.sources import MAX_BINARY_BYTES, Kind, Source
from tf_grappler_py.options import Options
from tf_grappler_py.pipeline import Optimizer, paused_collector
from tf_grappler_py.report import Report
from tf_grappler_py.runtime.xla import compile_regions
from tf_grappler_py.tf_internals import graph_pb2, meta_graph_lib, saved_model_pb2

MAX_FROZEN_BYTES = MAX_BINARY_BYTES - (128 << 20)  # The rest is room for what folding adds.


@dataclass
class Rewritten:
    """An optimized model in memory. Until it is written, it restores its variables from the source's checkpoint."""

    source: Source
    report: Report
    signatures: list[list[Signature]] = field(default_factory=list)  # Of each meta graph, with their pinned shapes.
    keys: set[str] | None = None  # What it needs of the checkpoint, if not all of it.
    object_graph: bytes | None = None  # The checkpoint's, if the objects have changed.
    regions: int = 0  # How many XLA compiles.


class _FreezeFailedError(GrapplerError):
    """The pass was rolled back, so the graph needs the variables that were stripped."""


def rewrite_model(
    source: Source,
    options: Options,
    shapes: Shapes | None = None,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    compiled: frozenset[str] = frozenset(),
) -> Rewritten:
    """Optimize a copy of every meta graph of `source`. XLA gets the `compiled` ops of a TF2 model's signatures."""
    report = Report()
    with paused_collector():
        try:
            return _rewrite(source, options, shapes or {}, fetches, feeds, report, compiled)
        except _FreezeFailedError:
            report = Report(passes=[run for run in report.passes if run.error])
            report.note("Nothing was frozen: the pass failed.")
            return _rewrite(source, options.changed(freeze=False), shapes or {}, fetches, feeds, report)


def _rewrite(
    source: Source,
    options: Options,
    shapes: Shapes,
    fetches: Sequence[str],
    feeds: Sequence[str],
    report: Report,
    compiled: frozenset[str] = frozenset(),
) -> Rewritten:
    proto = saved_model_pb2.SavedModel()
    proto.CopyFrom(source.proto)
    result = Rewritten(dataclasses.replace(source, proto=proto), report)
    declared = [signatures_of(source, meta_graph, fetches, feeds) for meta_graph in proto.meta_graphs]
    check_names(list(shapes), [signature for signatures in declared for signature in signatures])
    is_freezing = options.freeze and "freeze" not in options.disable
    checkpoint = Checkpoint(source.checkpoint if is_freezing else None)
    budget = MAX_FROZEN_BYTES - (proto.ByteSize() if is_freezing else 0)
    outcomes: list[Frozen | None] = []
    for meta_graph, signatures in zip(proto.meta_graphs, declared):
        pinned = pin_shapes(meta_graph, signatures, shapes) if shapes else {}
        signatures = signatures_of(source, meta_graph, fetches, feeds) if shapes else signatures
        frozen = None
        if is_freezing and source.kind is Kind.GRAPH_DEF:
            report.note("Nothing was frozen: a GraphDef does not hold the values of its variables.")
        elif is_freezing:
            try:
                frozen = Freezer(meta_graph, [*signatures, *own_signatures(meta_graph)], checkpoint).strip(
                    budget, report
                )
                budget -= frozen.nbytes
            except NotFrozenError as reason:
                report.note(f"Nothing was frozen: {reason}.")
        rewriter = _Rewriter(meta_graph, options.changed(freeze=frozen is not None), report, frozen)
        if meta_graph.object_graph_def.nodes:
            result.regions += rewriter.rewrite_functions(pinned, compiled)
        else:
            rewriter.rewrite_graph(signatures, source.kind)
        result.signatures.append(signatures)
        outcomes.append(frozen)
    if None not in outcomes:
        result.keys = {key for frozen in outcomes if frozen for key in frozen.keys}
    result.object_graph = outcomes[0].object_graph if outcomes[0] else None
    report.frozen = list(dict.fromkeys(report.frozen))
    return result


class _Rewriter:
    """Edits one meta graph in place. Unless it is frozen, it keeps its gradients."""

    def __init__(self, meta_graph: Any, options: Options, report: Report, frozen: Frozen | None) -> None:
        self._meta_graph = meta_graph
        self._options = options
        self._report = report
        self._frozen = frozen

    def _optimizer(self, shapes: Inference) -> Optimizer:
        target = Target.of(self._options.devices, portable=self._options.portable is not False)
        return Optimizer(self._options, target, shapes, self._report)

    def rewrite_graph(self, signatures: Sequence[Signature], kind: Kind) -> None:
        """For a graph that a Session runs, in which the signatures share nodes."""
        meta_graph, frozen = self._meta_graph, self._frozen
        signatures = [*signatures, *own_signatures(meta_graph)]
        ops = {node.name: node.op for node in meta_graph.graph_def.node}
        listed = {key: references.entries(meta_graph, key) for key in sorted(meta_graph.collection_def)}
        kept = [name for entries in listed.values() for entry in entries for name in entry if name in ops]
        kept += [*references.loader_nodes(meta_graph), *references.saver_nodes(meta_graph)]
        if kind is not Kind.GRAPH_DEF:
            kept += [name for name, op in ops.items() if op in PLACEHOLDERS]
        fed = [name for signature in signatures for name in signature.feeds]
        fed += [*references.asset_files(meta_graph), *references.saver_nodes(meta_graph)[:1]]
        item = Item(
            meta_graph.graph_def,
            fetches=[name for signature in signatures for name in signature.fetches],
            feeds=list(dict.fromkeys(name if ":" in name else f"{name}:0" for name in fed)),
            keep_ops=kept,
            save_op=meta_graph.saver_def.save_tensor_name,
            restore_op=meta_graph.saver_def.restore_op_name,
        )
        graph, shapes = item.load()
        # Gradients through Switch and Merge are built from the contexts, which list the nodes as they are.
        for name in {name for key in references.CONTEXTS for entry in listed.get(key, ()) for name in entry}:
            if name in graph.nodes:
                graph.nodes[name].sealed = True
        values = frozen.values if frozen else {}
        for node in [graph.nodes[name] for name in values if graph.nodes[name].attrs.has_ref_outputs]:
            graph.set_attrs(node, constant_attrs(values[node.name]))  # Before its readers are sealed.
        handles = {name: tensor for name, tensor in values.items() if graph.nodes[name].op != "Const"}
        keeps_gradients = kind is not Kind.GRAPH_DEF and not frozen
        self._optimizer(shapes).run(graph, item=item, keeps_gradients=keeps_gradients, frozen=handles)
        self._check_frozen()
        self._write(graph, shapes.library, [], keep_names=kind is Kind.SAVED_MODEL)

    def rewrite_functions(self, pinned: Mapping[str, list[int]], compiled: frozenset[str]) -> int:
        """For a TF2 model. Both kinds of loader run its signatures' functions, so those hold the result.

        Returns how many regions XLA compiles.
        """
        objects = self._meta_graph.object_graph_def
        graph, library = decode(self._meta_graph)
        shapes, regions = Inference(library), 0
        optimizer = self._optimizer(shapes)
        roots = sorted(objects.concrete_functions)
        if not self._frozen:
            roots += _protect_custom_gradients(objects, library)
            roots += sorted(self._meta_graph.meta_info_def.function_aliases)
        for name in signature_functions(objects) or sorted(objects.concrete_functions):
            function = library.get(name)
            if function is None or function.body is None:
                self._report.note(f"{name} was left as it is: it holds an op that is not registered here.")
                continue
            weights = self._frozen.arguments[name] if self._frozen else {}
            values = {function.body.args[place].name: tensor for place, tensor in weights.items()}
            if values or not is_compiled(function):
                optimizer.run(function.body, keeps_gradients=not self._frozen, frozen=values)
            self._check_frozen()
            _remove_arguments(function, weights)
            if compiled:
                regions += compile_regions(function.body, shapes, compiled)
            for index in pinned.get(name, ()):
                enforce_shape(function.body, index)
        share_constants(library, roots)
        self._write(graph, library, roots, keep_names=True)
        return regions

    def _check_frozen(self) -> None:
        if self._frozen and any(run.name == "freeze" and run.error for run in self._report.passes):
            raise _FreezeFailedError

    def _write(self, graph: Graph, library: Library, roots: list[str], keep_names: bool) -> None:
        meta_graph = self._meta_graph
        names = [function.name for function in library] if keep_names else []
        if not self._frozen:
            roots = [*roots, *(each.gradient_func for each in library.proto.registered_gradients)]
        functions = library.export([*called_names(graph.order()), *roots], names)
        graph_def = graph_pb2.GraphDef()
        encode_graph(graph, graph_def.node, functions.relink)
        if functions.protos:
            functions.write(graph_def.library)
        meta_graph.graph_def.ClearField("node")
        meta_graph.graph_def.ClearField("library")
        meta_graph.graph_def.MergeFrom(graph_def)
        _update_info(meta_graph, functions.protos)


def _protect_custom_gradients(objects: Any, library: Library) -> list[str]:
    """A saved gradient captures tensors of a function by name, so those stay, and the function is not inlined."""
    hosts = []
    for captured in (node.captured_tensor for node in objects.nodes if node.HasField("captured_tensor")):
        hosts.append(captured.concrete_function)
        function = library.get(captured.concrete_function)
        if function and function.body and (node := function.body.nodes.get(node_name(captured.name))):
            node.pinned = True
    library.has_custom_gradient.update(hosts)
    return hosts


def _remove_arguments(function: Function, weights: Mapping[int, Tensor]) -> None:
    body = function.body
    assert body is not None
    places = range(-len(body.args), 0)
    for place in weights:
        body.move_followers(body.args[place], [])
        body.remove(body.args[place])
    body.args = [arg for arg in body.args if arg.attached]
    if shapes := function.attrs.get("_input_shapes"):
        function.attrs["_input_shapes"] = tuple(shape for place, shape in zip(places, shapes) if place not in weights)


def _update_info(meta_graph: Any, functions: Iterable[str]) -> None:
    info = meta_graph.meta_info_def
    for name in set(info.function_aliases).difference(functions):
        del info.function_aliases[name]
    if info.stripped_op_list.op:
        listed = {op.name: op for op in info.stripped_op_list.op}
        used = sorted(meta_graph_lib.ops_used_by_graph_def(meta_graph.graph_def))
        definitions = [listed.get(op) or ((known := op_info(op)) and known.definition) for op in used]
        info.stripped_op_list.CopyFrom(type(info.stripped_op_list)(op=filter(None, definitions)))
    if info.stripped_default_attrs:  # An older server may not know an attribute that was added since.
        meta_graph_lib.strip_graph_default_valued_attrs(meta_graph)
