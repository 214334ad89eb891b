"""Slopes, changes and temporal turnover, computed in each draw of a series over seasons."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from hillside.array_types import BoolArray, FloatArray, LabelArray
from hillside.posterior.intervals import compute_interval
from hillside.results.trend import Period, SeasonSeries

TURNOVER_QUANTITIES = ("gained", "lost", "jaccard", "bray_curtis")


def compute_slope_weights(times: FloatArray) -> FloatArray:
    """Return the weights whose product with a series is its least-squares slope on `times`."""
    centered = times - times.mean()
    return centered / (centered @ centered)


def _fit_lines(times: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the slopes along the last axis and their standard errors, NaN for two `times`."""
    weights = compute_slope_weights(times)
    # A series that is constant but for rounding error has a slope of exactly 0.
    values = (values - values[..., :1]).round(9)
    slopes = values @ weights
    residuals = values - np.multiply.outer(slopes, times)
    variance = residuals.var(axis=-1) * len(times) / ((len(times) - 2) or np.nan)
    return slopes, np.sqrt(variance * (weights @ weights))


def get_point_values(series: SeasonSeries) -> FloatArray:
    """Return season × quantity: the point estimates, or else the posterior medians."""
    if series.values is not None:
        return series.values
    return compute_interval(np.moveaxis(series.draws, 0, -1), 0.5)[0]


def sample_log_slopes(
    series: SeasonSeries, index: int, rng: np.random.Generator
) -> tuple[float | None, FloatArray, FloatArray] | None:
    """Return the slope of the log of quantity `index`: its point value, if any, and its draws.

    The second draws are of the long-run slope, which treats the seasons' departures from the line
    as independent noise. Seasons estimated as 0 are omitted. None means that fewer than 2 remain.
    """
    points = get_point_values(series)[:, index]
    if (is_used := points > 0).sum() < 2:
        return None
    times, draws = series.times[is_used], series.draws[:, is_used, index]
    # A draw with no species in a season takes that season's smallest positive draw.
    draws = np.maximum(draws, np.where(draws > 0, draws, np.inf).min(axis=0))
    slopes, errors = _fit_lines(times, np.log(draws))
    noise = rng.standard_t(max(len(times) - 2, 1), len(slopes) // 2 + 1)
    noise = np.column_stack([noise, -noise]).ravel()[: len(slopes)]
    if series.values is None:
        return None, slopes, slopes + errors * noise
    # The residuals of point estimates already include their sampling error.
    slope, error = _fit_lines(times, np.log(points[is_used]))
    return float(slope), slopes, slope + np.maximum(error, slopes.std()) * noise


def summarize_draws(
    draws: FloatArray, point: FloatArray | float | None, level: float
) -> dict[str, FloatArray]:
    """Return the estimate and interval over the first axis. A NaN draw gives a NaN interval."""
    interval = compute_interval(np.moveaxis(draws, 0, -1), level)
    median, lower, upper = np.where(np.isnan(draws).any(axis=0), np.nan, interval)
    estimate = median if point is None else np.asarray(point)
    return {"estimate": estimate, "lower": lower, "upper": upper}


def compute_probability_positive(draws: FloatArray) -> FloatArray:
    """Return the proportion of draws above 0, in which a tie counts as a half."""
    return (np.sign(draws).mean(axis=0) + 1) / 2


def list_period_pairs(
    seasons: LabelArray, times: FloatArray, periods: Sequence[Period]
) -> list[tuple[Period, Period]]:
    """Pair all `periods` that hold a season; by default, each season with the first and next."""
    if periods:
        periods = [period for period in periods if select_seasons(times, period).any()]
        return list(combinations(periods, 2))
    periods = list(map(Period, seasons, times.tolist(), times.tolist(), strict=True))
    consecutive = list(pairwise(periods[1:]))
    return [(periods[0], period) for period in periods[1:]] + consecutive


def select_seasons(times: FloatArray, period: Period) -> BoolArray:
    return (period.start <= times) & (times <= period.end)


def average_period(values: FloatArray, times: FloatArray, period: Period) -> FloatArray:
    """Average the last axis but one, over seasons, within `period`."""
    return values[..., select_seasons(times, period), :].mean(axis=-2)


def compute_turnover(before: FloatArray, after: FloatArray, multiplicity: FloatArray) -> FloatArray:
    """Replace the last axis, over species' occupancies, by `TURNOVER_QUANTITIES`.

    Jaccard dissimilarity is (gained + lost) / species in either; Bray–Curtis dissimilarity is
    Σ|after − before| / Σ(after + before).
    """
    was_present, is_present = before > 0, after > 0
    gained, lost, either, difference, total = (
        np.vecdot(values, multiplicity, dtype=float)
        for values in (
            is_present & ~was_present,
            was_present & ~is_present,
            was_present | is_present,
            np.abs(after - before),
            after + before,
        )
    )
    with np.errstate(invalid="ignore"):
        return np.stack([gained, lost, (gained + lost) / either, difference / total], axis=-1)
