"""Drawing primitives. A `rows` argument has the columns estimate, lower and upper."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from hillside.reporting.figures.style import (
    BAND_ALPHA,
    FIGURE_SIZE,
    MARKERS,
    MAX_LABEL_LENGTH,
    MAX_SERIES,
    escape_label,
    get_palette,
    get_resizable_figure,
)

type LegendEntry = tuple[str, Artist]

MAX_LABELED_ROWS = 40
MAX_VECTOR_POINTS = 1500
"""Artists with more points are rasterised, to limit the size of the SVG."""
DASHED = (0, (3.5, 2))
_LEGEND_WIDTH_CHARACTERS = 64
_WRAPPED_LINE_LENGTH = 40


@dataclass(frozen=True)
class SeriesStyle:
    color: str = field(default_factory=lambda: get_palette().primary)
    marker: str = "o"
    is_faint: bool = False
    """Set when series outnumber colours: thin lines, no interval band and no legend entry."""
    band_alpha: float = BAND_ALPHA

    def create_handle(self, **overrides: Any) -> Line2D:
        """Create the legend handle of this series."""
        return Line2D([], [], **{"color": self.color, "marker": self.marker, **overrides})


def assign_styles(names: Iterable[str]) -> dict[str, SeriesStyle]:
    """Assign a colour and a marker to each unique name."""
    unique = list(dict.fromkeys(names))
    if len(unique) > MAX_SERIES:
        return dict.fromkeys(unique, SeriesStyle(is_faint=True))
    alpha = BAND_ALPHA * min(1, 2.6 / max(len(unique), 1))
    return {
        name: SeriesStyle(color, marker, band_alpha=alpha)
        for name, color, marker in zip(unique, get_palette().series, MARKERS, strict=False)
    }


def has_faint_styles(styles: dict[str, SeriesStyle]) -> bool:
    return any(style.is_faint for style in styles.values())


def add_legend(ax: Axes, entries: Sequence[LegendEntry]) -> None:
    """Add a legend above the axes, with the maximum number of columns that fits."""
    if not entries:
        return
    widths = [len(label) + 7 for label, _ in entries]
    column_counts = [
        count
        for count in range(1, len(entries) + 1)
        if sum(map(max, np.array_split(widths, count))) <= _LEGEND_WIDTH_CHARACTERS
    ]
    ax.legend(
        [handle for _, handle in entries],
        [label for label, _ in entries],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=max(column_counts, default=1),
        borderaxespad=0.2,
        borderpad=0.2,
        labelspacing=0.3,
    )


def add_series_legend(ax: Axes, styles: dict[str, SeriesStyle], **overrides: Any) -> None:
    """Add a legend of user-supplied names, if there are several distinguishable series."""
    if len(styles) > 1 and not has_faint_styles(styles):
        entries = [(escape_label(name), s.create_handle(**overrides)) for name, s in styles.items()]
        add_legend(ax, entries)


def create_reference_entry(label: str, line_width: float = 1) -> LegendEntry:
    """Create the legend entry of a dashed grey reference line."""
    style = SeriesStyle(get_palette().muted)
    return label, style.create_handle(marker="", ls=DASHED, lw=line_width)


def configure_axis(axis: Axis, label: str, *, integer: bool = False, max_ticks: int = 8) -> None:
    """Set the label, tick locator and tick formatter of a linear axis."""
    axis.set_label_text(label)
    steps = [1, 2, 5, 10]
    axis.set_major_locator(MaxNLocator(max_ticks, steps=steps, integer=integer, min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(format_tick))


def configure_zero_based_y_axis(ax: Axes, label: str) -> None:
    """Scale the y axis from 0 to the data's maximum. Call it after drawing the data."""
    configure_axis(ax.yaxis, label)
    ax.set_ylim(0, 1.06 * max(ax.dataLim.ymax, 1))
    ax.yaxis.grid(True)


def format_tick(value: float, position: int | None = None) -> str:
    value = round(value, 12) + 0
    text = f"{value:,.13g}" if abs(value) >= 10_000 else np.format_float_positional(value, trim="-")
    return text.replace("-", "−")


