"""The figure kinds of each result, and the selection of figures for the report."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from hillside.errors import InputError
from hillside.progress import track_task
from hillside.reporting.answers import list_answers
from hillside.reporting.covariate_selection import select_optional_rows
from hillside.reporting.figures import (
    attributes,
    contrasts,
    covariates,
    curves,
    estimates,
    sites,
    species,
    traits,
    turnover,
)
from hillside.reporting.figures.simulations import draw_resampling_score
from hillside.reporting.figures.style import (
    MAX_SERIES,
    create_file_axes,
    open_styled_axes,
    render_images,
)
from hillside.reporting.selection import (
    MAX_CURVE_ASSEMBLAGES,
    MissingPlotDataError,
    get_curve_table,
    resolve_choice,
    select_main_orders,
    select_method_rows,
    select_valid_estimates,
)
from hillside.results.estimates import EstimatesData

type DrawFunction = Callable[..., str]
"""Takes a result, axes and keyword options, and returns the figure's caption."""

MAX_FIGURES_PER_KIND = 12
MAX_CONTRAST_FIGURES = 4
MAX_MAPS = 4
MAX_ANSWER_FIGURES = 2
ANSWER_KIND = "answer"
"""Replaces the kind of the figures that show the report's headline."""

CURVE_FIGURES: dict[str, DrawFunction] = {
    "rarefaction": curves.draw_diversity_by_size,
    "coverage": curves.draw_coverage_by_size,
    "standardised": curves.draw_diversity_by_coverage,
}


def _adapt_curve_figure(draw: DrawFunction) -> DrawFunction:
    """Adapt a function in `CURVE_FIGURES` to take `EstimatesData`."""

    @wraps(draw)
    def draw_curves(result: EstimatesData, ax: Axes, **options: Any) -> str:
        points = get_curve_table(result, "curves")
        return draw(curves.CurveSet(points, result.datatype, result.level), ax, **options)

    return draw_curves


ESTIMATE_FIGURES: dict[str, DrawFunction] = {
    "profile": estimates.draw_profile,
    "estimates": estimates.draw_method_estimates,
    "diversity": attributes.draw_diversity_kinds,
    "assemblages": estimates.draw_assemblage_estimates,
    "differences": estimates.draw_differences,
    "posterior": estimates.draw_posterior,
    **{kind: _adapt_curve_figure(draw) for kind, draw in CURVE_FIGURES.items()},
    "completeness": estimates.draw_sample_coverages,
    "species": species.draw_detection_by_state,
    "occupancy": species.draw_species_states,
    "ranks": species.draw_rank_frequencies,
    "effects": covariates.draw_effects,
    "traits": traits.draw_trait_effects,
    "gradient": covariates.draw_gradient,
    "levels": covariates.draw_levels,
    "contrasts": contrasts.draw_contrasts,
    "adjusted-means": contrasts.draw_adjusted_means,
    "species-contrasts": contrasts.draw_species_contrasts,
    "responses": contrasts.draw_responses,
    "optima": contrasts.draw_optima,
    "sites": sites.draw_site_richness,
    "map": sites.draw_site_map,
    "predictions": sites.draw_predictions,
}
TURNOVER_FIGURES: dict[str, DrawFunction] = {
    "partition": turnover.draw_alpha_and_gamma,
    "beta": turnover.draw_beta,
    "similarity": turnover.draw_assemblage_similarity,
    "sites": turnover.draw_site_similarity,
}
RESAMPLING_FIGURES: dict[str, DrawFunction] = {
    "estimates": partial(draw_resampling_score, "mean"),
    "rmse": partial(draw_resampling_score, "rmse"),
    "coverage": partial(draw_resampling_score, "coverage"),
}


def plot_figure(
    figures: Mapping[str, DrawFunction],
    result: Any,
    kind: str,
    ax: Axes | None,
    options: Mapping[str, Any],
) -> Axes:
    """Validate `kind` and `options`, draw `figures[kind]`, and return its axes."""
    if isinstance(kind, Axes):
        raise InputError("The first argument is the kind of figure; pass the axes as ax=.")
    draw = figures[resolve_choice("kind", kind, figures)]
    parameters = list(inspect.signature(draw).parameters)[2:]
    options = dict(options)
    colors = options.pop("colors", None)
    for name in options.keys() - parameters:
        expected = f"only {', '.join(parameters)}" if parameters else "no options"
        raise InputError(f"The {kind} figure has no option {name!r}; it takes {expected}.")
    with open_styled_axes(ax, colors=colors) as ax:
        draw(result, ax, **options)
    return ax


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    """The file name, without the extension."""
    kind: str
    caption: str
    images: Mapping[str, bytes]
    """File contents by extension."""
    is_portrait: bool


@dataclass(frozen=True)
class FigureSpec:
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)
    assemblage: str | None = None

    @property
    def file_stem(self) -> str:
        values = [f"q{value:g}" if name == "q" else value for name, value in self.options.items()]
        text = " ".join([self.kind, *values, self.assemblage or ""]).lower()
        return "-".join(re.findall(r"[a-z0-9]+", text))[:60]


class Drawing(NamedTuple):
    name: str
    kind: str
    draw: Callable[[Axes], str]
    """Draws the figure and returns its caption."""


