"""Validated, labelled, sparse survey data: the output of readers and the input of methods.

Species, sites and visits are sorted by label, so nothing downstream depends on
the order of a file's rows or columns.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, FloatArray, IntArray, LabelArray
from hillside.data.species_metadata import SpeciesMetadata
from hillside.errors import InputError, NotEstimableError
from hillside.messages import format_count, format_option

type Datatype = Literal["incidence", "abundance"]
type Measure = Literal["presence", "individuals", "reads", "visits_detected", "amount"]

UNGROUPED = "all"


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Per species: units with a detection (incidence), or individuals (abundance)."""

    datatype: Datatype
    counts: IntArray
    size: int
    """Units sampled, empty ones included; for abundances, all individuals."""


@dataclass(frozen=True, eq=False)
class SparseCounts:
    """The positive cells of a species × column table, sorted by species and then column."""

    species: IntArray
    column: IntArray
    value: IntArray

    @classmethod
    def from_unsorted(cls, species: IntArray, column: IntArray, value: IntArray) -> SparseCounts:
        order = np.lexsort((column, species))
        return cls(species[order], column[order], value[order])

    def __len__(self) -> int:
        return len(self.value)

    def to_dense(self, species_count: int, column_count: int) -> IntArray:
        table = np.zeros((species_count, column_count), dtype=self.value.dtype)
        table[self.species, self.column] = self.value
        return table

    def find_empty_columns(self, column_count: int) -> IntArray:
        return np.flatnonzero(np.bincount(self.column, minlength=column_count) == 0)

    def select_species(self, is_retained: BoolArray) -> SparseCounts:
        """Retain the species in the mask `is_retained`, and renumber them."""
        cells, new_index = is_retained[self.species], np.cumsum(is_retained) - 1
        return SparseCounts(new_index[self.species[cells]], self.column[cells], self.value[cells])

    def merge_columns(self, new_column: IntArray) -> SparseCounts:
        """Sum the columns that the non-decreasing `new_column` maps to one index."""
        column = new_column[self.column]
        is_run_start = (np.diff(self.species, prepend=-1) != 0) | (np.diff(column, prepend=-1) != 0)
        starts = np.flatnonzero(is_run_start)
        return SparseCounts(
            self.species[starts], column[starts], np.add.reduceat(self.value, starts)
        )


@dataclass(frozen=True, eq=False)
class SeasonAxis:
    """The site and the season of each entry of `Records.sites`, sorted by site and then season.

    A site has an entry only for the seasons in which it was surveyed. Every season has an entry.
    """

    sites: LabelArray
    """The distinct sites."""
    labels: LabelArray
    """The seasons, in order of time."""
    times: FloatArray
    """Each season's time, strictly increasing and possibly uneven: the axis of slopes."""
    site_index: IntArray
    season_index: IntArray
    time_unit: Literal["year", "season"] = "year"

    @cached_property
    def is_surveyed(self) -> BoolArray:
        """Site × season."""
        mask = np.zeros((len(self.sites), len(self.labels)), dtype=bool)
        mask[self.site_index, self.season_index] = True
        return mask


