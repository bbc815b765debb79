"""Seeded random models with 500 to 5,000 latent elements, faint and strong, smooth and rough."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from random_designs import simulate_response
from scipy import ndimage, signal, spatial

import nestlap as nl

FAMILIES = ("gaussian", "poisson", "gaussian", "lognormal", "bernoulli", "gaussian", "binomial")
STRUCTURES = ("matern", "bym2", "ar1", "crossed", "matern", "leroux", "nested", "rw2", "besag")


def _surface(rng: Generator, side: int, reach: float) -> Any:
    surface = ndimage.gaussian_filter(rng.normal(size=(side, side)), reach * side / 2)
    return (surface - surface.mean()) / surface.std()


def _terms(rng: Generator, structure: str) -> tuple[str, dict[str, Any], Any, dict[str, Any]]:
    """The terms of the formula, their columns, their true effect with sd 1, and the context."""
    reach, share = rng.choice([0.05, 0.15, 0.4]), rng.choice([0.1, 0.5, 0.95])
    if structure == "matern":
        axis = np.linspace(-0.3, 1.3, rng.choice([23, 30]))
        vertices = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        mesh = nl.Mesh(vertices, spatial.Delaunay(vertices).simplices)
        points = rng.random((2, rng.choice([80, 200, 500])))
        effect = ndimage.map_coordinates(_surface(rng, 60, reach), 59 * points)
        return "matern(s, t, mesh=M)", {"s": points[0], "t": points[1]}, effect, {"M": mesh}
    if structure in ("bym2", "leroux", "besag"):
        side = int(rng.choice([23, 28]))
        node = np.arange(side * side).reshape(side, side)
        edges = np.vstack(
            [np.column_stack([a[:-1].ravel(), a[1:].ravel()]) for a in (node, node.T)]
        )
        area = np.tile(node.ravel(), 1 + (structure != "besag"))
        effect = share**0.5 * _surface(rng, side, reach).ravel()
        effect += (1 - share) ** 0.5 * rng.normal(size=side**2)
        context = {"W": nl.Graph.from_edges(edges)}
        return f"{structure}(area, graph=W)", {"area": area}, effect[area], context
    if structure in ("ar1", "rw2"):
        t = np.arange(rng.choice([500, 1000, 4000] if structure == "ar1" else [500, 800]))
        path = signal.lfilter([1], [1, -rng.choice([0.3, 0.9, 0.995])], rng.normal(size=len(t)))
        if structure == "ar1":
            return "ar1(t)", {"t": t}, (path - path.mean()) / path.std(), {}
        g = rng.integers(8, size=len(t))
        effect = np.sin(t / (reach * len(t))) + share * rng.normal(size=8)[g]
        return "rw2(t) + (1 | g)", {"t": t, "g": g}, effect, {}
    groups = int(rng.choice([500, 1500]))
    g = np.repeat(np.arange(groups), rng.choice([2, 4]))
    h = g // 2 if structure == "nested" else rng.integers(rng.choice([4, 30]), size=len(g))
    effect = (
        share**0.5 * rng.normal(size=groups)[g] + (1 - share) ** 0.5 * rng.normal(size=groups)[h]
    )
    return "(1 | g) + (1 | h)", {"g": g, "h": h}, effect, {}


def mid_sized_model(seed: int) -> tuple[str, nl.Model]:
    """Its description, and the model under the default priors."""
    rng = np.random.default_rng(seed)
    family, structure = FAMILIES[seed % len(FAMILIES)], STRUCTURES[seed % len(STRUCTURES)]
    terms, columns, effect, context = _terms(rng, structure)
    size = rng.choice([0.15, 0.5, 1.2, 4.0] if family == "gaussian" else [0.15, 0.5, 1.0])
    x = rng.normal(size=len(effect))
    response, options = simulate_response(rng, family, size * effect + 0.5 * x)
    data = pd.DataFrame(response | columns | {"x": x})
    model = nl.Model(f"y ~ x + {terms}", data, context=context, **options)
    return f"{family}, {structure}, {model.joint.layout.size} elements", model
