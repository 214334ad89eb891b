"""The data that `estimate` returns."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
lazy import arviz_base

from hillside.arguments import validate_choice
from hillside.data.survey import Dataset, Datatype, InputFile, Survey
from hillside.errors import ConvergenceError, InputError, ParameterError
from hillside.messages import format_list, format_option
from hillside.results.method_result import (
    CommunityFit,
    Diversity,
    LabeledDraws,
    MethodResult,
    build_table_by_diversity,
    select_diversity,
)
from hillside.version import __version__

CURVE_TABLES = ("profile", "curves")
TABLE_NAMES = (
    *("estimates", "species", "sites", "draws", "indices", *CURVE_TABLES, "comparisons"),
    *("community", "checks", "diagnostics", "sensitivity", "presence", "effects", "gradient"),
    *("levels", "contrasts", "adjusted-means", "species-contrasts", "responses", "optima"),
    *("gradient-sites", "predictions", "predicted-presence", "predicted-presence-sd", "traits"),
)
"""The union of `table_names` over all possible runs."""
DIVERSITY_TABLES = ("sites", "levels", "contrasts", "adjusted-means")
"""The tables of a fit that have rows for each kind of diversity."""
_TABLE_REQUIREMENTS = {
    "contrasts": "a covariate in the occupancy or abundance formula",
    "adjusted-means": "a covariate in the occupancy or abundance formula",
    "species-contrasts": "a covariate in a formula, and at most 500,000 rows",
    "responses": "a numeric covariate in a formula",
    "optima": "a curved response in a formula, such as poly(elev, 2)",
    "traits": "a trait in a formula",
}


@dataclass(frozen=True, eq=False, repr=False)
class EstimatesData:
    dataset: Dataset
    method_results: tuple[MethodResult, ...]
    """One per assemblage and method."""
    methods: Mapping[str, str]
    """Descriptions by method name, with the primary method first."""
    level: float
    options: Mapping[str, Any]
    table_builders: Mapping[str, Callable[[], pd.DataFrame]]
    """Builders of lazily computed tables, by table name."""
    plot_table_builders: Mapping[str, Callable[[str], pd.DataFrame]] = field(default_factory=dict)
    """Builders of the tables that figures use. Each takes an assemblage name."""
    version: str = __version__
    """The release that computed the estimates."""

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        return self.dataset.files

    @property
    def assemblage_names(self) -> list[str]:
        return [survey.name for survey in self.dataset.assemblages]

    @property
    def datatype(self) -> Datatype:
        """The datatype used by the estimators from frequency counts."""
        return (
            self.options["datatype"] or self.dataset.assemblages[0].compute_frequencies().datatype
        )

    @property
    def has_amounts(self) -> bool:
        return any(result.outcome.is_from_amounts for result in self.method_results)

    @property
    def fits(self) -> dict[CommunityFit, MethodResult]:
        """Each distinct fit, with the last method result that uses it."""
        return {r.outcome.fit: r for r in self.method_results if r.outcome.fit is not None}

    @cached_property
    def table_names(self) -> tuple[str, ...]:
        fitted = [name for fit in self.fits for name in fit.all_tables]
        draws = ["draws"] if any(r.outcome.draws is not None for r in self.method_results) else []
        curves = [name for name in CURVE_TABLES if name in self.plot_table_builders]
        names = ["estimates", "species", "sites", *draws, *fitted, *self.table_builders, *curves]
        return tuple(dict.fromkeys(names))

    @property
    def species(self) -> pd.DataFrame:
        return self.table("species")

    @property
    def sites(self) -> pd.DataFrame:
        return self.table("sites")

    @property
    def draws(self) -> pd.DataFrame:
        results, kinds = self.method_results, self.diversity_kinds
        return build_table_by_diversity(self._build_draw_table, results, kinds)

    def _build_draw_table(self, results: Sequence[MethodResult]) -> pd.DataFrame:
        tables = []
        for result in results:
            if quantities := result.outcome.get_named_draws():
                chain, draw = np.indices(next(iter(quantities.values())).shape)
                columns: dict[str, Any] = {"chain": chain, "draw": draw, **quantities}
                table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
                tables.append(_prepend_labels(table, result))
        if tables:
            return pd.concat(tables, ignore_index=True)
        hill_columns = [f"hill_{q:g}" for q in self.options["q"]]
        return pd.DataFrame(columns=["assemblage", "method", "chain", "draw", *hill_columns])

    @property
    def diversity_kinds(self) -> tuple[str, ...]:
        """The kinds of diversity that the caller named, if any."""
        return tuple(self.options.get("diversity") or ())

    def to_frame(self) -> pd.DataFrame:
        results, kinds = self.method_results, self.diversity_kinds
        return build_table_by_diversity(_build_estimate_table, results, kinds)

    def finding(self, method: str | None = None, assemblage: str | None = None) -> MethodResult:
        """Return the result of `method` for `assemblage`. Each defaults to the first."""
        name = None if assemblage is None else str(assemblage)
        for result in self.method_results:
            if method in (None, result.method) and name in (None, result.assemblage):
                return result
        raise InputError(f"There is no result for method={method!r} and assemblage={assemblage!r}.")

    def table(self, name: str) -> pd.DataFrame:
        """Return one of `table_names`, for all assemblages."""
        if name not in self.table_names:
            raise InputError(self._describe_missing_table(name))
        table = self.get_cached_table(name)
        if name == "comparisons" and self.diversity_kinds:
            # The report needs the taxonomic rows, even if the caller did not name that kind.
            return table[table["diversity"].isin(self.diversity_kinds)].reset_index(drop=True)
        return table

    def _describe_missing_table(self, name: str) -> str:
        if name == "comparisons" and "contrasts" in self.table_names:
            return (
                f"The table 'comparisons' is for assemblages that {format_option('by')} fits "
                "separately. This run has one model: its differences are in the table 'contrasts'."
            )
        message = f"This run has no table {name!r}, only {', '.join(self.table_names)}."
        if name in _TABLE_REQUIREMENTS:
            message += f" That table needs {_TABLE_REQUIREMENTS[name]}."
        return message

    def get_cached_table(self, name: str) -> pd.DataFrame:
        """Return a table in `table_names` or `plot_table_builders`, building it on first use."""
        if name not in self._table_cache:
            self._table_cache[name] = self._build_table(name)
        return self._table_cache[name].copy(deep=False)

    @cached_property
    def _table_cache(self) -> dict[str, pd.DataFrame]:
        return {}

    def _build_table(self, name: str) -> pd.DataFrame:
        if name in self.plot_table_builders:
            build = self.plot_table_builders[name]
            return pd.concat(list(map(build, self.assemblage_names)), ignore_index=True)
        builders = {"estimates": self.to_frame, "draws": lambda: self.draws, **self.table_builders}
        if name in builders:
            return builders[name]()
        if name in DIVERSITY_TABLES and self.diversity_kinds:
            views = {kind: self.select_diversity(kind) for kind in self.diversity_kinds}
            tables = [v.table(name).assign(diversity=kind) for kind, v in views.items() if v.fits]
            table = pd.concat(tables or [self.select_diversity().table(name)], ignore_index=True)
            return table[sorted(table.columns, key=lambda column: column == "diversity")]
        tables = [
            _prepend_labels(fit.all_tables[name], result)
            for fit, result in self.fits.items()
            if name in fit.all_tables
        ] or [_build_observed_table(survey, name) for survey in self.dataset.assemblages]
        return pd.concat(tables, ignore_index=True)

    def to_arviz(self, method: str | None = None, assemblage: str | None = None) -> Any:
        """Return one posterior as an ArviZ DataTree, with thinned draws in further groups."""
        result = self.finding(method, assemblage)
        fit = result.outcome.fit
        if fit is None:
            raise InputError(f"{result.method} has no posterior for {result.assemblage}.")
        tree = arviz_base.from_dict({"posterior": _escape_names(result.outcome.get_named_draws())})
        taxa = {"taxon": list(fit.tables["species"]["species"])}
        groups: dict[str, dict[str, LabeledDraws]] = defaultdict(dict)
        groups["species"] = {name: LabeledDraws(v, taxa) for name, v in fit.species_draws.items()}
        for (group, name), draws in fit.labeled_draws.items():
            groups[group][name] = draws
        for group, variables in groups.items():
            tree[group] = arviz_base.dict_to_dataset(
                {name: draws.values for name, draws in variables.items()},
                coords={
                    axis: v for draws in variables.values() for axis, v in draws.labels.items()
                },
                dims={name: list(draws.labels) for name, draws in variables.items()},
            )
        return tree

    def raise_for_convergence(self) -> None:
        """Raise `ConvergenceError` for the first method result that did not converge."""
        for result in self.method_results:
            if not result.converged:
                prefix = f"{result.assemblage}: " if len(self.dataset.assemblages) > 1 else ""
                raise ConvergenceError(prefix + result.outcome.values[0].note)

    def select_assemblages(self, assemblage: str | Sequence[str]) -> Self:
        """Return a copy restricted to the named assemblages."""
        surveys = {survey.name: survey for survey in self.dataset.assemblages}
        requested = assemblage if isinstance(assemblage, list | tuple) else [assemblage]
        names = dict.fromkeys(map(str, requested))
        if not names or not names.keys() <= surveys.keys():
            choices = format_list(surveys, max_items=20)
            raise ParameterError("assemblage", assemblage, f"one of {choices}")
        return replace(
            self,
            dataset=replace(self.dataset, assemblages=tuple(surveys[name] for name in names)),
            method_results=tuple(r for r in self.method_results if r.assemblage in names),
            table_builders={
                name: partial(self._filter_table, name, list(names)) for name in self.table_builders
            },
        )

    def select_diversity(self, kind: str = "taxonomic") -> Self:
        """Return a copy with one kind of diversity, whose tables have no column `diversity`."""
        validate_choice("diversity", kind, dict.fromkeys(("taxonomic", *self.diversity_kinds)))
        if not self.diversity_kinds:
            return self
        is_taxonomic = kind == "taxonomic"
        builders = dict(self.table_builders) if is_taxonomic else {}
        if "comparisons" in self.table_builders:
            builders["comparisons"] = partial(self._select_comparisons, kind)
        return replace(
            self,
            method_results=tuple(select_diversity(self.method_results, kind)),
            options={**self.options, "diversity": ()},
            table_builders=builders,
            plot_table_builders=self.plot_table_builders if is_taxonomic else {},
        )

    def _select_comparisons(self, kind: str) -> pd.DataFrame:
        table = self.get_cached_table("comparisons")
        return table[table["diversity"] == kind].drop(columns="diversity").reset_index(drop=True)

    def _filter_table(self, name: str, assemblages: list[str]) -> pd.DataFrame:
        table = self.get_cached_table(name)
        is_selected = table.filter(["assemblage", "versus"]).isin(assemblages).all(axis=1)
        return table[is_selected].reset_index(drop=True)


def _build_estimate_table(results: Sequence[MethodResult]) -> pd.DataFrame:
    rows = [
        (result.assemblage, result.method, *astuple(value))
        for result in results
        for value in result.outcome.values
    ]
    value_columns = [column.name for column in fields(Diversity)]
    return pd.DataFrame(rows, columns=["assemblage", "method", *value_columns])


def _escape_names(draws: Mapping[str, Any]) -> dict[str, Any]:
    """Replace "/", the path separator of a DataTree, with the division slash U+2215."""
    return {name.replace("/", "\N{DIVISION SLASH}"): values for name, values in draws.items()}


def _prepend_labels(table: pd.DataFrame, result: MethodResult) -> pd.DataFrame:
    labels = {"assemblage": result.assemblage, "method": result.method}
    return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)


def _build_observed_table(survey: Survey, name: str) -> pd.DataFrame:
    """Build the "species" or "sites" table from observed counts, for a run without a model."""
    columns: dict[str, object]
    if name == "species":
        frequencies = survey.compute_frequencies()
        count_column = "sites_found" if frequencies.datatype == "incidence" else "individuals"
        columns = {"species": survey.species, count_column: frequencies.counts}
    elif (records := survey.records) is None:
        columns = {"site": [], "visits": [], "seen": []}
    else:
        columns = {
            "site": records.sites,
            "visits": records.visits_per_site,
            "seen": records.species_per_site,
        }
    return pd.DataFrame({"assemblage": survey.name, "method": "observed", **columns})
