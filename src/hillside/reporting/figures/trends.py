"""Figures of diversity over seasons, and of the species behind its change."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hillside.reporting.figures.covariates import draw_effects
from hillside.reporting.figures.primitives import (
    DASHED,
    ForestPlot,
    SeriesStyle,
    add_legend,
    add_series_legend,
    assign_styles,
    configure_axis,
    draw_band,
    draw_line,
    draw_points,
)
from hillside.reporting.figures.registry import DrawFunction
from hillside.reporting.figures.style import escape_label, get_palette
from hillside.reporting.selection import (
    MissingPlotDataError,
    assign_interval_columns,
    describe_intervals,
    filter_rows,
    format_method_label,
    resolve_choice,
    select_species_rows,
)
from hillside.reporting.trend_summary import (
    format_quantity_name,
    format_quantity_title,
    get_long_run_range,
    select_main_slopes,
)
from hillside.results.trend import SITE_RICHNESS, TABLE_REQUIREMENTS, TrendData

MAX_SEASON_TICKS = 8
MAX_MARKED_SEASONS = 25
MAX_DRAWN_CONTRIBUTIONS = 20
MAX_LONG_RUN_RATIO = 5
_KEYS = ["assemblage", "method", "season"]


def _get_table(result: TrendData, name: str, assemblage: str | None = None) -> pd.DataFrame:
    if name not in result.tables:
        raise MissingPlotDataError(f"This figure needs {TABLE_REQUIREMENTS[name]}.")
    table = result.tables[name]
    return table if assemblage is None else filter_rows(table, "assemblage", assemblage)


def _draw_over_seasons(result: TrendData, ax: Axes, table: pd.DataFrame, label: str) -> str:
    """Draw each assemblage's first method in `table`; for one assemblage, observed values too."""
    seasons = result.tables["seasons"][[*_KEYS, "time"]]
    table = table.drop(columns="time", errors="ignore").merge(seasons).dropna(subset="estimate")
    if table.empty:
        raise MissingPlotDataError("This run has no values to draw in this kind of figure.")
    primary = table[table["method"] == table.groupby("assemblage")["method"].transform("first")]
    styles, method = assign_styles(primary["assemblage"]), primary["method"].iloc[0]
    for name, rows in primary.groupby("assemblage", sort=False):
        style = styles[str(name)]
        draw_band(ax, rows["time"], rows, style)
        draw_line(ax, rows["time"], rows["estimate"], style)
        if len(rows) <= MAX_MARKED_SEASONS:
            draw_points(ax, rows["time"], rows["estimate"], style, ms=5)
    add_series_legend(ax, styles)
    observed = table[table["method"] == "observed"]
    if len(styles) == 1 and method != "observed" and len(observed):
        muted = SeriesStyle(get_palette().muted)
        line = {"ls": DASHED, "lw": 1, "marker": "o", "ms": 3.5}
        draw_line(ax, observed["time"], observed["estimate"], muted, **line)
        entries = [(format_method_label(method), SeriesStyle().create_handle())]
        add_legend(ax, [*entries, ("Observed", muted.create_handle(**line))])
    ticks = table.drop_duplicates("time").sort_values("time")
    max_ticks = max(min(MAX_SEASON_TICKS, 45 // (ticks["season"].str.len().max() + 2)), 2)
    spacing = np.ptp(ticks["time"]) / max_ticks or 1
    positions = [ticks["time"].iloc[0]]
    for time in ticks["time"]:
        if time - positions[-1] >= spacing:
            positions.append(time)
    labels = ticks["season"][ticks["time"].isin(positions)]
    ax.set_xticks(positions, list(map(escape_label, labels)))
    ax.set_xlabel(result.time_unit.capitalize())
    configure_axis(ax.yaxis, label)
    ax.yaxis.grid(True)
    # An axis of at least a tenth of the values keeps a negligible change from looking large.
    lower, upper = ax.get_ylim()
    margin = max(0.1 * upper - (upper - lower), 0) / 2
    ax.set_ylim(max(lower - margin, 0), upper + margin)
    return f"in each season, {describe_intervals(result.level)}."


def draw_series(
    result: TrendData,
    ax: Axes,
    *,
    q: float | None = None,
    diversity: str | None = None,
    assemblage: str | None = None,
) -> str:
    table = filter_rows(_get_table(result, "estimates", assemblage), "q", q)
    kinds = table.get("diversity", ["taxonomic"])
    diversity = resolve_choice("diversity", diversity, kinds)
    table = table[table["diversity"] == diversity] if "diversity" in table else table
    title = format_quantity_title(f"hill_{table['q'].iloc[0]:g}", diversity)
    return f"{title} {_draw_over_seasons(result, ax, table, title)}"


def draw_site_richness(result: TrendData, ax: Axes, *, assemblage: str | None = None) -> str:
    table = assign_interval_columns(_get_table(result, "seasons", assemblage), SITE_RICHNESS)
    title = format_quantity_title(SITE_RICHNESS)
    return f"{title} {_draw_over_seasons(result, ax, table, title)}"


def draw_detection(result: TrendData, ax: Axes, *, assemblage: str | None = None) -> str:
    table = assign_interval_columns(_get_table(result, "seasons", assemblage), "detection")
    suffix = _draw_over_seasons(result, ax, table, "Detection probability")
    return f"The probability that a visit detects a species that is present, {suffix}"


def draw_occupancy(
    result: TrendData, ax: Axes, *, species: str | None = None, assemblage: str | None = None
) -> str:
    """Draw one species' occupancy; by default, that of the largest contribution."""
    if species is None:
        species = list_main_species(result, assemblage)[0]
    table = select_species_rows(_get_table(result, "species-seasons", assemblage), species)
    table, name = assign_interval_columns(table, "occupancy"), table["species"].iloc[0]
    suffix = _draw_over_seasons(result, ax, table, f"Occupancy of {escape_label(name)}")
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))
    return f"The proportion of sites that {name} occupies {suffix}"


