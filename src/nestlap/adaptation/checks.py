"""After a fit: what its meshes cost in accuracy, and when to doubt them."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from nestlap.adaptation.fields import Placed, fields_of
from nestlap.adaptation.refinement import AIM, PROMISED_HYPERPARAMETERS, PROMISED_PREDICTIONS
from nestlap.adaptation.trial import COARSER, MeshErrors, Trial
from nestlap.arrays import Floats
from nestlap.compiler import Compiled, Joined, compile_model, compile_parts
from nestlap.errors import NestlapWarning
from nestlap.geometry.barrier import leaks, on_land
from nestlap.geometry.charts import Chart, chart_of
from nestlap.geometry.locate import nearest_sides
from nestlap.geometry.sizing import Meshed, Scales
from nestlap.inla import Posterior
from nestlap.joint import JointDensity
from nestlap.quadrature.peaks import Peak
from nestlap.runtime.threads import one_blas_thread

#: A mesh is too coarse if its edges at the median site are this many times those that an automatic
#: one starts from. That has been checked, so it is doubted only if the range has moved far.
_COARSE, _COARSE_IF_AUTOMATIC = 2.5, 4.0
#: Its errors were measured at the mode. Past this sd of θ they may be larger elsewhere, so one that
#: its limit kept from the aim is doubted.
_WIDE = 0.5
#: It is too tight if a tenth of the sites are within this share of the range from its boundary,
#: where the variance is 30% too large.
_TIGHT = 1 / 3
#: Land of this share of the range resists as half a range of water does.
_WALL = 0.02
#: The sites that are looked at.
_SITES = 400
#: Of a model whose meshes are halved to measure their error.
_MOST_ELEMENTS = 150_000


def refinement_errors(source: Compiled | Joined | None) -> MeshErrors | None:
    """What the refinement of the automatic meshes found, if there are any."""
    automatic = [each.field for each in fields_of(source) if each.field.automatic]
    return MeshErrors(**automatic[0].errors) if automatic else None


def mesh_errors(source: Compiled | Joined | None, posterior: Posterior) -> MeshErrors | None:
    """The errors of all the meshes. Those of the user's come from halving every edge."""
    fields = {each.name: each.field for each in fields_of(source)}
    if source is None or all(field.automatic for field in fields.values()):
        return refinement_errors(source)
    if posterior.joint.layout.size > _MOST_ELEMENTS:
        return MeshErrors()
    compile_with = compile_parts if isinstance(source, Joined) else compile_model

    def trial(halved: bool) -> Trial:
        meshes = {name: f.mesh.halved() if halved else f.mesh for name, f in fields.items()}
        return Trial(
            compile_with(**source.arguments, mesher=lambda d: Meshed(meshes[d.name], d.barrier))
        )

    peak = _peak(posterior)
    with one_blas_thread(), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", NestlapWarning)  # the fit has given them
        finer, own = (trial(halved).read(peak.point) for halved in (True, False))
        return finer.against(own, peak, COARSER)


def _peak(posterior: Posterior) -> Peak:
    """The mean and covariance of θ."""
    return Peak(posterior.rule.mean, 0.0, np.linalg.inv(posterior.rule.covariance))


def mesh_doubts(source: Compiled | Joined | None, posterior: Posterior) -> Iterator[str]:
    """Each reason to distrust a mesh, with the next step."""
    if not (fields := fields_of(source)):
        return
    joint, rule = posterior.joint, posterior.rule
    heaviest = posterior.components[posterior.weights.argmax(0, keepdims=True)]
    # Particles have no sites, so their meshes are judged by the range alone.
    precision = np.zeros(1) if heaviest.sampled else heaviest.with_rows(joint).precision
    share = AIM if (rule.covariance.diagonal() > _WIDE**2).any() else 1
    yield from doubts_at(fields, joint, rule.weights @ rule.points, precision, share)


def doubts_at(
    fields: Iterable[Placed],
    joint: JointDensity,
    theta: Floats,
    precision: Floats,
    share: float = 1,
) -> Iterator[str]:
    """The same at one point θ, where the rows of the likelihood have this precision.

    An automatic mesh must be within this `share` of what is promised.
    """
    for placed in fields:
        yield from _doubts(placed, placed.scales(joint, theta, 0 * theta, precision), share)


