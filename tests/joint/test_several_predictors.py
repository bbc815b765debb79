"""Likelihoods with several predictors, against differences, quadrature and MCMC."""

import pickle

import numpy as np
import pytest
from joint import blocks
from joint.blocks import block, coefficients, indicators, model_of, quiet_fit, scale
from likelihoods.test_family_contract import CASES, ETA
from scipy import optimize, special, stats

import nestlap as nl
from nestlap import likelihoods as lk
from nestlap.inla.evaluator import Evaluator
from nestlap.joint import Effect, Loading, Observations, Predictor
from nestlap.laplace import laplace_for, missed_pairs, row_pairs
from nestlap.laplace.corrections import expand, refine
from nestlap.likelihoods.coupled import directions_for
from nestlap.likelihoods.varying import Varying
from nestlap.runtime.progress import Progress

SPREAD = Varying(lk.Gaussian(scale("sigma")), ("sigma",))
ZERO = nl.Hyperparameter("zero_prob", nl.Exponential(1), (0, 1), 0.3)
A, B = scale("a"), scale("b")


class Categories(lk.Likelihood):
    """Levels 0 to k, with log odds against the first."""

    def __init__(self, k):
        self.predictors = tuple("abcdef"[:k])

    def log_kernel(self, y, eta):
        return sum((y == k) * own for k, own in enumerate(eta, 1)) - np.log1p(np.exp(eta).sum(0))

    def derivatives(self, y, eta):
        p = np.exp(eta) / (1 + np.exp(eta).sum(0))
        same = np.eye(len(p)).reshape(len(p), len(p), *[1] * (p.ndim - 1))
        second = p * p[:, None] - same * p
        third = (same - p)[:, :, None] * second[:, None] - p[:, None, None] * second
        return nl.Derivatives(
            np.array([(y == k) - own for k, own in enumerate(p, 1)]), second, third
        )

    def start(self, y):
        return np.zeros((len(self.predictors), len(y)))


def regression(family, y, x, groups=(), sd=2.0, others=()):
    """Each predictor has coefficients, and the first few have effects of `groups`."""
    effects, predictors = [], {}
    for k, name in enumerate(family.predictors):
        effects.append(coefficients(name, x.shape[1], np.resize(sd, k + 1)[k]))
        loadings = [Loading(name, x)]
        if k < len(groups):
            size = groups[k].max() + 1
            effects.append(Effect(f"u{k}", nl.latent.IID(size, scale(f"u{k}.sd", 0.5))))
            loadings.append(Loading(f"u{k}", indicators(groups[k], size)))
        predictors[name] = Predictor(loadings)
    return model_of(effects, [*others, Observations("y", family, y, predictors)])


RNG, G = np.random.default_rng(3), np.arange(120) % 12
X, (U, V) = np.column_stack([np.ones(120), RNG.normal(size=120)]), RNG.normal(size=(2, 12))[:, G]
REAL = RNG.normal(X @ [1, 0.5] + U, np.exp(X @ [-0.3, 0.4] + 0.4 * V))
COUNTS = RNG.poisson(RNG.gamma(3, np.exp(1 + U / 2) / 3)) * (
    RNG.random(120) > special.expit(X[:, 1] - 1)
)
LEVELS = (np.array([0 * U, U, X[:, 1]]) + RNG.gumbel(size=(3, 120))).argmax(0)
INFLATED = Varying(lk.ZeroInflated(lk.NegativeBinomial(scale("shape")), ZERO), ("zero_prob",))
BESIDE = block(
    "other", lk.Poisson(), COUNTS[:40], Loading("u0", indicators(G[:40], 12), scale("by"))
)
MODELS = {
    "scale": lambda: regression(SPREAD, np.where(G * X[:, 1] > 15, np.nan, REAL), X, [G, G]),
    "zeros": lambda: regression(INFLATED, COUNTS, X, [G]),
    "categories": lambda: regression(Categories(2), LEVELS, X, [G, G]),
    "beside a block": lambda: regression(SPREAD, REAL, X, [G], others=[BESIDE]),
}


