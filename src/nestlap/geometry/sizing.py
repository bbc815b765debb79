"""The mesh that a field needs, from its range and from how closely the data see it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats
from nestlap.geometry.barrier import coast_of
from nestlap.geometry.charts import Chart, chart_of
from nestlap.geometry.grading import Grading, graded
from nestlap.geometry.mesh import Mesh
from nestlap.geometry.meshing import distinct
from nestlap.geometry.shapes import Region
from nestlap.geometry.triangulation import NO_LINES

#: Edges to a range between the sites, by the dimension.
EDGES_IN_RANGE = {1: 16.0, 2: 5.0}
#: Edges to the length that the data resolve, at a site.
EDGES_IN_DETAIL = 1.4
#: How much longer edges are for each unit of distance from the sites, and its bound.
GROWTH, MOST_GROWTH = 0.3, 0.7
#: And for each unit beyond their hull, in the plane. That part only keeps the boundary away: a
#: finer one moves no hyperparameter by over 0.02 sd, and would hold half of the vertices.
OUTWARD_GROWTH = 0.4
#: Past this sd of its log, the range may be so long that the margin's mass sets the field's level.
KNOWN_RANGE = 0.45
#: Vertices of a field that has no copies, and the fewest that copies leave it.
MOST_VERTICES, LEAST_VERTICES = 40_000, 500
#: Few rows do not earn so many.
FOR_ANY_DATA, FOR_EACH_ROW = 16_000, 50
#: Of the mesh on which a first estimate is made.
FIRST_VERTICES = 4000
#: Wide gaps between the sites get about this many, since the field is at its prior there.
GAP_VERTICES = 3000
_NEIGHBOURS = 8


@dataclass(frozen=True, eq=False)
class Domain:
    """Where the field `name` is wanted. `given` is the user's mesh, if any.

    The field has so many `copies` over times and replicates, and `linked` of them at a time are
    correlated.
    """

    name: str
    points: Floats
    sphere: bool = False
    barrier: Region | None = None
    crs: str | None = None
    given: Mesh | None = None
    copies: int = 1
    linked: int = 1

    @property
    def most_vertices(self) -> int:
        """Copies add to the work in proportion, and linked ones fill the factor in as well."""
        useful = max(FOR_ANY_DATA, FOR_EACH_ROW * len(self.points))
        return max(int(min(MOST_VERTICES / self.copies / self.linked**0.7, useful)), LEAST_VERTICES)

    @cached_property
    def chart(self) -> Chart:
        return chart_of(self.points, self.sphere)


class Meshed(NamedTuple):
    """A field's mesh, the `land` as that has it, and guesses at parameters by their role."""

    mesh: Mesh
    land: Region | None = None
    starts: dict[str, float] | None = None


@dataclass(frozen=True, eq=False)
class Scales:
    """What is known of a field: its `range`, the sd of its log, and any anisotropic `metric`.

    The data at each of the `sites` have the precision `information`, in units of the field's.
    In each copy of the field, only one site in `thinning` has data.
    """

    range: float
    spread: float
    sites: Floats
    information: Floats
    metric: Floats | None = None
    thinning: float = 1.0
    starts: dict[str, float] = field(default_factory=dict)

    def detail(self, chart: Chart, some: slice = slice(None)) -> Floats:
        """At each site, the shortest length over which the data can see the field change.

        Over a length d it changes by about d·√8/range sds. That shows if there are other sites
        within d, and their noise together is less.
        """
        from scipy.spatial import KDTree

        places, dimension = chart.places(self.sites), self.sites.shape[1]
        ranks = np.arange(min(_NEIGHBOURS, len(places))) + 1
        distances, others = KDTree(places).query(places[some], ranks)
        gaps = (distances * self.thinning ** (1 / dimension)) ** 2
        noise = (self.range / chart.unit) ** 2 / 8 / np.cumsum(self.information[others], axis=1)
        # Past the last neighbour, the sites are taken to be as dense as before it.
        more = 2.0 ** np.arange(16)
        further = gaps[:, -1:] * more ** (2 / dimension) + noise[:, -1:] / more
        return np.sqrt(np.hstack([(gaps + noise)[:, 1:], further]).min(axis=1))

    def edges(self, chart: Chart, some: slice = slice(None)) -> tuple[Floats, float]:
        """The edges that suit the sites, and those that suit the gaps, in the chart's unit."""
        length = self.range / chart.unit
        edge = length / EDGES_IN_RANGE[self.sites.shape[1]]
        return np.clip(self.detail(chart, some) / EDGES_IN_DETAIL, length / 1000, edge), edge


