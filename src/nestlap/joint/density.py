"""Effects and blocks of observations as one exact, fully normalised density."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nestlap.arrays import Floats, Ints, total
from nestlap.errors import ModelError
from nestlap.joint.heavy_tails import HeavyTails, KnownT
from nestlap.joint.layout import Layout
from nestlap.joint.observations import Effect, Loading, Observations, Predictor
from nestlap.joint.parameters import Parameters, Setting
from nestlap.joint.precision import PriorPrecision, constraints_of
from nestlap.joint.stack import Stack
from nestlap.joint.term import Term
from nestlap.likelihoods import Likelihood
from nestlap.likelihoods.coupled import Coupled
from nestlap.likelihoods.stacked import Stacked, stacked_data
from nestlap.linalg import Constraints, Design, Factor, LinearMap, Pattern, Products
from nestlap.linalg.copies import CopiedPattern, Copies
from nestlap.linalg.design import block_rows
from nestlap.runtime.executors import in_threads
from nestlap.runtime.memory import reuse_freed_memory

_Result = TypeVar("_Result")


class JointDensity:
    """p(y, x, θ) for some effects and the blocks of observations that load on them.

    The blocks are stacked into the rows of one model, with the predictor η = offset + Σ design @ x
    over `terms`, and one `likelihood` that gives each row its own. The field x that the methods
    take is the effects' vectors less their prior means, placed as `layout` says.
    """

    def __init__(
        self, effects: Sequence[Effect | Term], observations: Sequence[Observations]
    ) -> None:
        reuse_freed_memory()
        self.stack = stack = Stack(effects, observations)
        self.terms, self.likelihood = stack.terms, stack.likelihood
        self.response, self.given_offset, count = stack.response, stack.offset, stack.count
        self.parameters = Parameters(self.terms, self.likelihood, [c.scale for c in stack.copies])
        placed = [*self.terms, *(each.term for each in stack.copies)]
        self.layout = Layout(placed)
        #: The elements that are others times a scale, if any are.
        self.copies = _copies(stack, self.layout) if stack.copies else None
        self.prior_mean = np.zeros(self.layout.size)
        for term in self.terms:
            self.prior_mean[self.layout.spans[term.name]] = term.latent.mean()
        #: Every row, whether its response was observed or not.
        self.all_rows = self.layout.join({term.name: term.design for term in placed}, count)
        #: The likelihood of predictors that include all of the prior mean. `likelihood` itself adds
        #: the part of that mean which moves with its parameters, so `offset` need not move.
        self.family = self.likelihood
        self._mean_slopes = np.zeros((0, 0))
        if any(term.latent.mean_slopes() for term in self.terms):
            self._absorb_mean_slopes()
        self.design, self.y = self.all_rows, self.response
        moves = self.prior_mean.any()
        self.offset = self.all_rows.times(self.prior_mean) if moves else np.zeros(count)
        self.offset += self.given_offset
        if stack.lines:
            matrix, self.y = stack.lines
            self.design, self.offset = self.all_rows.combined(matrix), matrix @ self.offset
        elif stack.starts[-1] < count:
            self.design, self.y = self.all_rows.take(self.observed), self.y[..., self.observed]
            self.offset = self.offset[self.observed]
        #: The lines of the data. Those of any t priors follow them in `design`, `y` and `offset`.
        self.data_lines = slice(self.design.count)
        #: The `y` of those lines, as `family` reads it.
        self.data = self.y
        self.heavy_tails = HeavyTails.of(self.terms, self.layout)
        if tails := self.heavy_tails:
            self.likelihood = Stacked({"data": self.likelihood, "priors": KnownT()})
            self.design, self.y = self.design.above(tails.design), stacked_data([self.y, tails.y])
            self.offset = np.append(self.offset, np.zeros(tails.design.count))
        self.precision = PriorPrecision(self.terms, self.layout, len(stack.copies))
        #: Which of the observed rows this density covers; see `each_block`.
        self.rows = slice(None)

    def _absorb_mean_slopes(self) -> None:
        names = list(self.parameters.index)
        self.likelihood = self.stack.with_mean_slopes()
        self._mean_slopes = np.zeros((len(names), self.layout.size))
        for term in self.terms:
            for name, slope in term.latent.mean_slopes().items():
                self._mean_slopes[names.index(name), self.layout.spans[term.name]] = slope

    def moved(self, theta: Floats, x: Floats) -> Floats:
        """A batch of fields, plus the part of the prior mean that `prior_mean` lacks at each θ."""
        if not self._mean_slopes.size:
            return x
        points = theta.reshape(math.prod(theta.shape[:-1]), theta.shape[-1])
        values = np.transpose(self.parameters.values(points))
        return x + (values @ self._mean_slopes).reshape(x.shape)

    def with_mean(self, theta: Floats, x: Floats) -> Floats:
        """A batch of fields with their prior means, as users see them."""
        return self.moved(theta, x) + self.prior_mean

    @classmethod
    def of_terms(
        cls, y: ArrayLike, terms: Sequence[Term], likelihood: Likelihood, offset: ArrayLike = 0.0
    ) -> "JointDensity":
        """One block with one predictor."""
        predictor = Predictor([Loading(term.name, term.design) for term in terms], offset)
        return cls(terms, [Observations("y", likelihood, y, {likelihood.predictors[0]: predictor})])

    def with_terms(self, terms: Sequence[Term]) -> "JointDensity":
        """The same rows and likelihoods under other terms."""
        return JointDensity(terms, self.stack.under(terms))

    def without_rows(self) -> "JointDensity":
        """The same field with one empty row, or the lines of its t priors, to factor the prior."""
        bare = self.with_terms([replace(term, report=None) for term in self.terms])
        bare.all_rows = bare.design = self.layout.join({}, 1)
        if bare.heavy_tails:
            bare.design = bare.heavy_tails.design
        bare.y, bare.offset = self.y[..., -bare.design.count :], self.offset[-bare.design.count :]
        return bare

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        state.pop("_runs", None)  # views, which would be stored as copies
        return state

    @cached_property
    def observed(self) -> Ints:
        return self.stack.observed

    @cached_property
    def coupled(self) -> bool:
        """Whether some rows have several predictors, whose lines must stay together."""
        return bool(self.stack.coupled)

    @cached_property
    def units(self) -> Ints:
        """For each line, the first line of the same row."""
        return np.append(self.stack.units, np.arange(self.data_lines.stop, self.design.count))

    def runs(self, most: int) -> Iterator[tuple[Ints, Coupled | None]]:
        """The lines of the data, about `most` at a time, or all those of one coupled block."""
        starts, done = self.stack.starts.tolist(), 0
        blocks = [(starts[k], starts[k + 1], each) for k, each in self.stack.coupled.items()]
        for start, stop, coupled in (*blocks, (starts[-1], 0, None)):
            if start > done:
                parts = np.array_split(np.arange(done, start), -(-(start - done) // most))
                yield from ((part, None) for part in parts)
            if coupled:
                yield np.arange(start, done := stop), coupled

    @property
    def independent_rows(self) -> bool:
        return not any(block.likelihood.defines("lines") for block in self.stack.blocks)

    def check_independent_rows(self, purpose: str) -> None:
        """Refuse work that needs a density for each row."""
        if not self.independent_rows:
            raise ModelError(
                f"{purpose} needs rows that are independent, and this model has correlated "
                "residuals. Compare it with other models by its evidence."
            )

    @cached_property
    def repeats(self) -> Floats:
        """How many observations a line of data stands for. A weight below 1 counts as one."""
        frequencies = self.family.frequencies(self.data)
        return np.ones(self.data.shape[-1]) if frequencies is None else np.maximum(frequencies, 1)

    @cached_property
    def exact(self) -> bool:
        """Whether the field is Gaussian given θ."""
        return self.likelihood.gaussian_site(self.y[..., :1]) is not None

    @cached_property
    def equal_noise(self) -> bool:
        """Whether, besides, all rows have one precision."""
        site = self.likelihood.gaussian_site(self.y[..., :1])
        return site is not None and site.weights is None

    @cached_property
    def constraints(self) -> Constraints:
        return constraints_of(self.terms, self.layout)

    @property
    def dimension(self) -> int:
        """How many free directions the latent field has."""
        return sum(term.latent.size for term in self.terms) - self.constraints.count

    def placed(self, x: Floats, coefficients: Floats) -> Floats:
        """x with any copies set from their sources, as a change in θ requires."""
        return self.copies.placed(x, coefficients) if self.copies else x

    def folded(self, score: Floats, coefficients: Floats) -> Floats:
        """A derivative in x, with the part of any copies passed to their sources."""
        return self.copies.folded(score, coefficients) if self.copies else score

    def elements(self, term: Term) -> Design:
        """The elements of a term that users see, as combinations of the field."""
        if term.report is not None:
            return self.layout.join({term.name: term.report}, term.report.shape[0])
        span, layout, size = self.layout.spans[term.name], self.layout, term.latent.size
        if layout.is_dense(term.name):
            return layout.join({term.name: np.eye(size)}, size)
        return layout.unit_rows(span)

    @cached_property
    def pattern(self) -> Pattern:
        layout, prior = self.layout, self.precision
        _ = self.constraints  # refuses too wide a border before anything is allocated
        reports = [self.elements(term) for term in self.terms if term.report is not None]
        rows = prior.rows
        below = (prior.columns < rows) & (rows < layout.inner)
        designs = [self.all_rows, *reports] + [self.design] * bool(
            self.stack.lines or self.heavy_tails
        )
        entries = [design.needed_entries() for design in designs]
        entries.append((rows[below], prior.columns[below]))
        rows, columns = map(np.concatenate, zip(*entries, strict=True))
        free = self.copies.span.start if self.copies else layout.inner
        spans = [(s.start, s.stop) for s in layout.spans.values() if s.start < free]
        if self.copies:
            return CopiedPattern(self.copies, layout.size - layout.inner, rows, columns, spans)
        return Pattern(layout.inner, layout.size - layout.inner, rows, columns, spans)

    @cached_property
    def products(self) -> Products:
        return Products(self.design, self.pattern)

    @cached_property
    def _runs(self) -> list[tuple[slice, Products]]:
        """Of equal lengths, and even in number, so that two cores finish together."""
        cells = self.design.cells  # each block may have to go through all of them
        rows = max(block_rows(self.pattern), 8 * cells.design.count if cells else 0)
        pairs = math.ceil(self.design.count / (3 * rows))
        blocks = self.design.blocks(math.ceil(self.design.count / (2 * pairs)))
        return [(rows, Products(design, self.pattern)) for rows, design in blocks]

    @property
    def tall(self) -> bool:
        """Whether the rows are many enough to make several blocks. A block is not cut again."""
        whole = self.rows.start is None and not self.coupled
        return whole and self.design.count > block_rows(self.pattern)

    def each_block(self, function: Callable[["JointDensity"], _Result]) -> list[_Result]:
        """Apply a function to the same field under one run of the rows at a time.

        That keeps temporaries small, and shares the runs among the cores. In a block, only `rows`,
        `design`, `products`, `y` and `offset` are cut down to the run.
        """
        if not self.tall:
            return [function(self)]
        blocks = [copy.copy(self) for _ in self._runs]
        for block, (rows, products) in zip(blocks, self._runs, strict=True):
            block.rows, block.design, block.products = rows, products.design, products
            block.y, block.offset = self.y[..., rows], self.offset[rows]
        return in_threads(function, blocks)

    def sum_blocks(self, function: Callable[["JointDensity"], Floats]) -> Floats:
        return total(self.each_block(function))

    def gram(self, weights: Floats) -> Floats:
        """Aᵀ diag(weights) A on the pattern, for each row of weights."""
        return self.sum_blocks(lambda block: block.products.gram(weights[:, block.rows]))

    def variances(self, covariance: Floats, least: float = 0) -> Floats:
        """Of each observed row's predictor."""
        parts = self.each_block(lambda block: block.products.variances(covariance, least))
        return np.concatenate(parts, axis=-1) if self.tall else parts[0]

    @cached_property
    def unit_gram(self) -> Floats:
        """AᵀA on the pattern, as a batch of one."""
        return self.gram(np.broadcast_to(1.0, (1, self.design.count)))

    @cached_property
    def _prior_maps(self) -> tuple[LinearMap, LinearMap]:
        return self.precision.on_pattern(self.pattern)

    def factor(self, coefficients: Floats, gram: Floats) -> Factor:
        """The factor of Q + `gram`, where `gram` is Aᵀ W A on the pattern."""
        values = self._prior_maps[0].transposed(coefficients)
        values += gram
        return Factor(self.pattern, self.constraints, values, coefficients)

    def traces(self, covariance: Floats) -> Floats:
        """tr(Σ Sₖ) for every structure."""
        return self._prior_maps[1].times(covariance)

    def effective_size(self, coefficients: Floats, covariance: Floats) -> Floats:
        """How many of the field's directions the data decide, and not the prior."""
        return self.dimension - np.vecdot(coefficients, self.traces(covariance))

    def floored(self, precision: Floats, floor: Floats) -> Floats:
        """The rows' precisions, made safe at each point whose `floor` is 0 and not −∞."""
        if floor.all():
            return precision
        return np.where(floor == 0, self.likelihood.safe_precision(self.y, precision), precision)

    def predictor(self, x: Floats, further: Floats | None = None) -> Floats:
        """η on the observed rows. `further` is a `Setting`'s offset."""
        eta = self.design.times(x)
        eta += self.offset
        if further is not None:
            eta += further[:, self.rows]
        return eta

    @cached_property
    def _fixed_constant(self) -> Floats:
        return self.sum_blocks(lambda block: self.likelihood.log_constant(block.y).sum())

    def likelihood_constant(self, family: tuple[Floats, ...]) -> Floats:
        """The part of the log likelihood that the field does not enter."""
        if not family:
            return self._fixed_constant
        return self.sum_blocks(lambda b: self.likelihood.log_constant(b.y, *family).sum(-1))

    def log_prior(self, setting: Setting, x: Floats, forms: Floats | None = None) -> Floats:
        """log p(x, θ). The `forms` xᵀ Sₖ x may be known."""
        forms = self.precision.forms(x, x) if forms is None else forms
        return setting.log_constant - 0.5 * np.vecdot(setting.coefficients, forms)

    def log_density(self, theta: Floats, x: Floats) -> Floats:
        """log p(y, x, θ) for a batch of points."""
        setting = self.parameters.at(theta)
        x = self.placed(x, setting.coefficients)
        kernel = self.likelihood.log_kernel(self.y, self.predictor(x), *setting.family).sum(-1)
        return self.log_prior(setting, x) + kernel + self.likelihood_constant(setting.family)


def _copies(stack: Stack, layout: Layout) -> Copies:
    sources = [np.r_[layout.spans[each.source]] for each in stack.copies]
    scales = np.repeat(np.arange(len(sources)), list(map(len, sources)))
    return Copies(layout.inner - len(scales), np.concatenate(sources), scales)
