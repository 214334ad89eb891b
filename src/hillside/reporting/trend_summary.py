"""The headlines, tables and notes of the result of `trend`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hillside.messages import format_count, format_option, format_order_name
from hillside.reporting.selection import MAX_DETAILED_ASSEMBLAGES, join_phrases, select_main_orders
from hillside.reporting.text import (
    Summary,
    capitalize_first,
    format_command_option,
    format_interval,
    format_percent,
    format_value,
)
from hillside.results.description import describe_dataset
from hillside.results.trend import SITE_RICHNESS, UNSEEN_SPECIES, TrendData

TREND_FORMAT = 1
MAX_NAMED_SPECIES = 3
MAX_PERCENT = 1000
_JSON_TABLES = ("slopes", "seasons", "changes", "turnover", "species", "differences")
_METHOD_CAVEATS = {
    "occupancy": (
        "Hill numbers weigh each species by the sites that it occupies, of all the sites in the "
        "study, whether or not they were surveyed in that season. Observed values are of the "
        "detections at the sites surveyed."
    ),
    "coverage": (
        "Equal coverage allows for the number of sites and for how complete each season's species "
        "list is. It does not correct for detection: a change of observers, methods or timing can "
        "still appear as a trend. The method occupancy corrects for detection, given repeat visits "
        "within a season."
    ),
}
_UNSEEN_ATTRIBUTES_NOTE = (
    "Each unseen species takes the position of a rarely detected one, in all seasons. The column "
    "unseen_share of the estimates gives how much of each value rests on them."
)

type Row = Mapping[Any, Any]


class TrendHeadline(NamedTuple):
    sentence: str
    method: str = ""
    interval: bool = True


def format_quantity_name(quantity: str, diversity: str = "taxonomic") -> str:
    """Return the mid-sentence name of a `quantity` of the slopes."""
    if quantity == SITE_RICHNESS:
        return "species per site"
    name = format_order_name(float(quantity.removeprefix("hill_")))
    return name if diversity == "taxonomic" else f"{diversity} {name}"


def format_quantity_title(quantity: str, diversity: str = "taxonomic") -> str:
    return capitalize_first(format_quantity_name(quantity, diversity))


def format_change(percent: float, sign: str = "+") -> str:
    """Format a per cent change with at least two significant digits, down to 0.01%."""
    digits = 0 if abs(percent) >= 10 or not percent else 1 if abs(percent) >= 1 else 2
    return f"{percent:{sign if percent else ''},.{digits}f}%".replace("-", "−")


def format_change_range(lower: float, upper: float) -> str:
    upper_text = (
        format_change(upper) if upper < MAX_PERCENT else f"over {format_change(MAX_PERCENT)}"
    )
    return "" if math.isnan(lower) else f"{format_change(lower)} to {upper_text}"


def get_long_run_range(row: Row) -> tuple[float, float]:
    """Return the long-run interval of a row of the slopes, in per cent."""
    lower, upper = (100 * np.expm1(min(row[f"long_run_{end}"], 50)) for end in ("lower", "upper"))
    return lower, upper


def _get_direction(lower: float, upper: float) -> int:
    return int(lower > 0) - int(upper < 0)


def select_primary_rows(result: TrendData, name: str) -> pd.DataFrame:
    """Return each assemblage's rows of its first method in the table `name`, if any."""
    table = result.tables.get(name, pd.DataFrame(columns=["assemblage", "method"]))
    keys = [key for key in ("assemblage", "minus", "diversity") if key in table]
    return table[table["method"] == table.groupby(keys)["method"].transform("first")]


def select_main_slopes(result: TrendData, name: str = "slopes") -> pd.DataFrame:
    """Return the primary rows of site richness and of the main orders, site richness first."""
    table = select_primary_rows(result, name)
    if table.empty:
        return table
    quantities = [SITE_RICHNESS, *(f"hill_{q:g}" for q in select_main_orders(result.options["q"]))]
    table = table[table["quantity"].isin(quantities)]
    table = table.assign(diversity=table.get("diversity", "taxonomic"))
    ranks = 2 * table.groupby("assemblage", sort=False).ngroup() + table["quantity"].ne(
        SITE_RICHNESS
    )
    return table.loc[ranks.sort_values(kind="stable").index]


