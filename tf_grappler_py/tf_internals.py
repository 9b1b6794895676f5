"""The one place that imports from TensorFlow's private modules."""

# ruff: noqa: F401
from tensorflow.core.framework import (
    attr_value_pb2,
    function_pb2,
    graph_pb2,
    node_def_pb2,
    op_def_pb2,
    tensor_pb2,
    tensor_shape_pb2,
    types_pb2,
    variable_pb2,
)
from tensorflow.core.function.polymorphism.function_cache import FunctionCache
from tensorflow.core.protobuf import (
    config_pb2,
    device_properties_pb2,
    fingerprint_pb2,
    meta_graph_pb2,
    rewriter_config_pb2,
    saved_model_pb2,
    trackable_object_graph_pb2,
)
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import cancellation, record
from tensorflow.python.eager import context as eager_context
from tensorflow.python.eager import core as eager_core
from tensorflow.python.eager.polymorphic_function import atomic_function, polymorphic_function
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import kernels, op_def_registry, ops
from tensorflow.python.framework import meta_graph as meta_graph_lib
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.ops import gradients_util, handle_data_util, resource_variable_ops
from tensorflow.python.saved_model import save_context
from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting
from tensorflow.python.util import _pywrap_util_port as build_port
from tensorflow.python.util import _pywrap_utils as build_utils
