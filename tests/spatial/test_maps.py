import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from after_fit import cases
from after_fit.cases import quiet_fit
from spatial import patterns

import nestlap as nl
from nestlap.latent.correlation import matern_correlation

HELD = {"field.sd": nl.Fixed(1), "field.range": nl.Fixed(0.6), "sigma": nl.Fixed(0.2)}
SITES = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["x", "y"]).eval("z = x - y")
MESH = {"M": cases.square_mesh()}


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_mean_and_the_sd_each_have_a_colour_bar():
    fit = quiet_fit("z ~ matern(x, y, mesh=M)", SITES, context=MESH, priors=HELD)
    figure = fit.plot("field", values=["mean", "sd"])
    figure.canvas.draw()
    for panel, column in zip(figure.axes, ["mean", "sd"], strict=False):
        np.testing.assert_allclose(panel.collections[0].get_array(), fit.latent("field")[column])
        assert panel.collections[0].colorbar.ax.get_ylabel() == f"field: posterior {column}"
    edges, points = fit.plot("mesh").axes[0].lines
    assert len(edges.get_xdata()) == 3 * (2 * 8 * 9 + 8 * 8)
    assert sorted(points.get_xdata()) == sorted(SITES.x)
    with pytest.raises(nl.ModelError, match="no field 'feild'"):
        fit.plot("mesh", names="feild")
    with pytest.raises(nl.ModelError, match="has none"):
        cases.grouped().plot("correlation")


@pytest.mark.parametrize("columns", ["x", "x, y"])
def test_the_correlation_is_that_of_the_fields_prior(columns):
    mesh = nl.Mesh(np.linspace(-2, 3, 400))
    mesh = mesh if columns == "x" else nl.Mesh.around(SITES[["x", "y"]], max_edge=0.07, margin=1)
    fit = quiet_fit(f"z ~ matern({columns}, mesh=M)", SITES, context={"M": mesh}, priors=HELD)
    distances, curve = fit.plot("correlation").axes[0].lines[0].get_data()
    line = {"x": np.array([0.2, 0.4, 0.8]), "y": np.full(3, 0.5)}
    both = (fit.prior_predictive(6000, 0, new_data=line, scale="link", exclude="fixed")).corr()
    assert both[0].to_numpy() == pytest.approx(np.interp([0, 0.2, 0.6], distances, curve), abs=0.06)


def test_the_correlation_on_a_sphere_meets_the_planes_where_the_range_is_short():
    distances = np.linspace(0, 0.3, 20)
    on_sphere = matern_correlation(distances, 0.1, 2, radius=1.0)
    assert on_sphere == pytest.approx(matern_correlation(distances, 0.1, 2), abs=2e-3)
    assert matern_correlation(np.pi, 4.0, 2, radius=1.0) > 1.5 * matern_correlation(np.pi, 4.0, 2)


def test_a_map_of_the_sphere_runs_across_the_date_line():
    data = SITES.assign(lon=(170 + 20 * SITES.x + 180) % 360 - 180, lat=50 + 10 * SITES.y)
    priors = HELD | {"field.range": nl.Fixed(2000)}
    fit = quiet_fit("z ~ 0 + matern(lon, lat, sphere=True)", data, priors=priors)
    panel = fit.plot("field").axes[0]
    assert 168 < panel.get_xlim()[0] < panel.get_xlim()[1] < 192
    corners = panel.collections[0].get_coordinates()
    lon, lat = np.asarray(corners[50, 200] + corners[51, 201]) / 2
    expected = fit.predict({"lon": [lon - 360], "lat": [lat]})["mean"][0]
    assert panel.collections[0].get_array()[50, 200] == pytest.approx(expected, abs=1e-6)
    assert np.nanmax(np.abs(np.diff(fit.plot("mesh").axes[0].lines[0].get_xdata()))) < 180


def test_areas_are_drawn_on_the_polygons_that_were_fitted():
    squares = [shapely.box(k, 0, k + 1, 1) for k in range(4)]
    areas = gpd.GeoDataFrame({"name": list("abcd"), "y": [1, 5, 2, 9]}, geometry=squares)
    options = {"family": "poisson", "priors": {"name.sd": nl.Fixed(1)}}
    context = {"W": nl.Graph.from_polygons(areas, "name")}
    fit = quiet_fit(
        "y ~ besag(name, graph=W)", areas.iloc[[3, 0, 2, 3]], context=context, **options
    )
    (drawn,) = fit.plot("name").axes[0].collections
    np.testing.assert_allclose(drawn.get_array(), fit.latent("name")["mean"].iloc[[0, 2, 3]])
    assert [path.vertices[:, 0].min() for path in drawn.get_paths()] == [0, 2, 3]


def test_the_intensity_has_a_panel_for_each_mark():
    points = patterns.scatter(lambda x, y: 4.5 + 0 * x, 100, patterns.ISLANDS)
    points["kind"] = np.where(np.arange(len(points)) % 4, "many", "few")
    fit = patterns.fit("~ kind", points, nl.Window(patterns.ISLANDS, marks="kind"))
    figure = fit.plot("intensity")
    for panel, (kind, count) in zip(
        figure.axes, points.groupby("kind").size().items(), strict=False
    ):
        assert (panel.get_title(), len(panel.lines[0].get_xdata())) == (kind, count)
        level = panel.collections[0].get_array().mean()
        assert level == pytest.approx(count / patterns.ISLANDS.area, rel=0.03)
    for what in "predictive", "prior_predictive", "pit", "residuals":
        assert fit.plot(what).axes[0].has_data()


def test_the_nodes_of_a_window_keep_off_the_barrier():
    land = shapely.Point(0.5, 0.5).buffer(0.22)
    cells = patterns.grid(5).drop(index=[7, 11, 12, 13, 17])
    points = patterns.scatter(lambda x, y: 4 + 0 * x, 60, shapely.box(0, 0, 1, 0.2))
    context, formula = MESH | {"land": land}, "~ matern(x, y, mesh=M, barrier=land)"
    nodes = patterns.model(formula, points, cells, context=context).compiled.pattern.nodes
    assert not shapely.contains_xy(land, *nodes.centres.T).any()
    assert nodes.area.sum() == pytest.approx(cells.area.sum())
    for window, message in (patterns.SQUARE, "difference"), (patterns.grid(5), "row 12"):
        with pytest.raises(nl.DataError, match=f"window is on the barrier.*{message}"):
            patterns.model(formula, points, window, context=context)