def _describe_slope(result: TrendData, row: Row) -> str:
    """Describe a row of `select_main_slopes`. Only its long-run interval can show a trend."""
    subject = format_quantity_title(row["quantity"], row["diversity"])
    subject = "The number of species per site" if row["quantity"] == SITE_RICHNESS else subject
    if row["method"] != "occupancy":
        subject += " at equal coverage" if row["method"] == "coverage" else ", as observed,"
    percent, lower, upper = row["percent"], row["percent_lower"], row["percent_upper"]
    unit, long_run = f"a {result.time_unit}", get_long_run_range(row)
    if percent == lower == upper == 0:
        return f"{subject} did not change"
    if direction := _get_direction(*long_run):
        verb = "rising" if direction > 0 else "falling"
        rate = f"{format_change(abs(percent), '')} {unit} ({format_change_range(*long_run)})"
        return f"{subject} is {verb} by {rate}"
    if math.isnan(lower):
        return f"{subject} changed by {format_change(percent)} {unit}, with too few sites to judge"
    interval = format_change_range(lower, upper)
    if direction := _get_direction(lower, upper):
        return (
            f"{subject} {'rose' if direction > 0 else 'fell'} by {format_change(abs(percent), '')} "
            f"{unit} ({interval}), which could be chance variation between seasons"
        )
    return f"{subject} shows no clear trend: {format_change(percent)} {unit} ({interval})"


def _describe_drivers(result: TrendData) -> Iterator[str]:
    """Name the species with the largest clear contributions to the change in site richness."""
    table = select_primary_rows(result, "species")
    if table.empty:
        return
    table = table[table["species"] != UNSEEN_SPECIES].sort_values("contribution", key=abs)[::-1]
    is_model = table["method"].iloc[0] == "occupancy"
    for verb, rows in (
        (
            "gained sites" if is_model else "grew more frequent",
            table.query("contribution_lower > 0"),
        ),
        ("lost sites" if is_model else "grew less frequent", table.query("contribution_upper < 0")),
    ):
        pairs = rows[["species", "contribution"]].to_numpy()[:MAX_NAMED_SPECIES]
        names = [f"{name} ({f'{change:+.2g}'.replace('-', '−')})" for name, change in pairs]
        if names:
            names[0] = f"{names[0][:-1]} species per site)"
            separator = ", most of all" if len(rows) > len(names) else ":"
            yield f"{format_count(len(rows), 'species')} {verb}{separator} {join_phrases(names)}"


def _describe_differences(result: TrendData) -> Iterator[str]:
    table = select_main_slopes(result, "differences")
    if table.empty:
        return
    first = table.iloc[0]
    rows = table[(table[["quantity", "method"]] == first[["quantity", "method"]]).all(axis=1)]
    rows = rows[rows["diversity"] == first["diversity"]]
    name, clear = format_quantity_name(first["quantity"], first["diversity"]), []
    for row in rows.to_dict("records"):
        interval = get_long_run_range(row)
        if math.isnan(interval[0]):
            interval = row["percent_lower"], row["percent_upper"]
        sentence = (
            f"the trend in {name} in {row['assemblage']}, relative to {row['minus']}, is "
            f"{format_change(row['percent'])} a {result.time_unit} "
            f"({format_change_range(*interval) or 'with no interval'})"
        )
        if _get_direction(*interval):
            clear.append(f"The trends differ: {sentence}")
        elif len(rows) == 1:
            yield f"The trends do not clearly differ: {sentence}"
    if len(rows) > 1:
        yield f"The trend in {name} differs clearly in {len(clear):,} of {len(rows):,} comparisons"
    yield from clear[:MAX_NAMED_SPECIES]


