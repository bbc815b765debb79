"""The posterior in terms that do not depend on the engine's coordinates or layout.

Hyperparameters go by name, on their natural scale. The field goes by effect, less its prior mean.
Covariances are not saved: the Gaussian sites give them again, at one factorisation a point.
Points without any sites are the particles of an importance sample, and have no spread.
"""

import math
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.inla import Posterior
from nestlap.inla.components import Components
from nestlap.inla.field_check import FieldCheck, MarginalCheck, OtherMode
from nestlap.inla.posterior import Accuracy
from nestlap.joint import JointDensity
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.peaks import Peak
from nestlap.quadrature.rule import Rule
from nestlap.runtime.threads import one_blas_thread
from nestlap.storage.archive import UnknownContent

#: For each kept point and observed row, block after block. An unused one has no columns.
SITES = "precision", "natural", "third", "kurtosis", "level"
_PARTS = {"hyperparameters", "integration", "modes", "points", "accuracy"}
#: The field of `Accuracy` behind each saved figure.
_ACCURACY = {
    "method": "method",
    "integration": "integration",
    "evaluations": "evaluations",
    "integration error": "integration_error",
    "non-Gaussianity": "non_gaussianity",
    "correction": "correction",
    "correction spread": "correction_spread",
    "approximation error": "approximation_error",
    "failed mass": "failed_mass",
    "quantile errors": "quantile_errors",
    "fresh points": "fresh_points",
    "Pareto k": "pareto_k",
    "field check": "field",
    "marginal check": "marginals",
    "other mode": "other_mode",
    "sd miss": "sd_miss",
}
_CHECKS = {"field": FieldCheck, "marginals": MarginalCheck, "other_mode": OtherMode}


class _Restored(Posterior):
    """The covariances wait until the field is first read, which the saved results do not need."""

    @property
    def components(self) -> Components:
        components: Components = vars(self)["components"]
        if not (components.sampled or components.covariance.size):
            joint, batches = self.joint, (components[batch] for batch in self.batches())
            with one_blas_thread(), np.errstate(all="ignore"):
                parts = [part.covariance_under(joint, part.factor(joint)) for part in batches]
            components = replace(components, covariance=np.concatenate(parts))
            vars(self)["components"] = components
        return components

    @components.setter
    def components(self, components: Components) -> None:
        vars(self)["components"] = components


def describe(posterior: Posterior) -> dict[str, Any]:
    """The section. Its arrays have a column for each of "hyperparameters", in that order."""
    joint, rule, components = posterior.joint, posterior.rule, posterior.full_components
    parameters = joint.parameters.all
    modes = np.array([peak.point for peak in posterior.peaks])
    slopes = np.exp(log_slopes(joint, modes))
    curvatures = np.array([peak.curvature for peak in posterior.peaks])
    widths = None if rule.widths is None else rule.widths * np.exp(log_slopes(joint, rule.points))
    return {
        "hyperparameters": [parameter.name for parameter in parameters],
        "integration": {
            "values": _natural(joint, rule.points),
            "log weights": rule.log_weights,
            "widths": widths,
            "linear beyond": rule.coordinates
            and _natural(joint, np.array(astuple(rule.coordinates))),
            "tail indices": posterior.tail_indices,
        },
        "modes": {
            "values": _natural(joint, modes),
            "log densities": [peak.log_density for peak in posterior.peaks] - np.log(slopes).sum(1),
            "curvatures": curvatures / slopes[:, :, None] / slopes[:, None, :],
            "converged": [bool(peak.converged) for peak in posterior.peaks],
        },
        "points": {
            "values": _natural(joint, components.theta),
            "weights": posterior.weights,
            "means": {name: components.mean[:, span] for name, span in joint.layout.spans.items()},
            "sites": {name: getattr(components, name) for name in SITES},
        },
        "accuracy": {key: getattr(posterior.accuracy, name) for key, name in _ACCURACY.items()},
    }


def restore(joint: JointDensity, section: Mapping[str, Any]) -> Posterior:
    """The inverse of `describe`."""
    if unknown := set(section) - _PARTS:
        raise UnknownContent(f"a posterior with {min(unknown)!r}")
    names, integration, points = (section[k] for k in ("hyperparameters", "integration", "points"))
    order = _order(joint, names)
    theta, widths = coordinates(joint, names, integration["values"]), integration["widths"]
    if widths is not None:
        widths = widths[:, order] / np.exp(log_slopes(joint, theta))
    knees = integration["linear beyond"]
    own = None if knees is None else _coordinates(joint, knees[:, order])
    rule = Rule(theta, integration["log weights"], widths=widths, coordinates=own)

    sites, mean = points["sites"], field(joint, points["means"])
    theta = coordinates(joint, names, points["values"])
    components = Components.of(theta, mean, mean[:, :0], **{name: sites[name] for name in SITES})
    figures = {_ACCURACY[key]: value for key, value in section["accuracy"].items()}
    figures |= {name: kind(*figures.get(name, ())) for name, kind in _CHECKS.items()}
    accuracy = Accuracy(**figures)
    peaks, tails = _peaks(joint, names, section["modes"]), integration["tail indices"][order]
    return _Restored(joint, rule, peaks, tails, points["weights"], components, accuracy)


def coordinates(joint: JointDensity, names: list[str], values: Floats) -> Floats:
    """θ at natural values. One that was rounded onto its bound is moved just inside."""
    theta = values[:, _order(joint, names)].astype(float)
    for column, parameter in zip(theta.T, joint.parameters.all, strict=True):
        low, high = parameter.bounds
        least = low + 4 * math.ulp(low) if low > -math.inf else -1e300
        most = high - 4 * math.ulp(max(abs(low), abs(high))) if high < math.inf else 1e300
        column[:] = parameter.theta(np.clip(column, least, most))
    return theta


def field(joint: JointDensity, means: Mapping[str, Floats]) -> Floats:
    """The effects side by side, as the engine lays them out."""
    return np.concatenate([means[name] for name in joint.layout.spans], axis=1)


def log_slopes(joint: JointDensity, theta: Floats) -> Floats:
    """log d(value)/dθ, entry by entry."""
    pairs = zip(joint.parameters.all, theta.T, strict=True)
    return np.reshape([parameter.log_jacobian(t) for parameter, t in pairs], theta.T.shape).T


def _natural(joint: JointDensity, theta: Floats) -> Floats:
    return np.reshape(joint.parameters.natural(theta), theta.T.shape).T


def _coordinates(joint: JointDensity, knees: Floats) -> Coordinates:
    pairs = zip(joint.parameters.all, knees.T, strict=True)
    return Coordinates(*np.reshape([h.theta(values) for h, values in pairs], (-1, 2)).T)


def _order(joint: JointDensity, names: list[str]) -> list[int]:
    return [names.index(parameter.name) for parameter in joint.parameters.all]


def _peaks(joint: JointDensity, names: list[str], modes: Mapping[str, Any]) -> tuple[Peak, ...]:
    theta, order = coordinates(joint, names, modes["values"]), _order(joint, names)
    slopes = np.exp(log_slopes(joint, theta))
    heights = modes["log densities"] + np.log(slopes).sum(1)
    curvatures = modes["curvatures"][:, order][:, :, order] * slopes[:, :, None] * slopes[:, None]
    return tuple(map(Peak, theta, heights.tolist(), curvatures, modes["converged"]))
