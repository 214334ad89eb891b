"""`hillside.compare`: a ranking of occupancy models by predictive accuracy."""

from collections.abc import Sequence
from typing import Any, Unpack, cast

import pandas as pd

from hillside.analysis.metadata import read_with_metadata
from hillside.analysis.model_comparison import (
    NULL_FORMULA,
    build_candidates,
    rank_models,
    validate_models,
)
from hillside.analysis.preprocessing import share_species_list
from hillside.analysis.settings import DEFAULT_MODEL, Settings, serialize_options
from hillside.api.results import Comparison
from hillside.arguments import accept_integral_floats
from hillside.io.metadata.options import DiversityOptions
from hillside.io.options import ReadOptions
from hillside.models.priors import Priors
from hillside.results.description import describe_dataset
from hillside.rng import DEFAULT_SEED

MAX_UNRELIABLE_FRACTION = 0.01


@accept_integral_floats
def compare(
    data: Any,
    *,
    occupancy: str | Sequence[str] = NULL_FORMULA,
    detection: str | Sequence[str] = NULL_FORMULA,
    model: str | Sequence[str] = DEFAULT_MODEL,
    traits: Any = None,
    level: float = 0.95,
    unseen: bool = True,
    correlation: bool = True,
    priors: Priors | None = None,
    ess: int | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Comparison:
    """Rank occupancy models by leave-one-out predictive density (PSIS-LOO).

    Each `occupancy` formula is fitted with each `detection` formula and each `model`, and the
    model without covariates is always among them. The other arguments are those of `estimate`.
    """
    candidates = build_candidates(occupancy, detection, model)
    settings = Settings(
        level=level,
        unseen=unseen,
        correlation=correlation,
        priors=priors or Priors(),
        ess=ess,
        seed=seed,
        threads=threads,
    )
    options = cast(DiversityOptions, {**reading, "traits": traits})
    dataset, settings = read_with_metadata(data, settings, options)
    dataset = share_species_list(dataset, settings)
    validate_models(dataset, candidates, settings)
    rankings = [rank_models(survey, candidates, settings) for survey in dataset.assemblages]
    table = pd.concat(rankings, ignore_index=True)
    notes = ["A higher elpd predicts better. Standard errors treat sites as independent."]
    if (table["unreliable"] > MAX_UNRELIABLE_FRACTION).any():
        notes.append(
            "Where `unreliable`, the fraction of histories with too high a Pareto k, is over 1%, "
            "elpd is likely to be too high; only large differences count."
        )
    if "model" in table:
        notes.append(
            "Models that predict detections equally well can differ in diversity, so a small "
            "difference in elpd is no reason to choose one."
        )
    headline = tuple(_describe_best_model(ranking, len(rankings) > 1) for ranking in rankings)
    formulas = {"occupancy": occupancy, "detection": detection, "model": model}
    return Comparison(
        frame=table,
        preamble=describe_dataset(dataset),
        notes=(*dataset.notes, *notes),
        headline=headline,
        options=serialize_options(settings, {**formulas, **reading}),
        inputs=dataset.files,
    )


def _describe_best_model(ranking: pd.DataFrame, include_assemblage: bool) -> str:
    best, second = ranking.iloc[0], ranking.iloc[1]
    is_significant = -second["difference"] > max(2 * second["difference_se"], 4)
    prefix = f"{best['assemblage']}: " if include_assemblage else ""
    model = f" in the {best['model']} model" if "model" in best else ""
    return (
        f"{prefix}Occupancy {best['occupancy']} with detection {best['detection']}{model} "
        "predicts best, "
        f"{'clearly' if is_significant else 'but not clearly'} ahead of the next."
    )
