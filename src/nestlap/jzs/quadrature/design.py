"""Bayes factors for the models that can be made from one set of terms."""

from collections.abc import Sequence

import numpy as np

from nestlap.arrays import Floats
from nestlap.jzs.quadrature.balanced import Strata
from nestlap.jzs.quadrature.conditional import Integrand, RandomPart
from nestlap.jzs.quadrature.gram import Block, Gram
from nestlap.jzs.quadrature.rules import Estimate, exact_fit
from nestlap.jzs.quadrature.unbalanced import lattice_sum


class Design:
    """y = μ + Σ Xⱼθⱼ + ε with θⱼ ~ N(0, gⱼσ²I), for any choice among the blocks Xⱼ."""

    def __init__(self, response: Floats, blocks: Sequence[Block]) -> None:
        self.gram = Gram(response, blocks)
        self.strata = Strata(self.gram)
        self._random_parts: dict[tuple[int, ...], RandomPart] = {}

    def bayes_factor(self, model: Sequence[int], tolerance: float) -> Estimate:
        """The blocks numbered in `model`, against the intercept alone."""
        if not model:
            return Estimate(0.0, 0.0)
        if (hubs := self.strata.hubs(model)) is not None:
            return self.strata.bayes_factor(hubs)
        ordered = sorted(model, key=self._signature)
        random = tuple(term for term in ordered if self.gram.factors[term] is not None)
        if random not in self._random_parts:
            self._random_parts[random] = RandomPart(self.gram, random)
        fixed = [term for term in ordered if term not in random]
        try:
            integrand = Integrand(self.gram, self._random_parts[random], random, fixed)
            return lattice_sum(integrand, tolerance)
        except np.linalg.LinAlgError as error:
            raise exact_fit() from error

    def _signature(self, term: int) -> tuple[float, ...]:
        """An order of the terms that no naming changes, so each keeps its Sobol coordinate."""
        traits = (-self.gram.widths, self.gram.scales, -self.strata.squares, self.strata.weights)
        return tuple(float(f"{trait[term]:.7e}") for trait in traits)
