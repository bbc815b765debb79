import bz2
import gzip
import lzma

import networkx as nx
import numpy as np
import pytest
from libpysal import graph, weights
from scipy import sparse

import nestlap as nl

NEIGHBOURS = {3: [1], 0: [1], 1: [0, 3], 2: []}
WEIGHTS = {"p": {"q": 2.0, "r": 0.0}, "q": {"p": 2.0}, "r": {"p": 0.0}}


def numbers(first):
    rows = ([i + first, len(js), *(j + first for j in js)] for i, js in NEIGHBOURS.items())
    return [4, *(number for row in rows for number in row)]


FORMS = {
    "text": lambda values: b"# Troms\xf8\r\n" + " ".join(map(str, values)).encode(),
    "exponents": lambda values: "\n".join(f"{value:.0e}" for value in values).encode(),
    "binary": lambda values: np.array([-1, *values], "<i4").tobytes(),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_inla_file(tmp_path, form, first, compress):
    content = compress(FORMS[form](numbers(first)))
    (path := tmp_path / "map").write_bytes(content)
    found = nl.Graph.from_inla(path)
    assert (found.nodes.tolist(), found.edges.tolist()) == ([1, 2, 3, 4], [[0, 1], [1, 3]])
    path.write_bytes(content[:-7])
    with pytest.raises(nl.DataError, match="not a whole"):
        nl.Graph.from_inla(path)


def pysal():
    lists = {area: list(row) for area, row in WEIGHTS.items()}
    return weights.W(lists, {a: list(row.values()) for a, row in WEIGHTS.items()})


def network(kind):
    made = kind()
    made.add_weighted_edges_from((a, b, w) for a, row in WEIGHTS.items() for b, w in row.items())
    return made


@pytest.mark.parametrize(
    "make",
    [
        lambda: nl.Graph.from_neighbours(WEIGHTS),
        lambda: nl.Graph.from_neighbours(network(nx.Graph).adj),
        lambda: nl.Graph.from_libpysal(pysal()),
        lambda: nl.Graph.from_libpysal(graph.Graph.from_W(pysal())),
        *(lambda k=k: nl.Graph.from_networkx(network(k)) for k in (nx.Graph, nx.MultiDiGraph)),
        lambda: nl.Graph(sparse.coo_array(([1, 1, 0, 1, -1], ([0, 1, 0, 2, 2], [1, 0, 2, 0, 0])))),
    ],
)
def test_a_weight_of_zero_is_no_edge(make):
    found = make()
    assert (len(found), found.edges.tolist()) == (3, [[0, 1]])
