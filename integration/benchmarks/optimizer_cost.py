"""The time and memory that optimizing takes, beside built-in Grappler. Prints Markdown tables.

    python -m integration.benchmarks.optimizer_cost generated [NAME ...] [--nodes 10000 100000] [--alone]
    python -m integration.benchmarks.optimizer_cost workloads [NAME ...] [--cache FOLDER]

A generated graph is optimized in a new process for each side and size, after a small graph of its kind.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from pathlib import Path

from integration.benchmarks import generated
from integration.benchmarks.node_counts import builtin_grappler, optimize, workload_graph
from integration.benchmarks.speed import print_row
from tests.shared import shared_module

SIDES = {"ours": lambda graph_def, fetches: optimize(graph_def, [], fetches), "built-in": builtin_grappler}


def timed(side, graph_def, fetches):
    start = time.perf_counter()
    SIDES[side](graph_def, fetches)
    return time.perf_counter() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def cost(side, name, nodes):
    """Seconds, and how far the process's peak memory rose."""
    timed(side, *generated.BUILDERS[name](200))
    graph = generated.BUILDERS[name](nodes)
    before = peak_megabytes()
    return timed(side, *graph), peak_megabytes() - before


def compare_generated(arguments):
    sides = ["ours"] if arguments.alone else list(SIDES)
    print_row("Graph", "Nodes", *(f"{side}, {unit}" for side in sides for unit in ("s", "MB")), "Time over built-in's")
    print_row("---", *["---:"] * (2 * len(sides) + 2))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in arguments.names or generated.BUILDERS:
            for nodes in arguments.nodes:
                costs = [pool.apply(cost, (side, name, nodes)) for side in sides]
                cells = [cell for seconds, megabytes in costs for cell in (f"{seconds:.2f}", f"{megabytes:.0f}")]
                print_row(name, f"{nodes:,}", *cells, "" if arguments.alone else f"{costs[0][0] / costs[1][0]:.2f}")


def compare_workloads(arguments):
    print_row("Graph", "Nodes", "Ours, ms", "Built-in, ms", "Time over built-in's")
    print_row("---", *["---:"] * 4)
    ratios = []
    for name in arguments.names or shared_module("yardstick/workloads.py").BUILDERS:
        graph_def, _, fetches = workload_graph(name, arguments.cache)
        ours, theirs = map(statistics.median, zip(*[[timed(s, graph_def, fetches) for s in SIDES] for _ in range(5)]))
        ratios.append(ours / theirs)
        print_row(name, f"{len(graph_def.node):,}", f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ratios[-1]:.2f}")
    print_row("**Geometric mean**", "", "", "", f"{statistics.geometric_mean(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", choices=["generated", "workloads"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--alone", action="store_true", help="leave built-in Grappler out")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the traced workloads between runs")
    arguments = parser.parse_args()
    (compare_generated if arguments.graphs == "generated" else compare_workloads)(arguments)


if __name__ == "__main__":
    main()
