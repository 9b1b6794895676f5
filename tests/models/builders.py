"""Small models on disk."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
WEIGHTS = np.random.default_rng(0).standard_normal((64, 64)).astype("float32") / 8
X = np.random.default_rng(1).standard_normal((3, 64)).astype("float32")

WRONG_RULE = '''
import tf_grappler_py as grappler


@grappler.rule("Tanh", keeps_gradients=True)
def tanh_as_sigmoid(node, b):
    """This is false."""
    return b.op("Sigmoid", node.inputs[0])
'''


class Dense(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(WEIGHTS, name="kernel")
        self.scale = tf.Variable(2.0, name="scale")

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def __call__(self, x):
        return {"y": tf.tanh(x @ self.kernel) * self.scale / tf.cast(tf.shape(x)[0], tf.float32)}


def save_dense(path):
    model = Dense()
    tf.saved_model.save(model, str(path), {"serving_default": model.__call__, "again": model.__call__})
    return path


def graph_def_of(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def write_graph(path, build=None):
    def small():
        tf.tanh(v1.placeholder(tf.float32, [None, 2], "x") * (tf.constant(2.0) + 1.0), name="y")

    graph_def = graph_def_of(build or small)
    path.write_bytes(str(graph_def).encode() if path.suffix == ".pbtxt" else graph_def.SerializeToString())
    return path


def save_session_model(path, build, extra_tags=()):
    """`build` returns the inputs and outputs of the signature."""
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = {"serving_default": v1.saved_model.predict_signature_def(*build())}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        if extra_tags:
            builder.add_meta_graph(extra_tags, signatures)
        builder.save()
    return path


def run_in_session(path, inputs, tags=("serve",), calls=1):
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, list(tags), str(path)).signature_def["serving_default"]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        fetches = {key: info.name for key, info in signature.outputs.items()}
        return [session.run(fetches, feeds) for _ in range(calls)][-1]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def stored_keys(folder):
    return {key for key, _ in tf.train.list_variables(str(folder / "variables" / "variables"))}