@pytest.mark.parametrize("size", [2, 3, 5])
def test_lines_carry_any_symmetric_tensor(size):
    directions, v = directions_for(size), np.random.default_rng(0).normal(size=(50, size))
    for order, rule in enumerate(["na->a", "na,nb->ab", "na,nb,nc->abc"], 1):
        tensor = np.einsum(rule, *[v] * order)
        np.testing.assert_allclose(
            directions.tensor(directions.weights(tensor, order), order), tensor
        )
    variances = np.vecdot(directions.vectors @ v.T @ v, directions.vectors)
    np.testing.assert_allclose(directions.covariance(variances), v.T @ v)


@pytest.mark.parametrize(
    ("case", "family", "names"),
    [
        ("gaussian", lk.Gaussian(A), "a"),
        ("lognormal", lk.LogNormal(A), "a"),
        ("gamma", lk.Gamma(A), "a"),
        ("beta-logit", lk.Beta(A), "a"),
        ("beta_binomial-probit", lk.BetaBinomial(A, "probit"), "a"),
        ("negative_binomial", lk.NegativeBinomial(A), "a"),
        ("weibull", lk.Weibull(A), "a"),
        ("student_t", lk.StudentT(A, B), "b"),
        ("student_t", lk.StudentT(A, B), "ba"),
        ("ordinal", lk.Ordinal(tuple("abcd"), (A, B)), "a"),
        (
            "zero_inflated_negative_binomial",
            lk.ZeroInflated(lk.NegativeBinomial(A), ZERO),
            ["zero_prob", "a"],
        ),
    ],
)
def test_any_parameter_can_be_a_predictor(case, family, names):
    # Enough rows for a table of counts, which one shape for each row rules out.
    y, varying = np.tile(CASES[case].y, 20), Varying(family, tuple(names))
    given = dict(zip((h.name for h in family.hyperparameters), CASES[case].values, strict=True))
    fixed = [np.array([given[h.name]], float) for h in varying.hyperparameters]
    centres = [special.logit(given[n]) if n == "zero_prob" else np.log(given[n]) for n in names]
    eta = np.array([np.tile(ETA, 20), *(c + np.linspace(0, 0.5, 120) for c in centres)])
    for row in (0, 57, 119):
        own = given | {
            n: (special.expit if n == "zero_prob" else np.exp)(eta[k, row])
            for k, n in enumerate(names, 1)
        }
        values = [np.array([value], float) for value in own.values()]
        for method in "log_density", "cdf", "moments":
            wanted = getattr(family, method)(y[..., [row]], eta[0, [row]], *values)
            np.testing.assert_allclose(
                np.array(getattr(varying, method)(y, eta, *fixed))[..., [row]], wanted
            )

    def ladder(eta):
        return [varying.log_density(y, eta, *fixed), *varying.derivatives(y, eta, *fixed)]

    for k, step in enumerate(1e-4 * np.eye(len(eta))[..., None]):
        rungs = zip(ladder(eta + step), ladder(eta - step), ladder(eta)[1:], strict=False)
        for up, down, exact in rungs:
            np.testing.assert_allclose(exact[k], (up - down) / 2e-4, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("inexact", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_gradient_against_differences(name, inexact):
    blocks.check_gradient(MODELS[name]().joint, inexact)


@pytest.mark.parametrize("name", ["scale", "categories"])
def test_drawn_pairs_of_rows_against_their_sum(monkeypatch, name):
    """Compiled or not, and however the draws are split, they have the same noise."""
    joint = MODELS[name]().joint
    mode = laplace_for(joint, False).at(joint.parameters.start + np.array([[0.0], [0.4]]))
    plain, wider = row_pairs.between_rows(joint, mode.factor, mode.third)
    a = joint.design.toarray()
    covariance = mode.factor.solve(np.stack([a, a])) @ a.T * (joint.units[:, None] != joint.units)
    exact = np.einsum("bl,blm,bm->b", mode.third, covariance**3, mode.third) / 12
    assert (np.abs(plain.value - exact) < 4 * plain.error).all() and (exact > 8 * plain.error).all()
    monkeypatch.setattr(missed_pairs, "_COMPILED", (0, 0))
    monkeypatch.setattr(missed_pairs, "_BLOCK", 7000)
    compiled, found = row_pairs.between_rows(joint, mode.factor, mode.third)
    np.testing.assert_allclose(compiled, plain, rtol=1e-9)
    np.testing.assert_allclose(found, wider, atol=1e-12)


@pytest.mark.parametrize("name", ["scale", "categories"])
def test_changes_in_the_variances_against_dense_algebra(name):
    joint = MODELS[name]().joint
    mode = laplace_for(joint, False).at(joint.parameters.start[None])
    found, a = row_pairs.second_order(mode), joint.design.toarray()
    targets = np.vstack([a, np.eye(joint.layout.size)[joint.layout.inner :]])
    solved = mode.factor.solve(targets[None])[0]
    with_lines, pulls = solved @ a.T, solved @ a.T * mode.third
    skewed = np.vecdot(pulls @ with_lines[: len(a)] ** 2, pulls)
    wanted = (skewed + np.abs(with_lines**2 @ found.softening[0])) / np.vecdot(solved, targets)
    np.testing.assert_allclose(found.sizes[0], wanted, rtol=0.35)
    assert found.sizes.max() == pytest.approx(wanted.max(), rel=0.15)


def large_groups(family, size, groups):
    rng, g = np.random.default_rng(size), np.arange(size * groups) // size
    x, (u, v) = rng.normal(size=len(g)), rng.normal(0, 0.5, (2, groups))[:, g]
    if family == "multinomial":
        y = (np.array([0 * u, u, v + x / 2]) + rng.gumbel(size=(3, len(g)))).argmax(0)
        formula, y = "y ~ x + (1 | g)", np.array(list("abc"))[y]
    elif family == "gaussian":
        formula, y = ["y ~ x + (1 | g)", "sigma ~ (1 | g)"], rng.normal(u, np.exp(v))
    else:
        y = rng.poisson(np.exp(2 + u)) * (rng.random(len(g)) > special.expit(v + x / 2 - 0.5))
        formula = ["y ~ x + (1 | g)", "zero_prob ~ x + (1 | g)"]
    priors = {"b.g.sd" if family == "multinomial" else "g.sd": nl.Fixed(0.5)}
    return nl.Model(formula, {"y": y, "x": x, "g": g}, family=family, priors=priors)


@pytest.mark.parametrize(
    ("family", "size"), [("gaussian", 90), ("multinomial", 40), ("zero_inflated_poisson", 70)]
)
def test_the_expansion_is_as_good_as_propagation_where_it_is_chosen(family, size, tmp_path):
    model = large_groups(family, size, 12)
    fit, wanted = model.fit(), model.fit(strategy="ep")
    assert fit.diagnostics.method == "expansion"
    assert fit.log_evidence.value == pytest.approx(wanted.log_evidence.value, abs=0.03)
    for a, b in (fit.summary(), wanted.summary()), (fit.predict(), wanted.predict()):
        np.testing.assert_allclose(a["sd"], b["sd"], rtol=0.02)
        for column in "q0.025", "q0.975":
            np.testing.assert_allclose((a[column] - b[column]) / b["sd"], 0, atol=0.06)
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(nl.load(tmp_path / "fit").predict()["sd"], fit.predict()["sd"])
    again = fit.posterior.on(fit.posterior.joint).components
    np.testing.assert_allclose(again.mean, fit.posterior.components.mean, atol=1e-6)


def test_many_small_groups_add_up_the_errors_of_the_expansion():
    joint = large_groups("multinomial", 8, 1500).joint
    evaluator, theta = Evaluator(joint, None, Progress()), np.log([0.6])
    assert evaluator.expansion(theta[None]).non_gaussianity[0] < 0.1
    mode = laplace_for(joint).at(theta[None])
    assert row_pairs.misses(mode, row_pairs.second_order(mode))[0] > 0.2
    assert not evaluator.confirms_expansion(theta, 0.2)


def test_the_mode_and_its_hessian_against_dense_algebra():
    joint = regression(SPREAD, REAL, X).joint
    mode = laplace_for(joint).at(np.zeros((1, 0)))
    mean, log_sd = mode.x.reshape(2, 2) @ X.T
    z, inverse = (REAL - mean) / np.exp(log_sd), np.exp(-log_sd)
    np.testing.assert_allclose(
        np.r_[X.T @ (z * inverse), X.T @ (z**2 - 1)], mode.x[0] / 4, atol=1e-3
    )
    rows = [[inverse**2, 2 * z * inverse], [2 * z * inverse, 2 * z**2]]
    hessian = np.block([[X.T * w @ X for w in line] for line in rows]) + np.eye(4) / 4
    np.testing.assert_allclose(
        mode.factor.covariance.reshape(4, 4), np.linalg.inv(hessian), atol=1e-9
    )


@pytest.mark.parametrize(
    ("size", "sd", "thorough"), [(400, 0.4, False), (8, 0.4, True), (1, 0.3, True)]
)
def test_corrections_against_quadrature(size, sd, thorough):
    """Each of 30 groups has its own mean and scale, and the means integrate in closed form."""
    rng, z = np.random.default_rng(size), indicators(np.repeat(np.arange(30), size), 30)
    y = rng.normal(z @ rng.normal(size=30), np.exp(z @ rng.normal(0, sd, 30)))
    effects = [Effect(name, nl.latent.IID(30, scale(f"{name}.sd"))) for name in SPREAD.predictors]
    predictors = {name: Predictor([Loading(name, z)]) for name in SPREAD.predictors}
    joint = model_of(effects, [Observations("y", SPREAD, y, predictors)]).joint
    v, rows = np.linspace(-8 * sd, 8 * sd, 801)[:, None], y.reshape(30, size)
    noise, level = np.exp(2 * v) / size, rows.mean(1)
    terms = stats.norm.logpdf(level, 0, np.sqrt(1 + noise)) + stats.norm.logpdf(v, 0, sd)
    terms -= rows.var(1) / (2 * noise) + (size - 1) * (v + np.log(2 * np.pi) / 2) + np.log(size) / 2
    exact = special.logsumexp(terms + np.log(sd / 50), 0).sum() + blocks.log_prior_of_scales(
        [1, sd]
    )
    weights, means = special.softmax(terms, 0), level / (1 + noise)
    mean = (weights * means).sum(0)
    variance = (weights * (noise / (1 + noise) + (means - mean) ** 2)).sum(0)
    mode = laplace_for(joint).at(np.log([[1, sd]]))
    found, x = mode.log_density + expand(mode, []).term, mode.x + mode.shift
    if thorough:
        sites = refine(mode, []).sites
        found, x = sites.log_density, sites.x
        errors = np.sqrt(sites.factor.covariance[0, :30] / variance) - 1
        assert abs(errors.mean()) < 0.015
        assert np.abs(errors).max() < 0.05
    assert abs(found[0] - exact) < 0.1 * abs(mode.log_density[0] - exact)
    np.testing.assert_allclose((x[0, :30] - mean) / np.sqrt(variance), 0, atol=0.05)
    np.testing.assert_allclose(x[0, 30:], (weights * v).sum(0), atol=0.01)
    assert (expand(mode, []).non_gaussianity[0] > 0.1) == thorough


@pytest.mark.parametrize("rows", [5, 12, 200])
def test_a_mean_and_a_scale_against_their_exact_posterior(rows):
    y = REAL[np.arange(rows) % 120]
    fit = quiet_fit(regression(SPREAD, y, np.ones((rows, 1))))
    grid = np.meshgrid(np.linspace(-8, 8, 801), np.linspace(-3, 5, 401))
    terms = -rows * (y.var() + (y.mean() - grid[0]) ** 2) / (2 * np.exp(2 * grid[1]))
    terms += stats.norm.logpdf(grid, 0, 2).sum(0) - rows * (grid[1] + np.log(2 * np.pi) / 2)
    assert fit.log_evidence.value == pytest.approx(
        special.logsumexp(terms) + np.log(4e-4), abs=0.03
    )
    for values, (_, row) in zip(grid, fit.summary().iterrows(), strict=True):
        mean = np.average(values, weights=special.softmax(terms))
        sd = np.average((values - mean) ** 2, weights=special.softmax(terms)) ** 0.5
        assert [row["mean"], row["sd"]] == pytest.approx([mean, sd], abs=0.05 * sd)


@pytest.mark.parametrize("k", [3, 5])
def test_many_categories_against_importance_sampling(k):
    y = np.repeat(np.arange(k + 1), [9, 4, 14, 6, 3, 8][: k + 1])
    fit = quiet_fit(regression(Categories(k), y, np.ones((len(y), 1))), strategy="ep")
    table = fit.summary()
    proposal = stats.multivariate_t(
        table["mean"], np.diag(table["sd"] ** 2) * 0.7 + 0.1, df=6, seed=0
    )
    x = proposal.rvs(200_000)
    terms = x @ np.bincount(y)[1:] - len(y) * np.log1p(np.exp(x).sum(1))
    terms += stats.norm.logpdf(x, 0, 2).sum(1) - proposal.logpdf(x)
    mean = special.softmax(terms) @ x
    sd = np.sqrt(special.softmax(terms) @ (x - mean) ** 2)
    assert fit.log_evidence.value == pytest.approx(
        special.logsumexp(terms) - np.log(len(x)), abs=0.03
    )
    np.testing.assert_allclose((table["mean"] - mean) / sd, 0, atol=0.05)
    np.testing.assert_allclose(table["sd"], sd, rtol=0.04)


def test_the_fit_against_mcmc():
    blocks.check_sampler_gradient(MODELS["beside a block"]())
    model = MODELS["scale"]()
    fit = pickle.loads(pickle.dumps(quiet_fit(model, strategy="ep")))
    blocks.check_against_mcmc(model, fit, ["u0", "u1"])
    again = fit.posterior.on(fit.posterior.joint).components
    np.testing.assert_allclose(again.covariance, fit.posterior.components.covariance, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_unit_of_the_response_costs_no_digits(unit):
    def sds(unit):
        family = Varying(lk.Gaussian(scale("sigma", unit)), ("sigma",))
        model = regression(family, REAL * unit, X, sd=[10 * unit, 1e4])
        return quiet_fit(model, strategy="ep").summary()["sd"] / [unit, unit, 1, 1]

    np.testing.assert_allclose(sds(unit), sds(1), rtol=1e-3)


def test_maximum_likelihood_against_a_dense_search():
    best = optimize.minimize(
        lambda p: -stats.norm.logpdf(REAL, X @ p[:2], np.exp(X @ p[2:])).sum(), np.zeros(4)
    )
    found = regression(SPREAD, REAL, X).fit_ml()
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-6)


def test_each_predictor_is_predicted_and_the_rest_is_refused():
    fit = quiet_fit(regression(SPREAD, np.where(G == 0, np.nan, REAL), X), strategy="ep")
    wanted = fit.summary()["mean"].to_numpy().reshape(2, 2) @ X.T
    np.testing.assert_allclose(fit.predict()["mean"], wanted.ravel(), atol=1e-9)
    assert "110 observations" in str(fit)
    for call in (
        fit.posterior_predictive,
        lambda: fit.predict(scale="response"),
        lambda: fit.predict(scale="observation"),
    ):
        with pytest.raises(nl.ModelError, match="one predictor"):
            call()
    with pytest.raises(nl.ModelError, match=r"'shape' vary by row: .* are 'sigma'"):
        Varying(SPREAD.family, ("shape",))


@pytest.mark.parametrize("name", ["beside a block", "zeros"])
def test_a_fit_is_saved(name, tmp_path):
    blocks.check_saving(quiet_fit(MODELS[name](), strategy="ep"), tmp_path)
