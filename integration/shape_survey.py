"""Holds inferred shapes against real runs and against built-in Grappler's, on every workload and corpus model.

python -m integration.shape_survey [NAME ...]
"""

import argparse
import collections
import copy
import dataclasses
import re
import sys

import tensorflow as tf
from tensorflow.python.grappler import item as builtin
from tensorflow.python.saved_model import loader_impl

from tests.analysis.shapes.oracle import Sizes
from tests.shared import shared_module
from tf_grappler_py import GraphProperties, Item, optimize_graph_def
from tf_grappler_py.analysis.shapes.control_flow import loop_invariant_facts
from tf_grappler_py.inspection.subject import Subject
from tf_grappler_py.ir.ops import WHILES
from tf_grappler_py.options import RewriterConfig

_IN_LOOP = re.compile(r"(.*)/body/_\d+/(.*)")
_INLINE = RewriterConfig(optimizers=["function"], function_optimization=RewriterConfig.AGGRESSIVE)


def workload_subjects(name):
    """As it is traced, and with its batch size left open."""
    workload = shared_module("yardstick/workloads.py").build(name)
    function = tf.function(workload.fn)
    open_batch = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in workload.args]
    for label, signature in ((name, workload.args), (f"{name}, any batch", open_batch)):
        yield label, Subject.of(function.get_concrete_function(*signature), feeds=workload.args)


def corpus_subjects(entry):
    corpus = shared_module("corpus/load.py")
    path, inputs = corpus.ROOT / entry["path"], corpus.inputs(entry)
    if entry["kind"] == "graph_def":
        yield entry["name"], Subject(Item(corpus.read_graph_def(path), entry["fetches"], inputs))
        return
    meta_graph = loader_impl.SavedModelLoader(str(path)).get_meta_graph_def_from_tags(entry["tags"])
    signature, saver = meta_graph.signature_def[entry["signature"]], meta_graph.saver_def
    if any(info.HasField("coo_sparse") for info in signature.inputs.values()):
        function = tf.saved_model.load(str(path), entry["tags"]).signatures[entry["signature"]]
        feeds = {tensor.name: inputs[key] for key, tensor in zip(function._arg_keywords, function.inputs)}
    else:
        feeds = {info.name: inputs[key] for key, info in signature.inputs.items()}
    feeds |= loader_impl.get_asset_tensors(str(path), meta_graph)
    init_ops = [info.name for info in meta_graph.signature_def["__saved_model_init_op"].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
        init_ops += meta_graph.collection_def[key].node_list.value
    if saver.restore_op_name:
        feeds[saver.filename_tensor_name] = str(path / "variables" / "variables")
        init_ops.insert(0, saver.restore_op_name)
    fetches = [info.name or info.coo_sparse.values_tensor_name for info in signature.outputs.values()]
    yield entry["name"], Subject(Item(meta_graph.graph_def, fetches, feeds, init_ops=init_ops))


def subjects(name):
    entries = {entry["name"]: entry for entry in shared_module("corpus/load.py").entries()}
    return corpus_subjects(entries[name]) if name in entries else workload_subjects(name)


def inlined(subject):
    """So that the tensors inside calls and loops are seen too, and one trip after another."""
    for function in subject.item.graph_def.library.function:
        for name in ("api_implements", "api_preferred_device"):
            function.attr.pop(name, None)
    graph_def = optimize_graph_def(subject.item, config=_INLINE).graph_def
    for node in graph_def.node:
        if node.op in WHILES:
            node.attr["_lower_using_switch_merge"].b = True
        if "parallel_iterations" in node.attr:
            node.attr["parallel_iterations"].i = 1
    return dataclasses.replace(subject, item=subject.item.with_graph(graph_def))


def contradictions(subject):
    """How many tensors of a real run were compared with the shapes that rules rely on, and the faults."""
    graph, shapes = subject.item.load()
    shapes.run(graph)
    bodies = {}
    for loop in graph.find(WHILES):
        body = bodies[loop.name] = shapes.library.body(loop.attrs["body"]).copy()
        shapes.assume(body, loop_invariant_facts(loop, shapes))
        shapes.run(body)
    runs = collections.defaultdict(list)
    for execution in subject.run():
        loop, inner = match.groups() if (match := _IN_LOOP.fullmatch(execution.node)) else (None, None)
        node = bodies[loop].nodes.get(inner) if loop in bodies else graph.nodes.get(execution.node)
        if execution.in_graph and node:
            runs[node, loop].append(execution.outputs)
    # A symbol from inside a loop has one size on each trip.
    outside, trips, count = Sizes(), {}, 0
    for name, array in subject.fed_values.items():
        node_name, port = name.split(":")
        if graph.nodes[node_name].op == "Placeholder":
            outside.check(name, graph.nodes[node_name].outputs[int(port)].shape, array.shape)
    for (node, loop), seen in sorted(runs.items(), key=lambda each: len(each[1]) > 1):
        for trip, outputs in enumerate(seen):
            if len(seen) > 1 and (loop, trip) not in trips:
                trips[loop, trip] = copy.copy(outside)
                trips[loop, trip].seen = dict(outside.seen)
            for value in node.outputs:
                if value.port in outputs and (value.uses or not value.port):
                    count += 1
                    trips.get((loop, trip), outside).check(value.name, value.shape, outputs[value.port][1])
    return count, outside.faults


def vaguer_than_builtin(item):
    """How many tensors built-in Grappler describes, and those of which it knows a rank, size or equality more."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=item.graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(item.fetches)
    ours = GraphProperties(dataclasses.replace(item, feeds=list(item.feeds))).infer_statically()
    count, vaguer, symbols = 0, [], {}
    for name, outputs in sorted(builtin.Item(meta_graph).GetOpProperties().items()):
        for port, (theirs, own) in enumerate(zip(outputs, ours.outputs(name))):
            count += 1
            sizes = [dim.size for dim in theirs.shape.dim]
            if theirs.shape.unknown_rank:
                continue
            is_precise = own.shape is not None and len(own.shape) == len(sizes)
            for size, our_size in zip(sizes, own.shape or ()):
                if size >= 0 or (size < -1 and our_size < 0):
                    is_precise &= our_size == (size if size >= 0 else symbols.setdefault(size, our_size))
            if not is_precise:
                vaguer.append(f"{name}:{port}: built-in has {sizes}, and we {own.shape}")
    return count, vaguer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads and corpus models (default: all)")
    parser.add_argument("--show", type=int, default=3, help="how many differences to list for each graph")
    arguments = parser.parse_args()
    everything = [*shared_module("yardstick/workloads.py").BUILDERS]
    everything += [entry["name"] for entry in shared_module("corpus/load.py").entries()]
    totals = collections.Counter()
    for name in arguments.names or everything:
        for label, subject in subjects(name):
            (seen, faults), (described, vaguer) = contradictions(inlined(subject)), vaguer_than_builtin(subject.item)
            totals.update(seen=seen, faults=len(faults), described=described, vaguer=len(vaguer))
            print(f"{label:28} wrong: {len(faults)} of {seen:<6} vaguer: {len(vaguer)} of {described}", flush=True)
            for line in faults[: arguments.show] + vaguer[: arguments.show]:
                print(f"    {line}")
    precise = 1 - totals["vaguer"] / totals["described"]
    print(f"{totals['faults']} of {totals['seen']} shapes seen in runs contradict the inferred ones.")
    print(f"{precise:.2%} of {totals['described']} tensors are known at least as well as by built-in Grappler.")
    return int(totals["faults"] > 0 or precise < 0.99)


if __name__ == "__main__":
    sys.exit(main())
