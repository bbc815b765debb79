"""Rules, marginals and mixtures, on densities whose answers are known."""

import numpy as np
import pytest
from scipy import special, stats

import nestlap as nl
from nestlap.inla.posterior import hyperparameter_marginal
from nestlap.quadrature import Marginal
from nestlap.quadrature.adaptive import effective_size
from nestlap.quadrature.check import Check, pareto_k
from nestlap.quadrature.coordinates import Coordinates
from nestlap.quadrature.copula import Copula
from nestlap.quadrature.infill import Infill
from nestlap.quadrature.lattice import Lattices
from nestlap.quadrature.mixture import SkewMixture, TableMixture
from nestlap.quadrature.peaks import Peak, climb, distinct
from nestlap.quadrature.process import Frame, Process
from nestlap.quadrature.rule import Rule
from nestlap.quadrature.sobol import Sample
from nestlap.quadrature.thinning import Chart, spread_points, weights_for


class LogGammas:
    """Sheared logs of independent gamma variables: normalised, skewed and correlated."""

    def __init__(self, shapes):
        self.shapes = np.array(shapes, float)
        self.shear = np.eye(len(shapes)) + 0.5 * np.eye(len(shapes), k=1)
        self.mean = special.digamma(self.shapes) @ np.linalg.inv(self.shear)

    def __call__(self, theta):
        return self.objective(theta)[0]

    def objective(self, theta):
        t = theta @ self.shear
        value = (self.shapes * t - np.exp(t) - special.gammaln(self.shapes)).sum(-1)
        return value, (self.shapes - np.exp(t)) @ self.shear.T

    def peaks(self, cheap=True):
        return climb(self.objective, np.zeros((1, len(self.shapes))), cheap)


TAILS = [0.025, 0.5, 0.975]


def check_of(d):
    return Check(np.transpose, range(d), np.ones(d, bool))


def uninflated(density):
    return lambda theta: (density(theta), np.zeros(len(theta)))


def lattice(density, peaks, coordinates=None):
    d = len(peaks[0].point)
    coordinates = coordinates or Coordinates.plain(d)
    lattices = Lattices(peaks, coordinates, np.zeros(d))
    return lattices.rule(uninflated(density), peaks, 50_000, check_of(d))


@pytest.mark.parametrize("cheap", [True, False])
def test_climb_finds_the_mode(cheap):
    density = LogGammas([300, 2, 40])
    (peak,) = density.peaks(cheap)
    mode = np.log(density.shapes) @ np.linalg.inv(density.shear)
    assert peak.converged
    assert peak.distance(mode) < (1e-6 if cheap else 1)


@pytest.mark.parametrize("shapes", [[1], [0.7, 30], [1, 5, 200]])
def test_lattice(shapes):
    density = LogGammas(shapes)
    rule, errors = lattice(density, density.peaks())
    assert abs(rule.log_mass) < min(3 * errors.log_mass, 1e-3)
    np.testing.assert_allclose(rule.weights @ rule.points, density.mean, atol=5e-3)
    marginal, exact = rule.axis_marginal(0, np.exp), stats.gamma(shapes[0])
    np.testing.assert_allclose(
        marginal.ppf([0.025, 0.5, 0.975]), exact.ppf([0.025, 0.5, 0.975]), 3e-3
    )
    assert marginal.std() == pytest.approx(exact.std(), rel=2e-3)


def test_spare_points_save_a_lattice_rounds_and_leave_its_figures():
    density, sizes, rules = LogGammas([8, 30]), {0: [], 1000: []}, []
    for spare, own in sizes.items():

        def counted(theta, own=own):
            own.append(len(theta))
            return density(theta)

        lattices = Lattices(density.peaks(), Coordinates.plain(2), np.zeros(2), spare)
        rules.append(lattices.rule(uninflated(counted), density.peaks(), 50_000, check_of(2))[0])
    assert len(sizes[1000]) == 1 < len(sizes[0])
    assert rules[1].log_mass == pytest.approx(rules[0].log_mass, abs=1e-4)
    np.testing.assert_allclose(rules[1].covariance, rules[0].covariance, 2e-3)


