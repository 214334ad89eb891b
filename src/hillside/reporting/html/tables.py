"""The tables of the HTML report. All strings are plain text, which the template escapes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hillside.reporting.selection import (
    MAX_CURVE_ASSEMBLAGES,
    MAX_DETAILED_ASSEMBLAGES,
    MissingPlotDataError,
    describe_intervals,
    format_method_label,
    format_order_title,
    format_quantity_label,
    get_sample_coverages,
    select_main_orders,
    select_method_rows,
    select_pair_differences,
    select_valid_estimates,
)
from hillside.reporting.text import (
    capitalize_first,
    format_decimal,
    format_interval,
    format_value,
)
from hillside.results.description import compute_sample_sizes
from hillside.results.estimates import EstimatesData

MAX_ROWS = 600
MAX_EXPANDED_ROWS = 30
MAX_ROWS_BESIDE_FIGURE = 8

_SAMPLE_HEADERS = {
    "sites": "Sites",
    "visits": "Visits",
    "empty": "Empty visits",
    "units": "Sampling units",
    "individuals": "Individuals",
    "total_units": "Units in the area",
    "species": "Species seen",
    "coverage": "Sample coverage",
}
_SPECIES_HEADERS = {
    "species": "Species",
    "sites_found": "Units found in",
    "individuals": "Individuals",
    "counted": "Counted",
    "occupancy": "Occupancy",
    "abundance": "Abundance",
    "detection": "Detection",
}


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Secondary text, such as an interval."""
    is_highlighted: bool = False


@dataclass(frozen=True)
class HtmlTable:
    caption: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    label_column_count: int = 1
    """The number of leading non-numeric columns."""
    file_name: str = ""
    omitted_row_count: int = 0
    force_collapsed: bool = False
    is_grouped: bool = False
    """Whether the first column is rendered as row-group headers."""

    @property
    def is_collapsed(self) -> bool:
        return self.force_collapsed or (len(self.rows) > MAX_EXPANDED_ROWS and not self.is_grouped)


def build_estimate_cell(
    estimate: float, lower: float, upper: float, *, is_highlighted: bool = False
) -> Cell:
    if pd.isna(estimate):
        return Cell("–")
    interval = format_interval(lower, upper)
    return Cell(format_value(estimate), interval, is_highlighted and bool(interval))


def build_difference_cell(estimate: float, lower: float, upper: float) -> Cell:
    """Format a difference in numbers of species, highlighted if its interval excludes zero."""
    decimals = 1 if upper - lower >= 1 else 2
    value, *bounds = (format_decimal(number, decimals) for number in (estimate, lower, upper))
    return Cell(value, " to ".join(bounds), lower > 0 or upper < 0)


def _build_column_cell(row: dict[Any, Any], column: str) -> Cell:
    """Build the cell of `row[column]`, with its interval if `row` has one."""
    if isinstance(value := row[column], str):
        return Cell(value)
    prefix = "" if column == "estimate" else f"{column}_"
    lower, upper = (row.get(prefix + bound, float("nan")) for bound in ("lower", "upper"))
    return build_estimate_cell(value, lower, upper)


def convert_frame(
    caption: str, frame: pd.DataFrame, headers: dict[str, str], file_name: str, *, collapse: bool
) -> HtmlTable:
    """Tabulate the columns of `frame` that `headers` maps to a header."""
    headers = {column: header for column, header in headers.items() if column in frame}
    if frame["assemblage"].nunique() > 1:
        headers = {"assemblage": "Assemblage", **headers}
    records = frame[:MAX_ROWS].to_dict("records")
    rows = [[_build_column_cell(row, column) for column in headers] for row in records]
    label_count = sum(frame[column].dtype.kind == "O" for column in headers)
    header = [*map(Cell, headers.values())]
    return HtmlTable(
        caption, header, rows, label_count, file_name, len(frame) - len(rows), collapse
    )


