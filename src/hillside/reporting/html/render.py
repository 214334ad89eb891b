"""Layout and rendering of report.html and the files that accompany it."""

import base64
import hashlib
import html
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from hillside.messages import format_count
from hillside.progress import track_task
from hillside.reporting.answers import list_answers
from hillside.reporting.estimate_summary import (
    build_answer_headlines,
    build_headlines,
    build_overall_headline,
    collect_notes,
)
from hillside.reporting.figures.registry import ANSWER_KIND, RenderedFigure, render_report_figures
from hillside.reporting.html import tables
from hillside.reporting.html.attribute_tables import build_diversity_tables
from hillside.reporting.html.checks import summarize_checks
from hillside.reporting.html.methods_text import find_cited_references, format_methods_paragraph
from hillside.reporting.html.tables import Cell, HtmlTable
from hillside.reporting.selection import (
    MAX_CURVE_ASSEMBLAGES,
    format_method_label,
    format_order_title,
    format_quantity_label,
    has_mixed_weights,
    select_main_orders,
    select_method_rows,
    select_saved_tables,
    select_valid_estimates,
)
from hillside.reporting.serialization import format_csv
from hillside.reporting.text import (
    escape_control_characters,
    format_command_option,
    format_percent,
    format_value,
)
from hillside.results.estimates import EstimatesData
from hillside.version import __version__

_HILL_NUMBER_TEXT = (
    "Diversity is given in effective numbers of species: how many equally common species would "
    "be as diverse. Richness counts every species; Shannon diversity is roughly the number of "
    "common ones, and Simpson diversity the number of very common ones."
)
_DIVERSITY_TEXT = (
    "Phylogenetic diversity counts lineages as old as the root of the tree, and functional "
    "diversity counts groups with distinct traits. Each equals taxonomic diversity if all species "
    "are equally distinct. The other sections are about taxonomic diversity."
)
_OPTION_PATTERN = re.compile(r"(?<![\w-])(-{2}[a-z][a-z-]*)|`([^`]+)`")


@dataclass(frozen=True)
class Card:
    """One headline estimate at the top of the report."""

    title: str
    value: Cell
    footnotes: Sequence[str]


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    figures: Sequence[RenderedFigure]
    tables: Sequence[HtmlTable]
    text: str = ""

    @property
    def has_table_beside_figure(self) -> bool:
        if not (self.tables and self.figures) or self.tables[0].is_collapsed:
            return False
        is_short = len(self.tables[0].rows) <= tables.MAX_ROWS_BESIDE_FIGURE
        return is_short and self.figures[0].kind in ("estimates", "ranks")

    @property
    def figure_rows(self) -> list[list[RenderedFigure]]:
        """Two figures per row, or one portrait figure beside two stacked landscape figures."""
        rows, remaining = [], list(self.figures[self.has_table_beside_figure :])
        while remaining:
            is_portrait = [figure.is_portrait for figure in remaining[:3]]
            if sum(is_portrait[:2]) == sum(is_portrait) == 1:
                rows.append(sorted(remaining[:3], key=lambda figure: figure.is_portrait))
            else:
                rows.append(remaining[:2])
            remaining = remaining[len(rows[-1]) :]
        return rows


def render_report_files(result: EstimatesData, manifest_name: str) -> dict[str, str | bytes]:
    """Render the CSV tables, the figures and report.html, keyed by relative path."""
    table_names, contents = select_saved_tables(result), dict[str, str | bytes]()
    with track_task("Writing tables", len(table_names)) as report_progress:
        for name in table_names:
            contents[f"{name}.csv"] = format_csv(result.table(name))
            report_progress(len(contents))
    if "draws" not in table_names:
        contents["draws.csv"] = format_csv(result.draws)
    file_names, figures = [*contents, manifest_name], render_report_figures(result)
    page = render_html(result, figures, file_names)
    return {**contents, **list_figure_files(figures), "report.html": page}


