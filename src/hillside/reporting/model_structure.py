"""Sentences on the occupancy fits: the structure that the data selected, and site richness."""

import pandas as pd

from hillside.reporting.text import format_percent
from hillside.results.estimates import EstimatesData


def _tabulate_fits(result: EstimatesData) -> pd.DataFrame:
    """Return a row for each occupancy fit: its `structure`, and its first method's `details`."""
    rows = {
        r.assemblage: {**r.outcome.fit.structure, **r.outcome.details}
        for r in reversed(result.method_results)
        if r.outcome.fit is not None and "site_richness" in r.outcome.details
    }
    return pd.DataFrame(list(rows.values()))


def describe_site_richness(result: EstimatesData) -> str:
    """Describe mean site richness, by its range over several fits. Empty without a fit."""
    table = _tabulate_fits(result)
    if table.empty:
        return ""
    sentence = f"The average site holds about {_format_span(table['site_richness'], 1)} species"
    if len(table) > 1:
        return f"{sentence}, depending on the assemblage."
    lower, upper = table.iloc[0][["site_richness_lower", "site_richness_upper"]]
    return f"{sentence} ({format_percent(result.level)} interval {lower:,.1f} to {upper:,.1f})."


def describe_structure(result: EstimatesData) -> str:
    """Describe `CommunityFit.structure`, by ranges over several fits. Empty if there is none."""
    table = _tabulate_fits(result)
    clauses = []
    if "constant_detection_probability" in table:
        probability = _format_span(table["constant_detection_probability"])
        clauses.append(
            f"constant detection among a species' sites had posterior probability {probability}"
        )
    if "heterogeneity" in table:
        clauses.append(f"the median heterogeneity was {_format_span(table['heterogeneity'])}")
        if (table["heterogeneity"] >= 1).all():
            size = _format_span(1 / table["dispersion"])
            clauses[-1] += f" (negative binomial abundance, of size {size})"
    if "skew" in table:
        clauses.append(f"the median skew among species was {_format_span(table['skew'])}")
    if (widening := table.filter(regex="^hill_.*_widening$")).ge(1.005).any(axis=None):
        factors = _format_span(pd.Series(widening.to_numpy().ravel()))
        clauses.append(f"shared sites widened the Hill numbers' intervals by a factor of {factors}")
    subject = (
        "In the occupancy model" if len(table) == 1 else f"In the {len(table):,} occupancy fits"
    )
    return f"{subject}, {'; '.join(clauses)}." if clauses else ""


def _format_span(values: pd.Series, decimals: int = 2) -> str:
    bounds = (f"{value:z,.{decimals}f}".replace("-", "−") for value in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(bounds))
