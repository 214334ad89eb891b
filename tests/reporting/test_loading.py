"""Every public result survives `save` and `load`, and a saved directory is untrusted input."""

import dataclasses
import io
import json
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

import hillside
from hillside.api.results import Table
from hillside.reporting.archive import build_archive, read_archive
from hillside.results.estimates import EstimatesData
from hillside.rng import DEFAULT_SEED
from tests.reporting.test_saving import read_files

pytestmark = pytest.mark.usefixtures("stub_images")

FAST = {"ess": 50, "threads": 1, "model": "standard"}
FUNCTIONS_WITHOUT_RESULT = {"example", "hill_numbers", "load", "read", "report"}
CALLS = {
    "estimate": lambda data: hillside.estimate(data, by="zone", method="chao,observed"),
    "curve": lambda data: hillside.curve(data, by="zone", q=1, knots=5, bootstraps=10),
    "turnover": lambda data: hillside.turnover(data, **FAST),
    "compare": lambda data: hillside.compare(data, **FAST | {"model": "standard,royle-nichols"}),
    "trend": lambda data: hillside.trend(
        hillside.simulate(species=9, sites=9, seasons=3).dataset, method="observed"
    ),
    "inspect": hillside.inspect,
    "resample": lambda data: hillside.resample(data, fraction=0.5, replicates=5, method="chao"),
    "simulate": lambda data: hillside.simulate(species=6, sites=5, occupancy_slope=1),
    "study": lambda data: hillside.study(species=9, sites=[8, 9], replicates=2, method="chao"),
    "plan": lambda data: hillside.plan(richness=9, sites=[8], visits=[3], replicates=4, **FAST),
}


