"""The report's tables with a column for each kind of diversity."""

from collections.abc import Iterator

import pandas as pd

from hillside.reporting.attribute_summary import build_side_by_side_table, list_attribute_kinds
from hillside.reporting.html.tables import (
    Cell,
    HtmlTable,
    pivot_estimates,
)
from hillside.reporting.selection import (
    ENTITY_NAMES,
    MAX_DETAILED_ASSEMBLAGES,
    describe_intervals,
    format_method_label,
    select_main_orders,
    select_pair_differences,
)
from hillside.results.estimates import EstimatesData

_QUANTITY_LABELS = {"site_richness": "Average site", "richness": "All sites"}


def build_diversity_tables(result: EstimatesData) -> Iterator[HtmlTable]:
    """Yield the estimates, the contrasts and the differences between assemblages."""
    kinds, assemblage_count = list_attribute_kinds(result), len(result.dataset.assemblages)
    if not kinds:
        return
    views = {kind: result.select_diversity(kind) for kind in ("taxonomic", *kinds)}
    keys, intervals = ["assemblage"] * (assemblage_count > 1), describe_intervals(result.level)

    def stack_tables(name: str) -> pd.DataFrame:
        return pd.concat([v.table(name).assign(diversity=kind) for kind, v in views.items()])

    table = build_side_by_side_table(result)
    table = table[table["q"].isin(select_main_orders(table["q"]))]
    methods = sorted(table["method"].unique(), key=lambda name: name == "observed")
    table = table[
        table["method"].isin(methods[: 1 if assemblage_count > MAX_DETAILED_ASSEMBLAGES else None])
    ]
    labeled = table.assign(method=table["method"].map(format_method_label))
    yield _pivot_kinds(
        f"Effective numbers, {intervals}", labeled, [*keys, "method", "q"], "estimates"
    )
    if all("contrasts" in view.table_names for view in views.values()):
        contrasts = stack_tables("contrasts")
        contrasts = contrasts[contrasts["method"] == contrasts["method"].iloc[0]]
        quantities = contrasts["quantity"].replace(_QUANTITY_LABELS)
        contrasts = contrasts.assign(quantity=quantities.str.replace("hill_", "Pool, q = "))
        yield _pivot_kinds(
            f"Contrasts, {intervals}", contrasts, [*keys, "contrast", "quantity"], "contrasts"
        )
    if methods and 1 < assemblage_count <= MAX_DETAILED_ASSEMBLAGES:
        pairs = select_pair_differences(stack_tables("comparisons"), methods[0])
        pairs = pairs[pairs["q"].isin(table["q"])]
        caption = f"Differences ({format_method_label(methods[0])}), {intervals}"
        yield _pivot_kinds(caption, pairs, ["pair", "q"], "comparisons")


def _pivot_kinds(caption: str, table: pd.DataFrame, keys: list[str], name: str) -> HtmlTable:
    kinds = table["diversity"].unique()
    headers = {kind: Cell(kind.capitalize(), ENTITY_NAMES[kind]) for kind in kinds}
    return pivot_estimates(caption, table, keys, "diversity", headers, name, blank="–")
