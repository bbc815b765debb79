"""How the marginals of the latent field depart from Gaussians, at each point θ.

Given a target z, the rows are taken as independent, so that its density is the Gaussian's times
Π E[εᵢ | z] (Cseke and Heskes, 2011). A weakly correlated row only adds skewness. The others
are integrated, which gives real tails.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from nestlap.arrays import Bools, Floats, Ints, cube, distinct_rows
from nestlap.inla.posterior import Posterior
from nestlap.laplace import Sites
from nestlap.laplace.profile import widths
from nestlap.laplace.tilted import conditional_log_ratio
from nestlap.linalg import Design, Factor, LinearMap, Products
from nestlap.linalg.dense import inverse_root
from nestlap.posterior.dense_skew import DenseSkew
from nestlap.posterior.sparse_skew import SkewedRows, SparseSkew, through_elements
from nestlap.quadrature.mixture import Mixture, RescaledMixture, SkewMixture, TableMixture
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.thinning import Chart, spread_points
from nestlap.runtime.executors import in_threads

#: Rows times targets times points, up to which every row is held against every target.
_ALL_PAIRS = 12_000_000
#: Likelihood evaluations that tables may spend on being fine, and on covering every point θ.
_EVALUATIONS, _MOST_EVALUATIONS = 12_000_000, 40_000_000
_ONE_PASS, _INNER_NODES, _FEWEST_POINTS = 29, 8, 7
_STRONG = 0.35
#: Up to this skewness three moments fix the tails, and this much of it moves them by 0.025 sd.
_MILD, _LIKE = 0.3, 0.05
#: A half-normal has a skewness of 1.
_ONE_SIDED = 0.7
#: Each is a pass over all the rows.
_MOST_TABLES = 16


class Shapes:
    def __init__(self, posterior: Posterior, times: int = 1) -> None:
        self._posterior, self._joint, self._times = posterior, posterior.joint, times
        self._components = posterior.components
        self._rows, self._sparse = SkewedRows(self._joint), dict[tuple[int, int], SparseSkew]()
        self._dense: dict[tuple[int, int], DenseSkew] = {}

    def skewness(self, targets: Products, sd: Floats, pooled: bool) -> Floats:
        """To first order in the third derivatives. It varies slowly, so one point may serve."""
        posterior, joint, design = self._posterior, self._joint, targets.design
        pairs, batches = joint.design.count * design.count * self._times, posterior.batches()
        # Effects that are independent given the coefficients need only their own rows.
        entangled = joint.pattern.entries > joint.pattern.inner and posterior.costs.cheap
        all_rows = entangled and pairs <= _ALL_PAIRS // 4
        if pooled or not posterior.costs.cheap or (all_rows and pairs * len(sd) > _ALL_PAIRS // 4):
            batches = [self._heaviest]
            sd = sd if pooled else sd[batches[0]]
        cumulants = []
        for batch in batches:
            if not len(design.values):
                cumulants.append(self._dense_skew(batch).cumulants(design.dense))
            elif all_rows:
                part = self._components[batch].with_rows(joint)
                vectors = np.tile(design.toarray(), (len(part), 1, 1))
                covariances = joint.design.times(part.factor(joint).solve(vectors))
                cumulants.append(np.vecdot(cube(covariances), part.third[:, None]))
            else:
                cumulants.append(self._sparse_skew(batch).cumulants(targets))
        skew = np.concatenate(cumulants) / cube(sd)
        return np.broadcast_to(skew, (1 if pooled else len(posterior.weights), skew.shape[1]))

    def _dense_skew(self, batch: slice) -> DenseSkew:
        key = batch.start, batch.stop
        return self._dense.setdefault(key, DenseSkew(self._joint, self._components[batch]))

    def _sparse_skew(self, batch: slice) -> SparseSkew:
        if (key := (batch.start, batch.stop)) not in self._sparse:
            self._sparse[key] = SparseSkew(self._rows, self._components[batch])
        return self._sparse[key]

    def reads_all_rows(self, targets: Design) -> bool:
        """Whether `refined` holds each of them against every row, or goes by regression."""
        pairs = self._joint.design.count * targets.count * len(self._components) * self._times
        dense = not len(targets.values)
        # The coefficients keep their real tails whatever that costs.
        few = dense and targets.count <= len(targets.dense)
        return few or pairs <= _ALL_PAIRS * (1 + 2 * dense)

    def refined(
        self, targets: Products, mean: Floats, sd: Floats
    ) -> Iterator[tuple[Ints | slice, Mixture]]:
        """After expectation propagation."""
        design, weights, rows = targets.design, self._posterior.weights, self._joint.design.count
        if self.reads_all_rows(design):
            size = max(1, _ALL_PAIRS // (rows * len(weights)))
            for start in range(0, design.count, size):
                block = np.arange(start, min(start + size, design.count))
                for chosen, mixture in self._against_all_rows(
                    design.take(block), mean[:, block], sd[:, block]
                ):
                    yield block[chosen], mixture
            return
        shared = self._through_coefficients(targets) / cube(sd[weights.argmax()])
        first, second, third = np.zeros((3, *sd.shape))
        if len(design.values):
            # Each target inherits, by regression, the corrections of the elements that it contains.
            first, second, third = (
                through_elements(targets, self._components.covariance, cumulant, order)
                for order, cumulant in enumerate(self._inherited(design), 1)
            )
            for batch in self._posterior.batches():
                third[batch] += self._sparse_skew(batch).cumulants(targets)
        wider = np.sqrt(np.maximum(sd**2 + second, sd**2 / 4))
        own = third / cube(wider)
        if len(mild := np.flatnonzero(~(np.abs(shared) > _MILD))):
            yield mild, SkewMixture(weights, mean + first, wider, own + shared).take(mild)
        # Targets with like skewness, from both sources, have like shapes: one table serves them.
        skewed = np.flatnonzero(np.abs(shared) > _MILD)
        for alike in _like_sets(np.column_stack([shared, weights @ own])[skewed]):
            chosen = skewed[alike]
            shape = self._standard(design.take(chosen[:1]), sd[:, chosen[:1]])
            yield chosen, RescaledMixture(shape, mean[:, chosen], sd[:, chosen])

    def _standard(self, target: Design, sd: Floats) -> Mixture:
        """One target's marginal, in sds from each component's mean."""
        ((_, mixture),) = self._against_all_rows(target, np.zeros_like(sd), sd)
        return RescaledMixture(mixture, np.zeros_like(sd), 1 / sd)

    def _on_coefficients(self, targets: Products) -> tuple[Floats, Floats]:
        """At the heaviest point: the slopes on the dense elements, and the covariance of those."""
        covariance = self._components.covariance[self._heaviest]
        square = self._joint.pattern.split(covariance)[2][0]
        root = inverse_root(square)[0]
        return root.T @ (root @ targets.with_border(covariance)[0]), square

    def _through_coefficients(self, targets: Products) -> Floats:
        """The third cumulant that each target has from the dense elements."""
        if not self._joint.pattern.border:
            return np.zeros(targets.design.count)
        return self._dense_skew(self._heaviest).cumulants(self._on_coefficients(targets)[0])[0]

    @property
    def _heaviest(self) -> slice:
        index = int(self._posterior.weights.argmax())
        return slice(index, index + 1)

    @cached_property
    def skewed_directions(self) -> list[tuple[Floats, Mixture]]:
        """Combinations of the field that are skewed and little correlated, with their `_standard`.

        They are sought among the parts of the rows' predictors that the dense elements explain.
        """
        joint, found = self._joint, list[tuple[Floats, Mixture]]()
        if not joint.pattern.border:
            return found
        slopes, square = self._on_coefficients(joint.products)
        slopes /= np.sqrt((slopes * (square @ slopes)).sum(axis=0)) + 1e-300
        sizes = np.abs(self._dense_skew(self._heaviest).cumulants(slopes)[0])
        covariances = joint.pattern.split(self._components.covariance)[2]
        while sizes.max() > _MILD / 2 and len(found) < min(joint.pattern.border, _MOST_TABLES):
            weights = slopes[:, sizes.argmax()]
            none = np.zeros(0, np.intp)
            target = Design(
                np.zeros(2, np.intp), none, none * 1.0, weights[:, None], joint.layout.inner
            )
            sd = np.sqrt(covariances @ weights @ weights)[:, None]
            found.append((target.toarray()[0], self._standard(target, sd)))
            sizes[np.abs(weights @ square @ slopes) > _STRONG] = 0
        return found

    def mixes_one_sided(self, targets: Design) -> Bools:
        """Which combinations of the dense elements rest on two directions that are one-sided.

        Given such a target, the rows of each direction still move together, which tables ignore.
        """
        inner, heaviest = self._joint.layout.inner, self._heaviest
        square = self._joint.pattern.split(self._components.covariance[heaviest])[2][0]
        found = [
            v[inner:]
            for v, shape in self.skewed_directions
            if abs(shape.skew[heaviest]) > _ONE_SIDED
        ]
        vectors = np.vstack([targets.dense.T, *found])
        covariance = vectors @ square @ vectors.T
        sds, count = np.sqrt(covariance.diagonal()), targets.count
        return (np.abs(covariance / np.outer(sds, sds))[:count, count:] > _STRONG).sum(axis=1) > 1

    @cached_property
    def _sites(self) -> list[tuple[slice, Sites]]:
        batches = self._posterior.batches(20 * self._joint.design.count)
        return [(b, self._components[b].sites(self._joint, solves=False)) for b in batches]

    @cached_property
    def _factors(self) -> list[Factor]:
        return in_threads(lambda part: self._components[part[0]].factor(self._joint), self._sites)

    def widths(self, vectors: Floats) -> Floats:
        """Factors for the sds of combinations, for rows that move together even given them."""
        part = self._components[self._heaviest]
        return widths(part.sites(self._joint), part.third[0], vectors)

    def _against_all_rows(
        self, targets: Design, mean: Floats, sd: Floats
    ) -> Iterator[tuple[Ints, Mixture]]:
        joint, weights, components = self._joint, self._posterior.weights, self._components
        vectors = targets.toarray()
        correlation = np.empty((*sd.shape, joint.design.count))
        row_skew = np.empty((len(sd), 1, joint.design.count))

        factors = self._factors if len(targets.values) else []
        first, which = distinct_rows(vectors)  # rows may repeat, and a solve can be dear

        def fill(index: int) -> None:
            batch, sites = self._sites[index]
            if factors:
                solved = factors[index].solve(vectors[first] / sd[batch, first, None])
                together = joint.design.times(solved)[:, which]
            else:  # the pattern has the covariances of the dense elements
                weighted = targets.dense.T / sd[batch, :, None]
                together = weighted @ joint.products.with_border(sites.factor.covariance)
            correlation[batch] = together / sites.sd[:, None]
            row_skew[batch, 0] = components.third[batch] * cube(sites.sd)

        in_threads(fill, range(len(self._sites)))
        cubes = cube(correlation)
        skew = np.vecdot(cubes, row_skew)
        kurtosis = np.vecdot(cubes * correlation, components.kurtosis[:, None])
        shaped = weights @ (np.abs(skew) + np.abs(kurtosis)) > 0.2
        sums = targets.lengths > joint.design.lengths.max() + 1
        if (wider := sums | self._posterior.accuracy.marginals.widened).any():
            sd = sd.copy()
            sd[:, wider] *= self.widths(vectors[wider])
        if len(plain := np.flatnonzero(~shaped)):
            yield plain, SkewMixture(weights, mean[:, plain], sd[:, plain], skew[:, plain])
        if len(chosen := np.flatnonzero(shaped)):
            correlation = correlation[:, chosen]
            strong = np.tensordot(weights, correlation**2, 1) > _STRONG**2
            weak_skew = np.vecdot(cubes[:, chosen] * ~strong, row_skew)
            target, row = np.nonzero(strong)
            low, high, table = self._tables(target, row, correlation[:, target, row], weak_skew)
            low, high = (mean[:, chosen] + sd[:, chosen] * end for end in (low, high))
            yield chosen, TableMixture(weights, low, high, table)

    def _inherited(self, targets: Design) -> Floats:
        """A few targets that stand for many need only their own elements."""
        return self._every_element if self._times == 1 else self._element_cumulants(targets.columns)

    @cached_property
    def _every_element(self) -> Floats:
        return self._element_cumulants(np.arange(self._joint.layout.inner))

    def _element_cumulants(self, wanted: Ints) -> Floats:
        """What a table of each wanted sparse element adds to its first-order cumulants."""
        design, components = self._joint.design, self._components
        sd = np.sqrt(np.maximum(components.covariance[:, : design.inner], 1e-200))
        correlation = np.concatenate(
            [sites.with_own_columns / design.at_entries(sites.sd) for _, sites in self._sites]
        ) / sd.take(design.columns, 1)
        out = np.zeros((3, *sd.shape))
        parts = (components[batch] for batch, _ in self._sites)
        third = np.concatenate([self._rows.element_cumulants(p.covariance, p) for p in parts])
        weights = self._posterior.weights
        chosen = np.intersect1d(np.flatnonzero(weights @ np.abs(third / cube(sd)) > 0.2), wanted)
        order = np.argsort(design.columns, kind="stable")
        for block in np.array_split(chosen, 1 + len(chosen) * len(weights) // 20_000):
            if not len(block):
                continue
            entries = order[np.isin(design.columns[order], block)]
            target = np.searchsorted(block, design.columns[entries])
            none = np.zeros((len(weights), len(block)))
            tables = self._tables(target, design.rows[entries], correlation[:, entries], none)
            shape, scale = TableMixture(weights, *tables), sd[:, block]
            out[0][:, block], out[1][:, block] = shape.mean * scale, (shape.sd**2 - 1) * scale**2
            out[2][:, block] = shape.skew * cube(shape.sd * scale) - third[:, block]
        return out

    def _tables(
        self, target: Ints, row: Ints, correlation: Floats, weak_skew: Floats
    ) -> tuple[Floats, ...]:
        """Log densities of standardised targets, from listed pairs of a target and a row.

        Where it is affordable, a first coarse table finds the range that a second one fills.
        Where not even one is, fewer points θ stand for all: a standardised shape varies slowly.
        """
        expense = self._joint.likelihood.expense
        finer = (self._posterior.weights @ 2.0**self._components.level)[row].sum()
        work = int(_ONE_PASS * _INNER_NODES * finer * expense)  # each level doubles a row's nodes
        batches, nearest = self._standing_for(max(_MOST_EVALUATIONS // (work + 1), _FEWEST_POINTS))
        chosen = np.concatenate([points for points, _ in batches])
        correlation, weak_skew = correlation[chosen], weak_skew[chosen]
        by_target = LinearMap.summing(target, weak_skew.shape[1])
        affordable = _ONE_PASS * _EVALUATIONS // int(work * len(chosen) / expense**0.5 + 1)
        passes = [25, min(affordable, 121)] if affordable > 60 else [_ONE_PASS]
        low, high = np.full(weak_skew.shape, -7.0), np.full(weak_skew.shape, 7.0)

        def log_ratios(z: Floats, part: tuple[Ints, Sites]) -> Floats:
            (points, sites), batch = part, np.searchsorted(chosen, part[0])
            levels = self._components.level[points].max(axis=0)
            scores = z[:, batch].take(target, axis=-1)
            ratios, _ = conditional_log_ratio(sites, levels, row, correlation[batch], scores)
            return by_target.transposed(ratios)

        # Past 1, rows count the noise that they share twice, and the product may rise for ever.
        shares = np.concatenate([(s.precision * s.variance)[:, row] for _, s in batches])
        squares = correlation**2
        overlap = by_target.transposed(shares * squares / (1 - shares * (1 - squares))) > 1
        for nodes in passes:
            z = np.linspace(low, high, nodes)
            tame = 3.5 * np.tanh(z / 3.5)  # a cubic exponent would take over the far tail
            table = weak_skew / 6 * tame * (tame**2 - 2.4) - z**2 / 2
            table += np.concatenate(in_threads(partial(log_ratios, z), batches), axis=1)
            table = np.where(overlap, _first_mode(z, table), table)
            if nodes != passes[-1]:
                alive, step = table > table.max(axis=0) - 14, z[1] - z[0]
                low = np.where(alive, z, np.inf).min(axis=0) - np.where(alive[0], 4, step)
                high = np.where(alive, z, -np.inf).max(axis=0) + np.where(alive[-1], 4, step)
        return low[nearest], high[nearest], np.moveaxis(table, 0, -1)[nearest]

    def _standing_for(self, most: int) -> tuple[list[tuple[Ints, Sites]], Ints]:
        """Batches of at most so many points in all, and the nearest of them to each point."""
        every, theta = np.arange(len(self._components)), self._components.theta
        if most >= len(every):
            return [(every[batch], sites) for batch, sites in self._sites], every
        rule = Rule(theta, np.log(self._posterior.weights + 1e-300))
        chosen = np.sort(spread_points(rule, most))
        batches = [
            (k, self._components[k].sites(self._joint, solves=False)) for k in chosen[:, None]
        ]
        return batches, Chart.of(rule).nearest(theta[chosen])


def _first_mode(z: Floats, table: Floats) -> Floats:
    """Log densities on even z, ended on each side of zero where they would leave a valley."""
    for side in 1, -1:
        own, outside = table[::side], side * z[::side] > 0
        fallen = np.maximum.accumulate(np.where(outside, own, -np.inf)) - own > 1
        past = np.logical_or.accumulate(fallen & (np.diff(own, axis=0, prepend=np.inf) > 0))
        floor = np.minimum.accumulate(np.where(past, own, np.inf))
        table = np.where(past, floor - (past.cumsum(axis=0) * (z[1] - z[0])) ** 2, own)[::side]
    return table


def _like_sets(features: Floats) -> list[Ints]:
    """Rows that share a cell of a grid, as fine as the tables allow, the most typical first."""
    step = _LIKE
    while len(first := distinct_rows(cells := np.round(features / step))[0]) > _MOST_TABLES:
        step *= 1.5
    sets = [np.flatnonzero((cells == cells[leader]).all(axis=1)) for leader in first]
    return [s[np.abs(features[s] - features[s].mean(axis=0)).sum(axis=1).argsort()] for s in sets]
