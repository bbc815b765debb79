import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import grouped, quiet_fit
from scipy import special, stats

import nestlap as nl
from nestlap.posterior import draws


def assert_marginals(fit, drawn, term):
    table = pd.concat([fit.summary(), fit.latent(term)])
    assert drawn.columns.tolist() == table.index.tolist()
    assert (abs(drawn.mean() - table["mean"]) < 0.08 * table["sd"]).all()
    np.testing.assert_allclose(drawn.std(), table["sd"], rtol=0.08)
    np.testing.assert_allclose((drawn < table["q0.025"]).mean(), 0.025, atol=0.012)
    np.testing.assert_allclose((drawn > table["q0.975"]).mean(), 0.025, atol=0.012)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_draws_have_the_marginals_of_the_fit(family):
    drawn = grouped(family).draws(4000, 1)
    assert_marginals(grouped(family), drawn, "g")
    assert drawn["g.sd"].nunique() > 3900


def test_a_seed_fixes_the_draws():
    fit = grouped("poisson")
    assert fit.draws(20, 3).equals(fit.draws(20, seed=3))
    assert not fit.draws(20, 3).equals(fit.draws(20, 4))
    assert fit.draws(20, 3, terms=[]).equals(fit.draws(20, 3)[fit.summary().index])
    assert len(fit.draws(1)) == 1


def test_components_keep_the_field_associated_with_theta(monkeypatch):
    def association(drawn):
        return stats.spearmanr(drawn["ID.sd"], drawn.filter(like="ID[").std(axis=1)).statistic

    fit = quiet_fit("extra ~ group + (1 | ID)", nl.datasets.sleep())
    exact = association(fit.draws(4000, 0))
    monkeypatch.setattr(draws, "_AFFORDABLE", 0)
    assert association(fit.draws(4000, 0)) == pytest.approx(exact, abs=0.06)
    assert_marginals(fit, fit.draws(4000, 0), "ID")


@pytest.mark.parametrize("rows", [0, 5000])
def test_draws_keep_constraints(monkeypatch, rows):
    monkeypatch.setattr(draws, "MOST_CORRECTED_ROWS", rows)
    drawn = cases.areal().draws(4000, 0)
    np.testing.assert_allclose(drawn.filter(like="area[").sum(axis=1), 0, atol=1e-9)
    assert_marginals(cases.areal(), drawn, "area")


def test_draws_have_the_tails_of_a_skewed_posterior():
    prior = {"Intercept": nl.Normal(0, 5)}
    fit = quiet_fit("y ~ 1", {"y": np.zeros(8)}, family="binomial", priors=prior)
    grid = np.linspace(-30, 5, 7001)
    below = np.cumsum(stats.norm.pdf(grid, 0, 5) * special.expit(-grid) ** 8)
    drawn = fit.draws(10_000, 0)["Intercept"]
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, below / below[-1])).statistic < 0.02


def test_prior_draws_have_the_stated_prior():
    model = grouped().model
    new = {"x": [0.0, 0.0, 1.0], "g": ["g1", "new", "g1"]}
    link = model.prior_predictive(20_000, 0, new_data=new, scale="link")
    # Var = 25 from the intercept, 9 from the slope and E[sd²] = 2 from each group.
    np.testing.assert_allclose(link.cov(), [[27, 25, 27], [25, 27, 25], [27, 25, 36]], rtol=0.05)
    assert (link[0] - link[1]).var() == pytest.approx(4, rel=0.1)
    noise = model.prior_predictive(20_000, 0, new_data=new) - link
    assert noise[0].abs().mean() == pytest.approx(np.sqrt(2 / np.pi), rel=0.04)


def test_prior_draws_of_an_intrinsic_field_sum_to_zero():
    drawn = cases.areal().prior_predictive(200, 0, scale="link", exclude="fixed")
    np.testing.assert_allclose(drawn.sum(axis=1), 0, atol=1e-7)
    assert drawn.std().min() > 0.1


def test_an_improper_prior_cannot_be_drawn_from():
    with pytest.raises(nl.ModelError, match="'Intercept' is improper"):
        nl.Model("y ~ x", cases.table(), priors="r-inla").prior_predictive()


def test_bad_requests_are_refused():
    for count in (0, 2.5, True, "9"):
        with pytest.raises(nl.ModelError, match="number of draws"):
            grouped().draws(count)
    with pytest.raises(nl.ModelError, match="seed"):
        grouped().draws(5, -1)
    with pytest.raises(nl.LimitError, match="fewer draws"):
        grouped().draws(10**9)


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_arviz_gets_the_draws_and_agrees_on_loo(family):
    import arviz_stats

    fit = grouped(family)
    tree = fit.to_arviz(2000, 0)
    assert tree.posterior["g"].dims == ("chain", "draw", "g_level")
    found = tree.posterior["g"].sel(g_level="g3").mean().item()
    assert found == pytest.approx(fit.marginal("g[g3]").mean(), abs=0.04)
    assert tree.log_likelihood["y"].shape == (4, 500, fit.model.observations)
    assert arviz_stats.loo(tree).elpd == pytest.approx(fit.criteria().elpd_loo, abs=0.7)
    assert set(fit.to_arviz(7, pointwise=False).children) == {"posterior", "observed_data"}
