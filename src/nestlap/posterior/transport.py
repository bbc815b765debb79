"""Carrying draws of the field from the θ of one component to the θ that each was drawn for.

Let the likelihood's curvature grow by a factor ρ, so that the precision H becomes ρ·(H + D) with
D = Q(θ)/ρ − Q(θₖ). With T = (I + H⁻¹D)^(−1/2), the mean m becomes T²m and a departure u from it
becomes Tu/√ρ. T is taken as a polynomial in H⁻¹D, which needs no new factor. It is right for
short steps, and for any step in a scale wherever the prior or the data alone decide.
"""

import numpy as np
from scipy import special

from nestlap.arrays import Floats
from nestlap.inla.components import Components
from nestlap.joint import JointDensity
from nestlap.linalg import Factor

#: For second differences in θ, along which a predictor may move a hundred times as fast.
_STEP = 1e-4
#: Below this relative change of scale, the second order moves no sd by more than 1.5%.
_SHORT = 0.1
#: Rows' curvatures at their means may differ by this share from those over an sd to either side.
_MOST_BEND = 1.0


class Transport:
    """From one component, whose precision has this `factor`."""

    def __init__(self, joint: JointDensity, part: Components, factor: Factor) -> None:
        self._joint = joint
        self._theta, self._mean, self._factor = part.theta, part.mean, factor
        self._coefficients = joint.parameters.at(part.theta, factoring=False).coefficients
        self._traces = joint.traces(part.covariance)
        #: H⁻¹Sₖm for every structure.
        self._pulls = self._solved(joint.precision.times(np.eye(joint.precision.count), part.mean))
        count = len(joint.parameters.of_rows)
        #: For each parameter of the likelihood: d log ρ/dθ, dm/dθ, and d log(dm/dθ)/dθ.
        self._growth, self._bend = np.full(count, -2.0), np.zeros(count)
        self._velocity: Floats = np.zeros((count, joint.layout.size))
        if count and (joint.copies or not joint.equal_noise):
            self._follow_likelihood()
            if part.propagated and not joint.coupled:
                self._discount(part)

    def __call__(self, departures: Floats, theta: Floats) -> Floats:
        """The field, given each draw's departure from the component's mean."""
        joint, step = self._joint, (theta - self._theta)[:, self._joint.parameters.of_rows]
        ratio = np.exp(step @ self._growth)[:, None]
        path = step * special.exprel(self._bend * step)
        coefficients = joint.parameters.at(theta, factoring=False).coefficients
        force, gain = self._force(coefficients / ratio)
        x = departures / np.sqrt(ratio)
        x += self._mean
        x += force @ self._pulls
        change = self._solved(joint.precision.times(force, x))
        if (np.sqrt((force**2).mean(axis=0)) > _SHORT * np.abs(self._coefficients)).any():
            # The second order, less what the secant has taken in already, damped for long steps.
            again = joint.precision.times(force, change) - joint.precision.times(force * gain, x)
            second = self._solved(again)
            length = np.sqrt(np.vecdot(second, second) / (np.vecdot(change, change) + 1e-300))
            x += second * (1.5 / (1 + 5 / 3 * length))[:, None]
        x += change
        if self._velocity.any():
            x += path @ self._velocity
        return joint.placed(x, coefficients)

    def _force(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The coefficients of H(T − I), and 1/√r − 1 for a term that is r times as precise."""
        force, gain = self._coefficients - coefficients, np.zeros_like(coefficients)
        for term, _ in self._joint.precision.terms:
            traces = self._traces[0, term]
            if (before := self._coefficients[0, term] @ traces) > 0:
                root = np.sqrt(np.abs(coefficients[:, term] @ traces) / before)[:, None]
                force[:, term] /= root * (1 + root)
                gain[:, term] = 1 / root - 1
        return force, gain

    def _follow_likelihood(self) -> None:
        """The mean's path is curved in θ: a Weibull intercept is linear in the shape itself."""
        still = np.zeros_like(self._velocity)
        scores = self._scores(still)[0]
        # Along the tangent the curvature changes little, and so it must be measured there.
        tangent = self._solved(np.nan_to_num((scores[2] - scores[0]) / (2 * _STEP)))
        curvature = self._scores(tangent)[1]
        self._growth = np.nan_to_num(np.log(curvature[2] / curvature[0]) / (2 * _STEP))
        per_ratio = np.exp(np.array([_STEP, 0, -_STEP])[:, None] * self._growth)[..., None]
        force = (scores[2] * per_ratio[2] - scores[0] * per_ratio[0]) / (2 * _STEP)
        self._velocity = self._solved(np.nan_to_num(force))
        low, centre, high = self._scores(self._velocity)[0] * per_ratio
        second = np.vecdot(self._velocity, low - 2 * centre + high) / _STEP**2
        # A second difference has few digits, and the rest would differ in a fit that was loaded.
        self._bend = np.nan_to_num(second / np.vecdot(self._velocity, force)).clip(-1, 1).round(3)

    def _discount(self, part: Components) -> None:
        """Sites that have smoothed over a likelihood's sharp peak do not move as the peak does."""
        joint, family = self._joint, self._joint.parameters.family_values(part.theta)
        eta, sd = joint.predictor(part.mean), np.sqrt(joint.variances(part.covariance))
        around = eta + sd * np.array([[-1], [0], [1]])
        slopes, second, _ = joint.likelihood.derivatives(joint.y, around, *family)
        secants = (slopes[0] - slopes[2]) / (2 * sd[0])
        if np.abs(secants + second[1]) @ sd[0] ** 2 > _MOST_BEND * np.abs(secants) @ sd[0] ** 2:
            self._growth, self._velocity = 0 * self._growth, 0 * self._velocity

    def _solved(self, force: Floats) -> Floats:
        return self._factor.solve(force[None])[0]

    def _scores(self, velocity: Floats) -> tuple[Floats, Floats]:
        """The likelihood's gradient and total curvature: a step back, none, and a step forward."""
        parameters, steps = self._joint.parameters, np.array([-_STEP, 0, _STEP])[:, None, None]
        theta = self._theta + steps * np.eye(parameters.count)[parameters.of_rows]
        coefficients, _, family, _ = parameters.at(np.concatenate(theta), factoring=False)
        x = self._joint.placed(np.concatenate(self._mean + steps * velocity), coefficients)

        def under(block: JointDensity) -> Floats:
            first, second, _ = block.likelihood.derivatives(block.y, block.predictor(x), *family)
            score = block.folded(block.design.transposed(first), coefficients)
            return np.column_stack([score, np.abs(second).sum(-1)])

        found = self._joint.sum_blocks(under).reshape(3, len(velocity), -1)
        return found[..., :-1], found[..., -1]
