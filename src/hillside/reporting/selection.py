"""Selection and labelling of the parts of a result, for figures and the HTML report."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from hillside.errors import InputError
from hillside.messages import format_option, format_order_name, format_suggestion, quote_value
from hillside.reporting.text import format_percent
from hillside.results.estimates import CURVE_TABLES, EstimatesData

MAX_CURVE_ASSEMBLAGES = 50
"""Profiles and curves are computed for at most this many assemblages."""
MAX_DETAILED_ASSEMBLAGES = 7
"""With more assemblages, only the primary method is tabulated, and no pairwise differences."""
MAX_COMPARISON_ROWS = 1_000_000
"""Approximately the row limit of a spreadsheet."""
MAX_PREDICTED_CELLS = 1_000_000

DIVERSITY_LABEL = "Effective number of species"
ENTITY_NAMES = {
    "taxonomic": "species",
    "phylogenetic": "lineages",
    "functional": "functional groups",
}
_METHOD_LABELS = {
    "occupancy": "Occupancy model",
    "occupancy-area": "Occupancy, whole area",
    "n-mixture": "N-mixture model",
    "area": "Finite area",
    "shen-he": "Shen–He",
    "shen-he-umle": "Shen–He, unconditional",
    "mingoti-meeden": "Mingoti–Meeden",
    "chao-lin": "Chao–Lin",
    "haas1": "Haas 1",
    "haas2": "Haas 2",
    "jackknife1": "Jackknife 1",
    "jackknife2": "Jackknife 2",
    "jackknife1-fpc": "Jackknife 1, finite",
    "bootstrap-fpc": "Bootstrap, finite",
    "chao-fpc": "Chao2, finite",
    "ichao2": "iChao2",
    "ice": "ICE",
    "ace": "ACE",
}
_QUANTITY_LABELS = {
    "site_richness": "species at an average site",
    "richness": "species over all sites",
    "occupancy": "occupancy probability",
    "abundance": "mean abundance",
    "detection": "detection probability",
}


class MissingPlotDataError(InputError):
    """The result lacks the data that a figure requires."""


def format_method_label(method: str) -> str:
    return _METHOD_LABELS.get(method, method.capitalize())


def format_diversity_label(kind: str) -> str:
    """Return the axis label of Hill numbers of `kind`."""
    return f"Effective number of {ENTITY_NAMES[kind]}"


def format_order_title(q: float) -> str:
    return "Species richness" if q == 0 else format_order_name(q).capitalize()


def format_order_label(q: float) -> str:
    """Return the axis label of the Hill number of order `q`."""
    return format_order_title(q) + (f" (q = {q:g})" if q in (1, 2) else "")


def format_pool_label(q: float) -> str:
    """Return the axis label of the Hill number of the species that some sites draw from."""
    return f"{format_order_title(q)} of the species pool"


def format_quantity_label(quantity: str) -> str:
    """Return the mid-sentence name of a `quantity` of the contrasts or responses."""
    if quantity.startswith("hill_"):
        return f"{format_order_name(float(quantity.removeprefix('hill_')))} of the species pool"
    return _QUANTITY_LABELS[quantity]


def describe_intervals(level: float) -> str:
    return f"with {format_percent(level)} intervals"


def join_phrases(phrases: list[str], last_separator: str = " and ", separator: str = ", ") -> str:
    return last_separator.join(filter(None, [separator.join(phrases[:-1]), *phrases[-1:]]))


def resolve_choice[T](option: str, value: T | None, choices: Iterable[T]) -> T:
    """Return `value` if it is in `choices`, or the first choice if `value` is None."""
    unique = list(dict.fromkeys(choices))
    if not unique:
        raise MissingPlotDataError(f"This run has no {option} to draw in this kind of figure.")
    if value is not None and value not in unique:
        names = ", ".join(f"{c:g}" if isinstance(c, float) else str(c) for c in unique)
        raise InputError(f"{format_option(option)} is {value!r}; choose from {names}.")
    return unique[0] if value is None else value


def filter_rows(table: pd.DataFrame, column: str, value: object) -> pd.DataFrame:
    """Return the rows where `column` equals `value`, which defaults to the first row's value."""
    return table[table[column] == resolve_choice(column, value, table[column])]


def select_diversity_rows(table: pd.DataFrame, kind: str | None) -> pd.DataFrame:
    """Return the rows of `kind`, by default the first. They always have the column `diversity`."""
    if "diversity" not in table:
        table = table.assign(diversity="taxonomic")
    return filter_rows(table, "diversity", kind)


