import itertools
import random

import formulaic
import numpy as np
import pandas as pd
import pytest

from nestlap.compiler import compile_model
from nestlap.errors import DataError, FormulaError, LimitError, NestlapError
from nestlap.formula import Scope, contrasts, parse_formula, product_name
from nestlap.formula.coding import Coding
from nestlap.tables import read_table

rng = np.random.default_rng(0)
ROWS = 300
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=ROWS),
        "x": rng.normal(3, 2, ROWS),
        "z": rng.lognormal(size=ROWS),
        "poids né": rng.lognormal(size=ROWS),
        "flag": rng.random(ROWS) < 0.4,
        "n": rng.integers(1, 4, ROWS),
        "a": rng.choice(["u", "v", "w"], ROWS),
        "b": pd.Categorical(rng.choice(["lo", "hi"], ROWS), ["lo", "hi"]),
    }
)
SCOPE = Scope(read_table(DATA, DATA.columns))


def assert_matches_formulaic(right):
    coding = Coding(parse_formula(f"y ~ {right}").fixed, SCOPE)
    expected = formulaic.model_matrix(right, DATA, context={})
    assert coding.names == list(expected.columns), right
    columns = expected.to_numpy(float)
    np.testing.assert_allclose(coding.reported(SCOPE), columns, atol=1e-10)
    np.testing.assert_allclose(columns @ coding.to_reported, coding.standard(SCOPE), atol=1e-8)
    assert np.linalg.slogdet(coding.to_reported).sign != 0


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "a * b * x",
        "0 + a",
        "a:b",
        "a/x - 1",
        "(a + b + x)**2 - a:b",
        "x:z",
        "x:z + x",
        "flag * a",
        "log(z) + np.sqrt(z) + I(x**2) + {x * z}",
        "C(n) * x",
        "C(a, contr.treatment('v')) * b",
        "C(a, levels=['w', 'u', 'v'])",
        "scale(x) + center(z):a",
        "poly(x, 3) * b + poly(z, 2, raw=True)",
        "bs(x, df=5) + bs(z, knots=[1, 2], degree=2)",
        "`poids né` + log(`poids né`)",
        "I(a == 'u') + I((x > 2) & (z < 1))",
    ],
)
def test_names_and_columns_are_formulaics(right):
    assert_matches_formulaic(right)


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_match_formulaic(seed):
    choose = random.Random(seed)
    variables = ["a", "b", "C(n)", "x", "z", "poly(`poids né`, 2)"]
    terms = [
        choose.choice(":*/").join(choose.sample(variables, choose.randint(1, 3)))
        for _ in range(choose.randint(1, 4))
    ]
    assert_matches_formulaic(" + ".join(terms) + choose.choice(["", " - 1"]))


def test_transforms_keep_what_they_learnt():
    model = compile_model("y ~ poly(x, 2) + scale(log(z)) * a + bs(`poids né`, df=4)", DATA)
    new = model.encode(DATA.iloc[[7]])
    np.testing.assert_allclose(new.designs[0], model.terms[0].design[[7]], atol=1e-12)


def test_the_parts_of_a_formula():
    formula = parse_formula(
        "y ~ x + (x || a/b) + offset(log(z)) + field(a, graph=W, over=ar1(t)) + (0 + z | n)"
    )
    assert list(map(product_name, formula.fixed)) == ["Intercept", "x"]
    groups = [(g.name, list(map(product_name, g.effects)), g.correlated) for g in formula.groups]
    both = ["Intercept", "x"]
    assert groups == [("a", both, False), ("a:b", both, False), ("n", ["z"], True)]
    assert [offset.text for offset in formula.offsets] == ["log(z)"]
    (call,) = formula.calls
    assert (call.function, call.keywords["over"].function) == ("field", "ar1")
    assert call.columns({"W"}, {"W"}) == ["a", "t"]


def test_dots_references_and_the_context():
    data = DATA[["y", "x", "a"]].rename(columns={"x": "Sepal.Length"})
    assert compile_model("y ~ . - a", data).terms[0].labels == ["Intercept", "Sepal.Length"]
    context = {"origin": 2.0, "cube": lambda x: x**3}
    term = compile_model("y ~ cube(Sepal.Length - origin)", data, context=context).terms[0]
    np.testing.assert_allclose(term.design @ np.linalg.inv(term.report)[:, 1], (DATA.x - 2) ** 3)
    labels = compile_model("y ~ C(n, reference=2)", DATA).terms[0].labels
    assert labels[1:] == ["C(n, reference=2)[T.1]", "C(n, reference=2)[T.3]"]