def build_trend_headlines(result: TrendData) -> list[TrendHeadline]:
    """Return the overall sentence, followed by those of other quantities or of each assemblage."""
    slopes = select_main_slopes(result)
    if slopes.empty:
        return [TrendHeadline("No trend can be estimated: fewer than two seasons have a species")]
    if len(result.primary_methods) == 1:
        rows, seasons = slopes.to_dict("records"), result.series[0].seasons
        lines = [TrendHeadline(_describe_slope(result, row), row["method"]) for row in rows]
        subject = lines[0].sentence
        subject = subject if subject.startswith(("Sh", "Si")) else subject[0].lower() + subject[1:]
        noun = "season " * (result.time_unit == "season" and seasons[0].isdecimal())
        sentence = f"From {noun}{seasons[0]} to {seasons[-1]}, {subject}"
        lines[0] = lines[0]._replace(sentence=sentence)
        return lines + list(map(TrendHeadline, _describe_drivers(result)))
    rows = slopes.drop_duplicates("assemblage").to_dict("records")
    lines = [
        TrendHeadline(f"{row['assemblage']}: {_describe_slope(result, row)}", row["method"])
        for row in rows
    ]
    directions = [_get_direction(*get_long_run_range(row)) for row in rows]
    name = format_quantity_title(rows[0]["quantity"], rows[0]["diversity"])
    counts = {"rising": directions.count(1), "falling": directions.count(-1)}
    verdicts = [f"{verb} in {count:,}" for verb, count in counts.items() if count]
    overall = (
        f"{name} is {join_phrases(verdicts)} of {format_count(len(rows), 'assemblage')}"
        if verdicts
        else f"{name} shows no lasting trend in any assemblage"
    )
    first, *others = [*_describe_differences(result), overall]
    details = lines if len(lines) <= MAX_DETAILED_ASSEMBLAGES else []
    others = others[: len(others) - bool(details)]
    return [TrendHeadline(first, rows[0]["method"]), *map(TrendHeadline, others), *details]


def _format_estimate(estimate: float, lower: float, upper: float) -> str:
    interval = format_interval(lower, upper)
    return format_value(estimate) + (interval and f" ({interval})")


def _format_changes(rows: pd.DataFrame, *columns: str) -> list[str]:
    ranges = (format_change_range(*bounds) for bounds in rows[list(columns[1:])].to_numpy())
    return [
        "" if math.isnan(value) else format_change(value) + (text and f" ({text})")
        for value, text in zip(rows[columns[0]], ranges, strict=True)
    ]


