"""Private copies of variables, on which a function can run and leave no trace."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_grappler_py.tf_internals import eager_context, handle_data_util, record


def read_variable(handle: tf.Tensor) -> tf.Tensor | None:
    """The value behind an eager handle. None if it is another kind of resource, or has no value yet."""
    data = handle._handle_data if handle.dtype is tf.resource else None
    if not data or not data.shape_and_type:
        return None
    with tf.init_scope(), record.stop_recording():
        try:
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.as_dtype(data.shape_and_type[0].dtype))
        except tf.errors.OpError:
            return None


def new_variable(value: tf.Tensor) -> tf.Tensor:
    """The handle of a nameless variable. It shares the buffer of `value` until it is written."""
    with tf.device(value.device), record.stop_recording():
        name = eager_context.anonymous_name()
        handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    if tf.executing_eagerly():
        handle._handle_data = handle_data_util.create_handle_data(value.shape, value.dtype)
    return handle


def scratch_copies(inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """`inputs` with each variable's handle replaced by that of a copy. Other resources stay as they are."""
    values = {id(tensor): read_variable(tensor) for tensor in inputs}
    copies = {key: new_variable(value) for key, value in values.items() if value is not None}
    return [copies.get(id(tensor), tensor) for tensor in inputs]
