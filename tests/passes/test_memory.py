import numpy as np
import pytest
import tensorflow as tf

import tf_grappler_py as grappler
from tf_grappler_py.options import RewriterConfig

v1 = tf.compat.v1
CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("CPU", "GPU"))
X = np.random.default_rng(0).normal(size=(512, 32)).astype(np.float32)
LAYER = X.nbytes


def mode(name, **fields):
    return RewriterConfig(memory_optimization=getattr(RewriterConfig, name), **fields)


def mark(tensor, name, **value):
    tensor.op._set_attr(name, v1.AttrValue(**value))
    return tensor


def training_graph(activate, depth=12, scope="gradients", batch=512):
    """A deep network's gradients, as an item."""
    random = np.random.default_rng(1)
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (batch, 32), name="x")
        weights = [tf.constant(random.normal(0, 0.25, (32, 32)), tf.float32) for _ in range(depth)]
        for index, weight in enumerate(weights):
            x = activate(x @ weight, index)
        gradients = tf.gradients(tf.reduce_mean(tf.square(x)), weights, name=scope)
    return grappler.Item(graph.as_graph_def(), [each.name for each in gradients], {"x:0": X})


def gated(x, index):
    return tf.tanh(x) * tf.sigmoid(x) + x


def run(item):
    config = v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(item.graph_def, name="")
        return session.run(item.fetches, dict(item.feeds))


def optimized(item, config=None, **options):
    """The optimized item, once it is seen to give the same results, and the rules that fired."""
    graph_def, report = grappler.optimize_graph_def(item, config=config, **options)
    assert not report.failures
    for before, after in zip(run(item), run(item.with_graph(graph_def)), strict=True):
        np.testing.assert_allclose(after, before, atol=2e-4 * np.abs(before).max())
    return item.with_graph(graph_def), report.rules


def measured(graph, **arguments):
    return grappler.GraphMemory(graph, **arguments).infer_dynamically().peak().working_bytes


def copies(item):
    return [node for node in item.graph_def.node if node.name.startswith("Recomputed/")]


@pytest.mark.parametrize("batch", [512, None])
def test_cheap_activations_are_recomputed(batch):
    item = training_graph(gated, batch=batch)
    (plain, _), (lean, _) = optimized(item), optimized(item, mode("RECOMPUTATION_HEURISTICS"))
    assert not copies(plain)
    assert "MatMul" not in {node.op for node in copies(lean)}
    assert measured(lean) < 0.7 * measured(plain)


def test_a_decorated_training_step_is_recomputed():
    weights = [tf.Variable(tf.random.stateless_normal((32, 32), (0, seed), stddev=0.25)) for seed in range(12)]

    def gradients(x):
        with tf.GradientTape() as tape:
            for weight in weights:
                x = gated(x @ weight, 0)
            loss = tf.reduce_mean(tf.square(x))
        return tape.gradient(loss, weights)

    plain, lean = grappler.optimize(gradients), grappler.optimize(gradients, config=mode("HEURISTICS"))
    for a, b in zip(gradients(X), lean(X), strict=True):
        np.testing.assert_allclose(b, a, atol=2e-4 * np.abs(a).max())
    before, after = (measured(each.get_concrete_function(tf.constant(X)), feeds=[X]) for each in (plain, lean))
    assert after < 0.7 * before


def hinted(x, index):
    """Of each four layers, only the last is kept."""
    y = tf.nn.relu(x)
    for tensor in (x, y) if index % 4 != 3 else ():
        mark(tensor, "_recompute_hint", i=0)
    return y


@pytest.mark.parametrize("config", [mode("MANUAL"), RewriterConfig(optimizers=["memory"])], ids=["manual", "by_name"])
def test_hinted_nodes_are_recomputed(config):
    item = training_graph(hinted, depth=24)
    lean, _ = optimized(item, config)
    assert {node.op for node in copies(lean)} == {"MatMul", "Relu"}
    assert measured(lean) < 0.7 * measured(item)


def test_anything_is_recomputed_only_on_a_device_that_is_too_small():
    item, config = training_graph(lambda x, _: tf.nn.relu(x), depth=24), mode("RECOMPUTATION_HEURISTICS")
    assert not copies(optimized(item, config, devices=[grappler.Device(CPU, 100 * LAYER)])[0])
    assert measured(optimized(item, config, devices=[grappler.Device(CPU, 16 * LAYER)])[0]) < 0.7 * measured(item)


def test_the_gradients_scope_can_be_named():
    item = training_graph(gated, depth=3, scope="backward")
    assert not copies(optimized(item, mode("HEURISTICS"))[0])
    assert copies(optimized(item, mode("HEURISTICS", memory_optimizer_target_node_name_scope="backward/"))[0])


