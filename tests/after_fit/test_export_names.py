import numpy as np
import pandas as pd
import pytest

import nestlap as nl

RNG = np.random.default_rng(6)
NAMES = ["y", "draw", "draw_", "row", "g_level", "g_effect", "a/b", "a∕b", "sigma_", "posterior"]
DATA = pd.DataFrame(RNG.normal(size=(40, len(NAMES))), columns=NAMES).assign(
    g=np.arange(40) % 5, chain=np.arange(40) % 4, g_level_=np.arange(40) % 3
)


@pytest.mark.filterwarnings("ignore::nestlap.errors.DoubtWarning")
@pytest.mark.parametrize(
    ("formula", "route"),
    [
        ("y ~ draw + draw_ + row + posterior + `a/b` + `a∕b`", "fit"),
        ("y ~ g + g_effect + (1 | g) + (1 | chain)", "fit"),
        ("g_level ~ (1 | g) + (1 | g_level_)", "fit"),
        ("row ~ g_level + (1 | g)", "fit"),
        ("row ~ g_level + draw + draw_ + (1 | g)", "sample"),
    ],
)
def test_every_parameter_is_exported(formula, route):
    model = nl.Model(formula, DATA)
    result = model.fit() if route == "fit" else model.sample(20, 2, warmup=40)
    tree = result.to_arviz(40, seed=1) if route == "fit" else result.to_arviz()
    exported = np.column_stack([v.data.reshape(40, -1) for v in tree.posterior.data_vars.values()])
    assert exported.shape == result.draws(40, seed=1).shape
    assert len(np.unique(exported[0])) == exported.shape[1]
    for group in ("observed_data", "log_likelihood", "posterior_predictive"):
        (variable,) = tree[group].data_vars.values()
        assert variable.dims[-1] == "row"


def test_a_response_named_as_a_parameter_leaves_it_a_scalar():
    tree = nl.fit("sigma ~ 1", {"sigma": DATA["y"]}).to_arviz(8, seed=0)
    assert tree.posterior["sigma"].dims == ("chain", "draw")
    assert tree.observed_data["sigma"].data.tolist() == DATA["y"].tolist()
