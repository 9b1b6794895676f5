"""Register a pass that edits the whole graph, and give it parameters through a RewriterConfig."""

import tensorflow as tf

import tf_grappler_py as grappler


@grappler.register_pass("check_numerics")
def check_numerics(parameters, config):
    """Makes the ops named in `ops` raise as soon as they give NaN or infinity."""

    def run(graph, context):
        for node in graph.find(parameters["ops"]):
            is_checked = any(user.op == "CheckNumerics" for user in node.output.uses)  # It runs in each iteration.
            if not is_checked:
                check = graph.add_op(f"{node.name}/check", "CheckNumerics", node.output, message=node.name)
                graph.replace_uses(node.output, check.output)

    return run


config = tf.compat.v1.ConfigProto()
entry = config.graph_options.rewrite_options.custom_optimizers.add(name="check_numerics")
entry.parameter_map["ops"].list.s.extend([b"Log", b"Sqrt"])


@grappler.optimize(config=config)
def entropy(p):
    return -tf.reduce_sum(p * tf.math.log(p))


print(entropy(tf.constant([0.5, 0.5])).numpy())
try:
    entropy(tf.constant([1.0, 0.0]))
except tf.errors.InvalidArgumentError as error:
    print(next(line for line in error.message.splitlines() if "Tensor had" in line))
