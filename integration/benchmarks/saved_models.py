"""Original against optimized models, both loaded by stock TensorFlow and timed in turns. Prints a Markdown table.

python -m integration.benchmarks.saved_models [--quick] [--tune] [--keep FOLDER] [NAME ...]
"""

import argparse
import functools
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_grappler_py as grappler
from integration import corpus_models
from tests.shared import SHARED, shared_module
from tf_grappler_py.timing import format_seconds, take_turns

v1 = tf.compat.v1
KERAS_MODELS = {"resnet50": "ResNet50", "mobilenet_v2": "MobileNetV2", "efficientnet_b0": "EfficientNetB0"}


def export_keras(name, path):
    """With random weights, and batch norms that hold real statistics as they would after training."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, KERAS_MODELS[name])(weights=None, classifier_activation=None)
    for norm in (layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)):
        norm.momentum = 0.0
        norm.gamma.assign(np.random.uniform(0.3, 0.7, norm.gamma.shape))
        norm.beta.assign(np.random.normal(0.2, 0.2, norm.beta.shape))
    model(images(4), training=True)
    model.export(str(path), verbose=False, input_signature=[tf.TensorSpec([None, 224, 224, 3], name="images")])


def images(count):
    return np.random.default_rng(count).normal(120, 50, (count, 224, 224, 3)).astype("float32")


def load(entry, path, inputs):
    """A function that calls the model once."""
    if entry.get("api") == "object":
        model = tf.saved_model.load(str(path), tags=entry["tags"])
        tensors = {key: tf.constant(value) for key, value in inputs.items()}
        return lambda: model.signatures[entry["signature"]](**tensors)
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        if entry["kind"] == "graph_def":
            tf.import_graph_def(shared_module("corpus/load.py").read_graph_def(path), name="")
            return functools.partial(session.run, entry["fetches"], inputs)
        signature = v1.saved_model.load(session, entry["tags"], str(path)).signature_def[entry["signature"]]
    feeds = {info.name: inputs[key] for key, info in signature.inputs.items()}
    return functools.partial(session.run, [info.name for info in signature.outputs.values()], feeds)


def megabytes(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def measure(entry, source, inputs, folder, arguments):
    paths = {"original": source}
    for label in ("default", "freeze")[: 1 if entry["kind"] == "graph_def" else 2]:
        paths[label] = folder / f"{entry['name']}_{label}{source.suffix}"
        options = {"freeze": label == "freeze", "tune": arguments.tune, "fetches": entry.get("fetches", ())}
        grappler.optimize_saved_model(source, paths[label], inputs=inputs, force=True, **options)
    calls, loading = {}, {}
    for label, path in paths.items():
        start = time.perf_counter()
        calls[label] = load(entry, path, inputs)
        calls[label]()
        loading[label] = time.perf_counter() - start
    timings = take_turns(calls, 0.1 if arguments.quick else 6 if entry["name"] in KERAS_MODELS else 3)
    before = timings["original"]
    for label in list(paths)[1:]:
        after = timings[label]
        cells = [
            entry["name"],
            "`--freeze`" * (label == "freeze"),
            f"{format_seconds(before.median)} → {format_seconds(after.median)}",
            f"{before.median / after.median:.2f}x" + " (noise)" * before.is_noise(after),
            f"{loading['original']:.2f} → {loading[label]:.2f}",
            f"{megabytes(source):.3g} → {megabytes(paths[label]):.3g}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main(arguments, folder):
    print("| Model | Options | Latency | Speed | Load and first call, s | Size, MB |\n|---|---|---|---|---|---|")
    for entry in corpus_models.entries(arguments.names) if SHARED.is_dir() else ():
        inputs = shared_module("corpus/load.py").inputs(entry)
        measure(entry, corpus_models.CORPUS / entry["path"], inputs, folder, arguments)
    for name in (name for name in KERAS_MODELS if name in (arguments.names or KERAS_MODELS)):
        if not (folder / name).exists():
            export_keras(name, folder / name)
        entry = {"name": name, "kind": "saved_model", "api": "object", "tags": None, "signature": "serving_default"}
        measure(entry, folder / name, {"images": images(1)}, folder, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the models, in which exports are reused")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given, given.keep or Path(scratch))
