"""Residuals that are correlated within each subject, at whichever visits the subject has."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.latent.base import LatentModel
from nestlap.latent.correlated import Correlated
from nestlap.linalg.dense import inverse_root
from nestlap.priors import Hyperparameter


def rows_by_size(labels: Ints, order: Floats | None = None) -> Iterator[Ints]:
    """For each size of group, the rows of all such groups: (groups, size), rising in `order`."""
    rows = np.argsort(labels, kind="stable") if order is None else np.lexsort((order, labels))
    sizes = np.bincount(labels)[labels[rows]]
    for size in np.unique(sizes):
        yield rows[sizes == size].reshape(-1, size)


@dataclass(frozen=True, eq=False)
class Visits(LatentModel):
    """Element i is of `subjects[i]` at `visits[i]`. Subjects are independent."""

    subjects: Ints
    visits: Floats

    @property
    def size(self) -> int:
        return len(self.subjects)

    @abstractmethod
    def covariance(self, first: Floats, second: Floats, *values: Floats) -> Floats:
        """Of one subject at these visits, for a batch of values: (batch, *the visits' shape)."""

    @property
    @abstractmethod
    def extent(self) -> tuple[int, int]:
        """The number of structures, and of the pairs of elements that they join."""

    def draw(self, rng: np.random.Generator, *values: Floats) -> Floats:
        """One vector for each of a batch of values."""
        out = rng.standard_normal((len(values[0]), self.size))
        for visits, rows in self._patterns:
            root = np.linalg.cholesky(self.covariance(visits[:, None], visits, *values))
            out[:, rows] = out[:, rows] @ root.mT
        return out

    def allows(self, subjects: Ints, visits: Floats) -> bool:
        """Whether the covariance is defined with these further elements."""
        return not np.isnan(visits).any()

    def informative(self, rows: Ints, visits: Floats) -> Ints:
        """Of a subject's `rows`, which rise by visit, those that tell of each other visit."""
        return np.tile(rows, (len(visits), 1))

    @cached_property
    def _patterns(self) -> list[tuple[Floats, Ints]]:
        """Each set of visits, with the rows of the subjects that have just those."""
        out = []
        for rows in rows_by_size(self.subjects, self.visits):
            sets, which = np.unique(self.visits[rows], axis=0, return_inverse=True)
            out += [(visits, rows[which.ravel() == k]) for k, visits in enumerate(sets)]
        return out

    def _joining(self, first: Ints, second: Ints) -> Sparse:
        """The symmetric matrix with 1 at these pairs of elements."""
        first, second = first.ravel(), second.ravel()
        entries = np.where(first == second, 0.5, 1.0), (first, second)
        half = sparse.csr_array(entries, (self.size, self.size))
        return half + half.T

    @property
    def _pair_count(self) -> int:
        sizes = np.bincount(self.subjects)
        return int(sizes @ (sizes - 1)) // 2


def _over(values: Floats, visits: Floats) -> Floats:
    return np.reshape(values, (-1,) + (1,) * visits.ndim)


@dataclass(frozen=True, eq=False)
class _OneCorrelation(Visits):
    """Every visit has the same sd, and one parameter gives all the correlations."""

    sd: Hyperparameter
    rho: Hyperparameter

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.sd, self.rho


@dataclass(frozen=True, eq=False)
class SerialVisits(_OneCorrelation):
    """The correlation is rho to the power of the gap. Fractional gaps need a positive rho."""

    @cached_property
    def _links(self) -> tuple[Ints, Ints, Floats]:
        return successive(self.subjects, self.visits)

    @cached_property
    def _gaps(self) -> tuple[Floats, Ints]:
        return np.unique(self._links[2], return_counts=True)

    @property
    def extent(self) -> tuple[int, int]:
        return 1 + 2 * len(self._gaps[0]), len(self._links[2])

    def structures(self) -> list[Sparse]:
        earlier, later, gaps = self._links
        matrices = [sparse.eye_array(self.size, format="csr")]
        for gap in self._gaps[0]:
            links = self._joining(earlier[gaps == gap], later[gaps == gap])
            matrices += [sparse.diags_array(links.sum(axis=1), format="csr"), links]
        return matrices

    def coefficients(self, sd: Floats, rho: Floats) -> list[Floats]:
        links = rho ** self._gaps[0][:, None]
        weights = links / ((1 - links) * (1 + links) * sd**2)
        return [sd**-2, *np.stack([links * weights, -weights], 1).reshape(-1, len(sd))]

    def log_det(self, sd: Floats, rho: Floats) -> Floats:
        links = rho ** self._gaps[0][:, None]
        return -2 * self.size * np.log(sd) - self._gaps[1] @ np.log((1 - links) * (1 + links))

    def covariance(self, first: Floats, second: Floats, *values: Floats) -> Floats:
        gaps = np.abs(first - second).round(9)
        return _over(values[0], gaps) ** 2 * _over(values[1], gaps) ** gaps

    def draw(self, rng: np.random.Generator, *values: Floats) -> Floats:
        sd, rho = (value[:, None] for value in values)
        out = sd * rng.standard_normal((len(sd), self.size))
        for rows in rows_by_size(self.subjects, self.visits):
            for earlier, later in zip(rows.T, rows.T[1:], strict=False):
                link = rho ** (self.visits[later] - self.visits[earlier]).round(9)
                out[:, later] = link * out[:, earlier] + np.sqrt(1 - link**2) * out[:, later]
        return out

    def allows(self, subjects: Ints, visits: Floats) -> bool:
        gaps = successive(np.append(self.subjects, subjects), np.append(self.visits, visits))[2]
        return super().allows(subjects, visits) and not (
            self.rho.bounds[0] < 0 and (gaps % 1).any()
        )

    def informative(self, rows: Ints, visits: Floats) -> Ints:
        """The series is Markov, so two rows that include the nearest on each side are enough."""
        after = np.searchsorted(self.visits[rows], visits)
        first = np.clip(after - 1, 0, max(len(rows) - 2, 0))
        return rows[first[:, None] + np.arange(min(len(rows), 2))]


def successive(subjects: Ints, visits: Floats) -> tuple[Ints, Ints, Floats]:
    """Each row that its subject has a next one for, that next row, and the gap between them."""
    order = np.lexsort((visits, subjects))
    same = np.diff(subjects[order]) == 0
    return order[:-1][same], order[1:][same], np.diff(visits[order])[same].round(9)


@dataclass(frozen=True, eq=False)
class ExchangeableVisits(_OneCorrelation):
    """Any two visits have the correlation rho, which must exceed −1/(visits − 1)."""

    @cached_property
    def _patterns(self) -> list[tuple[Floats, Ints]]:
        return [(np.arange(float(rows.shape[1])), rows) for rows in rows_by_size(self.subjects)]

    @property
    def extent(self) -> tuple[int, int]:
        return 1 + len(self._patterns), self._pair_count

    def structures(self) -> list[Sparse]:
        together = (
            self._joining(*(rows[:, side] for side in np.triu_indices(len(visits))))
            for visits, rows in self._patterns
        )
        return [sparse.eye_array(self.size, format="csr"), *together]

    def coefficients(self, sd: Floats, rho: Floats) -> list[Floats]:
        own = 1 / (sd**2 * (1 - rho))
        return [own, *(-own * rho / (1 + (len(visits) - 1) * rho) for visits, _ in self._patterns)]

    def log_det(self, sd: Floats, rho: Floats) -> Floats:
        total = -2 * self.size * np.log(sd)
        for visits, rows in self._patterns:
            others = len(visits) - 1
            total = total - len(rows) * (others * np.log1p(-rho) + np.log1p(others * rho))
        return total

    def covariance(self, first: Floats, second: Floats, *values: Floats) -> Floats:
        same = first == second
        return _over(values[0], same) ** 2 * np.where(same, 1, _over(values[1], same))


@dataclass(frozen=True, eq=False)
class UnstructuredVisits(Visits):
    """Visits are numbered from 0, and have the covariance of the one level of `complete`."""

    complete: Correlated

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self.complete.hyperparameters

    @property
    def extent(self) -> tuple[int, int]:
        return sum(len(v) * (len(v) + 1) // 2 for v, _ in self._patterns), self._pair_count

    def structures(self) -> list[Sparse]:
        return [
            self._joining(rows[:, i], rows[:, j])
            for visits, rows in self._patterns
            for i, j in combinations_with_replacement(range(len(visits)), 2)
        ]

    def _roots(self, values: tuple[Floats, ...]) -> Iterator[tuple[Floats, Floats]]:
        """Of each pattern: a root of its precision, and the log determinant of its covariance."""
        whole = self.complete.covariance(*values)
        for visits, _ in self._patterns:
            kept = visits.astype(np.intp)
            yield inverse_root(whole[:, kept[:, None], kept])

    def coefficients(self, *values: Floats) -> list[Floats]:
        out: list[Floats] = []
        for root, _ in self._roots(values):
            out += list((root.mT @ root)[:, *np.triu_indices(root.shape[-1])].T)
        return out

    def log_det(self, *values: Floats) -> Floats:
        counts = np.array([len(rows) for _, rows in self._patterns])
        return -counts @ np.array([log_det for _, log_det in self._roots(values)])

    def covariance(self, first: Floats, second: Floats, *values: Floats) -> Floats:
        return self.complete.covariance(*values)[:, first.astype(np.intp), second.astype(np.intp)]

    def allows(self, subjects: Ints, visits: Floats) -> bool:
        return bool((visits < len(self.complete.sds)).all())

    def derived(self, *values: Floats) -> dict[str, Floats]:
        return self.complete.derived(*values)