def resolve_species_names(species: str | Sequence[str], available: Iterable[str]) -> list[str]:
    """Return the names in `available` that match `species`, ignoring case if none is exact."""
    available = list(dict.fromkeys(available))
    by_name = {name.casefold(): name for name in available} | {name: name for name in available}
    names = []
    for name in map(str, species if isinstance(species, list | tuple) else [species]):
        if (match := by_name.get(name) or by_name.get(name.casefold())) is None:
            raise MissingPlotDataError(
                f"The species {quote_value(name)} was not observed."
                + format_suggestion(name, available)
            )
        names.append(match)
    return names


def select_species_rows(table: pd.DataFrame, species: str | Sequence[str]) -> pd.DataFrame:
    return table[table["species"].isin(resolve_species_names(species, table["species"].unique()))]


def select_valid_estimates(result: EstimatesData) -> pd.DataFrame:
    """Return the rows with a non-NaN estimate: the primary method first, `observed` last."""
    table = result.table("estimates").dropna(subset="estimate")
    ranks = {method: rank for rank, method in enumerate(result.methods)}
    ranks["observed"] = len(ranks)
    return table.sort_values("method", key=lambda column: column.map(ranks), kind="stable")


def select_main_orders(orders: Iterable[float]) -> list[float]:
    """Return at most three of `orders`, preferring 0, 1 and 2."""
    return sorted(sorted(set(orders), key=lambda q: (q not in (0, 1, 2), q))[:3])


def select_saved_tables(result: EstimatesData) -> list[str]:
    """Return `table_names` without the tables that exceed this module's size limits."""
    assemblage_count = len(result.dataset.assemblages)
    excluded = list(CURVE_TABLES) if assemblage_count > MAX_CURVE_ASSEMBLAGES else []
    if len(result.table("estimates")) * (assemblage_count - 1) / 2 > MAX_COMPARISON_ROWS:
        excluded.append("comparisons")
    predicted = [fit.tables.get("predicted-presence") for fit in result.fits]
    if sum(table.size for table in predicted if table is not None) > MAX_PREDICTED_CELLS:
        excluded += ["predicted-presence", "predicted-presence-sd"]
    return [name for name in result.table_names if name not in excluded]


def select_method_rows(
    result: EstimatesData, table_name: str, requirement: str, method: str | None = None
) -> pd.DataFrame:
    """Return the rows of `method` in a table. If it is empty, the error names `requirement`."""
    table = result.table(table_name) if table_name in result.table_names else pd.DataFrame()
    if table.empty:
        raise MissingPlotDataError(f"This figure needs {requirement}.")
    return filter_rows(table, "method", method).dropna(axis=1, how="all")


def get_curve_table(result: EstimatesData, name: str) -> pd.DataFrame:
    """Return one of `CURVE_TABLES`, or raise `MissingPlotDataError`."""
    if len(result.dataset.assemblages) > MAX_CURVE_ASSEMBLAGES:
        raise MissingPlotDataError(
            f"This figure takes up to {MAX_CURVE_ASSEMBLAGES} assemblages; select some with "
            "assemblage=."
        )
    table = result.get_cached_table(name)
    if table.empty:
        raise MissingPlotDataError("This run has no curve to draw.")
    return table


def get_sample_coverages(result: EstimatesData) -> dict[str, float]:
    """Return coverage by assemblage, preferring the curves' finite-area-corrected values."""
    has_curves = len(result.dataset.assemblages) <= MAX_CURVE_ASSEMBLAGES
    if has_curves and len(curves := result.table("curves")):
        samples = curves[curves["part"] == "observed"].dropna(subset="coverage")
        return dict(zip(samples["assemblage"], samples["coverage"], strict=True))
    return {
        method_result.assemblage: method_result.outcome.details["coverage"]
        for method_result in result.method_results
        if "coverage" in method_result.outcome.details
    }


def has_mixed_weights(result: EstimatesData) -> bool:
    """Return whether some methods weight species by abundance and others by incidence."""
    uses_abundance = result.datatype == "abundance"
    return any(("abundance" in fit.tables["species"]) != uses_abundance for fit in result.fits)


def assign_interval_columns(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Copy the columns `name`, `name`_lower and `name`_upper to estimate, lower and upper."""
    return table.assign(
        estimate=table.get(name, np.nan),
        lower=table.get(f"{name}_lower", np.nan),
        upper=table.get(f"{name}_upper", np.nan),
    )


def select_pair_differences(comparisons: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return the rows of `method`, with the difference in the interval columns, and `pair`."""
    rows = assign_interval_columns(comparisons[comparisons["method"] == method], "difference")
    return rows.assign(pair=rows["assemblage"] + " − " + rows["versus"])


def format_row_labels(result: EstimatesData, table: pd.DataFrame, column: str) -> pd.Series:
    """Return `column`, prefixed with each row's assemblage if `result` has several."""
    if len(result.dataset.assemblages) > 1:
        return table["assemblage"] + ": " + table[column]
    return table[column]
