"""The data that `trend` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from hillside.array_types import FloatArray, LabelArray
from hillside.data.survey import Dataset, InputFile
from hillside.errors import InputError
from hillside.messages import format_option
from hillside.version import __version__

SITE_RICHNESS = "site_richness"
UNSEEN_SPECIES = "(unseen species)"
_MODEL = "the occupancy model, and so repeat visits"
TABLE_REQUIREMENTS = {
    "estimates": "a species",
    "slopes": "two seasons with a species",
    "seasons": "a species",
    "changes": "two seasons with a species",
    "turnover": "two seasons with a species",
    "species": "two seasons with a species",
    "species-seasons": "a species",
    "differences": "several assemblages or treatments that share two seasons",
    "period-differences": "periods, and several assemblages or treatments",
    "community": _MODEL,
    "effects": _MODEL,
    "diagnostics": _MODEL,
}
"""What each table of `TrendData` needs, by name."""


class Period(NamedTuple):
    """The seasons whose times are in [`start`, `end`]."""

    name: str
    start: float
    end: float


@dataclass(frozen=True, eq=False)
class SeasonSeries:
    """One method's estimates for one assemblage or treatment. A season without one is NaN."""

    assemblage: str
    method: str
    diversity: str
    seasons: LabelArray
    times: FloatArray
    quantities: tuple[str, ...]
    """`hill_q` for each order, optionally followed by `SITE_RICHNESS`."""
    draws: FloatArray
    """Draw × season × quantity, from the posterior or from resampled sites."""
    values: FloatArray | None = None
    """Season × quantity: the point estimates, unless they are posterior medians."""
    unseen_shares: FloatArray | None = None
    """Season × order: the median fraction of a model's value that unseen species add."""


class MethodFailure(NamedTuple):
    assemblage: str
    method: str
    message: str
    converged: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class TrendData:
    dataset: Dataset
    level: float
    time_unit: str
    series: tuple[SeasonSeries, ...]
    """By assemblage, with its primary method first."""
    tables: Mapping[str, pd.DataFrame]
    failures: tuple[MethodFailure, ...]
    model_descriptions: tuple[str, ...]
    coverage: float | None
    """The sample coverage at which the method `coverage` compares the seasons."""
    notes: tuple[str, ...]
    options: Mapping[str, Any]
    version: str = __version__

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        return self.dataset.files

    @property
    def table_names(self) -> list[str]:
        return [name for name in TABLE_REQUIREMENTS if name in self.tables]

    @property
    def primary_methods(self) -> dict[str, str]:
        """The first method with estimates, by assemblage."""
        methods: dict[str, str] = {}
        for series in self.series:
            methods.setdefault(series.assemblage, series.method)
        return methods

    def table(self, name: str) -> pd.DataFrame:
        """Return a copy of one of `table_names`."""
        if (name := normalize_table_name(name)) not in self.tables:
            raise InputError(f"The table {name} needs {TABLE_REQUIREMENTS[name]}.")
        return self.tables[name].copy()

    def to_frame(self) -> pd.DataFrame:
        return self.table("estimates")


def normalize_table_name(name: str) -> str:
    table = str(name).strip().lower().removesuffix(".csv").replace("_", "-")
    if table not in TABLE_REQUIREMENTS:
        raise InputError(
            f"There is no {format_option('table', name)}. Choose from "
            f"{', '.join(TABLE_REQUIREMENTS)}."
        )
    return table
