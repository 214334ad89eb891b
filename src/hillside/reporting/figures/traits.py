"""The figure of the effects of species' traits."""

from matplotlib.axes import Axes

from hillside.reporting.figures.primitives import ForestPlot
from hillside.reporting.selection import (
    assign_interval_columns,
    describe_intervals,
    select_method_rows,
)
from hillside.results.estimates import EstimatesData


def draw_trait_effects(result: EstimatesData, ax: Axes, *, method: str | None = None) -> str:
    """Draw each trait's effect on each coefficient, in standard deviations where it is numeric."""
    table = select_method_rows(result, "traits", "a trait in a formula", method)
    is_numeric = table["per_sd"].notna()
    table = assign_interval_columns(table, "per_sd").where(is_numeric, table)
    parts = table["coefficient"].str.partition("_")
    labels = parts[0] + ": " + (parts[2] + " × ").where(parts[2] != "", "") + table["trait"]
    if len(result.dataset.assemblages) > 1:
        labels = table["assemblage"] + ", " + labels
    plot = ForestPlot(ax, labels, "Effect on the link scale", "terms", wrap_labels=True)
    plot.draw_signed_estimates(plot.sort_rows(table))
    units = ["per standard deviation of each numeric variable"] * bool(is_numeric.any())
    units += ["per unit and against the reference level in a term with a factor"] * (
        not is_numeric.all()
    )
    return (
        "The effect of each trait on species' intercepts, at the average site or visit, and on "
        f"their slopes, {describe_intervals(result.level)}. Effects are {', but '.join(units)}."
    )
