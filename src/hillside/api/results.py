"""The public result classes, which add `repr`, `plot` and `save` to the result data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pandas as pd
lazy from matplotlib.axes import Axes

from hillside.data.survey import InputFile
from hillside.errors import ConvergenceError
from hillside.reporting.estimate_summary import EstimatesSummary
from hillside.reporting.selection import (
    MAX_CURVE_ASSEMBLAGES,
    select_main_orders,
    select_saved_tables,
)
from hillside.reporting.serialization import format_csv
from hillside.reporting.simulation_summaries import (
    PlanSummary,
    ResamplingSummary,
    SimulationSummary,
    StudySummary,
)
from hillside.reporting.survey_summaries import CurveSummary, InspectionSummary, TurnoverSummary
from hillside.reporting.text import Summary, format_result, format_result_html
from hillside.results.stored import OmittedTable, StoredTable
from hillside.version import __version__
lazy from hillside.reporting.archive import build_archive
lazy from hillside.reporting.figures import registry
lazy from hillside.reporting.figures.curves import CurveSet
lazy from hillside.reporting.figures.simulations import plot_plan, plot_study, render_plan_figures
lazy from hillside.reporting.html.render import render_report_files
lazy from hillside.reporting.html.summary_page import render_summary_files
lazy from hillside.reporting.output_directory import save_outputs, validate_directory

type Drawings = Mapping[str, Callable[[Axes], str]]
"""By file stem: a function that draws a figure and returns its caption."""
type Files = dict[str, str | bytes]

MANIFEST_FORMAT = 1
MAX_SAVED_SITE_PAIRS = 500_000
_SPECIES_TABLES = ("species", "effects", "species-contrasts", "responses", "optima")


class Result(Summary):
    """The base class of all public results. Each subclass is a data class."""

    saved_name: ClassVar[str]
    """The stem of the manifest and the archive. It is part of the saved format."""
    title: ClassVar[str] = "Results"
    required_files: ClassVar[tuple[str, ...]] = ("report.html",)
    """Files that every run writes, other than the manifest and the archive."""
    options: Mapping[str, Any] = frozendict()
    """The arguments that the manifest records."""

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        """The files that the manifest records, and that `save` never replaces."""
        return ()

    @classmethod
    def from_data(cls, data: Any, **changes: Any) -> Self:
        """Wrap an instance of the `hillside.results` data class that `cls` inherits from."""
        return cls(**{f.name: getattr(data, f.name) for f in fields(data)} | changes)

    def __repr__(self) -> str:
        return format_result(self)

    def _repr_html_(self) -> str:
        return format_result_html(self)

    def save(self, folder: str | PathLike[str]) -> list[Path]:
        """Write the tables, figures and report to `folder`, for `hillside.load`; all or nothing.

        Raise `InputError` if that would replace one of the user's files, or a successful result
        with a failed one.
        """
        contents = self.render_files()
        contents[self.get_archive_name()] = build_archive(self._prepare_for_archive())
        metadata = {"format": MANIFEST_FORMAT, "version": __version__, **self._build_metadata()}
        return save_outputs(
            Path(folder).expanduser(),
            f"{self.saved_name}.json",
            metadata,
            contents,
            self.inputs,
            self.describe_failure(),
        )

    @classmethod
    def validate_output_directory(cls, directory: str | PathLike[str] | None) -> None:
        """Raise `InputError` if `save(directory)` would fail on the files that every run has."""
        if directory is not None:
            names = [*cls.required_files, cls.get_archive_name()]
            validate_directory(Path(directory).expanduser(), f"{cls.saved_name}.json", names)

    @classmethod
    def get_archive_name(cls) -> str:
        return f"{cls.saved_name}.result.zip"

    def render_files(self) -> Files:
        """Render the tables, figures and report, keyed by relative path."""
        tables = self.build_saved_tables()
        return render_summary_files(self, self.title, tables, self.list_figures())

    def build_saved_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the tables to write as CSV, by file stem."""
        return {self.saved_name: self.to_frame()}

    def list_figures(self) -> Drawings:
        """Return the report's figures. One that raises `MissingPlotDataError` is left out."""
        return {}

    def raise_for_convergence(self) -> None:
        """Raise `ConvergenceError` if a sampler did not converge."""

    def describe_failure(self) -> str:
        """Return why this result must not replace a successful one, or "" if it can."""
        try:
            self.raise_for_convergence()
        except ConvergenceError as error:
            return str(error)
        return ""

    def _prepare_for_archive(self) -> Self:
        """Return a copy without the table builders that are too costly to call."""
        return self

    def _build_metadata(self) -> dict[str, Any]:
        return {"options": self.options, "inputs": self.inputs} | self.to_dict()


def list_result_classes(base: type[Result] = Result) -> dict[str, type[Result]]:
    """Return the subclasses of `base`, at any depth, by `saved_name`."""
    classes: dict[str, type[Result]] = {}
    for subclass in base.__subclasses__():
        classes |= {**list_result_classes(subclass), subclass.saved_name: subclass}
    return classes


