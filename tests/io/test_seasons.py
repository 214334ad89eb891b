"""Reading the season axis from every layout."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import hillside
from hillside.io.questions import AmbiguityError

RECORDS = pd.DataFrame(
    [
        ("a", 2019, 1, "Parus major"),
        ("a", 2019, 2, None),
        ("a", 2022, 1, "Sitta europaea"),
        ("a", 2022, 2, "Parus major"),
        ("b", 2020, 1, "Parus major"),
        ("b", 2020, 2, "Parus major"),
        ("b", 2022, 1, None),
        ("b", 2022, 2, "Sitta europaea"),
    ],
    columns=["site", "year", "visit", "species"],
)
DETECTIONS = {
    ("a", "2019", "Parus major"): 1,
    ("a", "2022", "Parus major"): 1,
    ("a", "2022", "Sitta europaea"): 1,
    ("b", "2020", "Parus major"): 2,
    ("b", "2022", "Sitta europaea"): 1,
}
VISIT_COUNTS = {("a", "2019"): 2, ("a", "2022"): 2, ("b", "2020"): 2, ("b", "2022"): 2}
VISITS = RECORDS[["site", "year", "visit"]]
DATES = RECORDS["year"].astype(str) + "-06-0" + RECORDS["visit"].astype(str)
WIDE = VISITS.join(pd.get_dummies(RECORDS["species"], dtype=int))
TOTALS = pd.DataFrame(
    [(*key, count) for key, count in DETECTIONS.items()],
    columns=["site", "year", "species", "visits_detected"],
)


def summarize_dataset(dataset):
    """Return the visits with a detection, and all visits, by site and season."""
    (survey,) = dataset.assemblages
    records, cells = survey.records, survey.records.site_detections
    pairs = list(zip(*records.label_sites(np.arange(len(records.sites))).values(), strict=True))
    keys = zip(cells.column, survey.species[cells.species], strict=True)
    detections = dict(zip([(*pairs[n], name) for n, name in keys], cells.value, strict=True))
    return detections, dict(zip(pairs, records.visits_per_site, strict=True))


def read_axis(data, **options):
    return hillside.read(data, **options).assemblages[0].records.seasons


def build_array():
    array = xr.DataArray.from_series(
        WIDE.melt(["site", "year", "visit"], var_name="species").set_index(
            ["visit", "year", "species", "site"]
        )["value"]
    )
    return array.isel(year=[2, 0, 1])


LAYOUTS = {
    "records": (RECORDS, {}),
    "shuffled": (RECORDS.sample(frac=1, random_state=1), {}),
    "survey table": (RECORDS.dropna(), {"surveys": VISITS}),
    "site table": (RECORDS, {"surveys": pd.DataFrame({"site": ["b", "a"], "elev": [5, 9]})}),
    "wide": (WIDE, {}),
    "column named season": (WIDE.rename(columns={"year": "season"}), {}),
    "dates": (RECORDS[["site", "species"]].assign(date=DATES), {}),
    "dates and visits": (RECORDS.drop(columns="year").assign(date=DATES), {"season": "date"}),
    "season only in the survey table": (
        RECORDS[["site", "species"]].assign(visit=DATES).dropna(),
        {"surveys": VISITS.assign(visit=DATES)},
    ),
    "totals": (TOTALS, {"surveys": VISITS.query("visit == 2").rename(columns={"visit": "visits"})}),
    "histories": (
        WIDE.melt(["site", "year", "visit"], var_name="species")
        .pivot_table("value", ["species", "site", "year"], "visit")
        .add_prefix("y.")
        .reset_index(),
        {},
    ),
    "array": (build_array(), {"season": None}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_same_sites_and_seasons(layout):
    data, options = LAYOUTS[layout]
    dataset = hillside.read(data, **{"season": "year", **options})
    assert summarize_dataset(dataset) == (DETECTIONS, VISIT_COUNTS)
    axis = dataset.assemblages[0].records.seasons
    assert (axis.times.tolist(), axis.time_unit) == ([2019, 2020, 2022], "year")


@given(st.data())
def test_unlabeled_array_round_trips(data):
    shape = data.draw(st.tuples(*[st.integers(2, 3)] * 4))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    array = np.where(rng.random(shape[1:]) < 0.3, np.nan, rng.integers(2, size=shape))
    array[:, 0, 0, 0] = 1
    detections, visit_counts = summarize_dataset(hillside.read(array))
    totals, visits = np.nansum(array, axis=3), np.isfinite(array[0]).sum(axis=2)
    assert detections == {
        (str(j + 1), str(t + 1), str(i + 1)): totals[i, j, t] for i, j, t in np.argwhere(totals)
    }
    assert visit_counts == {(str(j + 1), str(t + 1)): visits[j, t] for j, t in np.argwhere(visits)}


def test_schema_and_cleaned_records_read_back():
    inspection = hillside.inspect(WIDE, season="year")
    expected = DETECTIONS, VISIT_COUNTS
    assert summarize_dataset(hillside.read(WIDE, schema=inspection.dataset.schema)) == expected
    assert summarize_dataset(hillside.read(inspection.to_frame(), season="season")) == expected


def test_season_start_keeps_a_winter_together():
    dates = ["2019-11-30", "2020-02-01", "2020-11-01", "2021-10-31"]
    table = pd.DataFrame({"site": "a", "date": dates, "species": "Parus major"})
    dataset = hillside.read(table, season="date", season_start=11)
    assert summarize_dataset(dataset)[1] == {("a", "2019/20"): 2, ("a", "2020/21"): 2}


@pytest.mark.parametrize("season", ["year", "timestamp", "campaign"])
def test_camera_occasions_are_divided_into_seasons(season):
    deployments = pd.DataFrame(
        {
            "station": ["K1", "K1", "K2"],
            "start": ["2020-05-04", "2021-05-03", "2021-05-03"],
            "end": ["2020-05-17", "2021-05-23", "2021-05-09"],
            "campaign": ["2020", "2021", "2021"],
        }
    )
    times = ["2020-05-05 10:00", "2021-05-04 10:00", "2021-05-12 10:00"]
    images = pd.DataFrame({"station": "K1", "species": "Vulpes vulpes", "timestamp": times})
    assert summarize_dataset(hillside.read(images, surveys=deployments, season=season)) == (
        {("K1", "2020", "Vulpes vulpes"): 1, ("K1", "2021", "Vulpes vulpes"): 2},
        {("K1", "2020"): 2, ("K1", "2021"): 3, ("K2", "2021"): 1},
    )


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["9", "10", "12"], [9, 10, 12]),
        (["winter 2019", "spring 2020", "autumn 2022"], [2019, 2020, 2022]),
        (["2019/20", "2020/21", "2022/23"], [2019, 2020, 2022]),
        (["Oct 2019", "Apr 2020", "Jul 2020"], [2019.75, 2020.25, 2020.5]),
        (["round 2", "round 3", "round 10"], [2, 3, 10]),
        (["before", "during", "after"], [0, 1, 2]),
    ],
)
def test_labels_are_ordered_by_time(labels, times):
    table = RECORDS.assign(
        year=RECORDS["year"].map(dict(zip((2019, 2020, 2022), labels, strict=True)))
    )
    axis = read_axis(table[::-1], season="year")
    assert (axis.labels.tolist(), axis.times.tolist()) == (labels, times)


def test_unordered_labels_need_season_order():
    table = RECORDS.assign(year=RECORDS["year"].map({2019: "wet", 2020: "dry", 2022: "cool"}))
    with pytest.raises(hillside.InputError, match=r"order of the seasons .*season_order"):
        hillside.read(table, season="year")
    with pytest.raises(hillside.InputError, match="each season once"):
        hillside.read(table, season="year", season_order="wet,dry")
    axis = read_axis(table, season="year", season_order="Wet,dry,hot,cool")
    assert (axis.labels.tolist(), axis.times.tolist()) == (["wet", "dry", "cool"], [0, 1, 3])


def test_site_without_rows_in_a_season_is_a_question():
    with pytest.raises(AmbiguityError, match="2 pairs of site and season"):
        hillside.read(RECORDS.dropna(), season="year")
    options = {"season": "year", "missing_visits": "empty"}
    skipped, empty = (
        summarize_dataset(hillside.read(RECORDS.dropna(), missing_seasons=policy, **options))[1]
        for policy in ("skipped", "empty")
    )
    # Visit 2 of 2019 has no row at any site, so it is unknown.
    assert skipped == VISIT_COUNTS | {("a", "2019"): 1}
    assert empty == skipped | {("b", "2019"): 1, ("a", "2020"): 2}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (RECORDS, {"season": "yr"}, "no column 'yr' for `season`"),
        (RECORDS.assign(year=RECORDS["year"].where(RECORDS.index != 3)), {}, "row 4.*not a label"),
        (RECORDS.replace({2020: 202}), {}, "row 5.*'202' is not a year"),
        (RECORDS, {"season_start": 4}, "cuts dates, and 'year'"),
        (RECORDS, {"units": 5}, "cannot be followed over seasons"),
        (RECORDS, {"season_start": 13}, "from 1 to 12"),
        (RECORDS, {"surveys": VISITS[["site", "visit"]][2:6]}, "not their seasons"),
        (RECORDS.drop(columns="year"), {"surveys": VISITS}, "in another season"),
    ],
)
def test_invalid_season_input_names_the_cause(data, options, message):
    with pytest.raises(hillside.InputError, match=message):
        hillside.read(data, **{"season": "year", **options})


def test_question_about_years_refers_to_trend_and_offers_no_separate_sites():
    with pytest.raises(AmbiguityError, match="use trend with `season='year'`") as question:
        hillside.estimate(RECORDS)
    assert not [s for s in question.value.suggestions if "site" in s.options]


@pytest.mark.parametrize(
    ("data", "options"), [(RECORDS, {"visit": "year,visit"}), (LAYOUTS["dates"][0], {})]
)
def test_pooled_years_get_a_note_on_trend(data, options):
    assert "use trend" in " ".join(hillside.read(data, **options).notes)


@pytest.mark.parametrize("function", ["estimate", "curve", "turnover", "compare", "plan"])
def test_single_season_function_rejects_seasons(function):
    options = {"detection": "~ visit"} if function == "compare" else {}
    with pytest.raises(hillside.InputError, match="only trend can analyze"):
        getattr(hillside, function)(RECORDS, season="year", **options)


@pytest.mark.parametrize(
    ("values", "expected_labels"),
    [
        ([37012, 37377], ["2001", "2002"]),
        ([20010501, 20020501], ["2001", "2002"]),
        ([20191, 20192], ["20191", "20192"]),
        ([20112012, 20122013], ["20112012", "20122013"]),
    ],
)
def test_numeric_dates_are_cut_into_years_under_any_heading(values, expected_labels):
    table = pd.DataFrame({"site": "A", "species": "Pica pica", "when": values})
    survey = hillside.read(table, season="when").assemblages[0]
    assert survey.records.seasons.labels.tolist() == expected_labels