def draw_turnover(result: TrendData, ax: Axes, *, assemblage: str | None = None) -> str:
    if result.options["periods"]:
        raise MissingPlotDataError("This figure compares single seasons, not periods.")
    table = _get_table(result, "turnover", assemblage).query("quantity == 'bray_curtis'")
    table = table[table["from"] == table.groupby(_KEYS[:2])["from"].transform("first")]
    table = table.rename(columns={"to": "season"})
    suffix = _draw_over_seasons(result, ax, table, "Dissimilarity from the first season")
    ax.set_ylim(bottom=0)
    return f"Bray–Curtis dissimilarity from the first season's occupancies, {suffix}"


def _select_species(result: TrendData, assemblage: str | None) -> pd.DataFrame:
    table = filter_rows(_get_table(result, "species"), "assemblage", assemblage)
    return filter_rows(table, "method", None)


def list_main_species(result: TrendData, assemblage: str | None = None) -> list[str]:
    """List the observed species by the size of their contributions, the largest first."""
    table = _select_species(result, assemblage).dropna(subset="trend")
    return table.sort_values("contribution", key=abs, ascending=False)["species"].tolist()


def draw_species_trends(result: TrendData, ax: Axes, *, assemblage: str | None = None) -> str:
    rows = assign_interval_columns(_select_species(result, assemblage), "trend")
    rows = rows.dropna(subset="estimate").sort_values("estimate")
    label = f"Change in logit occupancy a {result.time_unit}"
    signs = ForestPlot(ax, rows["species"], label, "species").draw_signed_estimates(rows)
    return f"Each species' trend, {describe_intervals(result.level)}. {signs}"


def draw_contributions(result: TrendData, ax: Axes, *, assemblage: str | None = None) -> str:
    rows = assign_interval_columns(_select_species(result, assemblage), "contribution")
    rows = rows.sort_values("estimate", key=abs)[-MAX_DRAWN_CONTRIBUTIONS:].sort_values("estimate")
    plot = ForestPlot(ax, rows["species"], "Change in species per site", "species")
    plot.draw_signed_estimates(rows)
    return (
        "The largest contributions to the change in species per site, along its fitted line from "
        f"the first season to the last, {describe_intervals(result.level)}."
    )


def draw_slopes(result: TrendData, ax: Axes, *, quantity: str | None = None) -> str:
    """Draw the slopes of all quantities or, with several assemblages, of one."""
    _get_table(result, "slopes")
    rows = select_main_slopes(result)
    is_grouped = rows["assemblage"].nunique() > 1
    if is_grouped or quantity is not None:
        rows = filter_rows(rows, "quantity", quantity)
    if is_grouped:
        rows = filter_rows(rows, "diversity", None)
    names = list(map(format_quantity_title, rows["quantity"], rows["diversity"], strict=True))
    labels = rows["assemblage"] if is_grouped else names
    plot = ForestPlot(ax, labels, f"Per cent change a {result.time_unit}", "assemblages")
    rows = plot.sort_rows(assign_interval_columns(rows, "percent"))
    lower, upper = np.transpose([get_long_run_range(row) for row in rows.to_dict("records")])
    # With three seasons, the long-run interval can be thousands of times the other.
    limit = MAX_LONG_RUN_RATIO * rows[["lower", "upper"]].abs().max().max()
    lower, upper, palette = np.maximum(lower, -limit), np.minimum(upper, limit), get_palette()
    faint = palette.blend_with_background(palette.primary, 0.35)
    plot.draw_estimates(rows.assign(lower=lower, upper=upper), faint)
    plot.draw_estimates(rows)
    plot.draw_reference_line(0)
    name = format_quantity_name(rows["quantity"].iloc[0], rows["diversity"].iloc[0])
    return (
        f"Trends{f' in {name}' if is_grouped else ''}, {describe_intervals(result.level)} for "
        "these seasons (dark) and for the long run (light; cut off if very wide)."
    )


TREND_FIGURES: dict[str, DrawFunction] = {
    "series": draw_series,
    "site-richness": draw_site_richness,
    "slopes": draw_slopes,
    "species": draw_species_trends,
    "contributions": draw_contributions,
    "occupancy": draw_occupancy,
    "detection": draw_detection,
    "turnover": draw_turnover,
    "effects": draw_effects,
}