def list_figure_files(figures: Iterable[RenderedFigure]) -> dict[str, bytes]:
    return {
        f"figures/{figure.name}.{extension}": image
        for figure in figures
        for extension, image in figure.images.items()
    }


def render_html(
    result: EstimatesData, figures: Sequence[RenderedFigure], file_names: Sequence[str]
) -> str:
    """Render report.html. `file_names` are the run's other top-level files, for the footer."""
    diversity_tables, result = list(build_diversity_tables(result)), result.select_diversity()
    check_messages = {check.verdict for fit in result.fits for check in fit.checks}
    notes = collect_notes(result, excluded=check_messages)
    has_curves = any(figure.kind == "coverage" for figure in figures)
    methods = format_methods_paragraph(result, include_curves=has_curves)
    is_grouped = len(result.dataset.assemblages) > 1
    answers, headlines = list_answers(result), build_headlines(result)
    if is_grouped and len(headlines) > 1 and not answers:
        headlines.insert(0, build_overall_headline(result))
    headline, *subheadlines = *build_answer_headlines(result), *headlines
    return render_page(
        "report.html.jinja",
        result=result,
        source=re.split(r"[/\\]", result.dataset.source)[-1],
        headline=headline,
        subheadlines=subheadlines,
        detail=answers[0].detail if answers else "",
        cards=_build_contrast_cards(result, answers[0].contrast)
        if answers
        else _build_cards(result),
        level=format_percent(result.level),
        notes=notes,
        sample_sizes={} if is_grouped else tables.format_sample_sizes(result)[0],
        sample_tables=[tables.build_sample_table(result)] if is_grouped else [],
        sections=_build_sections(result, figures, diversity_tables),
        checks=summarize_checks(result),
        model_tables=list(tables.build_model_tables(result)),
        methods=methods,
        references=find_cited_references(" ".join([methods, *notes])),
        file_names=file_names,
    )


def render_page(template_name: str, **variables: object) -> str:
    """Render a template that extends page.html.jinja."""
    script = _read_asset("report.js")
    return _load_template(template_name).render(
        **variables,
        version=__version__,
        style=_read_asset("report.css"),
        script=script,
        script_hash=_encode_base64(hashlib.sha256(script.encode()).digest()),
    )


def _read_asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _mark_up_options(text: str) -> str:
    """Escape `text` as HTML, and wrap the output of `format_option` in <code> elements."""
    return _OPTION_PATTERN.sub(r"<code>\1\2</code>", html.escape(escape_control_characters(text)))


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters.update(
        encode_base64=_encode_base64,
        format_method_label=format_method_label,
        mark_up_options=_mark_up_options,
    )
    return environment.get_template(name)


def _build_cards(result: EstimatesData) -> list[Card]:
    """Build one card per main order, from the first method that estimates it."""
    if len(result.dataset.assemblages) > 1:
        return []
    table, cards = select_valid_estimates(result), []
    for q in select_main_orders(table["q"]):
        rows = table[table["q"] == q]
        primary, observed = rows.iloc[0], rows["estimate"][rows["method"] == "observed"]
        values = primary[["estimate", "lower", "upper"]].astype(float)
        footnotes = [format_method_label(primary["method"])]
        if primary["method"] != "observed" and (q == 0 or not has_mixed_weights(result)):
            footnotes += [f"{format_value(value)} observed" for value in observed]
        cell = tables.build_estimate_cell(*(values.round() if q == 0 else values))
        cards.append(Card(format_order_title(q), cell, footnotes))
    return cards


def _build_contrast_cards(result: EstimatesData, contrast: str) -> list[Card]:
    """Build a card for the `contrast` of site richness, and of the first two Hill numbers."""
    if not contrast:
        return []
    rows = select_method_rows(result, "contrasts", "covariates")
    rows = rows[(rows["contrast"] == contrast) & (rows["quantity"] != "richness")]
    return [
        Card(
            f"Difference in {format_quantity_label(row['quantity'])}",
            tables.build_difference_cell(row["estimate"], row["lower"], row["upper"]),
            [f"Probability above zero: {_format_probability(row['probability_positive'])}"],
        )
        for row in rows[:3].to_dict("records")
    ]


