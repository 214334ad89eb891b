"""A dataset as parsed, with its data-quality warnings and supported methods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hillside.data.survey import UNGROUPED, Dataset, Frequencies, InputFile, Records, Survey


@dataclass(frozen=True, eq=False, repr=False)
class InspectionData:
    dataset: Dataset
    findings: pd.DataFrame
    """Data-quality warnings: check, finding."""
    methods: pd.DataFrame
    """One row per method: method, supported, default, obstacle."""

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        return self.dataset.files

    def to_frame(self) -> pd.DataFrame:
        """Return the cleaned records. An empty visit has one row, with no species and count 0."""
        surveys = self.dataset.assemblages
        names = [survey.name for survey in surveys]
        frame = pd.concat(map(_tabulate_survey, surveys), keys=names, names=["assemblage"])
        is_grouped = names != [UNGROUPED]
        frame = frame.drop(columns="assemblage", errors="ignore") if is_grouped else frame
        if any(map(_has_missing_visits, surveys)) and frame["species"].notna().all():
            # Without a row for an empty visit, an absent visit would be ambiguous on re-reading.
            keys = ["assemblage", *frame.columns.intersection(["site", "season"])]
            frame["visits"] = frame.groupby(keys)["visit"].transform("nunique")
        return frame.reset_index(0, drop=not is_grouped).reset_index(drop=True)

    @property
    def species(self) -> pd.DataFrame:
        """Totals per species over all assemblages, in decreasing order of frequency."""
        tables = map(_compute_species_totals, self.dataset.assemblages)
        totals = pd.concat(tables).groupby("species").sum()
        return totals.sort_values(totals.columns[0], ascending=False, kind="stable").reset_index()

    @property
    def covariates(self) -> pd.DataFrame:
        """The covariates available to formulas: covariate, varies_by, values, missing."""
        records = [s.records for s in self.dataset.assemblages if s.records is not None]
        columns = ["covariate", "varies_by", "values", "missing"]
        if not records:
            return pd.DataFrame(columns=columns)
        table = pd.concat([r.covariates for r in records], ignore_index=True)
        is_first_visit = np.concatenate([np.diff(r.visit_site, prepend=-1) != 0 for r in records])
        by_site = table.groupby(np.cumsum(is_first_visit))
        rows = [
            (
                name,
                "visit" if by_site[str(name)].nunique().max() > 1 else "site",
                _describe_values(values),
                int(values.isna().sum()),
            )
            for name, values in table.items()
            if values.nunique() > 1
        ]
        return pd.DataFrame(rows, columns=columns)


def _describe_values(values: pd.Series) -> str:
    """Return the range of a numeric covariate, or the levels of a categorical one."""
    if values.dtype.kind == "f":
        return f"{values.min():.7g} to {values.max():.7g}"
    levels = sorted(values.dropna().unique())
    if len(levels) <= 10 and len(text := ", ".join(levels)) <= 40:
        return text
    return f"{len(levels):,} levels"


def _compute_species_totals(survey: Survey) -> pd.DataFrame:
    data = survey.data
    if isinstance(data, Frequencies):
        column_name = "units" if data.datatype == "incidence" else "individuals"
        return pd.DataFrame({"species": survey.species, column_name: data.counts})
    totals = {"sites": survey.compute_frequencies().counts}
    single_column = np.zeros_like(data.visit_site)
    totals["visits"] = data.detections.merge_columns(single_column).value
    if data.measure in ("individuals", "reads", "amount"):
        totals[data.measure] = data.counts.merge_columns(single_column).value
    return pd.DataFrame({"species": survey.species, **totals})


def _has_missing_visits(survey: Survey) -> bool:
    records = survey.records
    if records is None:
        return False
    return len(records.visit_site) < len(records.sites) * len(set(records.visit_labels))


def _tabulate_survey(survey: Survey) -> pd.DataFrame:
    data = survey.data
    if isinstance(data, Records):
        return _tabulate_records(survey, data)
    species, counts = (survey.species, data.counts) if len(survey.species) else ([None], [0])
    if data.datatype == "abundance":
        return pd.DataFrame({"species": species, "count": counts})
    return pd.DataFrame({"species": species, "incidence": counts, "n_units": data.size})


def _tabulate_records(survey: Survey, records: Records) -> pd.DataFrame:
    counts, missing = records.counts, records.missing
    empty_visits = counts.find_empty_columns(len(records.repeats))
    visit = np.concatenate([counts.column, missing.column, empty_visits])
    species = np.concatenate([counts.species, missing.species, np.full(len(empty_visits), -1)])
    values = np.concatenate([counts.value, np.full(len(missing), -1), np.zeros_like(empty_visits)])
    order = np.argsort(visit, kind="stable")
    visit, values = visit[order], values[order]
    columns: dict[str, Any] = {**records.label_sites(records.visit_site[visit])}
    if records.measure == "visits_detected":
        columns["visits"] = records.repeats[visit]
    elif survey.has_repeat_visits or (records.visit_labels != "1").any():
        columns["visit"] = records.visit_labels[visit]
    columns["species"] = np.append(survey.species, [None])[species[order]]
    if len(missing):
        # An explicit NA, because a blank cell could also mean that the species was absent.
        values = np.where(values < 0, "NA", values.astype(object))
    columns["count" if records.measure == "individuals" else records.measure] = values
    for name, covariate in records.covariates.items():
        if str(name).casefold() not in columns:
            columns[str(name)] = covariate.to_numpy()[visit]
    return pd.DataFrame(columns)
