import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import assert_close, grouped, quiet_fit
from scipy import special, stats

import nestlap as nl
from nestlap.latent.coefficients import Coefficients
from nestlap.posterior import observations, wider

NEW = pd.DataFrame({"x": [0.3, -1, 2], "g": ["g1", "new", "g5"], "n": [5, 20, 8]}, list("abc"))


def against_refit(formula, data, new, tolerance=0.03, **options):
    both = pd.concat([data, new], ignore_index=True)
    expected = quiet_fit(formula, both, **options).predict().iloc[len(data) :]
    assert_close(quiet_fit(formula, data, **options).predict(new), expected, tolerance)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_new_rows_and_groups_match_a_refit(family):
    against_refit("y ~ x + (1 | g)", cases.table(family), NEW, **cases.options(family))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_guessed_brackets_against_plain_bisection(monkeypatch, family):
    data = cases.table("poisson").assign(y=lambda table: 50 * table["y"] + 50)
    fit, found = quiet_fit("y ~ x + (1 | g)", data, family=family), []
    for nodes in 10**9, 30, 3:
        monkeypatch.setattr(observations, "_FEW_NODES", nodes)
        found.append(fit.predict(NEW, scale="observation"))
    for guessed in found[1:]:
        assert_close(guessed, found[0], 0.01)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
def test_counting_up_against_bisection(monkeypatch, family):
    fit = quiet_fit("y ~ x + (1 | g)", cases.table(family), **cases.options(family))
    counted = fit.predict(scale="observation")
    monkeypatch.setattr(observations, "_MOST_COUNTED", 0)
    pd.testing.assert_frame_equal(counted, fit.predict(scale="observation"))


def test_random_slopes_of_a_new_group_match_a_refit():
    new = pd.DataFrame({"Days": [0, 9, 12], "Subject": ["new", "new", "s308"]})
    against_refit("Reaction ~ Days + (Days | Subject)", nl.datasets.sleepstudy(), new)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_unseen_pairs_of_crossed_groups_match_a_refit(family):
    data = cases.table(family, rows=240, groups=30).assign(h=lambda d: np.arange(240) // 4 % 20)
    new = pd.MultiIndex.from_product([data.g.unique(), range(21)], names=["g", "h"])
    new = new.to_frame(index=False).assign(x=0.5)
    against_refit("y ~ x + (1 | g) + (1 | h)", data, new, **cases.options(family))


@pytest.mark.parametrize("little", [0, np.inf])
def test_distant_covariances_match_dense_algebra(monkeypatch, little):
    monkeypatch.setattr(wider, "_LITTLE_WORK", little)
    rng = np.random.default_rng(0)
    data = {"t": np.arange(300), "y": np.sin(np.arange(300) / 20) + rng.normal(0, 0.3, 300)}
    posterior = quiet_fit("y ~ rw1(t)", data).posterior
    wide = wider.widened(posterior.joint, np.arange(5, 300), np.arange(295))
    part, pattern = posterior.components[:1], wide.pattern
    dense = part.factor(posterior.joint).solve(np.eye(pattern.size)[None])[0]
    found = part.factor(wide).covariance[0, : pattern.entries]
    np.testing.assert_allclose(found, dense[pattern.rows, pattern.columns], atol=1e-10)


def test_future_times_match_a_refit():
    data = nl.datasets.nile()
    against_refit("flow ~ ar1(t)", data, pd.DataFrame({"t": [101, 103, 110]}), 0.05)


def test_new_locations_match_a_refit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((80, 2)), columns=["u", "v"])
    data["y"] = np.sin(4 * data.u) + rng.normal(0, 0.2, 80)
    new = pd.DataFrame({"u": [0.5, 0.2], "v": [0.5, 0.7]})
    against_refit("y ~ matern(u, v, mesh=M)", data, new, context={"M": cases.square_mesh()})


