"""How much faster than under built-in Grappler each workload runs. Prints a Markdown table.

    python -m integration.benchmarks.speed [WORKLOAD ...] [--only NAME,NAME] [--suite FILE] [--seconds S]

OpenVINO takes part if it is installed. A contender is timed only if it gives built-in Grappler's results.
"""

import argparse
import functools
import importlib.util
import runpy
import statistics
import time
from pathlib import Path

import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.agreement import agreement, tolerance_for
from tf_grappler_py.options import RewriterConfig
from tf_grappler_py.timing import take_turns


def openvino(work):
    import openvino as ov

    concrete = tf.function(work.fn).get_concrete_function(*work.args)
    whole = ov.convert_model(concrete)
    model = ov.Model([whole.output(tensor.name) for tensor in concrete.outputs], whole.get_parameters())
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda *args: list(compiled([x.numpy() for x in args], share_inputs=True).values())


def ours(**options):
    def wrap(work):
        freeze = options.get("freeze", False) and not work.trains
        return grappler.optimize(tf.function(work.fn), **options | {"freeze": freeze})

    return wrap


CONTENDERS = {
    "built-in": lambda work: tf.function(work.fn),
    "XLA": lambda work: tf.function(work.fn, jit_compile=True),
    "OpenVINO": openvino,
    "call only": ours(config=RewriterConfig(disable_meta_optimizer=True)),
    "default": ours(),
    "freeze": ours(freeze=True),
    "tune": ours(freeze=True, tune=True),
    "bfloat16": ours(freeze=True, tune=True, precision="bfloat16"),
}
INFERENCE_ONLY = ("OpenVINO", "freeze")


def measure(build, names, seconds):
    """Seconds for a call and for the first call, by contender. The trace of the first is not counted."""
    shared, calls, first, expected = build(), {}, {}, None
    tf.function(shared.fn).get_concrete_function(*shared.args)  # AutoGraph converts the source once, for all.
    for name in names:
        if shared.trains and name in INFERENCE_ONLY:
            continue
        work, start = build() if shared.trains else shared, time.perf_counter()
        try:
            call = functools.partial(CONTENDERS[name](work), *work.args)
            outputs = tf.nest.flatten(call())
        except Exception:
            if name not in ("XLA", "OpenVINO"):
                raise
            continue
        first[name] = time.perf_counter() - start
        expected = expected or outputs
        if verdict := agreement(expected, outputs, tolerance_for(name if name == "bfloat16" else "float32")):
            calls[name] = call
        elif name not in ("XLA", "OpenVINO"):
            raise AssertionError(f"{name}: {verdict}")
    return {name: timing.lower_quartile for name, timing in take_turns(calls, seconds, 9).items()}, first


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--only", help="contenders, separated by commas")
    parser.add_argument("--suite", default=Path(__file__).with_name("workloads.py"), help="has BUILDERS and build")
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    suite = runpy.run_path(str(arguments.suite))
    available = [name for name in CONTENDERS if name != "OpenVINO" or importlib.util.find_spec("openvino")]
    others = arguments.only.split(",") if arguments.only else available[1:]
    print_row("Workload", "Built-in, ms", *others)
    print_row("---", *["---:"] * (len(others) + 1))
    gains, first_calls = {name: [] for name in others}, {name: [] for name in others}
    for workload in arguments.workloads or suite["BUILDERS"]:
        times, first = measure(functools.partial(suite["build"], workload), ["built-in", *others], arguments.seconds)
        for name in times.keys() & gains.keys():
            gains[name].append(times["built-in"] / times[name])
            first_calls[name].append(first[name] / first["built-in"])
        cells = [f"{gains[name][-1]:.2f}" if name in times else "" for name in others]
        print_row(workload, f"{times['built-in'] * 1e3:.2f}", *cells)
    for label, ratios in (("**Geometric mean**", gains), ("First call over built-in's", first_calls)):
        print_row(label, "", *(f"{statistics.geometric_mean(each):.2f}" if each else "" for each in ratios.values()))


if __name__ == "__main__":
    main()
