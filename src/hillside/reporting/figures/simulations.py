"""Figures of the results of `plan`, `study` and `resample`."""

from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hillside.errors import InputError
from hillside.messages import format_order_name
from hillside.reporting.figures.primitives import (
    DASHED,
    ForestPlot,
    SeriesStyle,
    add_legend,
    configure_axis,
    create_reference_entry,
    draw_line,
    draw_points,
)
from hillside.reporting.figures.style import (
    FIGURE_SIZE,
    MARKERS,
    MAX_SERIES,
    create_file_axes,
    get_palette,
    open_styled_axes,
    render_images,
)
from hillside.reporting.selection import assign_interval_columns, filter_rows, format_method_label
from hillside.reporting.text import format_orders, format_percent
from hillside.results.plan import PlanData
from hillside.results.resampling import ResamplingData
from hillside.results.study import StudyData

MAX_LABELED_SCENARIOS = 60
_SCORE_LABELS = {
    "power": "Power to show",
    "relative_bias": "Relative bias in",
    "rmse": "RMSE of",
    "coverage": "Interval coverage of",
    "width": "Interval width of",
}


def plot_plan(plan: PlanData, ax: Axes | None, y_column: str, q: float) -> Axes:
    """Plot "margin" or "found" against effort. Error bars are two Monte Carlo standard errors."""
    if y_column not in ("margin", "found") or q not in plan.options["q"]:
        orders = ", ".join(format_orders(plan.options["q"]))
        raise InputError(f'This plan can show "margin" or "found", at q = {orders}.')
    rows = plan.designs[plan.designs["q"] == q]
    x_column = "visits" if len(rows) > 1 and rows["visits"].is_unique else "sites"
    with open_styled_axes(ax) as ax:
        if x_column == "visits":
            _draw_designs_by_visits(ax, rows, y_column)
        else:
            _draw_designs_by_sites(ax, rows, y_column, plan.is_for_quadrats)
        ax.set_xticks([], minor=True)
        if y_column == "margin":
            _draw_plan_targets(ax, plan, q, x_column)
            ax.set_ylim(bottom=0)
            level = format_percent(plan.options["level"])
            ax.set_ylabel(f"Margin of {format_order_name(q)} (±, {level})")
        else:
            ax.set_ylabel("Species found")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(axis="y")
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
        return ax


def render_plan_figures(plan: PlanData) -> dict[str, bytes]:
    """Render the figures that `Plan.save` writes, keyed by relative path."""
    figures = {f"margin_{q:g}": ("margin", q) for q in plan.options["q"][:3]}
    figures["found"] = ("found", plan.options["q"][0])
    return {
        f"figures/plan_{name}.{extension}": image
        for name, args in figures.items()
        for extension, image in render_images(plot_plan(plan, create_file_axes(), *args)).items()
    }


def _draw_designs(ax: Axes, rows: pd.DataFrame, x_column: str, y_column: str, **style: Any) -> None:
    errors = 2 * rows["margin_se"] if y_column == "margin" else None
    ax.errorbar(rows[x_column], rows[y_column], errors, elinewidth=0.8, **style)


def _draw_designs_by_sites(
    ax: Axes, rows: pd.DataFrame, y_column: str, is_for_quadrats: bool
) -> None:
    series = zip(rows.groupby("visits"), cycle(get_palette().series), cycle(MARKERS), strict=False)
    for (visits, designs), color, marker in series:
        is_unlabeled = is_for_quadrats or designs[y_column].isna().all()
        label = None if is_unlabeled else f"{visits} visit{'s' * (visits != 1)}"
        _draw_designs(ax, designs, "sites", y_column, color=color, marker=marker, label=label)
    ax.set_xscale("log")
    ticks = _select_log_ticks(np.unique(rows["sites"]).tolist())
    ax.set_xticks(ticks, [f"{site_count:,}" for site_count in ticks])
    ax.set_xlabel("Units sampled" if is_for_quadrats else "Sites")


def _select_log_ticks(values: list[int]) -> list[int]:
    """Select sorted `values` that are at least 12% of the logarithmic range apart."""
    ticks, min_ratio = values[:1], (values[-1] / values[0]) ** 0.12
    for value in values[1:]:
        if value > min_ratio * ticks[-1]:
            ticks.append(value)
    return ticks


def _draw_designs_by_visits(ax: Axes, rows: pd.DataFrame, y_column: str) -> None:
    _draw_designs(ax, rows, "visits", y_column, color=get_palette().primary, marker="o")
    ax.set_xscale("log")
    ax.set_xticks(rows["visits"], [f"{row.visits}\n{row.sites:,}" for row in rows.itertuples()])
    ax.set_xlabel("Visits to each site (above) and sites (below)")


def _draw_plan_targets(ax: Axes, plan: PlanData, q: float, x_column: str) -> None:
    """Mark the target precision and the best design within the budget."""
    if plan.needed is not None and q == plan.options["q"][0]:
        ax.axhline(
            plan.options["precision"], color=get_palette().muted, lw=1, ls="--", label="Target"
        )
    if plan.best is not None and len(best := plan.best[plan.best["best"] & (plan.best["q"] == q)]):
        style: dict[str, Any] = {"ms": 13, "mfc": "none", "mec": get_palette().text, "ls": "none"}
        ax.plot(best[x_column], best["margin"], "o", label="Best in budget", **style)


