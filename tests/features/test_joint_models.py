"""Joint models, against their parts alone and against dense algebra."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nestlap as nl

pytestmark = pytest.mark.filterwarnings("ignore:Each level of")
RNG = np.random.default_rng(5)
IDS = np.array([f"p{k}" for k in range(20)])
LEVEL = pd.Series(RNG.normal(size=20), IDS)
VISITS = pd.DataFrame({"id": np.repeat(IDS, 3), "day": np.tile([0.0, 1, 2], 20)})
VISITS["y"] = LEVEL[VISITS.id].to_numpy() + VISITS.day / 3 + RNG.normal(0, 0.5, 60)
# In another order, and without two of the subjects.
PEOPLE = pd.DataFrame({"id": RNG.permutation(IDS)[:18], "age": RNG.normal(size=18), "day": 1.0})
RISK = -0.8 * LEVEL[PEOPLE.id].to_numpy()
PEOPLE = PEOPLE.assign(
    z=RISK + RNG.normal(0, 0.5, 18),
    count=RNG.poisson(np.exp(1 + RISK)),
    time=RNG.exponential(np.exp(-RISK)),
    died=RNG.random(18) < 0.8,
)
MARKER = nl.Part("y ~ day + (1 | id)", VISITS)


def joint(formula, data=PEOPLE, priors=None, marker=MARKER, correlated=(), **options):
    parts = {"b": nl.Part(formula, data, **options), "a": marker}
    return nl.JointModel(parts, priors=priors, correlated=correlated)


@cache
def shared_fit():
    return joint("count ~ age + shared('a.id')", family="poisson").fit()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ age", {"family": "poisson", "weights": 2}),
        ("time ~ age", {"family": "weibull", "event": "died"}),
        ("time ~ age", {"family": "cox", "event": "died"}),
    ],
)
def test_with_nothing_shared_it_is_the_parts_alone(formula, options):
    marker = nl.Part("y ~ day", VISITS)
    fit = joint(formula, marker=marker, **options).fit(strategy="ep")
    alone = {"a": nl.fit("y ~ day", VISITS), "b": nl.fit(formula, PEOPLE, strategy="ep", **options)}
    for name, own in alone.items():
        wanted = own.summary().rename(lambda row, name=name: f"{name}.{row}")
        errors = (fit.summary().loc[wanted.index] - wanted).div(wanted["sd"], axis=0)
        assert errors.drop(columns="mode").abs().max(axis=None) < 0.1
        assert all(fit.model.priors[f"{name}.{k}"] == v for k, v in own.model.priors.items())
        np.testing.assert_allclose(fit.predict(part=name)["q0.5"], own.predict()["q0.5"], atol=0.02)
        scores = fit.criteria().log_cpo[name] - own.criteria().log_cpo
        assert scores[own.criteria().pointwise["reliable"]].abs().max() < 0.1
    total = sum(own.log_evidence.value for own in alone.values())
    assert fit.log_evidence.value == pytest.approx(total, abs=0.03)


def test_a_shared_term_gives_the_covariance_that_its_labels_imply():
    held = {"a.id.sd": 1.2, "a.sigma": 0.5, "b.sigma": 0.6}
    priors = {name: nl.Fixed(value) for name, value in held.items()}
    priors |= {"b.id.scale": nl.Normal(0, 1), "a.Intercept": nl.Normal(0, 1)}
    marker = nl.Part("y ~ (1 | id)", VISITS)
    fit = joint("z ~ 0 + shared('a.id')", priors=priors, marker=marker).fit()
    ids, first = np.concatenate([VISITS.id, PEOPLE.id]), np.arange(78) < 60
    scales, heights = np.linspace(-2.5, 1, 141), []
    for scale in scales:
        loads = 1.2 * np.where(first, 1, scale)
        covariance = (ids[:, None] == ids) * np.outer(loads, loads) + np.outer(first, first)
        covariance += np.diag(np.where(first, 0.5, 0.6) ** 2)
        density = stats.multivariate_normal.pdf(np.append(VISITS.y, PEOPLE.z), cov=covariance)
        heights.append(density * stats.norm.pdf(scale))
    assert fit.log_evidence.value == pytest.approx(np.log(np.trapezoid(heights, scales)), abs=5e-3)
    mean = np.average(scales, weights=heights)
    assert fit.marginal("b.id.scale").mean() == pytest.approx(mean, abs=2e-3)


def test_correlated_terms_have_the_likelihood_of_one_table_with_both_responses():
    second = VISITS.sample(45, random_state=0).assign(y=lambda d: np.sin(7 * d.y) - d.y / 2)
    second = second[second.id != "p3"]
    sigmas = {"a.sigma": nl.Fixed(0.5), "b.sigma": nl.Fixed(0.5)}
    model = joint("y ~ day + (1 | id)", second, sigmas, correlated=["b.id", "a.id"])
    long = pd.concat([VISITS.assign(part="a"), second.assign(part="b")])
    formula = "y ~ part * day + (0 + part | id)"
    wanted = nl.Model(formula, long, priors={"sigma": nl.Fixed(0.5)}).fit_ml()
    found = model.fit_ml()
    assert found.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-4)
    correlation = found.summary()["estimate"]["id.cor[b.Intercept,a.Intercept]"]
    assert correlation == pytest.approx(wanted.summary()["estimate"].iloc[-1], abs=1e-3)


def test_correlated_terms_keep_their_slopes_and_sds():
    marker = nl.Part("y ~ day + (1 + day | id)", VISITS)
    both, apart = (
        joint("z ~ (1 | id)", marker=marker, correlated=c) for c in (["a.id", "b.id"], [])
    )
    assert set(apart.priors) - set(both.priors) == {"a.id.cor"}
    assert {"a.id.sd[day]", "b.id.sd", "id.cor[a.day,b.Intercept]"} < set(both.summary_names)
    x, rows = np.sin(np.arange(both.joint.layout.size)), both.joint.stack.spans
    x[both.joint.layout.inner :] = 0
    effects = pd.Series(both.joint.elements(both.term("id")).times(x), both.labels(both.term("id")))
    level, slope, other = (
        effects[[f"id[{name},{effect}]" for name in data.id]].to_numpy()
        for data, effect in ((VISITS, "a.Intercept"), (VISITS, "a.day"), (PEOPLE, "b.Intercept"))
    )
    eta = both.joint.all_rows.times(x)
    np.testing.assert_allclose(eta[rows["a", "mean"]], level + slope * VISITS.day)
    np.testing.assert_allclose(eta[rows["b", "mean"]], other)


@pytest.mark.parametrize("term", ["(1 + day | id)", "rw1(day, replicate=id, name='id')"])
def test_the_order_of_either_table_does_not_matter(term):
    first, second = (
        joint("z ~ shared('a.id')", people, marker=nl.Part(f"y ~ {term}", visits)).joint
        for people, visits in ((PEOPLE, VISITS), (PEOPLE[::-1], VISITS[::-1]))
    )
    theta, x = first.parameters.start[None], np.sin(np.arange(first.layout.size))[None]
    assert first.log_density(theta, x) == pytest.approx(second.log_density(theta, x))


@pytest.mark.parametrize("scale", ["link", "response", "observation"])
def test_fitted_rows_given_as_new_keep_their_effects(scale):
    fit, every = shared_fit(), shared_fit().predict(scale=scale)
    for name, data in (("a", VISITS), ("b", PEOPLE)):
        found = fit.predict(data[:4], part=name, scale=scale)
        np.testing.assert_allclose(found.iloc[:, :5], every.loc[name].iloc[:4, :5], atol=0.02)


def test_a_new_subject_gets_the_scaled_spread_of_the_source():
    fit, new = shared_fit(), {"id": ["nobody"], "age": [0.0]}
    draws = fit.draws(20_000, seed=0)
    variance = draws["b.Intercept"].var() + ((draws["b.id.scale"] * draws["a.id.sd"]) ** 2).mean()
    assert fit.predict(new, part="b")["sd"][0] == pytest.approx(np.sqrt(variance), rel=0.03)
    without = fit.predict({"age": [0.0]}, part="b", exclude="a.id")
    np.testing.assert_allclose(without.iloc[0], fit.summary().loc["b.Intercept"], atol=0.01)


def test_a_subject_is_left_out_of_every_part():
    table = shared_fit().criteria(groups="id").groups
    assert table["rows"].to_dict() == {name: 3 + (name in set(PEOPLE.id)) for name in IDS}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: joint("z ~ shared('a.id')", PEOPLE.assign(id="q")), r"part 'b'.*'a.id\[q\]'"),
        (lambda: joint("z ~ shared('a.id')", PEOPLE.drop(columns="id")), "part 'b'.*'id'"),
        (lambda: joint("z ~ shared('a.ids')"), "Did you mean 'a.id'"),
        (lambda: joint("z ~ shared('id')"), "must start with the name of a part"),
        (lambda: joint("z ~ shared(id)"), "in quotes"),
        (lambda: joint("z ~ age", family="poisson"), "part 'b'.*poisson"),
        (lambda: joint("z ~ age", priors={"age": nl.Normal(0, 1)}), "no parameter 'age'"),
        (
            lambda: joint("z ~ shared('a.id')", marker=nl.Part("y ~ shared('b.id')", VISITS)),
            "each other's terms",
        ),
        (lambda: joint("z ~ age", correlated=["a.id", "b.id"]), "'b.id' is not one"),
        (lambda: joint("z ~ age", correlated="a.id"), "two or more different"),
        (lambda: nl.Part("z ~ age", PEOPLE, priors={}), "Give it to JointModel"),
        (lambda: nl.JointModel({"a": MARKER}), "two or more parts"),
        (lambda: shared_fit().predict(PEOPLE), "Name it with part="),
        (lambda: shared_fit().predict(part="c"), "no part 'c'"),
        (lambda: shared_fit().predict({"age": [1]}, part="b"), "exclude='a.id'"),
        (lambda: shared_fit().predict(part="a", parameter="sigma"), "has no formula"),
    ],
)
def test_bad_input_names_the_part_and_the_cause(request_, message):
    with pytest.raises(nl.NestlapError, match=message):
        request_()


@pytest.mark.parametrize("unit", [1e-7, 1e8])
def test_a_shared_scale_follows_the_units_of_its_source(unit, tmp_path):
    rng = np.random.default_rng(4)
    level, ids = rng.normal(size=40), np.arange(160) % 40
    y, counts = rng.normal(level[ids], 0.7), rng.poisson(np.exp(1 + 0.6 * level))
    outcome = nl.Part("n ~ shared('a.id')", {"id": range(40), "n": counts}, family="poisson")
    plain, scaled = (
        nl.JointModel({"a": nl.Part("y ~ (1 | id)", {"id": ids, "y": k * y}), "b": outcome}).fit()
        for k in (1, unit)
    )
    scaled.save(tmp_path / "fit.nestlap")
    for fit in scaled, nl.load(tmp_path / "fit.nestlap"):
        found = unit * fit.summary().loc["b.id.scale"].to_numpy()
        assert found == pytest.approx(plain.summary().loc["b.id.scale"].to_numpy(), rel=2e-3)
    expected = plain.log_evidence.value - len(y) * np.log(unit)
    assert scaled.log_evidence.value == pytest.approx(expected, abs=5e-3)