def test_lattice_covers_separate_modes():
    centres, masses = np.array([[0.0, 0.0], [-7.0, 1.0]]), np.array([0.9, 0.1])

    def objective(theta):
        apart = (theta[:, None] - centres) / 0.3
        parts = masses * np.exp(-np.vecdot(apart, apart) / 2) / (2 * np.pi * 0.09) + 1e-300
        return np.log(parts.sum(-1)), -(parts[..., None] * apart).sum(1) / 0.3 / parts.sum(-1)[
            :, None
        ]

    peaks = distinct(climb(objective, np.array([[0.5, 0.5], [-6, 0], [-0.5, 0]]), True), 15)
    rule, _ = lattice(lambda theta: objective(theta)[0], peaks)
    assert abs(rule.log_mass) < 1e-3
    np.testing.assert_allclose(rule.shares(peaks), masses, atol=1e-3)


@pytest.mark.parametrize("shapes", [[1, 2, 30, 4], [1, 1, 2, 2, 3, 3, 5, 5, 9, 9, 50, 50]])
def test_sobol_rule_and_its_thinning(shapes):
    density = LogGammas(shapes)
    check = check_of(len(shapes))
    sample = Sample(density.peaks(), 2048)
    rule, errors = sample.rule(uninflated(density), 16_384, 16_384, check, lambda *_: False)
    assert abs(rule.log_mass) < min(3 * errors.log_mass, 0.02)
    sd = np.sqrt(rule.weights @ (rule.points - density.mean) ** 2)
    assert np.abs((rule.weights @ rule.points - density.mean) / sd).max() < 0.02
    marginal = Marginal.from_samples(rule.points[:, 0], rule.weights).transform(np.exp)
    np.testing.assert_allclose(
        marginal.ppf([0.025, 0.5, 0.975]), stats.expon.ppf([0.025, 0.5, 0.975]), 0.06
    )
    points = rule.points[spread_points(rule, 20 + 12 * len(shapes))]
    weights = weights_for(points, rule, np.zeros(len(shapes)))
    assert np.abs((weights @ points - density.mean) / sd).max() < 0.05
    np.testing.assert_allclose(np.sqrt(weights @ (points - density.mean) ** 2), sd, rtol=0.06)


def importance_weights(proposal, density):
    points = proposal.draw(8192, 1)
    return np.exp(density(points) - proposal.log_density(points))


def test_slices_give_a_proposal_the_skew_of_many_axes():
    density = LogGammas([1, 2] * 8)
    density.shear = np.eye(16)
    (peak,) = density.peaks()
    weights = importance_weights(Copula.sliced(peak, uninflated(density)), density)
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert effective_size(weights) > 0.5 * len(weights)
    assert effective_size(importance_weights(Copula.around(peak, 1.2), density)) < 0.1 * 8192


@pytest.mark.parametrize("wide", [False, True])
def test_a_copula_draws_from_its_own_density(wide):
    normal = stats.multivariate_normal([0, 0, 0], 0.3 + 0.7 * np.eye(3))
    bent = np.sinh(np.linspace(-1.8, 1.8, 8))[:, None] + [0, 0.2, -0.1]
    weights = importance_weights(Copula(bent, normal.cov, wide=wide), normal.logpdf)
    assert weights.mean() == pytest.approx(1, abs=0.005)


def test_a_fitted_copula_follows_funnels():
    def funnels(theta):
        necks, rest = np.split(theta, 2, axis=1)
        return (stats.norm.logpdf(necks) + stats.norm.logpdf(rest, 0, np.exp(necks / 3))).sum(-1)

    necks, rest = np.random.default_rng(0).normal(size=(2, 8000, 5))
    points = np.hstack([necks, rest * np.exp(necks / 3)])
    weights = importance_weights(Copula.fitted(points, np.full(8000, 1 / 8000)), funnels)
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert effective_size(weights) > 0.6 * len(weights)


def test_the_nearest_points_are_those_of_all_the_distances():
    points = np.random.default_rng(0).gamma(2, size=(3000, 4))
    chart = Chart(Rule(points, np.zeros(3000)))
    distances = np.linalg.norm(chart.own[:, None] - chart(points[:50]), axis=-1)
    np.testing.assert_array_equal(chart.nearest(points[:50]), distances.argmin(axis=1))


