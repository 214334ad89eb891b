"""Figures of Hill numbers: forest plots, diversity profiles and posterior histograms."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from hillside.array_types import FloatArray
from hillside.messages import format_order_name
from hillside.reporting.figures.primitives import (
    DASHED,
    ForestPlot,
    LegendEntry,
    SeriesStyle,
    add_legend,
    add_series_legend,
    assign_styles,
    configure_axis,
    configure_zero_based_y_axis,
    create_reference_entry,
    draw_band,
    draw_intervals,
    draw_line,
    draw_points,
    has_faint_styles,
)
from hillside.reporting.figures.style import (
    MAX_LABEL_LENGTH,
    get_palette,
    truncate_label,
)
from hillside.reporting.selection import (
    DIVERSITY_LABEL,
    MissingPlotDataError,
    assign_interval_columns,
    describe_intervals,
    filter_rows,
    format_method_label,
    format_order_label,
    format_order_title,
    get_curve_table,
    get_sample_coverages,
    has_mixed_weights,
    resolve_choice,
    select_method_rows,
    select_valid_estimates,
)
from hillside.reporting.text import format_number, format_percent
from hillside.results.estimates import EstimatesData
from hillside.results.method_result import Diversity

MAX_HISTOGRAM_BINS = 60


def draw_method_estimates(result: EstimatesData, ax: Axes, *, q: float | None = None) -> str:
    if len(result.dataset.assemblages) > 1:
        return draw_assemblage_estimates(result, ax, q=q)
    table = select_valid_estimates(result)
    q = resolve_choice("q", q, sorted(table["q"]))
    table = table[table["q"] == q]
    is_observed = table["method"] == "observed"
    estimates = table[~is_observed]
    if estimates.empty:
        raise MissingPlotDataError("No method gave an estimate to draw beside the observed value.")
    labels = map(format_method_label, estimates["method"])
    plot = ForestPlot(ax, labels, format_order_label(q), "methods")
    plot.draw_estimates(estimates)
    for value in table["estimate"][is_observed]:
        plot.draw_reference_line(value)
        add_legend(ax, [create_reference_entry("Observed")])
    return f"{format_order_title(q)} by each method, {describe_intervals(result.level)}."


def draw_assemblage_estimates(
    result: EstimatesData, ax: Axes, *, q: float | None = None, method: str | None = None
) -> str:
    table, names = select_valid_estimates(result), result.assemblage_names
    q = resolve_choice("q", q, sorted(table["q"]))
    table = table[table["q"] == q].set_index("assemblage")
    method = resolve_choice("method", method, table["method"])
    estimates = table[table["method"] == method].reindex(names)
    observed = table["estimate"][table["method"] == "observed"].reindex(names)
    plot = ForestPlot(ax, names, format_order_label(q), "assemblages")
    if not plot.is_labeled:
        sort_keys = estimates["estimate"].fillna(observed)
        estimates = estimates.loc[sort_keys.sort_values(kind="stable").index]
    plot.draw_estimates(estimates)
    if method == "observed":
        return f"Observed {format_order_name(q)} of each assemblage."
    if observed.notna().any():
        plot.draw_observed_values(observed[estimates.index], format_method_label(method))
    return f"{format_order_title(q)} of each assemblage, {describe_intervals(result.level)}."


def draw_differences(
    result: EstimatesData, ax: Axes, *, q: float | None = None, method: str | None = None
) -> str:
    method = resolve_choice("method", method, select_valid_estimates(result)["method"])
    table = select_method_rows(result, "comparisons", "two or more assemblages", method)
    table = assign_interval_columns(table, "difference").dropna(subset="estimate")
    table = filter_rows(table, "q", q)
    max_length = MAX_LABEL_LENGTH // 2 - 2
    short_names = {name: truncate_label(name, max_length) for name in result.assemblage_names}
    labels = table["assemblage"].map(short_names) + " − " + table["versus"].map(short_names)
    order = table["q"].iloc[0]
    quantity = "richness" if order == 0 else format_order_label(order)
    plot = ForestPlot(ax, labels, f"Difference in {quantity}", "pairs")
    table = plot.sort_rows(table)
    excludes_zero = (table["lower"] > 0) | (table["upper"] < 0)
    plot.draw_estimates(table, get_palette().primary, excludes_zero)
    plot.draw_estimates(table, get_palette().muted, ~excludes_zero)
    plot.draw_reference_line(0)
    return (
        f"Differences between assemblages ({format_method_label(method)}), "
        f"{describe_intervals(result.level)}. Those in blue exclude zero."
    )


def draw_sample_coverages(result: EstimatesData, ax: Axes) -> str:
    coverages = pd.Series(get_sample_coverages(result), dtype=float).sort_values()
    if coverages.empty:
        raise MissingPlotDataError("This figure needs the method chao or observed.")
    plot = ForestPlot(ax, coverages.index, "Sample coverage (%)", "assemblages")
    plot.draw_values(np.arange(len(coverages)), 100 * coverages)
    return (
        "Each sample's coverage: the proportion of all records that belong to observed species, "
        "not the proportion of species observed. Estimates are most uncertain where it is low."
    )


def draw_profile(result: EstimatesData, ax: Axes, *, method: str | None = None) -> str:
    """Draw diversity against its order, per method or, for several assemblages, per assemblage."""
    profiles, estimates = get_curve_table(result, "profile"), select_valid_estimates(result)
    is_grouped = len(result.dataset.assemblages) > 1
    if is_grouped or method is not None:
        methods = estimates["method"]
        choices = methods[methods.isin(profiles["method"])] if is_grouped else methods
        method = resolve_choice("method", method, choices)
        profiles = profiles[profiles["method"].isin([method, "observed"])]
        estimates = estimates[methods.isin([method, "observed"])]
    if is_grouped and method is not None:
        caption = _draw_assemblage_profiles(ax, profiles, estimates, result, method)
    else:
        caption = _draw_method_profiles(ax, profiles, estimates, result.level)
    configure_axis(ax.xaxis, "Order of diversity, q", integer=True)
    configure_zero_based_y_axis(ax, DIVERSITY_LABEL)
    ax.margins(x=0.025)
    caption += " Order 0 counts every species alike; higher orders give more weight to common ones."
    if has_mixed_weights(result):
        caption += (
            " Some of these weigh species by abundance and others by incidence, so they can differ."
        )
    return caption


def _draw_method_profiles(
    ax: Axes, profiles: pd.DataFrame, estimates: pd.DataFrame, level: float
) -> str:
    """Draw the primary method, with its interval, and each other method that has a profile."""
    all_methods = estimates["method"].unique()
    methods = [
        method
        for method in all_methods
        if method != "observed" and method in {all_methods[0], *profiles["method"]}
    ]
    entries: list[LegendEntry] = []
    for index, (method, style) in enumerate(assign_styles(methods).items()):
        profile, points = (table[table["method"] == method] for table in (profiles, estimates))
        if index == 0:
            draw_band(ax, profile["q"], profile, style)
            draw_intervals(ax, points["q"], points, style.color, vertical=True, lw=1.2)
        width, zorder = (2, 2.2) if index == 0 else (1.3, 2)
        draw_line(ax, profile["q"], profile["estimate"], style, lw=width, zorder=zorder)
        draw_points(ax, points["q"], points["estimate"], style, ms=6.5, zorder=zorder + 1)
        handle = style.create_handle(ls="-" if len(profile) else "")
        entries.append((format_method_label(method), handle))
    if len(observed := profiles[profiles["method"] == "observed"]):
        style = SeriesStyle(get_palette().muted)
        draw_line(ax, observed["q"], observed["estimate"], style, ls=DASHED, lw=1.4)
        entries.append(create_reference_entry("Observed", 1.4))
    add_legend(ax, entries)
    if not methods:
        return "Diversity profile of the sample itself."
    return (
        f"Diversity profile. Points are the reported estimates; the {format_percent(level)} "
        f"interval is that of the first method ({format_method_label(methods[0])})."
    )


def _draw_assemblage_profiles(
    ax: Axes, profiles: pd.DataFrame, estimates: pd.DataFrame, result: EstimatesData, method: str
) -> str:
    styles, estimates = assign_styles(result.assemblage_names), estimates.query("method == @method")
    for (name, profile_method), profile in profiles.groupby(["assemblage", "method"], sort=False):
        style = styles[str(name)]
        if profile_method == method:
            points = estimates[estimates["assemblage"] == name]
            draw_band(ax, profile["q"], profile, style)
            draw_line(ax, profile["q"], profile["estimate"], style)
            draw_points(ax, points["q"], points["estimate"], style)
        elif not style.is_faint:
            draw_line(ax, profile["q"], profile["estimate"], style, ls=DASHED, lw=1)
    add_series_legend(ax, styles)
    subject = f"Diversity profiles ({format_method_label(method)})"
    if has_faint_styles(styles) or method == "observed":
        return f"{subject}, a line for each assemblage."
    suffix = " Dashed lines are observed values." if "observed" in set(profiles["method"]) else ""
    return f"{subject}, {describe_intervals(result.level)}.{suffix}"


def draw_posterior(
    result: EstimatesData, ax: Axes, *, q: float | None = None, method: str | None = None
) -> str:
    """Draw a histogram of the posterior draws of one Hill number, per assemblage."""
    posteriors = [r for r in result.method_results if r.outcome.draws is not None]
    styles = assign_styles(result.assemblage_names)
    if not posteriors or has_faint_styles(styles):
        raise MissingPlotDataError("This figure needs a posterior, of at most seven assemblages.")
    method = resolve_choice("method", method, [posterior.method for posterior in posteriors])
    posteriors = [posterior for posterior in posteriors if posterior.method == method]
    values = posteriors[0].outcome.values
    # Default to a non-degenerate order: without unobserved species, richness is constant.
    q = resolve_choice("q", q, [v.q for v in sorted(values, key=lambda v: v.lower == v.upper)])
    order_index = [value.q for value in values].index(q)
    for posterior in posteriors:
        draws = posterior.outcome.get_named_draws()[f"hill_{q:g}"]
        value = posterior.outcome.values[order_index]
        edges, density = _compute_histogram(draws.ravel(), value)
        if len(styles) == 1:
            _draw_annotated_histogram(ax, edges, density, value, result)
        else:
            color = styles[posterior.assemblage].color
            ax.stairs(density, edges, fill=True, color=color, alpha=0.2)
            ax.stairs(density, edges, color=color, lw=1.3)
    add_series_legend(ax, styles, marker="")
    configure_axis(ax.xaxis, format_order_label(q), integer=q == 0)
    ax.set_ylabel("Posterior density")
    ax.yaxis.set_major_locator(NullLocator())
    return (
        f"Posterior distribution of {format_order_name(q)} ({format_method_label(method)}). "
        "The far upper tail is not drawn."
    )


def _compute_histogram(draws: FloatArray, value: Diversity) -> tuple[FloatArray, FloatArray]:
    """Return bin edges and densities, truncated shortly above the upper credible limit."""
    lower = float(draws.min())
    upper = min(float(draws.max()), value.upper + 0.4 * (value.upper - value.lower) + 2)
    if value.q == 0:
        bin_width = max(np.ceil((upper - lower + 1) / MAX_HISTOGRAM_BINS), 1)
        edges = np.arange(lower - 0.5, np.floor(upper) + bin_width, bin_width)
    else:
        edges = np.histogram_bin_edges([lower, upper], MAX_HISTOGRAM_BINS)
    return edges, np.histogram(draws, edges)[0] / (len(draws) * np.diff(edges))


def _draw_annotated_histogram(
    ax: Axes, edges: FloatArray, density: FloatArray, value: Diversity, result: EstimatesData
) -> None:
    is_in_interval = (edges[1:] > value.lower) & (edges[:-1] <= value.upper)
    palette, heights = get_palette(), np.maximum(density[1:], density[:-1])
    ax.stairs(density, edges, fill=True, color=palette.primary, alpha=0.22, lw=0)
    ax.stairs(density * is_in_interval, edges, fill=True, color=palette.primary, alpha=0.5, lw=0)
    ax.vlines(edges[1:-1], 0, heights, color=palette.background, lw=0.5)
    median_line = ax.axvline(value.estimate, color=palette.text, lw=1.4)
    interval_patch = Patch(color=palette.primary, alpha=0.61, lw=0)
    entries: list[LegendEntry] = [
        (f"Median {format_number(value.estimate)}", median_line),
        (f"{format_percent(result.level)} interval", interval_patch),
    ]
    if value.q == 0:
        richness = len(result.dataset.assemblages[0].species)
        observed_line = ax.axvline(richness, color=palette.muted, lw=1.2, ls=DASHED)
        entries.insert(0, (f"Seen {richness:,}", observed_line))
    ax.set_ylim(0, 1.08 * float(density.max()))
    add_legend(ax, entries)
