"""Particles (θ, x) under a model whose terms have more elements, such as new groups."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from nestlap.arrays import Floats
from nestlap.inla.components import Components
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity, Term
from nestlap.likelihoods import Poisson
from nestlap.quadrature.adaptive import thinned

#: Particles times elements that are held.
_MOST_NUMBERS = 30_000_000
#: How many times as precise as the prior the pull to the known values is.
_STRENGTH = 1e9


def enlarged(
    old: JointDensity, new: JointDensity, weights: Floats, particles: Components
) -> tuple[Floats, Components]:
    """Each particle's new elements are drawn from their prior, given all that its rows see."""
    if len(weights) * new.layout.size > _MOST_NUMBERS:
        kept, weights = thinned(weights, max(_MOST_NUMBERS // new.layout.size, 500))
        particles = particles[kept]
    coefficients = new.parameters.at(particles.theta).coefficients
    ends = np.cumsum([len(term.latent.structures()) for term in new.terms])
    x, rng = np.zeros((len(weights), new.layout.size)), np.random.default_rng(0)
    for before, term, own in zip(
        old.terms, new.terms, np.split(coefficients, ends, 1), strict=False
    ):
        known = particles.mean[:, old.layout.spans[before.name]]
        if term.latent is not before.latent:
            known = _given_rows(_seen(new, term), before.latent.size, own, known, rng)
        x[:, new.layout.spans[term.name]] = known
    return weights, Components.particles(particles.theta, new.placed(x, coefficients))


def _seen(joint: JointDensity, term: Term) -> Term:
    """The term on the rows with a response, and on those again for each copy of it."""
    copies = (copy.term for copy in joint.stack.copies if copy.source == term.name)
    observed = np.flatnonzero(~np.isnan(np.atleast_2d(joint.response)[0]))
    designs = [sparse.csr_array(each.design)[observed] for each in (term, *copies)]
    return replace(term, design=sparse.vstack(designs, format="csr"))


def _given_rows(
    term: Term, old_size: int, coefficients: Floats, known: Floats, rng: np.random.Generator
) -> Floats:
    """Only the rows say which new element is which old one, so each row gets a very tight site."""
    alone = JointDensity.of_terms(np.zeros(term.design.shape[0]), [term], Poisson())
    seen = sparse.csr_array(term.design)[:, :old_size].toarray()
    pull, gram = alone.design.transposed(seen.T), alone.unit_gram
    sizes = [abs(matrix).max() for matrix in term.latent.structures()]
    strength = _STRENGTH * (np.abs(coefficients) @ sizes)[:, None] / np.abs(gram).max()
    out = np.empty((len(known), term.latent.size))
    size = max(1, 1_000_000 // Costs(alone).numbers)
    for part in (slice(start, start + size) for start in range(0, len(known), size)):
        factor = alone.factor(coefficients[part], strength[part] * gram)
        out[part] = factor.solve(strength[part] * known[part] @ pull) + factor.draw(rng, 1)[:, 0]
    return out