def add_color_bar(ax: Axes, image: ScalarMappable, label: str, *, integer: bool = False) -> None:
    color_bar = ax.figure.colorbar(image, ax=ax, fraction=0.045, pad=0.02, aspect=24)
    color_bar.ax.spines[:].set_visible(False)
    configure_axis(color_bar.ax.yaxis, label, integer=integer)


def draw_band(ax: Axes, x: ArrayLike, rows: pd.DataFrame, style: SeriesStyle) -> None:
    if not style.is_faint:
        lower, upper = rows["lower"], rows["upper"]
        ax.fill_between(x, lower, upper, color=style.color, alpha=style.band_alpha, lw=0)


def draw_line(ax: Axes, x: ArrayLike, y: ArrayLike, style: SeriesStyle, **options: Any) -> None:
    defaults = {"lw": 0.9, "alpha": 0.55} if style.is_faint else {}
    ax.plot(x, y, **{"color": style.color, **defaults, **options})


def draw_points(ax: Axes, x: ArrayLike, y: ArrayLike, style: SeriesStyle, **options: Any) -> None:
    size, rasterized = 4 if style.is_faint else 6.5, np.size(x) > MAX_VECTOR_POINTS
    edge_color = get_palette().background
    options = {"ls": "", "mec": edge_color, "mew": 0.6, "ms": size, "zorder": 3, **options}
    ax.plot(x, y, color=style.color, marker=style.marker, rasterized=rasterized, **options)


def draw_intervals(
    ax: Axes,
    positions: ArrayLike,
    rows: pd.DataFrame,
    color: str,
    *,
    vertical: bool,
    **options: Any,
) -> None:
    """Draw each row's interval, as one NaN-separated line: a `LineCollection` is much slower."""
    bounds = np.column_stack([rows["lower"], rows["upper"], np.full(len(rows), np.nan)]).ravel()
    repeated_positions = np.repeat(np.asarray(positions, dtype=float), 3)
    x, y = (repeated_positions, bounds) if vertical else (bounds, repeated_positions)
    rasterized = len(rows) > MAX_VECTOR_POINTS
    ax.plot(x, y, color=color, solid_capstyle="butt", rasterized=rasterized, **options)


