"""The preset's priors against R-INLA's definitions, which are on its own internal scales."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from storage.write_fixture import CONTEXT, table

import nestlap as nl
from nestlap.posterior.prior_draws import prior_theta

DATA = table(48)


def model(formula, priors="r-inla", **options):
    return nl.Model(formula, DATA, priors=priors, context=CONTEXT, **options)


def normal(mean, precision):
    return stats.norm(mean, precision**-0.5)


def loggamma(shape, rate):
    return stats.loggamma(shape, np.log(1 / rate))


def log_precision(sd):
    return -2 * np.log(sd)


def z(rho):
    return np.log((1 + rho) / (1 - rho))


@pytest.mark.parametrize(
    ("formula", "family", "name", "internal", "theirs"),
    [
        ("y ~ ar1(t)", "gaussian", "t.rho", z, normal(0, 0.15)),
        ("y ~ iid(g, over=ar1(t))", "gaussian", "g.rho", z, normal(0, 0.15)),
        ("y ~ ar1(t)", "gaussian", "t.sd", log_precision, loggamma(1, 5e-5)),
        ("y ~ leroux(area, graph=W)", "gaussian", "area.sd", log_precision, loggamma(1, 5e-4)),
        ("y ~ leroux(area, graph=W)", "gaussian", "area.phi", special.logit, normal(0, 0.45)),
        ("amount ~ 1", "gamma", "shape", np.log, loggamma(1, 0.01)),
        ("share ~ 1", "beta", "precision", np.log, loggamma(1, 0.1)),
        ("count ~ 1", "zero_inflated_poisson", "zero_prob", special.logit, normal(-1, 0.2)),
    ],
)
def test_a_prior_is_theirs_on_their_scale(formula, family, name, internal, theirs):
    (prior,) = (
        h.prior for h in model(formula, family=family).joint.parameters.all if h.name == name
    )
    x = np.array([0.01, 0.3, 0.9])
    slope = np.abs(internal(x + 1e-7) - internal(x - 1e-7)) / 2e-7
    np.testing.assert_allclose(
        prior.log_density(x), theirs.logpdf(internal(x)) + np.log(slope), atol=1e-6
    )


def test_terms_and_families_take_their_pc_priors():
    used = model("count ~ ar(t, 5) + bym2(area, graph=W)", family="negative_binomial").priors
    assert [used[f"t.pacf[{k}]"] for k in (1, 5)] == [
        f"PCCorrelation(0.5, {p})" for p in (0.5, 0.1)
    ]
    names = "t.sd", "area.sd", "area.phi", "shape"
    expected = "PCSd(3, 0.01); PCSd(1, 0.01); PCPhi(0.5, 0.5); PCDispersion(7)"
    assert "; ".join(used[name] for name in names) == expected
    assert model("time ~ 1", family="weibull").priors["shape"] == "PCWeibull(5)"


@pytest.mark.parametrize(
    "prior",
    [
        *(nl.LogitNormal(-1, 1.5), nl.FisherNormal(0.3, 0.8)),
        *(nl.PCDispersion(7), nl.PCDegrees(15, 0.5), nl.PCWeibull(5)),
    ],
    ids=repr,
)
def test_a_density_integrates_to_its_distribution_function(prior):
    parameter = nl.Hyperparameter("x", prior, (-np.inf, np.inf))
    theta = np.linspace(-25, 30, 220_001)
    below = integrate.cumulative_trapezoid(np.exp(parameter.log_prior(theta)), theta, initial=0)
    np.testing.assert_allclose(below, prior.cdf(parameter.natural(theta)), atol=1e-5)
    assert below[-1] == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(prior.cdf(np.array(prior.support)), [0, 1], atol=1e-12)


def distance(flexible, base):
    return np.sqrt(2 * flexible.expect(lambda y: flexible.logpdf(y) - base.logpdf(y), epsabs=1e-12))


def test_the_pc_priors_are_exponential_in_the_distance_from_their_base():
    for shape in (0.6, 0.99995, 1.3, 4.0):
        tail = 0.5 * np.exp(-5 * distance(stats.weibull_min(shape), stats.expon()))
        assert nl.PCWeibull(5).cdf(shape) == pytest.approx(
            tail if shape < 1 else 1 - tail, abs=1e-5
        )
    far = {df: distance(stats.t(df, 0, (1 - 2 / df) ** 0.5), stats.norm()) for df in (5, 15, 300)}
    for df, value in far.items():
        assert nl.PCDegrees(15, 0.5).cdf(df) == pytest.approx(0.5 ** (value / far[15]), rel=1e-5)
    for n in (0.5, 20, 1000):
        expected = np.exp(-7 * np.sqrt(2 * (np.log(n) - special.digamma(n))))
        assert nl.PCDispersion(7).cdf(n) == pytest.approx(expected)


@pytest.mark.parametrize(("bar", "degrees"), [("1 + x", 4), ("1 + days + z", 7)])
def test_correlated_effects_have_a_wishart_precision(bar, degrees):
    joint = model(f"I(50 * y) ~ ({bar} | g) + (0 + amount | g)").joint
    ours = joint.parameters.reported(prior_theta(joint, 4000, np.random.default_rng(0)))
    names = ["Intercept", *bar.split(" + ")[1:]]
    theirs = stats.invwishart(degrees, np.eye(len(names))).rvs(4000, 1)
    sds = np.sqrt(np.einsum("kii->ik", theirs))
    for i, j in zip(*np.triu_indices(len(names)), strict=True):
        name = f"g.sd[{names[i]}]" if i == j else f"g.cor[{names[i]},{names[j]}]"
        expected = sds[i] if i == j else theirs[:, i, j] / sds[i] / sds[j]
        # The product with the last sd tests their dependence too.
        for found, wanted in (
            (ours[name], expected),
            (ours[name] * ours[f"g.sd[{names[-1]}]"], expected * sds[-1]),
        ):
            assert stats.ks_2samp(found, wanted).pvalue > 0.001


@pytest.mark.parametrize(
    ("formula", "family", "stated", "lacking"),
    [
        ("y ~ matern(x, z, mesh=M)", "gaussian", {}, ["field.sd", "field.range"]),
        ("y ~ x", "student_t", {}, ["sigma"]),
        ("grade ~ x", "ordinal", {}, ["gap[1]"]),
        ("y ~ ar1(z)", "gaussian", {}, ["z.rho"]),
        ("y ~ ar(t, 11)", "gaussian", {}, ["t.pacf[11]"]),
        ("y ~ (x | g)", "gaussian", {"g.sd[x]": nl.PCSd(1, 0.1)}, ["g.sd[Intercept]", "g.cor"]),
    ],
)
def test_a_parameter_with_no_counterpart_is_named_until_it_is_stated(
    formula, family, stated, lacking
):
    priors = {"preset": "r-inla"} | stated
    with pytest.raises(nl.ModelError, match="has no prior for") as error:
        model(formula, priors, family=family)
    assert all(repr(name) in str(error.value) for name in lacking)
    given = model(formula, priors | dict.fromkeys(lacking, nl.Beta(2, 2)), family=family)
    assert list(given.priors.values()).count("Beta(2, 2)") == len(lacking)
