"""Optimizes the yardstick's workloads for described GPUs, and asks the registry for a GPU kernel for each node.

python -m integration.gpu_kernels [NAME ...]
"""

import argparse
import collections
import sys

import tensorflow as tf

from tests.devices import AMPERE, PASCAL
from tests.shared import shared_module
from tf_grappler_py import optimize
from tf_grappler_py.analysis.target import has_kernel
from tf_grappler_py.ir import Library
from tf_grappler_py.ir.library import called_names

SETTINGS = {
    "Pascal": {"devices": PASCAL},
    "Pascal, frozen, fast math": {"devices": PASCAL, "freeze": True, "fast_math": True},
    "Ampere, frozen": {"devices": AMPERE, "freeze": True},
    "Ampere, float16": {"devices": AMPERE, "precision": "float16"},
    "Ampere, frozen, bfloat16": {"devices": AMPERE, "freeze": True, "precision": "bfloat16"},
}


def ops_without_a_gpu_kernel(concrete):
    """How many nodes the graph and its functions have, and how many of each op and type cannot run on a GPU."""
    graph_def = concrete.graph.as_graph_def()
    library = Library(graph_def.library)
    nodes = list(library.decoder.graph("", graph_def.node))
    nodes += [node for function in library.reachable(called_names(nodes)) for node in function.body]
    ops = [node for node in nodes if node.attrs.info and node.op != "Placeholder"]
    missing = [node for node in ops if not has_kernel(node.attrs, "GPU")]
    return len(ops), collections.Counter((node.op, *(value.dtype.name for value in node.inputs)) for node in missing)


def survey(name):
    """Yields each setting with its number of nodes, and what it has beyond the workload's own ops for the CPU."""
    workload = shared_module("yardstick/workloads.py").build(name)
    traced = tf.function(workload.fn).get_concrete_function(*workload.args)
    _, own = ops_without_a_gpu_kernel(traced)
    for label, options in SETTINGS.items():
        function = optimize(traced, **options)
        count, missing = ops_without_a_gpu_kernel(function)
        faults = [f"{run.name} failed: {run.error}" for run in function.report.passes if run.error]
        yield label, count, sum(own.values()), faults + [f"{n} x {op}" for op, n in (missing - own).items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(shared_module("yardstick/workloads.py").BUILDERS))
    failed = False
    for name in parser.parse_args().names:
        for label, count, own, faults in survey(name):
            verdict = "; ".join(faults) or "all have a GPU kernel" + f", but for {own} of the model's own" * bool(own)
            print(f"{name:16} {label:26} {count:5} nodes: {verdict}", flush=True)
            failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