def _format_tables(tables: Mapping[str, pd.DataFrame]) -> Files:
    return {f"{name}.csv": format_csv(table) for name, table in tables.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Table(Result):
    """A single table with its accompanying text."""

    saved_name = "table"

    frame: pd.DataFrame
    preamble: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    headline: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return self.frame.copy()

    def format_preamble(self) -> tuple[str, ...]:
        return self.preamble

    def format_headline(self) -> tuple[str, ...]:
        return self.headline

    def format_notes(self) -> tuple[str, ...]:
        return self.notes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Table):
    """The result of `compare`."""

    options: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[InputFile, ...] = ()

    saved_name, title = "compare", "Occupancy models, ranked by predictive density"
    required_files = ("compare.csv", "report.html")


class Estimates(EstimatesSummary, Result):
    """The result of `estimate`."""

    saved_name = "run"
    required_files = ("estimates.csv", "draws.csv", "species.csv", "sites.csv", "report.html")

    def select_table(self, name: str) -> Table:
        """Return `table(name)` as a result, with this result's preamble and notes.

        A table with a row for each species keeps only the `focal_species`, if there are any.
        """
        table = self.table(name)
        if name in _SPECIES_TABLES and self.options["focal_species"]:
            table = table[table["species"].isin(self.options["focal_species"])]
        return Table(table, self.format_preamble(), self.format_notes())

    def plot(
        self,
        kind: str = "profile",
        ax: Axes | None = None,
        *,
        assemblage: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Axes:
        """Draw one of the report's figures on `ax`, or on new axes, and return the axes.

        `kind` is profile, estimates, diversity, assemblages, differences, posterior, rarefaction,
        coverage, standardised, completeness, species, occupancy, ranks, effects, traits, gradient,
        levels, contrasts, adjusted-means, species-contrasts, responses, optima, sites, map or
        predictions. `assemblage` selects assemblages. Some kinds take `q`, `method`, `coefficient`,
        `covariate`, `term`, `contrast`, `quantity` or `species`.
        """
        result = self if assemblage is None else self.select_assemblages(assemblage)
        result = result if kind == "diversity" else result.select_diversity()
        return registry.plot_figure(registry.ESTIMATE_FIGURES, result, kind, ax, options)

    def render_files(self) -> Files:
        return render_report_files(self, f"{self.saved_name}.json")

    def describe_failure(self) -> str:
        method = next(iter(self.methods))
        values = [v for r in self.method_results if r.method == method for v in r.outcome.values]
        is_empty = all(pd.isna(value.estimate) for value in values)
        return super().describe_failure() or (f"{method}: {values[0].note}" if is_empty else "")

    def _prepare_for_archive(self) -> Self:
        """Store the lazy tables within the size limits. `load` can rebuild the others."""
        omitted = set(self.table_names) - set(select_saved_tables(self))

        def store_tables(names: Mapping[str, object]) -> dict[str, StoredTable]:
            return {n: StoredTable(self.get_cached_table(n)) for n in names if n not in omitted}

        return replace(
            self,
            table_builders=store_tables(self.table_builders),
            plot_table_builders=store_tables(self.plot_table_builders),
        )


def _list_diversity_prefixes(table: pd.DataFrame) -> dict[str, str | None]:
    """Map a prefix for figure names to each kind of diversity in `table`."""
    if "diversity" not in table:
        return {"": None}
    return {f"{kind}-": kind for kind in table["diversity"].unique()}


class Curve(CurveSummary, Result):
    """The result of `curve`."""

    saved_name, title = "curve", "Rarefaction and extrapolation"
    required_files = ("curve.csv", "report.html")

    def plot(self, kind: str = "rarefaction", ax: Axes | None = None, **options: Any) -> Axes:
        """Draw rarefaction, standardised (against coverage) or coverage, and return the axes.

        The first two take `q`, `method` and `diversity`.
        """
        return registry.plot_figure(registry.CURVE_FIGURES, self._get_curves(), kind, ax, options)

    def build_saved_tables(self) -> Mapping[str, pd.DataFrame]:
        tables = {"curve": self.points, "samples": self.samples}
        if len(self.samples) > 1:
            tables["comparison"] = self.comparison
        if 1 < len(self.samples) <= MAX_CURVE_ASSEMBLAGES:
            tables["differences"] = self.differences()
        return tables

    def list_figures(self) -> Drawings:
        if len(self.samples) > MAX_CURVE_ASSEMBLAGES:
            return {}
        figures, curves = registry.CURVE_FIGURES, self._get_curves()
        orders = select_main_orders(self.points["q"]) if len(self.samples) > 1 else []
        options: dict[str, dict[str, float]] = {f"-q{q:g}": {"q": q} for q in orders} or {"": {}}
        return {
            prefix + kind + suffix: partial(figures[kind], curves, diversity=diversity, **keywords)
            for prefix, diversity in _list_diversity_prefixes(self.points).items()
            for suffix, keywords in options.items()
            for kind in ("rarefaction", "standardised")
        } | {"coverage": partial(figures["coverage"], curves)}

    def describe_failure(self) -> str:
        for _, rows in self.points.groupby("method"):
            if rows["estimate"].isna().all():
                return str(rows["note"].iloc[0])
        return ""

    def _get_curves(self) -> CurveSet:
        return CurveSet(self.points, self.datatype, self.level)


class Inspection(InspectionSummary, Result):
    """The result of `inspect`."""

    saved_name, title = "inspect", "Inspection of the data"


class Turnover(TurnoverSummary, Result):
    """The result of `turnover`."""

    saved_name, title = "turnover", "Alpha, beta and gamma diversity"
    required_files = ("partition.csv", "report.html")

    def select_table(self, name: str) -> Table:
        """Return `table(name)` as a result, with this result's preamble and its model's notes."""
        return Table(self.table(name), self.format_preamble(), (*self.dataset.notes, *self.notes))

    def plot(self, kind: str = "partition", ax: Axes | None = None, **options: Any) -> Axes:
        """Draw partition (alpha and gamma), beta, similarity or sites, and return the axes.

        The first two take `q`; the others take `index` (a column such as jaccard or horn) and
        `method`. All take `diversity`.
        """
        return registry.plot_figure(registry.TURNOVER_FIGURES, self, kind, ax, options)

    def build_saved_tables(self) -> Mapping[str, pd.DataFrame]:
        tables = {"partition": self.partition, "assemblages": self.assemblages}
        tables["assemblage-partition"] = self.assemblage_partition
        tables |= {"sites": self.sites} if self._has_saved_sites else {}
        return {name: table for name, table in tables.items() if len(table)}

    def list_figures(self) -> Drawings:
        has_similarity = len(self.assemblages) or self._has_saved_sites
        kinds = ["partition", "beta", *(["similarity"] if has_similarity else [])]
        return {
            prefix + kind: partial(registry.TURNOVER_FIGURES[kind], self, diversity=diversity)
            for prefix, diversity in _list_diversity_prefixes(self.partition).items()
            for kind in kinds
        }

    @property
    def _has_saved_sites(self) -> bool:
        site_counts = [len(s.records.sites) for s in self.dataset.assemblages if s.records]
        return sum(count * (count - 1) // 2 for count in site_counts) <= MAX_SAVED_SITE_PAIRS

    def _prepare_for_archive(self) -> Self:
        message = (
            f"The similarities of more than {MAX_SAVED_SITE_PAIRS:,} pairs of sites are not saved. "
            "Run turnover again for that table."
        )
        builder = StoredTable(self.sites) if self._has_saved_sites else OmittedTable(message)
        return replace(self, site_pairs=builder)


class Resampling(ResamplingSummary, Result):
    """The result of `resample`."""

    saved_name, title = "resample", "Each method's error on samples of the census"
    required_files = ("resample.csv", "report.html")

    def plot(self, kind: str = "estimates", ax: Axes | None = None, **options: Any) -> Axes:
        """Draw estimates, rmse or coverage for one `quadrat_size`, and return the axes."""
        return registry.plot_figure(registry.RESAMPLING_FIGURES, self, kind, ax, options)

    def list_figures(self) -> Drawings:
        return {kind: partial(draw, self) for kind, draw in registry.RESAMPLING_FIGURES.items()}


class Simulation(SimulationSummary, Result):
    """The result of `simulate`."""

    saved_name = "simulation"
    required_files = ("detections.csv", "surveys.csv", "truth.csv", "true_species.csv")

    def render_files(self) -> Files:
        tables = {"detections": self.to_frame(), "surveys": self.surveys, "truth": self.truth}
        return _format_tables(tables | {"true_species": self.species})

    def _build_metadata(self) -> dict[str, Any]:
        return self.describe_simulation()


class Study(StudySummary, Result):
    """The result of `study`."""

    saved_name, required_files = "study", ("study.csv", "replicates.csv")

    def plot(
        self, ax: Axes | None = None, *, score: str = "relative_bias", q: float | None = None
    ) -> Axes:
        """Draw `score`, such as "rmse" or "coverage", at order `q` (default: the lowest)."""
        return plot_study(self, ax, score, self.options["q"][0] if q is None else q)

    def render_files(self) -> Files:
        tables = {"study": self.to_frame(), "replicates": self.build_replicate_table()}
        return _format_tables(tables)


class Plan(PlanSummary, Result):
    """The result of `plan`."""

    saved_name, required_files = "plan", ("plan.csv",)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        show: Literal["margin", "found"] = "margin",
        q: float | None = None,
    ) -> Axes:
        """Draw the margin at order `q` (default: the lowest), or the proportion detected."""
        return plot_plan(self, ax, show, self.options["q"][0] if q is None else q)

    def render_files(self) -> Files:
        return {**_format_tables({"plan": self.to_frame()}), **render_plan_figures(self)}
