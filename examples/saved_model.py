"""Exports a Keras model, writes a faster copy for serving, and calls it."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_grappler_py as grappler

layers = [keras.Input((32, 32, 3), name="images")]
for _ in range(3):
    layers += [keras.layers.Conv2D(16, 3), keras.layers.BatchNormalization(), keras.layers.ReLU()]
model = keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)])
images = np.random.default_rng(0).random((4, 32, 32, 3), "float32")

with tempfile.TemporaryDirectory() as scratch:
    versions = Path(scratch)  # As TensorFlow Serving lays them out.
    model.export(versions / "1", verbose=False)

    report = grappler.optimize_saved_model(versions / "1", versions / "2", freeze=True, inputs={"images": images})
    print(report)

    # From here on, only stock TensorFlow is needed.
    served = tf.saved_model.load(versions / "2")
    (logits,) = served.signatures["serving_default"](images=images).values()

print("Largest difference:", np.abs(logits - model(images)).max())