class ForestPlot:
    """Estimates with intervals in labelled rows; above `max_labels`, in unlabelled columns."""

    def __init__(
        self,
        ax: Axes,
        labels: Iterable[object],
        value_label: str,
        plural_noun: str,
        *,
        integer: bool = False,
        max_labels: int = MAX_LABELED_ROWS,
        wrap_labels: bool = False,
    ) -> None:
        labels, self._palette = list(labels), get_palette()
        self._ax, self._row_count = ax, (row_count := len(labels))
        texts = [_wrap_label(label) if wrap_labels else escape_label(label) for label in labels]
        line_count = row_count * (1 + max((text.count("\n") for text in texts), default=0))
        self.is_labeled = line_count <= max_labels
        if self.is_labeled:
            ax.set_yticks(range(row_count), texts)
            ax.set_ylim(row_count - 0.4, -0.6)
            ax.tick_params(axis="y", length=0)
            if row_count > 20:
                ax.tick_params(axis="y", labelsize="small")
            ax.spines["left"].set_visible(False)
            _resize_figure(ax, line_count)
        else:
            ax.xaxis.set_major_locator(NullLocator())
            ax.set_xlabel(f"{row_count:,} {plural_noun}, in order of their estimates")
            ax.margins(x=0.015)
        value_axis, max_ticks = (ax.xaxis, 6) if self.is_labeled else (ax.yaxis, 8)
        value_axis.grid(True)
        configure_axis(value_axis, value_label, max_ticks=max_ticks, integer=integer)

    def sort_rows(self, rows: pd.DataFrame, by: str = "estimate") -> pd.DataFrame:
        """Sort `rows` if the plot is unlabelled. Labelled rows keep the order of the labels."""
        return rows if self.is_labeled else rows.sort_values(by)

    def draw_estimates(
        self, rows: pd.DataFrame, color: str | None = None, mask: ArrayLike | None = None
    ) -> None:
        """Draw the point estimates and intervals of `rows`, or of those selected by `mask`."""
        color = color or self._palette.primary
        positions = np.arange(len(rows)) if mask is None else np.flatnonzero(mask)
        rows, vertical = rows.iloc[positions], not self.is_labeled
        width = float(np.clip(170 / self._row_count, 0.3, 1.6)) if vertical else 1.6
        alpha = 0.35 if vertical else 1
        draw_intervals(self._ax, positions, rows, color, vertical=vertical, lw=width, alpha=alpha)
        self.draw_values(positions, rows["estimate"], color)

    def draw_signed_estimates(self, rows: pd.DataFrame) -> str:
        """Colour `rows` by their intervals' signs, and return a sentence that counts species."""
        signs = 1 * (rows["lower"] > 0) - (rows["upper"] < 0)
        palette = self._palette
        for sign, color in ((0, palette.muted), (1, palette.primary), (-1, palette.secondary)):
            self.draw_estimates(rows, color, signs == sign)
        self.draw_reference_line(0)
        nonzero = [
            f"{direction} zero for {count:,} species ({color})"
            for sign, direction, color in ((1, "above", "blue"), (-1, "below", "orange"))
            if (count := sum(signs == sign))
        ]
        if not nonzero:
            return "Every interval includes zero."
        return f"The interval is {' and '.join(nonzero)}."

    def draw_values(
        self, positions: ArrayLike, values: ArrayLike, color: str | None = None, **options: Any
    ) -> None:
        color = color or self._palette.primary
        if self.is_labeled:
            draw_points(self._ax, values, positions, SeriesStyle(color), **options)
        else:
            size = float(np.clip(400 / self._row_count, 1.8, 4))
            options |= {"ms": size, "mew": 0, "mfc": color}
            draw_points(self._ax, positions, values, SeriesStyle(color), **options)

    def draw_observed_values(self, values: ArrayLike, estimate_label: str) -> None:
        """Draw observed `values`, and a legend that names the estimates `estimate_label`."""
        muted, fill = self._palette.muted, self._palette.background
        hollow: dict[str, Any] = {"mfc": fill, "mec": muted, "mew": 1, "ms": 7, "zorder": 2.5}
        self.draw_values(np.arange(self._row_count), values, muted, **hollow)
        handle = SeriesStyle(muted).create_handle(ls="", **hollow if self.is_labeled else {"ms": 3})
        add_legend(
            self._ax, [(estimate_label, SeriesStyle().create_handle()), ("Observed", handle)]
        )

    def draw_reference_line(self, value: float, **options: Any) -> None:
        options = {"color": self._palette.muted, "lw": 1, "ls": DASHED, "zorder": 1.5, **options}
        (self._ax.axvline if self.is_labeled else self._ax.axhline)(value, **options)

    def draw_reference_band(self, lower: float, upper: float) -> None:
        draw_span = self._ax.axvspan if self.is_labeled else self._ax.axhspan
        draw_span(lower, upper, color=self._palette.muted, alpha=BAND_ALPHA, lw=0, zorder=1)


def _wrap_label(label: object) -> str:
    """Escape `label`. If it is long, break it between the covariates that it names."""
    text = str(label)
    if len(text) <= MAX_LABEL_LENGTH:
        return escape_label(text)
    parts = re.split(r" (?=\| )|(?<=\)) (?=x \()|, (?=[^,=|]+ = )", text, maxsplit=1)
    return "\n".join(escape_label(part, _WRAPPED_LINE_LENGTH) for part in parts)


def _resize_figure(ax: Axes, row_count: int) -> None:
    """Scale the figure's height with `row_count`, unless the caller created the figure."""
    if figure := get_resizable_figure(ax):
        width, height = FIGURE_SIZE
        heights = [1.5, height - 0.7, height, 5, 7.2]
        inches = np.interp(row_count, [1, 5, 18, 19, MAX_LABELED_ROWS], heights)
        figure.set_size_inches(width, float(inches))
