"""Simulation studies: running replicates with a checkpoint, and tabulating their results."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from hillside.analysis.method import AnalysisContext, Method, run_method
from hillside.analysis.registry import METHODS, select_methods
from hillside.analysis.settings import Settings
from hillside.arguments import validate_choice
from hillside.errors import InputError
from hillside.messages import format_option
from hillside.parallel.checkpoint import Checkpoint, compute_task_key, encode_floats
from hillside.parallel.tasks import WorkerConfig
from hillside.rng import create_rng
from hillside.simulation.scenario import (
    SITE_COVARIATE,
    VISIT_COVARIATE,
    Scenario,
    find_broms_occupancy_level,
)
from hillside.simulation.synthetic_survey import SyntheticSurvey, simulate_survey
lazy from hillside.simulation.seasonal_survey import simulate_seasons
lazy from hillside.simulation.trend_study import (
    evaluate_trends,
    iterate_trend_rows,
    select_trend_study_methods,
)

type Basis = Literal["occupancy", "incidence", "abundance", "area"]
type ReplicateResult = dict[str, Any]
"""A JSON object. Its keys are part of the checkpoint format."""
type ReplicateRecords = Sequence[tuple[int, Replicate, ReplicateResult]]
"""Tuples of scenario number, replicate and result."""

CHECKPOINT_FILE_NAME = "finished.jsonl"
RESULTS_REVISION = "0.2.0"
"""Part of each checkpoint key, so changing it makes every stored replicate run again."""
_FORMAT_1_FIELDS = {
    "Replicate": "scenario number methods settings",
    "Scenario": (
        "species sites visits fewest_visits total_units median_occupancy sd_occupancy "
        "median_detection sd_detection rho shape sd_site_detection sd_local_detection "
        "occupancy_slope sd_occupancy_slope detection_slope sd_detection_slope counts "
        "median_abundance sd_abundance"
    ),
    "Settings": (
        "orders level seed threads datatype bootstraps ess unseen correlation priors occupancy "
        "detection abundance mixture allow_misfit predict summaries"
    ),
    "Priors": "mean_location mean_scale sd_scale correlation_shape richness",
}
"""The fields, by class name, that every checkpoint key includes. Do not add to these."""
_FORMAT_1_VALUES = {"model": "standard"}
"""The values that reproduce format 1, for later fields whose default does not."""
_REPLICATE_COLUMNS = [
    *("scenario", "replicate", "method", "q", "basis", "seen", "true", "true_incidence"),
    *("estimate", "lower", "upper", "applies", "converged", "note"),
]


@dataclass(frozen=True)
class Replicate:
    """One simulated survey of `scenario`, and the methods to apply to it."""

    scenario: Scenario
    number: int
    methods: tuple[str, ...]
    settings: Settings

    @property
    def checkpoint_key(self) -> str:
        """A hash of every input. NumPy's random streams are stable only within one release."""
        settings = self.settings
        if self.scenario.seasons == 1 and not any(
            "occupancy" in METHODS[name].model_options for name in self.methods
        ):
            settings = replace(settings, model=_FORMAT_1_VALUES["model"])
        inputs = _serialize_key_fields(replace(self, settings=settings))
        return compute_task_key(inputs, RESULTS_REVISION, np.__version__)

    def simulate[T](self, simulate: Callable[[Scenario, np.random.Generator], T]) -> tuple[T, int]:
        """Return the survey and the seed for its analysis, independent of other replicates."""
        stream_name = json.dumps(self.scenario.overrides, sort_keys=True)
        rng = create_rng(self.settings.seed, "study", stream_name, self.number)
        return simulate(self.scenario, rng), int(rng.integers(2**63))

    def simulate_survey(self) -> tuple[SyntheticSurvey, int]:
        return self.simulate(simulate_survey)


def _serialize_key_fields(value: Any) -> Any:
    """Convert dataclasses to dicts of their format-1 fields and their non-default other fields.

    A new field therefore changes a checkpoint key only if it is set. Its default must reproduce
    the earlier results, or else it needs an entry in `_FORMAT_1_VALUES`.
    """
    if not is_dataclass(value):
        return value
    required = _FORMAT_1_FIELDS.get(type(value).__name__, "").split()
    return {
        field.name: _serialize_key_fields(getattr(value, field.name))
        for field in fields(value)
        if field.name in required
        or getattr(value, field.name) != _FORMAT_1_VALUES.get(field.name, field.default)
    }


