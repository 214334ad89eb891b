"""Figures of per-species estimates and counts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hillside.errors import NotEstimableError
from hillside.reporting.figures.primitives import (
    MAX_LABELED_ROWS,
    ForestPlot,
    add_series_legend,
    assign_styles,
    configure_axis,
    draw_intervals,
    draw_line,
    draw_points,
    format_tick,
    has_faint_styles,
)
from hillside.reporting.selection import (
    MissingPlotDataError,
    assign_interval_columns,
    describe_intervals,
    select_method_rows,
)
from hillside.results.description import compute_sample_sizes
from hillside.results.estimates import EstimatesData

MAX_SPECIES_WITH_INTERVALS = 200
MAX_SPECIES_WITH_MARKERS = 60
MAX_RANKED_ASSEMBLAGES = 50
_STATE_LABELS = {"occupancy": "Occupancy probability", "abundance": "Mean individuals at a site"}


def _select_fitted_species(result: EstimatesData, method: str | None) -> tuple[pd.DataFrame, str]:
    """Return the model's species table and the name of its state column."""
    table = select_method_rows(result, "species", "species", method)
    if "detection" not in table:
        raise MissingPlotDataError("This figure needs a model fitted to repeat visits.")
    return table, "abundance" if "abundance" in table else "occupancy"


def draw_detection_by_state(result: EstimatesData, ax: Axes, *, method: str | None = None) -> str:
    """Draw each species' detection probability against its occupancy or abundance."""
    table, state = _select_fitted_species(result, method)
    names, row_count = result.assemblage_names, len(table)
    styles = assign_styles(names)
    marker_size = float(np.interp(np.log10(row_count), [1.5, 2.3, 3.7], [6.5, 5, 2.2]))
    point_options = {"mew": 0, "alpha": 0.35} if row_count > MAX_SPECIES_WITH_INTERVALS else {}
    has_intervals = row_count <= MAX_SPECIES_WITH_INTERVALS // len(styles) ** 2
    line_options = {"lw": 0.7, "alpha": 0.3 if row_count < 60 else 0.17}
    groups = [(names[0], table)] if has_faint_styles(styles) else table.groupby("assemblage")
    for name, rows in groups:
        style, x, y = styles[str(name)], rows[state], rows["detection"]
        if has_intervals:
            x_bounds, y_bounds = (assign_interval_columns(rows, c) for c in (state, "detection"))
            draw_intervals(ax, x, y_bounds, style.color, vertical=True, **line_options)
            draw_intervals(ax, y, x_bounds, style.color, vertical=False, **line_options)
        draw_points(ax, x, y, style, ms=marker_size, **point_options)
    add_series_legend(ax, styles, ls="")
    ax.set(xlabel=_STATE_LABELS[state], ylabel="Detection probability per visit")
    ax.set_ylim(-0.02, 1.02)
    if state == "occupancy":
        ax.set_xlim(-0.02, 1.02)
    else:
        ax.set_xscale("log")
        _configure_log_ticks(ax.xaxis)
    intervals = f", {describe_intervals(result.level)}" if has_intervals else ""
    comparison = ", like those that the survey missed" * result.options["unseen"]
    return (
        f"Each seen species' {state} and detection{intervals}. Species near the lower left are "
        f"both rare and hard to find{comparison}."
    )


def draw_species_states(result: EstimatesData, ax: Axes, *, method: str | None = None) -> str:
    """Draw a forest plot of each species' occupancy or abundance."""
    table, state = _select_fitted_species(result, method)
    if len(result.dataset.assemblages) > 1:
        raise MissingPlotDataError("This figure takes one assemblage; name it with assemblage=.")
    table = assign_interval_columns(table, state)
    table = table.sort_values("estimate", ascending=len(table) > MAX_LABELED_ROWS)
    plot = ForestPlot(ax, table["species"], _STATE_LABELS[state], "species")
    plot.draw_estimates(table)
    caption = f"Each seen species' {state}, {describe_intervals(result.level)}"
    if state == "abundance":
        return f"{caption}."
    site_count = compute_sample_sizes(result.dataset.assemblages[0])["sites"]
    plot.draw_observed_values(table["sites_found"] / site_count, "Corrected")
    return f"{caption}, beside the proportion of sites with a detection."


def draw_rank_frequencies(result: EstimatesData, ax: Axes) -> str:
    """Draw each assemblage's rank-abundance or rank-incidence curve."""
    surveys = result.dataset.assemblages
    max_richness = max(len(survey.species) for survey in surveys)
    if len(surveys) > MAX_RANKED_ASSEMBLAGES or max_richness == 0:
        raise MissingPlotDataError(
            f"This figure needs species, of at most {MAX_RANKED_ASSEMBLAGES} assemblages."
        )
    styles, datatype = assign_styles(result.assemblage_names), result.datatype
    has_markers = max_richness <= MAX_SPECIES_WITH_MARKERS
    for survey in surveys:
        try:
            counts = np.sort(survey.compute_frequencies(datatype).counts)[::-1]
        except NotEstimableError as error:  # `SurveyTotals` holds one datatype.
            raise MissingPlotDataError(f"This figure {error}.") from None
        ranks, style = np.arange(len(counts)) + 1, styles[survey.name]
        draw_line(ax, ranks, counts, style)
        if has_markers and not style.is_faint:
            draw_points(ax, ranks, counts, style, ms=5)
    add_series_legend(ax, styles, **{} if has_markers else {"marker": ""})
    configure_axis(ax.xaxis, "Species, from commonest to rarest", integer=True)
    ax.set(ylabel="Units where found" if datatype == "incidence" else "Individuals", yscale="log")
    ax.set_ylim(0.8, max(ax.get_ylim()[1], 2.5))
    ax.set_xlim(left=0)
    _configure_log_ticks(ax.yaxis)
    ax.yaxis.grid(True)
    inference = (
        " The longer the tail of species found only once or twice, the more are likely to have "
        "been missed."
    )
    return (
        "How often each species was found, on a log scale." + inference * result.options["unseen"]
    )


def _configure_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis in positional notation, without minor ticks."""
    lower, upper = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if upper / lower > 300 else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(format_tick))
    axis.set_minor_locator(NullLocator())
