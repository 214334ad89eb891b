"""Figures of contrasts between covariate values, and of species' responses to a covariate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hillside.reporting.covariate_selection import has_other_covariates, select_gradient_sites
from hillside.reporting.figures.primitives import (
    ForestPlot,
    SeriesStyle,
    add_series_legend,
    assign_styles,
    configure_axis,
    draw_band,
    draw_intervals,
    draw_line,
    draw_points,
)
from hillside.reporting.figures.style import MAX_SERIES, escape_label, get_palette
from hillside.reporting.selection import (
    describe_intervals,
    filter_rows,
    format_quantity_label,
    format_row_labels,
    select_method_rows,
    select_species_rows,
)
from hillside.reporting.text import capitalize_first
from hillside.results.estimates import EstimatesData

MAX_CONTRAST_LABEL_LENGTH = 44
MIN_CLASS_SIZE, MAX_CLASSES = 8, 12


def _describe_standardization(result: EstimatesData, *covariates: str) -> str:
    has_others = has_other_covariates(result, *covariates)
    return ", averaged over the other covariates as surveyed" * has_others


def _select_assemblage_rows(result: EstimatesData, table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the first assemblage's rows, and a phrase that names it if there are several."""
    table = filter_rows(table, "assemblage", None)
    return table, f" in {table['assemblage'].iloc[0]}" * (len(result.dataset.assemblages) > 1)


def _select_rows(
    table: pd.DataFrame, quantity: str | None, column: str, value: str | None
) -> pd.DataFrame:
    """Filter on `quantity` and `column`. Either defaults to the first that goes with the other."""
    if quantity is not None:
        table = filter_rows(table, "quantity", quantity)
    return filter_rows(filter_rows(table, column, value), "quantity", quantity)


def draw_contrasts(
    result: EstimatesData,
    ax: Axes,
    *,
    term: str | None = None,
    quantity: str | None = None,
    method: str | None = None,
) -> str:
    """Draw the contrasts of one covariate, or of one interaction such as "a:b"."""
    table = select_method_rows(result, "contrasts", "a covariate of sites in the model", method)
    table = _select_rows(table, quantity, "term", term)
    term, label = table["term"].iloc[0], format_quantity_label(table["quantity"].iloc[0])
    labels = format_row_labels(result, table, "contrast")
    axis_label = f"Difference in\n{label}"
    plot = ForestPlot(ax, labels, axis_label, "contrasts", wrap_labels=True)
    plot.draw_signed_estimates(plot.sort_rows(table))
    standardization = _describe_standardization(result, *term.split(":"))
    return (
        f"Contrasts of {term} in {label}{standardization}, {describe_intervals(result.level)}. "
        "Coloured intervals exclude zero."
    )


def draw_adjusted_means(
    result: EstimatesData,
    ax: Axes,
    *,
    term: str | None = None,
    quantity: str | None = None,
    method: str | None = None,
) -> str:
    """Draw the values that the contrasts of `term` compare."""
    requirement = "a covariate of sites in the model"
    table = select_method_rows(result, "adjusted-means", requirement, method)
    table = _select_rows(table, quantity, "term", term)
    term, label = table["term"].iloc[0], format_quantity_label(table["quantity"].iloc[0])
    cells = table["condition"].str.extract(r"^(.*?) = (.*), ([^,=]*?) = (.*)$")
    is_interaction = (
        len(result.dataset.assemblages) == 1 and (cells[0] + ":" + cells[2]).eq(term).all()
    )
    if is_interaction and max(cells[1].nunique(), cells[3].nunique()) <= MAX_SERIES:
        _draw_interaction(ax, table, cells)
        configure_axis(ax.yaxis, capitalize_first(label))
    else:
        labels = format_row_labels(result, table, "condition")
        plot = ForestPlot(ax, labels, capitalize_first(label), "conditions", wrap_labels=True)
        plot.draw_estimates(plot.sort_rows(table))
    covariates, intervals = term.split(":"), describe_intervals(result.level)
    standardization = _describe_standardization(result, *covariates)
    return f"{capitalize_first(label)} by {' and '.join(covariates)}{standardization}, {intervals}."


