"""The results that a run's options ask for: a species' response, a contrast or a gradient."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from hillside.messages import format_order_name
from hillside.reporting.covariate_selection import has_other_covariates, select_optional_rows
from hillside.reporting.selection import assign_interval_columns
from hillside.reporting.text import format_decimal
from hillside.results.estimates import EstimatesData

type FigureOptions = tuple[tuple[str, Mapping[str, object]], ...]

MAX_ANSWERS = 6
_INTERVAL = "estimate", "lower", "upper"


@dataclass(frozen=True)
class Answer:
    sentence: str
    """Without its final full stop."""
    method: str
    figures: FigureOptions
    """The kind and options of each figure that shows it, in order of relevance."""
    has_interval: bool = True
    detail: str = ""
    """Further sentences."""
    contrast: str = ""
    """The label of the community's contrast, if `sentence` states exactly one."""


def list_answers(result: EstimatesData) -> list[Answer]:
    """Return the focal species' answers, then the interactions', then the other covariates'.

    Two assemblages give their difference. A run that asks only for diversity has no answer here.
    """
    result = result.select_diversity()
    if len(result.dataset.assemblages) > 1:
        return list(islice(_compare_assemblages(result), 1))
    contrasts = select_optional_rows(result, "contrasts")
    if contrasts.empty or _has_withdrawn_estimates(result, contrasts["method"].iloc[0]):
        return []
    contrasts = contrasts.query("quantity == 'site_richness'")
    terms = _split_terms(contrasts)
    by_term = [_describe_term(result, rows) for rows in terms]
    by_species = [
        answer
        for species in result.options.get("focal_species", ())
        for answer in islice(_describe_species(result, species, terms[0]["term"].iloc[0]), 1)
    ]
    return [*by_species[: MAX_ANSWERS // 2], *by_term][:MAX_ANSWERS]


def _has_withdrawn_estimates(result: EstimatesData, method: str) -> bool:
    """Whether `method` failed its checks, and is reported only because of `allow_misfit`."""
    estimate = result.finding(method).outcome
    return any(value.note and not estimate.has_check_note(value) for value in estimate.values)


def _format_estimate(row: pd.Series, unit: str = "", decimals: int = 1) -> str:
    value, lower, upper = (format_decimal(row[name], decimals) for name in _INTERVAL)
    return f"{value}{unit and ' '}{unit}, {lower} to {upper}"


def _split_terms(contrasts: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the rows of each interaction, then of each covariate that is in none."""
    by_term = {str(term): rows for term, rows in contrasts.groupby("term", sort=False)}
    pairs = {f"{a}:{b}": (a, b) for a in by_term for b in by_term if f"{a}:{b}" in by_term}
    excluded = {*pairs, *(name for pair in pairs.values() for name in pair)}
    return [by_term[term] for term in (*pairs, *(t for t in by_term if t not in excluded))]


def _describe_term(result: EstimatesData, rows: pd.DataFrame) -> Answer:
    """`rows` are one term's contrasts of site richness."""
    term, method = rows[["term", "method"]].iloc[0]
    covariates = term.split(":")
    curves = select_optional_rows(result, "gradient", "covariate")
    gradients = [name for name in covariates if name in set(curves["covariate"])]
    figures: FigureOptions
    figures = ("adjusted-means", {"term": term}), ("contrasts", {"term": term})
    if len(gradients) == 1:
        options = {"covariate": gradients[0]}
        figures = ("gradient", options), figures[1] if covariates[1:] else ("responses", options)
    is_adjusted = has_other_covariates(result, *covariates)
    detail = "Adjusted for the other covariates." * is_adjusted
    is_double = rows["contrast"].str.match(r"\(.*\) x \(")
    if is_double.any():
        return _describe_interaction(rows, rows[is_double], figures, detail)
    means = select_optional_rows(result, "adjusted-means")
    means = means[(means["term"] == term) & (means["quantity"] == "site_richness")]
    if len(rows) > 1:
        means = means.sort_values("estimate").iloc[[0, -1]]
    first, second = (
        (format_decimal(row["estimate"]), row["condition"]) for _, row in means.iterrows()
    )
    if len(rows) > 1:
        sentence = (
            f"The average site holds from {first[0]} species at {first[1]} to {second[0]} at "
            f"{second[1]}; {_count_nonzero(rows, 'differences between levels')}"
        )
        return Answer(sentence, method, figures, has_interval=False, detail=detail)
    sentence = (
        f"The average site holds {first[0]} species at {first[1]} and {second[0]} at {second[1]}: "
        f"a difference of {_format_estimate(rows.iloc[0])}"
    )
    if figures[0][0] == "gradient" and (turn := _describe_turning_point(curves, term)):
        detail = "The other covariates are held at typical values." * is_adjusted
        return Answer(turn, method, figures, has_interval=False, detail=detail)
    return Answer(sentence, method, figures, detail=detail, contrast=rows["contrast"].iloc[0])


def _count_nonzero(rows: pd.DataFrame, plural_noun: str) -> str:
    count = int(((rows["lower"] > 0) | (rows["upper"] < 0)).sum())
    intervals = "has an interval that excludes" if count < 2 else "have intervals that exclude"
    return f"{count or 'none'} of the {len(rows):,} {plural_noun} {intervals} zero"


def _describe_interaction(
    rows: pd.DataFrame,
    double_differences: pd.DataFrame,
    figures: FigureOptions,
    detail: str,
) -> Answer:
    row = double_differences.iloc[0]
    covariates = row["term"].replace(":", " and ")
    if len(double_differences) > 1:
        counts = _count_nonzero(double_differences, "differences in differences")
        sentence = f"For the effect of {covariates} on species at a site, {counts}"
        return Answer(sentence, row["method"], figures, has_interval=False, detail=detail)
    # The first two rows are the first covariate's contrast at each level of the second.
    changes = [
        f"{format_decimal(estimate, sign='+')} at {label.rpartition(' | ')[2]}"
        for label, estimate in rows[["contrast", "estimate"]].to_numpy()[:2]
    ]
    contrast = rows["contrast"].iloc[0].rpartition(" | ")[0]
    detail = f"The contrast {contrast} is {' and '.join(changes)}. {detail}".strip()
    difference = _format_estimate(row, "species a site")
    sentence = f"The difference in differences of {covariates} is {difference}"
    return Answer(sentence, row["method"], figures, detail=detail, contrast=row["contrast"])


def _describe_turning_point(curves: pd.DataFrame, covariate: str) -> str:
    """Describe a maximum or minimum whose interval overlaps that of neither end of the curve."""
    curve = curves[curves["covariate"] == covariate].reset_index(drop=True)
    lower, upper = curve["expected_richness_lower"], curve["expected_richness_upper"]
    richness, ends = curve["expected_richness"], [0, len(curve) - 1]
    highest, lowest = int(richness.argmax()), int(richness.argmin())
    if lower[highest] > upper[ends].max():
        adjective, index = "highest", highest
    elif upper[lowest] < lower[ends].min():
        adjective, index = "lowest", lowest
    else:
        return ""
    at_ends = [f"{format_decimal(richness[i])} at {curve['value'][i]:.6g}" for i in ends]
    return (
        f"Richness at a site is {adjective} near {covariate} = {curve['value'][index]:.6g}, with "
        f"{format_decimal(richness[index])} species against {' and '.join(at_ends)}"
    )


def _describe_species(result: EstimatesData, species: str, term: str) -> Iterator[Answer]:
    """Yield the species' optimum if it is within the data, then its contrast of `term`."""
    optima, contrasts, responses = (
        select_optional_rows(result, name, "species", "quantity", "covariate").query(
            "species == @species and quantity != 'detection'", local_dict={"species": species}
        )
        for name in ("optima", "species-contrasts", "responses")
    )

    def list_figures(covariate: str, quantity: str) -> FigureOptions:
        response = {"species": species, "covariate": covariate, "quantity": quantity}
        has_response = covariate in set(responses["covariate"])
        return *[("responses", response)] * has_response, ("predictions", {"species": species})

    for _, row in optima.iterrows():
        if row["probability_interior"] >= result.level:
            decimals = max(1 - math.floor(math.log10(row["upper"] - row["lower"] or 1)), 0)
            value, lower, upper = (format_decimal(row[name], decimals) for name in _INTERVAL)
            sentence = (
                f"{species}: {row['quantity']} is highest at {row['covariate']} = {value}, "
                f"between {lower} and {upper}"
            )
            yield Answer(sentence, row["method"], list_figures(row["covariate"], row["quantity"]))
    if len(contrasts):
        rows = contrasts[contrasts["term"] == term]
        # A term's last contrast is its difference in differences, or its only contrast.
        row = rows[rows["quantity"] == rows["quantity"].iloc[0]].iloc[-1]
        sentence = (
            f"{species}: the difference in {row['quantity']} for {row['contrast']} is "
            f"{_format_estimate(row, decimals=2)}"
        )
        by_species = "species-contrasts", {"contrast": row["contrast"]}
        yield Answer(sentence, row["method"], (*list_figures(term, row["quantity"]), by_species))


def _compare_assemblages(result: EstimatesData) -> Iterator[Answer]:
    """Yield the differences of two assemblages that have an interval, lowest order first."""
    if len(result.dataset.assemblages) != 2 or "comparisons" not in result.table_names:
        return
    pairs = assign_interval_columns(result.table("comparisons"), "difference")
    for _, row in pairs[pairs["lower"] < pairs["upper"]].iterrows():
        difference = _format_estimate(row, "effective species" if row["q"] else "species")
        sentence = (
            f"The difference in {format_order_name(row['q'])}, {row['assemblage']} minus "
            f"{row['versus']}, is {difference}"
        )
        yield Answer(sentence, row["method"], ())
