"""A Gaussian surrogate for the likelihood, which shapes the sampler's coordinates."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError
from nestlap.joint import JointDensity, Setting
from nestlap.laplace import Newton, Sites
from nestlap.laplace.propagation import propagate

#: Above this many rows, the mode is close enough to the mean.
_MOST_PROPAGATED_ROWS = 20_000


class LocalFit:
    """One Gaussian site a row, fitted at `theta`, and how the sites move with θ.

    All precisions share one factor w(θ). With δ the change in those of θ that enter the rows,
    the score moves by w·(δ, δ²) @ `drifts`. The *features* of θ are (cₖ, w, w·δ, w·δ²): the
    surrogate's precision and score are linear in them.
    """

    def __init__(self, joint: JointDensity, theta: Floats, sd: Floats) -> None:
        self.joint, self._gaussian = joint, joint.equal_noise and not joint.copies
        self._family = [] if self._gaussian else joint.parameters.of_rows
        self._newton = Newton(joint, inexact=False)
        self._newton.follow(self._newton.at(theta[None]))
        sites = self._sites(theta)
        if not np.isfinite(sites.x).all():
            raise ConvergenceError(
                "The sampler found no point to start from. Check the response and any offset for "
                "extreme values, and that the priors are on the scale of the data."
            )
        self.x, self.weights = sites.x[0], self._weights(sites)
        self.coefficients, self._values = sites.setting.coefficients[0], sites.setting.family
        self._centre, self._reach = theta[self._family], np.minimum(8 * sd[self._family], 2)
        self._growth = np.zeros(len(self._family))
        drifts = np.zeros((2, len(self._family), joint.layout.size))
        for position, index in enumerate(self._family):
            step = min(1.5 * sd[index], 1) * (np.arange(len(theta)) == index)
            change = self._change((theta + step)[None])[0, position]
            up, down = self._sites(theta + step), self._sites(theta - step)
            growth, *moves = self._parabola(up, down)
            if (
                np.isfinite(growth + up.log_density + down.log_density).all()
                and np.isfinite(moves).all()
            ):
                self._growth[position] = growth / change
                drifts[:, position] = moves[0] / change, moves[1] / change**2
        self.drifts = drifts.reshape(-1, joint.layout.size)

    def _sites(self, theta: Floats) -> Sites:
        mode = self._newton.at(theta[None]).with_rows()
        if self.joint.exact or self.joint.design.count > _MOST_PROPAGATED_ROWS:
            return mode
        sites = propagate(mode).sites
        return sites if np.isfinite(sites.log_density).all() else mode

    def _weights(self, sites: Sites) -> Floats:
        return self.joint.likelihood.safe_precision(self.joint.y, sites.precision[0])

    def _parabola(self, up: Sites, down: Sites) -> tuple[float, Floats, Floats]:
        """The slope of log w, and the two terms of the score that reach the fits on both sides."""
        design, prior = self.joint.design, self.joint.precision
        totals = [self._weights(side).sum() for side in (up, down)]
        growth = 0.5 * np.log(totals[0] / totals[1])
        x = self.joint.placed(np.array([up.x[0], down.x[0], self.x]), self.coefficients)
        scores = design.transposed(self.weights * design.times(x - self.x))
        scores = self.joint.folded(scores, self.coefficients)
        scores += prior.times(self.coefficients, x) * np.exp([[-growth], [growth], [0]])
        return growth, (scores[0] - scores[1]) / 2, (scores[0] + scores[1]) / 2 - scores[2]

    def _change(self, theta: Floats) -> Floats:
        """δ. A parabola is trusted only nearby, so it levels off."""
        return self._reach * np.tanh((theta[:, self._family] - self._centre) / self._reach)

    def features(self, theta: Floats, setting: Setting) -> Floats:
        if self._gaussian:
            noise = self.joint.likelihood.noise_coefficients
            moving = np.atleast_2d(noise(*setting.family) / noise(*self._values))
        elif self._family:
            change = self._change(theta)
            weight = np.exp(change @ self._growth)[:, None]
            moving = np.concatenate([weight, weight * change, weight * change**2], axis=1)
        else:
            moving = np.ones((len(theta), 1))
        # A model without hyperparameters has one setting for every point.
        count = len(self.coefficients)
        out = np.empty((len(theta), count + moving.shape[1]))
        out[:, :count], out[:, count:] = setting.coefficients, moving
        return out
