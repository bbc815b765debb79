"""The log likelihood as a function of one vector: any coefficients, θ, and the roots' entries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats, total
from nestlap.joint import JointDensity, Setting, Term
from nestlap.joint.parameters import STEP
from nestlap.laplace import Approximation, AtMode, Conjugate, Newton, Sites
from nestlap.laplace.newton import _Start
from nestlap.laplace.propagation import propagate
from nestlap.linalg.dense import inverse_root
from nestlap.ml.cross_products import CrossProducts
from nestlap.ml.groups import Quadrature
from nestlap.ml.roots import Known, Whitened, roots_of
from nestlap.ml.search import TOLERANCE
from nestlap.quadrature.peaks import FARTHEST

#: The numbers in a batch of points, up to which the interpreter takes most of its time.
_CHEAP = 100_000
_MANY_ROWS = 5000
#: The change in a site, in sds, at which expectation propagation is steady enough for differences.
_SWEPT = 1e-4


class Tilt(NamedTuple):
    """A correction that is known, with its gradient, at one point. It levels off far from there."""

    point: Floats
    value: float
    gradient: Floats
    reach: float

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        share = np.tanh((points - self.point) @ self.gradient / self.reach)
        return self.value + self.reach * share, np.outer(1 - share**2, self.gradient)


class _Resumed(Newton):
    """Starts from a known mode, with steps on its factor for as long as they converge fast."""

    def __init__(self, joint: JointDensity, known: AtMode | None, tolerance: float) -> None:
        super().__init__(joint, inexact=tolerance > 1e-9)
        self._from, self.tolerance = known, tolerance

    def _start(self, theta: Floats, setting: Setting) -> _Start:
        if self._from is None:
            return self._cold_start(len(theta), setting)
        x, factor, last = self._from.x[:1], self._from.factor, np.inf
        point = self._point(setting, x.repeat(len(theta), axis=0))
        for _ in range(8):
            scores = np.broadcast_to(point.score, (len(factor.log_det), *point.score.shape))
            step = factor.solve(scores)[0]
            if not self.tolerance < (gain := np.vecdot(point.score, step).max()) < last / 30:
                break
            trial, last = self._point(setting, point.x + step), gain
            if not (trial.value >= point.value - 1e-9).all():
                break
            point = trial
        return _Start(point, None)


class Surface:
    """An `Objective` whose first `count` coordinates move the coefficients."""

    count = 0
    #: The error that rounding leaves in a value.
    rounding = 0.0
    #: That of a rule of quadrature, which its gradient does not share.
    roughness = 0.0
    tilt: Tilt | None = None
    #: Whether expectation propagation takes the place of Laplace's method.
    propagating = False

    def __init__(self, model: JointDensity, terms: Sequence[Term], priors: bool = False) -> None:
        self.roots, self._priors = roots_of(model), priors
        self.joint = Whitened(model, terms, self.roots)
        if not priors:
            self.joint.parameters = self.joint.parameters.without_priors()
        self.start = np.concatenate(
            [np.zeros(self.count), self.joint.parameters.start, *(r.start for r in self.roots)]
        )
        #: Where θ lies among the coordinates.
        self.theta = slice(self.count, self.count + self.joint.parameters.count)
        #: Whether points can be taken together, which they cannot if each has its own design.
        self.batched = not self.roots
        self.evaluations, self._best = 0, -np.inf
        #: The points of the best mode so far, and of the latest single one, each with that mode.
        self._known: tuple[Floats, AtMode] | None = None
        self._latest: tuple[Floats, AtMode] | None = None

    def forget(self) -> None:
        """Let the next point, however low, be the one from whose mode later ones start."""
        self._best = -np.inf

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": None, "_best": -np.inf, "_latest": None}

    @property
    def tolerance(self) -> float:
        """Where each point takes a long search for a mode, the last digits are not worth it."""
        large = self.joint.design.count > _MANY_ROWS and not self.joint.exact
        return 1e-3 if self.propagating else 1e-4 if large else TOLERANCE

    @property
    def noise(self) -> float:
        return self.tolerance / 100 + 10 * (self.rounding + self.roughness)

    def _gauge(self, mode: AtMode) -> None:
        """Large counts have a kernel and a constant that cancel, and so spoil short differences."""
        joint = mode.joint
        self.rounding = 1e-15 * float(np.abs(joint.likelihood_constant(mode.setting.family)).max())
        step = (self.rounding / joint.design.count) ** (1 / 3)
        joint.parameters.step = min(max(step, STEP), 1e-2)

    @property
    def work(self) -> int:
        """About how many numbers one point takes."""
        each = 100 if self.propagating else 4
        return self.joint.pattern.solver.numbers + each * self.joint.design.count

    @property
    def cheap(self) -> bool:
        return self.batched and self.work * (len(self.start) + 1) < _CHEAP

    def leading_curvature(self, point: Floats, gradient: Floats) -> Floats:
        return np.zeros((0, 0))

    def batches(self, points: Floats) -> list[Floats]:
        size = max(1, _CHEAP // self.work) if self.batched else 1
        return [points[start : start + size] for start in range(0, len(points), size)]

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        values: list[Floats] = [np.zeros(0)]
        gradients = [points[:0]]
        for batch in self.batches(points):
            found = self.field(batch)
            if isinstance(found, AtMode) and self._best == -np.inf:
                self._gauge(found)
            value, gradient = self._evaluate(found)
            if (
                isinstance(found, AtMode)
                and value[0] > self._best
                and found.log_density[0] < np.inf
            ):
                self._best, self._known = value[0], (batch, found)
            values.append(value)
            gradients.append(gradient)
        self.evaluations += len(points)
        added = self.tilt.at(points) if self.tilt else (0, 0)
        beyond = np.abs(points - self.start)[:, self.theta].max(axis=1, initial=0) > FARTHEST
        return np.where(beyond, np.nan, np.concatenate(values) + added[0]), np.concatenate(
            gradients
        ) + added[1]

    def field(self, points: Floats) -> Approximation:
        """The Gaussian at the mode of the field, for one of the `batches`."""
        for kept in filter(None, (self._known, self._latest)):
            if np.array_equal(kept[0], points):
                return kept[1]
        joint = self.joint.under(points[0, self.theta.stop :])
        # The determinant moves with the mode to first order, and its differences are wanted.
        tolerance = (1e5 if self._priors else 1) * self.tolerance**2
        newton = _Resumed(joint, self._known[1] if self._known else None, tolerance)
        mode = newton.at(points[:, self.theta], self._offset(points))
        self._latest = (points, mode) if len(points) == 1 else self._latest
        return mode

    def mode(self, point: Floats) -> AtMode:
        """`field` at one point, where that is found by Newton's method."""
        mode = self.field(point[None])
        assert isinstance(mode, AtMode)
        return mode

    def _offset(self, points: Floats) -> Floats | None:
        return None

    def _evaluate(self, found: Approximation) -> tuple[Floats, Floats]:
        if self.propagating:
            assert isinstance(found, AtMode)
            found = self.propagated(found)
        return found.log_density, self._gradient(found)

    def propagated(self, mode: AtMode) -> Sites:
        """The fixed point of expectation propagation; its density is NaN if there is none."""
        sites, _, residual = propagate(mode.with_rows(), _SWEPT)
        sites.log_density[residual > 100 * _SWEPT] = np.nan
        return sites

    def _gradient(self, found: Approximation) -> Floats:
        if self.batched:
            return found.gradient()
        assert isinstance(found, Sites)
        return np.append(found.gradient(), self.joint.in_roots(_in_design(found)[0]))[None]


