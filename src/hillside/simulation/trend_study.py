"""The replicates of a study with seasons, which scores each method's trends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hillside.analysis.settings import Settings
from hillside.analysis.trend import estimate_trends, select_trend_methods
from hillside.data.survey import Dataset
from hillside.errors import InputError
from hillside.messages import format_option
from hillside.parallel.checkpoint import encode_floats
from hillside.posterior.trends import compute_slope_weights
from hillside.results.trend import SITE_RICHNESS
from hillside.simulation.scenario import Scenario
from hillside.simulation.seasonal_survey import SeasonalSurvey

_BOUNDS = ["estimate", "lower", "upper", "long_run_lower", "long_run_upper"]


def tabulate_truth(sample: SeasonalSurvey, orders: Sequence[float]) -> pd.DataFrame:
    """Return season, quantity, true, and the least-squares slope of that quantity's log."""
    values, axis = sample.compute_true_series(orders), sample.axis
    quantities = [*(f"hill_{q:g}" for q in orders), SITE_RICHNESS]
    log_values = np.log(np.where(values > 0, values, np.nan))
    slopes = compute_slope_weights(axis.times) @ (log_values - log_values[0])
    keys = pd.MultiIndex.from_product([axis.labels, quantities], names=["season", "quantity"])
    return keys.to_frame(index=False).assign(
        true=values.ravel(), slope=np.tile(slopes, len(values))
    )


def select_trend_study_methods(
    names: str | Sequence[str] | None, scenarios: Sequence[Scenario], settings: Settings
) -> tuple[str, ...]:
    if any(scenario.seasons == 1 for scenario in scenarios):
        raise InputError(
            f"{format_option('seasons')} mixes 1 with larger values. Study a single season and "
            "trends separately."
        )
    return select_trend_methods(names, [scenario.visits > 1 for scenario in scenarios], settings)


def evaluate_trends(
    sample: SeasonalSurvey, methods: Sequence[str], settings: Settings
) -> dict[str, Any]:
    """Return the true slopes and each method's, as a JSON object for the checkpoint."""
    survey, truth = sample.survey, tabulate_truth(sample, settings.orders)
    outputs: dict[str, Any] = {
        name: {"applies": name != "occupancy" or survey.has_repeat_visits, "converged": True}
        | {"note": "", "checks": {}, "slopes": {}}
        for name in methods
    }
    names = [name for name, output in outputs.items() if output["applies"]]
    if "occupancy" not in names:
        settings = replace(settings, occupancy=None, detection=None)
    if len(survey.species):
        result = estimate_trends(Dataset((survey,), "the simulation", "records"), settings, names)
        for failure in result.failures:
            outputs[failure.method] |= {"converged": failure.converged, "note": failure.message}
        for row in result.tables.get("slopes", pd.DataFrame()).to_dict("records"):
            outputs[row["method"]]["slopes"][row["quantity"]] = encode_floats(
                row[key] for key in _BOUNDS
            )
    slopes = dict(zip(truth["quantity"], encode_floats(truth["slope"]), strict=True))
    return {"seen": len(survey.species), "truth": slopes, "methods": outputs}


def iterate_trend_rows(result: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row for each method and quantity. Values are ratios from one season to the next."""
    for method, output in result["methods"].items():
        for quantity, true in result["truth"].items():
            if method == "coverage" and quantity == SITE_RICHNESS:
                continue
            slopes = [true, *output["slopes"].get(quantity, [None] * len(_BOUNDS))]
            row = dict(zip(["true", *_BOUNDS], np.exp(np.array(slopes, float)), strict=True))
            prefix = "" if np.isnan(row["long_run_lower"]) else "long_run_"
            note = output["note"] if output["applies"] else "needs repeat visits"
            yield {"method": method, "quantity": quantity, "seen": result["seen"], **row} | {
                "shows_trend": bool(row[f"{prefix}lower"] > 1 or row[f"{prefix}upper"] < 1),
                "applies": output["applies"],
                "converged": output["converged"],
                "note": note,
            }
