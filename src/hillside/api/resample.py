"""`resample`: the experiment of Shen & He (2008), on any full census."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hillside.analysis.settings import (
    Settings,
    normalize_numbers,
    parse_method_names,
    serialize_options,
)
from hillside.api.results import Resampling
from hillside.arguments import accept_integral_floats, validate_choice, validate_integer
from hillside.data.survey import Dataset
from hillside.errors import InputError, ParameterError
from hillside.io.reader import read
from hillside.messages import format_option
from hillside.results.description import describe_dataset
from hillside.rng import DEFAULT_SEED
from hillside.simulation.resampling import (
    METHODS,
    OBSERVED,
    Census,
    ResamplingDesign,
    run_resampling,
)

DEFAULT_METHODS = ("area", "shen-he", "mingoti-meeden", "chao-lin", "haas1", "haas2", OBSERVED)
MAX_REPLICATES = 100_000


@accept_integral_floats
def resample(
    data: Any,
    *,
    quadrat_size: float | Iterable[float] | None = None,
    fraction: float | Iterable[float] = 0.1,
    replicates: int = 500,
    method: str | Iterable[str] | None = None,
    level: float = 0.95,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    scheduler: str | None = None,
    **read_options: Any,
) -> Resampling:
    """Draw quadrats without replacement from a full census, and score each richness estimator.

    `data` is a path or a data frame: a stem map, divided at each `quadrat_size`, or records of
    every unit of an area. All methods use the same samples. `read_options` go to `read`.
    """
    settings = Settings(level=level, seed=seed, threads=threads)
    validate_integer("replicates", replicates, 2, MAX_REPLICATES)
    methods, fractions = _normalize_methods(method), normalize_numbers("fraction", fraction)
    for value in fractions:
        if not 0 < value <= 1:
            raise ParameterError("fraction", value, "a proportion above 0 and up to 1, such as 0.1")
    sizes = normalize_numbers("quadrat_size", quadrat_size) or (None,)
    datasets = [
        read(data, quadrat_size=size, **read_options).require_single_season() for size in sizes
    ]
    designs = [
        ResamplingDesign(name, census, np.nan if size is None else size, value)
        for size, dataset in zip(sizes, datasets, strict=True)
        for name, census in _build_censuses(dataset)
        for value in fractions
    ]
    description = (line for dataset in datasets for line in describe_dataset(dataset))
    options: dict[str, Any] = {"method": methods, "fraction": fractions, "replicates": replicates}
    options["quadrat_size"] = None if quadrat_size is None else sizes
    return Resampling(
        run_resampling(designs, methods, replicates, settings, scheduler),
        replicates,
        level,
        description=tuple(dict.fromkeys(description)),
        notes=tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes)),
        options=serialize_options(settings, {**options, **read_options}),
        inputs=datasets[0].files,
    )


def _normalize_methods(method: str | Iterable[str] | None) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(parse_method_names(method))) or DEFAULT_METHODS
    for name in names:
        validate_choice("method", name, (*METHODS, "all"))
    return METHODS if "all" in names else names


def _build_censuses(dataset: Dataset) -> Iterator[tuple[str, Census]]:
    """Yield each assemblage's name and census. Raise `InputError` if it is not a full census."""
    for survey in dataset.assemblages:
        if survey.records is None:
            raise InputError(
                f"{dataset.source} does not record which species are in each quadrat. Use a stem "
                f"map with {format_option('quadrat_size')}, or records with a site column."
            )
        if survey.total_units not in (None, len(survey.records.sites)):
            raise InputError(
                f"{dataset.source} has {len(survey.records.sites):,} of {survey.total_units:,} "
                f"units, and resampling needs all. List empty ones with {format_option('surveys')}."
            )
        if survey.estimate_missing_counts(survey.compute_frequencies()).any():
            raise InputError(
                f"{dataset.source} has missing values, and resampling needs a complete census. "
                "Fill them in, or leave out the incomplete sites."
            )
        yield survey.name, Census.from_survey(survey)
