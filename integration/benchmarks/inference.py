"""What shape inference costs for each node of the workloads, and which ops it has to ask TensorFlow about.

python -m integration.benchmarks.inference [--quick]
"""

import argparse
import time
from unittest import mock

from integration.shape_survey import workload_subjects
from tests.shared import shared_module
from tf_grappler_py.analysis.shapes import inference
from tf_grappler_py.pipeline import paused_collector


def seconds_to_infer(item):
    graph, shapes = item.load()
    with paused_collector():
        start = time.perf_counter()
        shapes.run(graph)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two workloads")
    names = ["lstm", "train_encoder"] if parser.parse_args().quick else shared_module("yardstick/workloads.py").BUILDERS
    for name in names:
        for label, subject in workload_subjects(name):
            graph_def = subject.item.graph_def
            nodes = len(graph_def.node) + sum(len(function.node_def) for function in graph_def.library.function)
            with mock.patch.object(inference, "ask_tensorflow", wraps=inference.ask_tensorflow) as ask:
                seconds_to_infer(subject.item)
            asked = sorted({call.args[0].op for call in ask.call_args_list})
            best = min(seconds_to_infer(subject.item) for _ in range(5))
            print(f"{label:28}{nodes:6} nodes{best / nodes * 1e6:6.1f} us each   {' '.join(asked)}")


if __name__ == "__main__":
    main()
