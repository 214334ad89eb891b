"""Encodings, separators, workbooks, size limits, dates and covariates."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hillside
from hillside.io.covariates import read_covariates
from hillside.io.options import MAX_ROWS, ReadContext
from hillside.io.tables import delimited, sources
from hillside.io.tables.load import open_path
from tests.io.accessors import (
    get_detections,
    get_only_survey,
    get_species_totals,
    join_messages,
    summarize_dataset,
)

CLEAN_CSV = "site,species,count,elev\nÅs,Pic épeiche,1500,12.5\nB,x,2,7\n"
EXPECTED = {("Ås", "1", "Pic épeiche"): 1500, ("B", "1", "x"): 2}
ROWS = CLEAN_CSV.splitlines()


def build_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


FILE_VARIANTS = {
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "utf-16": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "zip": build_zip({"data/a.csv": CLEAN_CSV}),
    "old Mac": CLEAN_CSV.replace("\n", "\r"),
    "Windows": CLEAN_CSV.replace("\n", "\r\n"),
    "decomposed accents": CLEAN_CSV.replace("é", "e\u0301"),
    "semicolons": "site;species;count;elev\nÅs;Pic épeiche;1.500;12,5\nB;x;2;7\n",
    "write.csv2": '"";"site";"species";"count";"elev"\n'
    '"1";"Ås";"Pic épeiche";1500;12,5\n"2";"B";"x";2;7',
    "write.table": '"site" "species" "count" "elev"\n'
    '"1" "Ås" "Pic épeiche" 1500 12.5\n"2" "B" "x" 2 7',
    "thousands": CLEAN_CSV.replace("1500", '"1,500"'),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "title": "Bird survey; spring, 2020\nSite: all\n\n" + CLEAN_CSV,
    "sep line": "sep=,\n" + CLEAN_CSV,
    "blank rows": "\n,,,\n".join(ROWS) + "\n,,,\n  \n",
    "totals": CLEAN_CSV + "Total,,1502,\n",
    "remark": CLEAN_CSV + "\nCounted by the field team in May\n",
    "units": "\n".join([ROWS[0], ",,(n),(m)", *ROWS[1:]]),
    "concatenated files": "\n".join([*ROWS[:2], ROWS[0], ROWS[2]]),
    "capitals": ROWS[0].upper().replace("ELEV", "elev") + CLEAN_CSV[len(ROWS[0]) :],
}


@pytest.mark.parametrize("use_pandas", [False, True])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_yield_the_same_survey(read_text, monkeypatch, variant, use_pandas):
    monkeypatch.setattr(delimited, "LARGE_BYTES", 0 if use_pandas else 10**9)
    dataset = read_text(FILE_VARIANTS[variant])
    assert get_detections(dataset) == EXPECTED
    assert sorted(get_only_survey(dataset).records.covariates["elev"]) == [7, 12.5]


@pytest.mark.parametrize("name", ["€2 ¿?", "猾谤熬", "Зера", "a\u00d7b \u00b5m"])
def test_utf8_is_not_detected_as_another_encoding(read_text, name):
    assert list(get_only_survey(read_text(f"site,species / A,{name}")).species) == [name]


def test_encoding_option_selects_the_codec(read_text):
    assert list(
        get_only_survey(
            read_text("site,species\nA,Зера".encode("cp1251"), encoding="cp1251")
        ).species
    ) == ["Зера"]


def test_point_in_integer_counts_is_thousands_separator(read_text):
    assert get_species_totals(
        get_only_survey(read_text("species;count / a;1.200 / b;5 / c;1"))
    ) == {
        "a": 1200,
        "b": 5,
        "c": 1,
    }


def test_read_accepts_text_stream():
    assert get_detections(hillside.read(io.StringIO(CLEAN_CSV))) == EXPECTED


def test_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN_CSV.encode())))
    dataset = hillside.read("-")
    assert (get_detections(dataset), dataset.source, dataset.files[0].path) == (
        EXPECTED,
        "standard input",
        None,
    )


@pytest.mark.parametrize("use_pandas", [False, True])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("site,species\n", "no rows of data"),
        ('site,species / A,"x / B,y / C,z', "row 2: a cell does not end"),
        ('site,species / A,"x / B,"y / C,z', "row 2: a cell does not end"),
        ("site,species,count / A,x,1 / B,Tit, great,2 / C,x,1", "row 3 has more cells"),
        ("site;species;count / A;x;1.000", "`decimal='comma'`"),
        ("site,site,species / A,B,x", "2 different columns"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-12], "cannot be unpacked"),
        (b"PAR1" + bytes(range(128)), "not a workbook, or text"),
        (b"PK\x03\x04 broken", "cannot be unpacked"),
        (b"\xd0\xcf\x11\xe0 broken", "cannot be read as a workbook"),
    ],
)
def test_malformed_file_error_names_the_cause(get_read_error, monkeypatch, text, cause, use_pandas):
    monkeypatch.setattr(delimited, "LARGE_BYTES", 0 if use_pandas else 10**9)
    assert cause in get_read_error(text)


@pytest.mark.parametrize(
    ("members", "prefix"),
    [
        (["a/b/x.csv", "a/b/y.csv"], "a/b/"),
        (["a/b/x.csv", "a/bc/x.csv"], "a/"),
        (["a/x.csv", "x.csv"], ""),
        (["x.csv", "x.csv.gz"], ""),
    ],
)
def test_zip_package_prefix_is_common_directory(write_file, members, prefix):
    path = write_file(build_zip(dict.fromkeys(members, CLEAN_CSV)), "package.zip")
    assert open_path(path, ReadContext({})).prefix == prefix


def test_missing_file_exits_with_status_2(run_command, tmp_path):
    result = run_command("inspect", tmp_path / "absent.csv")
    assert (result.exit_status, result.stdout) == (2, "")
    assert "absent.csv" in result.stderr


def test_input_above_size_limits_raises(get_read_error, monkeypatch):
    assert f"{MAX_ROWS:,} rows" in get_read_error(b"site,species" + b"\n" * (MAX_ROWS + 1))
    assert "cells, the limit" in get_read_error("site,species\n" + "A,x\n" * 5000 + "," * 50_000)
    monkeypatch.setattr(sources, "MAX_BYTES", 10_000)
    assert "10,000 unpacked bytes" in get_read_error(gzip.compress(b"A,x\n" * 10_000))


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


BIRDS = [["site", "species", "count"], ["A", "x", 2], [None, "y", 1], [7, "x", 1]]


def test_workbook_reader_selects_sheet_and_fills_merged_cells(tmp_path):
    path = tmp_path / "book.xlsx"
    sites = [["Site", "Site code", "elev"], ["Ash", "A", 5], ["Elm", 7, 6], ["Oak", "C", 7]]
    workbook = write_workbook(path, About=[["Spring survey"]], Birds=BIRDS, Sites=sites)
    workbook["Birds"].merge_cells("A2:A3")
    workbook.save(path)
    dataset = hillside.read(path, surveys_sheet="sites")
    assert summarize_dataset(dataset) == summarize_dataset(
        hillside.read(path, sheet=2, surveys=path, surveys_sheet=3)
    )
    assert (
        list(get_only_survey(dataset).records.sites),
        get_species_totals(get_only_survey(dataset)),
    ) == (
        ["7", "A", "C"],
        {"x": 2, "y": 1},
    )
    assert "'Birds' holds species" in join_messages(dataset)
    assert len(dataset.files) == 1


def test_ambiguous_sheets_require_sheet_option(tmp_path):
    write_workbook(tmp_path / "book.xlsx", May=BIRDS, June=BIRDS)
    with pytest.raises(hillside.InputError, match=r"'May', 'June'\. Choose one with `sheet`"):
        hillside.read(tmp_path / "book.xlsx")


def test_oversized_sheet_raises_before_allocation(tmp_path):
    workbook = write_workbook(tmp_path / "book.xlsx", Birds=BIRDS)
    workbook["Birds"]["XFD1048576"] = "stray"
    workbook.save(tmp_path / "book.xlsx")
    with pytest.raises(hillside.InputError, match="stray cells"):
        hillside.read(tmp_path / "book.xlsx")


def read_covariate_records(read_text, *cells):
    rows = " / ".join(f"{n};x;{cell}" for n, cell in enumerate(cells))
    return get_only_survey(read_text(f"site;species;value / {rows}")).records


@pytest.mark.parametrize(
    "date",
    [
        "2021-05-13",
        "13/05/2021",
        "5/13/21",
        "13.5.2021",
        "13 May 2021",
        "May 13th, 2021",
        "13-May-21",
        "2021/05/13",
        "Thu 13 May 2021",
        "2021-05-13T00:00:00",
        "5/13/2021 12:00 AM",
        "2021:05:13 00:00:00",
    ],
)
def test_dates_parse_to_days_since_1970(read_text, date):
    assert read_covariate_records(read_text, date).covariates["value"].tolist() == [18760]


@pytest.mark.parametrize("cell", ["today", "2021-02-30", "1021-05-13"])
def test_invalid_date_among_iso_dates_is_rejected(read_text, cell):
    records = read_covariate_records(read_text, "2021-05-13", "2021-05-14", cell)
    assert f"'{cell}' is not a date" in records.unusable_columns["value"]


def test_covariates_parse_as_numeric_or_categorical(read_text):
    def parse_values(*cells):
        return read_covariate_records(read_text, *cells).covariates["value"].tolist()

    np.testing.assert_equal(
        parse_values("1,5", "NA", "", "#DIV/0!", "1 200"), [1.5, *[np.nan] * 3, 1200]
    )
    assert parse_values("05:30", "6:15 pm") == [5.5, 18.25]
    assert parse_values("Wet", "wet", "wet", "dry") == ["wet", "wet", "wet", "dry"]
    assert parse_values("TRUE", "False") == ["true", "false"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (("1", "2", "c. 3", "4", "5"), "row 4, column 'value': 'c. 3' is not a number"),
        (("02/04/2009", "03/04/2009"), "`date_order='dmy'`"),
    ],
)
def test_invalid_covariate_is_recorded_as_unusable(read_text, cells, cause):
    records = read_covariate_records(read_text, *cells)
    assert "value" not in records.covariates
    assert cause in records.unusable_columns["value"]


def test_column_varying_within_survey_is_not_a_covariate(read_text):
    records = get_only_survey(
        read_text("site,species,sex,elev / A,x,f,5 / A,y,m, / B,x,f,6")
    ).records
    assert records.covariates.to_dict("list") == {"elev": [5, 6]}
    assert "sex" in records.unusable_columns


def test_read_covariates_agrees_for_file_and_frame(write_file):
    frame = pd.DataFrame(
        {"site": ["a", "b", "c"], "elev": [1.5, np.nan, 3], "soil": ["x", "y", None]}
    )
    from_file, input_file = read_covariates(
        write_file(frame.to_csv(index=False, sep=";", decimal=","))
    )
    from_frame, no_input_file = read_covariates(frame)
    assert (input_file.path.name, no_input_file) == ("survey.csv", None)
    for table, first_row in ((from_file, 2), (from_frame, 1)):
        pd.testing.assert_frame_equal(table, frame.set_axis(np.arange(3) + first_row))
    np.testing.assert_equal(
        read_covariates(frame[["elev"]])[0]["elev"].to_numpy(), [1.5, np.nan, 3]
    )


def test_string_pool_deduplicates_late_repeats():
    names = [f"taxon{number}" for number in range(25_000)]
    rows = [f"{site},{name}" for site in "ABC" for name in names]
    grid = delimited.parse_delimited("long.csv", "\n".join(["site,species", *rows]), delimiter=",")
    assert len(grid.string_pool) < len(names) + 10
    assert grid.string_pool[grid.cells[1:, 1]].tolist() == 3 * names


def test_repeated_ods_cells_are_counted_before_they_are_expanded(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "filled.ods", "w") as archive:
        archive.writestr(
            "content.xml",
            '<table:table><table:table-row table:number-rows-repeated="1048576">'
            '<table:table-cell office:value-type="float" table:number-columns-repeated="90"/>',
        )
    with pytest.raises(hillside.InputError, match="cells in a sheet"):
        hillside.read(path)