@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
def test_fitted_rows_predict_alike_as_new_data(family):
    data = cases.table(family, rows=8, groups=4)
    data.loc[103, "y"] = np.nan
    fit = quiet_fit("y ~ x + (1 | g)", data, **cases.options(family))
    pd.testing.assert_frame_equal(fit.predict(data), fit.predict(), atol=1e-6)
    pd.testing.assert_frame_equal(fit.predict(data[["x"]], exclude="g"), fit.predict(exclude=True))


def test_leaving_groups_out_gives_the_fixed_effects():
    fit = grouped()
    at_zero = fit.predict({"x": [0.0]}, exclude=True)
    assert_close(at_zero, fit.summary().loc[["Intercept"]], 1e-8)


@pytest.mark.parametrize("scale", ["response", "observation"])
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_quadrature_agrees_with_simulation(family, scale):
    fit = grouped(family, "gaussian")  # uncorrected, so that both start from the same mixture
    table = fit.predict(NEW, scale=scale)
    drawn = fit.posterior_predictive(5000, 1, new_data=NEW, scale=scale)
    assert table.index.equals(NEW.index) and drawn.columns.equals(NEW.index)
    assert (abs(drawn.mean() - table["mean"]) < 0.07 * table["sd"]).all()
    if np.isfinite(table["sd"]).all():
        # Under a log link, the variance of a new group lies in tails that draws do not reach.
        np.testing.assert_allclose(drawn.std()[["a", "c"]], table["sd"][["a", "c"]], rtol=0.1)
    for share in (0.025, 0.5, 0.975):
        slack = 0.045 * np.sqrt(share * (1 - share)) + 0.005
        quantile = table[f"q{share}"]
        assert ((drawn < quantile).mean() < share + slack).all()
        assert ((drawn <= quantile).mean() > share - slack).all()
    threshold = table["mean"].to_numpy()
    above = fit.exceedance(threshold, NEW, scale=scale)
    np.testing.assert_allclose(above, (drawn > threshold).mean(), atol=0.03)


@pytest.mark.parametrize("family", ["weibull", "lognormal", "gamma", "poisson", "hurdle_gamma"])
def test_quantiles_of_observations_that_span_orders_of_magnitude(family):
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=25), np.ceil(3 * rng.lognormal(size=25))
    y[:5] *= family != "hurdle_gamma"
    fit, new = quiet_fit("y ~ x", {"x": x, "y": y}, family=family), {"x": [40.0, -150, 400]}
    table = fit.predict(new, scale="observation")
    drawn = fit.posterior_predictive(4000, 1, new_data=new)
    for share in (0.025, 0.5, 0.975):
        slack, quantile = 0.07 * np.sqrt(share * (1 - share)), table[f"q{share}"]
        assert ((drawn < quantile).mean() < share + slack).all()
        assert ((drawn <= quantile).mean() > share - slack).all()


@pytest.mark.parametrize("seed", [20, 21])
@pytest.mark.parametrize("family", ["hurdle_poisson", "zero_inflated_beta"])
def test_an_expected_response_that_levels_off_at_an_uncertain_bound(family, seed):
    rng, g = np.random.default_rng(seed), np.arange(150) % 10
    eta = 1.5 * rng.normal(size=10)[g]
    counts, shares = rng.poisson(np.exp(eta)), rng.beta(*(9 * special.expit([eta, -eta]) + 0.5))
    y = (shares if "beta" in family else 1 + counts) * (rng.random(150) > 0.3)
    fit, new = quiet_fit("y ~ (1 | g)", {"y": y, "g": g}, family=family), {"g": [0, 99]}
    drawn = fit.posterior_predictive(20_000, 1, new_data=new, scale="response")
    table = fit.predict(new, scale="response")
    for share in (0.025, 0.5, 0.975):
        below = (drawn <= table[f"q{share}"]).mean()
        above = fit.exceedance(drawn.quantile(share).to_numpy(), new, scale="response")
        scores = special.ndtri([below, 1 - above])
        np.testing.assert_allclose(scores, special.ndtri(share), atol=0.12)


