"""Several likelihoods as one, each on rows of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import ModelError, listing
from nestlap.likelihoods.base import Derivatives, GaussianSite, Likelihood
from nestlap.priors import Hyperparameter


def stacked_data(parts: Sequence[Floats]) -> Floats:
    """The parts' `y` side by side. Two last lines give each row's count of columns, and its part.

    So any choice of the rows still says which likelihood each belongs to.
    """
    parts = [np.atleast_2d(part) for part in parts]
    out, start = np.zeros((max(map(len, parts)) + 2, sum(p.shape[1] for p in parts))), 0
    for number, part in enumerate(parts):
        rows = slice(start, start := start + part.shape[1])
        out[: len(part), rows], out[-2, rows], out[-1, rows] = part, len(part), number
    return out


class Stacked(Likelihood):
    """Likelihoods by name, for the `y` of `stacked_data`. They may share hyperparameters."""

    def __init__(self, parts: Mapping[str, Likelihood]) -> None:
        self.parts = dict(parts)
        given = [h for part in parts.values() for h in part.hyperparameters]
        self._distinct = tuple(h for k, h in enumerate(given) if h not in given[:k])
        self._reads = [list(map(self._distinct.index, p.hyperparameters)) for p in parts.values()]

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return self._distinct

    @property
    def expense(self) -> float:  # type: ignore[override]
        return max(part.expense for part in self.parts.values())

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        raise self._lacks("discrete")

    def defines(self, method: str) -> bool:
        own = super().defines(method)
        return own and all(part.defines(method) for part in self.parts.values())

    def own_values(self, values: Sequence[Floats]) -> list[tuple[Floats, ...]]:
        """Each part's share of the values of the hyperparameters."""
        return [tuple(values[k] for k in reads if values) for reads in self._reads]

    def split(self, y: Floats) -> Iterator[tuple[Likelihood, Ints | slice, Floats]]:
        for number, part in enumerate(self.parts.values()):
            found = np.flatnonzero(y[-1] == number)
            width = int(y[-2, found[0]]) if len(found) else len(part.columns)
            in_a_run = len(found) and found[-1] - found[0] < len(found)
            rows = slice(found[0], found[-1] + 1) if in_a_run else found
            yield part, rows, y[0, rows] if width == 1 else y[:width, rows]

    def _joined(
        self,
        y: Floats,
        etas: Sequence[Floats],
        values: Sequence[Floats],
        work: Callable[..., Sequence[Any]],
        results: int = 1,
    ) -> Floats:
        """The arrays that `work(part, y, *etas, *values)` gives for each part, side by side."""
        shape = np.broadcast_shapes(y.shape[-1:], *map(np.shape, (*etas, *values)))
        out = np.empty((results, *shape))
        for (part, rows, own), mine in zip(self.split(y), self.own_values(values), strict=True):
            if own.size:
                found = work(part, own, *(eta[..., rows] for eta in etas), *mine)
                for whole, piece in zip(out, found, strict=True):
                    whole[..., rows] = piece
        return out

    def _each(
        self, method: str, y: Floats, etas: Sequence[Floats], values: Sequence[Floats]
    ) -> Floats:
        return self._joined(y, etas, values, lambda part, *given: [getattr(part, method)(*given)])[
            0
        ]

    def log_kernel(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self._each("log_kernel", y, [eta], values)

    def derivatives(self, y: Floats, eta: Floats, *values: Floats) -> Derivatives:
        return Derivatives(*self._joined(y, [eta], values, lambda p, *a: p.derivatives(*a), 3))

    def score(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self._each("score", y, [eta], values)

    def log_constant(self, y: Floats, *values: Floats) -> Floats:
        return self._each("log_constant", y, [], values)

    def start(self, y: Floats) -> Floats:
        return self._each("start", y, [], [])

    def safe_precision(self, y: Floats, precision: Floats) -> Floats:
        return self._each("safe_precision", y, [precision], [])

    def cdf(self, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self._each("cdf", y, [eta], values)

    def draw(self, rng: np.random.Generator, y: Floats, eta: Floats, *values: Floats) -> Floats:
        return self._joined(y, [eta], values, lambda part, *given: [part.draw(rng, *given)])[0]

    def for_new_rows(self, y: Floats) -> Floats:
        return stacked_data([part.for_new_rows(own) for part, _, own in self.split(y)])

    def frequencies(self, y: Floats) -> Floats | None:
        out, weighted = np.ones(y.shape[-1]), False
        for part, rows, own in self.split(y):
            if (found := part.frequencies(own)) is not None:
                out[rows], weighted = found, True
        return out if weighted else None

    def one_copy(self, y: Floats) -> Floats:
        out = y.copy()
        for part, rows, own in self.split(y):
            out[: len(np.atleast_2d(own)), rows] = part.one_copy(own)
        return out

    def derived(self, *values: Floats) -> dict[str, Floats]:
        parts = zip(self.parts.items(), self.own_values(values), strict=True)
        found = ((f"{n}.", *each) for (n, p), own in parts for each in p.derived(*own).items())
        return {prefix + name.removeprefix(prefix): value for prefix, name, value in found}

    def gaussian_site(self, y: Floats) -> GaussianSite | None:
        centre, weights = np.empty(y.shape[-1]), []
        if not all(part.defines("gaussian_site") for part in self.parts.values()):
            return None
        for part, rows, own in self.split(y):
            if (site := part.gaussian_site(own)) is None:
                return None
            weights.append(
                np.zeros((1 if site.weights is None else len(site.weights), len(centre)))
            )
            centre[rows] = site.centre
            weights[-1][:, rows] = 1 if site.weights is None else site.weights
        return GaussianSite(centre, np.concatenate(weights))

    def noise_coefficients(self, *values: Floats) -> Floats:
        parts = zip(self.parts.values(), self.own_values(values), strict=True)
        zero = np.zeros(np.shape(values[0]) if values else 1)
        return np.concatenate([part.noise_coefficients(*own) + zero for part, own in parts], -1)

    def _lacks(self, method: str) -> ModelError:
        return ModelError(
            f"This needs one family, but the model has the blocks {listing(list(self.parts))}."
        )
