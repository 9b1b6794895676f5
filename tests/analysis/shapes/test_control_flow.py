import pytest
import tensorflow as tf

from tests.analysis.shapes.oracle import check, infer

raw = tf.raw_ops


@pytest.fixture(params=["functional", "switch_and_merge"])
def any_control_flow(request):
    if request.param == "switch_and_merge":
        tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


def loop(body, *values, trips=3):
    """With shape invariants that say nothing, so that all has to be inferred."""
    anything = [tf.TensorShape(None)] * len(values)
    step = lambda i, *xs: (i + 1, *body(*xs))  # noqa: E731
    return tf.while_loop(lambda i, *_: i < trips, step, (0, *values), (tf.TensorShape(()), *anything))[1:]


def test_a_loop_keeps_the_sizes_that_it_does_not_change(any_control_flow):
    x, same, grown = check(lambda x: loop(lambda a, b: (a + 1, tf.concat([b, a], 1)), x, x), (2, 3), hide="batch")
    assert same.shape == x.shape
    assert grown.shape[0] == x.shape[0] and not isinstance(grown.shape[1], int)


def test_a_change_that_takes_several_trips_to_spread(any_control_flow):
    _, *ends = check(lambda x: loop(lambda a, b, c: (b, c, tf.concat([c, c], 0)), x, x, x), (2, 3))
    assert all(end.shape[1] == 3 and not isinstance(end.shape[0], int) for end in ends)


def test_sizes_that_swap_or_change_rank(any_control_flow):
    _, swapped, deeper = check(
        lambda x: loop(lambda a, b: (tf.transpose(a, [1, 0]), b[None]), x, x), (2, 3), hide="sizes"
    )
    assert len(swapped.shape) == 2 and deeper.shape is None


def test_a_counter_is_not_taken_for_its_first_value(any_control_flow):
    check(lambda x: loop(lambda n, y: (n + 1, tf.zeros(n)), tf.shape(x), x), (2, 3))


def test_nested_loops(any_control_flow):
    _, y = check(lambda x: loop(lambda a: loop(lambda b: (tf.concat([b, b], 0),), a, trips=2), x), (1, 3))
    assert y.shape[1] == 3


def test_branches_keep_what_they_agree_on(any_control_flow):
    x, y = check(lambda x: tf.cond(x[0, 0] > 0, lambda: x[:, :2], lambda: x * 2), (2, 3), hide="batch")
    assert y.shape[0] == x.shape[0] and not isinstance(y.shape[1], int)


def test_each_call_gets_its_own_answer():
    double = tf.function(lambda x: tf.concat([x, x], 0), input_signature=[tf.TensorSpec(None)])
    _, _, a, b = check(lambda x, y: (double(x), double(y)), (2, 3), (5,))
    assert (a.shape, b.shape) == ((4, 3), (10,))


def test_two_reads_of_a_variable_share_no_symbol():
    def read_twice(x):
        variable = tf.compat.v1.Variable(tf.ones(2), shape=[None], use_resource=True)
        return variable.read_value(), variable.read_value()

    _, outputs, values = infer(read_twice, ())
    first, second = (values[y.name].shape for y in outputs)
    assert len(first) == 1 and first != second


def test_a_recurrent_layers_outputs_are_known():
    def scan(x):
        steps = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)
        outputs = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=(2, 3))
        body = lambda i, outputs: (i + 1, outputs.write(i, tf.tanh(steps.read(i))))  # noqa: E731
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, outputs))[1].stack()

    x, y = check(scan, (5, 2, 3), hide="batch")
    assert y.shape == x.shape


def test_a_list_that_grows_has_no_length(any_control_flow):
    def grow(x):
        empty = raw.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=tf.float32)
        (full,) = loop(lambda items: (raw.TensorListPushBack(input_handle=items, tensor=x),), empty)
        return raw.TensorListStack(input_handle=full, element_shape=-1, element_dtype=tf.float32)

    _, y = check(grow, (2,))
    assert y.shape[1] == 2 and not isinstance(y.shape[0], int)


def test_a_list_with_elements_of_several_shapes():
    def replace_one(x):
        items = raw.TensorListFromTensor(tensor=x, element_shape=[-1, 4])
        edited = raw.TensorListSetItem(input_handle=items, index=0, item=x[0, 1:])
        longer = raw.TensorListSetItem(input_handle=items, index=5, item=x[0], resize_if_index_out_of_bounds=True)
        reads = [(items, 0), (edited, 0), (edited, 1)]
        got = [
            raw.TensorListGetItem(input_handle=h, index=i, element_shape=-1, element_dtype=x.dtype) for h, i in reads
        ]
        return [*got, raw.TensorListLength(input_handle=edited), raw.TensorListLength(input_handle=longer)]

    x, untouched, _, _, length, _ = check(replace_one, (2, 3, 4), hide="sizes")
    assert untouched.shape == (x.shape[1], 4) and length.items == x.shape[:1]


def test_tensor_arrays(any_control_flow):
    def use(x):
        array = tf.TensorArray(tf.float32, 3, element_shape=(2, 4), clear_after_read=False).unstack(x)
        return array.read(1), array.gather([0, 2]), array.concat()

    _, read, gathered, _ = check(use, (3, 2, 4), as_precise=False)
    assert (read.shape, gathered.shape) == ((2, 4), (2, 2, 4))


def filled_list(x, item, trips):
    empty = raw.TensorListReserve(element_shape=[-1, 3], num_elements=3, element_dtype=tf.float32)
    body = lambda i, items: (i + 1, raw.TensorListSetItem(input_handle=items, index=i, item=item(x, i)))  # noqa: E731
    return tf.while_loop(lambda i, _: i < trips, body, (0, empty))[1]


def read(items, index, shape):
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=shape, element_dtype=tf.float32)


def test_a_list_takes_the_batch_size_of_what_a_loop_puts_in():
    def fill(x):
        items = filled_list(x, lambda x, i: x * 2, trips=2)
        stacked = raw.TensorListStack(input_handle=items, element_shape=[-1, 3], element_dtype=tf.float32)
        return stacked, read(items, 2, -1), read(items, 2, [7, 3])

    x, stacked, unset, _ = check(fill, (4, 3), hide="batch", as_precise=False)
    assert stacked.shape == (3, *x.shape) and unset.shape == x.shape


@pytest.mark.parametrize("item", [lambda x, i: x[i:], lambda x, i: tf.ones((i, 3))], ids=["sliced", "counted"])
def test_a_list_does_not_take_a_size_that_changes_with_the_trip(item):
    def fill(x):
        items = filled_list(x, item, trips=3)
        return [read(items, index, -1) for index in range(3)]

    _, *reads = check(fill, (4, 3), hide="batch")
    assert len({each.shape for each in reads}) == 3