def test_points_chosen_from_a_sobol_sample_lie_on_both_sides_of_every_axis():
    points = Copula.around(Peak(np.zeros(4), 0, np.eye(4)), 1).draw(8192, 1)
    chosen = points[spread_points(Rule(points, np.zeros(8192)), 100)]
    np.testing.assert_allclose((chosen > 0).mean(axis=0), 0.5, atol=0.15)


def test_a_sample_follows_a_thin_curved_ridge():
    def banana(theta):
        a, b = theta.T
        return stats.norm.logpdf(a) + stats.norm.logpdf(b, a**2, 0.15)

    peak = Peak(np.zeros(2), banana(np.zeros((1, 2)))[0], np.diag([1, 44.0]))
    rule, errors = Sample([peak], 512).rule(
        uninflated(banana), 4096, 65_536, check_of(2), lambda errors, _: errors.worst < 0.03
    )
    assert errors.worst < 0.03
    assert abs(rule.log_mass) < 0.02
    found = Marginal.from_samples(rule.points[:, 0], rule.weights).ppf(TAILS)
    np.testing.assert_allclose(found, stats.norm.ppf(TAILS), atol=0.06)


def test_kept_points_do_not_collapse_onto_a_moment_that_they_cannot_have():
    grid = np.linspace(-5, 5, 201)[:, None]
    rule = Rule(grid, -(grid[:, 0] ** 2) / 2)
    assert weights_for(np.linspace(-1, 1, 30)[:, None], rule, np.zeros(1))[1:-1].sum() > 0.1


def test_coordinates_end_at_their_bounds_and_invert():
    own = Coordinates(np.array([-np.inf, -1, -2, -np.inf]), np.array([np.inf, np.inf, 3, 0.5]))
    theta = np.random.default_rng(0).normal(0, 4, (200, 4))
    np.testing.assert_allclose(own.theta(own(theta)), theta, atol=1e-6)
    np.testing.assert_allclose(
        own.slope(theta), (own(theta + 1e-4) - own(theta - 1e-4)) / 2e-4, 1e-4
    )
    np.testing.assert_allclose(own(np.full(4, -60.0)), [-60, -1, -2, -60])


@pytest.mark.parametrize(
    ("exact", "natural", "knees"),
    [
        (stats.halfnorm(), np.exp, (-0.5, np.inf)),
        (stats.truncnorm(-1.5, 9, 1.5), np.exp, (0, np.inf)),
        (stats.truncexpon(2, 0, 0.5), special.expit, (-2.5, 2.0)),
    ],
)
def test_a_lattice_that_ends_at_a_bound(exact, natural, knees):
    def density(theta):
        slope = (natural(theta + 1e-5) - natural(theta - 1e-5)) / 2e-5
        return (exact.logpdf(natural(theta)) + np.log(slope))[:, 0]

    peak = Peak(np.zeros(1), density(np.zeros((1, 1)))[0], np.eye(1))
    rule, errors = lattice(density, [peak], Coordinates(*np.array(knees)[:, None]))
    assert abs(rule.log_mass) < min(3 * errors.log_mass, 1e-3)
    found = rule.axis_marginal(0, natural).ppf(TAILS)
    np.testing.assert_allclose(found, exact.ppf(TAILS), atol=0.005 * exact.std())


@pytest.mark.parametrize("with_gradients", [True, False])
def test_a_process_predicts_between_its_points(with_gradients):
    density = LogGammas([6, 12])
    rule, _ = lattice(density, density.peaks())
    points = rule.points[spread_points(rule, 20 if with_gradients else 50)]
    values, gradients = density.objective(points)
    frame, noise = Frame(rule.mean, rule.covariance), np.full((len(points), 3), 1e-3)
    process = Process(frame, points, values, gradients if with_gradients else None, noise)
    assert rule.weights @ np.abs(process(rule.points) - density(rule.points)) < 0.01


def test_the_check_measures_what_a_change_does_to_the_quantiles():
    grid = np.linspace(-7, 7, 2801)
    errors = check_of(1).of_change(Rule(grid[:, None], -(grid**2) / 2), 0.03 * grid + 0.01)
    np.testing.assert_allclose(errors.quantiles, 0.03, rtol=0.05)
    assert errors.log_mass == pytest.approx(0.01 + 0.03**2 / 2, rel=0.02)