def _stepped(length: float) -> float:
    """The nearest power of √2, so that models with like ranges get the same mesh."""
    return 2 ** (round(2 * math.log2(length)) / 2)


class Design:
    """The meshes that suit a field, at any coarseness."""

    def __init__(self, domain: Domain, scales: Scales) -> None:
        self.domain, self.scales = domain, scales
        self._chart = chart = chart_of(domain.points, domain.sphere, scales.metric)
        edges, edge = scales.edges(chart)
        self._edge = _stepped(min(edge, chart.extent / chart.unit / 12))
        places = np.vstack([chart.places(scales.sites), chart.places(domain.points)])
        edges = np.append(np.minimum(edges, self._edge), np.full(len(domain.points), self._edge))
        # Of the sites within half an edge of each other, one speaks for all.
        levels = np.floor(2 * np.log2(edges / self._edge) + 0.5) / 2
        edges = self._edge * 2**levels
        cells = np.column_stack([levels, np.floor(2 * places / edges[:, None] + 0.123)])
        order = np.lexsort(np.hstack([places, cells]).T)
        kept = order[np.append(True, np.diff(cells[order], axis=0).any(axis=1))]
        self._sites, self._edges = places[kept], edges[kept]

    def mesh(self, coarseness: float, most: float = math.inf) -> tuple[Meshed, float]:
        """A mesh of at `most` so many vertices, and the coarseness that this took."""
        for step in count(round(4 * math.log2(coarseness))):
            coarseness = 2 ** (step / 4)
            # At the end, what is left is the margin and the coast.
            last = coarseness * self._edges.min() > self._chart.extent / self._chart.unit / 4
            if found := self._built(coarseness, math.inf if last else most):
                break
        assert found is not None
        return found, coarseness

    def _built(self, coarseness: float, most: float) -> Meshed | None:
        domain, chart, scales = self.domain, self._chart, self.scales
        extent, on_line = chart.extent / chart.unit, domain.points.shape[1] == 1
        length, edge = _stepped(scales.range / chart.unit), coarseness * self._edge
        upper = _stepped(math.exp(min(scales.spread, 1)))
        margin = min(max(3 * length * upper**2, extent if on_line else extent / 2), 100 * extent)
        spare = min(GAP_VERTICES, domain.most_vertices / 2)
        gaps = max(edge, coarseness * extent * (6 / spare if on_line else (0.6 / spare) ** 0.5))
        growth = min(GROWTH * coarseness, MOST_GROWTH) / (3 if on_line else 1)
        edges = coarseness * self._edges
        outward = OUTWARD_GROWTH * (not on_line and scales.spread < KNOWN_RANGE)
        grading = Grading(
            chart, self._sites, edges, edge, gaps, extent * on_line, growth, margin + edge, outward
        )
        land, coast = None, NO_LINES
        if domain.barrier is not None:
            tolerance = coarseness * min(length / 25, extent / 100)
            land, coast = coast_of(domain.barrier, grading, tolerance)
        if (built := graded(grading, coast, most)) is None:
            return None
        # Triangles that are large beside the range would leave the field almost no variance.
        widest = chart.unit * max(length * upper / 2.5, 1.5 * edge)
        most_mass = math.inf if on_line else widest**2
        mesh = Mesh(*built, sphere=domain.sphere, crs=domain.crs, most_mass=most_mass)
        return Meshed(mesh, land, scales.starts)


def first_mesh(domain: Domain) -> Meshed:
    """The user's mesh, or one for a first estimate."""
    if domain.given is not None:
        return Meshed(domain.given, domain.barrier)
    return guessed_mesh(domain, domain.chart.extent / 5)


def guessed_mesh(domain: Domain, length: float) -> Meshed:
    """A rough mesh for a field of this range."""
    sites = distinct(domain.points)
    guess = Scales(length, 0.5, sites, np.full(len(sites), 10.0), starts={"range": length})
    return Design(domain, guess).mesh(8**0.5, min(FIRST_VERTICES, domain.most_vertices / 2))[0]


def shortest_range(domain: Domain) -> float | None:
    """A range that only the nearest sites can show, if they are few enough to part them."""
    from scipy.spatial import KDTree

    chart, places = domain.chart, domain.chart.places(distinct(domain.points))
    if len(places) > min(FIRST_VERTICES, domain.most_vertices):
        return None
    nearest, fifth = np.median(KDTree(places).query(places, [2, 6])[0], axis=0) * chart.unit
    # Clusters that are tiny beside the extent may each hold a range.
    return float(np.clip(1.5 * nearest, min(chart.extent / 100, 5 * fifth), chart.extent / 20))
