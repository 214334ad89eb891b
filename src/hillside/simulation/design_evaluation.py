"""Evaluation of survey designs, by simulating each and analysing it as `estimate` does."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hillside.analysis.method import AnalysisContext, run_method
from hillside.analysis.registry import METHODS, get_default_methods
from hillside.analysis.settings import Settings
from hillside.errors import InputError
from hillside.messages import format_option
from hillside.parallel.tasks import WorkerConfig, run_tasks
from hillside.posterior.intervals import compute_quantile_indices
from hillside.rng import create_rng
from hillside.simulation.communities import Community
from hillside.simulation.pilot import Pilot
from hillside.simulation.scenario import MAX_CELLS

TRIAL_ESS, TRIAL_BOOTSTRAPS = 200, 30
"""Lower than the defaults of `estimate`, because interval widths are averaged over trials."""
_COLUMNS = ["sites", "visits", "replicate", "method", "q", "estimate", "lower", "upper", "note"]
_EXTRAPOLATION_NOTE = "beyond twice the pilot, the precision of richness cannot be foreseen"


class SurveyDesign(NamedTuple):
    sites: int
    visits: int


@dataclass(frozen=True)
class _Trial:
    community: Community
    replicate: int
    design: SurveyDesign
    methods: tuple[str, ...]
    settings: Settings


def _run_trial(trial: _Trial) -> list[tuple[Any, ...]]:
    # Common random numbers reduce the variance of the differences between designs.
    rng = create_rng(trial.settings.seed, "plan", trial.replicate)
    settings = replace(trial.settings, seed=int(rng.integers(2**63)))
    context = AnalysisContext(trial.community.simulate_survey(*trial.design, rng), settings)
    rows: dict[float, tuple[Any, ...]] = {}
    for name in trial.methods:
        for value in run_method(METHODS[name], context).outcome.values:
            result = (name, value.q, value.estimate, value.lower, value.upper, value.note)
            rows.setdefault(value.q, (*trial.design, trial.replicate, *result))
    return [rows[q] for q in settings.orders]


@dataclass(eq=False)
class DesignEvaluator:
    """Runs `replicate_count` trials of each design, and accumulates their results."""

    pilot: Pilot
    has_repeat_visits: bool
    replicate_count: int
    settings: Settings
    workers: WorkerConfig
    evaluated_designs: set[SurveyDesign] = field(default_factory=set)
    _rows: list[tuple[Any, ...]] = field(default_factory=list)

    @property
    def _replicate_communities(self) -> list[Community]:
        indices = compute_quantile_indices(self.replicate_count, len(self.pilot.communities))
        return [self.pilot.communities[index] for index in indices]

    @property
    def max_sites(self) -> int:
        """The largest site count within both the area and the simulation size limit."""
        max_richness = self._replicate_communities[-1].richness
        limit = MAX_CELLS // max_richness if self.has_repeat_visits else 10**9
        return int(min(self.pilot.total_units or limit, limit))

    def _select_methods(self) -> tuple[str, ...]:
        """Return the default method, and "chao" for the orders that it does not estimate."""
        community, visit_count = self._replicate_communities[0], 1 + self.has_repeat_visits
        survey = community.simulate_survey(1, visit_count, create_rng(0))
        method = get_default_methods(AnalysisContext(survey, self.settings))[0]
        if not method.richness_only or self.settings.orders == (0,):
            return (method.name,)
        return (method.name, "chao") if 0 in self.settings.orders else ("chao",)

    def evaluate_designs(self, designs: Iterable[SurveyDesign]) -> None:
        """Run the trials of each design that has not been evaluated."""
        pending = sorted(set(designs) - self.evaluated_designs, reverse=True)
        if pending and pending[0].sites > self.max_sites:
            raise InputError(
                f"A survey of {pending[0].sites:,} sites is too large: the maximum for this area, "
                f"or for simulation, is {self.max_sites:,}. Set a smaller {format_option('sites')}."
            )
        settings = replace(
            self.settings,
            ess=self.settings.ess or TRIAL_ESS,
            bootstraps=TRIAL_BOOTSTRAPS,
            summaries=False,
            threads=1,
        )
        methods = self._select_methods()
        trials = [
            _Trial(community, replicate, design, methods, settings)
            for design in pending
            for replicate, community in enumerate(self._replicate_communities, start=1)
        ]
        for rows in run_tasks(_run_trial, trials, self.workers, "Evaluating designs"):
            self._rows += rows
        self.evaluated_designs.update(pending)

    def build_trial_table(self) -> pd.DataFrame:
        """Return one row per design, replicate and order."""
        table = pd.DataFrame(self._rows, columns=_COLUMNS)
        if self.pilot.max_richness_sites is not None:
            exceeds_limit = (table["q"] == 0) & (table["sites"] > self.pilot.max_richness_sites)
            table.loc[exceeds_limit, ["estimate", "lower", "upper"]] = np.nan
            table.loc[exceeds_limit, "note"] = _EXTRAPOLATION_NOTE
        return table.sort_values(["visits", "sites", "q", "replicate"], ignore_index=True)

    def build_completeness_table(self) -> pd.DataFrame:
        """Return each design's proportion of species detected: mean and interval over the pilot."""
        probabilities = (1 + self.settings.level * np.array([-1, 1])) / 2
        rows = []
        for design in self.evaluated_designs:
            values = [
                community.compute_completeness(*design) for community in self.pilot.communities
            ]
            bounds = np.quantile(values, probabilities) if len(values) > 1 else [np.nan, np.nan]
            rows.append((*design, np.mean(values), *bounds))
        columns = [*SurveyDesign._fields, "found", "found_lower", "found_upper"]
        return pd.DataFrame(rows, columns=columns)
