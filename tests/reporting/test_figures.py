import io
import pickle
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import hillside
from hillside.reporting.figures.registry import FigureSpec, render_report_figures
from hillside.reporting.figures.style import escape_label
from tests.reporting.rendering import render_figure
from tests.reporting.special_labels import SPECIAL_LABELS


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def read_svg_texts(path):
    return {"".join(node.itertext()) for node in ElementTree.parse(path).findall(".//{*}text")}


def get_marker_points(ax):
    """Return the coordinates of all markers on `ax`."""
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"])


@pytest.mark.parametrize(
    "figure",
    ["covariates/figures/occupancy", "covariates/figures/levels-zone", "grouped/figures/profile"],
)
def test_special_labels_are_rendered_as_svg_text(reports_directory, figure):
    assert set(SPECIAL_LABELS) <= read_svg_texts(reports_directory / f"{figure}.svg")


def test_escaped_label_is_not_parsed_as_mathtext_or_omitted_from_legend():
    ax = Figure().add_subplot()
    for name in (r"$\nosuch{$", r"\$1 and \$2", "_hidden", "a\x1bb"):
        ax.plot([1], label=escape_label(name))
    assert len(ax.legend().get_texts()) == 4
    ax.figure.savefig(io.BytesIO())


def test_plot_preserves_rc_params_and_emits_no_warning(grouped_result):
    with mpl.rc_context({"font.size": 31, "text.usetex": True}), warnings.catch_warnings():
        warnings.simplefilter("error")
        backend, before = mpl.get_backend(), dict(mpl.rcParams)
        ax = grouped_result.plot("assemblages")
        assert (mpl.get_backend(), dict(mpl.rcParams)) == (backend, before)
        mpl.rcParams["text.usetex"] = False
        ax.figure.savefig(io.BytesIO())
    assert {label.get_fontsize() for label in ax.get_xticklabels()} == {31}


def list_line_colors(ax):
    return {to_hex(line.get_color()) for line in ax.lines}


def test_plot_follows_matplotlib_style_but_report_does_not(grouped_result):
    def render_first_figure():
        return render_figure(grouped_result, FigureSpec("assemblages")).images["svg"]

    expected_svg = render_first_figure()
    assert "#0072b2" in list_line_colors(grouped_result.plot("profile"))
    with plt.style.context(["dark_background", {"figure.figsize": (7, 2)}]):
        series = mpl.rcParams["axes.prop_cycle"].by_key()["color"]
        assert list_line_colors(grouped_result.plot("profile")) == set(map(to_hex, series[:4]))
        ax = grouped_result.plot("assemblages")
        assert render_first_figure() == expected_svg
    assert to_hex(ax.get_facecolor()) == "#000000"
    assert {to_hex(label.get_color()) for label in ax.get_yticklabels()} == {"#ffffff"}
    assert list(ax.figure.get_size_inches()) == [7, 2]


def test_colors_option_replaces_series_colors(grouped_result):
    ax = grouped_result.plot("profile", colors=["red", (0, 0, 1)])
    assert list_line_colors(ax) == {"#ff0000", "#0000ff"}
    with pytest.raises(hillside.InputError, match="colors"):
        grouped_result.plot("profile", colors=["reddish"])


def test_plot_uses_supplied_axes_without_resizing_figure(occupancy_result):
    figure = Figure(figsize=(9, 2))
    left, right = figure.subplots(1, 2)
    assert occupancy_result.plot("estimates", ax=right) is right
    assert right.lines and not left.lines
    assert list(figure.get_size_inches()) == [9, 2] and plt.get_fignums() == []


