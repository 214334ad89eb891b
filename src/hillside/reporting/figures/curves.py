"""Figures of rarefaction and extrapolation curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter

from hillside.array_types import FloatArray
from hillside.data.survey import Datatype
from hillside.reporting.figures.primitives import (
    DASHED,
    add_series_legend,
    assign_styles,
    configure_axis,
    configure_zero_based_y_axis,
    draw_band,
    draw_intervals,
    draw_line,
    draw_points,
)
from hillside.reporting.figures.style import MAX_SERIES, escape_label
from hillside.reporting.selection import (
    MissingPlotDataError,
    assign_interval_columns,
    describe_intervals,
    filter_rows,
    format_diversity_label,
    format_method_label,
    format_order_label,
    resolve_choice,
    select_diversity_rows,
)
from hillside.reporting.text import format_percent


@dataclass(frozen=True, eq=False)
class CurveSet:
    points: pd.DataFrame
    datatype: Datatype
    level: float

    def select_rows(
        self, q: float | None, method: str | None, diversity: str | None = None
    ) -> pd.DataFrame:
        """Select one kind, method and order. A single assemblage defaults to all orders."""
        points = select_diversity_rows(self.points, diversity)
        methods = points["method"][points["lower"].notna()]
        if methods.empty:
            reason = points["note"].iloc[0].rstrip(".")
            raise MissingPlotDataError(f"There is no curve to draw ({reason}).")
        points = points[points["method"] == resolve_choice("method", method, methods)]
        if q is None and points["assemblage"].nunique() == 1:
            return points
        return filter_rows(points, "q", q)

    def format_caption(self, subject: str, rows: pd.DataFrame, ax: Axes) -> str:
        if self.points["method"].nunique() > 1:
            subject += f" ({format_method_label(rows['method'].iloc[0])})"
        if ax.collections:
            subject += f", {describe_intervals(self.level)}"
        return f"{subject}. Points mark the sample; lines are solid within it and dashed beyond it."


def draw_diversity_by_size(
    curves: CurveSet,
    ax: Axes,
    *,
    q: float | None = None,
    method: str | None = None,
    diversity: str | None = None,
) -> str:
    rows = curves.select_rows(q, method, diversity)
    _draw_diversity_curves(ax, rows, "size")
    _configure_size_axis(ax, curves.datatype)
    return curves.format_caption("Diversity against sample size", rows, ax)


def draw_diversity_by_coverage(
    curves: CurveSet,
    ax: Axes,
    *,
    q: float | None = None,
    method: str | None = None,
    diversity: str | None = None,
) -> str:
    rows = curves.select_rows(q, method, diversity)
    _validate_coverage(rows)
    rows = rows.assign(lower=rows["lower_by_coverage"], upper=rows["upper_by_coverage"])
    _draw_diversity_curves(ax, rows, "coverage")
    _configure_coverage_axis(ax.xaxis, max_ticks=7)
    return curves.format_caption("Diversity at equal completeness", rows, ax)


def draw_coverage_by_size(curves: CurveSet, ax: Axes) -> str:
    rows = curves.select_rows(curves.points["q"].iloc[0], None)
    _validate_coverage(rows)
    rows = assign_interval_columns(rows, "coverage")
    _draw_curves(ax, rows, rows["assemblage"], "size")
    _configure_size_axis(ax, curves.datatype)
    _configure_coverage_axis(ax.yaxis, max_ticks=8)
    y_min = min(max(ax.get_ylim()[0], 0), 0.8)
    ax.set_ylim(y_min, 1 + 0.03 * (1 - y_min))
    ax.yaxis.grid(True)
    records = "incidences" if curves.datatype == "incidence" else "individuals"
    return (
        f"{curves.format_caption('Coverage against sample size', rows, ax)} Coverage is the "
        f"proportion of all {records} that belong to observed species, not the proportion of "
        "species observed."
    )


def _validate_coverage(rows: pd.DataFrame) -> None:
    if rows["coverage"].isna().all():
        raise MissingPlotDataError(f"Curves by {rows['method'].iloc[0]} have no sample coverage.")


def _draw_diversity_curves(ax: Axes, rows: pd.DataFrame, x_column: str) -> None:
    """Draw one curve per order if `rows` has several orders, otherwise one per assemblage."""
    kind, q = rows["diversity"].iloc[0], rows["q"].iloc[0]
    is_taxonomic, label = kind == "taxonomic", format_diversity_label(kind)
    if rows["q"].nunique() > 1:
        format_order = _abbreviate_order if is_taxonomic else "q = {:g}".format
        _draw_curves(ax, rows, rows["q"].map(format_order), x_column)
        configure_zero_based_y_axis(ax, label)
        return
    _draw_curves(ax, rows, rows["assemblage"], x_column)
    configure_zero_based_y_axis(
        ax, format_order_label(q) if is_taxonomic else f"{label} (q = {q:g})"
    )
    if x_column == "size" and rows["assemblage"].nunique() > MAX_SERIES:
        _label_endpoints(ax, rows.drop_duplicates("assemblage", keep="last"))


def _abbreviate_order(q: float) -> str:
    return {0.0: "Richness", 1.0: "Shannon", 2.0: "Simpson"}.get(q, f"q = {q:g}")


def _draw_curves(ax: Axes, rows: pd.DataFrame, labels: pd.Series, x_column: str) -> None:
    """Draw one curve per unique label: solid for rarefaction and dashed for extrapolation."""
    styles = assign_styles(labels)
    for label, style in styles.items():
        curve = rows[labels == label]
        draw_band(ax, curve[x_column], curve, style)
        rarefied = curve[curve["part"] != "extrapolation"]
        extrapolated = curve[curve["part"] != "rarefaction"]
        sample = curve[curve["part"] == "observed"]
        if len(rarefied) and sample.empty:
            extrapolated = pd.concat([rarefied.tail(1), extrapolated])
        draw_line(ax, rarefied[x_column], rarefied["estimate"], style)
        draw_line(ax, extrapolated[x_column], extrapolated["estimate"], style, ls=DASHED)
        draw_points(ax, sample[x_column], sample["estimate"], style)
        if len(curve) == 1:
            draw_intervals(ax, curve[x_column], curve, style.color, vertical=True, marker="_")
            draw_points(ax, curve[x_column], curve["estimate"], style)
    add_series_legend(ax, styles)


def _label_endpoints(ax: Axes, endpoints: pd.DataFrame) -> None:
    """Annotate `endpoints` in decreasing order of estimate, skipping overlapping labels."""
    ax.set_xlim(right=1.2 * ax.dataLim.xmax)
    min_distance = np.array([0.2 * ax.get_xlim()[1], 0.04 * ax.get_ylim()[1]])
    labeled: list[FloatArray] = []
    endpoints = endpoints.sort_values("estimate", ascending=False, kind="stable")
    for name, x, y in endpoints[["assemblage", "size", "estimate"]].values:
        if all((abs(point - (x, y)) > min_distance).any() for point in labeled):
            labeled.append(np.array([x, y]))
            label = escape_label(name, 13)
            ax.annotate(
                label, (x, y), (3, 0), textcoords="offset points", va="center", size="small"
            )


def _configure_size_axis(ax: Axes, datatype: Datatype) -> None:
    label = "Sampling units" if datatype == "incidence" else "Individuals"
    configure_axis(ax.xaxis, label, integer=True, max_ticks=7)
    ax.set_xlim(left=0)


def _configure_coverage_axis(axis: Axis, max_ticks: int) -> None:
    configure_axis(axis, "Sample coverage", max_ticks=max_ticks)
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_percent(value)))
