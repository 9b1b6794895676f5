"""Writes an optimized model's files."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tf_grappler_py.errors import DestinationError
from tf_grappler_py.models.checkpoints import Checkpoint
from tf_grappler_py.models.destinations import FOLDERS, side_files
from tf_grappler_py.models.rewriting import Rewritten
from tf_grappler_py.models.sources import MAX_BINARY_BYTES, Kind, first_line
from tf_grappler_py.tf_internals import fingerprint_pb2, fingerprinting

_TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".textproto", ".txtpb", ".txt")
_BINARY_SUFFIXES = (".pb", ".meta")


def write_model(model: Rewritten, path: Path) -> None:
    source = model.source
    if source.kind is Kind.SAVED_MODEL:
        return _write_saved_model(model, path)
    meta_graph = source.meta_graphs[0]
    proto = meta_graph.graph_def if source.kind is Kind.GRAPH_DEF else meta_graph
    suffix = path.suffix.lower()
    if suffix in _TEXT_SUFFIXES or (source.is_text and suffix not in _BINARY_SUFFIXES):
        path.write_bytes(text_format.MessageToBytes(proto))
    else:
        path.write_bytes(_encoded(proto))


def _encoded(proto: Any) -> bytes:
    try:
        content = proto.SerializeToString(deterministic=True)
    except (message.EncodeError, ValueError):
        content = None
    if content is None or len(content) > MAX_BINARY_BYTES:
        raise DestinationError("the optimized graph would pass protobuf's limit of 2 GB")
    return content


def _write_saved_model(model: Rewritten, folder: Path) -> None:
    source = model.source
    folder.mkdir()
    for name in FOLDERS:
        if name != "variables" or model.keys is None:
            _copy_folder(source.path / name, folder / name)
    for file in side_files(source):
        if file.name != "keras_metadata.pb" or model.object_graph is None:  # It describes objects that are gone.
            shutil.copyfile(file, folder / file.name)
    if model.keys is not None:
        (folder / "variables").mkdir()
    if model.keys:
        try:
            Checkpoint(source.checkpoint).write(str(folder / "variables" / "variables"), model.keys, model.object_graph)
        except tf.errors.OpError as error:
            raise OSError(first_line(error)) from None
    (folder / "saved_model.pb").write_bytes(_encoded(source.proto))
    fingerprint = fingerprint_pb2.FingerprintDef.FromString(fingerprinting.CreateFingerprintDef(str(folder)))
    if hasattr(fingerprint, "uuid"):  # TensorFlow draws it at random, and the same input must give the same bytes.
        fingerprint.uuid = str(fingerprint.saved_model_checksum << 64 | fingerprint.checkpoint_hash)
    (folder / "fingerprint.pb").write_bytes(fingerprint.SerializeToString(deterministic=True))


def _copy_folder(origin: Path, target: Path) -> None:
    """Without permissions, as the source may be read-only."""
    for folder, _, files in os.walk(origin, followlinks=True):
        copy = target / Path(folder).relative_to(origin)
        copy.mkdir()
        for name in files:
            shutil.copyfile(Path(folder, name), copy / name)
