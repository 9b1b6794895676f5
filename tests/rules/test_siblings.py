import pytest
import tensorflow as tf

from tests.rules.harness import f32
from tests.rules.test_fusion import CPU
from tests.runtime.support import noise
from tf_grappler_py.rules.siblings import batch_towers, merge_sibling_products


def dense(x, width, seed):
    return tf.nn.bias_add(x @ noise(x.shape[-1], width, seed=seed), noise(width, seed=seed))


def test_merge_sibling_products(check):
    case = check(
        merge_sibling_products,
        lambda x: [dense(x, 2, 0), dense(x, 3, 1), x @ noise(4, 2, seed=2)],
        disable=["fuse_bias"],
        **CPU,
    )
    case.fires(f32[3, 4], leaves=["MatMul", "BiasAdd", "SplitV", "MatMul"])
    case.holds_back(f32[9000, 4])

    def convolutions(stride):
        return lambda x: (
            [tf.nn.conv2d(x, noise(1, 1, 2, 3, seed=s), s, "SAME") for s in (1, stride)]
            + [
                tf.nn.conv2d(x, noise(1, 1, 2, 2), 3, "SAME"),
                tf.nn.conv2d(x, noise(1, 1, 2, 1), stride - 1, "SAME"),
            ]
        )

    check(merge_sibling_products, convolutions(2), **CPU).fires(f32[1, 4, 4, 2])
    check(merge_sibling_products, convolutions(5), **CPU).holds_back(f32[1, 4, 4, 2])


@pytest.mark.parametrize("join", [lambda t: tf.stack(t, 1), lambda t: tf.stack(t, -1), lambda t: tf.concat(t, 1)])
def test_batch_towers(check, join):
    def towers(x, activations=(tf.nn.relu,) * 3):
        return join([activation(dense(tf.tanh(dense(x, 5, s)), 2, s)) for s, activation in enumerate(activations)])

    graph_def = check(batch_towers, towers, **CPU).fires(f32[None, 4])
    assert [node.op for node in graph_def.node if "MatMul" in node.op] == ["BatchMatMulV2"] * 2
    check(batch_towers, lambda x: towers(x, (tf.nn.relu, tf.sin, tf.nn.relu)), **CPU).holds_back(f32[3, 4])


def test_batch_towers_with_inputs_of_their_own(check):
    case = check(
        batch_towers, lambda a, b, c: tf.stack([dense(tf.sin(x), 2, s) for s, x in enumerate((a, b, c))]), **CPU
    )
    case.fires(f32[3, 4], f32[3, 4], f32[3, 4])
    case.holds_back(f32[3, 4], f32[3, 5], f32[3, 4])
