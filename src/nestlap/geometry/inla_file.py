"""R-INLA's graph files: the count of nodes, then each node, its count of neighbours, and those."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from nestlap.errors import DataError

#: R's `gzfile`, through which R-INLA reads a graph, knows these by their first bytes.
COMPRESSIONS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}
#: The binary form is −1 and then the numbers of the text form, all as 32-bit integers.
BINARY = b"\xff" * 4


def read_neighbours(path: str | PathLike[str]) -> dict[int, list[int]]:
    """The neighbours of each node in rising order of nodes, counted from 1."""
    content = Path(path).read_bytes()
    neighbours, at = {}, 1
    try:
        numbers = _numbers(content)
        while at < len(numbers):
            end = at + 2 + max(numbers[at + 1], 0)
            neighbours[numbers[at]], at = numbers[at + 2 : end], end
        whole = at == len(numbers) and len(neighbours) == numbers[0]
    except (ValueError, IndexError, EOFError, OSError, zlib.error, lzma.LZMAError):
        whole = False
    if not whole:
        raise DataError(
            f"'{path}' is not a whole R-INLA graph file. It should hold the number of nodes, "
            "and then for each node its number, its count of neighbours and their numbers."
        )
    shift = int(0 in neighbours)
    return {i + shift: [j + shift for j in neighbours[i]] for i in sorted(neighbours)}


def _numbers(content: bytes) -> list[int]:
    for mark, decompress in COMPRESSIONS.items():
        if content.startswith(mark):
            content = decompress(content)
    if content.startswith(BINARY):
        return np.frombuffer(content, "<i4")[1:].tolist()
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    # R writes the node 100000 as 1e+05.
    numbers = [float(word) for line in lines for word in line.partition("#")[0].split()]
    if not all(map(float.is_integer, numbers)):
        raise ValueError("a graph has whole numbers only")
    return list(map(int, numbers))
