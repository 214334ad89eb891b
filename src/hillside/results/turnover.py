"""The data that `turnover` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hillside.arguments import validate_choice
from hillside.array_types import FloatArray, LabelArray
from hillside.data.survey import Dataset, InputFile
from hillside.errors import InputError
from hillside.messages import format_option

COMPONENTS = ("alpha", "beta", "gamma")
PARTITION_COLUMNS = ("assemblage", "method", "q", "component", "estimate", "lower", "upper")
OVERLAP_INDICES = ("jaccard", "sorensen", "replacement", "nestedness", "horn", "morisita_horn")
_TABLE_REQUIREMENTS = {
    "partition": "species",
    "sites": "assemblages of several sites",
    "assemblages": "several assemblages in {by}",
    "assemblage-partition": "several assemblages in {by}, and abundances, amounts or single visits",
}


def tabulate_overlaps(
    summary: FloatArray, labels: LabelArray, label_column: str, method: str
) -> pd.DataFrame:
    """Tabulate (estimate, lower, upper) × index × pair of `labels`. The limits may be absent."""
    first, second = np.triu_indices(len(labels), 1)
    columns = {
        f"{name}{suffix}": summary[bound, index] if bound < len(summary) else np.nan
        for index, name in enumerate(OVERLAP_INDICES[: summary.shape[1]])
        for bound, suffix in enumerate(("", "_lower", "_upper"))
    }
    pairs = {label_column: labels[first], "versus": labels[second], "method": method}
    return pd.DataFrame(pairs | columns)


@dataclass(frozen=True, eq=False, repr=False)
class TurnoverData:
    dataset: Dataset
    partition: pd.DataFrame
    """Alpha, beta and gamma diversity among sites; among assemblages if they have no sites."""
    assemblages: pd.DataFrame
    """The similarity of each pair of assemblages."""
    site_pairs: Callable[[], pd.DataFrame]
    """The builder of `sites`."""
    notes: tuple[str, ...]
    assemblage_partition: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Alpha, beta and gamma diversity among assemblages, where no detection model is fitted."""
    weighting: str = "presence"
    """What weighs the species of a site: "presence", "abundance" or "amount"."""
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        return self.dataset.files

    @cached_property
    def sites(self) -> pd.DataFrame:
        """The similarity of each pair of sites within an assemblage, computed on first use."""
        return self.site_pairs()

    @property
    def partitioned_unit(self) -> str:
        """What `partition` is among: "site" or "assemblage"."""
        return "assemblage" if self.partition.equals(self.assemblage_partition) else "site"

    def table(self, name: str) -> pd.DataFrame:
        """Return "partition", "sites", "assemblages" or "assemblage-partition"."""
        validate_choice("table", name, _TABLE_REQUIREMENTS)
        table = getattr(self, name.replace("-", "_"))
        if table.columns.empty:
            requirement = _TABLE_REQUIREMENTS[name].format(by=format_option("by"))
            raise InputError(f"The table {name} needs {requirement}.")
        return table

    def to_frame(self) -> pd.DataFrame:
        return self.partition.copy()