def _draw_interaction(ax: Axes, table: pd.DataFrame, cells: pd.DataFrame) -> None:
    """`cells` has the first covariate's name and level, then the second's, for each row."""
    positions, levels = pd.factorize(cells[1])
    series_labels = cells[2] + " = " + cells[3]
    styles = assign_styles(series_labels)
    for index, (name, style) in enumerate(styles.items()):
        is_member = (series_labels == name).to_numpy()
        x, rows = positions[is_member] + 0.06 * (index - (len(styles) - 1) / 2), table[is_member]
        draw_line(ax, x, rows["estimate"], style, lw=1.2)
        draw_intervals(ax, x, rows, style.color, vertical=True, lw=1.6)
        draw_points(ax, x, rows["estimate"], style)
    add_series_legend(ax, styles)
    labels = [escape_label(level, 60 // len(levels)) for level in levels]
    ax.set_xticks(range(len(levels)), labels)
    ax.set(xlabel=escape_label(cells[0].iloc[0]), xlim=(-0.4, len(levels) - 0.6))
    ax.yaxis.grid(True)


def draw_species_contrasts(
    result: EstimatesData,
    ax: Axes,
    *,
    contrast: str | None = None,
    quantity: str | None = None,
    method: str | None = None,
) -> str:
    table = select_method_rows(result, "species-contrasts", "a model with covariates", method)
    table, scope = _select_assemblage_rows(result, table)
    table = _select_rows(table, quantity, "contrast", contrast)
    contrast, label = table["contrast"].iloc[0], format_quantity_label(table["quantity"].iloc[0])
    table = table.sort_values("estimate")
    axis_label = f"Difference in {label}\n{escape_label(contrast, MAX_CONTRAST_LABEL_LENGTH)}"
    signs = ForestPlot(ax, table["species"], axis_label, "species").draw_signed_estimates(table)
    intervals = describe_intervals(result.level)
    return f"Each species' difference in {label}{scope} for {contrast}, {intervals}. {signs}"


def draw_responses(
    result: EstimatesData,
    ax: Axes,
    *,
    species: str | Sequence[str] | None = None,
    covariate: str | None = None,
    quantity: str | None = None,
    method: str | None = None,
) -> str:
    """Draw the named species' responses with intervals, or else every species' as a line."""
    table = select_method_rows(result, "responses", "a numeric covariate in the model", method)
    if species is not None:
        table = select_species_rows(table, species)
    table, scope = _select_assemblage_rows(result, table)
    table = _select_rows(table, quantity, "covariate", covariate)
    covariate, quantity = table["covariate"].iloc[0], table["quantity"].iloc[0]
    styles, label = assign_styles(table["species"]), format_quantity_label(quantity)
    if next(iter(styles.values())).is_faint:
        lines = table.pivot(index="value", columns="species", values="estimate")
        alpha = min(max(25 / len(styles), 0.05), 0.55)
        style = SeriesStyle(is_faint=True)
        draw_line(ax, lines.index, lines, style, alpha=alpha, rasterized=len(styles) > 300)
    else:
        for name, rows in table.groupby("species", sort=False):
            draw_band(ax, rows["value"], rows, styles[str(name)])
            draw_line(ax, rows["value"], rows["estimate"], styles[str(name)])
        add_series_legend(ax, styles, marker="")
    subject, note = "Each species'", ""
    if len(styles) == 1:
        subject = f"{table['species'].iloc[0]}:"
        ax.set_title(escape_label(table["species"].iloc[0], MAX_CONTRAST_LABEL_LENGTH), loc="left")
        if quantity == "occupancy":
            note = _draw_detections(result, ax, table)
    configure_axis(ax.xaxis, escape_label(covariate, 50), max_ticks=7)
    configure_axis(ax.yaxis, capitalize_first(label))
    ax.set_ylim((0, 1.06 * ax.dataLim.ymax) if quantity == "abundance" else (-0.03, 1.03))
    ax.yaxis.grid(True)
    intervals = f", {describe_intervals(result.level)}" if ax.collections else ""
    standardization = _describe_standardization(result, covariate) * (quantity != "detection")
    return f"{subject} {label}{scope} against {covariate}{standardization}{intervals}.{note}"


def _draw_detections(result: EstimatesData, ax: Axes, response: pd.DataFrame) -> str:
    """Draw the proportion of sites with a detection, in classes of about equally many sites."""
    sites = select_gradient_sites(result, response, response["species"].iloc[0])
    if sites.empty:
        return ""
    class_count = min(max(len(sites) // MIN_CLASS_SIZE, 1), MAX_CLASSES)
    classes = np.floor(sites["value"].rank(pct=True) * class_count - 1e-9)
    means = sites[["value"]].assign(seen=sites["presence"] == 1).groupby(classes).mean()
    style, fill = SeriesStyle(get_palette().muted), get_palette().background
    draw_points(ax, means["value"], means["seen"], style, mec=style.color, mfc=fill, mew=1)
    return (
        " Points are the uncorrected proportions of sites with a detection, in "
        f"{len(means)} classes of {response['covariate'].iloc[0]}."
    )


def draw_optima(
    result: EstimatesData,
    ax: Axes,
    *,
    covariate: str | None = None,
    quantity: str | None = None,
    method: str | None = None,
) -> str:
    table = select_method_rows(result, "optima", "a curved response, such as poly(x, 2)", method)
    table, scope = _select_assemblage_rows(result, table)
    table = _select_rows(table, quantity, "covariate", covariate)
    covariate, quantity = table["covariate"].iloc[0], table["quantity"].iloc[0]
    table = table.sort_values(["estimate", "upper", "lower"])
    axis_label = f"{escape_label(covariate)} at the highest {quantity}"
    plot = ForestPlot(ax, table["species"], axis_label, "species")
    is_interior = table["probability_interior"] >= result.level
    plot.draw_estimates(table, get_palette().muted, ~is_interior)
    plot.draw_estimates(table, get_palette().primary, is_interior)
    return (
        f"The {covariate} at which each species' {quantity}{scope} is highest, "
        f"{describe_intervals(result.level)}. Grey optima may lie at or beyond an end of the "
        "surveyed range."
    )
