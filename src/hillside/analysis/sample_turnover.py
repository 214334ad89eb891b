"""Diversity partitions and similarity from abundances, amounts or single visits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from hillside.analysis.preprocessing import add_count_conversion_note
from hillside.analysis.sample_tables import (
    add_entities,
    build_assemblage_table,
    build_site_table,
    count_sites,
    has_singleton_counts,
    uses_amounts,
)
from hillside.analysis.settings import Settings
from hillside.analysis.turnover import pool_surveys, validate_site_pair_count
from hillside.arguments import validate_size
from hillside.array_types import FloatArray, LabelArray
from hillside.data.survey import UNGROUPED, Dataset, Survey
from hillside.diversity.overlap import compute_presence_overlaps
from hillside.errors import InputError, NotEstimableError
from hillside.estimators.partition import estimate_overlaps, estimate_partition
from hillside.estimators.sample_table import SampleTable, ValueType
from hillside.messages import format_names, format_option
from hillside.results.turnover import (
    COMPONENTS,
    OVERLAP_INDICES,
    PARTITION_COLUMNS,
    TurnoverData,
    tabulate_overlaps,
)
from hillside.rng import create_rng

MAX_MISSING_FRACTION = 0.01
"""The expected detections in missing cells, per detection, that turnover tolerates."""
MAX_PAIR_CELLS = 1_000_000_000
MAX_RESAMPLED_PAIR_CELLS = 200_000_000
"""Pairs × entities × thresholds, times replicates, above which pairs have no intervals."""
_MIN_ENTITY_COST = 100
_METHODS = ("observed", "chao")


@dataclass(frozen=True, eq=False)
class _Comparison:
    """The sites of the assemblage `name`, or the assemblages."""

    name: str
    labels: LabelArray
    kind: str
    samples: SampleTable


def needs_detection_model(dataset: Dataset, settings: Settings) -> bool:
    """Whether turnover is of presence, with repeat visits to correct it."""
    surveys = dataset.assemblages
    is_presence = settings.datatype != "abundance" and not uses_amounts(surveys[0], settings)
    return is_presence and any(survey.has_repeat_visits for survey in surveys)


def estimate_sample_turnover(dataset: Dataset, settings: Settings) -> TurnoverData:
    """Partition diversity among sites and among assemblages. Site pairs are computed on demand."""
    surveys, value_type = dataset.assemblages, _select_value_type(dataset.assemblages, settings)
    _validate_dataset(dataset, settings)
    has_sites = surveys[0].records is not None and (
        len(surveys) == 1 or max(map(count_sites, surveys)) > 1
    )
    list_sites = partial(
        _iterate_site_comparisons, surveys if has_sites else (), value_type, settings
    )
    try:
        assemblages = list(_iterate_assemblage_comparisons(surveys, value_type, settings))
    except NotEstimableError as error:
        raise InputError(f"{dataset.source}: {error}.") from None
    partition = partial(_build_partition_table, settings=settings)
    assemblage_partition = _stack_tables(partition, assemblages, settings)
    partition_sites = partial(partition, resample_sites=value_type != "abundance")
    compare_assemblages = partial(_build_overlap_table, "assemblage", settings=settings)
    notes = []
    if value_type == "abundance" and not has_singleton_counts(surveys, value_type):
        notes.append(
            "The correction for unobserved species needs the singletons that were removed."
        )
    if has_sites and value_type != "abundance" and len(surveys) > 1:
        notes += _describe_single_sites(surveys, value_type)
    if any(not _select_replicate_count(item.samples, settings) for item in assemblages):
        notes.append(f"So many pairs have intervals only with fewer {format_option('bootstraps')}.")
    return TurnoverData(
        dataset=add_count_conversion_note(dataset, settings)
        if value_type == "incidence"
        else dataset,
        partition=_stack_tables(partition_sites, list_sites(), settings)
        if has_sites
        else assemblage_partition,
        assemblages=_stack_tables(compare_assemblages, assemblages, settings),
        site_pairs=partial(_build_site_overlap_table, list_sites, surveys, settings),
        notes=tuple(notes),
        assemblage_partition=assemblage_partition,
        weighting="presence" if value_type == "incidence" else value_type,
    )


def _describe_single_sites(surveys: Sequence[Survey], value_type: ValueType) -> list[str]:
    if not (names := [survey.name for survey in surveys if count_sites(survey) == 1]):
        return []
    correction = ", and there is no correction among assemblages" * (value_type == "incidence")
    return [f"With one site in {format_names(names)}, some values have no interval{correction}."]


def _select_value_type(surveys: Sequence[Survey], settings: Settings) -> ValueType:
    if uses_amounts(surveys[0], settings):
        return "amount"
    # Presence at one site would discard the only replication that such assemblages have.
    is_single_sample = len(surveys) > 1 and max(map(count_sites, surveys)) == 1
    if settings.datatype is None and is_single_sample and surveys[0].has_abundances:
        return "abundance"
    return settings.datatype or surveys[0].compute_frequencies().datatype


def _validate_dataset(dataset: Dataset, settings: Settings) -> None:
    surveys, source = dataset.assemblages, dataset.source
    if len(surveys) == 1 and surveys[0].records is None:
        raise InputError(
            f"{source}: turnover needs records by site, or several assemblages in "
            f"{format_option('by')}. For a stem map, give {format_option('quadrat_size')}."
        )
    if not any(len(survey.species) for survey in surveys):
        raise InputError(f"{source}: no species was observed, so there is no turnover.")
    if settings.occupancy or settings.detection:
        raise InputError(f"{source}: formulas need repeat visits to some sites, and use presence.")
    if any(s.records and (len(s.records.missing) or s.records.undetected_missing) for s in surveys):
        _validate_missing_cells(pool_surveys(surveys), source)


def _validate_missing_cells(survey: Survey, source: str) -> None:
    """Raise `InputError` if missing cells would lower similarity as if they were absences."""
    frequencies = survey.compute_frequencies()
    expected = survey.estimate_missing_counts(frequencies)
    if expected.sum() > max(1, MAX_MISSING_FRACTION * frequencies.counts.sum()):
        raise InputError(
            f"{source}: turnover compares complete species lists, but "
            f"{format_names(survey.species[expected > 0])} have missing values. Fill them in, "
            f"leave out the incomplete sites, or drop the species with {format_option('exclude')}."
        )


def _iterate_site_comparisons(
    surveys: Sequence[Survey], value_type: ValueType, settings: Settings
) -> Iterator[_Comparison]:
    is_correctable = has_singleton_counts(surveys, value_type)
    for kind, survey in product(settings.diversity_kinds, surveys):
        assert survey.records is not None
        samples = replace(build_site_table(survey, value_type), is_correctable=is_correctable)
        if len(survey.species):
            samples = add_entities(samples, survey, survey.species, kind, settings)
        else:
            samples = replace(samples, values=np.zeros((len(samples.values), 1)))
        yield _Comparison(survey.name, survey.records.sites, kind, samples)


def _iterate_assemblage_comparisons(
    surveys: Sequence[Survey], value_type: ValueType, settings: Settings
) -> Iterator[_Comparison]:
    if len(surveys) < 2:
        return
    species = np.unique(np.concatenate([survey.species for survey in surveys]))
    samples = build_assemblage_table(surveys, species, value_type)
    names = np.array([survey.name for survey in surveys], dtype=object)
    for kind in settings.diversity_kinds:
        entities = add_entities(samples, surveys[0], species, kind, settings)
        yield _Comparison(UNGROUPED, names, kind, entities)


def _stack_tables(
    build_table: Callable[[_Comparison], pd.DataFrame],
    comparisons: Iterable[_Comparison],
    settings: Settings,
) -> pd.DataFrame:
    """Stack a table for each of `comparisons`, with all observed rows before the corrected ones."""
    tables = [
        build_table(item).assign(**{"diversity": item.kind} if settings.diversity else {})
        for item in comparisons
    ]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    return table.sort_values(
        "method", key=lambda m: m != "observed", kind="stable", ignore_index=True
    )


def _build_partition_table(
    comparison: _Comparison, settings: Settings, resample_sites: bool = False
) -> pd.DataFrame:
    samples, orders = comparison.samples, settings.orders
    rng = create_rng(settings.seed, comparison.name, "partition")
    summary = estimate_partition(
        samples, orders, settings.bootstraps, settings.level, rng, resample_sites=resample_sites
    )
    rows = [
        (comparison.name, _METHODS[method], q, component, *summary[:, index, method, order])
        for method in range(summary.shape[2])
        for order, q in enumerate(orders)
        for index, component in enumerate(COMPONENTS)
    ]
    return pd.DataFrame(rows, columns=PARTITION_COLUMNS)


def _count_pair_cells(samples: SampleTable) -> float:
    pair_count = math.comb(len(samples.values), 2)
    return pair_count * max(samples.entity_count, _MIN_ENTITY_COST) * len(samples.thresholds[0])


def _select_replicate_count(samples: SampleTable, settings: Settings) -> int:
    cell_count = _count_pair_cells(samples.reduce_thresholds()) * settings.bootstraps
    return settings.bootstraps if cell_count <= MAX_RESAMPLED_PAIR_CELLS else 0


def _summarize_overlaps(comparison: _Comparison, settings: Settings) -> FloatArray:
    """Return (estimate, lower, upper) × index × method × pair."""
    samples = comparison.samples
    if samples.value_type == "presence":
        samples = replace(samples, is_correctable=False)
        if comparison.kind == "taxonomic":
            first, second = np.triu_indices(len(samples.values), 1)
            shared, richness = samples.values @ samples.values.T, samples.values.sum(axis=1)
            values = compute_presence_overlaps(
                shared[first, second], richness[first], richness[second]
            )
            return values[None, :, None]
    if len(samples.values) < 2:
        return np.empty((1, len(OVERLAP_INDICES), 1, 0))
    hint = f"Compare fewer with {format_option('by')}, or give {format_option('tau')} one value."
    unit = "cells of pairs × entities × thresholds"
    validate_size("The comparison", _count_pair_cells(samples), MAX_PAIR_CELLS, unit, hint)
    rng = create_rng(settings.seed, comparison.name, "overlaps")
    return estimate_overlaps(
        samples, _select_replicate_count(samples, settings), settings.level, rng
    )


def _build_overlap_table(
    label_column: str, comparison: _Comparison, settings: Settings
) -> pd.DataFrame:
    summary = _summarize_overlaps(comparison, settings)
    tables = [
        tabulate_overlaps(summary[:, :, method], comparison.labels, label_column, _METHODS[method])
        for method in range(summary.shape[2])
    ]
    table = pd.concat(tables, ignore_index=True)
    if label_column == "site":
        table.insert(0, "assemblage", comparison.name)
    return table


def _build_site_overlap_table(
    list_sites: Callable[[], Iterable[_Comparison]], surveys: Sequence[Survey], settings: Settings
) -> pd.DataFrame:
    validate_site_pair_count(len(s.records.sites) for s in surveys if s.records)
    build_table = partial(_build_overlap_table, "site", settings=settings)
    return _stack_tables(build_table, list_sites(), settings)
