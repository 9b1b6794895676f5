"""Optimize a Keras application, and print the report and the measured speed-up."""

import keras
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.agreement import agreement
from tf_grappler_py.timing import take_turns

model = keras.applications.MobileNetV2(weights=None, alpha=0.5, classifier_activation=None)
images = tf.random.uniform([4, 224, 224, 3])

builtin = tf.function(model)
fast = grappler.optimize(model, freeze=True)

print("The result", agreement(builtin(images), fast(images)))
print(fast.report)
times = take_turns({"built-in": lambda: builtin(images), "ours": lambda: fast(images)}, seconds=2)
print(f"{times['built-in'].median / times['ours'].median:.2f}x as fast as under built-in Grappler")
