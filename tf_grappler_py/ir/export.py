"""A graph with the functions that it reaches, as a GraphDef."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_grappler_py.ir.attrs import make_attrs
from tf_grappler_py.ir.encode import encode_graph
from tf_grappler_py.ir.graph import Graph
from tf_grappler_py.ir.library import Library, called_names
from tf_grappler_py.ir.shape import StaticShape
from tf_grappler_py.tf_internals import graph_pb2


def to_graph_def(graph: Graph, library: Library, source: Any = None) -> graph_pb2.GraphDef:
    """`source` is the GraphDef that the graph came from, whose versions and other fields carry over."""
    if graph.done is not None:
        graph = as_main_graph(graph)
    proto = graph_pb2.GraphDef()
    if source is None:
        proto.versions.producer = tf.version.GRAPH_DEF_VERSION
    else:
        copy_other_fields(source, proto)
    functions = library.export(called_names(graph.order()))
    encode_graph(graph, proto.node, functions.relink)
    if functions.protos:
        functions.write(proto.library)
    return proto


def copy_other_fields(source: Any, proto: graph_pb2.GraphDef) -> None:
    for field, value in source.ListFields():
        if field.name == "version":
            proto.version = value
        elif field.name not in ("node", "library"):
            getattr(proto, field.name).CopyFrom(value)


def as_main_graph(body: Graph) -> Graph:
    """A copy of a function body with placeholders for its arguments and identities for its results."""
    graph = body.copy()
    assert graph.done is not None
    for arg in graph.args:
        (shape,) = arg.attrs.get("_output_shapes") or (StaticShape(None),)
        graph.set_attrs(arg, make_attrs("Placeholder", dtype=arg.output.dtype, shape=shape))
    for result in graph.results:
        graph.set_attrs(result, make_attrs("Identity", T=result.attrs["T"]))
    graph.set_attrs(graph.done, make_attrs("NoOp"))
    return graph
