"""Where a model is written. It appears there whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tf_grappler_py.errors import DestinationError, SourceError
from tf_grappler_py.models.sources import MODEL_FILES, Kind, Source, read_source

FOLDERS = ("variables", "assets", "assets.extra", "debug")
_MODEL_PARTS = {*MODEL_FILES, *FOLDERS, "fingerprint.pb", "keras_metadata.pb", ".DS_Store"}


def check_destination(source: Source, destination: Path, force: bool) -> None:
    target, origin = destination.resolve(), source.path.resolve()
    if target.exists() and any(target.samefile(each) for each in (origin, *origin.parents)):
        raise DestinationError(f"the destination {destination} is or holds the source")
    if target.is_relative_to(origin):
        raise DestinationError(f"the destination {destination} is inside the source, which is never changed")
    if not os.path.lexists(target):
        return
    if not force:
        raise DestinationError(f"{destination} exists: choose another name, or replace it with --force")
    if not _is_replaceable(target, source):
        kind = source.kind.value
        raise DestinationError(f"{destination} is neither an empty folder nor only a {kind}, so it is not replaced")


def _is_replaceable(target: Path, source: Source) -> bool:
    if target.is_dir():
        entries = set(os.listdir(target))
        if not entries or source.kind is not Kind.SAVED_MODEL:
            return not entries
        return not entries.isdisjoint(MODEL_FILES) and entries <= {*_MODEL_PARTS, *(f.name for f in side_files(source))}
    try:
        return source.kind is not Kind.SAVED_MODEL and read_source(target).kind is source.kind
    except SourceError:
        return False


def side_files(source: Source) -> list[Path]:
    """The files beside a SavedModel's graph that carry over as they are."""
    remade = (*MODEL_FILES, "fingerprint.pb")
    return sorted(each for each in source.path.iterdir() if each.is_file() and each.name not in remade)


@contextlib.contextmanager
def staged(source: Source, destination: Path, force: bool) -> Iterator[Path]:
    """A hidden path to write to, which becomes the destination if the block ends well."""
    target = destination.resolve()
    try:
        near = next(folder for folder in target.parents if folder.exists())
        stage = Path(tempfile.mkdtemp(prefix=".tf-grappler-", dir=near))
        try:
            new, old = stage / "new" / target.name, stage / "old"
            new.parent.mkdir()
            yield new
            _flush(new)
            check_destination(source, destination, force)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if target.is_dir():
                    target.rename(old)
                new.replace(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise DestinationError(f"cannot write {destination}: {error.strerror or error}") from None


def _flush(path: Path) -> None:
    for file in (path, *path.rglob("*")):
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