def test_draws_and_fed_tensors_are_not_recomputed():
    def noisy(x, index):
        noise = mark(tf.raw_ops.RandomUniform(shape=X.shape, dtype=tf.float32, seed=1 + index), "_recompute_hint", i=0)
        return mark(mark(tf.tanh(x, name=f"tanh_{index}"), "_recompute_hint", i=0) * noise, "_recompute_hint", i=0)

    item = training_graph(noisy, depth=4)
    item.feeds["tanh_1:0"] = X
    names = {node.name for node in copies(optimized(item, mode("MANUAL"))[0])}
    assert "Recomputed/tanh_2" in names
    assert not any("Random" in name or "tanh_1" in name for name in names)


@pytest.mark.parametrize("limit", [-9.0, 9.0])
def test_recomputation_around_switch_and_merge(limit):
    def branching(x, index):
        return tf.cond(x[0, 0] > limit, lambda: gated(x, 0), lambda: -x) if index == 2 else gated(x, 0)

    v1.disable_control_flow_v2()
    try:
        item = training_graph(branching, depth=6)
    finally:
        v1.enable_control_flow_v2()
    assert copies(optimized(item, mode("HEURISTICS"))[0])


def long_sum(shape=X.shape):
    with tf.Graph().as_default() as graph:
        terms = [v1.placeholder(tf.float32, shape, name="x")]
        for _ in range(10):
            terms.append(tf.nn.softmax(terms[-1] * 3))
        tf.add_n(terms[::-1], name="sum")
    return grappler.Item(graph.as_graph_def(), ["sum:0"], {"x:0": X})


def test_a_long_sum_is_accumulated_on_a_nearly_full_device():
    item = long_sum()
    assert "sum_as_ready" not in optimized(item, devices=[grappler.Device(CPU, 100 * LAYER)])[1]
    lean, rules = optimized(item, devices=[grappler.Device(CPU, 12 * LAYER)])
    assert rules["sum_as_ready"] == 1
    assert measured(lean) < 0.5 * measured(item)


@pytest.mark.parametrize(
    ("name", "jit", "runs"), [("NO_MEM_OPT", 0, False), ("DEFAULT_MEM_OPT", 1, False), ("HEURISTICS", 1, True)]
)
def test_when_the_pass_runs(name, jit, runs):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.CopyFrom(mode(name))
    config.graph_options.optimizer_options.global_jit_level = jit
    assert ("sum_as_ready" in optimized(long_sum(), config, devices=[grappler.Device(CPU, LAYER)])[1]) == runs


def gpu_peak(item):
    return grappler.GraphMemory(item).infer_statically([CPU, GPU]).peak("GPU:0").peak_bytes


def test_idle_tensors_are_swapped_until_the_graph_fits():
    item = training_graph(lambda x, _: tf.tanh(x), depth=24)
    assert gpu_peak(item) > 24 * LAYER
    assert "swap_to_host" not in optimized(item, devices=[CPU, grappler.Device(GPU, 100 * LAYER)])[1]
    lean, rules = optimized(item, devices=[CPU, grappler.Device(GPU, 16 * LAYER)])
    assert gpu_peak(lean) <= 16 * LAYER
    assert rules["swap_to_host"] < 24


def test_a_marked_input_is_swapped():
    with tf.Graph().as_default() as graph:
        early = late = tf.tanh(v1.placeholder(tf.float32, X.shape, name="x"), name="early")
        for _ in range(4):
            late = tf.nn.softmax(late)
        mark(tf.subtract(late, early, name="y"), "_swap_to_host", list=v1.AttrValue.ListValue(i=[1]))
    item = grappler.Item(graph.as_graph_def(), ["y:0"], {"x:0": X})
    assert "swap_to_host" not in optimized(item, devices=[CPU])[1]
    nodes = {node.name: node for node in optimized(item, devices=[CPU, GPU])[0].graph_def.node}
    assert nodes["y"].input[1] == "early/swap_in"
    assert (nodes["early/swap_wait"].device, nodes["early/swap_wait"].input[1]) == (CPU, "^Softmax_2")


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_swapping_lowers_the_peak_of_a_real_gpu():
    item = training_graph(lambda x, _: tf.tanh(x), depth=24)
    lean, _ = optimized(item, devices=[CPU, grappler.Device(GPU, 12 * LAYER)])
    before, after = (grappler.GraphMemory(each).infer_dynamically().peak("GPU:0") for each in (item, lean))
    assert after.working_bytes < before.working_bytes


def test_only_assignments_that_stay_on_their_device_are_relaxed():
    with tf.Graph().as_default() as graph, tf.device(CPU):
        x = v1.placeholder(tf.float32, [2], name="x")
        for name, reader in (("local", CPU), ("shared", "/job:worker/replica:0/task:0/device:CPU:0")):
            variable = tf.raw_ops.VariableV2(shape=[2], dtype=tf.float32)
            tf.raw_ops.Assign(ref=variable, value=x, name=name)
            with tf.device(reader):
                tf.negative(variable, name=f"{name}_read")
    result = grappler.optimize_graph_def(graph, ["local", "shared", "local_read", "shared_read"])
    assert [n.name for n in result.graph_def.node if "_grappler_relax_allocator_constraints" in n.attr] == ["local"]
