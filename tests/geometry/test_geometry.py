"""Graphs from every source, and meshes against exact integrals."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial import Delaunay

import nestlap as nl

NODES = list("abcd")
MATRIX = np.array([[0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
NEIGHBOURS = {"a": ["b", "c"], "b": ["a"], "c": ["a"], "d": []}
SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


def check_graph(graph):
    assert graph.nodes.tolist() == NODES
    np.testing.assert_array_equal(graph.adjacency.toarray(), MATRIX)


def test_edges_matrices_and_files_give_one_graph(tmp_path):
    (tmp_path / "map.graph").write_text("4\n2 1 1\n1 2 2 3\n3 1 1\n4 0\n")
    check_graph(nl.Graph.from_inla(tmp_path / "map.graph", NODES))
    check_graph(nl.Graph.from_edges([("a", "b"), ("c", "a")], NODES))
    check_graph(nl.Graph.from_edges(pd.DataFrame({"i": list("abca"), "j": list("baac")}), NODES))
    check_graph(nl.Graph(sparse.csr_matrix(MATRIX), NODES))
    check_graph(nl.Graph(pd.DataFrame(MATRIX, NODES, NODES)[list("dacb")]))
    saved = json.dumps(nl.Graph(MATRIX, NODES).to_arrays(), default=np.ndarray.tolist)
    check_graph(nl.Graph.from_arrays(**json.loads(saved)))


def test_other_libraries_give_the_same_graph():
    networkx, libpysal = pytest.importorskip("networkx"), pytest.importorskip("libpysal")
    check_graph(nl.Graph.from_networkx(networkx.Graph(NEIGHBOURS)))
    weights = libpysal.weights.W(NEIGHBOURS, silence_warnings=True)
    check_graph(nl.Graph.from_libpysal(weights))
    check_graph(nl.Graph.from_libpysal(libpysal.graph.Graph.from_W(weights)))


@pytest.mark.parametrize("library", [("polars", "DataFrame"), ("pyarrow", "table")])
def test_edges_may_come_from_any_table(library):
    make = getattr(pytest.importorskip(library[0]), library[1])
    check_graph(nl.Graph.from_edges(make({"i": ["a", "c"], "j": ["b", "a"]}), NODES))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nl.Graph(np.triu(MATRIX), NODES), r"not symmetric.*\('a', 'b'\), \('a', 'c'\)"),
        (lambda: nl.Graph(MATRIX, "abca"), "'a' appear more than once"),
        (lambda: nl.Graph(MATRIX[:3]), "shape"),
        (lambda: nl.Graph.from_edges([(1, 2)], NODES), "1, 2, which `nodes` lacks"),
        (lambda: nl.Graph.from_edges([(1, None)]), "missing"),
        (lambda: nl.Graph.from_edges([(1, 2, 3)]), "two columns"),
        (lambda: nl.Graph.from_neighbours({"a": ["z"]}), "'z' are not among"),
        (lambda: nl.Mesh(SQUARE), "Mesh.around"),
        (lambda: nl.Mesh(SQUARE, [[1, 2, 3], [1, 3, 4]]), "triangles 1 name vertices"),
        (lambda: nl.Mesh(SQUARE, [[0, 1, 2]]), "vertices 3 are in no triangle"),
        (lambda: nl.Mesh(SQUARE, [[0, 1, 2], [0, 3, 3]]), "triangles 1 have no area"),
        (lambda: nl.Mesh([0, 1]).basis([0.5, 1.5]), r"\(1.5\) in row 1"),
        (lambda: nl.Mesh.around(SQUARE, max_edge=1e-5), "limit"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(nl.NestlapError, match=message):
        make()


def test_a_truncated_graph_file_is_refused(tmp_path):
    (tmp_path / "map.graph").write_text("2\n1 1 2\n2 1")
    with pytest.raises(nl.DataError, match="not a whole"):
        nl.Graph.from_inla(tmp_path / "map.graph")


def test_mesh_integrates_and_interpolates_linear_functions_exactly():
    rng = np.random.default_rng(0)
    vertices, points = np.vstack([SQUARE, rng.random((300, 2)) ** 3]), rng.random((500, 2))
    triangulation = Delaunay(vertices)
    mesh = nl.Mesh.from_arrays(**nl.Mesh(vertices, triangulation.simplices).to_arrays())
    linear = vertices @ [2, -3]
    assert mesh.mass @ linear == pytest.approx(-0.5)
    assert linear @ mesh.stiffness @ linear == pytest.approx(13)
    basis = mesh.basis(points)
    np.testing.assert_allclose(basis @ vertices, points)
    expected = np.sort(triangulation.simplices[triangulation.find_simplex(points)])
    np.testing.assert_array_equal(basis.indices.reshape(-1, 3), expected)
    np.testing.assert_allclose(mesh.basis(vertices).toarray(), np.eye(len(mesh)), atol=1e-6)


@pytest.mark.parametrize("shape", [[1, 1], [1, 0], [1]])
def test_a_built_mesh_covers_its_points(shape):
    points = 5e5 + 100 * np.random.default_rng(1).normal(size=(200, len(shape))) * shape
    mesh = nl.Mesh.around(points)
    np.testing.assert_allclose(mesh.basis(points) @ mesh.vertices, points, rtol=1e-12)
