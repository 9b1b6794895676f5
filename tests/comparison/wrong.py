"""Rules and passes that are wrong on purpose."""

import numpy as np
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.ir import make_attrs
from tf_grappler_py.options import RewriterConfig


@grappler.rule("Sin", keeps_gradients=True)
def sine_as_its_argument(node, b):
    """sin(x) is x, which holds only near 0."""
    b.covers(node)
    return node.inputs[0]


@grappler.register_pass("sine_as_cosine")
def sine_as_cosine(parameters, config):
    def run(graph, context):
        for node in graph.find(["Sin"]):
            graph.set_attrs(node, make_attrs("Cos", T=node.output.dtype))

    return run


WRONG_PASS = RewriterConfig(custom_optimizers=[{"name": "sine_as_cosine"}])
X = np.array([[0.5, -2.0, 3.0]], np.float32)


def waves(x, name="wave"):
    """Right rewrites come before and after the wrong one, and the first sine is harmless."""
    x = tf.reshape(tf.reshape(x, [3, 1]), [1, 3]) * (tf.constant(2.0) + 1.0)
    x += tf.sin(x * 1e-6, "harmless")
    return tf.transpose(tf.transpose(tf.sin(x, name))) + tf.sqrt(4.0)
