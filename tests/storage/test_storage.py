import io
import json
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import grouped, quiet_fit
from scipy import sparse
from storage import write_fixture
from storage.files import assert_round_trip, assert_same, nodes, rewritten

import nestlap as nl
from nestlap.storage.posterior import coordinates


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


def test_a_model_of_arrays_with_built_in_parts_survives(path):
    data, sd = cases.table("binomial"), nl.Hyperparameter("walk.sd", nl.HalfT(3, 1))
    walk = nl.latent.Structured(nl.latent.random_walk(np.arange(12.0), 1), sd)
    slopes = nl.latent.Coefficients([nl.Flat(), nl.Normal(0, 2)])
    terms = [
        nl.Term("b", np.column_stack([np.ones(120), data.x]), slopes, ["one", "x"], fixed=True),
        nl.Term("walk", sparse.eye_array(12, format="csr")[np.arange(120) % 12], walk),
    ]
    y = np.stack([data.y.where(data.index != 104), data.n])
    fit = nl.ArrayModel(y, terms, nl.likelihoods.Binomial("probit"), 0.1).fit()
    assert_round_trip(fit, path)
    assert isinstance(nl.load(path).model, nl.ArrayModel)
    assert_round_trip(nl.ArrayModel(data.y, terms, nl.likelihoods.Poisson()).fit(), path)


def test_an_automatic_mesh_loads_without_the_mesher(path, monkeypatch):
    fit = write_fixture.fitted("automatic-mesh")
    fit.save(path)
    monkeypatch.setitem(sys.modules, "pythoncdt", None)
    with pytest.raises(nl.MissingExtraError):
        write_fixture.fitted("automatic-mesh")
    assert_same(nl.load(path), fit)


def test_the_results_need_only_json_and_numpy(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    (fit := grouped("poisson")).save(path)
    members = np.load(path)
    results = json.loads(members["fit.json"], parse_constant=refuse)["results"]
    summary = results["summary"]
    found = pd.DataFrame(members[summary["values"]], summary["rows"], summary["columns"])
    pd.testing.assert_frame_equal(found, pd.DataFrame(fit.summary()))
    for name, row in found.iterrows():
        values, density, cdf = members[results["marginals"][name]]
        assert np.trapezoid(density, values) == pytest.approx(1, abs=0.005)
        assert np.interp(0.5, cdf, values) == pytest.approx(row["q0.5"], abs=0.01 * row["sd"])
    assert results["log evidence"]["value"] == fit.log_evidence.value
    assert results["priors"] == fit.model.priors


def test_loading_factors_nothing_until_the_field_is_read(path, monkeypatch):
    fit = quiet_fit("y ~ x + (1 | g)", cases.table("poisson", 24), family="poisson")
    fit.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(type(fit.model.joint), "factor", None)
        found = nl.load(path)
        pd.testing.assert_frame_equal(found.summary(), fit.summary())
    pd.testing.assert_frame_equal(found.predict(), fit.predict())


def test_a_loaded_fit_reports_what_was_saved_whatever_the_engine_would_say(path, monkeypatch):
    fit = quiet_fit("y ~ x + (1 | g)", cases.table("poisson", 24), family="poisson")
    fit.diagnostics.doubts = ("A doubt that only the saving release had.",)
    fit.save(path)
    sd = fit.marginal("g.sd")
    monkeypatch.setattr(type(fit.posterior), "hyperparameter", None)
    found = pickle.loads(pickle.dumps(nl.load(path)))
    pd.testing.assert_frame_equal(found.summary(), fit.summary(), check_exact=True)
    assert found.diagnostics.doubts == fit.diagnostics.doubts
    np.testing.assert_allclose(found.marginal("g.sd").summary(), sd.summary(), rtol=1e-12)
    assert found.marginal("g.sd").transform(np.square).mean() == pytest.approx(
        sd.transform(np.square).mean(), rel=1e-3
    )


@pytest.mark.parametrize("bounds", [(-1, 1), (0, 1), (-5, 0), (2, np.inf), (0, np.inf)])
def test_a_value_that_rounds_to_its_bound_has_a_finite_coordinate(bounds):
    sigma = nl.Hyperparameter("v", nl.Normal(0, 1), bounds, min(bounds) + 0.5)
    term = nl.Term("b", np.ones((2, 1)), nl.latent.Coefficients([nl.Normal(0, 1)]))
    joint = nl.ArrayModel([0, 1], [term], nl.likelihoods.Gaussian(sigma)).joint
    theta = coordinates(joint, ["v"], np.array(bounds, float)[:, None])
    assert np.isfinite(theta).all()
    np.testing.assert_allclose(
        joint.parameters.natural(theta)[0].clip(max=1e9), np.clip(bounds, None, 1e9), atol=1e-13
    )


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


def doubled(array):
    array["parts"][0] = [2 * number for number in array["parts"][0]]
    return array


def block(head):
    return head["model"]["observations"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda head: head.update(version=3),
        lambda head: block(head)["likelihood"].update({"$record": "tweedie"}),
        lambda head: block(head)["likelihood"].update(power=1.5),
        lambda head: block(head)["data"].update(se=block(head)["data"]["y"]),
        lambda head: block(head)["predictors"].update(sigma=None),
        lambda head: head["posterior"].update(importance=[]),
    ],
)
def test_a_file_from_a_later_release_is_not_called_damaged(change, path):
    grouped().save(path)
    with pytest.raises(nl.StorageError, match=r"from a later release.*Upgrade") as error:
        nl.load(rewritten(path, lambda head, _: change(head)))
    assert "damaged" not in str(error.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("kind", "field", "value", "figure"),
    [
        ("exponential prior", "rate", lambda rate: 9 * rate, "log density"),
        ("correlated", "mapping", doubled, "value of g.sd"),
        ("effect", "report", doubled, "elements of fixed"),
        ("factor", "levels", lambda levels: levels[::-1], "predictions"),
    ],
)
def test_a_model_that_is_not_the_saved_one_is_refused(kind, field, value, figure, path):
    def change(head, members):
        found = next(node for node in nodes(head) if node.get("$record") == kind)
        found[field] = value(found[field])

    write_fixture.fitted("slopes").save(path)
    with pytest.raises(nl.StorageError, match=f"does not give the {figure}"):
        nl.load(rewritten(path, change))


