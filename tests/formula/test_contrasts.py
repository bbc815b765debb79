import formulaic
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nestlap as nl
from nestlap.compiler import compile_model

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "f": np.tile(list("abcd"), 24),
        "h": np.repeat(list("uvw"), 32),
        "g": np.arange(96) // 8,
        "x": RNG.normal(3, 1, 96),
        "y": RNG.normal(size=96) + np.tile([0, 1, 3, 2], 24),
    }
)


def reported(formula):
    model = compile_model(formula, DATA)
    term = model.terms[0]
    return pd.DataFrame(term.design @ np.linalg.inv(term.report), columns=term.labels)


@pytest.mark.parametrize(
    "contrast",
    [
        *("contr.sum", "contr.helmert", "contr.poly", "contr.SAS", "contr.treatment", "contr.diff"),
        *("Sum", "Helmert()", "Poly", "Diff", "Treatment('c')", "contr.treatment(base='b')"),
        *("contr.helmert(reverse=False, scale=True)", "Poly(scores=[1, 2, 4, 8])"),
        *("contr.diff(backward=False)", "contrasts=contr.sum"),
    ],
)
@pytest.mark.parametrize("terms", ["{} * x", "{} * C(h, contr.sum)", "0 + {} + h", "h / {}"])
def test_columns_and_names_are_formulaics(contrast, terms):
    formula = "y ~ " + terms.format(f"C(f, {contrast})")
    ours, theirs = reported(formula), formulaic.model_matrix(formula, DATA).rhs
    assert list(ours) == list(theirs)
    assert ours.to_numpy() == approx(theirs.to_numpy(float), abs=1e-9)


@pytest.mark.parametrize(
    ("contrast", "columns"),
    [
        ("contr.sum(4)", [[1, 0, 0, -1], [0, 1, 0, -1], [0, 0, 1, -1]]),
        ("Sum(omit='a')", [[-1, 1, 0, 0], [-1, 0, 1, 0], [-1, 0, 0, 1]]),
        ("helmert", [[-1, 1, 0, 0], [-1, -1, 2, 0], [-1, -1, -1, 3]]),
        ("contr.poly(4)", np.divide([[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]], 20**0.5)
         * [[1], [5**0.5], [1]]),
        ("contr.treatment(4, base=2)", np.eye(4)[[0, 2, 3]]),
        ("contr.treatment(4, 2)", np.eye(4)[[0, 2, 3]]),
        ("contr.treatment, base=3", np.eye(4)[[0, 1, 3]]),
        ("base=4", np.eye(4)[:3]),
        ("contr.treatment(4)", np.eye(4)[1:]),
        ("Treatment(reference=1)", np.eye(4)[[0, 2, 3]]),
        ("Treatment(-1)", np.eye(4)[:3]),
    ],
)  # fmt: skip
def test_counts_and_positions_as_r_and_patsy_take_them(contrast, columns):
    found = reported(f"y ~ C(f, {contrast})").to_numpy()[:4, 1:].T
    assert found == approx(np.array(columns), abs=1e-9)


@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        ("contr.sum(3)", "has 4"),
        ("contr.treatment(base=5)", "not a level"),
        ("contr.treatment(base=0)", "not a level"),
        ("contr.sum, reference='a'", "Cannot use"),
        ("Poly([1, 1, 2, 3])", "4 different numbers"),
    ],
)
def test_contrasts_that_do_not_suit_the_factor(contrast, message):
    with pytest.raises(nl.NestlapError, match=message):
        reported(f"y ~ C(f, {contrast})")


@pytest.mark.parametrize("terms", ["{0} * x + (1 | g)", "{0} + (1 + {0} | g)"])
@pytest.mark.parametrize("contrast", ["contr.sum", "contr.poly"])
def test_contrasts_change_only_what_is_reported(terms, contrast):
    data = DATA[DATA["f"] != "d"]
    plain, coded = (nl.fit("y ~ " + terms.format(f), data) for f in ("f", f"C(f, {contrast})"))
    assert coded.log_evidence.value == approx(plain.log_evidence.value, abs=0.02)
    for ask in (lambda fit: fit.predict(data.tail(2)), lambda fit: fit.marginal_means("f")):
        assert ask(coded)["mean"].tolist() == approx(ask(plain)["mean"].tolist(), abs=0.005)


@pytest.mark.parametrize(
    "name",
    [
        "\u00b5g",
        "m²",
        "\ufb01t",
        "ｘ",
        "e\u0301",
        "\u212b",
        "dose.\u00b5g",
        "yield",
        "x.1",
        "lambda",
    ],
)
def test_names_are_matched_as_typed(name):
    twins = {"\u03bcg": 1.0, "m2": 1.0, "fit": 1.0, "\u00e9": 1.0, "\u00c5": 1.0}
    data = DATA.assign(**twins, **{name: DATA["x"] ** 2 + 1})
    terms = [name, f"log({name})", f"I(1 / {name})", f"sqrt(`{name}`)"]
    model = compile_model("y ~ " + " + ".join(terms), data)
    assert list(model.terms[0].labels) == ["Intercept", *terms]
    assert list(model.scope.table.columns) == ["y", name]
