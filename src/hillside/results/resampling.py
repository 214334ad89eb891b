"""Performance of estimators on random samples from a complete census."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hillside.data.survey import InputFile


@dataclass(frozen=True, eq=False, repr=False)
class ResamplingData:
    scores: pd.DataFrame
    """One row per design and method. `coverage` is the coverage probability of the intervals."""
    replicates: int
    level: float
    description: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[InputFile, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return self.scores.copy()
