import numpy as np
import pytest
import tensorflow as tf

from tf_grappler_py import GraphProperties, InvalidGraphError, Item, OptionError

v1 = tf.compat.v1


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def placeholder(*shape, name=None):
    return v1.placeholder(tf.float32, shape, name)


def test_symbols_types_and_values(graph):
    x = placeholder(None, 3, None)
    y, tail = tf.transpose(x, name="y"), tf.shape(x)[1:2]
    properties = GraphProperties(graph).infer_statically()
    assert (properties[x].shape, properties["y:0"].shape) == ((-2, 3, -3), (-3, 3, -2))
    assert properties[y].tensor_shape.as_list() == [None, 3, None] and properties[y].dtype == tf.float32
    assert properties[tail].value.tolist() == [3] and properties[y].value is None
    assert properties.inputs("y")[1].value.tolist() == [2, 1, 0]
    properties.infer_statically(include_input_tensor_values=False)
    assert properties.inputs("y")[1].value is None and properties[tail].value is not None


def test_sizes_that_ops_force_to_be_equal(graph):
    a, b, c = placeholder(None, None), placeholder(5, None), placeholder(None, None)
    doubled = tf.concat([a, a], 1)
    tf.add_n([a @ b, c])
    properties = GraphProperties(graph).infer_statically()
    assert (properties[a].shape[1], properties[doubled].shape[1]) == (5, 10)
    assert properties[c].shape == (properties[a].shape[0], properties[b].shape[1])
    a @ placeholder(6, 1)
    assert GraphProperties(graph).infer_statically()[a].shape[1] < 0


def test_a_branch_says_nothing_about_sizes_from_outside(graph):
    x = placeholder(2, None)
    _, taken = tf.raw_ops.Switch(data=x, pred=v1.placeholder(tf.bool, ()))
    taken @ tf.ones((5, 1))
    assert GraphProperties(graph).infer_statically()[x].shape[1] < 0


def test_feeds(graph):
    x, constant = placeholder(None, 3), tf.constant([2, 3])
    y, filled = -x, tf.fill(constant, 1.0)
    properties = GraphProperties(graph, feeds=[x, constant]).infer_statically()
    assert (properties[y].shape[1], properties[constant].shape, properties[constant].value) == (3, (2,), None)
    assert max(properties[filled].shape) < 0
    properties.infer_statically(assume_valid_feeds=False)
    assert properties[y].shape is properties[constant].shape is properties[filled].shape is None
    assert GraphProperties(graph, feeds={x: np.ones((7, 3))}).infer_statically()[y].shape == (7, 3)
    with pytest.raises(InvalidGraphError, match="does not fit"):
        GraphProperties(graph, feeds={x: np.ones((7, 4))}).infer_statically()


def test_aggressive_inference_evaluates_and_believes_annotations(graph):
    filled = tf.fill(tf.cast(tf.sqrt(tf.cast(tf.shape(placeholder(4, 9)), tf.float32)), tf.int32), 0.0)
    opaque = tf.numpy_function(np.sin, [filled], tf.float32)
    opaque.set_shape([2, 3])
    y = -opaque
    graph_def = graph.as_graph_def(add_shapes=True)
    careful = GraphProperties(graph_def).infer_statically()
    assert max(careful[filled].shape) < 0 and careful[y].shape is None
    bold = GraphProperties(graph_def).infer_statically(aggressive_shape_inference=True)
    assert bold[filled].shape == bold[y].shape == (2, 3)


def test_queues_hold_what_is_enqueued(graph):
    first, second = (tf.queue.FIFOQueue(5, tf.float32) for _ in range(2))
    first.enqueue(placeholder(2, 3))
    first.enqueue_many(placeholder(9, 4, 3))
    first.enqueue(first.dequeue() + 1)
    second.enqueue(tf.transpose(first.dequeue(), [1, 0]))
    many, unfed = second.dequeue_many(7), tf.queue.FIFOQueue(5, tf.float32, [[6]]).dequeue()
    properties = GraphProperties(graph).infer_statically()
    assert properties[many].tensor_shape.as_list() == [7, 3, None]
    assert properties[unfed].shape == (6,)
    first.enqueue(v1.placeholder(tf.float32))
    assert GraphProperties(graph).infer_statically()[many].tensor_shape.as_list() == [7, None, None]
    second.enqueue(v1.placeholder(tf.float32))
    assert GraphProperties(graph).infer_statically()[many].shape is None
    tf.raw_ops.QueueEnqueueV2(handle=first.queue_ref, components=[tf.constant(1)])
    with pytest.raises(InvalidGraphError, match="other types"):
        GraphProperties(graph).infer_statically()