def build_drawing(result: EstimatesData, spec: FigureSpec) -> Drawing:
    prefix = ""
    if spec.assemblage is not None:
        result, prefix = result.select_assemblages(spec.assemblage), f"{spec.assemblage}: "
    draw = partial(ESTIMATE_FIGURES[spec.kind], result, **spec.options)
    return Drawing(spec.file_stem, spec.kind, lambda ax: prefix + draw(ax))


def render_drawings(drawings: Sequence[Drawing]) -> list[RenderedFigure]:
    """Render the `drawings` that have data, under unique names."""
    figures: dict[str, RenderedFigure] = {}
    with track_task("Drawing figures", len(drawings)) as report_progress:
        for index, (name, kind, draw) in enumerate(drawings):
            report_progress(index)
            with suppress(MissingPlotDataError):
                with open_styled_axes(create_file_axes()) as ax:
                    caption = draw(ax)
                name += f"-{len(figures) + 1}" * (name in figures)
                is_portrait = ax.figure.bbox.height > ax.figure.bbox.width
                figures[name] = RenderedFigure(name, kind, caption, render_images(ax), is_portrait)
    return list(figures.values())


def render_report_figures(result: EstimatesData) -> list[RenderedFigure]:
    """Render each report figure for which `result` has data."""
    taxonomic = result.select_diversity()
    leading = [FigureSpec(*item) for answer in list_answers(result)[:1] for item in answer.figures]
    specs = [*leading, *(spec for spec in _select_figures(taxonomic) if spec not in leading)]
    drawings = [build_drawing(taxonomic, spec) for spec in specs]
    figures = render_drawings([*drawings, build_drawing(result, FigureSpec("diversity"))])
    for index, figure in enumerate(figures[:MAX_ANSWER_FIGURES]):
        if any(spec.file_stem == figure.name for spec in leading):
            figures[index] = replace(figure, kind=ANSWER_KIND)
    return figures


def _select_figures(result: EstimatesData) -> Iterator[FigureSpec]:
    names = result.assemblage_names
    if len(names) == 1:
        yield FigureSpec("estimates")
    else:
        for q in select_main_orders(select_valid_estimates(result)["q"]):
            yield FigureSpec("assemblages", {"q": q})
    yield from map(FigureSpec, ("profile", "posterior", "rarefaction", "coverage"))
    if len(names) > 1:
        yield FigureSpec("standardised" if len(names) <= MAX_CURVE_ASSEMBLAGES else "completeness")
    yield from map(FigureSpec, ("species", "occupancy"))
    if any(len(survey.species) > 2 for survey in result.dataset.assemblages):
        yield FigureSpec("ranks")
    for kind in ("gradient", "levels", "effects"):
        with suppress(MissingPlotDataError):
            table = select_method_rows(result, kind, "covariates")
            if kind == "effects":
                option, values = "coefficient", covariates.get_slope_names(table)
            else:
                option, values = "covariate", list(table["covariate"].unique())
            yield from (FigureSpec(kind, {option: v}) for v in values[:MAX_FIGURES_PER_KIND])
    yield FigureSpec("traits")
    yield from _select_contrast_figures(result)
    yield FigureSpec("sites")
    # Assemblages share one map unless their sites have the same coordinates.
    subsets: list[str | None] = [*names[:MAX_MAPS]] if len(names) > 1 else [None]
    has_overlap = sites.has_shared_coordinates(result.get_cached_table("site_coordinates"))
    subjects = ({}, *({"species": name} for name in result.options["focal_species"]))
    for subject in subjects:
        layers = subject, subject | {"show": "uncertainty"}
        for kind, scopes in (("map", subsets if has_overlap else [None]), ("predictions", subsets)):
            yield from (FigureSpec(kind, options, name) for name in scopes for options in layers)
    if 1 < len(names) <= MAX_SERIES:
        yield FigureSpec("differences")


def _select_contrast_figures(result: EstimatesData) -> Iterator[FigureSpec]:
    def get_table(name: str) -> pd.DataFrame:
        return select_optional_rows(result, name, "term", "contrast", "quantity", "covariate")

    def list_options(table: pd.DataFrame, *columns: str) -> list[dict[Any, Any]]:
        return table[list(columns)].drop_duplicates()[:MAX_CONTRAST_FIGURES].to_dict("records")

    # Interactions come first, since they are the question where a formula has one.
    table = get_table("contrasts")
    table = table.sort_values("term", key=lambda terms: ~terms.str.contains(":"), kind="stable")
    for options in list_options(table, "term"):
        yield FigureSpec("contrasts", options)
        if options["term"] not in set(get_table("gradient")["covariate"]):
            yield FigureSpec("adjusted-means", options)
    responses = list_options(get_table("responses"), "covariate", "quantity")
    for name in result.options["focal_species"]:
        yield from (FigureSpec("responses", {"species": name} | options) for options in responses)
    if len(result.dataset.assemblages) > 1:
        return
    yield from (FigureSpec("responses", options) for options in responses)
    for options in list_options(get_table("optima"), "covariate", "quantity"):
        yield FigureSpec("optima", options)
    # A term's last contrast is its difference in differences, or its only contrast.
    for options in list_options(table.drop_duplicates("term", keep="last"), "contrast"):
        yield FigureSpec("species-contrasts", options)
