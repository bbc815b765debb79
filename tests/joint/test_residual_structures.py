"""`residual=`, against the dense covariance of all the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import nestlap as nl
from nestlap.laplace import laplace_for

RNG, WEEKS = np.random.default_rng(2), np.array([0, 1, 2, 5])
ID, K = np.divmod(RNG.permutation(56)[:48], 4)
D = pd.DataFrame({"id": ID, "week": WEEKS[K], "visit": np.take(list("abcd"), K), "site": ID % 3})
D["x"], D["time"] = RNG.normal(size=48), WEEKS[K] + RNG.random(48).round(1) / 2
D["y"] = D["x"] + RNG.normal(size=14)[ID] + RNG.normal(size=48) + D["site"]
D.loc[[3, 10, 11, 30, 41], "y"] = np.nan
SEEN, Y, X = D["y"].notna().to_numpy(), D["y"].to_numpy(), np.column_stack([np.ones(48), D["x"]])
SAME, SITE = np.equal.outer(ID, ID), np.equal.outer(ID % 3, ID % 3)
NORMAL = {"Intercept": nl.Normal(0.5, 2), "x": nl.Normal(0, 2)}
FIELD = 4 * X @ X.T + 0.49 * SITE


def serial(column, v, same=SAME):
    gaps = np.abs(np.subtract.outer(D[column].to_numpy(), D[column].to_numpy()))
    return same * v["sigma"] ** 2 * v["residual.rho"] ** gaps


def exchangeable(v):
    return v["sigma"] ** 2 * np.where(np.eye(48), 1, SAME * v["residual.rho"])


def unstructured(v):
    sds = np.array([v[f"residual.sd[{a}]"] for a in "abcd"])
    cors = [[v.get(f"residual.cor[{min(a, b)},{max(a, b)}]", 1) for a in "abcd"] for b in "abcd"]
    return SAME * (np.outer(sds, sds) * cors)[np.ix_(K, K)]


COVARIANCES = {
    "ar1(week, replicate=id)": lambda v: serial("week", v),
    "ar1(time, replicate=id)": lambda v: serial("time", v),
    "ar1(row)": lambda v: serial("row", v, 1),
    "exchangeable(replicate=id)": exchangeable,
    "exchangeable(visit, replicate=id)": exchangeable,
    "unstructured(visit, replicate=id)": unstructured,
}
D["row"] = RNG.permutation(60)[:48]


def model_of(residual, priors=None):
    priors = NORMAL | {"site.sd": nl.Fixed(0.7)} | (priors or {})
    return nl.Model("y ~ x + (1 | site)", D, residual=residual, priors=priors)


def given(whole, rows, known):
    """The mean and covariance of some responses, given others."""
    gain = linalg.solve(whole[np.ix_(known, known)], whole[np.ix_(known, rows)]).T
    left = whole[np.ix_(rows, rows)] - gain @ whole[np.ix_(known, rows)]
    return 0.5 + gain @ (Y[known] - 0.5), left


@pytest.mark.parametrize("residual", COVARIANCES)
def test_the_density_with_missing_visits_in_any_order(residual):
    model = model_of(residual)
    parameters = model.joint.parameters
    for theta in np.sin(np.arange(2 * parameters.count) + 4.0).reshape(2, 1, -1):
        values = {name: value[0] for name, value in model.reported(theta).items()}
        whole = (FIELD + COVARIANCES[residual](values))[np.ix_(SEEN, SEEN)]
        wanted = stats.multivariate_normal.logpdf(Y[SEEN] - 0.5, cov=whole)
        wanted += sum(h.log_prior(theta[:, i])[0] for i, h in enumerate(parameters.all))
        assert laplace_for(model.joint).at(theta).log_density[0] == pytest.approx(wanted)


@pytest.mark.parametrize("residual", list(COVARIANCES)[:-1])
def test_predictions_and_scores_at_known_parameters(residual):
    values = {"sigma": 1.2, "residual.rho": 0.6}
    fit = model_of(residual, {name: nl.Fixed(v) for name, v in values.items()}).fit()
    noise, seen, lacking = (
        COVARIANCES[residual](values),
        np.flatnonzero(SEEN),
        np.flatnonzero(~SEEN),
    )
    whole = FIELD + noise
    mean, covariance = given(whole, lacking, seen)
    predicted, link = fit.predict(scale="observation"), fit.predict()
    np.testing.assert_allclose(predicted["mean"][lacking], mean)
    np.testing.assert_allclose(predicted["sd"][lacking] ** 2, covariance.diagonal())
    np.testing.assert_allclose(predicted["mean"][seen], link["mean"][seen])
    np.testing.assert_allclose(predicted["sd"][seen], np.hypot(link["sd"][seen], 1.2))
    again = fit.predict(D.iloc[lacking].drop(columns="y"), scale="observation")
    np.testing.assert_allclose(again, predicted.iloc[lacking], atol=1e-8)
    above = fit.exceedance(predicted["q0.975"], scale="observation")
    np.testing.assert_allclose(above, 0.025, atol=1e-4)

    drawn = fit.posterior_predictive(3000, 0).to_numpy()
    np.testing.assert_allclose(drawn[:, lacking].mean(0), mean, atol=0.1)
    np.testing.assert_allclose(np.cov(drawn[:, lacking].T), covariance, atol=0.15)
    fresh = drawn - fit.posterior_predictive(3000, 0, scale="link").to_numpy()
    np.testing.assert_allclose(np.cov(fresh[:, seen].T), noise[np.ix_(seen, seen)], atol=0.15)

    criteria = fit.criteria(groups=D["id"])
    each = [given(whole, [i], seen[seen != i]) for i in seen]
    normal = stats.norm([m[0] for m, _ in each], [c[0, 0] ** 0.5 for _, c in each])
    np.testing.assert_allclose(criteria.log_cpo, normal.logpdf(Y[seen]), atol=1e-6)
    np.testing.assert_allclose(criteria.pit, normal.cdf(Y[seen]), atol=1e-6)
    for subject, elpd in criteria.groups["elpd"].items():
        own = seen[ID[seen] == subject]
        normal = stats.multivariate_normal(*given(whole, own, np.setdiff1d(seen, own)))
        assert elpd == pytest.approx(normal.logpdf(Y[own]), abs=1e-6)
    hat = linalg.solve(whole[np.ix_(seen, seen)], FIELD[np.ix_(seen, seen)])
    assert criteria.p_dic == pytest.approx(np.trace(hat))


def test_uncorrelated_residuals_are_the_gaussian_family():
    one = nl.fit(
        "y ~ x", D, residual="ar1(week, replicate=id)", priors={"residual.rho": nl.Fixed(0)}
    )
    other = nl.fit("y ~ x", D)
    assert nl.bayes_factor(one, other).log_bf == pytest.approx(0, abs=1e-4)
    for figure in "dic", "waic", "elpd_loo":
        assert getattr(one.criteria(), figure) == pytest.approx(getattr(other.criteria(), figure))
    np.testing.assert_allclose(*(f.predict(scale="observation") for f in (one, other)), atol=5e-3)


def test_an_unstructured_maximum_against_a_dense_search():
    def deviance(p):
        root = np.zeros((4, 4))
        root[np.tril_indices(4)] = p[2:]
        whole = (SAME * (root @ root.T)[np.ix_(K, K)])[np.ix_(SEEN, SEEN)]
        errors = Y[SEEN] - X[SEEN] @ p[:2]
        return np.linalg.slogdet(2 * np.pi * whole)[1] + errors @ np.linalg.solve(whole, errors)

    best = optimize.minimize(deviance, np.r_[1, 1, np.eye(4)[np.tril_indices(4)]])
    found = nl.Model("y ~ x", D, residual="unstructured(visit, replicate=id)").fit_ml()
    assert found.log_likelihood == pytest.approx(-best.fun / 2, abs=1e-3)


def test_new_subjects_have_the_residual_of_their_visit():
    priors = {"residual.sd[a]": nl.Fixed(1), "residual.sd[d]": nl.Fixed(3)}
    ends = D[D["visit"].isin(["a", "d"])]
    fit = nl.fit("y ~ x", ends, residual="unstructured(visit, replicate=id)", priors=priors)
    new = {"x": [0, 0], "visit": ["d", "a"]}
    sds = fit.predict(new, scale="observation")["sd"]
    np.testing.assert_allclose(sds, np.hypot(fit.predict(new)["sd"], [3, 1]), rtol=1e-4)
    for rows in {"x": [0]}, {"x": [0], "visit": ["z"]}:
        assert np.isfinite(fit.predict(rows, scale="response")).all(axis=None)
        with pytest.raises(nl.DataError, match="needs the visit"):
            fit.predict(rows, scale="observation")


@pytest.mark.parametrize(
    ("residual", "options", "message"),
    [
        ("ar1(week, replicate=site)", {}, "duplicate visits: 'week' repeats for site '.', in rows"),
        ("unstructured(visit, replicate=site)", {}, "duplicate visits"),
        ("ar1(week)", {}, "Name the subjects with replicate="),
        ("unstructured(visit)", {}, "must name its subjects"),
        ("unstructured(row, replicate=id)", {}, "can have 8 visits"),
        ("exchangeable(replicate=row)", {}, "no subject has two responses"),
        ("ar1(I(week / 1000), replicate=id)", {}, "other units"),
        ("cs(replicate=id)", {}, "Did you mean 'exchangeable'"),
        ("ar1(row)", {"family": "student_t"}, "cannot go with family='student_t'"),
        ("ar1(row)", {"weights": 2}, "cannot go with weights="),
        ("ar1(row)", {"formula": ["y ~ x", "sigma ~ x"]}, "cannot go with a formula for 'sigma'"),
        ("ar1(row)", {"formula": "censored(y, below=0) ~ x"}, "cannot go with censored"),
        ("unstructured(visit, replicate=id)", {"priors": {"sigma": nl.Fixed(1)}}, "no parameter"),
        ("unstructured(visit, replicate=id)", {"priors": "r-inla"}, "has no prior for"),
    ],
)
def test_bad_residuals_are_refused(residual, options, message):
    with pytest.raises(nl.NestlapError, match=message):
        nl.Model(**{"formula": "y ~ x", "data": D, "residual": residual} | options)


def test_a_part_of_a_joint_model_keeps_its_names_and_evidence():
    options = {"residual": "unstructured(I(week > 1), replicate=pair)"}
    pairs = D.assign(pair=2 * ID + K % 2)
    parts = {"a": nl.Part("y ~ x", pairs, **options), "b": nl.Part("x ~ 1", D)}
    both, alone = nl.JointModel(parts).fit(), nl.fit("y ~ x", pairs, **options)
    names = [f"a.{name}" for name in alone.model.hyperparameter_names]
    assert both.model.hyperparameter_names == [*names, "b.sigma"]
    wanted = alone.log_evidence.value + nl.fit("x ~ 1", D).log_evidence.value
    assert nl.compare({"both": both})["log_evidence"].item() == pytest.approx(wanted, abs=0.01)