def test_loading_runs_no_code(path):
    def change(head, members):
        found = next(n for n in nodes(head) if n.get("parts") == [["name", "x"]])
        found["parts"] = [["call", "open", [["constant", str(marker)], ["constant", "w"]], {}]]

    marker = path.with_name("marker")
    grouped().save(path)
    with pytest.raises(nl.StorageError, match="'open'"):
        nl.load(rewritten(path, change))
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
    with pytest.raises(nl.StorageError, match="frozenset in the index"):
        quiet_fit("y ~ x", cases.table().rename(lambda k: frozenset([k]))).save(path)
    term = nl.Term("b", np.ones((2, 1)), nl.latent.Coefficients([nl.Normal(0, 1)]))
    own = nl.likelihoods.Gaussian(nl.Hyperparameter("sigma", Mine(1)))
    with pytest.raises(nl.StorageError, match="Mine in the model"):
        nl.ArrayModel([0, 1], [term], own).fit().save(path)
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


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_saving_keeps_permissions_and_follows_links(mode, path, monkeypatch):
    def watch(*arguments, write=np.lib.format.write_array, **options):
        seen.update(file.stat().st_mode & 0o777 for file in path.parent.glob(".*"))
        write(*arguments, **options)

    seen, link = set(), path.parent / "links" / "latest"
    link.parent.mkdir(), link.symlink_to(f"../{path.name}")
    grouped().save(link)
    path.chmod(mode)
    monkeypatch.setattr(np.lib.format, "write_array", watch)
    grouped("poisson").save(link)
    assert link.is_symlink()
    assert seen == {mode} == {path.stat().st_mode & 0o777}
    assert_same(nl.load(path), grouped("poisson"))


def test_only_an_ordinary_file_is_replaced(tmp_path):
    with pytest.raises(nl.StorageError, match="not an ordinary file"):
        grouped().save(tmp_path)
