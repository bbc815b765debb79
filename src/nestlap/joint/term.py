"""One additive part of the linear predictor."""

from collections.abc import Sequence
from dataclasses import dataclass

from nestlap.arrays import Matrix
from nestlap.latent import LatentModel


@dataclass(frozen=True, eq=False)
class Term:
    """A latent vector x that adds `design @ x` to the linear predictor.

    `design` is a NumPy array for a few columns that most rows use, such as regression
    coefficients, and a SciPy sparse array otherwise; only a sparse term may have constraints.
    Users see the elements `report @ x` (by default x itself) under `labels` (by default
    `name[0]`, `name[1]`, ...). The elements of a `fixed` term are rows of the summary.
    """

    name: str
    design: Matrix
    latent: LatentModel
    labels: Sequence[str] | None = None
    report: Matrix | None = None
    fixed: bool = False
