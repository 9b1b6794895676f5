"""Compare a model's speed and results under each optimizer, and find a rule that is wrong."""

import tempfile
from pathlib import Path

import keras
import tensorflow as tf

import tf_grappler_py as grappler

model = keras.Sequential([keras.Input((32,))])
for width in (128, 64):
    model.add(keras.layers.Dense(width))
    model.add(keras.layers.BatchNormalization())
    model.add(keras.layers.Activation("softsign"))
x = tf.random.normal((16, 32), seed=0)

comparison = grappler.compare(model, x, freeze=True, seconds=1)
print(comparison)
assert comparison.agrees

page = Path(tempfile.mkdtemp()) / "comparison.html"
comparison.to_html(page)
print(f"\nThe same with charts: {page}\n")


@grappler.rule("Softsign")
def softsign_as_tanh(node, b):
    """The two curves look alike, but they are not equal."""
    return b.op("Tanh", *node.inputs)


faulty = grappler.compare(model, x, rules=[softsign_as_tanh], seconds=0)
print(faulty.culprit)
assert faulty.culprit.name == "softsign_as_tanh"
