import tensorflow as tf

from tests.rules.harness import f32, i32, string
from tf_grappler_py.rules.algebra import broadcasts


def sizes_of(op, graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def)
    return sorted(each.outputs[0].shape.num_elements() for each in graph.get_operations() if each.type == op)


def test_shrink_uniform_operand(check):
    case = check(broadcasts.shrink_uniform_operand, lambda x: tf.fill([8, 8], 3.0) - x)
    assert sizes_of("Const", case.fires(f32[8, 8], leaves=["Sub"])) == [1]
    case.holds_back(f32[8])


def test_broadcast_implicitly(check):
    rule = broadcasts.broadcast_implicitly
    case = check(rule, lambda x, y: tf.tile(x, [4, 1]) - y)
    case.fires(f32[1, 3], f32[4, 3], leaves=["Sub"])
    case.holds_back(f32[2, 3], f32[8, 3])
    case.holds_back(f32[1, 3], f32[3])
    check(rule, lambda x, y: y / tf.broadcast_to(x, tf.shape(y))).fires(f32[3], f32[None, 3], leaves=["RealDiv"])
    check(rule, lambda x, y: y / tf.broadcast_to(x, tf.shape(y))).holds_back(f32[None], f32[None, 3])


def test_the_ones_from_the_gradient_of_a_sum_go(check):
    def gradient(x):
        return tf.gradients(tf.reduce_sum(tf.sin(x)), x)

    check(broadcasts.broadcast_implicitly, gradient).fires(f32[None, 3], leaves=["Cos"])
    check(broadcasts.broadcast_implicitly, lambda x: tf.ones_like(x) * tf.exp(x)).fires(f32[None], leaves=["Exp"])


def test_compute_before_repeating(check):
    rule = broadcasts.compute_before_repeating
    case = check(rule, lambda x, y: tf.exp(tf.tile(x, [4, 1]) / y))
    assert sizes_of("Exp", case.fires(f32[1, 3], f32[3], leaves=["Exp", "RealDiv", "Tile"])) == [3]
    case.holds_back(f32[1, 1], f32[3])
    both = check(rule, lambda x, y: tf.tile(x, [4, 1]) - tf.broadcast_to(y, [4, 3]))
    assert sizes_of("Sub", both.fires(f32[1, 3], f32[3], leaves=["Sub", "Tile"])) == [3]
    check(rule, lambda x, y: tf.fill([0], x) // y).holds_back(1, 0)  # Nothing is divided by zero.


def test_add_repeated_term(check):
    case = check(broadcasts.add_repeated_term, lambda x, s, y: tf.add_n([x, tf.tile(s, [4, 1]), y]))
    case.fires(f32[4, 3], f32[1, 3], f32[4, 3], leaves=["AddV2", "AddV2"])
    case.holds_back(f32[None, 3], f32[1, 3], f32[4, 3])


def test_minimize_broadcasts(check):
    rule = broadcasts.minimize_broadcasts
    case = check(rule, lambda x, p, q: q * (x * p))
    assert sizes_of("Mul", case.fires(i32[4, 3], i32[3], i32[()])) == [3, 12]
    case.holds_back([1e-30, 2e-30], 1e30, 1e30)
    case.holds_back(i32[4, 3], i32[3], i32[4, 1])
    check(rule, lambda x, p, q: x * (2 + tf.tanh(tf.cast(p, x.dtype))) * 3).fires(f32[8], i32[()], i32[()])
    added = check(rule, lambda x, p, q: x + p + q)
    added.holds_back([1e9, 2e9], -1e9, 1.0)
    added.holds_back(string[2], string[()], string[()])