@dataclass(frozen=True, eq=False)
class Records:
    """All visits, including empty ones, and their counts. Visits are sorted by site."""

    sites: LabelArray
    visit_site: IntArray
    visit_labels: LabelArray
    repeats: IntArray
    """The number of visits in each entry: 1, unless only totals over visits are known."""
    measure: Measure
    counts: SparseCounts
    """Species × visit, in units of `measure`. Amounts are floats."""
    missing: SparseCounts
    """Species × visit: the repeats on which that species alone was not surveyed."""
    covariates: pd.DataFrame
    """One row per visit. Numeric columns are floats, the others text; a missing value is NaN."""
    effort: FloatArray | None = None
    """Each visit's effort as a fraction of a full visit's, where the layout measures it."""
    unusable_columns: Mapping[str, str] = field(default_factory=dict)
    """Columns excluded from `covariates`, with the error message for a formula that uses one."""
    undetected_missing: Mapping[str, IntArray] = field(default_factory=dict)
    """By the name of a species with no detection here: the visits with a missing observation."""
    seasons: SeasonAxis | None = None
    """If not None, each entry of `sites` is one site in one season."""

    @classmethod
    def from_single_site(cls, site: str, values: IntArray, measure: Measure) -> Records:
        """Build one visit to `site`, with a positive value for each species."""
        zero = np.zeros(1, dtype=np.int64)
        return cls(
            sites=np.array([site], dtype=object),
            visit_site=zero,
            visit_labels=np.array(["1"], dtype=object),
            repeats=zero + 1,
            measure=measure,
            counts=SparseCounts(np.arange(len(values)), zero.repeat(len(values)), values),
            missing=SparseCounts(zero[:0], zero[:0], zero[:0]),
            covariates=pd.DataFrame(index=[0]),
        )

    def label_sites(self, indices: IntArray) -> dict[str, LabelArray]:
        """Return the column `site` for these entries of `sites` and, with seasons, `season`."""
        if (axis := self.seasons) is None:
            return {"site": self.sites[indices]}
        site, season = axis.site_index[indices], axis.season_index[indices]
        return {"site": axis.sites[site], "season": axis.labels[season]}

    @cached_property
    def visits_per_site(self) -> IntArray:
        return np.bincount(self.visit_site, self.repeats, len(self.sites)).astype(np.int64)

    @cached_property
    def detections(self) -> SparseCounts:
        """Species × visit: the repeats on which the species was detected."""
        if self.measure == "visits_detected":
            return self.counts
        return SparseCounts(
            self.counts.species, self.counts.column, np.ones_like(self.counts.value)
        )

    @cached_property
    def site_detections(self) -> SparseCounts:
        """Species × site: the visits on which the species was detected."""
        return self.detections.merge_columns(self.visit_site)

    @cached_property
    def species_per_site(self) -> IntArray:
        return np.bincount(self.site_detections.column, minlength=len(self.sites))