def _in_design(sites: Sites) -> Floats:
    """The derivative of the log density in each sparse entry of the design."""
    design = sites.joint.design
    slope, out = (
        design.at_entries(sites.slope),
        -design.at_entries(sites.precision) * sites.with_own_columns,
    )
    if not isinstance(sites, AtMode):  # at a fixed point of propagation, the sites can be held
        return out + slope * sites.x[:, design.columns]
    out += (
        design.at_entries(sites.in_offsets(sites)) * (sites.x + sites.last_step)[:, design.columns]
    )
    return out + slope * sites.shift[:, design.columns]


class Integrated(Surface):
    """With the coefficients in the field.

    They are integrated out under a flat prior, as in REML, or else held at their best values,
    which suits only a Gaussian response. With `priors` it is the posterior density instead.
    """

    def __init__(self, model: JointDensity, held: bool = False, priors: bool = False) -> None:
        fixed = [term for term in model.terms if term.fixed]
        dense = [
            replace(
                term,
                design=sparse.csr_array(term.design).toarray()
                if sparse.issparse(term.design)
                else term.design,
                latent=term.latent if priors and _is_plain(term) else Known(term.latent.size, 0),
            )
            for term in fixed
        ]
        super().__init__(model, dense + [term for term in model.terms if not term.fixed], priors)
        # Dense terms keep their order, so the coefficients open the border.
        self._size, self._held = sum(term.latent.size for term in fixed), held
        self.columns = self.joint.design.dense[: self._size]
        self._conjugate: Conjugate | None = None
        if self.joint.exact:
            self._conjugate = (CrossProducts if self.roots else Conjugate)(self.joint)
            self.batched = True

    @property
    def work(self) -> int:
        if self._conjugate is None:
            return super().work
        return self.joint.pattern.solver.numbers + self.joint.pattern.length

    def field(self, points: Floats) -> Approximation:
        if self._conjugate is None:
            return super().field(points)
        found = self._conjugate.at(points)
        return self._conjugate.at(points) if self._conjugate.follow(found) else found

    def _covariance(self, found: Approximation) -> Floats:
        return self.joint.pattern.split(found.factor.covariance)[2][:, : self._size, : self._size]

    def _evaluate(self, found: Approximation) -> tuple[Floats, Floats]:
        if self._held and self._size:
            pattern, (root, log_det) = self.joint.pattern, inverse_root(self._covariance(found))
            _, cross, square = pattern.split(found.factor.covariance)
            with_field = np.concatenate([cross, square], axis=-1)[:, : self._size]
            found.factor.covariance = found.factor.covariance - pattern.outer(root @ with_field)
            found.log_density -= 0.5 * (log_det + self._size * math.log(2 * math.pi))
        return super()._evaluate(found)

    def coefficients(self, points: Floats) -> tuple[Floats, Floats]:
        """Their modes and covariances at some points."""
        inner, modes, covariances = self.joint.layout.inner, [], []
        for found in map(self.field, self.batches(points)):
            modes.append(self.joint.with_mean(found.theta, found.x)[:, inner : inner + self._size])
            covariances.append(self._covariance(found))
        return np.concatenate(modes), np.concatenate(covariances)


