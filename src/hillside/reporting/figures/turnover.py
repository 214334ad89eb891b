"""Figures of diversity partitions and similarity matrices."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hillside.reporting.figures.primitives import ForestPlot, add_color_bar
from hillside.reporting.figures.style import escape_label
from hillside.reporting.selection import (
    MissingPlotDataError,
    filter_rows,
    format_diversity_label,
    format_method_label,
    resolve_choice,
    select_diversity_rows,
)
from hillside.results.turnover import TurnoverData

MAX_LABELED_MATRIX_SIZE = 30
MAX_ANNOTATED_MATRIX_SIZE = 8
_LUMINANCE_WEIGHTS = (0.299, 0.587, 0.114)
_INDEX_LABELS = {
    "jaccard": "Jaccard similarity",
    "sorensen": "Sørensen similarity",
    "horn": "Horn overlap",
    "morisita_horn": "Morisita–Horn overlap",
    "replacement": "Dissimilarity from replacement",
    "nestedness": "Dissimilarity from nestedness",
}


def draw_alpha_and_gamma(
    result: TurnoverData, ax: Axes, *, q: float | None = None, diversity: str | None = None
) -> str:
    table = select_diversity_rows(result.partition, diversity).query("component != 'beta'")
    if q is not None or table["assemblage"].nunique() > 1:
        table = filter_rows(table, "q", q)
    label, unit = format_diversity_label(table["diversity"].iloc[0]), result.partitioned_unit
    _draw_components(ax, table.sort_values("component", kind="stable"), label)
    return f"Diversity of a typical {unit} (alpha) and of all surveyed {unit}s (gamma)."


def draw_beta(
    result: TurnoverData, ax: Axes, *, q: float | None = None, diversity: str | None = None
) -> str:
    table = select_diversity_rows(result.partition, diversity).query("component == 'beta'")
    if q is not None:
        table = filter_rows(table, "q", q)
    _draw_components(ax, table, f"Effective number of distinct {result.partitioned_unit}s")
    return "Beta diversity."


def _get_primary_method(table: pd.DataFrame) -> str:
    return next((name for name in table["method"].unique() if name != "observed"), "observed")


def _draw_components(ax: Axes, table: pd.DataFrame, axis_label: str) -> None:
    method = _get_primary_method(table)
    estimates, observed = (table[table["method"] == name] for name in (method, "observed"))
    labels = estimates["component"].str.capitalize() + estimates["q"].map(", q = {:g}".format)
    if estimates["assemblage"].nunique() > 1:
        labels = estimates["assemblage"] + ": " + labels
    plot = ForestPlot(ax, labels, axis_label, "values", wrap_labels=True)
    values = estimates["estimate"].to_numpy()
    order = np.arange(len(values)) if plot.is_labeled else np.argsort(values)
    plot.draw_estimates(estimates.iloc[order])
    if method != "observed":
        plot.draw_observed_values(observed["estimate"].iloc[order], format_method_label(method))


def draw_assemblage_similarity(
    result: TurnoverData,
    ax: Axes,
    *,
    index: str = "jaccard",
    method: str | None = None,
    diversity: str | None = None,
) -> str:
    """Draw the similarity matrix of the assemblages or, if there is only one, of its sites."""
    if result.assemblages.empty:
        return draw_site_similarity(result, ax, index=index, method=method, diversity=diversity)
    pairs = select_diversity_rows(result.assemblages, diversity)
    _draw_similarity_matrix(ax, pairs, "assemblage", index, method)
    return "The similarity of each pair of assemblages."


def draw_site_similarity(
    result: TurnoverData,
    ax: Axes,
    *,
    index: str = "jaccard",
    method: str | None = None,
    assemblage: str | None = None,
    diversity: str | None = None,
) -> str:
    if result.sites.empty:
        raise MissingPlotDataError("This figure needs two or more sites.")
    pairs = filter_rows(select_diversity_rows(result.sites, diversity), "assemblage", assemblage)
    _draw_similarity_matrix(ax, pairs, "site", index, method)
    return "The similarity of each pair of sites."


def _draw_similarity_matrix(
    ax: Axes, pairs: pd.DataFrame, key_column: str, index: str, method: str | None
) -> None:
    pairs = filter_rows(pairs, "method", method or _get_primary_method(pairs))
    indices = [name for name in _INDEX_LABELS if name in pairs]
    values = pairs[resolve_choice("index", index, indices)].to_numpy()
    codes, names = pd.factorize(pd.concat([pairs[key_column], pairs["versus"]]))
    (rows, columns), size = codes.reshape(2, -1), len(names)
    matrix = np.full((size, size), np.nan)
    matrix[rows, columns] = matrix[columns, rows] = values
    image = ax.imshow(matrix, vmin=0, vmax=1, interpolation="nearest")
    labels = [escape_label(name, 16) for name in names] if size <= MAX_LABELED_MATRIX_SIZE else []
    font_size = "small" if size <= 12 else "xx-small"
    ax.set_xticks(range(len(labels)), labels, rotation=90, size=font_size)
    ax.set_yticks(range(len(labels)), labels, size=font_size)
    ax.set_xlabel("" if labels else f"{size:,} {key_column}s, in the order of their names")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if size <= MAX_ANNOTATED_MATRIX_SIZE:
        for row, column in np.argwhere(~np.isnan(matrix)):
            value = matrix[row, column]
            luminance = np.dot(image.to_rgba(value)[:3], _LUMINANCE_WEIGHTS)
            color = "white" if luminance < 0.5 else "black"
            ax.text(
                column, row, f"{value:.2f}", ha="center", va="center", size="small", color=color
            )
    add_color_bar(ax, image, _INDEX_LABELS[index])