def test_estimate_does_not_import_matplotlib_and_save_does_not_import_pyplot(tmp_path):
    code = (
        "import sys, hillside, pandas as pd\n"
        "result = hillside.estimate(pd.DataFrame({'species': ['a', 'b'], 'count': [1, 5]}))\n"
        "repr(result)\n"
        "assert 'matplotlib' not in sys.modules\n"
        "result.save(sys.argv[1])\n"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", code, tmp_path], check=True)


def test_plotted_values_equal_table_values(occupancy_result, grouped_result):
    table = occupancy_result.to_frame().query("q == 0 and method != 'observed'")
    ax = occupancy_result.plot("estimates")
    assert list(get_marker_points(ax)[:, 0]) == list(table["estimate"])
    assert list(ax.lines[0].get_xdata()[1::3]) == list(table["upper"])

    expected = occupancy_result.species[["occupancy", "detection"]].to_numpy()
    np.testing.assert_array_equal(get_marker_points(occupancy_result.plot("species")), expected)

    expected = grouped_result.to_frame().query("assemblage == '=1+1' and method == 'chao'")
    points = get_marker_points(grouped_result.plot(assemblage="=1+1"))
    np.testing.assert_array_equal(points, expected[["q", "estimate"]])


def test_map_draws_each_site_at_its_coordinates(occupancy_result, survey_records):
    image = occupancy_result.plot("map").images[0].get_array()
    sites = occupancy_result.sites.merge(survey_records[["site", "x", "y"]].drop_duplicates())
    actual = image[(sites["y"] // 10).astype(int), (sites["x"] // 10).astype(int)]
    assert list(actual) == list(sites["richness"])


@pytest.mark.parametrize("side", ["east", "west"])
def test_prediction_map_uses_sites_of_selected_assemblage(survey_records, side):
    records = survey_records.assign(side=np.where(survey_records["x"] < 30, "west", "east"))
    new_sites = pd.DataFrame({"x": [1.0, 41, 2, 52], "y": [5.0, 6, 17, 28]})
    new_sites["side"] = ["west", "east", "west", "east"]
    result = hillside.estimate(records, by="side", occupancy="~ y", predict=new_sites, ess=50)
    (points,) = result.plot("predictions", assemblage=side).collections
    actual = np.column_stack([points.get_offsets(), points.get_array()])
    expected = result.table("predictions").query("assemblage == @side")
    np.testing.assert_allclose(sorted(actual.tolist()), expected[["x", "y", "expected_richness"]])


def test_histogram_area_equals_fraction_of_draws_in_range(occupancy_result):
    heights, edges, _ = occupancy_result.plot("posterior").patches[0].get_data()
    draws = occupancy_result.draws.query("method == 'occupancy-area'")["hill_0"]
    assert heights @ np.diff(edges) == pytest.approx((draws < edges[-1]).mean())
    assert edges[0] < draws.min() and edges[-1] > occupancy_result.to_frame()["upper"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pie"}, "choose from profile"),
        ({"kind": "posterior"}, "needs a posterior"),
        ({"kind": "effects"}, "needs a model with covariates"),
        ({"kind": "assemblages", "q": 7}, "choose from 0, 1, 2"),
        ({"kind": "ranks", "q": 1}, "no option 'q'"),
        ({"assemblage": "nowhere"}, "expected one of"),
    ],
)
def test_invalid_plot_arguments_raise_input_error(grouped_result, arguments, message):
    with pytest.raises(hillside.InputError, match=message):
        grouped_result.plot(**arguments)
    assert plt.get_fignums() == []


def test_unpickled_result_can_be_plotted(grouped_result):
    assert (
        len(pickle.loads(pickle.dumps(grouped_result)).plot("rarefaction").get_legend().texts) == 4
    )


def test_turnover_figures_match_tables(survey_records):
    result = hillside.turnover(survey_records, visit="none", by="zone")
    table = result.partition.query("component == 'beta' and q == 1")
    assert sorted(get_marker_points(result.plot("beta", q=1))[:, 0]) == sorted(table["estimate"])
    assert len(result.plot().get_yticklabels()) == 8
    cells = result.plot("similarity", index="sorensen").images[0].get_array()
    assert list(cells[np.triu_indices(4, 1)]) == list(
        result.assemblages.query("method == 'chao'")["sorensen"]
    )
    assert result.plot("sites").images[0].get_array().shape == (6, 6)


@pytest.mark.parametrize(
    "rows",
    [
        [("A", 1, "a"), ("A", 1, "b")],
        [("A", 1, "a"), ("A", 2, "a"), ("B", 1, None), ("B", 2, None), ("C", 1, "b")],
        [(f"G{group}", site, f"s{site % (group + 1)}") for group in range(60) for site in range(4)],
    ],
    ids=["one unit", "an empty assemblage", "60 assemblages"],
)
def test_edge_case_datasets_render_figures_without_warnings(rows):
    frame = pd.DataFrame(rows, columns=["assemblage", "site", "species"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figures = render_report_figures(hillside.estimate(frame, q=0))
    assert figures
    assert all(figure.caption and figure.images["png"][1:4] == b"PNG" for figure in figures)


def test_curve_figures_mark_reference_sample(survey_records):
    result = hillside.curve(survey_records, by="zone", bootstraps=10)
    sample = result.to_frame().query("part == 'observed' and q == 1")
    for kind, columns in {"rarefaction": "size", "standardised": "coverage"}.items():
        np.testing.assert_array_equal(
            get_marker_points(result.plot(kind, q=1)), sample[[columns, "estimate"]]
        )
    np.testing.assert_array_equal(
        get_marker_points(result.plot("coverage")), sample[["size", "coverage"]]
    )


@pytest.mark.parametrize("fraction", [0.5, [0.25, 0.5]])
def test_resampling_figures_match_scores(survey_records, fraction):
    result = hillside.resample(survey_records, visit="none", fraction=fraction, replicates=10)
    axis = 0 if fraction == 0.5 else 1
    for kind, column in {"estimates": "mean", "rmse": "rmse"}.items():
        assert sorted(get_marker_points(result.plot(kind))[:, axis]) == sorted(
            result.scores[column]
        )
    assert (
        get_marker_points(result.plot("coverage"))[:, axis].max()
        == 100 * result.scores["coverage"].max()
    )


def test_occupancy_curve_plots_by_size_but_not_by_coverage(survey_records):
    result = hillside.curve(survey_records, method="occupancy", q=0, knots=4)
    expected = result.to_frame().query("part == 'observed'")[["size", "estimate"]]
    np.testing.assert_array_equal(get_marker_points(result.plot()), expected)
    with pytest.raises(hillside.InputError, match="no sample coverage"):
        result.plot("coverage")


def test_non_estimable_occupancy_curve_is_not_plotted(survey_records):
    options = {"by": "zone", "occupancy": "~ zone", "q": 0, "knots": 4, "bootstraps": 10}
    result = hillside.curve(survey_records, **options)
    expected = result.to_frame().query("part == 'observed' and method == 'chao'")
    np.testing.assert_array_equal(get_marker_points(result.plot()), expected[["size", "estimate"]])
    with pytest.raises(hillside.InputError, match=r"no curve to draw .* everywhere"):
        hillside.curve(survey_records, method="occupancy", **options).plot()
