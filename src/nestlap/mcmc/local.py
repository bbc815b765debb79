"""A Gaussian stand-in for the likelihood, which shapes the sampler's coordinates."""

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError
from nestlap.joint import JointDensity, Setting
from nestlap.joint.parameters import STEP
from nestlap.laplace import Newton, Sites
from nestlap.laplace.propagation import propagate
from nestlap.likelihoods import Gaussian

#: Above this many rows, the mode is close enough to the mean.
_MOST_PROPAGATED_ROWS = 20_000


class LocalFit:
    """One Gaussian site a row, fitted at `theta`, and how the sites move with θ.

    All precisions share one factor w(θ). With δ the change in the family's hyperparameters,
    the slopes move by w·δ·`drifts`. The *features* of θ are (cₖ, w, w·δ): the stand-in's
    precision and score are linear in them.
    """

    def __init__(self, joint: JointDensity, theta: Floats, sd: Floats) -> None:
        self.joint, self._family = joint, joint.parameters.family
        self._gaussian = isinstance(joint.likelihood, Gaussian)
        sites = self._sites(theta[None])
        self.x, self.weights = sites.x[0], np.maximum(sites.precision[0], 0)
        self.coefficients, self._values = sites.setting.coefficients[0], sites.setting.family
        self._centre, self._reach = theta[self._family], 3 * np.minimum(sd[self._family], 0.5)
        moving = [] if self._gaussian else self._family
        self._growth = np.zeros(len(moving))
        self.drifts = np.zeros((len(moving), joint.layout.size))
        for position, index in enumerate(moving):
            up, down = (
                joint.likelihood.derivatives(joint.y, sites.eta, *family)
                for family in joint.parameters.nudged_family(theta[None], index)
            )
            ratio = np.abs(up.second).sum() / np.abs(down.second).sum()
            growth = self._growth[position] = np.clip(np.log(ratio) / (2 * STEP), -2, 2)
            slope = (up.first - down.first) / (2 * STEP) - growth * sites.slope
            self.drifts[position] = joint.design.transposed(slope)[0]

    def _sites(self, theta: Floats) -> Sites:
        mode = Newton(self.joint, thrifty=False).at(theta)
        if not np.isfinite(mode.x).all():
            raise ConvergenceError(
                "The sampler found no point to start from. Check the response and any offset for "
                "extreme values, and that the priors are on the scale of the data."
            )
        if self._gaussian or self.joint.design.count > _MOST_PROPAGATED_ROWS:
            return mode
        sites = propagate(mode).sites
        return sites if np.isfinite(sites.log_density).all() else mode

    def features(self, theta: Floats, setting: Setting) -> Floats:
        out = np.empty((len(theta), len(self.coefficients) + 1 + len(self.drifts)))
        count = len(self.coefficients)
        out[:, :count] = setting.coefficients
        if self._gaussian:
            out[:, count:] = (self._values[0] / setting.family[0]) ** 2
        elif self._family:
            # A linear change is trusted only nearby, so it levels off.
            change = self._reach * np.tanh((theta[:, self._family] - self._centre) / self._reach)
            out[:, count] = np.exp(change @ self._growth)
            out[:, count + 1 :] = out[:, count, None] * change
        else:
            out[:, count] = 1
        return out