def test_a_run_with_initializers_and_a_queue_runner(graph):
    variable = v1.Variable([1.0, 0.0, 2.0])
    queue = tf.queue.FIFOQueue(2, tf.int64)
    runner = v1.train.QueueRunner(queue, [queue.enqueue(tf.where(variable > 0))])
    y, unused = queue.dequeue(), tf.ones(2, name="unused")
    item = Item(graph.as_graph_def(), [y.name], init_ops=[variable.initializer.name], queue_runners=[runner.to_proto()])
    properties = GraphProperties(item).infer_dynamically()
    assert properties[y].shape == (2, 1) and not properties.has_outputs(unused.op.name)


def test_a_run_is_recorded_and_read_back(graph):
    x = placeholder(None, 2, name="x")
    v1.disable_control_flow_v2()
    try:
        grow = lambda y: tf.concat([y, y], 0, name="grown")  # noqa: E731
        (y,) = tf.while_loop(lambda y: tf.size(y) < 10, lambda y: [grow(y)], [x], name="loop")
    finally:
        v1.enable_control_flow_v2()
    properties = GraphProperties(graph, [y], {x: np.ones((1, 2))}).infer_dynamically()
    assert (properties[x].shape, properties["loop/grown"].shape, properties[y].shape) == ((1, 2), (-1, 2), (8, 2))
    annotated = properties.annotate()
    nodes = {node.name: node.attr for node in annotated.node}
    assert nodes["loop/grown"]["_execution_count"].i == 3
    assert [shape.dim[0].size for shape in nodes["loop/grown"]["_output_shape_vector"].list.shape] == [2, 4, 8]
    assert list(nodes["loop/Switch"]["_output_slot_vector"].list.i) == [1, 1, 1, 0]
    again = GraphProperties(annotated).infer_statically(aggressive_shape_inference=True)
    assert again[y].shape == (8, 2) and not again.contradicts_recorded_run(y.op.name)
    nodes["x"]["shape"].shape.dim[1].size = 5
    assert GraphProperties(annotated).infer_statically().contradicts_recorded_run(y.op.name)


def test_a_cost_graph(graph):
    y = tf.negative(placeholder(None), name="y")
    costs = v1.RunMetadata().cost_graph
    costs.node.add(name="y").output_info.add(dtype=1).shape.dim.add(size=4)
    costs.node.add(name="stranger").output_info.add(dtype=1)
    properties = GraphProperties(graph).infer_from_cost_graph(costs)
    assert properties[y].shape == (4,) and not properties.has_outputs("stranger")


def test_annotating_leaves_the_source_alone(graph):
    tf.negative(placeholder(None, 2), name="y")
    source = graph.as_graph_def()
    (shape,) = GraphProperties(source).infer_statically().annotate().node[1].attr["_output_shapes"].list.shape
    assert [dim.size for dim in shape.dim] == [-1, 2] and source == graph.as_graph_def()


def test_asking_and_forgetting(graph):
    tf.negative(placeholder(2), name="result")
    properties = GraphProperties(graph)
    assert not properties.has_properties
    assert properties.infer_statically().has_properties and properties.outputs("nothing") == []
    with pytest.raises(InvalidGraphError, match="Did you mean 'result'"):
        properties["reslt:0"]
    properties.clear_inputs("result")
    assert not properties.has_inputs("result") and properties.has_outputs("result")
    properties.clear_outputs("result")
    with pytest.raises(KeyError, match="nothing has been inferred"):
        properties["result"]
    properties.clear()
    assert not properties.has_properties


def test_a_concrete_function():
    captured, passed, shift = tf.Variable(tf.ones((3, 4))), tf.Variable(tf.ones((4, 5))), tf.ones(5)
    model = tf.function(lambda x, weights: x @ captured @ weights + shift)
    function, x = model.get_concrete_function(tf.TensorSpec([None, 3]), passed), tf.ones((2, 3))
    (y,) = function.outputs
    assert GraphProperties(function).infer_statically()[y].shape == (-2, 5)
    assert GraphProperties(function, feeds=(x, passed)).infer_dynamically()[y].shape == (2, 5)
    assert GraphProperties(function, feeds={"x": x}).infer_statically()[y].shape == (2, 5)
    with pytest.raises(OptionError, match="takes 2 tensors"):
        GraphProperties(function, feeds=[x])
    with pytest.raises(InvalidGraphError, match="get_concrete_function"):
        GraphProperties(model)


@pytest.mark.parametrize("use_resource", [False, True])
def test_restored_tensors_have_their_variables_shapes(graph, use_resource):
    v1.train.Saver([v1.Variable(tf.ones((2, 3)), use_resource=use_resource)])
    assert GraphProperties(graph).infer_statically()["save/RestoreV2"].shape == (2, 3)
