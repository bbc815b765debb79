"""The container: an uncompressed ZIP of `fit.json` and numbered `.npy` arrays."""

import io
import json
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nestlap.errors import MissingExtraError, StorageError

FORMAT, VERSION = "nestlap fit", 2
_HEAD = "fit.json"


class UnknownContent(Exception):
    """An intact file holds something that this release has no name for."""


def write(path: Path, sections: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write beside the file that `path` leads to and then rename, so that it is always whole."""
    head = json.dumps({"format": FORMAT, "version": VERSION, **sections}, allow_nan=False)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        if (replacing := target.exists()) and not target.is_file():
            raise OSError("it is not an ordinary file")
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if replacing else 0o666)) as file:
            if replacing:
                _copy_access(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEAD), head)
                for name, array in arrays.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot write '{path}': {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_access(source: Path, draft: Path) -> None:
    """Give the draft the file's owner, group and permissions, as far as we may."""
    old, new = source.stat(), draft.stat()
    if old.st_uid != new.st_uid:
        with suppress(PermissionError):
            os.chown(draft, old.st_uid, -1)
    try:
        if old.st_gid != new.st_gid:
            os.chown(draft, -1, old.st_gid)
    except PermissionError:  # what one group was allowed must not pass to another
        draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
    else:
        with suppress(PermissionError):  # a file system without permissions
            shutil.copystat(source, draft)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file can hold anything, so whatever else its content raises means that it is damaged."""
    try:
        yield
    except (StorageError, MissingExtraError):
        raise
    except UnknownContent as unknown:
        raise StorageError(
            f"'{path}' is from a later release of nestlap: it has {unknown}, which this one "
            "cannot read. Upgrade nestlap."
        ) from None
    except Exception as error:
        raise StorageError(
            f"'{path}' is damaged, or is not a fit saved by nestlap ({type(error).__name__}: "
            f"{error}). Restore it from a copy, or fit the model again."
        ) from error


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The JSON, and the arrays by the names of their members, each checked against its CRC."""
    with path.open("rb") as file, reading(path), zipfile.ZipFile(file) as archive:
        # Nothing may unpack to more than the file's own size.
        if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
            raise ValueError("its members are larger than the file")
        head = json.loads(archive.read(_HEAD))
        if head["format"] != FORMAT:
            raise ValueError(f"its format is {head['format']!r}")
        if head["version"] > VERSION:
            raise UnknownContent(f"format version {head['version']}")
        return head, {
            name: np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
