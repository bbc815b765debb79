"""The posterior of the hyperparameters, summed over a plain, fine grid in θ.

Each point has the density that the fit's method gives there, which is exact for a Gaussian
response. None of the engine's rules, surrogates, coordinates or marginals is used.
"""

from typing import Any

import numpy as np
from scipy import interpolate, optimize, special

import nestlap as nl
from nestlap.inla.corrected import Method
from nestlap.inla.evaluator import Evaluator
from nestlap.inla.method import needed_pairs
from nestlap.laplace import laplace_for
from nestlap.runtime.progress import Progress

SHARES = np.array([0.025, 0.5, 0.975])
#: The grid reaches this far below the highest point, and its steps are at most this long.
DEPTH, LONGEST_STEP = 10.0, 0.5


def _modes(density: Any, start: Any) -> list[Any]:
    """Simplex searches from the start, and from the best of many scattered points."""
    scattered = start + np.random.default_rng(0).uniform(-4, 3, (150, len(start)))
    starts = [start, *scattered[np.argsort(-density(scattered))[:2]]]
    options = {"xatol": 0.01, "fatol": 0.01}
    found = [
        optimize.minimize(
            lambda theta: -density(theta[None])[0],
            point,
            method="Nelder-Mead",
            options=options | {"initial_simplex": point + np.eye(len(point) + 1, len(point)) / 2},
        )
        for point in starts
    ]
    return [result.x for result in sorted(found, key=lambda result: result.fun)]


def _widths(density: Any, point: Any) -> Any:
    """The sd along each axis, with the others held."""
    steps = 0.02 * np.eye(len(point))
    around = density(np.concatenate([point + steps, point - steps])).reshape(2, -1)
    return 0.02 / np.sqrt(2 * np.abs(density(point[None]) - around.mean(axis=0)))


def _grid(density: Any, modes: list[Any], steps: Any, depth: float) -> tuple[Any, Any]:
    """Points and their log densities. A high cell adds its neighbours."""
    centre, units = modes[0], np.eye(len(modes[0]), dtype=int)
    wanted = {tuple(np.rint((mode - centre) / steps).astype(int)) for mode in modes}
    heights: dict[tuple[int, ...], float] = {}
    top = -np.inf
    while cells := sorted(wanted - heights.keys()):
        values = density(centre + np.array(cells) * steps)
        heights.update(zip(cells, values, strict=True))
        top = max(top, values.max())
        high = np.array(cells)[values > top - depth]
        wanted = {tuple(cell + step) for cell in high for step in (*units, *-units)}
    return centre + np.array(list(heights)) * steps, np.array(list(heights.values()))


def _figures(x: Any, mass: Any, log: bool = False) -> list[float]:
    """As a sampler's: mean, sd, quantiles, effective size and kurtosis."""
    mass = mass / mass.sum()
    quantiles, x = np.interp(SHARES, np.cumsum(mass) - mass / 2, x), np.log(x) if log else x
    return [mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2), *quantiles, 1e6, 3.0]


@np.errstate(all="ignore")
def grid_reference(
    model: nl.Model, method: str, on_log_scale: tuple[str, ...], long: bool = False
) -> dict[str, Any]:
    """The coefficients are included where they are normal at each point.

    A `long` grid is deeper and finer, and takes its steps from the thinnest parts of the first.
    """
    joint, evaluator = model.joint, Evaluator(model.joint, None, Progress())
    (fixed,), laplace, moments = model.fixed_terms, laplace_for(joint), {}
    rows = joint.elements(fixed).toarray()

    def exact(theta: Any) -> Any:
        at = laplace.at(theta)
        variances = np.vecdot(at.factor.solve(np.tile(rows, (len(theta), 1, 1))), rows)
        pairs = np.stack([(at.x + joint.prior_mean) @ rows.T, np.sqrt(np.abs(variances))], 1)
        moments.update(zip(map(bytes, theta), pairs, strict=True))
        return at.log_density

    def corrected(theta: Any) -> Any:
        found = evaluator.corrected(theta, chosen, False)
        values = dict(zip(map(bytes, found.theta), found.laplace + found.correction, strict=True))
        return [values[bytes(point)] for point in theta]

    def in_parts(function: Any) -> Any:
        def density(theta: Any) -> Any:
            parts = map(function, np.array_split(theta, 1 + len(theta) // 40))
            return np.nan_to_num(np.concatenate(list(parts)), nan=-1e300)

        return density

    modes = _modes(in_parts(laplace.log_density), joint.parameters.start)
    evaluator.settle(modes[0][None])
    clusters, pairs = evaluator.propagation(modes[0]).clusters if method == "ep" else None, 0
    if method != "exact" and not clusters:
        pairs = needed_pairs(evaluator, modes[0], _widths(laplace.log_density, modes[0]))
    chosen = Method(method, clusters=clusters, pairs=pairs)
    density = in_parts(exact if method == "exact" else corrected)
    steps = np.minimum(0.9 * _widths(density, modes[0]), LONGEST_STEP)
    points, heights = _grid(density, modes, steps, DEPTH)
    if long:
        drawn = np.random.default_rng(0).choice(points, 60, p=special.softmax(0.7 * heights))
        thinnest = np.quantile([_widths(density, point) for point in drawn], 0.05, axis=0)
        steps = np.minimum(steps / 1.5, 1.3 * thinnest)
        points, heights = _grid(density, modes, steps, DEPTH + 4)
    weights, table = special.softmax(heights), {}
    for theta, parameter in zip(points.T, joint.parameters.all, strict=True):
        nodes, position = np.unique(theta, return_inverse=True)
        mass = np.log(np.bincount(position, weights) + 1e-30)
        fine = np.linspace(nodes[0], nodes[-1], 8000)
        mass = np.exp(interpolate.Akima1DInterpolator(nodes, mass)(fine))
        table[parameter.name] = _figures(
            parameter.natural(fine), mass, parameter.name in on_log_scale
        )
    if moments:
        heavy = weights > 1e-12
        means, sds = np.transpose([moments[bytes(point)] for point in points[heavy]], (1, 2, 0))
        for name, mean, sd in zip(model.labels(fixed), means, sds, strict=True):
            reach = np.arcsinh((8 * sd.max() + np.ptp(mean)) / sd.min())
            x = weights[heavy] @ mean + sd.min() * np.sinh(np.linspace(-reach, reach, 1500))
            scaled = weights[heavy] / sd
            height = np.array([np.exp(-0.5 * ((at - mean) / sd) ** 2) @ scaled for at in x])
            table[name] = _figures(x, height * np.gradient(x))
    evidence = float(special.logsumexp(heights) + np.log(steps).sum())
    return {"rows": table, "evidence": (evidence, 0.001), "sound": True}
