"""Optimizes a frozen GraphDef, and runs it in a Session."""

import numpy as np
import tensorflow as tf

import tf_grappler_py as grappler

v1 = tf.compat.v1
random = np.random.default_rng(0)


def weights(*shape):
    return tf.constant(random.uniform(0.5, 1.0, shape), tf.float32)


with tf.Graph().as_default() as graph:
    features = v1.placeholder(tf.float32, [None, 8], name="features")
    hidden = tf.nn.batch_normalization(features @ weights(8, 4), weights(4), weights(4), weights(4), weights(4), 1e-3)
    tf.nn.softmax(hidden, name="scores")

# For a file: grappler.optimize_saved_model("frozen.pb", "fast.pb", fetches=["scores:0"])
result = grappler.optimize_graph_def(graph.as_graph_def(), fetches=["scores:0"], feeds=["features:0"])
print(result.report)

with tf.Graph().as_default(), v1.Session() as session:
    tf.import_graph_def(result.graph_def, name="")
    print(session.run("scores:0", {"features:0": random.random((2, 8))}))
