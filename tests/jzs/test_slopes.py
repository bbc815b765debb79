import numpy as np
import pandas as pd
import pytest

import nestlap as nl

RNG = np.random.default_rng(8)
DATA = pd.DataFrame({"ID": np.arange(24) // 6, "k": np.arange(24) % 3, "y": RNG.normal(size=24)})
DATA = DATA.assign(
    dose=DATA["k"] / 2, ms=RNG.integers(300, 900, 24), f=DATA["k"].map("abc".__getitem__)
)


@pytest.mark.parametrize(
    ("fixed", "slope"),
    [("k", "k"), ("scale(k)", "k"), ("1", "dose"), ("1", "ms"), ("f", "log(ms)")],
)
def test_a_covariate_is_not_made_a_factor(fixed, slope):
    formula = f"y ~ {fixed} + (1 | ID) + (1 | ID:{slope})"
    with pytest.raises(nl.FormulaError, match="factors only"):
        nl.Model(formula, DATA, priors="jzs")
    with pytest.raises(nl.FormulaError, match="factors only"):
        nl.jzs.compare("y ~ (1 | ID)", formula, DATA)


def test_anova_refuses_the_slope_of_a_covariate():
    with pytest.raises(nl.FormulaError, match="factors only"):
        nl.jzs.anova("y ~ f + (1 | ID) + (1 | ID:k)", DATA, covariates="k")


def test_numbers_that_are_codes_stay_a_factor():
    def log_bf(fixed, slope):
        null = f"y ~ (1 | ID) + (1 | ID:{slope})"
        return nl.jzs.compare(f"{null} + {fixed}", null, DATA).log_bf

    expected = pytest.approx(log_bf("f", "f"))
    assert log_bf("C(k)", "k") == expected
    assert log_bf("C(dose)", "C(dose)") == expected
    assert log_bf("C(dose)", "dose") == expected
    table = nl.jzs.anova("y ~ dose + (1 | ID) + (1 | ID:dose)", DATA)
    assert table.inclusion["log_bf_all"].iloc[0] == expected
