"""Default fits against long MCMC runs and exact quadrature. Each case names its source."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nestlap as nl

FOLDER = Path(__file__).parents[1] / "reference"
CASES = sorted(path.stem for path in FOLDER.glob("*.json"))


@pytest.mark.filterwarnings("error::nestlap.DoubtWarning")
@pytest.mark.parametrize("name", CASES)
def test_within_tolerance(name):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    shipped = getattr(nl.datasets, name, None)
    data = shipped() if shipped else pd.read_csv(FOLDER / f"{name}.csv")
    priors = {key: getattr(nl, kind)(*rest) for key, (kind, *rest) in case["priors"].items()}
    fit = nl.fit(case["formula"], data, priors=priors, **case["options"])
    terms = [fit.latent(term.name) for term in fit.model.joint.terms if not term.fixed]
    tables = pd.concat([fit.summary(), *terms])
    for parameter, want in case["reference"]["parameters"].items():
        noise = want["ess"] ** -0.5
        quantiles = np.array([want["q0.025"], want["q0.5"], want["q0.975"]])
        below, above = np.diff(quantiles) / 1.96
        for got in (tables.loc[parameter].to_numpy(), fit.marginal(parameter).summary()):
            assert abs(got[0] - want["mean"]) / want["sd"] < 0.05 + 3 * noise, parameter
            assert abs(got[1] / want["sd"] - 1) < 0.05 + 4 * noise, parameter
            misses = np.abs(got[2:5] - quantiles) / [below, (below + above) / 2, above]
            assert misses.max() < 0.1 + 10 * noise, parameter
    want, evidence = case["reference"]["log_evidence"], fit.log_evidence
    miss = abs(evidence.value - want["value"])
    assert miss < 0.05 + 0.0005 * len(data) + 3 * want["error"]
    assert miss < 3 * (evidence.error + want["error"]) + 1e-3
    assert evidence.error < 0.1 + 0.001 * len(data)
