"""A latent model without a `log_det` of its own, against dense algebra and differences."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import linalg, sparse

import nestlap as nl
from nestlap.laplace import laplace_for

A, B = (nl.Hyperparameter(name, nl.Exponential(1)) for name in "ab")


@dataclass(frozen=True)
class Rough(nl.LatentModel):
    """Penalties on differences of `order` and of the next order."""

    length: int
    order: int
    constrained: bool
    hyperparameters = (A, B)

    @property
    def size(self):
        return self.length

    @property
    def flat_directions(self):
        return max(self.order - self.constrained, 0)

    def structures(self):
        steps = [np.diff(np.eye(self.length), self.order + k, axis=0) for k in (0, 1)]
        return [sparse.csr_array(step.T @ step) for step in steps]

    def coefficients(self, a, b):
        return [a**-2, b**-2]

    def constraints(self):
        return sparse.csr_array(np.ones((int(self.constrained), self.length)))

    def null_space(self):
        return np.vander(np.arange(self.length, dtype=float), self.order)


@pytest.mark.parametrize("length", [12, 200])
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_against_the_eigenvalues(length, order, constrained):
    latent, a, b = Rough(length, order, constrained), np.array([0.5, 2, 0.5]), np.ones(3)
    first, second = (matrix.toarray() for matrix in latent.structures())
    basis = linalg.null_space(np.ones((1, length))) if constrained else np.eye(length)
    values = np.linalg.eigvalsh(basis.T @ (first / a[:, None, None] ** 2 + second) @ basis)
    wanted = np.log(values[:, latent.flat_directions :]).sum(-1)
    np.testing.assert_allclose(latent.log_det(a, b), wanted, atol=1e-5)


@pytest.mark.parametrize(("order", "constrained"), [(0, False), (2, True)])
def test_the_gradient_against_differences(order, constrained):
    y = np.random.default_rng(0).poisson(3, 30)
    level = nl.Term("level", np.ones((30, 1)), nl.latent.Coefficients([nl.Normal(0, 3)]))
    rough = nl.Term("rough", sparse.eye_array(30), Rough(30, order, constrained))
    laplace = laplace_for(nl.ArrayModel(y, [level, rough], nl.likelihoods.Poisson()).joint)
    theta = np.array([[-0.5, 0.2]])
    up, down = (laplace.at(theta + h * np.eye(2)).log_density for h in (1e-3, -1e-3))
    np.testing.assert_allclose(laplace.at(theta).gradient()[0], (up - down) / 2e-3, atol=1e-3)
