"""The container: an uncompressed ZIP of `fit.json` and numbered `.npy` arrays."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nestlap.errors import MissingExtraError, StorageError

FORMAT, VERSION = "nestlap fit", 1
_HEAD = "fit.json"


def write(path: Path, content: Any, arrays: Sequence[np.ndarray]) -> None:
    """Write beside `path` and then rename, so that the file there is always whole."""
    head = json.dumps({"format": FORMAT, "version": VERSION, "content": content})
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEAD), head)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write '{path}': {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file can hold anything, so whatever its content raises means that it is damaged."""
    try:
        yield
    except (StorageError, MissingExtraError):
        raise
    except Exception as error:
        raise StorageError(
            f"'{path}' is damaged, or is not a fit saved by nestlap ({type(error).__name__}: "
            f"{error}). Restore it from a copy, or fit the model again."
        ) from error


def read(path: Path) -> tuple[Any, list[np.ndarray]]:
    """The content and the arrays, each checked against its CRC."""
    with path.open("rb") as file, reading(path), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        # Nothing may unpack to more than the file's own size.
        if sum(member.file_size for member in members) > path.stat().st_size:
            raise ValueError("its members are larger than the file")
        head = json.loads(archive.read(_HEAD))
        if head["format"] != FORMAT:
            raise ValueError(f"its format is {head['format']!r}")
        if head["version"] > VERSION:
            raise StorageError(
                f"'{path}' has format version {head['version']}, and this release of nestlap "
                f"reads up to {VERSION}. Upgrade nestlap."
            )
        streams = (io.BytesIO(archive.read(f"{k}.npy")) for k in range(len(members) - 1))
        return head["content"], [np.lib.format.read_array(s, allow_pickle=False) for s in streams]
