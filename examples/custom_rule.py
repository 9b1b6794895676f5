"""Teach the optimizer one more fact, and see it in the report."""

import tensorflow as tf

import tf_grappler_py as grappler


@grappler.rule("RealDiv", numerics=grappler.ROUNDING, keeps_gradients=True)
def sine_over_cosine(node, b):
    """sin(x) / cos(x) is tan(x)."""
    top, bottom = node.inputs
    if top.op == "Sin" and bottom.op == "Cos" and top.node.inputs == bottom.node.inputs:
        return b.op("Tan", *top.node.inputs)


@grappler.optimize(rules=[sine_over_cosine])
def slope(angle):
    return tf.sin(angle) / tf.cos(angle)


print(slope(tf.constant([0.0, 0.5, 1.0])).numpy())
print(slope.report.rules)
