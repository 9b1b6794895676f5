"""See what fills memory in a training step, and trade some of it for recomputation."""

import keras
import tensorflow as tf

import tf_grappler_py as grappler

model = keras.Sequential([keras.Input((64,)), *(keras.layers.Dense(64, "gelu") for _ in range(12))])
x = tf.random.normal((4096, 64))


def gradients(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x) - x))
    return tape.gradient(loss, model.trainable_variables)


traced = tf.function(gradients).get_concrete_function(x)
print(grappler.GraphMemory(traced).infer_statically())

config = tf.compat.v1.ConfigProto()
config.graph_options.rewrite_options.memory_optimization = "RECOMPUTATION_HEURISTICS"
lean = grappler.optimize(gradients, config=config).get_concrete_function(x)

for name, function in (("traced", traced), ("recomputed", lean)):
    print(f"{name}: {grappler.GraphMemory(function, feeds=[x]).infer_dynamically().worst_case / 1e6:.1f} MB measured")
