"""Joint draws of θ and the latent field from a proper prior."""

from collections.abc import Iterator

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import ConvergenceError
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity
from nestlap.priors import Hyperparameter

#: Modelled seconds of factoring. Past them, several draws share each θ.
_AFFORDABLE = 2.0


def prior_blocks(
    joint: JointDensity, count: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Positions among the draws, with θ and the field (prior mean included) at each."""
    prior = joint.without_rows()
    costs = Costs(prior)
    share = -(-count // max(50, int(_AFFORDABLE / costs.laplace)))
    done = failures = 0
    while done < count:
        batch = min(max(1, costs.batch() // share), -(-(count - done) // share))
        theta = prior_theta(prior, batch, rng)
        no_data: Floats = np.zeros((batch, prior.pattern.length))
        if prior.heavy_tails:
            no_data = prior.gram(prior.heavy_tails.draw_precisions(rng, batch))
        x = prior.factor(prior.parameters.at(theta).coefficients, no_data).draw(rng, share)
        # A correlation within rounding of 1 cannot be factored, and is drawn again.
        good = np.isfinite(x).all(axis=(1, 2))
        failures += share * int((~good).sum())
        if failures > 10 + count // 20:
            raise ConvergenceError(
                "The priors are too wide to draw from: they often give values past the range of "
                "a float. Use narrower priors on the hyperparameters."
            )
        x = x[good].reshape(-1, x.shape[-1])[: count - done]
        theta = np.repeat(theta[good], share, axis=0)[: len(x)]
        yield done + np.arange(len(x)), theta, prior.with_mean(theta, x)
        done += len(x)


def prior_theta(joint: JointDensity, count: int, rng: np.random.Generator) -> Floats:
    """Draws of θ."""
    columns = [_quantile(parameter, rng.random(count)) for parameter in joint.parameters.all]
    return np.reshape(columns, (-1, count)).T


def _quantile(parameter: Hyperparameter, share: Floats) -> Floats:
    """θ at these prior probabilities, by bisection on the scale of arcsinh θ."""
    start, stop = parameter.prior.cdf(np.array(parameter.bounds))
    target, point = start + share * (stop - start), np.zeros(len(share))
    reach = 40.0 if parameter.bounds[0] == -np.inf else 6.0
    for halvings in range(1, 45):
        below = parameter.prior.cdf(parameter.natural(np.sinh(point))) < target
        point += np.where(below, reach, -reach) / 2**halvings
    return np.sinh(point)