def test_an_expected_response_that_has_levelled_off_is_as_uncertain_as_its_bound():
    rng = np.random.default_rng(31)
    x = rng.normal(size=6000)
    y = rng.beta(*(7 * special.expit([0.7 * x, -0.7 * x]))) * (rng.random(6000) > 0.2)
    fit = quiet_fit("y ~ x", {"y": y, "x": x}, family="zero_inflated_beta")
    row, bound = fit.predict({"x": [14.0]}, scale="response").iloc[0], fit.marginal("zero_prob")
    wanted = 1 - bound.ppf([0.975, 0.5, 0.025])
    np.testing.assert_allclose(row[["q0.025", "q0.5", "q0.975"]], wanted, atol=0.05 * bound.std())


def test_counts_match_the_conjugate_answer():
    y = np.array([31, 42, 38, 27, 45])
    fit = quiet_fit("y ~ 1", {"y": y}, family="poisson", priors={"Intercept": nl.Flat()})
    rate, count = stats.gamma(y.sum(), scale=1 / 5), stats.nbinom(y.sum(), 5 / 6)
    shares = [0.025, 0.5, 0.975]
    expected = [rate.mean(), rate.std(), *rate.ppf(shares), (y.sum() - 1) / 5]
    np.testing.assert_allclose(fit.predict(scale="response").iloc[0], expected, rtol=3e-3)
    expected = [count.mean(), count.std(), *count.ppf(shares), count.pmf(range(99)).argmax()]
    np.testing.assert_allclose(fit.predict(scale="observation").iloc[0], expected, rtol=3e-3)
    assert fit.exceedance(45.5, scale="observation")[0] == pytest.approx(count.sf(45), abs=1e-3)


def test_a_sharp_likelihood_under_a_wide_predictor():
    rng, g = np.random.default_rng(0), np.arange(60) % 20
    data = {"y": rng.poisson(500 * np.exp(rng.normal(0, 0.5, 20)[g])), "g": g}
    fit = quiet_fit("y ~ (1 | g)", data, family="poisson")
    rate, count = (fit.predict({"g": [99]}, scale=s) for s in ("response", "observation"))
    np.testing.assert_allclose(count.iloc[0, :5], rate.iloc[0, :5], rtol=0.025)


def test_a_contrast_matches_another_coding():
    data, flat = nl.datasets.cbpp(), {"Intercept": nl.Flat(), "fixed": nl.Flat()}
    options = {"family": "binomial", "trials": "size", "priors": flat}
    fit = quiet_fit("incidence ~ period + (1 | herd)", data, **options)
    other = quiet_fit("incidence ~ C(period, 'p2') + (1 | herd)", data, **options)
    found = fit.contrast({"period[T.p4]": 1, "period[T.p2]": -1}).summary()
    np.testing.assert_allclose(found, other.summary().iloc[3], atol=0.01)


@pytest.mark.parametrize("count", [2, 80])
def test_contrasts_of_elements_match_draws(count):
    fit = quiet_fit("y ~ x + (1 | g)", cases.table("poisson", 400, 80), **cases.options("poisson"))
    weights = pd.Series(np.cos(np.arange(count) * 3.0), fit.latent("g").index[:count])
    found, drawn = fit.contrast(weights), fit.draws(3000, 0)[weights.index] @ weights
    assert found.mean() == pytest.approx(drawn.mean(), abs=0.07 * drawn.std())
    assert found.std() == pytest.approx(drawn.std(), rel=0.05)


def test_marginal_means_weight_cells_equally():
    priors = {"Intercept": nl.Flat(), "fixed": nl.Flat()}
    data = nl.datasets.toothgrowth().iloc[4:]
    fit = quiet_fit("len ~ supp * C(dose)", data, priors=priors)
    cells = data.groupby(["dose", "supp"])["len"].mean().unstack()
    np.testing.assert_allclose(fit.marginal_means("supp")["mean"], cells.mean())
    np.testing.assert_allclose(fit.marginal_means(["dose", "supp"])["mean"], cells.stack())
    within = fit.marginal_means(["supp", "dose"], pairwise=True)
    np.testing.assert_allclose(within["mean"], cells["VC"] - cells["OJ"], atol=1e-8)
    assert within.index[0][0] == "VC - OJ"