def pivot_estimates(
    caption: str,
    table: pd.DataFrame,
    keys: Sequence[str],
    column: str,
    headers: Mapping[Any, Cell],
    table_name: str,
    blank: str = "",
) -> HtmlTable:
    """Build a row for each value of `keys`, and a column for each value of `column` in `headers`.

    In any table but "estimates", an interval that excludes zero is highlighted.
    """
    cells: dict[tuple[str, ...], dict[Any, Cell]] = {}
    columns = [*keys, column, "estimate", "lower", "upper"]
    for *key, value, estimate, lower, upper in table[columns].values:
        is_highlighted = table_name != "estimates" and (lower > 0 or upper < 0)
        labels = tuple(label if isinstance(label, str) else f"{label:g}" for label in key)
        cell = build_estimate_cell(estimate, lower, upper, is_highlighted=is_highlighted)
        cells.setdefault(labels, {})[value] = cell
    rows = [
        [*map(Cell, key), *(row.get(value, Cell(blank)) for value in headers)]
        for key, row in list(cells.items())[:MAX_ROWS]
    ]
    header = [*(Cell(key if key == "q" else key.capitalize()) for key in keys), *headers.values()]
    return HtmlTable(caption, header, rows, len(keys), f"{table_name}.csv", len(cells) - len(rows))


def _pivot_orders(caption: str, table: pd.DataFrame, keys: list[str], name: str) -> HtmlTable:
    orders = select_main_orders(table["q"])
    headers = {q: Cell(format_order_title(q), f"q = {q:g}") for q in orders}
    return pivot_estimates(caption, table, keys, "q", headers, name)


def format_sample_sizes(result: EstimatesData) -> list[dict[str, str]]:
    """Return each assemblage's sample sizes and coverage, keyed by header."""
    surveys, coverages = result.dataset.assemblages, get_sample_coverages(result)
    excluded = () if any(survey.has_repeat_visits for survey in surveys) else ("visits", "empty")
    rows = []
    for survey in surveys:
        sizes = compute_sample_sizes(survey)
        cells = {name: f"{size:,}" for name, size in sizes.items() if name not in excluded}
        if survey.total_units:
            cells["total_units"] = f"{survey.total_units:,}"
        if (coverage := coverages.get(survey.name)) is not None:
            cells["coverage"] = ">99.9%" if 0.999 < coverage < 1 else f"{coverage:.1%}"
        rows.append({header: cells[key] for key, header in _SAMPLE_HEADERS.items() if key in cells})
    return rows


def build_sample_table(result: EstimatesData) -> HtmlTable:
    samples = format_sample_sizes(result)
    headers = [h for h in _SAMPLE_HEADERS.values() if any(h in sample for sample in samples)]
    rows = [
        [Cell(name), *(Cell(sample.get(header, "–")) for header in headers)]
        for name, sample in zip(result.assemblage_names[:MAX_ROWS], samples, strict=False)
    ]
    caption, header = "The sample of each assemblage", [*map(Cell, ["Assemblage", *headers])]
    return HtmlTable(caption, header, rows, omitted_row_count=len(samples) - len(rows))


def build_estimate_table(result: EstimatesData) -> HtmlTable:
    table, assemblage_count = result.table("estimates"), len(result.dataset.assemblages)
    caption = f"Effective numbers of species, {describe_intervals(result.level)}"
    keys = ["assemblage"] if assemblage_count > 1 else []
    if assemblage_count > MAX_DETAILED_ASSEMBLAGES:
        method = [*select_valid_estimates(result)["method"][:1], *result.methods][0]
        caption += f" ({format_method_label(method)})"
        return _pivot_orders(caption, table[table["method"] == method], keys, "estimates")
    sort_keys = pd.factorize(table["assemblage"])[0] + (table["method"] == "observed") / 2
    table = table.assign(method=table["method"].map(format_method_label))
    table = table.iloc[sort_keys.argsort(kind="stable")]
    html_table = _pivot_orders(caption, table, [*keys, "method"], "estimates")
    return replace(html_table, is_grouped=assemblage_count > 1)


