"""Hamiltonian steps at one θ, which carry draws towards the exact posterior of the field.

The density is the Gaussian q times Π likelihood/site. The flow under q is a rotation, done
exactly, and the small remainder acts through kicks (Shahbaba, Lan, Johnson and Neal, 2014).
"""

import math

import numpy as np

from nestlap.arrays import Floats
from nestlap.laplace import Sites

_FEWEST_STEPS, _MOST_STEPS = 3, 24
#: Past each of these kicks, in sds of a row's predictor, draws take one more trajectory. Below the
#: first, their third cumulants alone put a 95% limit within about 0.03 sd.
_KICKS = 0.2, 0.35, 0.55
_PILOT_DRAWS = 128


class Hamiltonian:
    """Moves many draws at once. They are given as departures from the mean of `sites`."""

    def __init__(self, sites: Sites) -> None:
        self._sites, self._joint, self._steps = sites, sites.joint, _FEWEST_STEPS

    def needed_trajectories(self) -> int:
        """By how hard the remainder pushes Gaussian draws, in the row where it pushes most."""
        factor = self._sites.factor
        x = factor.draw(np.random.default_rng(0), _PILOT_DRAWS)[0]
        kicks = self._joint.design.times(factor.solve(self._gradient(x)[None])[0]) / self._sites.sd
        return int(np.searchsorted(_KICKS, np.sqrt((kicks**2).mean(axis=0).max())))

    def move(self, x: Floats, trajectories: int, rng: np.random.Generator) -> Floats:
        """A few quarter turns, each accepted or refused by Metropolis' rule."""
        done, height = 0, self._log_ratio(x)
        while done < trajectories:
            proposal, kicks = self._trajectory(x, self._sites.factor.draw(rng, len(x))[0])
            reached = self._log_ratio(proposal)
            log_odds = np.nan_to_num(kicks + reached - height, nan=-np.inf)
            if np.exp(np.minimum(log_odds, 0)).mean() < 0.55 and self._steps < _MOST_STEPS:
                self._steps += (self._steps + 1) // 2
                continue
            accepted = -rng.standard_exponential(len(x)) < log_odds
            x, done = np.where(accepted[:, None], proposal, x), done + 1
            height = np.where(accepted, reached, height)
        return x

    def _log_ratio(self, x: Floats) -> Floats:
        sites = self._sites
        return sites.log_ratio(self._joint.design.times(x) / sites.sd, slice(None)).sum(-1)

    def _gradient(self, x: Floats) -> Floats:
        sites, joint = self._sites, self._joint
        d = joint.design.times(x)
        first = joint.likelihood.score(joint.y, sites.eta + d, *sites.setting.family)
        d *= sites.precision
        d += first
        d -= sites.slope
        return joint.design.transposed(d)

    def _trajectory(self, x: Floats, velocity: Floats) -> tuple[Floats, Floats]:
        """Rotations keep the Gaussian energy, so only the kicks' changes are added up."""
        step = math.pi / 2 / self._steps
        cos, sin = math.cos(step / 2), math.sin(step / 2)
        log_odds = np.zeros(len(x))
        for _ in range(self._steps):
            x, velocity = cos * x + sin * velocity, cos * velocity - sin * x
            force = step * self._gradient(x)
            kick = self._sites.factor.solve(force[None])[0]
            log_odds -= np.vecdot(force, velocity + kick / 2)
            velocity = velocity + kick
            x, velocity = cos * x + sin * velocity, cos * velocity - sin * x
        return x, log_odds
