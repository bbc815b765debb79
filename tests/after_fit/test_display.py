import io
import signal
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from after_fit import cases
from after_fit.cases import grouped, quiet_fit

import nestlap as nl
from nestlap.runtime import progress


@pytest.fixture(autouse=True)
def offscreen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


def test_marginals_are_drawn_against_their_priors():
    fit = grouped()
    axes = drawn(fit.plot())
    assert [panel.get_xlabel() for panel in axes] == fit.summary().index.tolist()
    posterior, prior = axes[-1].lines
    np.testing.assert_allclose(
        posterior.get_ydata(), fit.marginal("sigma").pdf(posterior.get_xdata())
    )
    np.testing.assert_allclose(prior.get_ydata(), np.exp(-prior.get_xdata()))


def test_forests_show_the_medians_on_the_axes_given():
    figure, panel = plt.subplots()
    assert grouped().plot("g", ax=panel) is figure
    np.testing.assert_allclose(panel.lines[-1].get_xdata(), grouped().latent("g")["q0.5"])


def test_smooths_are_drawn_along_their_dates():
    data = nl.datasets.nile().assign(t=pd.date_range("1871", periods=100, freq="YS"))
    fit = quiet_fit("flow ~ rw1(t)", data)
    line = drawn(fit.plot("t"))[0].lines[-1]
    np.testing.assert_array_equal(line.get_xdata(), data.t)
    np.testing.assert_allclose(line.get_ydata(), fit.latent("t")["mean"])


def test_areas_are_matched_to_their_shapes_by_label():
    fit, square = cases.areal(), np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    shapes = {
        str(k): {"type": "Polygon", "coordinates": [square + divmod(k, 5)]}
        for k in range(24, -1, -1)
    }
    (areas,) = drawn(fit.plot("area", geometry=shapes, values="sd"))[0].collections
    np.testing.assert_allclose(areas.get_array(), fit.latent("area")["sd"])
    np.testing.assert_array_equal(areas.get_paths()[7].vertices[0], [1, 2])
    points = pd.DataFrame({"area": range(25), "east": range(25), "north": 0.0})[::-1]
    values = pd.Series([5.0, 3.0], [2, 0])
    (nodes,) = fit.plot("area", geometry=points, values=values).axes[0].collections
    assert nodes.get_array()[:3].tolist() == [3, None, 5]
    del shapes["3"]
    with pytest.raises(nl.DataError, match="lacks the areas '3'"):
        fit.plot("area", geometry=shapes)


def test_a_graph_alone_is_laid_out_with_neighbours_close():
    places = drawn(cases.areal().plot("area"))[0].collections[0].get_offsets()
    nearest = np.argsort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)[:, 1]
    assert cases.lattice(5).adjacency[np.arange(25), nearest].all()


def test_a_mesh_field_is_mapped():
    data = cases.table().assign(u=np.linspace(0, 1, 120), v=np.arange(120) % 7 / 7)
    fit = quiet_fit("y ~ matern(u, v, mesh=M)", data, context={"M": cases.square_mesh()})
    (field,) = drawn(fit.plot("field"))[0].collections
    np.testing.assert_allclose(field.get_array(), fit.latent("field")["mean"])


@pytest.mark.parametrize("family", ["binomial", "weibull"])
def test_predictive_checks(family):
    for kind in ("predictive", "prior_predictive"):
        assert "observed" in drawn(grouped(family).plot(kind))[0].get_legend_handles_labels()[1]
    heights = drawn(grouped(family).plot("pit"))[0].patches[0].get_data().values
    assert heights.mean() == pytest.approx(1)


def test_awkward_labels_are_neither_mathematics_nor_html():
    name = "<b>$^{$"
    data = cases.table().assign(g=lambda d: "<i>$_$" + d.g).rename(columns={"x": name, "y": "$_^$"})
    fit = quiet_fit(f"`$_^$` ~ `{name}` + (1 | g)", data)
    for what in ("marginals", "forest", "g", "predictive"):
        assert drawn(fit.plot(what))
    for shown in (fit, fit.criteria("g"), fit.diagnostics):
        html = shown._repr_html_()
        assert "&lt;b&gt;" in html and "<b>" not in html and "<i>" not in html


def test_unknown_plots_are_refused():
    with pytest.raises(nl.ModelError, match="Did you mean 'forest'"):
        grouped().plot("forrest")
    with pytest.raises(nl.ModelError, match="are for maps"):
        grouped().plot("g", geometry={})


@pytest.mark.parametrize(
    ("terminal", "patience", "shown"), [(True, -1, True), (True, 1e9, False), (False, -1, False)]
)
def test_a_progress_bar_needs_a_long_fit_and_a_terminal(monkeypatch, terminal, patience, shown):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    grouped().model.fit()
    assert ("points" in stream.getvalue()) == shown


@pytest.mark.parametrize("after", [1, 3])
def test_ctrl_c_stops_a_fit_at_once_and_spoils_nothing(monkeypatch, after):
    model, batches = grouped("poisson").model, []

    def advance(_, count):
        batches.append(count)
        if len(batches) == after:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.Progress, "advance", advance)
        model.fit()
    signal.signal(signal.SIGINT, previous)
    assert len(batches) == after
    assert model.fit().summary().equals(grouped("poisson").summary())
