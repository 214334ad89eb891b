"""Tests of CSV, terminal and notebook output, and of progress bars."""

import csv
import html
import io
import queue
import sys
import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from hillside import progress
from hillside.api.results import Table
from hillside.cli import progress_bars
from hillside.reporting.serialization import format_csv
from tests.reporting.special_labels import SPECIAL_LABELS


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_saved_csv_escapes_formula_labels(reports_directory):
    expected = {"'=1+1", *SPECIAL_LABELS} - {"=1+1"}
    for name in ("covariates/species", "covariates/presence", "grouped/comparisons"):
        rows = parse_csv((reports_directory / f"{name}.csv").read_text(encoding="utf-8"))
        cells = {cell for row in rows for cell in row}
        assert expected <= cells and "=1+1" not in cells


@given(st.lists(st.text("=+-@\t\r\n\",' 1.a蛙", min_size=1), min_size=1))
def test_csv_escapes_formulas_and_preserves_strings(texts):
    rows = parse_csv(format_csv(pd.DataFrame({"name": texts, "value": -1.5})))[1:]
    for text, (cell, value) in zip(texts, rows, strict=True):
        assert cell in (text, "'" + text) and value == "-1.5"
        assert cell[0] not in "=+-@\t\r" or np.isfinite(float(cell))


def test_csv_formats_numbers_and_missing_values():
    frame = pd.DataFrame(
        {
            "a": [1 / 3, np.nan],
            "b": np.float32([0.44, 2]),
            "c": pd.array([2**40, None]),
            "d": [True, False],
            "e": [None, "x"],
        }
    )
    assert format_csv(frame) == "a,b,c,d,e\n0.3333333333,0.44,1099511627776,True,\n,2,,False,x\n"


def test_repr_and_html_escape_special_labels(grouped_result):
    output = grouped_result._repr_html_()
    assert all(
        name in repr(grouped_result) and html.escape(name) in output for name in SPECIAL_LABELS
    )
    assert "<b>" not in output and "mathjax_ignore" in output
    assert "\x1b" not in repr(Table(pd.DataFrame({"name": ["\x1b[2J"]})))


def test_notebook_html_truncates_long_table():
    output = Table(pd.DataFrame({"row": range(1200)}))._repr_html_()
    assert output.count("<td") == 200 and "1,000 more rows" in output


def test_progress_bar_appears_only_for_slow_tasks(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    output = ""
    with (
        progress_bars.show_progress_bars(),
        progress.track_task("Slow [work]", 1.0) as report_progress,
    ):
        with progress.track_task("Quick", 1):
            report_progress(0.25)
        for _ in range(500):
            time.sleep(0.02)
            if "25%" in (output := output + capsys.readouterr().err):
                break
    assert "Slow [work]" in output and "25%" in output and "Quick" not in output


def test_notebook_shows_progress_and_then_clears_it(monkeypatch):
    ipython, texts = Mock(), queue.Queue()
    handle = ipython.DisplayHandle.return_value
    handle.display.side_effect = handle.update.side_effect = lambda data, raw: texts.put(data)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    monkeypatch.setattr(progress, "NOTEBOOK_REFRESH_SECONDS", 0.01)
    with progress.track_task("Slow", 4) as report_progress:
        report_progress(1)
        assert any("Slow: 25%" in texts.get(timeout=10)["text/plain"] for _ in range(100))
    handle.display.assert_called_once()
    handle.update.assert_called_with({"text/plain": ""}, raw=True)


def test_progress_bars_are_disabled_without_terminal(
    run_command, survey_records, tmp_path, monkeypatch
):
    monkeypatch.setattr(progress_bars, "DISPLAY_DELAY_SECONDS", 0)
    survey_records.to_csv(tmp_path / "survey.csv", index=False)
    result = run_command("estimate", tmp_path / "survey.csv", "--ess", 50)
    assert (
        result.exit_status == 0
        and "\x1b" not in result.stdout + result.stderr
        and "Sampling the" not in result.stderr
    )
