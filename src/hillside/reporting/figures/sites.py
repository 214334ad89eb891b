"""Figures of richness per site, as maps where the sites have coordinates."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from hillside.analysis.plot_data import extract_coordinates
from hillside.array_types import FloatArray
from hillside.posterior.prediction import extract_site_labels
from hillside.reporting.covariate_selection import select_species_column
from hillside.reporting.figures.primitives import (
    MAX_VECTOR_POINTS,
    ForestPlot,
    SeriesStyle,
    add_color_bar,
    add_legend,
    configure_axis,
)
from hillside.reporting.figures.style import escape_label, get_palette
from hillside.reporting.selection import (
    MissingPlotDataError,
    assign_interval_columns,
    describe_intervals,
    filter_rows,
    format_row_labels,
    resolve_choice,
    select_method_rows,
)
from hillside.reporting.text import format_percent
from hillside.results.estimates import EstimatesData

type Extent = tuple[float, float, float, float]

MAX_LABELED_SITES = 20
UNCERTAINTY_COLORMAP = "magma_r"
_MAP_LAYERS = "estimate", "uncertainty"


class _Scale(NamedTuple):
    """A colour bar. The limits default to those of the values, and `colormap` to the style's."""

    label: str
    minimum: float | None = None
    maximum: float | None = None
    colormap: str | None = None
    is_count: bool = True


_SPECIES_LAYERS = (
    (_Scale("Occupancy probability", 0, 1, is_count=False), "predicted occupancy"),
    (
        _Scale("Posterior SD of occupancy", colormap=UNCERTAINTY_COLORMAP, is_count=False),
        "the posterior standard deviation of occupancy",
    ),
)


def draw_site_map(
    result: EstimatesData,
    ax: Axes,
    *,
    species: str | None = None,
    show: str | None = None,
    method: str | None = None,
) -> str:
    """Map richness at the surveyed sites or, for `species`, its probability of presence."""
    is_uncertainty = resolve_choice("show", show, _MAP_LAYERS) == "uncertainty"
    if species is None:
        sites = select_method_rows(result, "sites", "records by site", method)
    else:
        sites = select_method_rows(result, "presence", "an occupancy model", method)
        species, presence = select_species_column(sites, species)
        sites = sites[["assemblage", "site"]].assign(presence=presence).dropna()
    if is_uncertainty and "richness" not in sites:
        raise MissingPlotDataError("A map of uncertainty needs a model's richness at each site.")
    coordinates = result.get_cached_table("site_coordinates")
    if coordinates.empty:
        raise MissingPlotDataError("A map needs columns x and y, or longitude and latitude.")
    if has_shared_coordinates(coordinates):
        raise MissingPlotDataError("The assemblages share their sites; map one with assemblage=.")
    table = coordinates.merge(sites, on=["assemblage", "site"])
    if len(table.drop_duplicates(_get_coordinate_columns(table))) < 2:
        raise MissingPlotDataError("A map needs two or more sites with distinct coordinates.")
    if species is not None:
        _draw_map(
            ax,
            table,
            table["presence"],
            _Scale("Probability of presence", 0, 1, is_count=False),
            species,
        )
        return f"{species}: the probability of presence at each surveyed site, 1 where it was seen."
    if is_uncertainty:
        widths = table["richness_upper"] - table["richness_lower"]
        _draw_map(ax, table, widths, _build_width_scale(result.level))
        return f"The width of the {format_percent(result.level)} interval of each site's richness."
    if "richness" not in table:
        _draw_map(ax, table, table["seen"], _Scale("Species seen"))
        return "The species seen at each site."
    _draw_map(ax, table, table["richness"], _Scale("Species present"))
    return "Richness at each surveyed site: the species seen, plus those estimated to be missed."


def _build_width_scale(level: float) -> _Scale:
    label = f"Width of the {format_percent(level)} interval (species)"
    return _Scale(label, colormap=UNCERTAINTY_COLORMAP)


def _get_coordinate_columns(table: pd.DataFrame) -> list[str]:
    return ["x", "y"] if "x" in table else ["longitude", "latitude"]


