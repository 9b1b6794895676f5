"""The nodes that a meta graph names outside its graph: in collections, assets and the saver."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from google.protobuf import message

from tf_grappler_py.ir.decode import node_name
from tf_grappler_py.models.signatures import INIT_SIGNATURE
from tf_grappler_py.tf_internals import meta_graph_pb2, ops, variable_pb2

_MAIN_OPS = ("saved_model_main_op", "legacy_init_op")
_TABLE_INITIALIZERS = "table_initializer"
_LOADER_KEYS = (*_MAIN_OPS, _TABLE_INITIALIZERS, "asset_filepaths")
_ASSETS = "saved_model_assets"
CONTEXTS = ("cond_context", "while_context")


def _listed(meta_graph: Any, key: str) -> list[str]:
    collections = meta_graph.collection_def
    return list(collections[key].node_list.value) if key in collections else []


def init_ops(meta_graph: Any) -> list[str]:
    """What a loader runs after it has restored the variables."""
    if INIT_SIGNATURE in meta_graph.signature_def:
        return [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    return next(filter(None, (_listed(meta_graph, key) for key in (*_MAIN_OPS, _TABLE_INITIALIZERS))), [])


def loader_nodes(meta_graph: Any) -> list[str]:
    """What any loader may run or feed, the saver aside."""
    listed = [name for key in _LOADER_KEYS for name in _listed(meta_graph, key)]
    return [*init_ops(meta_graph), *listed, *asset_files(meta_graph)]


def asset_files(meta_graph: Any) -> dict[str, str]:
    """The file in `assets` whose path a loader feeds to each tensor."""
    assets = list(meta_graph.asset_file_def)
    if not assets and _ASSETS in meta_graph.collection_def:
        packed = meta_graph.collection_def[_ASSETS].any_list.value
        assets = [meta_graph_pb2.AssetFileDef.FromString(each.value) for each in packed]
    return {asset.tensor_info.name: asset.filename for asset in assets}


def saver_nodes(meta_graph: Any) -> list[str]:
    saver = meta_graph.saver_def
    return list(filter(None, [saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name]))


def variable_defs(meta_graph: Any, key: str) -> list[Any]:
    collections = meta_graph.collection_def
    encoded = collections[key].bytes_list.value if key in collections else ()
    return [variable_pb2.VariableDef.FromString(each) for each in encoded]


def entries(meta_graph: Any, key: str) -> list[list[str]]:
    """For each entry of a collection, the names in it that may be those of nodes."""
    collection = meta_graph.collection_def[key]
    if collection.HasField("node_list"):
        return [[node_name(name)] for name in collection.node_list.value]
    proto_type = ops.get_collection_proto_type(key)
    if proto_type is None or not collection.HasField("bytes_list"):
        return []
    return [list(map(node_name, _strings(proto_type.FromString(each)))) for each in collection.bytes_list.value]


def _strings(proto: Any) -> Iterator[str]:
    for field, value in proto.ListFields():
        if field.name in ("context_name", "save_slice_info_def"):
            continue
        items = [value] if isinstance(value, str | int | float | message.Message) else value
        for item in [*items, *value.values()] if isinstance(value, Mapping) else items:
            if isinstance(item, message.Message):
                yield from _strings(item)
            elif isinstance(item, str):
                yield item


def keep_serving_collections(meta_graph: Any, nodes: Container[str]) -> None:
    """Of the entries that name nodes, keep a loader's and the variables, where those are among `nodes`."""
    for key in sorted(meta_graph.collection_def):
        collection = meta_graph.collection_def[key]
        is_for_serving = key in _LOADER_KEYS or key.endswith("variables")
        if verdicts := [is_for_serving and all(name in nodes for name in entry) for entry in entries(meta_graph, key)]:
            values = getattr(collection, collection.WhichOneof("kind")).value
            values[:] = [value for value, verdict in zip(values, verdicts) if verdict]
            if not values:
                del meta_graph.collection_def[key]
