import datetime
import io
import json
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import grouped, quiet_fit
from scipy import sparse
from storage import write_fixture

import nestlap as nl
from nestlap.compiler.families import FAMILIES
from nestlap.compiler.structured import KINDS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nestlap"


def assert_same(found, fit):
    rows = fit.model.compiled.arguments["data"].iloc[:2]
    for ask in (nl.Fit.summary, lambda f: f.predict(rows), lambda f: f.draws(3, 1)):
        pd.testing.assert_frame_equal(ask(found), ask(fit), rtol=1e-8, atol=1e-10)
    assert found.log_evidence == fit.log_evidence
    assert repr(found) == repr(fit)


def assert_round_trip(fit, path):
    fit.save(path)
    assert_same(nl.load(path), fit)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    head = json.loads(members["fit.json"])
    change(head, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"fit.json": json.dumps(head)}).items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma", "ordinal", "cox"])
def test_families_survive_saving_and_pickling(family, path):
    assert_round_trip(grouped(family), path)
    assert_same(pickle.loads(pickle.dumps(grouped(family))), grouped(family))


def test_a_model_pickles():
    model = cases.areal("bym2").model
    assert_same(pickle.loads(pickle.dumps(model)).fit(), cases.areal("bym2"))


def test_context_objects_survive(path):
    assert_round_trip(cases.areal("bym2"), path)
    data = cases.table().assign(u=np.linspace(0, 1, 120), v=np.arange(120) % 7 / 7)
    context = {"M": cases.square_mesh(), "k": np.int64(2), "unused": print}
    assert_round_trip(quiet_fit("y ~ I(x**k) + matern(u, v, mesh=M)", data, context=context), path)
    context = {"Q": sparse.eye_array(12), "L": data.g.unique()}
    fit = quiet_fit("y ~ generic(g, precision=Q, labels=L)", data, context=context)
    assert_round_trip(fit, path)


def test_column_types_presets_and_notes_survive(path):
    data = cases.table().assign(flag=lambda d: d.n > 6, text=lambda d: np.where(d.n % 2, "é", "ü"))
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(120) // 10, "D")
    data["kind"] = pd.Categorical(data.n % 3, [2, 0, 1])
    data.loc[101, "x"], data.loc[102, "y"] = np.nan, np.nan
    assert_round_trip(
        quiet_fit("y ~ x + flag + text + kind + rw1(day)", data, missing="drop"), path
    )
    assert_round_trip(quiet_fit("RT ~ shape + (1 | ID)", nl.datasets.puzzles(), priors="jzs"), path)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(list("abcdef"), name="id"),
        pd.Index([1, "a", None, 2.5, (1, 2), datetime.date(2020, 1, 1)]),
        pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["p", None]),
        pd.date_range("2020", periods=6, tz="Europe/Oslo"),
        pd.date_range("2020", periods=6, tz="UTC"),
        pd.period_range("2020", periods=6, freq="M"),
        pd.to_timedelta([1, 5, 6, 7, 9, 11], "h"),
        pd.CategoricalIndex(list("aabbcc"), list("cba")),
        pd.interval_range(0, 6),
        pd.Index([1, 2, 3, 4, 5, None], "Int64"),
    ],
)
def test_any_index_survives(index, path):
    quiet_fit("y ~ x", cases.table(rows=6).set_axis(index)).save(path)
    pd.testing.assert_index_equal(nl.load(path).predict().index, index)


@pytest.mark.parametrize(
    "saved", sorted(write_fixture.FOLDER.glob("*.nestlap")), ids=lambda p: p.stem
)
def test_the_permanent_fixtures_still_open(saved):
    expected = json.loads(saved.with_suffix(".json").read_text())
    found = write_fixture.figures(nl.load(saved))
    assert found.pop("names") == expected.pop("names")
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-3)


def test_the_permanent_fixtures_cover_every_family_and_term():
    models = write_fixture.MODELS
    assert all(write_fixture.path_of(name).exists() for name in models)
    assert {options.get("family", "gaussian") for _, options in models.values()} == set(FAMILIES)
    formulas = " ".join(formula for formula, _ in models.values())
    assert [kind for kind in KINDS if f" {kind}(" not in formulas] == []


def test_damage_anywhere_is_an_error_or_harmless(path):
    grouped("poisson").save(path)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for position in rng.integers(0, len(whole), 60):
        path.write_bytes(whole[:position])
        with pytest.raises(nl.StorageError, match="damaged"):
            nl.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        try:
            assert_same(nl.load(path), grouped("poisson"))
        except nl.StorageError:
            refused += 1
    assert refused > 45


def test_other_files_are_refused(path):
    path.write_bytes(pickle.dumps(grouped()))
    with pytest.raises(nl.StorageError, match="not a fit saved by nestlap"):
        nl.load(path)
    grouped().save(path)
    with pytest.raises(nl.StorageError, match="Upgrade"):
        nl.load(rewritten(path, lambda head, _: head.update(version=99)))


def test_a_model_that_is_not_the_saved_one_is_refused(path):
    grouped().save(path)
    rewritten(path, lambda head, _: head["content"]["options"].update(priors=None))
    with pytest.raises(nl.StorageError, match="does not give the densities"):
        nl.load(path)


def test_loading_runs_no_code(path):
    marker = path.with_name("marker")
    grouped().save(path)
    formula = f"y ~ I(open({str(marker)!r}, 'w').close())"
    with pytest.raises(nl.StorageError):
        nl.load(rewritten(path, lambda head, _: head["content"].update(formula=formula)))
    np.save(objects := io.BytesIO(), np.array([{}], object))
    grouped().save(path)
    with pytest.raises(nl.StorageError, match="allow_pickle"):
        nl.load(rewritten(path, lambda _, members: members.update({"0.npy": objects.getvalue()})))
    assert not marker.exists()


def test_code_is_refused_before_anything_is_written(path):
    @dataclass(frozen=True, repr=False)
    class Mine(nl.Exponential):
        pass

    with pytest.raises(nl.StorageError, match=r"function in context\['f'\]"):
        quiet_fit("y ~ f(x)", cases.table(), context={"f": np.tanh}).save(path)
    with pytest.raises(nl.StorageError, match="Mine in `priors`"):
        quiet_fit("y ~ x", cases.table(), priors={"sigma": Mine(1)}).save(path)
    assert not list(path.parent.iterdir())


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    grouped().save(path)
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(nl.StorageError, match="No space"):
        grouped("poisson").save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(nl.load(path), grouped())