def _format_probability(probability: float) -> str:
    """The draws do not resolve a probability beyond 1%."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _build_sections(
    result: EstimatesData, figures: Sequence[RenderedFigure], diversity_tables: Sequence[HtmlTable]
) -> list[Section]:
    """Build the non-empty sections of figures and tables."""

    def build_section(
        anchor: str, title: str, kinds: str, html_tables: Iterable[HtmlTable] = (), text: str = ""
    ) -> Section:
        selected = [figure for figure in figures if figure.kind in kinds.split()]
        return Section(anchor, title, selected, list(html_tables), text)

    estimate_kinds = "estimates assemblages profile posterior"
    curve_kinds = "rarefaction coverage standardised completeness"
    estimate_tables = [tables.build_estimate_table(result)]
    species_tables = tables.build_species_tables(result)
    contrast_kinds = "contrasts adjusted-means species-contrasts"
    contrast_tables = list(tables.build_contrast_tables(result))
    has_answer = any(figure.kind == ANSWER_KIND for figure in figures)
    pair_tables = list(tables.build_comparison_tables(result))
    pair_text = "" if pair_tables else _format_comparison_text(result)
    sections = [
        build_section("answer", "Main result", ANSWER_KIND, contrast_tables * has_answer),
        build_section("estimates", "Estimates", estimate_kinds, estimate_tables, _HILL_NUMBER_TEXT),
        build_section(
            "diversity",
            "Kinds of diversity",
            "diversity",
            diversity_tables,
            _DIVERSITY_TEXT if diversity_tables else "",
        ),
        build_section(
            "curves", "Completeness", curve_kinds, (), _format_curve_text(result, figures)
        ),
        build_section("species", "Species", "species occupancy ranks", species_tables),
        build_section("contrasts", "Contrasts", contrast_kinds, contrast_tables * (not has_answer)),
        build_section(
            "covariates", "Covariates", "traits gradient levels effects responses optima"
        ),
        build_section("sites", "Sites", "sites map predictions"),
        build_section("pairs", "Comparisons", "differences", pair_tables, pair_text),
    ]
    return [section for section in sections if section.figures or section.tables or section.text]


def _format_curve_text(result: EstimatesData, figures: Sequence[RenderedFigure]) -> str:
    surveys = result.dataset.assemblages
    if len(surveys) > MAX_CURVE_ASSEMBLAGES:
        return (
            f"Curves are drawn for up to {MAX_CURVE_ASSEMBLAGES} assemblages. For more, use "
            "hillside curve."
        )
    if not any(figure.kind == "rarefaction" for figure in figures):
        return ""
    text = "The curves show what a smaller or a larger survey of the same kind would find"
    text += ", and are not corrected for imperfect detection." if result.fits else "."
    endpoint = result.table("curves").query("q == 0").iloc[-1]
    is_extrapolated = endpoint["part"] == "extrapolation" and not math.isnan(endpoint["estimate"])
    if len(surveys) > 1 or surveys[0].total_units or not is_extrapolated:
        return text
    unit = "sampling unit" if result.datatype == "incidence" else "individual"
    effort = format_count(round(endpoint["size"]), unit)
    richness = format_count(round(endpoint["estimate"]), "species")
    return f"{text} A survey of {effort} would find about {richness}."


def _format_comparison_text(result: EstimatesData) -> str:
    pair_count = math.comb(len(result.dataset.assemblages), 2)
    if pair_count == 0:
        return ""
    location = "in comparisons.csv"
    if "comparisons" not in select_saved_tables(result):
        option = format_command_option("table", "comparisons", fallback='`.table("comparisons")`')
        location = f"too many to save; {option} gives them"
    pairs = format_count(pair_count, "pair")
    return f"The differences and ratios of {pairs} of assemblages are {location}."
