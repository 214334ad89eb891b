"""Rarefaction and extrapolation curves of every assemblage, as one table (Chao et al. 2014)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hillside import progress
from hillside.analysis.method import NO_SPECIES_REASON
from hillside.analysis.settings import MAX_LIST_LENGTH, Settings
from hillside.arguments import validate_integer
from hillside.array_types import BoolArray, FloatArray
from hillside.data.survey import Dataset, Survey
from hillside.errors import InputError, NotEstimableError
from hillside.estimators import asymptotic, rarefaction
from hillside.estimators.curve import CurvePoints, estimate_curve
from hillside.estimators.rarefaction import MAX_ORDER, MAX_SAMPLE_SIZE
from hillside.estimators.registry import SampleBatch, validate_sample_size
from hillside.estimators.spectrum import Spectrum
from hillside.messages import format_option
from hillside.results.curve import CURVE_COLUMNS, CurveData
from hillside.results.description import describe_dataset
from hillside.rng import create_rng

UNCORRECTED_METHOD = "chao"


@dataclass(frozen=True)
class CurveGrid:
    """The evaluation points of a curve: `sizes`, `coverages`, or `knots` sizes up to `endpoint`."""

    sizes: tuple[float, ...] = ()
    coverages: tuple[float, ...] = ()
    knots: int = 40
    endpoint: int | None = None

    def __post_init__(self) -> None:
        sizes, coverage, endpoint = map(format_option, ("sizes", "coverage", "endpoint"))
        if sum(map(bool, (self.sizes, self.coverages, self.endpoint))) > 1:
            raise InputError(f"Give only one of {sizes}, {coverage} and {endpoint}.")
        validate_integer("knots", self.knots, 4, MAX_LIST_LENGTH)
        if self.endpoint is not None:
            validate_integer("endpoint", self.endpoint, 1, int(MAX_SAMPLE_SIZE))
        for value in self.sizes:
            if not 1 <= value <= MAX_SAMPLE_SIZE:
                raise InputError(f"{sizes} has {value:g}; expected sample sizes from 1 to 10^15.")
        for value in self.coverages:
            if not 0 < value < 1:
                raise InputError(f"{coverage} has {value:g}; expected a proportion in (0, 1).")

    def compute_sizes(self, sample: SampleBatch) -> FloatArray:
        """Compute the sample size of each point, in ascending order."""
        spectrum, total_units = sample.spectrum, sample.total_units
        if self.coverages:
            coverages = np.array(self.coverages)
            return rarefaction.find_sizes_for_coverages(spectrum, coverages, total_units)
        sizes = (
            np.array(self.sizes) if self.sizes else self._build_knots(spectrum.size, total_units)
        )
        if total_units and sizes[-1] > total_units:
            raise InputError(
                f"A sample of {sizes[-1]:,.0f} units is more than the {total_units:,} in the whole "
                f"area. Use a smaller size, or leave out {format_option('total_units')}."
            )
        return sizes

    def _build_knots(self, sample_size: int, total_units: int) -> FloatArray:
        endpoint = self.endpoint or total_units or 2 * sample_size
        if endpoint <= sample_size:
            return np.unique(np.linspace(1, endpoint, self.knots).round())
        rarefied = np.linspace(1, sample_size, self.knots // 2)
        extrapolated = np.linspace(sample_size, endpoint, self.knots - len(rarefied) + 1)
        return np.unique(np.append(rarefied, extrapolated).round())


def compute_curves(dataset: Dataset, settings: Settings, grid: CurveGrid) -> CurveData:
    """Evaluate each assemblage's curve on `grid`, and at a common size and coverage."""
    if (max_order := settings.orders[-1]) > MAX_ORDER:
        raise InputError(
            f"{format_option('q')} has {max_order:g}; curves go up to q = {MAX_ORDER}."
        )
    samples = {s.name: _build_sample(s, settings, dataset.source) for s in dataset.assemblages}
    has_explicit_points = bool(grid.sizes or grid.coverages)
    grids = [grid] if has_explicit_points else [grid, *_build_comparison_grids(samples.values())]
    blocks = []
    curves = list(product(settings.diversity_kinds, dataset.assemblages))
    with progress.track_task("Computing curves", len(curves)) as report_progress:
        for kind, survey in curves:
            sample = samples[survey.name]
            blocks.append(_build_assemblage_columns(survey, sample, kind, grids, settings))
            report_progress(len(blocks))
    table = pd.DataFrame({key: np.concatenate([b[key] for b in blocks]) for key in blocks[0]})
    is_requested = table.pop("grid_index") == 0
    is_comparison = is_requested if has_explicit_points else ~is_requested
    return CurveData(
        points=table[is_requested].reset_index(drop=True),
        comparison=table[is_comparison].reset_index(drop=True),
        samples=pd.DataFrame([_summarize_sample(name, sample) for name, sample in samples.items()]),
        datatype=next(iter(samples.values())).spectrum.datatype,
        level=settings.level,
        has_explicit_points=has_explicit_points,
        description=tuple(describe_dataset(dataset)),
        notes=dataset.notes,
    )


