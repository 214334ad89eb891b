import pandas as pd
import pytest

import hillside
from hillside.results.description import compute_sample_sizes
from tests.io.accessors import get_cells, get_detections, get_only_survey


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "smokies_ants/detections.csv",
            {"surveys": "smokies_ants/surveys.csv"},
            (29, 464, 38, 5622),
        ),
        ("mhb2014/detections.csv", {"surveys": "mhb2014/surveys.csv"}, (266, 751, 145, 131_941)),
        ("butterflies/detections.csv", {"surveys": "butterflies/sites.csv"}, (20, 360, 28, 1560)),
        ("bci2015/quadrats_10m.csv.gz", {"quadrat_size": 20}, (1250, 1250, 299, 221_527)),
        ("paracou15/stems.csv", {"quadrat_size": 25}, (100, 100, 332, 4128)),
        ("harvard2014/stems.csv.gz", {"quadrat_size": 50}, (140, 140, 55, 77_536)),
        ("raw/ANBO.csv", {}, (16, 16, 24, 2445)),
        ("raw/dwca_lepidurus", {}, (21, 30, 1, 4)),
        ("camtrap_dp", {}, (4, 13, 7, 13)),
        ("camtrap_dp", {"exclude": "Aves,Ardea"}, (4, 13, 7, 13)),
        (
            "camtrapr_sample/records.csv",
            {"surveys": "camtrapr_sample/stations.csv", "measure": "individuals"},
            (3, 20, 5, 39),
        ),
        (
            "dwc_dolichopodidae",
            {"unlisted": "drop", "count": "none", "measure": "individuals"},
            (216, 682, 145, 2131),
        ),
    ],
)
def test_real_files_have_expected_sample_sizes(data_directory, name, options, expected):
    options = {
        key: data_directory / value if key == "surveys" else value for key, value in options.items()
    }
    survey = get_only_survey(hillside.read(data_directory / name, **options))
    sample_sizes = compute_sample_sizes(survey)
    assert (
        sample_sizes["sites"],
        sample_sizes["visits"],
        sample_sizes["species"],
        survey.records.counts.value.sum(),
    ) == expected


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("raw/Camera_operation_years1and2.csv", {}, "lists camera deployments, but has no species"),
        ("camtrapr_sample/records.csv", {}, "give the deployments"),
        ("dwc_dolichopodidae", {}, "6 occurrences of events that"),
        ("dwc_dolichopodidae", {"unlisted": "drop"}, "'0' has no occurrenceStatus"),
        ("raw/180926-AllRawData.xlsx", {"surveys_sheet": "SItes"}, "site CATALOOCHEE"),
        ("vegan_bci/sites.csv", {}, "no species column"),
    ],
)
def test_read_errors_name_the_cause(data_directory, name, options, cause):
    with pytest.raises(hillside.InputError, match=cause):
        hillside.read(data_directory / name, **options)


def list_count_profiles(survey, map_site, map_visit):
    """Return each species' counts by site and visit, without the species names."""
    by_species = {}
    for (site, visit, species), count in get_cells(survey).items():
        by_species.setdefault(species, []).append((map_site(site), map_visit(visit), count))
    return sorted(map(sorted, by_species.values()))


def test_ant_workbook_matches_published_records(data_directory):
    workbook = get_only_survey(hillside.read(data_directory / "raw/180926-AllRawData.xlsx"))
    ants = data_directory / "smokies_ants"
    published = get_only_survey(
        hillside.read(ants / "detections.csv", surveys=ants / "surveys.csv")
    )
    assert compute_sample_sizes(workbook) == compute_sample_sizes(published)
    assert list_count_profiles(
        workbook, lambda s: s[:4], lambda v: v.replace(" / ", "")
    ) == list_count_profiles(published, str, str)


def test_butterfly_matrix_matches_published_totals(data_directory):
    sites = data_directory / "butterflies/sites.csv"
    matrix = hillside.read(
        data_directory / "raw/butterflyData.txt", surveys=sites, measure="visits-detected"
    )
    published = hillside.read(data_directory / "butterflies/detections.csv", surveys=sites)
    assert {
        (s, v, name.replace(".", " ")): n for (s, v, name), n in get_detections(matrix).items()
    } == get_detections(published)


def test_effort_excludes_camera_failure_intervals(data_directory):
    path = data_directory / "raw/Camera_operation_years1and2.csv"
    fox = pd.DataFrame({"Camera": ["A06"], "species": "fox", "date": "2016-07-07"})
    records = get_only_survey(hillside.read(fox, surveys=path)).records
    table = pd.read_csv(path, index_col="Camera").apply(pd.to_datetime, format="%m/%d/%y")
    active_day_count = 0
    for start, end, *problems in table.itertuples(index=False):
        days = pd.date_range(start, end, inclusive="left")
        for failure_start, failure_end in zip(problems[::2], problems[1::2], strict=True):
            days = days[~((days >= failure_start) & (days <= failure_end))]
        active_day_count += len(days)
    assert records.effort.sum() * 7 == pytest.approx(active_day_count)


def test_sequence_reads_are_inferred_without_measure_option(data_directory):
    fish = data_directory / "edna_fish"
    for options in ({"surveys": fish / "surveys.csv"}, {"missing_visits": "skipped"}):
        assert (
            get_only_survey(hillside.read(fish / "detections.csv", **options)).records.measure
            == "reads"
        )
