"""The sparse routes that large structures take, and the priors built on them."""

import numpy as np
import pytest
from scipy import integrate, sparse

import nestlap as nl
from nestlap.latent import besag, generic
from nestlap.latent.areal import variance_spectrum
from nestlap.linalg.pencil import Pencil

PATH = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(24, 24))
LATTICE = sparse.csr_array(sparse.kronsum(PATH, PATH))
LAPLACIAN = sparse.diags_array(LATTICE.sum(axis=1)) - LATTICE


def test_pencil_matches_eigenvalues_in_any_order():
    mass, t = np.linspace(1, 3, 576), np.geomspace(1e-16, 1e16, 23)
    values = np.linalg.eigvalsh(LAPLACIAN.toarray() / np.sqrt(np.outer(mass, mass)))
    values[0] = 0
    expected = np.log(values + t[:, None]).sum(axis=1) + np.log(mass).sum()
    got = Pencil(LAPLACIAN, mass, 1).log_det(t)
    np.testing.assert_allclose(got, expected, atol=1e-3)
    np.testing.assert_allclose(got[7:], expected[7:], atol=1e-5, rtol=0)
    assert Pencil(LAPLACIAN, mass, 1).log_det(t[11:12]) == got[11]


def test_besag_and_its_phi_prior_match_dense_algebra():
    field = besag(sparse.block_diag([LATTICE, PATH, [[0.0]]], format="csr"))
    values, vectors = np.linalg.eigh(field.matrix.toarray())
    assert field.log_det == pytest.approx(np.log(values[2:]).sum())
    variances = vectors[:, 2:] ** 2 @ (1 / values[2:])
    assert np.log(variances[:576]).mean() == pytest.approx(0, abs=1e-9)
    exact = nl.PCPhi(0.5, 2 / 3, tuple((1 / value, 1) for value in values[2:]))
    phi = np.array([1e-9, 1e-3, 0.02, 0.3, 0.7, 0.95, 1 - 1e-9])
    got = nl.PCPhi(0.5, 2 / 3, variance_spectrum(field)).log_density(phi)
    np.testing.assert_allclose(got, exact.log_density(phi), atol=2e-3)


def test_generic_finds_the_null_space_of_a_large_matrix():
    short = sparse.csr_array([[1.0, -2], [-2, 4]])
    matrix = sparse.block_diag([LAPLACIAN, *[short] * 5])
    structure, values = generic(matrix), np.linalg.eigvalsh(matrix.toarray())[6:]
    assert structure.rank == len(values)
    assert structure.log_det == pytest.approx(np.log(values).sum())
    assert structure.total_variance == pytest.approx((1 / values).sum())


@pytest.mark.parametrize("size", [10, 600])
def test_generic_names_the_rows_that_spoil_a_matrix(size):
    matrix = np.eye(size)
    matrix[3, 7] = 2
    with pytest.raises(nl.DataError, match=r"not symmetric at \(3, 7\)"):
        generic(matrix)
    matrix[7, 3] = 2
    with pytest.raises(nl.DataError, match=r"not positive semi-definite.*rows (3, 7|7, 3) has"):
        generic(matrix)


@pytest.mark.parametrize(
    ("prior", "interval"),
    [
        (nl.PCSd(2, 0.1), (2, np.inf)),
        (nl.PCRange(2, 0.1), (0, 2)),
        (nl.PCRange(2, 0.1, 1), (0, 2)),
        (nl.PCPersistence(0.2, 0.8), (0.2, 1)),
        (nl.PCPhi(0.5, 0.7, ((0.3, 5), (4.0, 2))), (0, 0.5)),
    ],
)
def test_complexity_priors_have_their_tail_probability(prior, interval):
    def mass(low, high):
        return integrate.quad(lambda x: np.exp(prior.log_density(np.array(x))), low, high)[0]

    assert mass(*interval) == pytest.approx(prior.probability, abs=1e-6)
    assert mass(*prior.support) == pytest.approx(1, abs=1e-6)
    assert np.diff(prior.cdf(np.array([0.3, 0.6])))[0] == pytest.approx(mass(0.3, 0.6))


def test_the_correlation_prior_has_its_tail_probability():
    prior = nl.PCCorrelation(0.6, 0.2)
    inside = integrate.quad(lambda x: np.exp(prior.log_density(np.array(x))), -0.6, 0.6)[0]
    assert inside == pytest.approx(0.8)
    assert prior.cdf(np.array(0.6)) == pytest.approx(0.9)


def test_models_of_one_graph_share_its_scaling_until_it_is_changed():
    ring = np.roll(np.eye(12), 1, axis=1)
    graph, data = nl.Graph(ring + ring.T), {"y": np.sin(np.arange(12.0)), "a": np.arange(12)}

    def field(graph):
        return nl.Model("y ~ bym2(a, graph=W)", data, context={"W": graph}).term("a").latent.field

    first = field(graph)
    assert field(graph) is first
    ring[0, 6] = 1
    graph.adjacency = (other := nl.Graph(ring + ring.T)).adjacency
    assert field(graph).log_det == field(other).log_det != first.log_det