def _is_plain(term: Term) -> bool:
    """Whether its prior would add no θ, constraint or line to the model."""
    latent = term.latent
    return not (latent.hyperparameters or latent.heavy_tails() or latent.constraints().shape[0])


class Conditional(Surface):
    """With the coefficients `centre + axes @ z` of the `columns` as an offset.

    The other terms are integrated out by Laplace's method, or by a `quadrature`.
    """

    quadrature: Quadrature | None = None

    def __init__(self, model: JointDensity, columns: Floats, centre: Floats, axes: Floats) -> None:
        self.count, self.columns, self.centre, self.axes = len(centre), columns, centre, axes
        terms = [term for term in model.terms if not term.fixed]
        #: Whether there is anything to integrate.
        self.mixed = bool(terms)
        nothing = Term("none", np.zeros((model.all_rows.count, 1)), Known(1, 1))
        super().__init__(model, terms or [nothing])

    @property
    def work(self) -> int:
        nodes = self.quadrature.nodes if self.quadrature else 0
        return super().work + nodes * self.joint.design.count

    def _offset(self, points: Floats) -> Floats:
        return (self.centre + points[:, : self.count] @ self.axes.T) @ self.columns

    def _evaluate(self, found: Approximation) -> tuple[Floats, Floats]:
        assert isinstance(found, AtMode)
        if not self.quadrature:
            return super()._evaluate(found)
        value, in_offsets, in_theta, in_design = self.quadrature(found, bool(self.roots))
        rest = [self.joint.in_roots(in_design[0])[None]] if self.roots else []
        return value, np.hstack([in_offsets @ self.columns.T @ self.axes, in_theta, *rest])

    def _gradient(self, found: Approximation) -> Floats:
        assert isinstance(found, Sites)
        if isinstance(mode := found, AtMode):
            parts = mode.each_block(lambda p: mode.in_offsets(p) @ self.columns[:, p.joint.rows].T)
        else:
            parts = [found.slope @ self.columns.T]
        return np.hstack([total(parts) @ self.axes, super()._gradient(found)])

    def response(self, mode: AtMode) -> tuple[Floats, Floats]:
        """How the mode moves with each coefficient, and their curvature with the field at it."""

        def products(part: AtMode) -> tuple[Floats, Floats]:
            columns = self.columns[:, part.joint.rows]
            weighted = part.precision[0] * columns
            return part.joint.design.transposed(weighted), weighted @ columns.T

        cross, square = map(total, zip(*mode.each_block(products), strict=True))
        moves = -mode.factor.solve(cross[None])[0]
        return moves, square + moves @ cross.T

    def leading_curvature(self, point: Floats, gradient: Floats) -> Floats:
        """That of `response`, if one difference shows that the determinant adds nothing to it."""
        if self.count < 1 + 2 * self.mixed:
            return np.zeros((0, 0))
        curvature = self.axes.T @ self.response(self.mode(point))[1] @ self.axes
        if not self.mixed:
            return curvature
        root, step = inverse_root(curvature[None])[0][0], np.zeros((1, len(point)))
        step[0, : self.count] = 2e-3 * root.sum(axis=0)
        change = root @ (gradient - self(point + step)[1][0])[: self.count] / 2e-3
        return curvature if np.abs(change - 1).max() < 2e-3 else np.zeros((0, 0))
