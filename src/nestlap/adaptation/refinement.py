"""Refining the automatic meshes of a model until its answers stop moving."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nestlap.adaptation.fields import Placed, fields_of
from nestlap.adaptation.trial import FINER, MeshErrors, Reading, Trial
from nestlap.arrays import Floats
from nestlap.compiler import Compiled, Joined
from nestlap.errors import NestlapWarning
from nestlap.geometry.mesh import OutsideMesh
from nestlap.geometry.meshing import distinct
from nestlap.geometry.sizing import Design, Domain, Meshed, first_mesh, guessed_mesh, shortest_range
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity
from nestlap.latent.matern import AnisotropicMatern
from nestlap.quadrature.peaks import Peak
from nestlap.runtime.threads import one_blas_thread

#: Compiles the model, with the meshes that its `mesher` gives for each field's domain.
Compile = Callable[..., Compiled | Joined]

#: An automatic mesh is promised within these, in posterior sds, and aims at a share of them.
PROMISED_PREDICTIONS, PROMISED_HYPERPARAMETERS = 0.2, 0.3
AIM = 0.7
#: What a rough field loses to a mesh passes for noise, and that error falls slowly. So while a
#: point takes fewer modelled seconds than this, two meshes must agree twice as well on θ.
_CHEAP = 0.025
#: It aims at this error in the log evidence, and this much more for each row.
AIMED_EVIDENCE, AIMED_EVIDENCE_A_ROW = 0.75, 0.001
#: A step in θ past both of these, in its own units and in sds, calls for a new design.
_MOVED_ON_COARSE, _MOVED_ON_FINE = (0.4, 1.5), (0.12, 0.7)
#: A start at short ranges that is within this many log units of the first mode may lead to another.
_WORTH_CLIMBING = 8.0
_MOST_ROUNDS = 10


class _Meshes:
    """Gives each field its first mesh, or the one in `chosen`, and notes the domains."""

    def __init__(self) -> None:
        self.domains: dict[str, Domain] = {}
        self.chosen: dict[str, Meshed] = {}

    def __call__(self, domain: Domain) -> Meshed:
        if domain.name not in self.chosen:
            self.chosen[domain.name] = first_mesh(self.domains.setdefault(domain.name, domain))
        return self.chosen[domain.name]

    def widen(self, name: str, points: Floats) -> None:
        domain = self.domains[name]
        self.domains[name] = replace(domain, points=distinct(np.vstack([domain.points, points])))

    def cover(self, error: OutsideMesh) -> bool:
        """Widen the domain of an automatic mesh to the points that it missed, if it is one."""
        for name, meshed in self.chosen.items():
            if meshed.mesh is error.mesh and self.domains[name].given is None:
                self.widen(name, error.points)
                del self.chosen[name]
                return True
        return False


@one_blas_thread()
def refined(compile_with: Compile) -> tuple[JointDensity, Compiled | Joined]:
    """The model, on meshes that suit its fitted fields."""
    meshes = _Meshes()
    while True:
        try:
            source = compile_with(mesher=meshes)
            break
        except OutsideMesh as error:  # another part shares the field at other places
            if not meshes.cover(error):
                raise
    fields = fields_of(source) if meshes.domains else []
    if not any(f.field.automatic or isinstance(f.field.model, AnisotropicMatern) for f in fields):
        return source.joint(), source
    for each in fields:
        if len(each.scopes) > 1:
            meshes.widen(each.name, each.points())
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", NestlapWarning)  # the first compilation has given them
        trial = _Refinement(compile_with, meshes).run(Trial(source))
    return trial.joint, trial.source


class _Refinement:
    def __init__(self, compile_with: Compile, meshes: _Meshes) -> None:
        self._compile, self._meshes = compile_with, meshes
        self._designs: dict[str, Design] = {}
        #: Under those designs, by the coarseness of each.
        self._trials: dict[tuple[float, ...], Trial] = {}

    def run(self, first: Trial) -> Trial:
        """Each round reads the model at the mode, on a mesh and on one that is twice as coarse.

        The mode is climbed to again only when it has moved.
        """
        if (peak := first.peak(first.start)) is None:
            return first  # the fit will say what is wrong
        self._design(first, peak)
        if shorter := self._at_short_ranges(peak):
            self._design(shorter[0], peak := shorter[1])
        if not self._designs:
            return self._trial({})
        peak = self._roughly(peak)
        best, errors, coarseness, lost = first, MeshErrors(), 1.0, False
        for left in reversed(range(_MOST_ROUNDS)):
            fine, reached = self._designed([coarseness] * len(self._designs), 1)
            if fine is best:  # the limits leave no finer mesh
                break
            limited = min(reached) > 1.1 * coarseness
            # A coarse mesh takes detail for noise, and under that much noise it looks fine.
            climbs = left > _MOST_ROUNDS / 2 and not lost
            if climbs and _has_moved(fine.read(peak.point), peak, *_MOVED_ON_FINE):
                higher = fine.peak(peak.point)
                # Where a fine mesh has no mode, a finer one would only take longer to say so.
                peak, lost = higher or peak, not higher
                if not (limited or lost):
                    self._design(fine, peak)
                    continue
            coarse, _ = self._designed([2 * own for own in reached], math.inf)
            found = fine.read(peak.point).against(coarse.read(peak.point), peak, FINER)
            if not np.isfinite(found).all():
                break
            best, errors = fine, found
            shortfall = _shortfall(
                errors, len(fine.read(peak.point).mean), Costs(fine.joint).laplace
            )
            if shortfall <= 1 or limited:
                break
            coarseness /= 2 if shortfall > 4 else math.sqrt(2)
        for each in fields_of(best.source):
            each.field.errors.update(errors._asdict() if each.field.automatic else {})
        return best

    def _roughly(self, peak: Peak) -> Peak:
        """Follow the mode on coarse meshes, for as long as each new design moves it far."""
        for _ in range(_MOST_ROUNDS // 3):
            coarse, _ = self._designed([2.0] * len(self._designs), 0.5)
            if not _has_moved(coarse.read(peak.point), peak, *_MOVED_ON_COARSE):
                break
            higher = coarse.peak(peak.point)
            self._design(coarse, peak := higher or peak)
            if not higher:
                break
        return peak

    def _at_short_ranges(self, peak: Peak) -> tuple[Trial, Peak] | None:
        """A rival mode, if there is one: the first mesh takes a very rough field for noise."""
        meshes = {
            name: guessed_mesh(design.domain, length)
            for name, design in self._designs.items()
            if (length := shortest_range(design.domain)) and length < design.scales.range / 2
        }
        if not (meshes and len(peak.point)):
            return None
        trial = self._trial(meshes)
        if not trial.read(trial.start).log_density > peak.log_density - _WORTH_CLIMBING:
            return None
        rival = trial.peak(trial.start)
        return (trial, rival) if rival and rival.log_mass > peak.log_mass else None

    def _design(self, trial: Trial, peak: Peak) -> None:
        self._trials = {}
        for each in fields_of(trial.source):
            self._design_one(each, trial, peak)

    def _design_one(self, placed: Placed, trial: Trial, peak: Peak) -> None:
        scales = placed.scales(trial.joint, peak.point, peak.sd, trial.read(peak.point).precision)
        name, chosen = placed.name, self._meshes.chosen
        chosen[name] = chosen[name]._replace(starts=scales.starts)
        if placed.field.automatic:
            self._designs[name] = Design(self._meshes.domains[name], scales)

    def _designed(self, wanted: list[float], share: float) -> tuple[Trial, tuple[float, ...]]:
        """Within a `share` of the limits on vertices, with the coarseness that each mesh took."""
        if (reached := tuple(wanted)) not in self._trials:
            pairs = zip(self._designs.values(), wanted, strict=True)
            built = [d.mesh(coarseness, share * d.domain.most_vertices) for d, coarseness in pairs]
            meshes, reached = zip(*built, strict=True)
            if reached not in self._trials:
                self._trials[reached] = self._trial(dict(zip(self._designs, meshes, strict=True)))
        return self._trials[reached], reached

    def _trial(self, meshes: dict[str, Meshed]) -> Trial:
        self._meshes.chosen |= meshes
        return Trial(self._compile(mesher=self._meshes))


def _has_moved(reading: Reading, peak: Peak, least: float, least_sds: float) -> bool:
    step = np.abs(peak.covariance @ reading.gradient)
    return bool(((step > least) & (step > least_sds * peak.sd)).any())


def _shortfall(errors: MeshErrors, rows: int, seconds: float) -> float:
    """The largest error, over what is aimed at."""
    hyperparameters = AIM * PROMISED_HYPERPARAMETERS / (2 if seconds < _CHEAP else 1)
    evidence = AIMED_EVIDENCE + AIMED_EVIDENCE_A_ROW * rows
    return max(np.divide(errors, [AIM * PROMISED_PREDICTIONS, hyperparameters, evidence]))