def has_shared_coordinates(coordinates: pd.DataFrame) -> bool:
    """Return whether sites of different assemblages have the same coordinates."""
    if coordinates.empty:
        return False
    by_location = coordinates.groupby(_get_coordinate_columns(coordinates))
    return bool(by_location["assemblage"].nunique().max() > 1)


def draw_site_richness(result: EstimatesData, ax: Axes, *, method: str | None = None) -> str:
    table = select_method_rows(result, "sites", "records by site", method)
    if "richness" not in table:
        raise MissingPlotDataError("This figure needs a model fitted to repeat visits.")
    table = assign_interval_columns(table, "richness").sort_values(["estimate", "seen"])
    labels = format_row_labels(result, table, "site")
    plot = ForestPlot(ax, labels, "Species at a site", "sites", integer=True, max_labels=15)
    plot.draw_estimates(table)
    plot.draw_observed_values(table["seen"], "Present")
    return f"The species present at each site, {describe_intervals(result.level)}."


def draw_predictions(
    result: EstimatesData,
    ax: Axes,
    *,
    species: str | None = None,
    show: str | None = None,
    method: str | None = None,
) -> str:
    """Draw richness, or the occupancy of `species`, at the first assemblage's new sites."""
    is_uncertainty = resolve_choice("show", show, _MAP_LAYERS) == "uncertainty"
    table = select_method_rows(result, "predictions", "new sites (predict)", method)
    table = filter_rows(table, "assemblage", None).reset_index(drop=True)
    labels = extract_site_labels(table.iloc[:, 2 : table.columns.get_loc("richness")])
    table = table.assign(site=labels, extrapolated=table.get("extrapolated", False))
    is_extrapolated = table["extrapolated"]
    if is_extrapolated.all():
        raise MissingPlotDataError("Every new site is outside the surveyed range of a covariate.")
    scope = "at each new site" + f" in {table['assemblage'][0]}" * (
        len(result.assemblage_names) > 1
    )
    note = " Grey sites are outside the surveyed range of a covariate." * any(is_extrapolated)
    coordinates = extract_coordinates(table).dropna()
    if len(coordinates.drop_duplicates()) > 1:
        if species is None:
            values, scale, subject = _select_richness_layer(result, table, is_uncertainty)
        else:
            species, values = _select_predicted_species(result, species, is_uncertainty, method)
            scale, subject = _SPECIES_LAYERS[is_uncertainty]
            subject = f"{species}: {subject}"
        values = values.mask(is_extrapolated)[coordinates.index]
        _draw_map(ax, coordinates.assign(site=table["site"]), values, scale, species)
        return f"{subject} {scope}.{note}"
    if species is not None or is_uncertainty:
        raise MissingPlotDataError("A map needs new sites with x and y, or longitude and latitude.")
    plot = ForestPlot(ax, labels, "Species at a site", "new sites", integer=True)
    table = plot.sort_rows(assign_interval_columns(table, "richness"), "expected_richness")
    plot.draw_estimates(table, mask=~table["extrapolated"])
    if note:
        plot.draw_estimates(table, get_palette().muted, table["extrapolated"])
        add_legend(ax, [("Extrapolated", SeriesStyle(get_palette().muted).create_handle())])
    return f"Predicted richness {scope}, {describe_intervals(result.level)}.{note}"


def _select_richness_layer(
    result: EstimatesData, predictions: pd.DataFrame, is_uncertainty: bool
) -> tuple[pd.Series, _Scale, str]:
    """Return the values to map, their scale, and the subject of the caption."""
    if not is_uncertainty:
        return predictions["expected_richness"], _Scale("Expected species"), "Expected richness"
    widths = predictions["expected_richness_upper"] - predictions["expected_richness_lower"]
    subject = f"The width of the {format_percent(result.level)} interval of expected richness"
    return widths, _build_width_scale(result.level), subject


def _select_predicted_species(
    result: EstimatesData, species: str, is_uncertainty: bool, method: str | None
) -> tuple[str, pd.Series]:
    table_name = "predicted-presence-sd" if is_uncertainty else "predicted-presence"
    table = select_method_rows(result, table_name, "fewer new sites", method)
    table = filter_rows(table, "assemblage", None).dropna(axis=1, how="all")
    return select_species_column(table.reset_index(drop=True), species)