def build_comparison_tables(result: EstimatesData) -> Iterator[HtmlTable]:
    """Yield the table of pairwise differences, if the number of assemblages allows one."""
    estimates = select_valid_estimates(result)
    if not 1 < len(result.dataset.assemblages) <= MAX_DETAILED_ASSEMBLAGES or estimates.empty:
        return
    method = estimates["method"].iloc[0]
    table = select_pair_differences(result.table("comparisons"), method)
    caption = (
        f"Differences ({format_method_label(method)}), {describe_intervals(result.level)}. Those "
        "in bold blue exclude zero; they are not adjusted for the number of pairs"
    )
    yield _pivot_orders(caption, table, ["pair"], "comparisons")


def build_contrast_tables(result: EstimatesData) -> Iterator[HtmlTable]:
    """Yield the contrasts, with a column for each quantity."""
    if "contrasts" not in result.table_names:
        return
    table = select_method_rows(result, "contrasts", "covariates")
    quantities = table["quantity"].unique()[:4]
    keys = ["assemblage"] * (len(result.dataset.assemblages) > 1) + ["contrast"]
    cells: dict[tuple[str, ...], list[Cell]] = {}
    selected = table[table["quantity"].isin(quantities)]
    for *key, estimate, lower, upper in selected[[*keys, "estimate", "lower", "upper"]].values:
        cells.setdefault(tuple(key), []).append(build_difference_cell(estimate, lower, upper))
    rows = [[*map(Cell, key), *row] for key, row in list(cells.items())[:MAX_ROWS]]
    labels = [*keys, *map(format_quantity_label, quantities)]
    caption = (
        f"Differences, averaged over the surveyed sites, {describe_intervals(result.level)}. "
        "Those in bold blue exclude zero; they are not adjusted for the number of contrasts"
    )
    header = [Cell(capitalize_first(label)) for label in labels]
    yield HtmlTable(caption, header, rows, len(keys), "contrasts.csv", len(cells) - len(rows))


def build_species_tables(result: EstimatesData) -> Iterator[HtmlTable]:
    names = result.assemblage_names
    if len(names) > MAX_CURVE_ASSEMBLAGES:
        return
    with suppress(MissingPlotDataError):
        table = select_method_rows(result, "species", "species")
        count_columns = [name for name in ("sites_found", "individuals") if name in table]
        table = table.sort_values(count_columns, ascending=False, kind="stable")
        ranks = {name: rank for rank, name in enumerate(names)}
        table = table.sort_values("assemblage", key=lambda column: column.map(ranks), kind="stable")
        if len(names) == 1 and "detection" not in table:
            caption, head = "The commonest species", table[:MAX_ROWS_BESIDE_FIGURE]
            yield convert_frame(caption, head, _SPECIES_HEADERS, "species.csv", collapse=False)
            if len(head) == len(table):
                return
        caption = "All species, commonest first"
        yield convert_frame(caption, table, _SPECIES_HEADERS, "species.csv", collapse=True)


def build_model_tables(result: EstimatesData) -> Iterator[HtmlTable]:
    collapse = len(result.dataset.assemblages) > 1
    with suppress(MissingPlotDataError):
        caption = "The community's parameters"
        headers = {"parameter": "Parameter", "scale": "Scale", "estimate": "Estimate"}
        table = select_method_rows(result, "community", "a model")
        yield convert_frame(caption, table, headers, "community.csv", collapse=collapse)
        caption = "Richness under other priors"
        headers = {"prior": "Priors", "estimate": "Richness"}
        table = select_method_rows(result, "sensitivity", "a model")
        yield convert_frame(caption, table, headers, "sensitivity.csv", collapse=collapse)
