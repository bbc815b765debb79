"""A model on one set of meshes, seen at a single point θ."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestlap.adaptation.fields import parts_of
from nestlap.arrays import Bools, Floats
from nestlap.compiler import Compiled, Joined
from nestlap.laplace import Approximation, AtMode, Conjugate, Newton, laplace_for
from nestlap.quadrature.peaks import Peak, climb

#: The errors of two meshes, one with half of the other's edges, as shares of their difference.
#: Against the exact field, errors fall a little more slowly than the square of the edges.
FINER, COARSER = 0.45, 1.45


class MeshErrors(NamedTuple):
    """How far the answers may be from those of the continuous field."""

    #: The mean shift of the rows' predictors, or of their sds, in posterior sds.
    predictions: float = math.nan
    #: The largest shift of a hyperparameter, in posterior sds.
    hyperparameters: float = math.nan
    log_evidence: float = math.nan

    def __str__(self) -> str:
        if math.isnan(self.log_evidence):
            return "not measured"
        return (
            f"predictions ± {self.predictions:.2g} sd, hyperparameters ± "
            f"{self.hyperparameters:.2g} sd, log evidence ± {self.log_evidence:.2g}"
        )


class Reading(NamedTuple):
    """Laplace's log density and its gradient; each row's predictor, sd and precision."""

    log_density: float
    gradient: Floats
    mean: Floats
    sd: Floats
    precision: Floats

    def against(self, other: "Reading", peak: Peak, share: float) -> MeshErrors:
        """A `share` of the differences from a reading on a coarser mesh."""
        shift = peak.covariance @ (other.gradient - self.gradient)
        moves = np.hypot(other.mean - self.mean, other.sd - self.sd) / np.maximum(self.sd, 1e-40)
        # The densities are compared at each one's own mode.
        gain = other.log_density - self.log_density + shift @ (other.gradient + self.gradient) / 2
        # The rows' changes have random signs, so a gain may be small by chance.
        evidence = max(abs(gain), np.linalg.norm(moves) / 2)
        found = moves.mean(), np.abs(shift / peak.sd).max(initial=0), evidence
        return MeshErrors(*(share * float(each) for each in found))


class Trial:
    """The Laplace approximation of a model, at the few points that refining its meshes needs."""

    def __init__(self, source: Compiled | Joined) -> None:
        self.source, self.joint = source, source.joint()
        self._readings: dict[bytes, Reading] = {}

    @cached_property
    def _laplace(self) -> Conjugate | Newton:
        return laplace_for(self.joint, inexact=True)

    def _at(self, theta: Floats) -> Approximation:
        found = self._laplace.at(theta[None])
        self._laplace.follow(found)
        return found

    def _objective(self, points: Floats) -> tuple[Floats, Floats]:
        found = [(at.log_density, at.gradient()) for at in map(self._at, points)]
        values, gradients = map(np.concatenate, zip(*found, strict=True))
        return values, gradients

    @cached_property
    def start(self) -> Floats:
        """The model's start, with its scales brought nearer to the data's."""
        start = self.joint.parameters.start
        return self._at(start).rebalanced()[0] if len(start) else start

    def peak(self, start: Floats) -> Peak | None:
        """The mode of θ, roughly, or None if the search fails."""
        if not len(start):
            return Peak(start, 0.0, np.zeros((0, 0)))
        found = climb(self._objective, start[None], cheap=False)
        if not (found and found[0].converged):
            return None
        # No prior that a model would have is flatter than this, but a ridge's curvature may be.
        values, vectors = np.linalg.eigh(found[0].curvature)
        curvature = vectors * np.maximum(values, 0.5) @ vectors.T
        return Peak(found[0].point, found[0].log_density, curvature)

    @cached_property
    def _rows(self) -> Bools:
        """The lines that any mesh would have: all but the nodes of a point pattern's integral."""
        kept, starts = np.ones(self.joint.design.count, bool), self.joint.stack.starts
        for part, start, stop in zip(parts_of(self.source), starts, starts[1:], strict=False):
            if part.pattern:
                kept[start + len(part.pattern.counts) : stop] = False
        return kept

    def read(self, theta: Floats) -> Reading:
        if (key := theta.tobytes()) not in self._readings:
            joint, found = self.joint, self._laplace.at(theta[None])
            x = found.x + found.last_step if isinstance(found, AtMode) else found.x
            precision = found.row_precision()
            sd = np.sqrt(np.maximum(joint.variances(found.factor.covariance)[0], 0))
            gradient = found.gradient()[0] if len(theta) else theta
            figures = gradient, joint.predictor(x)[0][self._rows], sd[self._rows], precision
            self._readings[key] = Reading(float(found.log_density[0]), *figures)
        return self._readings[key]
