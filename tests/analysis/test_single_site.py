"""Surveys of one site, such as a pond or a moth trap."""

import pandas as pd
import pytest

import hillside

VISITS_BY_SPECIES = {
    "a": [1, 2, 3, 4],
    "b": [1, 3],
    "c": [2],
    "d": [4],
    "e": [3],
    "f": [2, 4],
    None: [5],
}
RECORDS = pd.DataFrame(
    {"site": "garden", "visit": visit, "species": name}
    for name, visits in VISITS_BY_SPECIES.items()
    for visit in visits
)
EXPECTED_CHAO2 = 6 + (4 / 5) * 3**2 / (2 * 2)


def test_single_site_uses_visits_as_units():
    result = hillside.estimate(RECORDS, q=0)
    assert list(result.to_frame()["method"]) == ["chao", "observed"]
    assert result.to_frame()["estimate"][0] == pytest.approx(EXPECTED_CHAO2)
    assert "one site" in " ".join(result.format_preamble())
    assert list(hillside.inspect(RECORDS).methods.query("default")["method"]) == [
        "chao",
        "observed",
    ]


def test_single_site_visit_totals_give_same_estimate():
    totals = RECORDS.groupby(["site", "species"]).size().reset_index(name="visits_detected")
    result = hillside.estimate(totals, visits_per_site=5, q=0)
    assert result.to_frame()["estimate"][0] == pytest.approx(EXPECTED_CHAO2)


@pytest.mark.parametrize("function", [hillside.estimate, hillside.curve])
def test_single_site_equals_visits_relabeled_as_sites(function):
    renamed = RECORDS.drop(columns="site").rename(columns={"visit": "site"})
    pd.testing.assert_frame_equal(function(RECORDS).to_frame(), function(renamed).to_frame())


def test_explicit_occupancy_method_keeps_repeat_visits():
    result = hillside.estimate(RECORDS, method="occupancy", unseen=False, q=0, ess=50)
    assert result.to_frame()["estimate"][0] == 6
    assert len(result.sites) == 1


def test_single_site_among_larger_assemblages_is_not_converted():
    woods = pd.concat([RECORDS.assign(site=name, zone="wood") for name in ("oak", "ash")])
    result = hillside.estimate(
        pd.concat([RECORDS.assign(zone="town"), woods]), by="zone", method="chao"
    )
    assert "the sample has 1" in result.to_frame()["note"][0]


def test_single_site_with_total_units_raises_input_error():
    with pytest.raises(hillside.InputError, match=r"has one site.* with `site`"):
        hillside.estimate(RECORDS, total_units=50)


@pytest.mark.parametrize("analyze", [hillside.estimate, hillside.curve])
def test_large_counts_at_two_sites_default_to_abundances(analyze):
    table = pd.DataFrame({"species": list("abcd"), "Edge": [60, 9, 1, 0], "Core": [70, 3, 0, 1]})
    default, pooled, incidence = (
        analyze(table, datatype=datatype, bootstraps=10).to_frame()
        for datatype in (None, "abundance", "incidence")
    )
    assert default.equals(pooled) and not default.equals(incidence)
