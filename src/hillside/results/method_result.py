"""The result of one method for one assemblage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from math import nan
from typing import Any, Literal

import pandas as pd

from hillside.array_types import FloatArray

type Scope = Literal["", "all orders", "richness", "single sites", "single species"]


@dataclass(frozen=True)
class Check:
    """One goodness-of-fit or sensitivity check. The field names are columns of checks.csv."""

    name: str
    passed: bool
    verdict: str
    p_value: float
    affects: Scope = ""
    """The estimates that a failure affects."""
    note: str = ""
    """The effect of a failure in brief, for the `note` column of the affected rows."""


def format_check_notes(checks: Iterable[Check], q: float) -> str:
    """Join the notes of the failed `checks` that affect the Hill number of order `q`."""
    scopes = ("all orders", "richness") if q == 0 else ("all orders",)
    return "; ".join(c.note for c in checks if not c.passed and c.affects in scopes)


@dataclass(frozen=True, eq=False)
class LabeledDraws:
    values: FloatArray
    """Chain × draw × each axis of `labels`."""
    labels: Mapping[str, list[str]]


@dataclass(frozen=True, eq=False)
class CommunityFit:
    """Posterior summaries of a fitted community model."""

    model: str
    """Description of the model and the sampler, for the methods paragraph."""
    parameters: Mapping[str, FloatArray]
    """Draws of each community parameter, with shape (chain, draw)."""
    diagnostics: pd.DataFrame
    """One row per monitored quantity: quantity, ess, rhat."""
    tables: Mapping[str, pd.DataFrame]
    """Summary tables by name, including community, species and sites. Each is saved as CSV."""
    species_draws: Mapping[str, FloatArray] = field(default_factory=dict)
    """Thinned draws for the observed species, with shape (chain, draw, species)."""
    labeled_draws: Mapping[tuple[str, str], LabeledDraws] = field(default_factory=dict)
    """Further thinned draws, by ArviZ group and variable."""
    checks: tuple[Check, ...] = ()
    profiles: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """By method: q, estimate, lower and upper on a fine grid of orders, from thinned draws."""
    structure: Mapping[str, float] = field(default_factory=dict)
    """Whichever of these the model estimates: `constant_detection_probability`, and the medians
    of `heterogeneity`, `dispersion` and `skew`."""

    @cached_property
    def all_tables(self) -> Mapping[str, pd.DataFrame]:
        checks = {"checks": pd.DataFrame(map(asdict, self.checks))} if self.checks else {}
        return {**self.tables, **checks, "diagnostics": self.diagnostics}


@dataclass(frozen=True)
class Diversity:
    """One Hill number. If it is not estimable, the values are NaN and `note` has the reason."""

    q: float
    estimate: float = nan
    se: float = nan
    lower: float = nan
    upper: float = nan
    note: str = ""


@dataclass(frozen=True, eq=False)
class MethodEstimate:
    """A method's Hill numbers, one per order, with its posterior if it has one."""

    values: tuple[Diversity, ...]
    notes: tuple[str, ...] = ()
    details: Mapping[str, float] = field(default_factory=dict)
    """Fitted parameters and auxiliary statistics, such as sample coverage."""
    draws: FloatArray | None = None
    """Posterior draws of `values`, with shape (chain, draw, value)."""
    fit: CommunityFit | None = None

    @property
    def is_from_amounts(self) -> bool:
        return "total_amount" in self.details

    def has_check_note(self, value: Diversity) -> bool:
        """Whether `value.note` only abbreviates verdicts that are among `notes`."""
        return self.fit is not None and value.note == format_check_notes(self.fit.checks, value.q)

    def get_named_draws(self) -> dict[str, FloatArray]:
        """Return draws of the Hill numbers and community parameters, each (chain, draw)."""
        if self.draws is None:
            return {}
        hill = {f"hill_{value.q:g}": self.draws[..., i] for i, value in enumerate(self.values)}
        return hill | dict(self.fit.parameters if self.fit else {})


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A `MethodEstimate` labelled with its assemblage and method."""

    assemblage: str
    method: str
    outcome: MethodEstimate
    converged: bool = True
    attribute_outcomes: Mapping[str, MethodEstimate] = field(default_factory=dict)
    """Phylogenetic and functional estimates, by kind. `outcome` is the taxonomic one."""

    def to_dict(self) -> dict[str, Any]:
        """Return this result's entry in the `details` list of run.json."""
        estimate, fit = self.outcome, self.outcome.fit
        entry: dict[str, Any] = {"assemblage": self.assemblage, "method": self.method}
        entry["notes"] = estimate.notes
        for kind, outcome in self.attribute_outcomes.items():
            entry[kind] = {"notes": outcome.notes, **outcome.details}
        if fit is None:
            return entry | dict(estimate.details)
        model = {"model": fit.model, "community": fit.tables["community"], "checks": fit.checks}
        model |= {"structure": fit.structure, "diagnostics": fit.diagnostics}
        return entry | dict(estimate.details) | model


def select_diversity(results: Sequence[MethodResult], kind: str) -> Sequence[MethodResult]:
    """Return the `results` that have diversity of `kind`, with that estimate as their `outcome`."""
    if kind == "taxonomic":
        return results
    return [
        replace(result, outcome=result.attribute_outcomes[kind])
        for result in results
        if kind in result.attribute_outcomes
    ]


def build_table_by_diversity(
    build_table: Callable[[Sequence[MethodResult]], pd.DataFrame],
    results: Sequence[MethodResult],
    kinds: Sequence[str],
) -> pd.DataFrame:
    """Stack a table for each of `kinds`, with the column `diversity`. No kinds means taxonomic."""
    if not kinds:
        return build_table(results)
    tables = [build_table(select_diversity(results, kind)).assign(diversity=kind) for kind in kinds]
    return pd.concat(tables, ignore_index=True)
