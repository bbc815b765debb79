"""Every threshold that steers a fit, with its reason, and the budgets that follow from them.

Seconds are those of the cost model in `costs.py`, so the same call always gives the same numbers.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nestlap.arrays import Floats, Ints
from nestlap.inla.costs import Costs, condensing_seconds
from nestlap.quadrature.check import Errors
from nestlap.quadrature.peaks import Peak

# Accuracy. Quantiles are in sds of their own side of the posterior.

#: A fit is promised within these. A check that finds more raises a doubt.
PROMISED_QUANTILE, PROMISED_EVIDENCE, PROMISED_EVIDENCE_A_ROW = 0.1, 0.05, 0.0005
#: So are a mean, which a shift of the whole posterior moves as far as the quantiles, and an sd.
PROMISED_MEAN = PROMISED_SD = 0.05
#: A fit refines until its check finds less than this share of the promise. The rest is left for
#: the field's approximation, and for the luck of the check itself.
AIM = 0.3
#: A rule that misses the promise so many times over is out by a whole sd in a quantile.
FAR_OUT = 10
#: Each of its first rounds makes the rule of a narrow posterior at least this many times better.
NARROW_GAIN = 2.5
#: In more dimensions, weights on points two sds along each axis cannot give θ its variance.
MOST_HALVED = 4
#: Nor can they give it its mean and variance from more than this many sds away.
MOST_OFF_CENTRE = 1.1
#: Points that failed may hold this much of the mass: under half of what lies past a 95% limit.
MOST_FAILED_MASS = 0.01
#: Failed points teach a rule nothing, so it stops once two rounds have had this share of them.
HOPELESS_SHARE = 0.7
#: Past this, importance weights have no usable mean (Vehtari and others, 2024).
MOST_PARETO_K = 0.7

# The modes of the hyperparameters.

#: Modes this many log units below the best hold under a millionth of the mass, and are dropped.
DEPTH = 15.0
#: A mode that is this many log units lighter than the heaviest moves no reported quantile.
MINOR_MODE = 7.0
#: A log density bends on a scale of about 1 in θ, so one with smaller sds is nearly quadratic.
NARROW = 0.25
#: A posterior that the search took for narrow is not, if a rule gives it larger sds than this.
NOT_NARROW = 0.3
#: With smaller sds than this, a design's first points settle what is not quadratic.
QUADRATIC = 0.15
#: This far in θ from the data's scale, a parameter is 3,000 times too large or small.
RUNAWAY = 8.0
#: Two such steps in θ outlast any bump in a tail, and stop short of rounding.
PROBE = 3.0
#: A ridge that is less deep after one such step holds enough to move the sd of a coefficient.
PLATEAU = 10.0
#: A ridge whose end lies this far above the straight way to it has bent by nine of its widths.
THIN_RIDGE = 40.0
#: Steps in the log of the noise along such a ridge. It bends most at first, and then straightens.
ARM_STEPS = 0.25, 0.3, 0.5, 1.0
#: A term with so many effective parameters for each row leaves no wave of note in the noise.
ROUGH_SHARE = 0.15
#: A smooth term is tried at these shares of the way to a rough one: if points are dear, or cheap.
ROUGHER_SHARES = (0.75,), (0.5, 0.75, 1.0)
#: In its log sd, a shorter way than the first leaves no room for a mode, and one needs the second.
ROUGHER_STEPS = 0.5, 2.0
#: From so many hyperparameters, a rule has a thousand points, and one more climb adds about 4%.
MANY_POINTS_FROM = 3
#: By chance, a rougher term seldom gains this much in the log likelihood less its parameters.
ROUGHER_GAIN = 2.0

# The field's method.

#: The expansion's relative error is about the non-Gaussianity, so it is trusted up to this.
MOST_NON_GAUSSIANITY = 0.1
#: A bound on it, up to which the expansion needs no clusters of rows: at the mode, and anywhere.
MOST_BOUND = 0.08, 0.3
#: The modelled cost of EP allows rows this many times the nodes of a nearly Gaussian one.
USUAL_NODES = 3.0
#: Expectation propagation has failed at a point where a sweep still moves a row by so many sds.
MOST_RESIDUAL = 0.05
#: The field's check takes at least the first number of draws, as a rule the second, and the third
#: before it may fail.
FIELD_DRAWS = 32, 256, 1024
#: After EP it takes more, up to this many rows' predictors: as long as a few points take.
FIELD_CHECK_ROWS = 1_000_000
#: A small model may take so many times more, while the check's own error is past the promise.
UNSURE_FIELD = 4
#: An expansion whose next terms are small is checked only within this share of the fit's time.
CHECK_SHARE = 0.05
#: Pairs of draws that test the layers of clusters at the mode, and that mend them at every point:
#: the fewest and most of each, and numbers that take about one point of the expansion, and of EP.
PAIRS, PAIR_NUMBERS = ((4, 32), (8, 256)), (100_000, 1_000_000)
#: Pairs of draws that show which marginals are at risk, fewest and most, within so many numbers.
SCREEN_PAIRS, SCREEN_NUMBERS = (12, 48), 60_000
#: So many of each term are looked at. Their short profiles may read so many lines in all.
SUSPECTS, SHORT_PROFILES = 16, 1200
#: So many are then made in full. The rows that they leave out move them by about so many sds.
MOST_PROFILES, PROFILE_ERROR = 3, 0.02
#: A relative variance of this size moves a 95% limit by 0.1 sd.
LEAST_RISK = 0.1
#: So may a skewness of 0.7 where three moments give the shape, and one of 1.4 in a table.
SKEW_RISKS = 0.2, 0.05
#: A profile's fewest and most draws, within so many predictors. More rows leave no usable weights.
PROFILE_DRAWS, PROFILE_NUMBERS, MOST_PROFILE_ROWS = (128, 1024), 200_000, 200
#: A sampled miss counts past this many standard errors, which chance gives once in a hundred.
CHANCE = 2.5
#: Starts for other modes of the field, of each kind: where points are dear, and cheap.
OTHER_STARTS = 2, 6
#: A row is an outlier past so many median residuals, which is 2.7 sds of normal noise.
OUTLIER = 4.0
#: Outliers that a fit follows inflate its noise, so other modes are sought this far below in θ.
SMALLER_NOISE = 1.0
#: Modes are apart past so many sds. A rule, or a profile, reaches those that are nearer.
APART = 4.0
#: Laplace's share of a mode is rough, so a marginal's may differ by this much in normal scores.
MODE_SCORES = 0.5
#: A correction that is smaller than this moves θ by under an sd, which a sampler can tune away.
MOST_GUIDE_TERM = 4.0

# Importance sampling of small, hard fields.

#: Elements and hyperparameters together. Past this, too few draws of a proposal keep any weight.
MOST_SAMPLED = 40
#: Distinct rows, which every point reads, and all rows, which every particle's scores read.
MOST_SAMPLED_ROWS = 1000, 20_000
#: Of a t prior; see `prior_influence`. From the first it takes EP, from the second sampling.
MOST_PRIOR_INFLUENCE = 0.1, 0.5
#: Distinct rows for each element, and besides. With fewer, θ is so uncertain that a family which
#: can give rows up may have further modes away from the one θ at which they are looked for.
PLENTY_OF_ROWS = 6, 60
#: Points, and points times distinct rows: each takes a few seconds.
SAMPLING_BUDGET = 700_000, 250_000_000
#: And points times their squared length, which is the proposal's own work.
SAMPLING_SQUARES = 5e8
#: The largest of a hundred standard errors, each from eight replicates, overstates by this much.
WORST_OF_MANY = 1.6
#: A sample that is worth fewer draws than this has no 95% limits.
LEAST_EFFECTIVE = 40
#: So many leave a 95% limit of any combination a standard error of about 0.025 sd.
PARTICLES = 12_000
#: Of a combination of coefficients. Past it, expectation propagation often misses a 95% limit.
MOST_SQUARED_SKEW = 0.4
#: The likelihood's convexity near the mode, as a share of the precision, that may split it.
MOST_CONVEXITY = 0.25

# The rule over the hyperparameters.

#: A lattice or Sobol rule on the true density is used at once if it takes less than this. A wide
#: design would be little quicker, and can miss a thin ridge. The first is for a narrow posterior,
#: and for a single mode in one or two dimensions, which a design soon covers.
QUICK_SECONDS = 0.25, 1.0
#: A narrow posterior keeps the fewest points once one takes this long: in a design, and otherwise.
FEWEST_FROM_SECONDS = 2e-4, 0.01
#: The most that such a rule may take where a design does not pass its check.
BEARABLE_SECONDS = 18.0
#: The most that Sobol points, or a design's, may take merely to lower an error.
REFINING_SECONDS = 6.0
#: The usual size of a lattice in one, two and three dimensions, and the most that it and its
#: refinements may have. Past that, Sobol points follow a ridge for less.
LATTICE_POINTS, MOST_LATTICE_POINTS = (18, 150, 1000), 24_000
#: One in so many points of a round is solved first, as a start for the others: fewest and most.
POINTS_A_START, STARTS = 32, (8, 64)
#: What the interpreter takes over the few rounds in which a lattice grows.
ROUNDS_SECONDS = 2.5e-3
#: Fewer Sobol points leave too few past a 95% limit, and more would slow all that reads the rule.
LEAST_SOBOL_POINTS, MOST_SOBOL_POINTS = 4096, 65_536
#: Values and derivatives in one surrogate, whose fit grows as their cube.
MOST_EQUATIONS = 1600
#: A rule is reweighted by a change that moves its quantiles less than this, and else made anew.
MOST_REWEIGHTING = 0.3
#: So it is if a weight that matters rises by this much in the log: it came from the rule's edge.
MOST_RISE = 2.5
#: A design has a point past the first of these quantiles of a scale, and else adds the second.
FAR_END = 0.998, 0.9995
#: How well a log density and its slope for one sd are known, after an inexact Newton search, and
#: a correction, whose quadratures change their nodes from point to point.
VALUE_NOISE, SLOPE_NOISE, CORRECTION_NOISE = 1e-3, 5e-3, 3e-3
#: A correction that varies by more than this cancels cliffs in Laplace's density, and cannot be
#: interpolated as well as their sum can.
MOST_CORRECTION_RANGE = 15.0
#: A correction is nearly a parabola for this far in θ, so it is continued so far past its points.
CORRECTION_REACH = 0.3
#: This far in θ past the knee of a coordinate, a parameter is within 2% of the way to its bound.
PAST_KNEE = 4.0
#: A coefficient's variance counts up to this many times that at the mode, so that its mean exists.
MOST_INFLATION = 1e5
#: The moments of θ settle that mean, unless this share of it comes from such a rise in the log.
INFLATED_SHARE, PLAIN_INFLATION = 0.01, 2.0
#: The field is kept at points past these shares of that mean. With a gap, no weights match it.
INFLATED_ENDS = 0.1, 0.35, 0.8, 0.98
#: Numbers that a fit may keep of the latent field, over all its points.
MOST_STORED = 30_000_000

# Fields that the rows see at few sites.

#: Past this, the table of their precision takes over 150 MB.
MOST_CONDENSED_SITES = 300
#: Few sites leave θ wide. A design then takes about so many points, by the dimension.
WIDE_DESIGN_POINTS = 1, 12, 20, 150


def condenses(costs: Costs, d: int, elements: int, sites: int) -> bool:
    """Whether a fit is quicker with a field of so many elements condensed onto its sites."""
    full = 3 * LEAST_SOBOL_POINTS if d > len(LATTICE_POINTS) else (1, *LATTICE_POINTS)[d]
    design = WIDE_DESIGN_POINTS[min(d, 3)]
    points = min(full, max(QUICK_SECONDS[d > 2] / costs.laplace, design))
    table, factor = condensing_seconds(elements, sites)
    saved = points * (1 if costs.exact else 3) * (costs.factor - factor)
    lifting = min(design, WIDE_DESIGN_POINTS[-1] / 2) * costs.factor
    return sites <= MOST_CONDENSED_SITES and saved > table + lifting


def promised_evidence(rows: int) -> float:
    return PROMISED_EVIDENCE + PROMISED_EVIDENCE_A_ROW * rows


def shallow(d: int) -> float:
    """Points this far below the highest show where the posterior is: past them lies under 1%."""
    return max(6.0, 4.2 + 0.75 * d)


def expansion_holds(non_gaussianity: float, moved: float) -> bool:
    """The non-Gaussianity is also the relative error of how many sds the correction moves θ."""
    return non_gaussianity * max(moved, 1) <= MOST_NON_GAUSSIANITY


def shortfall(errors: Errors) -> float:
    """The worst error as a multiple of the aim; an sd has half the room of a quantile."""
    worst = max(errors.worst, 2 * errors.sd) / PROMISED_QUANTILE
    return max(worst, errors.log_mass / PROMISED_EVIDENCE) / AIM


def good_enough(errors: Errors) -> bool:
    return shortfall(errors) <= 1


def is_near(errors: Errors) -> bool:
    return errors.worst < MOST_REWEIGHTING and errors.log_mass < 1


class Plan:
    """How many points each step may take, given what one costs and where the modes are."""

    def __init__(
        self,
        costs: Costs,
        peaks: Sequence[Peak],
        axes_are_reported: bool,
        has_plateau: Callable[[], bool],
    ) -> None:
        self._costs, self._d = costs, (d := len(peaks[0].point))
        self._effort = self._field_slack = 1.0
        self.on_lattice = axes_are_reported and 0 < d <= len(LATTICE_POINTS)
        modes = sum(peak.log_mass > peaks[0].log_mass - MINOR_MODE for peak in peaks)
        self.narrow = modes == 1 and peaks[0].sd.max(initial=0) < NARROW
        points = LATTICE_POINTS[d - 1] * modes if self.on_lattice else 3 * LEAST_SOBOL_POINTS
        # A narrow posterior is left to a design however quick its outlines could be made.
        self._outline = costs.laplace if self.narrow else costs.outline(points)
        self._full_seconds = points * self._outline
        self._bearable = self._full_seconds < BEARABLE_SECONDS / 2
        # A wide design's own work grows with the dimension.
        plain = self.narrow or (d < 3 and modes == 1)
        limit = QUICK_SECONDS[0] if plain else QUICK_SECONDS[1] * max(1, d / 3) ** 3
        self._quick = self._full_seconds < limit
        # A surrogate has one centre and shape, and needs more equations than a quartic has terms.
        suits = modes == 1 and (self.narrow or 3 * math.comb(d + 4, 4) < MOST_EQUATIONS)
        if suits and not self._quick and self._full_seconds < REFINING_SECONDS:
            suits = not has_plateau()
        self._suits = d > 0 and (suits or not self._bearable)

    def leaves_design(self, points: int, errors: Errors, near_laplace: bool) -> bool:
        """Whether a design's errors are worth a rule of so many points on the true density."""
        # Refinement discards some rules, and what a design misses may take many more points.
        usual = 2 * LATTICE_POINTS[self._d - 1] if self.on_lattice else LEAST_SOBOL_POINTS
        seconds = 2 * min(max(2 * points, usual), LEAST_SOBOL_POINTS) * self._outline
        doubtful = errors.worst > PROMISED_QUANTILE or errors.log_mass > PROMISED_EVIDENCE
        allowed = BEARABLE_SECONDS if doubtful else REFINING_SECONDS * near_laplace
        return not good_enough(errors) and seconds < allowed

    def by_design(self, near_laplace: bool = True) -> bool:
        """Whether to begin with a design, the one rule that can do without Laplace's density."""
        return self._suits and not (self._quick and near_laplace)

    @property
    def halves_design(self) -> bool:
        """Whether one side of each axis may check what the other predicts, with no more points."""
        return self.narrow and 0 < self._d <= MOST_HALVED

    def gains(self, rounds: int) -> bool:
        """Whether a round of this number makes the rule `NARROW_GAIN` times better."""
        return self.narrow and rounds <= 2 + (self._suits and self.halves_design)

    def passes(self, before: Errors, left: Errors, rounds: int, points: int, method: str) -> bool:
        """Whether to stop, given the rule's errors before a round and what is known to be left.

        Once the points have taken the time that refining is worth, it is enough to avoid a doubt.
        Nor does the evidence gain from a sum that is far better than the densities in it.
        """
        before, left = (e._replace(log_mass=e.log_mass / self._field_slack) for e in (before, left))
        spent = points * self._seconds(method) > REFINING_SECONDS
        gained = self.gains(rounds) and good_enough(left)
        return shortfall(before) <= (NARROW_GAIN if spent or gained else 1)

    @property
    def spare_points(self) -> float:
        """So many points of a lattice take as long as the rounds that they may save."""
        return ROUNDS_SECONDS / self._outline

    def lattice_budget(self, by_design: bool) -> int:
        usual, seconds = LATTICE_POINTS[self._d - 1], self._outline
        least = np.clip(BEARABLE_SECONDS / 2 / seconds, 3 * usual, 12 * usual)
        affordable = max(REFINING_SECONDS / 2 / seconds, least)
        return int(MOST_LATTICE_POINTS if by_design else min(affordable, MOST_LATTICE_POINTS))

    def leaves_lattice(self, by_design: bool, whole: bool) -> bool:
        """Whether Sobol points are affordable, where a lattice is rough or not even whole."""
        allowed = REFINING_SECONDS if whole else BEARABLE_SECONDS / 2  # the lattice had the rest
        return by_design or 2 * LEAST_SOBOL_POINTS * self._outline < allowed

    def sobol_budget(self, by_design: bool) -> tuple[int, Callable[[Errors, int], bool]]:
        """The most points, and when to stop short of them. Avoiding a doubt is worth more time."""
        seconds = REFINING_SECONDS * np.array([0.25, 1])
        counts = seconds / self._outline + by_design * MOST_SOBOL_POINTS
        refining, most = np.clip(counts, 2 * LEAST_SOBOL_POINTS, MOST_SOBOL_POINTS)

        def enough(errors: Errors, used: int) -> bool:
            return shortfall(errors) <= (1 if 2 * used <= refining else 0.75 / AIM)

        return int(most), enough

    def kept_points(self, method: str, sds: Floats) -> int:
        """How many should stand for θ, which has these sds, in the marginals of the field."""
        costs, d, seconds = self._costs, self._d, self._seconds(method)
        wide = d
        if seconds > FEWEST_FROM_SECONDS[bool(self._quick)]:
            if self.narrow:
                return 3 * d + 2
            wide = max(int((sds > NARROW).sum()), 1) if self._suits else d
        count = ((11, 30, 55)[wide - 1] if wide <= 3 else 20 + 12 * wide) + 3 * (d - wide)
        if self.on_lattice and not self._suits:  # several modes or a plateau vary the field more
            count *= 3
        # Where the model is tiny, more come at little extra cost.
        count = max(count, min(6 * count, 60_000 // costs.row_numbers, int(0.04 / seconds)))
        return min(count, max(int(1.5 / seconds), 4 * d + 3), self.most_points(method, False))

    def most_points(self, method: str, by_design: bool) -> int:
        """At which the field is worked out in full."""
        seconds = REFINING_SECONDS
        if by_design and self._bearable and method != "ep":
            seconds = min(seconds, self._full_seconds / 5)  # with gradients, half of the full rule
        equations = MOST_EQUATIONS // (self._d + 1 if by_design else 4)
        least = 10 * self._d * (self._d + 1) / self._effort
        affordable = max(seconds / self._seconds(method), least)
        most = min(affordable, equations, MOST_STORED / self._costs.stored)
        return max(int(most), 6 * self._d + 4)

    def note_widths(self, sds: Floats) -> None:
        """Of a first rule. The search's rough curvature may have made a wide posterior narrow."""
        self.narrow &= bool(sds.max() < NOT_NARROW)

    def note_points(self, levels: Ints, errors: Floats) -> None:
        """The levels of their rows' quadratures, each a doubling, and their densities' errors."""
        self._field_slack = max(float(errors.min()) / PROMISED_EVIDENCE, 1)
        self._effort = max(float(np.exp2(levels).mean()) / USUAL_NODES, 1) if levels.size else 1

    def _seconds(self, method: str) -> float:
        costs = self._costs
        return costs.lifting + (costs.refined * self._effort if method == "ep" else costs.laplace)