def plot_study(study: StudyData, ax: Axes | None, score: str, q: float) -> Axes:
    """Plot `score` per scenario and method. Error bars are two Monte Carlo standard errors."""
    table = study.to_frame()
    if study.has_seasons:
        table["q"] = pd.to_numeric(table["quantity"].str.removeprefix("hill_"), errors="coerce")
    scores = [name for name in _SCORE_LABELS if name in table]
    if score not in scores or q not in set(table["q"]):
        orders = ", ".join(format_orders(table["q"].dropna().unique()))
        raise InputError(f"This study can show {', '.join(scores)}, at q = {orders}.")
    by_method = table[table["q"] == q].dropna(subset=score).groupby("method", sort=False)
    height = max(FIGURE_SIZE[1], 1.2 + 0.2 * min(len(study.labels), MAX_LABELED_SCENARIOS))
    with open_styled_axes(ax, (FIGURE_SIZE[0] * 1.3, height)) as ax:
        series = zip(
            enumerate(by_method), cycle(get_palette().series), cycle(MARKERS), strict=False
        )
        for (index, (method, rows)), color, marker in series:
            y = rows["scenario"] + 0.5 * ((index + 0.5) / len(by_method) - 0.5)
            errors = 2 * rows[f"{score}_se"]
            ax.errorbar(rows[score], y, xerr=errors, fmt=marker, c=color, lw=0.8, label=method)
        if score in ("relative_bias", "coverage"):
            target = study.options["level"] if score == "coverage" else 0
            ax.axvline(target, color=get_palette().muted, lw=1)
            ax.xaxis.set_major_formatter(PercentFormatter(1))
        _label_scenarios(ax, study.labels)
        subject = "the trend in " * study.has_seasons + format_order_name(q)
        ax.set_xlabel(f"{_SCORE_LABELS[score]} {subject}")
        if len(by_method):
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
        return ax


def _label_scenarios(ax: Axes, labels: pd.DataFrame) -> None:
    ax.set_ylim(len(labels) + 0.6, 0.4)
    ax.set_ylabel("Scenario")
    if len(labels) > MAX_LABELED_SCENARIOS:
        return
    if len(labels) > 1:
        labels = labels.loc[:, labels.nunique(dropna=False) > 1]
    cells = labels.map(lambda value: f"{value:.3g}" if isinstance(value, float) else str(value))
    ax.set_yticks(labels.index, cells.agg(", ".join, axis=1))
    ax.set_ylabel(", ".join(labels.columns))
    ax.grid(axis="y")


def draw_resampling_score(
    score: Literal["mean", "rmse", "coverage"],
    result: ResamplingData,
    ax: Axes,
    *,
    quadrat_size: float | None = None,
    assemblage: str | None = None,
) -> str:
    """Draw each method's `score` for one assemblage and quadrat size."""
    table = filter_rows(result.scores, "assemblage", assemblage)
    if table["quadrat_size"].notna().any():
        table = filter_rows(table, "quadrat_size", quadrat_size)
    table = assign_interval_columns(table, score)
    if score == "mean":
        table = table.assign(lower=table["mean"] - table["sd"], upper=table["mean"] + table["sd"])
        label = "Mean richness" + " ± SD" * (table["fraction"].nunique() == 1)
        _draw_method_scores(ax, table, label, ("Truth", table["true"].iloc[0]))
        return "Each method's estimates beside the truth."
    if score == "rmse":
        _draw_method_scores(ax, table, "Root mean squared error", None)
        return "Each method's error."
    table = table.assign(estimate=100 * table["coverage"]).dropna(subset="coverage")
    nominal = f"Nominal {format_percent(result.level)}", 100 * result.level
    _draw_method_scores(ax, table, "Intervals that hold the truth (%)", nominal)
    return "How often each method's interval held the truth."


def _draw_method_scores(
    ax: Axes, table: pd.DataFrame, axis_label: str, reference: tuple[str, float] | None
) -> None:
    """Draw a forest plot for one sampling fraction, or one line per method for several."""
    entries = [create_reference_entry(reference[0])] if reference else []
    if table["fraction"].nunique() <= 1:
        plot = ForestPlot(ax, map(format_method_label, table["method"]), axis_label, "methods")
        plot.draw_estimates(table)
        if reference:
            plot.draw_reference_line(reference[1])
    else:
        for index, (method, rows) in enumerate(table.groupby("method", sort=False)):
            # Shift the markers on each cycle of the palette, to keep the combinations unique.
            cycle_count, color_index = divmod(index, MAX_SERIES)
            style = SeriesStyle(
                get_palette().series[color_index], MARKERS[(index + cycle_count) % len(MARKERS)]
            )
            draw_line(ax, 100 * rows["fraction"], rows["estimate"], style, lw=1.3)
            draw_points(ax, 100 * rows["fraction"], rows["estimate"], style)
            entries.append((format_method_label(str(method)), style.create_handle(lw=1.3)))
        if reference:
            ax.axhline(reference[1], color=get_palette().muted, lw=1, ls=DASHED)
        configure_axis(ax.xaxis, "Fraction of the area sampled (%)")
        configure_axis(ax.yaxis, axis_label)
        ax.yaxis.grid(True)
    add_legend(ax, entries)
