"""The interface of the steps that summarise and check a fit in one pass over its draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from hillside.array_types import FloatArray, IntArray, LabelArray
from hillside.diversity.measure import DiversityMeasure
from hillside.inference.draws import CHAIN_COUNT
from hillside.posterior.attributes.draws import AttributeDraws
from hillside.posterior.finite_area import FiniteArea
from hillside.posterior.predictive import DrawBatch, FittedModel
from hillside.posterior.widening import SiteVariance
from hillside.results.method_result import Check, LabeledDraws


@dataclass(frozen=True, kw_only=True)
class SummaryRequest:
    """The user's settings that summaries depend on."""

    measure: DiversityMeasure
    level: float
    create_rng: Callable[[str], np.random.Generator]
    """Returns the random stream of the given name."""
    new_sites: pd.DataFrame | None = None
    thread_count: int = 1
    area: FiniteArea | None = None
    """The area of phylogenetic and functional estimates, if there is one."""

    @cached_property
    def site_measure(self) -> DiversityMeasure:
        """`measure` without order 0, since every species has a positive weight at every site."""
        orders = tuple(q for q in self.measure.orders if q > 0)
        return replace(self.measure, orders=orders or (1.0,))


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The summary steps of a family of observation models, and their configuration."""

    method_name: str
    """The key of the diversity profile."""
    steps: tuple[type[SummaryStep], ...]
    """They share one random stream, so their order affects seeded results."""
    rng_stream: str
    total_column: str
    """The species table's column for the sum of the observations."""
    dtype: DTypeLike
    """The precision of draws by species and by site."""
    plan_batches: Callable[[FittedModel], tuple[IntArray, int]]
    """Returns the indices of the draws to use and the batch size."""


@dataclass(eq=False)
class FitSummary:
    """The output of the steps. Fields are as in `CommunityFit`."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    species_draws: dict[str, FloatArray] = field(default_factory=dict)
    labeled_draws: dict[tuple[str, str], LabeledDraws] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    profiles: dict[str, pd.DataFrame] = field(default_factory=dict)
    site_variances: dict[str, SiteVariance] = field(default_factory=dict)
    """By method."""
    attribute_draws: dict[str, AttributeDraws] = field(default_factory=dict)
    """By method, if the measure is phylogenetic or functional."""

    def add_p_values(self, table_name: str, p_values: FloatArray, notes: LabelArray) -> None:
        """Add `p_value` and `note` to the table `table_name`, if an earlier step built it."""
        if table_name in self.tables:
            self.tables[table_name] = self.tables[table_name].assign(p_value=p_values, note=notes)


def label_draws(draws: FloatArray, labels: dict[str, list[str]]) -> LabeledDraws:
    """The axes of `draws` are those of `labels`, then the draws of `Posterior.select_draws`."""
    values = np.moveaxis(draws, -1, 0)
    return LabeledDraws(values.reshape(CHAIN_COUNT, -1, *values.shape[1:]), labels)


class SummaryStep(ABC):
    """An accumulator that receives every batch of draws and then writes its results."""

    def __init__(
        self,
        fitted: FittedModel,
        request: SummaryRequest,
        pipeline: Pipeline,
        rng: np.random.Generator,
    ) -> None:
        self.fitted, self.request, self.pipeline, self.rng = fitted, request, pipeline, rng
        self.groups = fitted.groups
        self.batches: list[FloatArray] = []
        """What `add_batch` retains of each batch."""
        self.initialize_state()

    def initialize_state(self) -> None:  # noqa: B027
        """Precompute whatever does not depend on the draws."""

    def add_batch(self, batch: DrawBatch) -> None:  # noqa: B027
        """Accumulate `batch`. Steps that need no pass over the draws do not override this."""

    @abstractmethod
    def write_results(self, summary: FitSummary) -> None:
        """Add this step's tables, checks or profiles to `summary`."""
