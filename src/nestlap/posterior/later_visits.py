"""New observations of subjects whose residuals are correlated.

At a visit that a subject lacks, the residual is predicted from that subject's observed ones. At a
visit that was observed, a new observation is a replicate, whose residual is fresh.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, Ints, Sparse
from nestlap.inla import Posterior
from nestlap.joint import JointDensity
from nestlap.joint.repeated import RepeatedMeasures, too_many_visits
from nestlap.latent.visits import rows_by_size
from nestlap.linalg import Design
from nestlap.posterior.targets import Targets
from nestlap.quadrature.mixture import Mixture, SkewMixture

#: Numbers in one dense block.
_BLOCK = 2_000_000


class Kriging:
    """Some rows' residuals as regressions on the observed residuals of their subjects."""

    def __init__(self, joint: JointDensity, family: RepeatedMeasures, y: Floats) -> None:
        self._joint, self._family, model = joint, family, family.residual
        self.subjects, self.visits = family.occasions(y)
        block = next(b for b in joint.stack.blocks if b.likelihood is family)
        rows = joint.stack.spans[block.name, "mean"].start + np.flatnonzero(block.observed)
        #: The observed rows: their residuals are `self.data - self.design @ x`.
        self.design = joint.all_rows.take(rows)
        offset = np.broadcast_to(joint.given_offset, joint.all_rows.count)
        self.data = block.y[0, block.observed] - offset[rows]
        seen = {
            model.subjects[own[0]]: own
            for alike in rows_by_size(model.subjects, model.visits)
            for own in alike
        }
        found: dict[int, list[tuple[Ints, Ints]]] = {}
        for new in (own for alike in rows_by_size(self.subjects) for own in alike):
            if (known := seen.get(self.subjects[new[0]])) is not None:
                new = new[~np.isin(self.visits[new], model.visits[known])]
                sources = model.informative(known, self.visits[new])
                found.setdefault(sources.shape[1], []).append((new, sources))
        #: Rows to predict, and as many observed rows for each.
        self._sets = [tuple(map(np.concatenate, zip(*s, strict=True))) for s in found.values()]

    def _regressions(self, values: list[Floats]) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
        """Rows, their sources, the coefficients of those, and the variance that they explain."""
        model = self._family.residual
        for new, sources in self._sets:
            size = max(1, _BLOCK // (len(values[0]) * sources.shape[1] ** 2))
            for part in (slice(start, start + size) for start in range(0, len(new), size)):
                known = model.visits[sources[part]]
                among = model.covariance(known[:, :, None], known[:, None], *values)
                between = model.covariance(self.visits[new[part], None], known, *values)
                weights = np.linalg.solve(among, between[..., None])[..., 0]
                yield new[part], sources[part], weights, np.vecdot(weights, between)

    def _values(self, theta: Floats) -> list[Floats]:
        return [v[:, 0] for v in self._joint.parameters.family_values(theta, self._family)]

    def at(self, theta: Floats) -> tuple[Sparse, Floats]:
        """At one point: the matrix of the regressions, and the variances that they leave."""
        values, shape = self._values(theta[None]), (len(self.visits), self.design.count)
        variance = self._family.residual.covariance(self.visits, self.visits, *values)[0]
        matrix = sparse.csr_array(shape)
        for new, sources, weights, explained in self._regressions(values):
            places = new.repeat(sources.shape[1]), sources.ravel()
            matrix = matrix + sparse.csr_array((weights.ravel(), places), shape)
            variance[new] -= explained[0]
        if (variance < 0).any():
            raise too_many_visits()
        return matrix, variance

    def draw(self, rng: np.random.Generator, theta: Floats, x: Floats) -> Floats:
        """Joint residuals for a batch of fields, by correcting fresh ones (Matheron's rule)."""
        model, values = self._family.residual, self._values(theta)
        out = self._family.fresh_residuals(rng, self.subjects, self.visits, *values)
        if not (count := sum(len(new) for new, _ in self._sets)):
            return out
        later = np.concatenate([new for new, _ in self._sets])
        subjects = np.append(self.subjects[later], model.subjects)
        visits = np.append(self.visits[later], model.visits)
        fresh = self._family.fresh_residuals(rng, subjects, visits, *values)
        out[:, later], misses = (
            fresh[:, :count],
            self.data - self.design.times(x) - fresh[:, count:],
        )
        for new, sources, weights, _ in self._regressions(values):
            out[:, new] += np.vecdot(weights, misses[:, sources])
        return out


def covariances(
    posterior: Posterior, k: int, design: Design, groups: Sequence[Ints]
) -> list[Floats]:
    """In component k, of the design's rows within groups: for each (groups, size) of rows."""
    joint, out = posterior.joint, [np.zeros((*rows.shape, rows.shape[1])) for rows in groups]
    if posterior.components.sampled:
        return out
    factor = posterior.full_components[k : k + 1].factor(joint)
    for rows, found in zip(groups, out, strict=True):
        size = max(1, _BLOCK // (rows.shape[1] * joint.layout.size))
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            vectors, shape = design.take(rows[part].ravel()).toarray(), (*rows[part].shape, -1)
            found[part] = factor.solve(vectors[None]).reshape(shape) @ vectors.reshape(shape).mT
    return out


class LaterVisits:
    """One new observation for each target; in each component it is normal."""

    def __init__(self, targets: Targets, family: RepeatedMeasures, y: Floats) -> None:
        self._targets, self._kriging = targets, Kriging(targets.posterior.joint, family, y)

    def _mixtures(self) -> Iterator[tuple[slice, Mixture]]:
        targets, kriging, posterior = self._targets, self._kriging, self._targets.posterior
        components, count = posterior.components, targets.design.count
        fields = posterior.joint.with_mean(components.theta, components.mean)
        both, each = targets.design.above(kriging.design), [np.arange(count)[:, None]]
        mean, variance = np.empty((2, len(components), count))
        for k, theta in enumerate(components.theta):
            matrix, variance[k] = kriging.at(theta)
            design = both.combined(sparse.hstack([sparse.eye_array(count), -matrix], format="csr"))
            mean[k] = design.times(fields[k : k + 1])[0] + targets.offset + matrix @ kriging.data
            variance[k] += covariances(posterior, k, design, each)[0].ravel()
        size = max(1, _BLOCK // (10 * len(components)))
        for part in (slice(start, start + size) for start in range(0, count, size)):
            mixture = SkewMixture(posterior.weights, mean[:, part], np.sqrt(variance[:, part]))
            yield part, mixture.with_infill(posterior.infill)

    def summary(self) -> Floats:
        """The figures of `SUMMARY_COLUMNS`: (columns, targets)."""
        return np.hstack([mixture.summary() for _, mixture in self._mixtures()])

    def exceedance(self, threshold: Floats) -> Floats:
        """The probability that each new observation is above its threshold."""
        below = [mixture.at(threshold[part])[0] for part, mixture in self._mixtures()]
        return np.clip(1 - np.concatenate(below), 0, 1)
