"""The data that `simulate` returns, tabulated in the layouts that `read` accepts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from hillside.array_types import IntArray
from hillside.data.survey import Dataset, Records, SparseCounts, Survey

type Layout = Literal["records", "wide", "totals", "frequencies", "abundances"]


@dataclass(frozen=True, eq=False, repr=False)
class SimulationData:
    survey: Survey
    truth: pd.DataFrame
    """The true Hill numbers: basis, q, true; or with seasons: season, quantity, true, slope."""
    species: pd.DataFrame
    """The true probabilities of all species, observed or not."""
    layout: Layout
    options: Mapping[str, Any]
    stored_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """`detections` and `surveys`, if loaded from CSV files. Then `survey` can lack records."""

    @property
    def dataset(self) -> Dataset:
        """The survey as `read` would return it, for `estimate` and `curve`."""
        return Dataset((self.survey,), "the simulated survey", "records")

    @property
    def records(self) -> Records:
        assert self.survey.records is not None
        return self.survey.records

    @property
    def surveys(self) -> pd.DataFrame:
        """The `surveys` table of `read`: one row per visit, or per site in the totals layout."""
        if self.stored_tables:
            return self.stored_tables["surveys"].copy()
        records = self.records
        keys = self._label_sites(records.visit_site)
        visits = pd.concat([keys.assign(visit=records.visit_labels), records.covariates], axis=1)
        if self.layout != "totals":
            return visits
        sites = visits.drop(columns="visit").groupby(list(keys), sort=False)
        is_constant = sites.nunique().max() == 1
        table = sites.first().loc[:, is_constant].reset_index()
        table.insert(keys.shape[1], "visits", records.visits_per_site)
        return table

    def _label_sites(self, indices: IntArray) -> pd.DataFrame:
        return pd.DataFrame(self.records.label_sites(indices)).rename(columns={"season": "year"})

    def to_frame(self) -> pd.DataFrame:
        """Return the survey in `layout`. Records include empty visits and covariates."""
        if self.stored_tables:
            return self.stored_tables["detections"].copy()
        survey, records = self.survey, self.records
        if self.layout == "abundances":
            counts = survey.compute_frequencies("abundance").counts
            return pd.DataFrame({"species": survey.species, "count": counts})
        if self.layout == "frequencies":
            counts = survey.compute_frequencies().counts
            table = pd.DataFrame({"species": survey.species, "incidence": counts})
            return table.assign(n_units=len(records.sites))
        if self.layout == "totals":
            sites = self._label_sites(np.arange(len(records.sites)))
            table = self._build_long_table(sites, records.site_detections, "visits_detected")
            return table.dropna().reset_index(drop=True)
        visits = self.surveys
        keys = visits.columns.drop(records.covariates.columns)
        if self.layout == "wide":
            cells = records.counts.to_dense(len(survey.species), len(visits)).T
            return visits[keys].join(pd.DataFrame(cells, columns=survey.species))
        table = self._build_long_table(visits, records.counts, "count")
        table = table[[*keys, "species", "count", *records.covariates.columns]]
        return table if records.measure == "individuals" else table.drop(columns="count")

    def _build_long_table(
        self, units: pd.DataFrame, counts: SparseCounts, value_column: str
    ) -> pd.DataFrame:
        """Build one row per non-zero count, and one with no species per empty row of `units`."""
        empty_units = counts.find_empty_columns(len(units))
        unit_index = np.append(counts.column, empty_units)
        order = np.argsort(unit_index, kind="stable")
        species_index = np.append(counts.species, np.full(len(empty_units), -1))[order]
        table = units.iloc[unit_index[order]].reset_index(drop=True)
        species_names = pd.array(self.survey.species, dtype="str")
        table["species"] = species_names.take(species_index, allow_fill=True)
        table[value_column] = np.append(counts.value, np.zeros_like(empty_units))[order]
        return table
