"""Counts the nodes that built-in Grappler and this package leave of each workload and corpus GraphDef.

    python -m integration.benchmarks.node_counts [NAME ...] [--cache FOLDER] [--ops]

Both start from the same graph, unplaced so that neither fuses, and with control flow that neither lowers.
"""

import argparse
import collections
import json
import statistics
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from tests.shared import shared_module
from tf_grappler_py import optimize_graph_def

MAX_RATIO = 1.05
MAX_MEAN_RATIO = 0.85
MAX_SECOND_CHANGE = 0.01  # The share of nodes that a second run may still rewrite or remove.


def trace(name):
    """A workload's graph, feeds and fetches. Its variables become `VarHandleOp`s, whose shapes both sides read."""
    workload = shared_module("yardstick/workloads.py").build(name)
    graph = tf.function(workload.fn).get_concrete_function(*workload.args).graph
    graph_def, feeds = graph.as_graph_def(), [tensor.name for tensor in graph.inputs]
    nodes = {node.name: node for node in graph_def.node}
    variables = {variable.handle.ref(): variable for variable in graph.variables}
    for outside, inside in graph.captures:
        if (variable := variables.get(outside.ref())) is not None:
            node = nodes[inside.op.name]
            node.op = "VarHandleOp"
            node.ClearField("attr")
            node.attr["shared_name"].s = node.name.encode()
            node.attr["dtype"].type = variable.dtype.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
            feeds.remove(inside.name)
    effects = graph.control_outputs if workload.trains else []
    return graph_def, feeds, [each.name for each in (*graph.outputs, *effects)]


def workload_graph(name, cache):
    if cache is None:
        return trace(name)
    graph_file, names_file = cache / f"{name}.pb", cache / f"{name}.json"
    if not names_file.exists():
        graph_def, feeds, fetches = trace(name)
        cache.mkdir(parents=True, exist_ok=True)
        graph_file.write_bytes(graph_def.SerializeToString())
        names_file.write_text(json.dumps({"feeds": feeds, "fetches": fetches}))
    names = json.loads(names_file.read_text())
    return tf.compat.v1.GraphDef.FromString(graph_file.read_bytes()), names["feeds"], names["fetches"]


def make_comparable(graph_def):
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            node.device = ""
            node.attr.pop("_lower_using_switch_merge", None)


def builtin_grappler(graph_def, fetches):
    """It takes the placeholders for the feeds."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(fetches)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.SetInParent()
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def count_ops(graph_def):
    """In the main graph and the functions that it reaches."""
    unseen = {function.signature.name: function for function in graph_def.library.function}
    counts, nodes = collections.Counter(), list(graph_def.node)
    while nodes:
        node = nodes.pop()
        counts[node.op] += 1
        named = [ref.name for attr in node.attr.values() for ref in (attr.func, *attr.list.func)]
        nodes += [inner for name in (node.op, *named) if name in unseen for inner in unseen.pop(name).node_def]
    return counts


def optimize(graph_def, feeds, fetches):
    graph_def, report = optimize_graph_def(graph_def, fetches, feeds)
    if errors := [f"{run.name}: {run.error}" for run in report.passes if run.error]:
        raise RuntimeError(errors[0])
    return graph_def, report


def measure(name, graph_def, feeds, fetches, shows_ops):
    """Prints a row. Returns the ratio of node counts, and the share of nodes that a second run changes."""
    make_comparable(graph_def)
    theirs = count_ops(builtin_grappler(graph_def, fetches))
    placeholders = {f"{node.name}:0" for node in graph_def.node if node.op == "Placeholder"}
    feeds = [name for name in feeds if name in placeholders]
    once, _ = optimize(graph_def, feeds, fetches)
    twice, report = optimize(once, feeds, fetches)
    ours, again = count_ops(once), count_ops(twice)
    # Each run takes out the EnsureShape guards against the loader's fusions, and puts them back.
    changes = max(sum(report.rules.values()) - ours["EnsureShape"], (ours - again).total(), (again - ours).total())
    ratio = ours.total() / theirs.total()
    print(f"{name:18}{count_ops(graph_def).total():9}{theirs.total():9}{ours.total():9}{ratio:9.2f}{changes:9}")
    if shows_ops:
        print(f"    we leave more: {dict(ours - theirs)}\n    we leave fewer: {dict(theirs - ours)}")
        print(f"    second run: {dict(report.rules)}, removes {dict(ours - again)}")
    return ratio, changes / ours.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads and corpus GraphDefs (default: all)")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the traced workloads between runs")
    parser.add_argument("--ops", action="store_true", help="list the ops in which the two sides differ")
    arguments = parser.parse_args()
    corpus, workloads = shared_module("corpus/load.py"), shared_module("yardstick/workloads.py").BUILDERS
    entries = {entry["name"]: entry for entry in corpus.entries() if entry["kind"] == "graph_def"}
    if unknown := set(arguments.names) - {*workloads, *entries}:
        parser.error(f"there is no graph {min(unknown)!r}: choose from {', '.join([*workloads, *entries])}")
    print(f"{'graph':18}{'original':>9}{'built-in':>9}{'ours':>9}{'ratio':>9}{'again':>9}")
    rows = []
    for name in arguments.names or [*workloads, *entries]:
        if entry := entries.get(name):
            graph = corpus.read_graph_def(corpus.ROOT / entry["path"]), entry["feeds"], entry["fetches"]
        else:
            graph = workload_graph(name, arguments.cache)
        rows.append(measure(name, *graph, arguments.ops))
    ratios, changes = zip(*rows)
    checks = {
        "largest ratio": (max(ratios), MAX_RATIO),
        "geometric mean": (statistics.geometric_mean(ratios), MAX_MEAN_RATIO),
        "largest share changed by a second run": (max(changes), MAX_SECOND_CHANGE),
    }
    for what, (figure, limit) in checks.items():
        print(f"{what}: {figure:.3f} ({'within' if figure <= limit else 'OVER'} {limit})")
    return int(any(figure > limit for figure, limit in checks.values()))


if __name__ == "__main__":
    sys.exit(main())