def test_the_replicates_of_a_plain_sample_give_its_standard_errors():
    x, count = np.random.default_rng(0).normal(size=(40_000, 1)), 40_000
    errors = check_of(1).of_replicates(Rule(x, np.zeros(count)), np.arange(count) % 400)
    shares = np.array(TAILS)
    wanted = np.sqrt(shares * (1 - shares) / count) / stats.norm.pdf(stats.norm.ppf(shares))
    np.testing.assert_allclose(errors.quantiles[0], wanted, rtol=0.12)
    assert errors.sd == pytest.approx((2 * count) ** -0.5, rel=0.12)


@pytest.mark.parametrize("shape", [0.1, 0.5, 1.0])
def test_pareto_k(shape):
    weights = stats.genpareto(shape).rvs(40_000, random_state=1)
    tail = np.sort(weights)[-601:]
    wanted = stats.genpareto.fit(tail[1:] - tail[0], floc=0)[0]
    assert pareto_k(np.log(weights)) == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize(
    "exact", [stats.norm(), stats.halfnorm(), stats.lognorm(1), stats.t(4), stats.beta(3, 1.5)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_smoothed_sample_has_one_peak_and_the_right_quantiles(exact, seed):
    marginal = Marginal.from_samples(exact.rvs(20_000, random_state=seed))
    np.testing.assert_allclose(
        stats.norm.ppf(exact.cdf(marginal.ppf(TAILS))), stats.norm.ppf(TAILS), atol=0.06
    )
    density = marginal.pdf(np.linspace(*exact.ppf([0.02, 0.98]), 200))
    assert (np.diff(np.sign(np.diff(density))) < 0).sum() <= 1


def test_a_smoothed_sample_keeps_its_real_peaks():
    rng = np.random.default_rng(0)
    marginal = Marginal.from_samples(np.append(rng.normal(0, 1, 7000), rng.normal(8, 0.5, 3000)))
    assert marginal.cdf(5) == pytest.approx(0.7, abs=0.01)
    np.testing.assert_allclose(marginal.pdf([0, 4.5, 8]), [0.279, 0, 0.239], atol=0.02)


def test_marginal_methods():
    grid, exact = np.linspace(-6, 6, 25), stats.lognorm(0.5)
    marginal = Marginal(grid / 2, -(grid**2) / 2).transform(np.exp)
    x = np.array([0.4, 1.0, 2.5])
    np.testing.assert_allclose(marginal.pdf(x), exact.pdf(x), rtol=1e-3)
    np.testing.assert_allclose(marginal.cdf(x), exact.cdf(x), atol=1e-4)
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [exact.mean(), exact.std()], 1e-4)
    assert marginal.mode() == pytest.approx(np.exp(-0.25), rel=1e-3)
    low, high = marginal.hdi(0.9)
    assert exact.cdf(high) - exact.cdf(low) == pytest.approx(0.9, abs=1e-3)
    assert exact.pdf(low) == pytest.approx(exact.pdf(high), rel=0.02)
    assert marginal.transform(np.reciprocal).ppf(0.1) == pytest.approx(1 / exact.ppf(0.9), rel=1e-3)
    with pytest.raises(nl.ModelError, match="monotone"):
        marginal.transform(np.cos)
    with pytest.raises(nl.ModelError, match="between 0 and 1"):
        marginal.ppf(95)


def test_moments_that_do_not_exist():
    t = np.linspace(-4, 25, 100)
    marginal = Marginal(t, -t - np.exp(-t), np.exp, tail_index=1)
    assert marginal.mean() == marginal.std() == np.inf
    assert marginal.transform(np.sqrt).mean() == pytest.approx(np.sqrt(np.pi), rel=1e-3)
    assert marginal.transform(np.sqrt).std() == np.inf


def test_mixture_summaries_against_scipy():
    rng = np.random.default_rng(0)
    weights, spread = rng.dirichlet(np.ones(12)), np.geomspace(0.01, 1.5, 30)
    mean, sd = 0.5 * spread * rng.normal(size=(12, 30)), np.exp(spread * rng.normal(size=(12, 30)))
    quantiles = SkewMixture(weights, mean, sd).summary()[2:5]
    scores = stats.norm.ppf(weights @ stats.norm.cdf(quantiles[:, None], mean, sd))
    assert np.abs(scores.T - stats.norm.ppf([0.025, 0.5, 0.975])).max() < 0.015


@pytest.mark.parametrize(("shapes", "count"), [([1.5, 30], 25), ([4, 1, 3], 50), ([9, 2], 12)])
def test_a_target_that_moves_with_theta_has_the_tails_of_the_whole_rule(shapes, count):
    density, rng = LogGammas(shapes), np.random.default_rng(0)
    rule, _ = lattice(density, density.peaks())
    points = rule.points[spread_points(rule, count)]
    weights = weights_for(points, rule, np.zeros(len(shapes)))

    def means(theta):
        own = theta @ density.shear
        return np.column_stack([own, own[:, 1] - own[:, 0], np.logaddexp(0, 1 - theta[:, 0])])

    exact = means(
        np.log(rng.gamma(shapes, size=(400_000, len(shapes)))) @ np.linalg.inv(density.shear)
    )
    sd = 0.2 * exact.std(axis=0)
    wanted = np.quantile(exact + sd * rng.normal(size=exact.shape), TAILS, axis=0)
    mixture = SkewMixture(weights, means(points), np.tile(sd, (count, 1)))
    mixture = mixture.with_infill(Infill(rule, points))
    for found in (mixture.summary()[2:5], mixture.ppf(np.array(TAILS))):
        assert (np.abs(found - wanted) < 0.08 * exact.std(axis=0)).all()
    np.testing.assert_allclose(mixture.cdf(found).T - TAILS, 0, atol=1e-4)


def test_skewed_and_tabulated_components():
    exact, one = stats.gamma(6), np.ones((1, 1))
    skewed = SkewMixture(np.ones(1), 6 * one, exact.std() * one, exact.stats("s") * one)
    table = TableMixture(
        np.ones(1), 0.2 * one, 30 * one, exact.logpdf(np.linspace(0.2, 30, 60))[None, None]
    )
    wanted = [6, exact.std(), *exact.ppf([0.025, 0.5, 0.975]), 5]
    for mixture in (skewed, table):
        np.testing.assert_allclose(mixture.summary()[:, 0], wanted, atol=0.04)
        np.testing.assert_allclose(mixture.marginal().summary(), wanted, atol=0.08)


def test_a_lattice_of_one_plane_has_a_marginal_within_its_cell():
    rule = Rule(np.array([[2.0, 0], [2, 1]]), np.zeros(2), widths=np.full((2, 2), 0.1))
    assert rule.axis_marginal(0, np.positive).ppf([0, 0.5, 1]) == pytest.approx(
        [1.95, 2, 2.05], abs=2e-3
    )


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_a_correlation_that_piles_up_beside_its_bound_keeps_its_quantiles(share):
    joint = nl.Model("y ~ ar1(t)", {"y": np.sin(np.arange(20.0)), "t": np.arange(20)}).joint
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20_000, 3))
    points[:, 1] += np.where(rng.random(20_000) < share, 6, 0)
    rule, values = Rule(points, np.zeros(20_000)), np.tanh(points[:, 1] / 2)
    found = hyperparameter_marginal(joint, "t.rho", values, rule, np.full(3, np.inf))
    shares = [0.025, 0.5, 0.975]
    assert found.ppf(shares) == pytest.approx(np.quantile(values, shares), abs=0.01)


@pytest.mark.parametrize("bound", [-1, 0, 1, 3])
def test_a_derived_quantity_keeps_its_quantiles_however_near_to_a_bound(bound):
    joint = nl.Model("y ~ 1", {"y": np.sin(np.arange(20.0))}).joint
    points = np.random.default_rng(0).normal(size=(8000, 1))
    rule, gaps = Rule(points, np.zeros(8000)), np.exp(3.5 * points[:, 0] - 15)
    found = hyperparameter_marginal(joint, "derived", bound - gaps, rule, np.full(1, np.inf))
    shares = np.array([0.025, 0.5, 0.975])
    assert bound - found.ppf(shares) == pytest.approx(np.quantile(gaps, 1 - shares), rel=0.1)