def _label_rows(result: TrendData, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the label columns of `rows` from `select_main_slopes`."""
    keys = ["assemblage"] * (len(result.primary_methods) > 1)
    keys += [key for key in ("minus", "from", "to") if key in rows]
    keys += ["method"] * (rows["method"].nunique() > 1)
    names = list(map(format_quantity_name, rows["quantity"], rows["diversity"], strict=True))
    return rows[keys].rename(columns={"minus": "relative to"}).assign(quantity=names)


def build_slope_table(result: TrendData, name: str) -> pd.DataFrame:
    """Format the table `name`, "slopes" or "differences", with the observed slopes beside it."""
    rows = select_main_slopes(result, name)
    if rows.empty:
        return pd.DataFrame()
    observed = result.tables[name].query("method == 'observed'")
    keys = [key for key in ("assemblage", "minus", "quantity", "diversity") if key in observed]
    percents = rows[keys].merge(observed, on=keys, how="left")["percent"]
    long_run = [format_change_range(*get_long_run_range(row)) for row in rows.to_dict("records")]
    columns = {
        "in these seasons": _format_changes(rows, "percent", "percent_lower", "percent_upper"),
        "long run": long_run,
        "observed": ["" if math.isnan(value) else format_change(value) for value in percents],
    }
    return _label_rows(result, rows).assign(**{k: v for k, v in columns.items() if any(v)})


def build_change_table(result: TrendData, name: str) -> pd.DataFrame:
    """Format "changes" or "period-differences": all periods, or the first and last seasons."""
    rows = select_main_slopes(result, name)
    if rows.empty:
        return pd.DataFrame()
    if name != "changes":
        changes = _format_changes(rows, "estimate", "lower", "upper")
        return _label_rows(result, rows).assign(change=changes)
    if not result.options["periods"]:
        by_assemblage = rows.groupby("assemblage")
        is_first = rows["from"] == by_assemblage["from"].transform("first")
        rows = rows[is_first & (rows["to"] == by_assemblage["to"].transform("last"))]
    differences = [_format_estimate(*row) for row in rows[["estimate", "lower", "upper"]].values]
    changes = _format_changes(rows, "percent", "percent_lower", "percent_upper")
    return _label_rows(result, rows).assign(difference=differences, change=changes)


def build_season_table(result: TrendData) -> pd.DataFrame:
    """Format each season's primary and observed values, for the first kind of diversity."""
    keys, estimates = ["assemblage", "method", "season"], result.tables["estimates"]
    if "diversity" in estimates:
        estimates = estimates[estimates["diversity"] == estimates["diversity"].iloc[0]]
    primary, seasons = select_primary_rows(result, "seasons"), result.tables["seasons"]
    observed_keys = primary[keys].assign(method="observed")
    table = primary[["assemblage"] * (len(result.primary_methods) > 1) + ["season", "sites"]]
    orders = select_main_orders(result.options["q"])
    for q in orders:
        rows = primary[keys].merge(estimates[estimates["q"] == q], on=keys, how="left")
        cells = [_format_estimate(*row) for row in rows[["estimate", "lower", "upper"]].values]
        table = table.assign(**{f"q = {q:g}": cells})
        if q == orders[0]:
            rows = observed_keys.merge(estimates[estimates["q"] == q], on=keys, how="left")
            table = table.assign(seen=rows["estimate"].to_numpy())
    bounds = primary[[SITE_RICHNESS, f"{SITE_RICHNESS}_lower", f"{SITE_RICHNESS}_upper"]].values
    observed = observed_keys.merge(seasons, on=keys)[SITE_RICHNESS].to_numpy()
    columns: dict[str, Any] = {
        "per site": [_format_estimate(*row) for row in bounds],
        "seen per site": observed,
    }
    return table.assign(**{name: v for name, v in columns.items() if any(v)})


class TrendSummary(TrendData, Summary):
    def format_preamble(self) -> tuple[str, ...]:
        return describe_dataset(self.dataset)

    def format_headline(self) -> tuple[str, ...]:
        return tuple(f"{headline.sentence}." for headline in build_trend_headlines(self))

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        intervals = f"with {format_percent(self.level)} intervals"
        tables = {f"Change a {self.time_unit}, {intervals}": build_slope_table(self, "slopes")}
        if len(self.primary_methods) == 1:
            tables["Effective numbers of species"] = build_season_table(self)
        elif len(self.primary_methods) <= MAX_DETAILED_ASSEMBLAGES:
            tables["Differences between trends"] = build_slope_table(self, "differences")
        if self.options["periods"]:
            tables["Change between periods"] = build_change_table(self, "changes")
            tables["Differences in that change"] = build_change_table(self, "period-differences")
        return {title: table for title, table in tables.items() if len(table)}

    def collect_notes(self) -> list[str]:
        """Return the notes that both the text and the report show."""
        is_grouped = len(self.primary_methods) > 1
        notes = [*self.dataset.notes, *self.notes]
        notes += [
            f"{failure.assemblage + ': ' if is_grouped else ''}{failure.method} has no estimate: "
            f"{failure.message.rstrip('.')}."
            for failure in self.failures
        ]
        methods = set(self.primary_methods.values())
        if self.coverage is not None and "coverage" in methods:
            notes.append(
                f"Seasons are compared at a sample coverage of {self.coverage:.1%} "
                f"({format_option('coverage')}), and intervals come from resampling sites."
            )
        if "occupancy" in methods and any(s.diversity != "taxonomic" for s in self.series):
            notes.append(_UNSEEN_ATTRIBUTES_NOTE)
        notes += [caveat for method, caveat in _METHOD_CAVEATS.items() if method in methods]
        if "slopes" in self.tables and self.tables["slopes"]["long_run_lower"].notna().any():
            notes.append(
                "Good and bad seasons alone give a slope. The long-run interval allows for them, "
                "and only it decides whether a quantity is called rising or falling."
            )
        return notes

    def format_notes(self) -> tuple[str, ...]:
        option = format_command_option("table", fallback="`.table(name)`")
        return (*self.collect_notes(), f"{option} gives {join_phrases(self.table_names)}.")

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": TREND_FORMAT,
            "version": self.version,
            "options": self.options,
            "headline": self.format_headline(),
            "coverage": self.coverage,
            "results": self.to_frame(),
            **{name: self.tables.get(name, []) for name in _JSON_TABLES},
            "notes": self.collect_notes(),
        }