def assert_identical(actual, expected, path="result"):
    """Compare types and values recursively. Table builders are compared by their tables."""
    if isinstance(expected, EstimatesData):
        assert actual.table_names == expected.table_names
        for name in {*expected.table_names, *expected.plot_table_builders}:
            assert_identical(actual.get_cached_table(name), expected.get_cached_table(name), name)
        actual, expected = (
            dataclasses.replace(result, table_builders={}, plot_table_builders={})
            for result in (actual, expected)
        )
    if callable(expected):
        actual, expected = actual(), expected()
    if isinstance(expected, np.generic):
        expected = expected.item()
    assert type(actual) is type(expected), path
    if dataclasses.is_dataclass(expected):
        for name in (field.name for field in dataclasses.fields(expected)):
            assert_identical(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, obj=path)
        assert actual.attrs == expected.attrs
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True, obj=path)
    elif isinstance(expected, Mapping):
        assert_identical(list(actual.items()), list(expected.items()), path)
    elif isinstance(expected, list | tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_identical(*pair, f"{path}[{index}]")
    else:
        np.testing.assert_equal(actual, expected, err_msg=path, strict=True)


def assert_round_trip(result, directory):
    paths = result.save(directory)
    loaded = hillside.load(directory)
    assert_identical(loaded, result)
    assert repr(loaded) == repr(result)
    before = read_files(directory)
    for path in paths:
        if path.suffix in (".html", ".svg"):
            path.unlink()
    hillside.report(directory)
    assert read_files(directory) == before
    return loaded


def test_every_public_function_has_a_round_trip_test():
    functions = {name for name in hillside.__all__ if name.islower() and name[0] != "_"}
    assert functions - FUNCTIONS_WITHOUT_RESULT == CALLS.keys()


@pytest.mark.parametrize("function", CALLS)
def test_result_round_trips(function, survey_records, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert_round_trip(CALLS[function](survey_records), tmp_path / "out")
    options = json.loads(next((tmp_path / "out").glob("*.json")).read_bytes())["options"]
    assert function == "inspect" or options["seed"] == DEFAULT_SEED
    assert isinstance(options.get("method", []), list)


@pytest.mark.parametrize("function", [hillside.estimate, hillside.curve, hillside.turnover])
def test_phylogenetic_and_functional_results_round_trip(function, tmp_path):
    counts = {"plot": list("AAABBB"), "species": list("abcbcd"), "count": [1, 2, 9, 1, 4, 3]}
    result = function(
        pd.DataFrame(counts),
        by="plot",
        q=1,
        bootstraps=10,
        diversity="taxonomic,phylogenetic,functional",
        tree="((a:1,b:1):1,(c:1.5,d:1.5):0.5);",
        traits=pd.DataFrame({"species": list("abcd"), "mass": [1, 2, 4, 8], "diet": list("xxyy")}),
    )
    assert_round_trip(result, tmp_path)


@pytest.mark.parametrize("fixture", ["occupancy_result", "covariate_result"])
def test_fit_round_trips_and_exports_to_netcdf(fixture, request, tmp_path):
    result = request.getfixturevalue(fixture)
    loaded = assert_round_trip(result, tmp_path)
    assert len(loaded.fits) == len(result.fits)
    loaded.to_arviz().to_netcdf(tmp_path / "posterior.nc")
    with xr.open_datatree(tmp_path / "posterior.nc") as tree:
        xr.testing.assert_equal(tree, result.to_arviz())


def test_tables_too_large_to_save_are_computed_after_loading(grouped_result, tmp_path, monkeypatch):
    monkeypatch.setattr("hillside.reporting.selection.MAX_CURVE_ASSEMBLAGES", 1)
    monkeypatch.setattr("hillside.reporting.selection.MAX_COMPARISON_ROWS", 1)
    grouped_result.save(tmp_path)
    assert not {"comparisons.csv", "profile.csv"} & read_files(tmp_path).keys()
    assert_identical(hillside.load(tmp_path), grouped_result)


@pytest.mark.parametrize("command", ["curve", "turnover"])
def test_command_output_is_reported_without_its_input(command, run_command, tmp_path):
    survey, directory = tmp_path / "survey.csv", tmp_path / "out"
    hillside.simulate(species=20, sites=10, visits=1).to_frame().to_csv(survey, index=False)
    expected = run_command(command, survey, "--out", directory, "--format", "csv").table
    survey.unlink()
    for options in ([], ["--out", tmp_path / "copy"]):
        assert run_command("report", directory, "--format", "csv", *options).table.equals(expected)
    assert read_files(tmp_path / "copy") == read_files(directory)


def test_directory_with_no_result_or_several_is_rejected(grouped_result, tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(hillside.InputError, match="Give an output directory"):
            hillside.load(path)
    grouped_result.save(tmp_path)
    hillside.simulate().save(tmp_path)
    with pytest.raises(hillside.InputError, match="several results"):
        hillside.load(tmp_path)
    assert repr(hillside.load(tmp_path / "run.json")) == repr(grouped_result)


@dataclasses.dataclass
class Container:
    value: object


def copy_through_archive(value, directory, result_class=Container):
    (directory / "archive.zip").write_bytes(build_archive(Container(value)))
    return read_archive(directory / "archive.zip", result_class)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("$type")
ARRAYS = array_strategies.arrays(
    st.sampled_from(["bool", "int8", "uint64", "float32", "float64", "U3"]),
    array_strategies.array_shapes(min_side=0, max_side=3),
)


@given(
    st.recursive(
        SCALARS | ARRAYS,
        lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(SCALARS, items),
        max_leaves=8,
    )
)
def test_nested_values_round_trip(tmp_path_factory, value):
    assert_identical(copy_through_archive(value, tmp_path_factory.getbasetemp()).value, value)


@pytest.mark.parametrize("row_count", [0, 3])
def test_every_kind_of_column_round_trips(row_count, tmp_path):
    columns = {
        "text": ["NA", None, "=1"],
        "mixed": pd.Series([1, True, None], dtype=object),
        "object": pd.Series(["a", "b", "a"], dtype=object),
        "nullable": pd.array([1, None, 3]),
        "ordered": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "date": pd.to_datetime(["2020-01-02", None, "2021-03-04"]),
        7: np.float32([1, np.inf, np.nan]),
    }
    frame = pd.DataFrame(columns)[:row_count]
    frame.attrs["unusable"] = {"a": "reason"}
    values = [frame, frame.set_index(["object", 7]), frame.set_index("text")[7], pd.DataFrame()]
    assert_identical(copy_through_archive(values, tmp_path).value, values)


def test_unsupported_field_is_named():
    with pytest.raises(TypeError, match=r"(?s)type Priors.*Container\.value"):
        build_archive(Container([hillside.Priors()]))


def test_renamed_and_added_fields_load(tmp_path):
    @dataclasses.dataclass
    class Later:
        renamed: int = dataclasses.field(metadata={"saved_name": "value"})
        added: int = 2

    assert copy_through_archive(1, tmp_path, Later) == Later(1, 2)


def rewrite_member(directory, name, content):
    path = next(directory.glob("*.result.zip"))
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = content(members[name]) if callable(content) else content
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)


@pytest.fixture
def saved_table(tmp_path):
    Table(pd.DataFrame({"x": [1.5], "y": ["a"]})).save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["this", "this.s", "pathlib.Path", "Path", "Priors"])
def test_class_outside_the_data_packages_is_not_imported(saved_table, name):
    node = {"$type": "object", "class": name, "fields": {}}
    rewrite_member(saved_table, "result.json", json.dumps({"frame": node}))
    with pytest.raises(hillside.InputError, match="damaged"):
        hillside.load(saved_table)
    assert "this" not in sys.modules


def test_pickled_array_and_later_format_are_rejected(saved_table):
    np.save(buffer := io.BytesIO(), np.array([Path()], dtype=object))
    rewrite_member(saved_table, "float64.npy", buffer.getvalue())
    with pytest.raises(hillside.InputError, match="Object arrays cannot be loaded"):
        hillside.load(saved_table)
    rewrite_member(saved_table, "format.txt", "2")
    with pytest.raises(hillside.InputError, match="Upgrade hillside"):
        hillside.load(saved_table)


def test_truncated_or_corrupted_archive_loads_whole_or_is_rejected(saved_table):
    path, expected = saved_table / "table.result.zip", hillside.load(saved_table)
    content = path.read_bytes()
    for index in range(0, len(content), 5):
        for damaged in (content[:index], content[:index] + b"\xff" + content[index + 1 :]):
            path.write_bytes(damaged)
            try:
                assert_identical(hillside.load(saved_table), expected)
            except hillside.InputError as error:
                assert path.name in str(error)


def test_corrupted_header_of_a_large_array_is_rejected(tmp_path):
    Table(pd.DataFrame({"x": np.arange(5000.0)})).save(tmp_path)
    path = tmp_path / "table.result.zip"
    path.write_bytes(path.read_bytes().replace(b"{'descr'", b"('descr'"))
    with pytest.raises(hillside.InputError, match="damaged"):
        hillside.load(tmp_path)


def test_table_name_cannot_leave_the_output_directory(grouped_result, tmp_path):
    grouped_result.save(tmp_path / "first")
    rewrite_member(tmp_path / "first", "result.json", lambda b: b.replace(b'"indices"', b'"../x"'))
    with pytest.raises(hillside.InputError, match="not a valid name"):
        hillside.load(tmp_path / "first").save(tmp_path / "second")
    assert not (tmp_path / "x.csv").exists()