def select_study_methods(
    names: str | Sequence[str], scenarios: list[Scenario], settings: Settings, basis: Basis | None
) -> tuple[str, ...]:
    """Select methods as `estimate` does, from one small survey of each data type in `scenarios`."""
    validate_choice("truth", basis, (None, *get_args(Basis.__value__)))
    if any(scenario.seasons > 1 for scenario in scenarios):
        for name, value in {"truth": basis, "checks": settings.summaries}.items():
            if value:
                raise InputError(f"{format_option(name)} is for one season. Leave it out.")
        return select_trend_study_methods(names, scenarios, settings)
    data_types = {
        (scenario.visits > 1, scenario.counts, scenario.total_units is not None)
        for scenario in scenarios
    }
    prototypes = [
        Scenario(sites=5, visits=1 + has_repeats, counts=counts, total_units=10 if finite else None)
        for has_repeats, counts, finite in sorted(data_types)
    ]
    samples = [Replicate(scenario, 1, (), settings).simulate_survey()[0] for scenario in prototypes]
    if basis is not None and not all(basis in sample.weights for sample in samples):
        required = format_option("counts" if basis == "abundance" else "total_units")
        raise InputError(f"{format_option('truth', basis)} needs {required} in every scenario.")
    contexts = [AnalysisContext(sample.survey, settings) for sample in samples]
    return tuple(method.name for method in select_methods(names, contexts, "The study"))


def run_study(
    replicate_counts: dict[Scenario, int],
    methods: tuple[str, ...],
    settings: Settings,
    workers: WorkerConfig,
    output_directory: str | os.PathLike[str] | None,
) -> tuple[ReplicateRecords, int]:
    """Run the replicates, and return their results with the number read from the checkpoint.

    Without `output_directory`, the checkpoint is a cache file that is deleted on completion.
    """
    # Replicates run in parallel, so each fit uses one thread.
    settings = replace(settings, threads=1)
    replicates = [
        (scenario_number, Replicate(scenario, number, methods, settings))
        for scenario_number, (scenario, count) in enumerate(replicate_counts.items(), start=1)
        for number in range(1, count + 1)
    ]
    tasks = {replicate.checkpoint_key: replicate for _, replicate in replicates}
    if output_directory is None:
        cache_directory = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = Path(cache_directory, "hillside", f"study-{compute_task_key(list(tasks))}.jsonl")
    else:
        path = Path(output_directory, CHECKPOINT_FILE_NAME)
    checkpoint = Checkpoint(path)
    resumed_count = len(tasks.keys() & checkpoint.results.keys())
    results = checkpoint.run_pending_tasks(run_replicate, tasks, workers, "Simulated surveys")
    if output_directory is None:
        path.unlink(missing_ok=True)
    records = [(*pair, result) for pair, result in zip(replicates, results, strict=True)]
    return records, resumed_count


def run_replicate(replicate: Replicate) -> ReplicateResult:
    """Simulate one survey, and return its true Hill numbers and each method's estimates."""
    settings = _add_default_formulas(replicate.settings, replicate.scenario)
    if replicate.scenario.seasons > 1:
        seasons, seed = replicate.simulate(simulate_seasons)
        return evaluate_trends(seasons, replicate.methods, replace(settings, seed=seed))
    sample, seed = replicate.simulate_survey()
    settings = replace(settings, seed=seed)
    context = AnalysisContext(sample.survey, settings)
    true_diversity = sample.compute_true_diversity(settings.orders)
    return {
        "seen": len(sample.survey.species),
        "truth": {basis: values.tolist() for basis, values in true_diversity.items()},
        "richness": {
            basis: int(np.count_nonzero(weights)) for basis, weights in sample.weights.items()
        },
        "methods": {name: _evaluate_method(METHODS[name], context) for name in replicate.methods},
    }


def _add_default_formulas(settings: Settings, scenario: Scenario) -> Settings:
    """Set each unspecified formula to the true covariates of `scenario`."""
    state = f"~ {SITE_COVARIATE}" if scenario.has_site_covariate else None
    detection = f"~ {VISIT_COVARIATE}" if scenario.has_visit_covariate else None
    return replace(
        settings,
        occupancy=settings.occupancy or state,
        abundance=settings.abundance or state,
        detection=settings.detection or detection,
    )