@pytest.mark.parametrize("name", ["class", "µg", "dose (mg/m²)", "a + b"])
def test_any_name_works_in_backticks(name):
    model = compile_model(f"y ~ `{name}` + log(`{name}`)", DATA.rename(columns={"z": name}))
    assert model.terms[0].labels == ["Intercept", name, f"log(`{name}`)"]


def test_the_context_cannot_stand_in_for_a_column():
    with pytest.raises(FormulaError, match="w must be one number"):
        compile_model("y ~ I(w * x)", DATA, context={"w": np.ones(ROWS)})


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("x + z", FormulaError, "needs a response"),
        ("y + z ~ x", FormulaError, "one response"),
        ("y ~ x + y", FormulaError, "both sides"),
        ("y ~ 0", FormulaError, "no term"),
        ("y ~ x + 1 | a", FormulaError, "parentheses"),
        ("y ~ x * (1 | a)", FormulaError, "on its own"),
        ("y ~ (0 | a)", FormulaError, "effects before the bar"),
        ("y ~ poids né", FormulaError, "backticks"),
        ("y ~ 2:x", FormulaError, "constant 2"),
        ("y ~ I(x^2)", FormulaError, r"write \*\*"),
        ("y ~ lgo(z)", FormulaError, "Did you mean 'log'"),
        ("y ~ x:offset(z)", FormulaError, "on its own"),
        ("y ~ cbind(n, n)", FormulaError, "whole left side"),
        ("y ~ log(z, x)", FormulaError, "takes 1 argument"),
        ("y ~ I(2)", FormulaError, "not a column"),
        ("y ~ poly(n, 3)", FormulaError, "distinct values"),
        ("y ~ C(a, contr.summ)", FormulaError, "reference"),
        ("y ~ open('file')", FormulaError, "cannot be used"),
        ("y ~ I(x[0])", FormulaError, "not allowed"),
        ("y ~ I((x + 1).real)", FormulaError, "not allowed"),
        ("y ~ I(lambda: x)", FormulaError, "not allowed"),
        ("y ~ I(x * ROWS)", DataError, "no column 'ROWS'"),
        ("y ~ log(x)", DataError, r"'log\(x\)' is infinite or undefined in rows"),
        ("y ~ log(a)", DataError, "'a' holds text"),
        ("y ~ I(a == 'U')", DataError, "Did you mean 'u'"),
        ("y ~ C(a, 'q')", DataError, "not a level"),
        ("y ~ C(x):C(z)", LimitError, "90,000 columns"),
        ("y ~ (a + b + x + z + n)**12", LimitError, "expands"),
    ],
)
def test_bad_formulas(formula, error, message):
    with pytest.raises(error, match=message):
        compile_model(formula, DATA)


@pytest.mark.filterwarnings("ignore::nestlap.errors.NestlapWarning", "ignore::SyntaxWarning")
def test_garbled_formulas_compile_or_raise_our_errors():
    choose = random.Random(1)
    pieces = [*"xzabn10+-*:/|()~.,^`'[]{}= ", "||", "**", "log(", "C(", "I(", "poly(", "offset("]
    starts = ["y ~ a * x + (1 + z | b)", "log(z) ~ poly(x, 2) + C(n, 2) + offset(x) + (1 | a/b)"]
    compiled = 0
    for start in itertools.islice(itertools.cycle(starts), 1500):
        text = list(start)
        for _ in range(choose.randint(1, 3)):
            at = choose.randrange(len(text))
            text[at : at + choose.randint(0, 2)] = [choose.choice(pieces)]
        try:
            model = compile_model("".join(text), DATA)
        except NestlapError:
            continue
        compiled += 1
        assert all(np.isfinite(term.design.sum()) for term in model.terms)
    assert compiled > 30


@pytest.mark.parametrize("levels", [2, 3, 7])
def test_contrasts_are_orthonormal_and_sum_to_zero(levels):
    coding = contrasts(levels)
    np.testing.assert_allclose(coding @ coding.T, np.eye(levels) - 1 / levels, atol=1e-15)