def test_marginal_means_under_jzs_and_on_the_response_scale():
    jzs = quiet_fit("RT ~ shape * color + (1 | ID)", nl.datasets.puzzles(), priors="jzs")
    grid = nl.datasets.puzzles().query("ID == 's01' and shape == 'round'")
    expected = jzs.predict(grid, exclude=True)["mean"].mean()
    assert jzs.marginal_means("shape").loc["round", "mean"] == pytest.approx(expected)
    fit, at = grouped("binomial"), {"x": [0, 1]}
    link, share = (fit.marginal_means("x", at=at, scale=s) for s in ("link", "response"))
    np.testing.assert_allclose(special.expit(link["q0.975"]), share["q0.975"])


def test_exceedance_of_elements_matches_their_marginals():
    fit = cases.areal("bym2")
    above = fit.exceedance(0.2, term="area")
    assert above["area[7]"] == pytest.approx(fit.marginal("area[7]").sf(0.2), abs=0.005)


def test_survival_curves_follow_kaplan_and_meier():
    data = cases.table("weibull", rows=400).sort_values("y")
    lasting = np.cumprod(1 - data.event.to_numpy() / np.arange(400, 0, -1))[[80, 200, 320]]
    for family in ("cox", "weibull"):
        fit = quiet_fit("y ~ 1", data, family=family, event="event")
        curve = fit.survival(data.y.iloc[[80, 200, 320]], data.iloc[:1])
        np.testing.assert_allclose(curve["mean"], lasting, atol=0.025 if family == "cox" else 0.06)
    with pytest.raises(nl.ModelError, match="beyond the last"):
        grouped("cox").survival([1e3])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda fit: fit.predict(scale="respons"), "Did you mean 'response'"),
        (lambda fit: fit.predict(exclude="h"), "no term 'h'"),
        (lambda fit: fit.predict({"x": [1.0]}), "'g'"),
        (lambda fit: fit.predict({"x": [1, np.nan], "g": ["a", "b"]}), "missing"),
        (lambda fit: fit.exceedance([1, 2]), "one for each of the 120"),
        (lambda fit: fit.exceedance(0, term="g", scale="response"), "does not go with"),
        (lambda fit: fit.contrast({"sigma": 1}), "hyperparameter"),
        (lambda fit: fit.contrast({"x": 0}), "not zero"),
        (lambda fit: fit.contrast("x"), "dict"),
        (lambda fit: fit.marginal_means("g"), "not a column of the fixed effects"),
        (lambda fit: fit.survival([1]), "needs a family of positive times"),
    ],
)
def test_bad_requests_say_what_is_wrong(request_, message):
    with pytest.raises(nl.NestlapError, match=message):
        request_(grouped())


def test_a_model_of_arrays_with_a_family_of_its_own():
    class Counts(nl.likelihoods.Poisson):
        """Its variance is not known to the library."""

    term = nl.Term("b", np.ones((4, 1)), Coefficients([nl.Normal(0, 3)]), fixed=True)
    own, known = (
        nl.ArrayModel([3, 6, 4, np.nan], [term], family).fit()
        for family in (Counts(), nl.likelihoods.Poisson())
    )
    assert_close(own.predict(scale="observation"), known.predict(scale="observation"), 0.02)
    assert own.criteria().cpo.index.tolist() == [0, 1, 2]
    with pytest.raises(nl.ModelError, match="response of NaN"):
        own.predict({"x": [1]})


def test_many_rows_that_all_bear_on_each_other_get_their_tables():
    """Under separation, the pairs of a target and a row are more than a half float can count."""
    x = np.random.default_rng(0).normal(size=400)
    data = pd.DataFrame({"x": x, "y": 1 * (x > 0)})
    fit = nl.fit("y ~ x", data, family="binomial", strategy="ep")
    slope, row = fit.summary().loc["x", "q0.5"], fit.predict(data).iloc[x.argmax()]
    assert row["q0.5"] == pytest.approx(slope * x.max(), rel=0.1)
