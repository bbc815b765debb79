"""Groups whose effects have one prior, and the rotation that merges those with equal data.

If several such groups have the same block of AᵀA, an orthogonal mixing of them changes neither
that block nor the prior. It can gather their links to all other elements into a few of the groups,
as in a balanced or nearly balanced design. The others then add only their determinants.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.linalg.dense import inverse_root

#: Blocks and directions that differ by less than this share differ by rounding.
_ROUNDING = 2.0**-44


class Entries(NamedTuple):
    """Of the symmetric matrices Sₖ, with both triangles."""

    structure: Ints
    rows: Ints
    columns: Ints
    values: Floats

    def common_blocks(self, count: int, size: int, width: int) -> Floats | None:
        """The first diagonal block of each of `count` matrices, if each only repeats its own."""
        structure, rows, columns, values = self
        if (rows // width != columns // width).any():
            return None
        blocks = np.zeros((count, size // width, width, width))
        np.add.at(blocks, (structure, *np.divmod(rows, width), columns % width), values)
        return blocks[:, :1] if (blocks == blocks[:, :1]).all() else None


@dataclass(frozen=True)
class Groups:
    """Adjacent blocks of a matrix G + Σ cₖSₖ, with no entries between them."""

    start: int
    #: The k that enter the blocks, and one block of each Sₖ.
    structures: Ints
    priors: Floats
    #: The distinct blocks of G, and which of them each group has.
    blocks: Floats
    kind: Ints
    #: For each distinct block, how many more groups have it and are linked to nothing.
    unlinked: Ints

    @classmethod
    def of(cls, gram: Sparse, prior: Entries, start: int, stop: int, width: int) -> "Groups | None":
        """None unless the prior is the same for all groups, and joins them to nothing."""
        if not (size := stop - start):
            return None
        own = (prior.rows >= start) & (prior.rows < stop)
        structures, which = np.unique(prior.structure[own], return_inverse=True)
        part = Entries(
            which, prior.rows[own] - start, prior.columns[own] - start, prior.values[own]
        )
        if (priors := part.common_blocks(len(structures), size, width)) is None:
            return None
        entries = gram[start:stop, start:stop].tocoo()
        blocks = np.zeros((size // width, width, width))
        blocks[*np.divmod(entries.row, width), entries.col % width] = entries.data
        units = np.sqrt(blocks.diagonal(0, 1, 2).max(axis=0))
        steps = _ROUNDING * np.outer(*[np.where(units > 0, units, 1)] * 2)
        keys = np.rint(blocks / steps).astype(np.int64).reshape(len(blocks), -1)
        _, first, kind = np.unique(keys.view(f"V{keys[0].nbytes}")[:, 0], True, True)
        return cls(start, structures, priors[:, 0], blocks[first], kind, 0 * first)

    @property
    def width(self) -> int:
        return self.blocks.shape[1]

    @property
    def elements(self) -> Ints:
        return self.start + np.arange(len(self.kind) * self.width)

    def roots(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """L⁻¹ and the log determinant of each distinct block, for a batch of c: (blocks, batch)."""
        prior = self.priors.T @ coefficients.T[self.structures]
        # Each entry is contiguous over the stack, since NumPy is slow along short axes.
        entries = np.add(self.blocks.T[..., None], prior[:, :, None], order="C")
        return inverse_root(entries.transpose(2, 3, 1, 0))

    def merged(self, gram: Sparse) -> tuple["Groups", Sparse]:
        """The groups that keep a link, and G with empty lines after theirs for the others."""
        size, stop = gram.shape[0], self.start + len(self.elements)
        others = np.r_[: self.start, stop:size]
        links = gram[self.start : stop][:, others].toarray().reshape(len(self.kind), -1)
        mixings, kinds = [], []
        for kind in range(len(self.blocks)):
            members = np.flatnonzero(self.kind == kind)
            basis = _basis(links[members])
            mixings.append(np.zeros((len(basis), len(self.kind))))
            mixings[-1][:, members] = basis
            kinds += [kind] * len(basis)
        if len(kinds) == len(self.kind):
            return self, gram
        mixings.append(np.zeros((len(self.kind) - len(kinds), len(self.kind))))
        mixing = sparse.kron(sparse.csr_array(np.vstack(mixings)), sparse.eye_array(self.width))
        parts = sparse.eye_array(self.start), mixing, sparse.eye_array(size - stop)
        rotation = sparse.block_diag(parts, "csr")
        unlinked = np.bincount(self.kind) - np.bincount(kinds)
        return replace(self, kind=np.array(kinds), unlinked=unlinked), rotation @ gram @ rotation.T


def _basis(lines: Floats) -> Floats:
    """Orthonormal combinations of the lines, at least one, past which all others are zero."""
    sizes = np.abs(lines).max(axis=0)
    if len(lines) == 1 or not sizes.any():
        return np.eye(1, len(lines))
    q, r, _ = linalg.qr(lines[:, sizes > 0] / sizes[sizes > 0], mode="economic", pivoting=True)
    rank = np.sum(np.abs(r.diagonal()) > _ROUNDING * abs(r[0, 0]))
    return np.eye(len(lines)) if rank == len(lines) else q[:, :rank].T
