"""`trend` without a model, and the summaries of a model's draws, against direct computation."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hillside
from hillside.analysis import trend as trend_analysis
from hillside.errors import ConvergenceError
from hillside.results.season_draws import SeasonDraws

YEARS = [2001, 2002, 2004, 2005]


def simulate_records(**parameters):
    """Return the records of a decline, without the year 2003, and with two zones of sites."""
    defaults = {"species": 20, "sites": 16, "seasons": 5, "visits": 1, "trend": -0.3}
    table = hillside.simulate(median_detection=0.6, **defaults | parameters).to_frame()
    table["zone"] = np.where(table["site"] <= "site08", "north", "south")
    return table[table["year"] != "2003"]


@pytest.fixture(scope="module")
def records():
    return simulate_records()


@pytest.fixture(scope="module")
def result(records):
    return hillside.trend(records, season="year")


def select_rows(result, name, **values):
    table = result.table(name)
    return table[(table[list(values)] == pd.Series(values)).all(axis=1)]


def test_values_at_equal_coverage_match_curve(records, result):
    curves = hillside.curve(records, by="year", coverage=result.coverage, bootstraps=10).to_frame()
    expected = curves.sort_values(["assemblage", "q"])["estimate"].to_numpy()
    actual = select_rows(result, "estimates", method="coverage")["estimate"].to_numpy()
    assert actual == pytest.approx(expected, rel=1e-6)


def test_slope_is_least_squares_on_uneven_years(records, result):
    richness = records.groupby("year")["species"].count() / 16
    (row,) = select_rows(result, "slopes", quantity="site_richness").to_dict("records")
    assert row["estimate"] == pytest.approx(stats.linregress(YEARS, np.log(richness)).slope)
    assert row["percent"] == pytest.approx(100 * np.expm1(row["estimate"]))
    assert row["long_run_lower"] <= row["lower"] < row["estimate"] < row["upper"] < 0
    assert "No survey was made in 2003" in " ".join(result.notes)


def test_resampling_sites_gives_the_paired_t_interval(records, result):
    by_site = records.groupby(["site", "year"])["species"].count().unstack()
    lower, upper = stats.ttest_rel(by_site["2002"], by_site["2001"]).confidence_interval()
    row = select_rows(result, "changes", quantity="site_richness", to="2002").iloc[0]
    assert row["estimate"] == pytest.approx((lower + upper) / 2)
    assert row["upper"] - row["lower"] == pytest.approx(upper - lower, rel=0.12)


def test_observed_gains_and_losses_are_set_differences(records, result):
    first, last = (set(records["species"][records["year"] == y].dropna()) for y in ("2001", "2005"))
    rows = select_rows(result, "turnover", **{"from": "2001", "to": "2005"})
    expected = [len(last - first), len(first - last), len(first ^ last) / len(first | last)]
    assert rows["estimate"].tolist()[:3] == pytest.approx(expected)


def test_periods_average_their_seasons(records, result):
    values = select_rows(result, "estimates", method="observed", q=1)["estimate"].to_numpy()
    compared = hillside.trend(records, periods="late=2003:2005,2001:2002").table("changes")
    row = compared.query("method == 'observed' and quantity == 'hill_1'").iloc[0]
    assert (row["from"], row["to"]) == ("2001:2002", "late")
    assert row["estimate"] == pytest.approx(values[2:].mean() - values[:2].mean())
    pd.testing.assert_frame_equal(result.compare_periods("late=2003:2005", "2001:2002"), compared)


@pytest.mark.parametrize("option", ["by", "treatment"])
def test_difference_between_trends_is_the_difference_of_slopes(records, option):
    result = hillside.trend(records, periods=[2001, 2005], **{option: "zone"})
    north, south = select_rows(result, "slopes", method="coverage", quantity="hill_2")["estimate"]
    row = select_rows(result, "differences", method="coverage", quantity="hill_2").iloc[0]
    assert (row["assemblage"], row["minus"]) == ("south", "north")
    assert row["estimate"] == pytest.approx(south - north)
    keys = {"method": "coverage", "quantity": "hill_2"}
    north, south = 1 + select_rows(result, "changes", **keys)["percent"] / 100
    relative = select_rows(result, "period-differences", **keys)["estimate"].item()
    assert relative == pytest.approx(100 * (south / north - 1))
    assert "relative to north" in repr(result).replace("\n ", "")


def test_season_without_detections_has_no_diversity_and_no_weight_in_slopes(records):
    empty = records[records["year"] == "2005"].drop_duplicates("site").assign(species=None)
    result = hillside.trend(pd.concat([records, empty.assign(year="2006")]))
    assert (
        select_rows(result, "estimates", season="2006", method="observed", q=0)["estimate"].item()
        == 0
    )
    expected = hillside.trend(records).table("slopes")["estimate"]
    assert result.table("slopes")["estimate"].tolist() == pytest.approx(expected.tolist())


def test_two_seasons_have_no_long_run_interval(records):
    result = hillside.trend(records[records["year"].isin(["2001", "2005"])])
    slopes = result.table("slopes")
    assert slopes["long_run_lower"].isna().all()
    assert slopes["lower"].notna().all()
    assert "falling" not in " ".join(result.format_headline())


def test_one_site_gives_observed_values_without_intervals(records):
    result = hillside.trend(records[records["site"] == "site01"])
    assert set(result.to_frame()["method"]) == {"observed"}
    assert result.table("slopes")[["lower", "probability_positive"]].isna().all(axis=None)
    assert "at least 3 sites" in " ".join(result.format_notes())


def test_species_that_was_not_looked_for_is_not_a_loss(records):
    wide = pd.crosstab([records["site"], records["year"]], records["species"], dropna=False)
    wide = wide.loc[:, wide.columns.notna()].astype(object).reset_index()
    name = wide.columns[2:][wide.iloc[:, 2:].sum().argmax()]
    missing = wide.assign(**{name: wide[name].where(wide["year"] != "2005", "NA")})
    tables = [
        select_rows(hillside.trend(data), "estimates", method="coverage")
        for data in (missing, wide.drop(columns=name))
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"season": "zone", "season_order": "north,south", "by": "zone"}, "has one season"),
        ({"method": "occupancy"}, "needs repeat visits"),
        ({"method": "chao"}, "occupancy or coverage"),
        ({"occupancy": "~ zone"}, "is for the occupancy model"),
        ({"periods": "2001"}, "different seasons or ranges"),
        ({"periods": "2001,spring"}, "none of the seasons"),
        ({"periods": "2001,2003"}, "no survey was made"),
        ({"treatment": "fire"}, "no covariate 'fire'"),
        ({"treatment": "year"}, "changes at the sites"),
        ({"coverage": 95}, "above 0 and below 1"),
        ({"total_units": 100}, "no effect on a trend"),
    ],
)
def test_invalid_option_names_the_cause(records, options, message):
    with pytest.raises(hillside.InputError, match=message):
        hillside.trend(records, **{"visit": "visit", **options})


def test_one_season_and_no_sites_are_errors(records):
    with pytest.raises(hillside.InputError, match=r"one season \('2001'\)"):
        hillside.trend(records[records["year"] == "2001"])
    totals = records.groupby(["year", "species"]).size().reset_index(name="count")
    with pytest.raises(hillside.InputError, match="site"):
        hillside.trend(totals)


@pytest.fixture
def known_draws(monkeypatch):
    """Replace the sampler by draws near known occupancies of 3 seen and 2 unseen species."""
    occupancy = np.array([[8, 4, 0, 1], [6, 4, 0, 1], [2, 4, 2, 0], [0, 4, 3, 0]]) / 10

    def return_draws(context, group_of_site):
        draws = occupancy * np.exp(np.linspace(-0.01, 0.01, 101))[:, None, None, None]
        return SeasonDraws(
            occupancy=draws,
            multiplicity=np.tile([1.0, 1, 1, 2], (101, 1)),
            species_index=np.array([0, 1, 2, -1]),
            site_counts=np.array([16]),
            detection=np.full((101, 4, 3), 0.5),
            species_trends=np.tile([-1.0, 0, 1], (101, 1, 1)),
            tables={},
            parameters={},
            diagnostics=pd.DataFrame({"quantity": ["richness"], "ess": [500.0], "rhat": [1.0]}),
            description="A model.",
        )

    monkeypatch.setattr(trend_analysis, "fit_season_model", return_draws)
    return occupancy


def simulate_three_species():
    return simulate_records(species=3, visits=2, median_occupancy=0.6)


def test_model_summaries_match_known_draws(known_draws):
    result = hillside.trend(simulate_three_species())
    values = select_rows(result, "estimates", method="occupancy")["estimate"].to_numpy()
    expanded = known_draws[:, [0, 1, 2, 3, 3]]
    expected = [[(row > 0).sum(), np.exp(stats.entropy(row))] for row in expanded]
    assert values.reshape(4, 3)[:, :2] == pytest.approx(np.array(expected))
    species = select_rows(result, "species", method="occupancy")
    change = 4 * stats.linregress(YEARS, expanded.sum(axis=1)).slope
    assert species["contribution"].sum() == pytest.approx(change, rel=1e-3)
    assert species["probability_lost"].tolist()[:3] == [1, 0, 0]
    keys = {"method": "occupancy", "from": "2001", "to": "2005"}
    assert select_rows(result, "turnover", **keys)["estimate"].tolist() == pytest.approx(
        [1, 3, 4 / 5, 13 / 21]
    )
    assert "species per site is falling" in result.format_headline()[0]
    assert "1 species lost sites: sp1" in " ".join(result.format_headline())


def test_unconverged_model_leaves_observed_values_and_exit_status_3(
    monkeypatch, run_command, tmp_path
):
    def raise_convergence_error(context, group_of_site):
        raise ConvergenceError("the sampler did not converge")

    monkeypatch.setattr(trend_analysis, "fit_season_model", raise_convergence_error)
    simulate_three_species().to_csv(tmp_path / "birds.csv", index=False)
    output = run_command("trend", tmp_path / "birds.csv")
    assert output.exit_status == 3
    assert "as observed" in output.stdout
    assert "occupancy has no estimate: the sampler did not converge" in output.stderr


def test_star_tree_and_distant_species_reproduce_taxonomic_values(known_draws, tmp_path):
    names = ["sp1", "sp2", "sp3"]
    (tmp_path / "star.nwk").write_text("(sp1:1,sp2:1,sp3:1);")
    result = hillside.trend(
        simulate_three_species(),
        method="all",
        diversity="taxonomic,phylogenetic,functional",
        tree=tmp_path / "star.nwk",
        distances=pd.DataFrame(1 - np.eye(3), names, names),
        tau=0.5,
    )
    table = result.to_frame()
    assert table.columns[-1] == "diversity"
    values = table.pivot(index=["method", "season", "q"], columns="diversity", values="estimate")
    for kind in ("phylogenetic", "functional"):
        assert values[kind].to_numpy() == pytest.approx(values["taxonomic"].to_numpy(), rel=1e-4)
    shares = select_rows(result, "estimates", method="occupancy", diversity="phylogenetic", q=0)
    assert shares["unseen_share"].tolist() == pytest.approx([0.5, 0.5, 0, 0])


def test_observed_phylogenetic_diversity_matches_estimate(tmp_path):
    (tmp_path / "tree.nwk").write_text("((sp1:1,sp2:1):2,sp3:3);")
    records = simulate_records(species=3, median_occupancy=0.6)
    options = {"method": "observed", "diversity": "phylogenetic", "tree": tmp_path / "tree.nwk"}
    expected = hillside.estimate(records, by="year", bootstraps=10, **options).to_frame()
    actual = hillside.trend(records, **options).to_frame()
    assert actual["estimate"].to_numpy() == pytest.approx(expected["estimate"].to_numpy())


def test_command_prints_the_documented_columns(records, run_command, tmp_path):
    records.to_csv(path := tmp_path / "birds.csv", index=False)
    arguments = ("trend", path, "--season", "year", "--format")
    columns = run_command(*arguments, "csv").table.columns
    assert ",".join(columns) == "assemblage,method,season,q,estimate,lower,upper"
    columns = run_command(*arguments, "csv", "--table", "slopes").table.columns[:7]
    assert (
        ",".join(columns) == "assemblage,method,quantity,estimate,lower,upper,probability_positive"
    )
    content = json.loads(run_command(*arguments, "json").stdout)
    assert "does not correct for detection" in " ".join(content["notes"])
    assert "needs the occupancy model" in run_command("trend", path, "--table", "effects").stderr


def test_saved_trend_loads_and_its_report_leads_with_the_trend(known_draws, tmp_path):
    records = simulate_three_species().replace({"sp1": "<b>$x$"})
    result = hillside.trend(records, q=1, measure="presence")
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<h1>From 2001 to 2005, the number of species per site is falling" in page
    assert page.index("<figure") == page.index('<figure id="figure-site-richness"')
    assert "<b>$x$" not in page
    assert "Counts were reduced to presence and absence." in page
    loaded = hillside.load(tmp_path)
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(
        loaded.compare_periods(2002, 2004), result.compare_periods(2002, 2004)
    )


def test_series_figure_plots_estimates_against_years(result):
    line = result.plot(q=1).lines[0]
    expected = select_rows(result, "estimates", method="coverage", q=1)["estimate"]
    assert (list(line.get_xdata()), list(line.get_ydata())) == (YEARS, expected.tolist())
    with pytest.raises(hillside.InputError, match="no values to draw"):
        result.plot("detection")
    plt.close("all")


def test_sites_that_join_with_other_species_give_no_trend(records):
    first = records.query("year == '2001'").dropna()
    repeated = pd.concat(first.assign(year=year) for year in YEARS)
    joined = repeated.query("year > 2002").assign(
        site=lambda table: "new " + table["site"], species=lambda table: "x" + table["species"]
    )
    result = hillside.trend(pd.concat([repeated, joined]), missing_seasons="skipped")
    assert select_rows(result, "slopes", method="coverage")["estimate"].tolist() == [0, 0, 0]
    assert select_rows(result, "slopes", method="observed", quantity="hill_0")["lower"].item() > 0
    assert select_rows(result, "species", method="coverage")["contribution"].abs().max() < 1e-9
    assert any("uses the 16 of 32" in note for note in result.notes)
