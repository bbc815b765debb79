"""The hyperparameters of a model, and all that depends on them alone."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.errors import LimitError, ModelError
from nestlap.joint.term import Term
from nestlap.latent import LatentModel
from nestlap.likelihoods import Likelihood
from nestlap.priors import Hyperparameter

MOST_HYPERPARAMETERS = 40
#: For central differences of smooth scalar maps; their error is near 1e-10.
STEP = 1e-5


class Setting(NamedTuple):
    """A batch of points θ, as the algebra reads them."""

    #: The cₖ of every term, and then the scale of each copy: (batch, structures).
    coefficients: Floats
    #: log p(θ), plus the log normalising constants of the terms.
    log_constant: Floats
    #: The likelihood's values, each (batch, 1).
    family: tuple[Floats, ...]
    #: A further offset of each point's own: (batch, rows).
    offset: Floats | None = None

    def take(self, points: Ints) -> "Setting":
        family = tuple(values[points] for values in self.family)
        offset = None if self.offset is None else self.offset[points]
        return Setting(self.coefficients[points], self.log_constant[points], family, offset)


class Parameters:
    """The distinct hyperparameters: the terms' in order, the loadings', and the likelihood's.

    θ has an entry for each of `all`. Those that are `fixed` follow them in `values`.
    """

    #: Of `nudged_family`. A likelihood whose terms cancel may need a longer one.
    step = STEP

    def __init__(
        self, terms: Sequence[Term], likelihood: Likelihood, scales: Sequence[Hyperparameter] = ()
    ) -> None:
        self._latents, self._likelihood = [term.latent for term in terms], likelihood
        shared = likelihood.hyperparameters
        found: dict[str, Hyperparameter] = {}
        for parameter in (*(h for m in self._latents for h in m.hyperparameters), *scales, *shared):
            if found.setdefault(parameter.name, parameter) != parameter:
                raise ModelError(
                    f"Two different hyperparameters are named {parameter.name!r}. Set name= on "
                    "one term, or rename its column."
                )
        ordered = sorted(found.values(), key=lambda parameter: parameter in shared)
        self.all = tuple(parameter for parameter in ordered if not parameter.fixed)
        self.fixed = tuple(parameter for parameter in ordered if parameter.fixed)
        self.count, self._with_priors = len(self.all), self.all
        if self.count > MOST_HYPERPARAMETERS:
            raise LimitError(
                f"The model has {self.count} hyperparameters, past the limit of "
                f"{MOST_HYPERPARAMETERS}. Write || to leave out correlations, or use fewer terms."
            )
        #: Where each parameter is among the `values`.
        self.index = index = {h.name: i for i, h in enumerate(self.all + self.fixed)}
        self._reads = [[index[h.name] for h in m.hyperparameters] for m in self._latents]
        self._family_reads = [index[parameter.name] for parameter in shared]
        #: Which entries of θ the likelihood reads.
        self.family = [i for i in self._family_reads if i < self.count]
        #: Which of the `values` scales each copy of a term.
        self.scales = [index[parameter.name] for parameter in scales]
        #: The entries of θ that enter the rows, through the likelihood or the design.
        self.of_rows = [i for i in dict.fromkeys(self.family + self.scales) if i < self.count]
        self._rank = sum(
            m.size - m.constraints().shape[0] - m.flat_directions for m in self._latents
        )

    def without_priors(self) -> "Parameters":
        """The same, with log p(θ) left out of every `Setting`."""
        bare = copy.copy(self)
        bare._with_priors = ()
        return bare

    @property
    def start(self) -> Floats:
        return np.array([parameter.start_theta for parameter in self.all])

    def natural(self, theta: Floats) -> list[Floats]:
        """Each hyperparameter's values over a batch of θ."""
        return [parameter.natural(theta[:, i]) for i, parameter in enumerate(self.all)]

    def values(self, theta: Floats) -> list[Floats]:
        """The same, and then those of the fixed ones."""
        return self.natural(theta) + [np.full(len(theta), float(h.bounds[0])) for h in self.fixed]

    def family_values(self, theta: Floats, part: Likelihood | None = None) -> tuple[Floats, ...]:
        """What the likelihood reads, or the likelihood of one block."""
        return tuple(
            np.full((len(theta), 1), float(h.bounds[0]))
            if h.fixed
            else h.natural(theta[:, self.index[h.name], None])
            for h in (part or self._likelihood).hyperparameters
        )

    def at(self, theta: Floats, factoring: bool = True) -> Setting:
        """Without `factoring`, the constant lacks the determinants that have no closed form."""
        values = self.values(theta)
        coefficients: list[Floats | float] = []
        log_constant = np.full(len(theta), -0.5 * self._rank * math.log(2 * math.pi))
        for i, parameter in enumerate(self._with_priors):
            log_constant += parameter.log_prior(theta[:, i], values[i])
        for latent, reads in zip(self._latents, self._reads, strict=True):
            own = [values[i] for i in reads]
            coefficients.extend(latent.coefficients(*own))
            if factoring or not _is_factored(latent):
                log_constant += 0.5 * latent.log_det(*own)
        # Derivatives are taken in the log of a scale, which must not be exactly zero.
        coefficients.extend(np.where(values[i] == 0, 1e-50, values[i]) for i in self.scales)
        table = np.empty((len(theta), len(coefficients)))
        for k, coefficient in enumerate(coefficients):
            table[:, k] = coefficient
        return Setting(table, log_constant, tuple(values[i][:, None] for i in self._family_reads))

    def slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """Derivatives in θ of the coefficients (batch, θ, structures) and of `log_constant`."""
        moved = theta[:, None] + self._steps
        setting = self.at(moved.reshape(2 * theta.size, self.count), factoring=False)
        shape = 2, len(theta), self.count, setting.coefficients.shape[1]
        up, down = setting.coefficients.reshape(shape)
        high, low = setting.log_constant.reshape(2, len(theta), self.count)
        slopes, gradient = (up - down) / (2 * STEP), (high - low) / (2 * STEP)
        for latent, own in self._factored:
            traces = latent.determinant.traces(self.at(theta, False).coefficients[:, own])
            gradient += 0.5 * np.vecdot(slopes[..., own], traces[:, None])
        return slopes, gradient

    @cached_property
    def _steps(self) -> Floats:
        return np.multiply.outer([[STEP], [-STEP]], np.eye(self.count))

    @cached_property
    def _factored(self) -> list[tuple[LatentModel, slice]]:
        """The terms whose determinants take a factorisation, and where their coefficients lie."""
        if not any(map(_is_factored, self._latents)):
            return []
        ends = np.cumsum([0, *(len(latent.structures()) for latent in self._latents)])
        spans = zip(self._latents, starmap(slice, pairwise(ends)), strict=True)
        return [(m, span) for m, span in spans if _is_factored(m) and m.hyperparameters]

    def nudged_family(self, theta: Floats, index: int) -> list[tuple[Floats, ...]]:
        """The likelihood's values with one entry of θ moved up, and down, by `step`."""
        step = self.step * (np.arange(self.count) == index)
        return [self.family_values(theta + step), self.family_values(theta - step)]

    def reported(self, theta: Floats) -> dict[str, Floats]:
        """What users see, by name: the terms' quantities in order, and then the likelihood's."""
        out = self._quantities(theta)
        return {name: out[name] for name in self._estimated} if self.fixed else out

    @cached_property
    def _estimated(self) -> list[str]:
        """The quantities that move with θ. Those that fixed parameters settle do not."""
        probes = self.start + np.sin(np.arange(1.0, 3 * self.count + 1) ** 2).reshape(3, -1)
        found = self._quantities(probes).items()
        return [name for name, values in found if not np.allclose(values, values[0], 1e-12, 0)]

    def _quantities(self, theta: Floats) -> dict[str, Floats]:
        values, every = self.values(theta), self.all + self.fixed
        out: dict[str, Floats] = {}
        parts: list[tuple[LatentModel | Likelihood, list[int]]] = [
            *zip(self._latents, self._reads, strict=True),
            (self._likelihood, self._family_reads),
        ]
        for part, reads in parts:
            if part is self._likelihood:
                out |= {every[i].name: values[i] for i in self.scales if every[i].reported}
            mine = [i for i in reads if part is self._likelihood or i not in self._family_reads]
            derived = part.derived(*(values[i] for i in reads))
            out |= {name: np.broadcast_to(value, len(theta)) for name, value in derived.items()}
            out |= {every[i].name: values[i] for i in mine if every[i].reported}
        return out


def _is_factored(latent: LatentModel) -> bool:
    return type(latent).log_det is LatentModel.log_det
