"""The report states what the run's options ask about, and the choices behind it."""

import html
import re
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import hillside
from hillside.messages import format_flag, option_formatter
from hillside.reporting.answers import list_answers
from hillside.reporting.figures.registry import FigureSpec
from hillside.reporting.html.methods_text import format_methods_paragraph
from tests.reporting.rendering import render_figure

EXAMPLES = Path(hillside.__file__).parent / "examples"


def replace_tables(result, **tables):
    first, *others = result.method_results
    fit = replace(first.outcome.fit, tables={**first.outcome.fit.tables, **tables})
    return replace(
        result, method_results=(replace(first, outcome=replace(first.outcome, fit=fit)), *others)
    )


def test_report_leads_with_first_covariate(covariate_result, reports_directory):
    page = html.unescape((reports_directory / "covariates/report.html").read_text(encoding="utf-8"))
    row = covariate_result.table("contrasts").iloc[0]
    expected = f"difference of {row.estimate:z.1f}, {row.lower:z.1f} to {row.upper:z.1f}."
    heading = re.search("<h1.*?>(.*)</h1>", page)[1]
    assert "elev = " in heading and heading.endswith(expected.replace("-", "−"))
    assert re.search('<figure id="figure-(.*?)"', page)[1] == "gradient-elev"
    assert "of the 6 differences between levels" in page
    assert covariate_result.format_headline()[0].startswith(heading[:-1])


@pytest.mark.parametrize(("half_width", "is_peak"), [(0.5, True), (3, False)])
def test_peak_is_stated_only_if_intervals_separate_it(covariate_result, half_width, is_peak):
    richness = np.array([4.0, 9, 5])
    gradient = pd.DataFrame({"covariate": "elev", "value": [0.0, 30, 60]}).assign(
        expected_richness=richness,
        expected_richness_lower=richness - half_width,
        expected_richness_upper=richness + half_width,
    )
    sentence = list_answers(replace_tables(covariate_result, gradient=gradient))[0].sentence
    assert ("highest near elev = 30, with 9.0 species" in sentence) == is_peak


def test_focal_species_precedes_community(covariate_result):
    species = covariate_result.species["species"][0]
    options = {**covariate_result.options, "focal_species": [species]}
    answer = list_answers(replace(covariate_result, options=options))[0]
    assert answer.sentence.startswith(f"{species}: the difference in occupancy for elev")
    assert answer.figures[0][0] == "responses"


def test_two_assemblages_lead_with_their_difference(survey_records):
    records = survey_records.assign(side=np.where(survey_records["x"] < 30, "west", "east"))
    result = hillside.estimate(records, by="side", method="chao", q=1, bootstraps=10)
    difference = f"{np.subtract(*result.to_frame()['estimate']):z.1f}".replace("-", "−")
    assert result.format_headline()[0].startswith(
        f"The difference in Shannon diversity, east minus west, is {difference} effective species"
    )


def test_maps_show_uncertainty_and_label_new_sites(covariate_result):
    predictions = covariate_result.table("predictions")
    ax = covariate_result.plot("predictions", show="uncertainty")
    widths = predictions["expected_richness_upper"] - predictions["expected_richness_lower"]
    np.testing.assert_allclose(ax.collections[0].get_array(), sorted(widths))
    assert len(ax.texts) == 3 and not any(text.get_text().startswith("row") for text in ax.texts)
    plt.close("all")


@pytest.mark.parametrize("kind", ["gradient", "species", "ranks"])
def test_captions_mention_unseen_species_only_if_modelled(covariate_result, kind):
    complete = replace(covariate_result, options={**covariate_result.options, "unseen": False})
    pattern = "never seen|survey missed|been missed"
    assert re.search(pattern, render_figure(covariate_result, FigureSpec(kind)).caption)
    assert not re.search(pattern, render_figure(complete, FigureSpec(kind)).caption)


@pytest.mark.parametrize(
    ("term", "expected"),
    [("poly(x,2)[1]", False), ("ns(x,3)[2]", False), ("I(x>1)", False), ("soil[b]", True)],
)
def test_only_a_factor_has_a_reference_level(covariate_result, term, expected):
    tables = next(iter(covariate_result.fits)).tables
    renamed = {
        name: tables[name].iloc[:, :-3].replace("occupancy_elev", f"occupancy_{term}", regex=True)
        for name in ("effects", "community")
    }
    figure = render_figure(replace_tables(covariate_result, **renamed), FigureSpec("effects"))
    assert ("reference level" in figure.caption) == expected


@pytest.mark.parametrize("is_command", [False, True])
def test_methods_paragraph_names_reading_choices_without_option_syntax(is_command):
    species = pd.read_csv(EXAMPLES / "cameras.csv").filter(regex="(?i)species").iloc[0, 0]
    with option_formatter.set(format_flag if is_command else option_formatter.get()):
        result = hillside.estimate(
            EXAMPLES / "cameras.csv",
            surveys=EXAMPLES / "deployments.csv",
            method="observed",
            exclude=species,
            min_count=2,
        )
    text = format_methods_paragraph(result, include_curves=False)
    for expected in ("occasions of 7 days", f"excluded the taxa {species}.", "below 2 "):
        assert expected in text
    assert not re.search("--|`", text)


def test_methods_paragraph_names_dropped_and_unidentified_taxa():
    frame = pd.DataFrame({"species": ["Parus major", "Parus sp.", "Unknown"], "count": [3, 1, 2]})
    result = hillside.estimate(frame, method="observed")
    text = format_methods_paragraph(result, include_curves=False)
    assert "We left out labels that name no taxon: 'Unknown'." in text
    assert "'Parus sp.'. Each counts as a species." in text
