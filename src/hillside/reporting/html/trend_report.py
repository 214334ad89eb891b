"""The files of a saved trend: its tables, its figures and report.html."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pandas as pd

from hillside.messages import format_count, format_count_range
from hillside.reporting.figures.covariates import get_slope_names
from hillside.reporting.figures.registry import (
    Drawing,
    FigureSpec,
    RenderedFigure,
    render_drawings,
)
from hillside.reporting.figures.trends import TREND_FIGURES, list_main_species
from hillside.reporting.html.data_choices import describe_data_choices
from hillside.reporting.html.methods_text import find_cited_references
from hillside.reporting.html.render import Section, list_figure_files, render_page
from hillside.reporting.html.summary_page import convert_table
from hillside.reporting.html.tables import HtmlTable, convert_frame
from hillside.reporting.selection import (
    MAX_DETAILED_ASSEMBLAGES,
    MissingPlotDataError,
    join_phrases,
    select_main_orders,
)
from hillside.reporting.serialization import format_csv
from hillside.reporting.text import capitalize_first, format_orders, format_percent
from hillside.reporting.trend_summary import (
    TrendSummary,
    build_change_table,
    build_season_table,
    build_slope_table,
    build_trend_headlines,
    select_primary_rows,
)
from hillside.results.description import compute_sample_sizes

MAX_SPECIES_FIGURES = 2
MAX_EFFECT_FIGURES = 4
_TURNOVER_NAMES = {
    "gained": "species gained",
    "lost": "species lost",
    "jaccard": "Jaccard dissimilarity",
    "bray_curtis": "Bray–Curtis dissimilarity",
}


def render_trend_files(result: TrendSummary, manifest_name: str) -> dict[str, str | bytes]:
    """Render the CSV tables, the figures and report.html, keyed by relative path."""
    contents = {f"{name}.csv": format_csv(result.tables[name]) for name in result.table_names}
    figures, headlines = _render_figures(result), build_trend_headlines(result)
    methods, notes = _format_methods_paragraph(result), result.collect_notes()
    sizes = [compute_sample_sizes(survey) for survey in result.dataset.assemblages]
    page = render_page(
        "report.html.jinja",
        result=result,
        source=re.split(r"[/\\]", result.dataset.source)[-1],
        headline=headlines[0],
        detail="",
        subheadlines=headlines[1:],
        cards=[],
        level=format_percent(result.level),
        notes=notes,
        sample_sizes={
            noun.capitalize(): format_count_range([size[noun] for size in sizes], "").strip()
            for noun in ("sites", "seasons", "visits", "species")
        },
        sample_tables=[],
        sections=_build_sections(result, figures),
        checks=None,
        model_tables=[],
        methods=methods,
        references=find_cited_references(methods),
        file_names=[*contents, manifest_name],
    )
    return {**contents, **list_figure_files(figures), "report.html": page}


def _select_figures(result: TrendSummary) -> Iterator[FigureSpec]:
    is_model = "occupancy" in result.primary_methods.values()
    kinds = list(dict.fromkeys(series.diversity for series in result.series))
    if is_model:
        yield FigureSpec("site-richness")
    for kind in kinds:
        options = {"diversity": kind} if len(kinds) > 1 else {}
        for q in select_main_orders(result.options["q"]):
            yield FigureSpec("series", {"q": q} | options)
    if not is_model:
        yield FigureSpec("site-richness")
    yield from map(FigureSpec, ("slopes", "turnover", "detection"))
    if len(result.primary_methods) > 1:
        return
    yield from map(FigureSpec, ("contributions", "species"))
    with suppress(MissingPlotDataError):
        for name in list_main_species(result)[:MAX_SPECIES_FIGURES]:
            yield FigureSpec("occupancy", {"species": name})
    if "effects" in result.tables:
        for name in get_slope_names(result.tables["effects"])[:MAX_EFFECT_FIGURES]:
            yield FigureSpec("effects", {"coefficient": name})


def _render_figures(result: TrendSummary) -> list[RenderedFigure]:
    drawings = [
        Drawing(
            spec.file_stem, spec.kind, partial(TREND_FIGURES[spec.kind], result, **spec.options)
        )
        for spec in _select_figures(result)
    ]
    return render_drawings(drawings)


def _build_sections(result: TrendSummary, figures: Sequence[RenderedFigure]) -> list[Section]:
    def convert(caption: str, frame: pd.DataFrame, name: str) -> list[HtmlTable]:
        frame = frame.rename(columns=capitalize_first)
        table = replace(convert_table(caption, frame), file_name=f"{name}.csv")
        return [table] if len(frame) else []

    def build_section(anchor: str, title: str, kinds: str, tables: list[HtmlTable]) -> Section:
        return Section(anchor, title, [f for f in figures if f.kind in kinds.split()], tables)

    unit, is_detailed = result.time_unit, len(result.primary_methods) <= MAX_DETAILED_ASSEMBLAGES
    seasons = convert("Values in each season", build_season_table(result), "estimates")
    slopes = convert(f"Change a {unit}", build_slope_table(result, "slopes"), "slopes")
    caption = "Change between periods" if result.options["periods"] else "Change over the study"
    changes = convert(caption, build_change_table(result, "changes"), "changes")
    if is_detailed:
        differences = build_slope_table(result, "differences")
        slopes += convert("Differences between trends", differences, "differences")
        differences = build_change_table(result, "period-differences")
        changes += convert("Differences in that change", differences, "period-differences")
    sections = [
        build_section(
            "series",
            "Over the seasons",
            "site-richness series",
            [replace(table, force_collapsed=True) for table in seasons],
        ),
        build_section("slopes", "Trends", "slopes", slopes),
        build_section("changes", "Change", "turnover", changes + _build_turnover_tables(result)),
        build_section(
            "species", "Species", "contributions species occupancy", _build_species_tables(result)
        ),
        build_section("model", "Model", "detection effects", _build_model_tables(result)),
    ]
    return [section for section in sections if section.figures or section.tables]


def _build_turnover_tables(result: TrendSummary) -> list[HtmlTable]:
    rows = select_primary_rows(result, "turnover")
    if rows.empty:
        return []
    rows = rows.assign(quantity=rows["quantity"].map(_TURNOVER_NAMES))
    headers = {"from": "From", "to": "To", "quantity": "Quantity", "estimate": "Estimate"}
    caption = "Species gained and lost, and turnover"
    return [convert_frame(caption, rows, headers, "turnover.csv", collapse=False)]


def _build_species_tables(result: TrendSummary) -> list[HtmlTable]:
    rows = select_primary_rows(result, "species")
    if rows.empty:
        return []
    headers = {
        "species": "Species",
        "trend": f"Logit occupancy, change a {result.time_unit}",
        "contribution": "Contribution to species per site",
    }
    rows = rows.sort_values("contribution", key=abs, ascending=False)
    return [convert_frame("Each species' trend", rows, headers, "species.csv", collapse=True)]


def _build_model_tables(result: TrendSummary) -> list[HtmlTable]:
    headers = {
        "community": {"parameter": "Parameter", "estimate": "Estimate"},
        "diagnostics": {"quantity": "Quantity", "ess": "Effective draws", "rhat": "R-hat"},
    }
    captions = {"community": "The community's parameters", "diagnostics": "Convergence"}
    return [
        convert_frame(captions[name], result.tables[name], columns, f"{name}.csv", collapse=True)
        for name, columns in headers.items()
        if name in result.tables
    ]


def _format_methods_paragraph(result: TrendSummary) -> str:
    sizes = [compute_sample_sizes(survey) for survey in result.dataset.assemblages]
    species, visits, sites, seasons = (
        format_count_range([size[noun] for size in sizes], noun)
        for noun in ("species", "visits", "sites", "seasons")
    )
    subject = f"{format_count(len(sizes), 'assemblage')}, each of " * (len(sizes) > 1)
    sentences = [
        f"The data were {subject}{species} recorded on {visits} to {sites} over {seasons}.",
        *describe_data_choices(result),
        "We measured diversity as Hill numbers (Hill 1973) of order q = "
        f"{join_phrases(format_orders(result.options['q']))}, weighting species by their sites.",
        *result.model_descriptions[:1],
    ]
    if result.coverage is not None:
        sentences.append(
            f"We rarefied or extrapolated each season's sites to a sample coverage of "
            f"{result.coverage:.1%} (Chao & Jost 2012), with intervals from a multiplier bootstrap "
            "of jackknife deviations in which a site was deleted from all seasons at once."
        )
        site_counts = result.tables["seasons"].groupby(["assemblage", "method"])["sites"].sum()
        if site_counts.groupby("assemblage").nunique().max() > 1:
            sentences.append(
                "Where the sites that joined or left differed from the others, that comparison "
                "used only the sites surveyed in both the first and the last season."
            )
    sentences.append(
        "A trend is the least-squares slope of the logarithm of a quantity on time, computed in "
        f"each draw, with a {format_percent(result.level)} interval. Its long-run interval also "
        "treats the seasons' departures from that line as independent errors. "
        f"The analysis used hillside {result.version}, with the seed {result.options['seed']}."
    )
    return " ".join(sentences)
