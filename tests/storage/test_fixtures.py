"""Files of every released format keep their numbers, whatever becomes of the defaults."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from storage import write_fixture
from storage.files import assert_round_trip, rewritten

import nestlap as nl
from nestlap.compiler import defaults
from nestlap.compiler.families import FAMILIES
from nestlap.compiler.structured import KINDS
from nestlap.geometry import meshing

FOLDER = write_fixture.FOLDER
FIXTURES = sorted(FOLDER.glob("*.nestlap"))


def assert_has_its_numbers(saved):
    expected = json.loads(saved.with_suffix(".json").read_text())
    found = write_fixture.figures(fit := nl.load(saved))
    assert found.pop("names") == expected.pop("names")
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-3)
    return fit


def change_every_default(monkeypatch):
    for preset, old in defaults.PRESETS.items():
        choices = dict.fromkeys(vars(old)) | {"priors": dict.fromkeys(old.priors, "it has gone")}
        monkeypatch.setitem(defaults.PRESETS, preset, defaults.Defaults(**choices))
    for number in ("SMALLEST_ANGLE", "COARSENING", "GROWTH"):
        monkeypatch.setattr(meshing, number, 0.3)
    with pytest.raises(nl.ModelError, match="it has gone"):
        nl.Model("y ~ 0 + (1 | g)", write_fixture.table())


@pytest.mark.parametrize("saved", FIXTURES, ids=lambda saved: saved.stem)
def test_a_fixture_opens_as_its_own_model_and_saves_again(saved, path, monkeypatch):
    change_every_default(monkeypatch)
    fit = assert_has_its_numbers(saved)
    if (name := saved.stem.removeprefix("version-1-")) != saved.stem:
        words = json.loads((FOLDER / "version-1-priors-in-words.json").read_text())
        assert fit.model.priors == words[name]
    assert np.isfinite(fit.draws(20, 0).to_numpy()).all()
    assert_round_trip(fit, path)


@pytest.mark.parametrize(
    "name", ["slopes", "automatic-mesh", "weibull", "cox-tied", "jzs", "r-inla-slopes"]
)
def test_a_new_file_keeps_its_numbers_when_the_defaults_change(name, path, monkeypatch):
    write_fixture.write(name, path)
    change_every_default(monkeypatch)
    assert_has_its_numbers(path)


def test_the_fixtures_cover_every_family_and_term():
    models = [nl.load(saved).model for saved in FIXTURES]
    models = [model.compiled for model in models if hasattr(model.compiled, "parsed")]
    assert {model.family for model in models} == set(FAMILIES)
    assert {call.function for model in models for call in model.parsed.calls} == set(KINDS)


def edited_format_1(path, change):
    shutil.copy(FOLDER / "version-1-weibull.nestlap", path)
    return nl.load(rewritten(path, lambda head, members: change(head["content"])))


@pytest.mark.parametrize(
    ("zone", "step", "offset"),
    [
        ("tzutc()", "<DateOffset: months=1>", "+0000"),
        ("tzfile('/usr/share/zoneinfo/Asia/Kolkata')", "C", "+0530"),
        ("tzoffset('mine', -7200)", None, "-0200"),
        ("pytz.FixedOffset(60)", None, "+0100"),
        (3600.0, None, "+0100"),
    ],
)
def test_format_1_opens_with_zones_and_steps_that_have_no_name(zone, step, offset, path):
    def change(head, members):
        np.save(stream := io.BytesIO(), times.to_numpy())
        members["900.npy"] = stream.getvalue()
        head["content"]["index"] = {"time index": [{"array": 900}, zone, step, None]}

    times = pd.date_range("2024", periods=24, freq="MS")
    shutil.copy(FOLDER / "version-1-weibull.nestlap", path)
    index = nl.load(rewritten(path, change)).model.index
    assert (index.tz_convert(None) == times).all()
    assert index[0].strftime("%z") == offset


def test_format_1_opens_with_a_dot_less_a_column_that_was_not_saved(path):
    fit = edited_format_1(path, lambda content: content.update(formula="time ~ . - died - `a b`"))
    assert list(fit.summary().index) == ["Intercept", "x", "shape"]


def test_format_1_refuses_another_model(path):
    with pytest.raises(nl.StorageError, match="does not give the log density"):
        edited_format_1(path, lambda content: content["options"].update(priors="r-inla"))