@dataclass(frozen=True, eq=False)
class Survey:
    """One assemblage. Its species, if any, were all detected, until `extend_species` adds more."""

    name: str
    species: LabelArray
    data: Records | Frequencies
    total_units: int | None = None
    """Units in the whole area, where the user gave it."""
    has_singletons_removed: bool = False
    """Whether the rarest species were evidently filtered from the counts of individuals."""
    complete_species: LabelArray | None = None
    """The species of all assemblages, if that list is declared complete."""
    metadata: SpeciesMetadata | None = None
    """For the species of all assemblages. `select_metadata` aligns it with `species`."""

    @property
    def records(self) -> Records | None:
        return self.data if isinstance(self.data, Records) else None

    @property
    def has_repeat_visits(self) -> bool:
        return self.records is not None and bool((self.records.visits_per_site > 1).any())

    @property
    def has_abundances(self) -> bool:
        if isinstance(self.data, Frequencies):
            return self.data.datatype == "abundance"
        return self.data.measure == "individuals"

    @property
    def has_amounts(self) -> bool:
        return self.records is not None and self.records.measure == "amount"

    def compute_site_amounts(self) -> FloatArray:
        """Return site × species: the mean value over visits, or over sites where it is missing."""
        records = self.records
        assert records is not None
        totals, missing = (
            cells.merge_columns(records.visit_site)
            .to_dense(len(self.species), len(records.sites))
            .T
            for cells in (records.counts, records.missing)
        )
        visit_counts = records.visits_per_site[:, None] - missing
        means = totals / np.maximum(visit_counts, 1)
        is_surveyed = visit_counts > 0
        return np.where(is_surveyed, means, means.sum(axis=0) / is_surveyed.sum(axis=0))

    def select_metadata(self) -> SpeciesMetadata:
        """Return the metadata in the order of `species`."""
        return (self.metadata or SpeciesMetadata(self.species)).select_species(self.species)

    def drop_species(self, names: Collection[str]) -> Survey:
        """Remove the species in `names`. Sites and visits remain, even if they become empty."""
        is_retained, data = np.array([name not in names for name in self.species], bool), self.data
        if isinstance(data, Frequencies):
            counts = data.counts[is_retained]
            size = data.size if data.datatype == "incidence" else counts.sum().item()
            data = replace(data, counts=counts, size=size)
        else:
            data = replace(
                data,
                counts=data.counts.select_species(is_retained),
                missing=data.missing.select_species(is_retained),
            )
        return replace(self, species=self.species[is_retained], data=data)

    def extend_species(self, species: LabelArray | None) -> Survey:
        """Reindex by `species`, a superset of `self.species`. Added species have no detection."""
        records = self.records
        if records is None or species is None or len(species) == len(self.species):
            return self
        labels, counts, missing = pd.Index(species), records.counts, records.missing
        new_index = labels.get_indexer(pd.Index(self.species))
        parts = [(new_index[missing.species], missing.column, missing.value)]
        parts += [
            (np.full(len(visits), labels.get_loc(name)), visits, records.repeats[visits])
            for name, visits in records.undetected_missing.items()
            if name in labels
        ]
        extended = replace(
            records,
            counts=SparseCounts.from_unsorted(
                new_index[counts.species], counts.column, counts.value
            ),
            missing=SparseCounts.from_unsorted(*map(np.concatenate, zip(*parts, strict=True))),
            undetected_missing={},
        )
        return replace(self, species=species, data=extended)

    def estimate_missing_counts(self, frequencies: Frequencies) -> FloatArray:
        """Estimate what each species' missing cells would add to `frequencies`, at its own rate.

        For incidence, a site is missing if the species was looked for on none of its visits.
        """
        records = self.records
        if records is None or not len(records.missing):
            return np.zeros(len(self.species))
        species, unit_count = records.missing.species, len(records.visit_site)
        if frequencies.datatype == "incidence":
            by_site = records.missing.merge_columns(records.visit_site)
            species = by_site.species[by_site.value == records.visits_per_site[by_site.column]]
            unit_count = len(records.sites)
        missing_counts = np.bincount(species, minlength=len(self.species))
        return frequencies.counts * (missing_counts / (unit_count - missing_counts))

    def compute_frequencies(self, datatype: Datatype | None = None) -> Frequencies:
        """Compute incidence over sites if there are sites, unless `datatype` is abundance."""
        data = self.data
        if isinstance(data, Frequencies):
            if datatype not in (None, data.datatype):
                raise NotEstimableError(f"needs {datatype} data, and these are {data.datatype}s")
            return data
        if datatype != "abundance":
            site_counts = np.bincount(data.site_detections.species, minlength=len(self.species))
            return Frequencies("incidence", site_counts, len(data.sites))
        if data.measure == "reads":
            raise NotEstimableError(
                "sequence reads are not individuals: amplification multiplies them and filtering "
                "removes the singletons that this method relies on; use detections over replicates"
            )
        if data.measure == "amount":
            raise NotEstimableError("needs whole counts of individuals, and these are amounts")
        if data.measure != "individuals":
            raise NotEstimableError("needs counts of individuals")
        totals = data.counts.merge_columns(np.zeros_like(data.visit_site)).value
        return Frequencies("abundance", totals, int(totals.sum()))


@dataclass(frozen=True)
class InputFile:
    path: Path | None
    """None for standard input."""
    sha256: str


class Finding(NamedTuple):
    """The name of a data-quality check, and its message."""

    check: str
    finding: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """The assemblages that were read, and how the input was interpreted."""

    assemblages: tuple[Survey, ...]
    source: str
    """The input's name in messages."""
    layout: str
    choices: tuple[str, ...] = ()
    """The reader's decisions, each with the option that overrides it."""
    notes: tuple[str, ...] = ()
    files: tuple[InputFile, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The results of the data-quality checks. `notes` includes their messages."""
    schema: Mapping[str, Any] | None = None
    """How the input was read, as the `schema` option accepts it."""

    def __repr__(self) -> str:
        species = {name for survey in self.assemblages for name in survey.species}
        assemblages = format_count(len(self.assemblages), "assemblage")
        return f"<Dataset {self.source} ({self.layout}): {assemblages}, {len(species):,} species>"

    def require_single_season(self) -> Dataset:
        """Return this dataset, or raise `InputError` if it has a season axis."""
        if any(survey.records and survey.records.seasons for survey in self.assemblages):
            raise InputError(
                f"{self.source} was read with seasons, which only trend can analyze. Use trend or, "
                f"for a table, replace {format_option('season')} by {format_option('by')} to "
                "analyze each season on its own."
            )
        return self
