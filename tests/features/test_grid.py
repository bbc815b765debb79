"""Every call that follows a fit, on a small model of each family and feature."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from storage.write_fixture import table

import nestlap as nl

DATA = table()
MORE = {"data": table(72)}
COX = {"family": "cox", "event": "died"}
#: A formula and its options, which may hold other `data`.
MODELS = {
    "weights": ("y ~ x + (1 | g)", {"weights": "wins"}),
    "weighted counts": ("count ~ x", {"family": "poisson", "weights": "wins / 2"}),
    "se": ("y ~ x + (1 | g)", {"se": "z / 2 + 0.3"}),
    "precision weights": ("y ~ x", {"precision_weights": "z"}),
    "censored": ("censored(y, below=0.2, above=1.5) ~ x", {"weights": 2}),
    "interval": ("interval(time, time + z) ~ x", {"family": "gamma"}),
    "entry": ("time ~ x", {"family": "weibull", "event": "died", "entry": "time / 9"}),
    "strata": ("time ~ x", COX | {"entry": "time / 9", "strata": "arm", "data": table(120)}),
    "hurdle": ("I(count * died) ~ x", {"family": "hurdle_poisson"}),
    "truncated": ("I(count + 1) ~ x", {"family": "truncated_poisson"}),
    "continuous hurdle": ("I(amount * died) ~ x", {"family": "hurdle_gamma"}),
    "inflated beta": ("I(wins / 8) ~ x", {"family": "zero_one_inflated_beta", **MORE}),
    "ordered beta": ("I(wins / 8) ~ x", {"family": "ordered_beta", **MORE}),
    "tweedie": ("I(amount * died) ~ x", {"family": "tweedie"}),
    "lognormal times": ("time ~ x", {"family": "lognormal", "event": "died"}),
    "identity link": ("amount ~ z", {"family": "gamma", "link": "identity"}),
    "cbind": ("cbind(wins, games - wins) ~ x", {"family": "binomial"}),
    "smooth": ("y ~ s(x, k=6)", {}),
    "smooth by level": ("y ~ arm + s(x, k=4, by=arm)", {}),
    "cyclic surface": ("count ~ te(t, z, k=4, bs=['cc', 'cr'])", {"family": "poisson"}),
    "fixed": ("y ~ x + ar1(t)", {"priors": {"t.rho": nl.Fixed(0.5), "sigma": nl.Fixed(0.5)}}),
    "t prior": ("count ~ x", {"family": "poisson", "priors": {"x": nl.Cauchy(0, 1)}}),
    "ar1 residual": ("y ~ x", {"residual": "ar1(t, replicate=area)"}),
    "exchangeable residual": ("y ~ x", {"residual": "exchangeable(t, replicate=area)"}),
    "sigma formula": (["censored(y, below=0) ~ x", "sigma ~ z"], {"weights": 2, **MORE}),
    "zeros formula": (
        ["I(amount * died) ~ x", "zero_prob ~ x"],
        {"family": "hurdle_gamma", **MORE},
    ),
    "multinomial": ("rating ~ x", {"family": "multinomial", **MORE}),
    "shared": ("count ~ shared('marker.g')", {"family": "poisson", "joint": {}}),
    "shared by times": ("time ~ shared('marker.g')", COX | {"family": "exponential", "joint": {}}),
    "correlated": ("log(amount) ~ (1 | g)", {"joint": {"correlated": ["marker.g", "own.g"]}}),
}


def model_of(formula, joint=None, **options):
    """With the options of a `joint` model, it is a part beside a marker."""
    if joint is None:
        return nl.Model(formula, **options)
    parts = {"marker": nl.Part("y ~ (1 | g)", DATA), "own": nl.Part(formula, **options)}
    return nl.JointModel(parts, **joint)


def finite(table):
    return np.isfinite(table.to_numpy(float)).all()


@pytest.mark.parametrize("name", MODELS)
def test_everything_after_the_fit(name, tmp_path):
    formula, options = MODELS[name]
    options = {"data": DATA} | options
    model, part = model_of(formula, **options), "own" if "joint" in options else None
    fit, new = model.fit(), options["data"].head(3)
    replicable = options.get("family") != "cox"
    assert not fit.diagnostics.doubts
    assert finite(fit.summary()) and finite(fit.draws(5, seed=0))
    for scale in ("link", "response", "observation")[: 2 + replicable]:
        as_new, fitted = (fit.predict(rows, scale=scale, part=part) for rows in (new, None))
        fitted = fitted.loc[as_new.index]
        assert (np.abs(as_new["mean"] - fitted["mean"]) < 0.1 * fitted["sd"]).all()
    assert finite(fit.criteria().pointwise)
    plt.switch_backend("agg")
    for what in ("pit", "predictive") if replicable else ("baseline",):
        assert fit.plot(what, part=part) is not None
    plt.close("all")
    assert np.isfinite(model.fit_ml().log_likelihood)

    fit.save(tmp_path / "fit.nestlap")
    loaded = nl.load(tmp_path / "fit.nestlap")
    assert nl.bayes_factor(loaded, fit).log_bf == 0
    found, wanted = (each.predict(new, part=part).to_numpy() for each in (loaded, fit))
    assert found == pytest.approx(wanted, abs=1e-4)
