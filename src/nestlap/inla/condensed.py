"""A model whose rows see a large mesh at few sites, with the rest of the mesh integrated out.

It has the same density of θ and the same Gaussian sites, so only the kept points need the mesh.
"""

import numpy as np
from scipy import sparse

from nestlap.inla import plan
from nestlap.inla.costs import Costs
from nestlap.joint import JointDensity, Term
from nestlap.latent.condensed import CondensedMatern
from nestlap.latent.matern import Matern
from nestlap.linalg.condensation import distinct_sites, independent_rows


def condensed(joint: JointDensity, costs: Costs) -> JointDensity:
    """The model itself, if that is as quick."""
    if joint.copies:
        return joint
    terms = tuple(_at_sites(term, costs, joint.parameters.count) for term in joint.terms)
    return joint if terms == joint.terms else joint.with_terms(terms)


def _at_sites(term: Term, costs: Costs, d: int) -> Term:
    """Only an isotropic field has one parameter besides its scale, in which to be tabulated."""
    if type(field := term.latent) is not Matern:
        return term
    design = sparse.csr_array(term.design)
    fewest = int(np.count_nonzero(abs(design).sum(axis=0))) // (field.dimension + 1)
    if not (fewest and plan.condenses(costs, d, field.size, fewest)):  # which saves a sort
        return term
    first, sets = distinct_sites(design)
    if not plan.condenses(costs, d, field.size, len(first)):
        return term
    weights, basis = independent_rows(design[first])
    return Term(term.name, weights[sets], CondensedMatern(field, basis))