def _build_sample(survey: Survey, settings: Settings, source: str) -> SampleBatch:
    sample = SampleBatch.from_survey(survey, settings.datatype, settings.level)
    if survey.total_units and sample.spectrum.datatype == "abundance":
        raise InputError(
            f"{source}: {format_option('total_units')} counts sampling units, but a curve of "
            "abundances counts individuals. Leave it out."
        )
    return sample


def _get_unsupported_reason(spectrum: Spectrum) -> str | None:
    try:
        validate_sample_size(spectrum, 2)
    except NotEstimableError as error:
        return str(error)
    return None if spectrum.observed_richness[0] else NO_SPECIES_REASON


def _estimate_coverage(sample: SampleBatch, size: float) -> float:
    sizes = np.array([size], float)
    coverages = rarefaction.estimate_coverage_at_sizes(sample.spectrum, sizes, sample.total_units)
    return float(coverages[0, 0])


def _build_comparison_grids(samples: Iterable[SampleBatch]) -> list[CurveGrid]:
    """Find the largest size and coverage that every sample reaches within twice its own size."""
    supported = [sample for sample in samples if not _get_unsupported_reason(sample.spectrum)]
    if len(supported) < 2:
        return []
    if any(sample.unreliable_reason for sample in supported):
        return [CurveGrid(sizes=(float(min(sample.spectrum.size for sample in supported)),))]
    max_sizes = [min(2 * s.spectrum.size, s.total_units or np.inf) for s in supported]
    coverage = min(map(_estimate_coverage, supported, max_sizes, strict=True))
    size_grid = CurveGrid(sizes=(float(min(max_sizes)),))
    return [size_grid, CurveGrid(coverages=(coverage,))] if 0 < coverage < 1 else [size_grid]


def _summarize_sample(name: str, sample: SampleBatch) -> dict[str, Any]:
    spectrum = sample.spectrum
    is_supported = not (_get_unsupported_reason(spectrum) or sample.unreliable_reason)
    return {
        "assemblage": name,
        "size": spectrum.size,
        "species": int(spectrum.observed_richness[0]),
        "coverage": _estimate_coverage(sample, spectrum.size) if is_supported else np.nan,
        "total_units": sample.total_units or None,
    }


