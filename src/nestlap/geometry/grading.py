"""Building a mesh that is fine at some sites, and coarser with the distance from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.geometry import meshing
from nestlap.geometry.charts import Chart, SphereChart
from nestlap.geometry.triangulation import (
    NO_LINES,
    clear_of,
    divided,
    lattice,
    triangulate,
)

#: In radii. Flat triangles of this size lose a hundredth of the sphere's area.
_LONGEST_ON_SPHERE = 0.3
#: A field has too much variance at a vertex, and too little between vertices. The two cancel at
#: the sites when vertices go this share of the way to them.
_PULL = 0.45


@dataclass(frozen=True, eq=False)
class Grading:
    """The edges that are wanted, in the `chart`'s space and unit.

    They are `edges` at the `sites`, and no longer than `gaps` within `fill` of their hull. Away
    from both they lengthen by `growth` for each unit of distance, and by at least `outward` for
    each unit past that `fill`. Lattices have the spacing `edge` times a power of 2.
    """

    chart: Chart
    sites: Floats
    edges: Floats
    edge: float
    gaps: float
    fill: float
    growth: float
    margin: float
    outward: float = 0.0

    def lengths(self, places: Floats) -> Floats:
        """At points of the space."""
        # With its edge as one more coordinate, a site is at the distance √(d² + (edge/growth)²).
        lengths = self.growth * self._tree.query(np.pad(places, ((0, 0), (0, 1))), eps=0.05)[0]
        directions, support = self._hull
        beyond = np.maximum((places @ directions - support).max(axis=1) - self.fill, 0)
        lengths = np.minimum(lengths, np.hypot(self.gaps, self.growth * beyond))
        lengths = np.maximum(lengths, self.outward * beyond)
        return np.minimum(lengths, _LONGEST_ON_SPHERE) if self.closed else lengths

    def size(self, plane: Floats) -> Floats:
        """At points of the chart's plane, and as measured there."""
        return self.chart.in_plane(plane, self.lengths(self.chart.to_space(plane)))

    @property
    def closed(self) -> bool:
        return isinstance(self.chart, SphereChart)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(np.column_stack([self.sites, self.edges / self.growth]))

    @cached_property
    def _hull(self) -> tuple[Floats, Floats]:
        """Directions as columns, and how far the sites reach in each."""
        steps = np.array(list(product(range(-2, 3), repeat=self.sites.shape[1])))
        steps = steps[np.gcd.reduce(steps, axis=1, initial=0) == 1]
        directions = steps.T / np.linalg.norm(steps, axis=1)
        return directions, np.array([(self.sites @ each).max() for each in directions.T])

    @cached_property
    def reach(self) -> float:
        """The radius of the disc that is meshed. On the sphere it leaves a cap at the antipode."""
        if self.closed:
            return float(2 / np.tan(self.lengths(np.array([[0.0, 0, -1]]))[0] / 2))
        return float(np.linalg.norm(self.sites, axis=1).max() + self.margin)


def graded(
    grading: Grading, coast: Floats = NO_LINES, most: float = np.inf
) -> tuple[Floats, Ints | None] | None:
    """Vertices and triangles that follow the straight pieces of a `coast` in the chart's plane.

    None if that would take more than about `most` vertices.
    """
    chart, reach = grading.chart, grading.reach
    if grading.sites.shape[1] == 1:
        end = grading.edge * 2 ** np.ceil(np.log2(reach / grading.edge))
        pieces = divided(np.array([[[-end], [end]]]), lambda x: 2**0.5 * grading.size(x), most)
        if len(pieces) > most:
            return None
        return chart.to_user(
            np.unique(pieces[np.abs(pieces).min(axis=1)[:, 0] < reach])[:, None]
        ), None
    turns = np.linspace(0, 2 * np.pi, 7 if grading.closed else 13)[:-1]
    ring = reach / np.cos(turns[1] / 2) * np.column_stack([np.cos(turns), np.sin(turns)])
    coast = coast[np.linalg.norm(coast, axis=2).max(axis=1) < 0.9 * reach]
    lines = np.vstack([np.stack([ring, np.roll(ring, -1, axis=0)], axis=1), coast])
    pieces = divided(lines, lambda plane: 1.5 * grading.size(plane), most)
    seeds, sizes = lattice(grading.size, grading.edge, reach, most)
    if len(pieces) > most or not len(seeds):
        return None
    shortest = float(grading.edges.min()) / 32
    plane, cells = triangulate(
        clear_of(_drawn(seeds, grading), sizes, pieces), pieces, shortest, holes=False
    )
    if len(plane) > most:
        return None
    if grading.closed:
        fan = np.insert(meshing.boundary(cells), 1, len(plane), axis=1)
        plane, cells = np.vstack([plane, [1e12, 0]]), np.vstack([cells, fan])
    return chart.to_user(plane), cells


def _drawn(seeds: Floats, grading: Grading) -> Floats:
    """Each point of a lattice, moved towards the sites that are nearest to it."""
    from scipy.spatial import KDTree

    sites = grading.chart.from_space(grading.sites)
    sites = sites[np.linalg.norm(sites, axis=1) < grading.reach]
    nearest = KDTree(seeds).query(sites)[1]
    pulls = np.zeros_like(seeds)
    np.add.at(pulls, nearest, sites - seeds[nearest])
    return seeds + _PULL * pulls / np.maximum(np.bincount(nearest, None, len(seeds)), 1)[:, None]


def around_on_sphere(
    points: Floats, max_edge: float | None, margin: float | None
) -> tuple[Floats, Ints | None, float]:
    """A closed mesh that is fine among some points and for `margin` around, and its `most_mass`."""
    chart = SphereChart(points)
    edge = min(0.8 * (max_edge or chart.extent / 25) / chart.unit, _LONGEST_ON_SPHERE)
    sites, fill = chart.places(points), (margin or 0) / chart.unit + edge
    meshing.check_count(
        min(4 * np.pi, (chart.extent / chart.unit + 2 * fill) ** 2) / edge**2, chart.extent
    )
    built = graded(Grading(chart, sites, np.full(len(sites), edge), edge, edge, fill, 0.3, 0))
    assert built is not None
    return *built, (3 * edge * chart.unit) ** 2
