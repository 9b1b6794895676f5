"""Reads a model from disk, or says in one line what is wrong with it."""

from __future__ import annotations

import enum
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tf_grappler_py.errors import SourceError
from tf_grappler_py.tf_internals import graph_pb2, meta_graph_pb2, saved_model_pb2

MAX_BINARY_BYTES = 2**31 - 1  # Protobuf's own limit.
MAX_TEXT_BYTES = 1 << 30
MAX_NODES = 5_000_000
MAX_NESTING = 100  # Of messages, which is also the limit of protobuf's binary parser.
MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_KERAS = "a Keras model: load it with keras.models.load_model, call model.export(FOLDER), and pass that folder"
_TFLITE = "a TensorFlow Lite model: pass the SavedModel that it was converted from, and convert the result"
_ONNX = "an ONNX model: convert it to a SavedModel first, for example with onnx2tf"
_CHECKPOINT = "part of a checkpoint, which holds no graph: pass a SavedModel folder or a .meta file"
_BY_SUFFIX = {".keras": _KERAS, ".h5": _KERAS, ".hdf5": _KERAS, ".tflite": _TFLITE, ".onnx": _ONNX}
_BY_SUFFIX |= {".index": _CHECKPOINT, ".ckpt": _CHECKPOINT}
_BY_CONTENT = {
    rb"\x89HDF": _KERAS,
    rb"....TFL3": _TFLITE,
    rb"PK\x03\x04|\x1f\x8b": "an archive: unpack it, or if it is a .keras file, export it with model.export(FOLDER)",
    rb"\x80[\x02-\x05]": "a pickle, which is never opened: export the model as a SavedModel",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the model itself with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text: save it as UTF-8",
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # Every binary model has some near its start.
_FIRST_FIELD = re.compile(r"^[ \t]*(\w+)", re.MULTILINE)
_OP_NAME = re.compile(r"[\w>.-]+")


class Kind(enum.Enum):
    SAVED_MODEL = "SavedModel"
    META_GRAPH = "MetaGraphDef"
    GRAPH_DEF = "GraphDef"


@dataclass(frozen=True)
class Source:
    """A model as protos. Whatever its kind, it is held as a SavedModel message."""

    path: Path  # The folder of a SavedModel, or else the file.
    kind: Kind
    proto: Any
    is_text: bool = False

    @property
    def meta_graphs(self) -> Any:
        return self.proto.meta_graphs

    @property
    def serving_graph(self) -> Any:
        """The meta graph that a server would load, or else the first."""
        tagged = (each for each in self.meta_graphs if each.meta_info_def.tags == ["serve"])
        return next(tagged, self.meta_graphs[0])

    @property
    def checkpoint(self) -> str | None:
        """The prefix of the files that hold its variables, if there are any."""
        prefix = self.path / "variables" / "variables" if self.kind is Kind.SAVED_MODEL else self.path.with_suffix("")
        return str(prefix) if self.kind is not Kind.GRAPH_DEF and os.path.isfile(f"{prefix}.index") else None

    @classmethod
    def of_graph_def(cls, graph_def: Any) -> Source:
        """For a graph that is in memory."""
        return cls(Path("graph"), Kind.GRAPH_DEF, _as_saved_model(graph_def))


def read_source(path: str | os.PathLike[str]) -> Source:
    """Read a SavedModel (its folder, its file, or a folder of numbered versions), a GraphDef or a MetaGraphDef."""
    try:
        file = _model_file(Path(path))
        proto, is_text = _parse(file)
    except OSError as error:
        raise SourceError(f"cannot read {error.filename or path}: {error.strerror}") from None
    kind = Kind(proto.DESCRIPTOR.name)
    source = Source(file.parent if kind is Kind.SAVED_MODEL else file, kind, _as_saved_model(proto), is_text)
    for meta_graph in source.meta_graphs:
        if (count := count_nodes(meta_graph.graph_def)) > MAX_NODES:
            raise SourceError(f"{file} has {count:,} nodes, and the limit is {MAX_NODES:,}")
        if kind is Kind.SAVED_MODEL and meta_graph.saver_def.restore_op_name:
            _check_checkpoint(source, meta_graph)
    return source


def count_nodes(graph_def: Any) -> int:
    return len(graph_def.node) + sum(len(function.node_def) for function in graph_def.library.function)


def _model_file(path: Path) -> Path:
    if not path.exists():
        raise SourceError(f"{path} does not exist")
    if path.is_file():
        return path
    if not path.is_dir():
        raise SourceError(f"{path} is neither a file nor a folder")
    versions = sorted((each for each in path.iterdir() if each.name.isdecimal()), key=lambda each: -int(each.name))
    for file in (folder / name for folder in (path, *versions) for name in MODEL_FILES):
        if file.is_file():
            return file
    raise SourceError(f"{path} is not a SavedModel: it has no saved_model.pb, and no numbered version that has one")


def _parse(file: Path) -> tuple[Any, bool]:
    with file.open("rb") as stream:
        head = stream.read(1 << 16)
    foreign = [what for start, what in _BY_CONTENT.items() if re.match(start, head, re.DOTALL)]
    if what := _BY_SUFFIX.get(file.suffix.lower()) or next(iter(foreign), None):
        raise SourceError(f"{file} is {what}")
    if not head:
        raise SourceError(f"{file} is empty")
    is_text = not _CONTROL_BYTE.search(head)
    limit = MAX_TEXT_BYTES if is_text else MAX_BINARY_BYTES
    if (size := file.stat().st_size) > limit:
        raise SourceError(f"{file} has {size:,} bytes, and the limit for its format is {limit:,}")
    proto = _parse_text(file) if is_text else _parse_binary(file)
    if proto is None or not _has_nodes(proto):
        raise SourceError(
            f"{file} is not a whole SavedModel, GraphDef or MetaGraphDef: it is truncated, damaged, "
            f"nested more than {MAX_NESTING} deep or of another kind"
        )
    return proto, is_text


def _types(file: Path) -> list[Any]:
    others = [] if file.name in MODEL_FILES else [graph_pb2.GraphDef, meta_graph_pb2.MetaGraphDef]
    return [*others, saved_model_pb2.SavedModel]


def _parse_binary(file: Path) -> Any:
    content = file.read_bytes()
    # A frozen graph is sometimes stored under the name of a SavedModel's file.
    for message_type in dict.fromkeys([*_types(file), graph_pb2.GraphDef]):
        try:
            proto = message_type.FromString(content)
        except message.DecodeError:
            continue
        if _has_nodes(proto):
            return proto


def _parse_text(file: Path) -> Any:
    try:
        text = file.read_text("utf-8-sig")
        first = _FIRST_FIELD.search(text)
        for message_type in _types(file):
            if first and first[1] in message_type.DESCRIPTOR.fields_by_name:
                proto = text_format.Parse(text, message_type())
                return message_type.FromString(proto.SerializeToString())  # This applies the limit on nesting.
    except UnicodeDecodeError as error:
        raise SourceError(f"{file} is not UTF-8 text: see byte {error.start:,}") from None
    except text_format.ParseError as error:
        cause = re.sub(r"'.*': ", "", str(error), count=1)[:200]  # Without the line, which may hold all the weights.
        raise SourceError(f"{file} is not a valid text proto, and may be truncated: line {cause}") from None
    except (RecursionError, message.Error):
        raise SourceError(f"{file} is nested more than {MAX_NESTING} deep, which is the limit") from None


def _has_nodes(proto: Any) -> bool:
    """Bytes of one kind often parse as another, so this tells whether they made sense."""
    graphs = [getattr(each, "graph_def", each) for each in getattr(proto, "meta_graphs", [proto])]
    return bool(graphs) and all(
        graph.node and graph.node[0].name and _OP_NAME.fullmatch(graph.node[0].op) for graph in graphs
    )


def _as_saved_model(proto: Any) -> Any:
    if isinstance(proto, saved_model_pb2.SavedModel):
        return proto
    whole = saved_model_pb2.SavedModel()
    meta_graph = whole.meta_graphs.add()
    (meta_graph.graph_def if isinstance(proto, graph_pb2.GraphDef) else meta_graph).CopyFrom(proto)
    return whole


def _check_checkpoint(source: Source, meta_graph: Any) -> None:
    folder = source.path / "variables"
    if source.checkpoint is None:
        if any(node.op in ("Variable", "VariableV2", "VarHandleOp") for node in meta_graph.graph_def.node):
            raise SourceError(f"the model's variables are missing: there is no {folder / 'variables.index'}")
        return
    try:
        reader = tf.train.load_checkpoint(source.checkpoint)
        for key, dtype in reader.get_variable_to_dtype_map().items():
            if dtype is not tf.variant:
                reader.get_tensor(key)
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise SourceError(f"the variables in {folder} are missing or damaged: {first_line(error)}") from None


def first_line(error: BaseException) -> str:
    """The gist of one of TensorFlow's long messages."""
    text = getattr(error, "message", None) or str(error)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    causes = [line for line, after in itertools.pairwise(lines) if after.startswith("[[")]
    return next(iter(causes or lines), type(error).__name__)[:300]