def _build_assemblage_columns(
    survey: Survey, sample: SampleBatch, kind: str, grids: Sequence[CurveGrid], settings: Settings
) -> dict[str, Any]:
    """Build flat columns with one row for each order and point."""
    name = survey.name
    try:
        if len(survey.species):
            sample = sample.add_attributes(survey, kind, settings.tau)
    except NotEstimableError as error:
        columns = _build_sample_columns(sample, np.nan, str(error))
    else:
        if reason := _get_unsupported_reason(sample.spectrum):
            entities = sample.spectrum.get_entities()
            observed = asymptotic.compute_observed_hill_numbers(entities, settings.orders)
            estimate = sample.spectrum.average_layers(observed).T
            columns = _build_sample_columns(sample, estimate, f"observed values only: {reason}")
        else:
            columns = _evaluate_grids(name, sample, grids, settings)
            if sample.unreliable_reason:
                columns = _retain_rarefaction(columns, sample.unreliable_reason)
    orders = np.array(settings.orders)[:, None]
    columns |= {"assemblage": name, "method": UNCORRECTED_METHOD, "q": orders, "diversity": kind}
    shape = (len(orders), len(columns["size"]))
    keys = (*CURVE_COLUMNS, "grid_index", *["diversity"] * bool(settings.diversity))
    return {key: np.broadcast_to(columns.get(key, np.nan), shape).ravel() for key in keys}


def _build_sample_columns(
    sample: SampleBatch, estimate: FloatArray | float, note: str
) -> dict[str, Any]:
    """Build the columns of a curve that has only the point of the sample itself."""
    return {
        "size": np.array([sample.spectrum.size], float),
        "estimate": estimate,
        "part": "observed",
        "basis": "size",
        "note": note,
        "grid_index": 0,
    }


def _retain_rarefaction(columns: dict[str, Any], reason: str) -> dict[str, Any]:
    """Blank coverage and extrapolation, both of which depend on the number of singletons."""
    is_withheld = (columns["part"] == "extrapolation") | (columns["basis"] == "coverage")
    return (
        {key: columns[key] for key in ("size", "part", "basis", "grid_index")}
        | {
            key: np.where(is_withheld, np.nan, columns[key])
            for key in ("estimate", "lower", "upper", "se")
        }
        | {"note": np.where(is_withheld, reason, "")}
    )


def _evaluate_grids(
    name: str, sample: SampleBatch, grids: Sequence[CurveGrid], settings: Settings
) -> dict[str, Any]:
    """Estimate the curve at the points of all `grids`, from one bootstrap."""
    grid_sizes = [grid.compute_sizes(sample) for grid in grids]
    target_coverages = np.concatenate(
        [
            grid.coverages or np.full(len(sizes), np.nan)
            for grid, sizes in zip(grids, grid_sizes, strict=True)
        ]
    )
    sizes, rng = np.concatenate(grid_sizes), create_rng(settings.seed, name, "curve")
    points = estimate_curve(sample, sizes, settings.orders, settings.bootstraps, rng)
    part_indices = np.sign(points.size - sample.spectrum.size).astype(int)
    exceeds_target = (points.size <= 1) & (points.coverage > target_coverages + 1e-9)
    is_coverage_based = ~np.isnan(target_coverages)
    return _build_point_columns(points, is_coverage_based & ~exceeds_target) | {
        "basis": np.where(is_coverage_based, "coverage", "size"),
        "part": np.array(["observed", "extrapolation", "rarefaction"])[part_indices],
        "note": np.where(exceeds_target, "a sample of one already has more coverage", ""),
        "grid_index": np.repeat(np.arange(len(grids)), list(map(len, grid_sizes))),
    }


def _build_point_columns(points: CurvePoints, is_coverage_based: BoolArray) -> dict[str, Any]:
    at_size, at_coverage = points.at_size, points.at_coverage
    return {
        "size": points.size,
        "coverage": points.coverage,
        "estimate": points.estimate.T,
        "lower": np.where(is_coverage_based, at_coverage.lower.T, at_size.lower.T),
        "upper": np.where(is_coverage_based, at_coverage.upper.T, at_size.upper.T),
        "se": np.where(is_coverage_based, at_coverage.se.T, at_size.se.T),
        "lower_by_coverage": at_coverage.lower.T,
        "upper_by_coverage": at_coverage.upper.T,
        "coverage_lower": points.coverage_band.lower,
        "coverage_upper": points.coverage_band.upper,
        "size_lower": points.size_band.lower,
        "size_upper": points.size_band.upper,
    }