def _evaluate_method(method: Method, context: AnalysisContext) -> dict[str, Any]:
    result = run_method(method, context)
    fit = result.outcome.fit
    return {
        "basis": _select_basis(method, context),
        "applies": method.get_unsupported_reason(context) is None,
        "converged": result.converged,
        "checks": {check.name: bool(check.passed) for check in fit.checks} if fit else {},
        "values": [
            [value.q, *encode_floats((value.estimate, value.lower, value.upper)), value.note]
            for value in result.outcome.values
        ],
    }


def _select_basis(method: Method, context: AnalysisContext) -> Basis:
    """Return the basis of the true Hill numbers that `method` is scored against."""
    options = method.model_options
    if "abundance" in options or (context.settings.datatype == "abundance" and not options):
        return "abundance"
    unbounded = AnalysisContext(replace(context.survey, total_units=None), context.settings)
    is_supported = method.get_unsupported_reason(context) is None
    return "area" if is_supported and method.get_unsupported_reason(unbounded) else "occupancy"


def build_scenario_table(scenarios: Sequence[Scenario]) -> pd.DataFrame:
    """Return one row of parameters per scenario."""
    index = pd.RangeIndex(1, len(scenarios) + 1, name="scenario")
    table = pd.DataFrame([scenario.to_dict() for scenario in scenarios], index=index)
    return table.astype({"fewest_visits": "Int64", "total_units": "Int64"})


def build_label_table(scenarios: Sequence[Scenario]) -> pd.DataFrame:
    """Return the survey size and the parameters that vary among `scenarios`."""
    table = build_scenario_table(scenarios)
    required_columns = [name for name in ("species", "sites", "visits", "seasons") if name in table]
    levels = [find_broms_occupancy_level(scenario) for scenario in scenarios]
    if all(levels):
        table = table.drop(columns=["median_occupancy", "sd_occupancy"])
        table["occupancy"] = levels
        required_columns.insert(2, "occupancy")
    varying_columns = table.columns[table.nunique(dropna=False) > 1]
    return table[list(dict.fromkeys([*required_columns, *varying_columns]))]


def build_replicate_table(records: ReplicateRecords, basis: Basis | None) -> pd.DataFrame:
    """Return one row per replicate, method and order. `basis` overrides each method's basis."""
    if records[0][1].scenario.seasons > 1:
        return pd.DataFrame(
            {"scenario": scenario_number, "replicate": replicate.number, **row}
            for scenario_number, replicate, result in records
            for row in iterate_trend_rows(result)
        )
    rows = [row for record in records for row in _iterate_replicate_rows(*record, basis)]
    dtypes = dict.fromkeys(("true", "true_incidence", "estimate", "lower", "upper"), float)
    return pd.DataFrame(rows, columns=_REPLICATE_COLUMNS).astype(dtypes)


def _iterate_replicate_rows(
    scenario_number: int, replicate: Replicate, result: ReplicateResult, fixed_basis: Basis | None
) -> Iterator[tuple[Any, ...]]:
    def get_true_value(basis: str, q: float) -> float | None:
        # A richness-only method returns q = 0 even if `orders` does not include it.
        if q == 0 or basis not in result["truth"]:
            return result["richness"].get(basis)
        return result["truth"][basis][replicate.settings.orders.index(q)]

    for method, output in result["methods"].items():
        basis = fixed_basis or output["basis"]
        for q, *estimates, note in output["values"]:
            key = (scenario_number, replicate.number, method, q, basis)
            true_values = (get_true_value(basis, q), get_true_value("incidence", q))
            status = (output["applies"], output["converged"], note)
            yield *key, result["seen"], *true_values, *estimates, *status


def build_check_table(records: ReplicateRecords) -> pd.DataFrame:
    """Return one row per replicate, method and model check."""
    rows = [
        (scenario_number, replicate.number, method, check, float(not passed))
        for scenario_number, replicate, result in records
        for method, output in result["methods"].items()
        for check, passed in output["checks"].items()
    ]
    return pd.DataFrame(rows, columns=["scenario", "replicate", "method", "check", "flagged"])
