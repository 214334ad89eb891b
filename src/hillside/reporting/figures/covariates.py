"""Figures of covariate effects."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hillside.reporting.covariate_selection import has_other_covariates, select_gradient_sites
from hillside.reporting.figures.primitives import (
    ForestPlot,
    LegendEntry,
    SeriesStyle,
    add_legend,
    add_series_legend,
    assign_styles,
    configure_axis,
    configure_zero_based_y_axis,
    draw_band,
    draw_line,
    draw_points,
)
from hillside.reporting.figures.style import escape_label, get_palette
from hillside.reporting.selection import (
    assign_interval_columns,
    describe_intervals,
    filter_rows,
    format_pool_label,
    format_row_labels,
    resolve_choice,
    select_method_rows,
)
from hillside.results.estimates import EstimatesData

_BASIS_FUNCTION = re.compile(r"(?:poly|bs|ns)\([^:]*$")
_CONDITION = re.compile(r"[<>]|[=!]=|%in%")


def get_slope_names(effects: pd.DataFrame) -> list[str]:
    """Return the coefficient names in the effects table, excluding the intercepts."""
    return [name for name in effects["coefficient"].unique() if "_" in name]


def draw_effects(
    result: EstimatesData, ax: Axes, *, coefficient: str | None = None, method: str | None = None
) -> str:
    """Draw one slope per species or, for several assemblages, each community mean."""
    requirement = "a model with covariates"
    table = select_method_rows(result, "effects", requirement, method)
    coefficient = resolve_choice("coefficient", coefficient, get_slope_names(table))
    community = select_method_rows(result, "community", requirement, table["method"].iloc[0])
    means = community[community["parameter"] == f"mean_{coefficient}"]
    term, scale = coefficient.split("_", 1)[1], means["scale"].iloc[0]
    table = table[table["coefficient"] == coefficient]
    is_numeric = "per_sd" in table.dropna(axis=1)
    unit, label = "per unit" if is_numeric else _describe_baseline(term), escape_label(term)
    # Assemblages differ in their covariates' SDs, so only their effects per unit are comparable.
    if len(result.dataset.assemblages) == 1 and is_numeric:
        table, means = (assign_interval_columns(rows, "per_sd") for rows in (table, means))
        unit, label = "per standard deviation", f"1 SD of {label}"
    separator = "\n" if len(label + scale) > 23 else " "
    axis_label = f"Effect of {label}{separator}on {scale}"
    subject = f"effect of {term} on {scale}, {unit}, {describe_intervals(result.level)}"
    if len(result.dataset.assemblages) > 1:
        plot = ForestPlot(ax, means["assemblage"], axis_label, "assemblages")
        plot.draw_estimates(plot.sort_rows(means))
        plot.draw_reference_line(0)
        return f"Each community's mean {subject}."
    table = table.sort_values("estimate")
    plot = ForestPlot(ax, table["species"], axis_label, "species")
    signs = plot.draw_signed_estimates(table)
    plot.draw_reference_band(means["lower"].iloc[0], means["upper"].iloc[0])
    plot.draw_reference_line(means["estimate"].iloc[0], color=get_palette().text, ls="-")
    add_legend(
        ax, [("Community mean", SeriesStyle(get_palette().text).create_handle(marker="", lw=1))]
    )
    return f"Each species' {subject}. {signs}"


def _describe_baseline(term: str) -> str:
    """Say what the coefficient of a `term` that is not purely numeric is relative to."""
    if _BASIS_FUNCTION.match(term):
        return "per unit"
    if "[" in term:
        return "against the reference level"
    return "against where the condition is false" if _CONDITION.search(term) else "per unit"


def _assign_order_interval(table: pd.DataFrame, q: float, richness_column: str) -> pd.DataFrame:
    """Assign the interval columns from the Hill number of order `q`."""
    columns = {0.0: richness_column} | {
        float(name.removeprefix("pool_hill_")): name
        for name in table.columns
        if name.startswith("pool_hill_") and name.count("_") == 2
    }
    return assign_interval_columns(table, columns[resolve_choice("q", q, columns)])


def draw_gradient(
    result: EstimatesData,
    ax: Axes,
    *,
    covariate: str | None = None,
    q: float = 0,
    method: str | None = None,
) -> str:
    """Draw site-level diversity against a numeric covariate."""
    requirement = "a numeric covariate of sites in the model"
    table = select_method_rows(result, "gradient", requirement, method)
    table = _assign_order_interval(
        filter_rows(table, "covariate", covariate), q, "expected_richness"
    )
    covariate, curve_labels = table["covariate"].iloc[0], _label_curves(result, table)
    styles, sentences = assign_styles(curve_labels), []
    for name, rows in table.groupby(curve_labels, sort=False):
        draw_band(ax, rows["value"], rows, styles[str(name)])
        draw_line(ax, rows["value"], rows["estimate"], styles[str(name)], zorder=3)
    add_series_legend(ax, styles, marker="")
    intervals = f", {describe_intervals(result.level)}" if ax.collections else ""
    if q == 0 and len(sites := select_gradient_sites(result, table)):
        sentences.append(_draw_surveyed_sites(ax, sites, _label_curves(result, sites), styles))
    configure_axis(ax.xaxis, escape_label(covariate, 50), max_ticks=7)
    configure_zero_based_y_axis(ax, "Species at a site" if q == 0 else format_pool_label(q))
    condition_names = {label.split(" = ")[0] for label in table.get("condition", [])}
    subject = "Expected richness at a site" if q == 0 else "Diversity of a site's species pool"
    if has_other_covariates(result, covariate, *condition_names):
        sentences.append("The other covariates are held at their median or commonest level.")
    if result.options["unseen"]:
        sentences.append("Species that were never seen are counted.")
    return " ".join([f"{subject} against {covariate}{intervals}.", *sentences])


def _label_curves(result: EstimatesData, table: pd.DataFrame) -> pd.Series:
    conditions = table.get("condition", "")
    if len(result.dataset.assemblages) == 1:
        return table["assemblage"].str[:0] + conditions
    return (table["assemblage"] + ": " + conditions).str.removesuffix(": ")


def _draw_surveyed_sites(
    ax: Axes, sites: pd.DataFrame, curve_labels: pd.Series, styles: dict[str, SeriesStyle]
) -> str:
    """Draw each site's corrected richness and, beside a single curve, its observed richness."""
    size = float(np.interp(np.log10(len(sites)), [1.5, 2.5, 4], [4.5, 3.2, 1.2]))
    options: dict[str, Any] = {"ms": size, "mew": 0, "alpha": 0.55, "zorder": 2}
    for name, rows in sites.groupby(curve_labels, sort=False):
        draw_points(ax, rows["value"], rows["richness"], styles[str(name)], **options)
    if len(styles) > 1:
        return "Points are the surveyed sites, corrected for the species missed there."
    muted = SeriesStyle(get_palette().muted)
    hollow = options | {"mfc": "none", "mec": muted.color, "mew": 0.6, "zorder": 1.9}
    draw_points(ax, sites["value"], sites["seen"], muted, **hollow)
    entries: list[LegendEntry] = [
        ("Expected", SeriesStyle().create_handle(marker="")),
        ("Site, corrected", SeriesStyle().create_handle(ls="", **options | {"ms": 5})),
        ("Site, seen", muted.create_handle(ls="", **hollow | {"ms": 5, "alpha": 1})),
    ]
    add_legend(ax, entries)
    return "Points are the surveyed sites, with and without the species missed there."


def draw_levels(
    result: EstimatesData,
    ax: Axes,
    *,
    covariate: str | None = None,
    q: float = 0,
    method: str | None = None,
) -> str:
    """Draw diversity at each level of a categorical covariate."""
    requirement = "a categorical covariate of sites in the model"
    table = select_method_rows(result, "levels", requirement, method)
    table = filter_rows(table, "covariate", covariate)
    table = _assign_order_interval(table, q, "surveyed_richness")
    labels = format_row_labels(result, table, "level")
    axis_label = "Species at the level's surveyed sites" if q == 0 else format_pool_label(q)
    plot = ForestPlot(ax, labels, axis_label, "levels", integer=q == 0)
    table = plot.sort_rows(table)
    plot.draw_estimates(table)
    if q == 0:
        plot.draw_observed_values(table["seen"], "Estimated")
    scope = f"each level of {table['covariate'].iloc[0]}, {describe_intervals(result.level)}"
    if q > 0:
        return f"Diversity of the species pool at {scope}."
    return (
        f"The species present at any surveyed site of {scope}. Levels with more sites tend to hold "
        "more species."
    )
