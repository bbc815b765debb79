"""Places for the nodes of a graph that comes with no coordinates."""

import numpy as np

from nestlap.arrays import Floats, Sparse
from nestlap.geometry import Graph

_PIVOTS = 30
#: A piece up to this size has all its distances matched, which parts nodes with like neighbours.
_SMALL = 400


def graph_layout(graph: Graph) -> Floats:
    """Neighbours about one unit apart, with the connected pieces in rows, largest first."""
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(graph.adjacency, directed=False)[1]
    pieces = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    places, width = np.zeros((len(graph), 2)), 1.5 * np.sqrt(len(graph))
    left = top = height = 0.0
    for nodes in sorted(pieces, key=len, reverse=True):
        local = _piece(graph.adjacency[nodes][:, nodes]) if len(nodes) > 1 else np.zeros((1, 2))
        local -= local.min(axis=0)
        size = local.max(axis=0) + 1
        if left and left + size[0] > width:
            left, top, height = 0.0, top + height, 0.0
        places[nodes] = (local + np.array([left, top])) * [1, -1]
        left, height = left + size[0], max(height, size[1])
    return places


def _piece(adjacency: Sparse) -> Floats:
    """Scaling from the distances to a few far-flung pivots (Brandes and Pich, 2007)."""
    from scipy.sparse.csgraph import dijkstra

    count, distances = adjacency.shape[0], [dijkstra(adjacency, indices=0)]
    while len(distances) < min(_PIVOTS, count):
        distances.append(dijkstra(adjacency, indices=np.min(distances, axis=0).argmax()))
    squares = np.square(distances)
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    _, sizes, directions = np.linalg.svd(squares, full_matrices=False)
    places = directions[:2].T * np.sqrt(sizes[:2])
    first, second = adjacency.nonzero()
    places /= np.linalg.norm(places[first] - places[second], axis=1).mean()
    return _relaxed(places, dijkstra(adjacency)) if count <= _SMALL else places


def _relaxed(places: Floats, distances: Floats) -> Floats:
    """Stress majorisation, with the plane as complex numbers."""
    z = places @ [1, 1j] + 0.05 * np.exp(2.4j * np.arange(len(places)))
    weights = np.where(distances > 0, np.maximum(distances, 1) ** -2, 0)
    for _ in range(40):
        apart = z[:, None] - z
        wished = z + distances * apart / (np.abs(apart) + 1e-9)
        z = (z + (weights * wished).sum(axis=1) / weights.sum(axis=1)) / 2
    return np.column_stack([z.real, z.imag])
