"""How far a rule's total mass and its quantiles may be from the truth."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from nestlap.arrays import Floats


class Errors(NamedTuple):
    log_mass: float
    #: (quantities, `QUANTILES`), each in sds of its own side: median to 95% limit, over 1.96.
    quantiles: Floats
    #: The largest relative error of an sd.
    sd: float = 0.0

    @property
    def worst(self) -> float:
        """Of the quantiles."""
        return float(self.quantiles.max(initial=0))


def pareto_k(log_weights: Floats) -> float:
    """The shape of the largest importance weights' tail; past 0.7 their mean is unreliable.

    By the method of Zhang and Stephens (2009), with the prior of Vehtari and others (2024).
    """
    count = int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    top = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    excess = top[1:] - top[0]
    if count < 5 or not excess[count // 4] > 0:
        return math.inf if count >= 5 and excess[-1] > 0 else -math.inf
    size = 30 + int(math.sqrt(count))
    rates = (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[count // 4])
    rates += 1 / excess[-1]
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = special.softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((count * np.log1p(-rate * excess).mean() + 5) / (count + 10))