def _draw_map(
    ax: Axes, sites: pd.DataFrame, values: pd.Series, scale: _Scale, title: str | None = None
) -> None:
    """Draw `values` at the coordinates of `sites`. NaN marks an extrapolated site."""
    x_column, y_column = _get_coordinate_columns(sites)
    x, y = sites[x_column].to_numpy(), sites[y_column].to_numpy()
    minimum = values.min() if scale.minimum is None else scale.minimum
    min_span = 1 if scale.is_count else 0.01
    norm = Normalize(minimum, scale.maximum or max(values.max(), minimum + min_span))
    if title is not None:
        ax.set_title(escape_label(title), loc="left")
    if len(sites) <= MAX_LABELED_SITES:
        ax.margins(0.12)
        for label, point in zip(sites["site"], zip(x, y, strict=True), strict=True):
            text, offset = escape_label(label, 16), (0, 6)
            ax.annotate(text, point, offset, textcoords="offset points", ha="center", size="small")
    is_masked = values.isna().to_numpy()
    if is_masked.any():
        mask_color = get_palette().blend_with_background(get_palette().muted, 0.35)
        _draw_values(ax, x, y, np.where(is_masked, 0, np.nan), cmap=ListedColormap([mask_color]))
        handle = SeriesStyle(mask_color, "s").create_handle(ls="")
        add_legend(ax, [("Extrapolated", handle)])
    image = _draw_values(ax, x, y, values.to_numpy(), cmap=scale.colormap, norm=norm)
    # The length of a degree of longitude is proportional to cos(latitude).
    aspect = 1 / max(np.cos(np.radians(y.mean())), 0.1) if y_column == "latitude" else 1
    ax.set_aspect(aspect, adjustable="datalim")
    for axis, name, max_ticks in ((ax.xaxis, x_column, 5), (ax.yaxis, y_column, 4)):
        configure_axis(axis, name if len(name) == 1 else name.capitalize(), max_ticks=max_ticks)
    ax.tick_params(labelsize="small")
    ax.tick_params(axis="y", labelrotation=90)
    for tick_label in ax.get_yticklabels():
        tick_label.set_verticalalignment("center")
    add_color_bar(ax, image, scale.label, integer=scale.is_count)


def _draw_values(
    ax: Axes, x: FloatArray, y: FloatArray, values: FloatArray, **colors: Any
) -> ScalarMappable:
    """Draw the `values` that are not NaN, as a raster if the coordinates form a grid."""
    if (raster := _build_raster(x, y, values)) is not None:
        cells, extent = raster
        return ax.imshow(cells, origin="lower", extent=extent, interpolation="none", **colors)
    order, rasterized = np.argsort(values)[: np.isfinite(values).sum()], len(x) > MAX_VECTOR_POINTS
    return ax.scatter(
        *(x[order], y[order]),
        c=values[order],
        s=np.clip(7000 / len(x), 1.5, 60),
        edgecolors=get_palette().background,
        linewidths=0 if rasterized else 0.4,
        rasterized=rasterized,
        **colors,
    )


def _build_raster(
    x: FloatArray, y: FloatArray, values: FloatArray
) -> tuple[FloatArray, Extent] | None:
    """Arrange `values` on a regular grid, or return None unless they fill a quarter of one."""
    indices, extent = [], []
    for coordinate in (x, y):
        unique = np.unique(coordinate)
        if len(unique) < 3:
            return None
        step = np.diff(unique).min()
        index = (coordinate - unique[0]) / step
        if index.max() > len(x) or not np.allclose(index, index.round(), atol=0.02):
            return None
        indices.append(index.round().astype(int))
        extent += [unique[0] - step / 2, unique[-1] + step / 2]
    shape = indices[1].max() + 1, indices[0].max() + 1
    if shape[0] * shape[1] > 4 * len(x):
        return None
    cells = np.full(shape, np.nan)
    cells[indices[1], indices[0]] = values
    return cells, (extent[0], extent[1], extent[2], extent[3])