def _doubts(placed: Placed, scales: Scales, share: float) -> Iterator[str]:
    field, mesh = placed.field, placed.field.mesh
    chart = chart_of(placed.points(), mesh.sphere, scales.metric)
    some = slice(None, None, len(scales.sites) // _SITES + 1)
    vertices, sites = chart.places(mesh.vertices), scales.sites[some]
    corners = vertices[mesh.basis(sites).indices.reshape(len(sites), -1)]
    edges = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).mean(axis=1)
    wanted, _ = scales.edges(chart, some)
    shortest = 1 if scales.metric is None else 1 / np.linalg.eigvalsh(scales.metric).max()
    advised = min(float(np.median(wanted)) * chart.unit, scales.range / 6) * shortest
    advice = f"max_edge={_rounded(advised, math.floor)}" + ", sphere=True" * mesh.sphere
    coarse = np.median(edges / wanted) > (_COARSE_IF_AUTOMATIC if field.automatic else _COARSE)
    start, length = f"The mesh of {placed.name!r}", f"the fitted range of {scales.range:.3g}"
    if field.automatic:
        errors = MeshErrors(**field.errors)
        within = errors.predictions < share * PROMISED_PREDICTIONS
        if coarse or not (within and errors.hyperparameters < share * PROMISED_HYPERPARAMETERS):
            yield (
                f"{start} stopped refining at {len(mesh):,} vertices, too coarse for {length}. "
                + f"It may move predictions by {errors.predictions:.2g} sd, and hyperparameters "
                f"by {errors.hyperparameters:.2g}. "
                * bool(np.isfinite(errors).all())
                + f"For a finer and slower fit, give it a mesh with {advice}."
            )
        return
    if coarse:
        yield (
            f"{start} is too coarse for {length} and these data: its edges there are about "
            f"{np.median(edges) * chart.unit:.2g}. Build it with {advice}, or leave out mesh= to "
            "have one refined."
        )
    if (room := _room(placed, chart, vertices, sites)) < _TIGHT * scales.range:
        yield (
            f"{start} is too tight for {length}: a tenth of the data are within {room:.2g} of its "
            "edge, where the field's variance is too large. Build it with margin="
            f"{_rounded(1.5 * scales.range, math.ceil)} and {advice}, or leave out mesh=."
        )
    if field.barrier is not None and (count := _leaks(placed, chart, vertices, scales)):
        yield (
            f"{start} does not follow the barrier: {count:,} of its edges near the data pass over "
            "land, and carry the correlation across. Leave out mesh=, or use "
            "nl.Mesh.within(water, ...) with a margin."
        )


def _room(placed: Placed, chart: Chart, vertices: Floats, sites: Floats) -> float:
    """The distance from the boundary that nine sites in ten have."""
    mesh, places = placed.field.mesh, chart.places(sites)
    if not len(mesh.boundary):
        return math.inf
    if mesh.dimension == 1:
        distances = np.abs(places - vertices[[0, -1], 0]).min(axis=1)
    else:
        distances = nearest_sides(vertices[mesh.boundary], places)[2]
    return float(np.quantile(distances, 0.1) * chart.unit)


def _leaks(placed: Placed, chart: Chart, vertices: Floats, scales: Scales) -> int:
    from scipy.spatial import KDTree

    mesh, land = placed.field.mesh, placed.field.barrier
    assert land is not None
    distances = KDTree(chart.places(scales.sites)).query(vertices)[0] * chart.unit
    near = (distances[mesh.cells] < scales.range / 2).any(axis=1)
    return leaks(land, mesh, near & ~on_land(land, mesh.centres, mesh.sphere), _WALL * scales.range)


def _rounded(length: float, direction: Callable[[float], int]) -> str:
    """To two digits."""
    step = 10.0 ** (math.floor(math.log10(length)) - 1)
    return f"{direction(length / step) * step:g}"
