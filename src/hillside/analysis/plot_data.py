"""Tables that only figures need: diversity profiles, curves and site coordinates."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.analysis.method import AnalysisContext
from hillside.analysis.rarefaction_curve import CurveGrid, compute_curves
from hillside.analysis.registry import METHODS
from hillside.analysis.settings import Settings
from hillside.data.survey import Dataset
from hillside.errors import ConvergenceError, NotEstimableError
from hillside.io.column_aliases import COLUMN_ALIASES, normalize_column_name, normalize_without_unit
from hillside.posterior.profile import build_profile_orders
from hillside.results.method_result import MethodEstimate, MethodResult

CURVE_ORDERS = (0.0, 1.0, 2.0)
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]

# For each coordinate system, the aliases of each axis in order of precedence.
_COORDINATE_SYSTEMS = (
    {"x": [*COLUMN_ALIASES["x"], "utmew", "east"], "y": [*COLUMN_ALIASES["y"], "utmns", "north"]},
    {
        "longitude": ["longitude", "decimallongitude", "lon", "long", "lng"],
        "latitude": ["latitude", "decimallatitude", "lat"],
    },
)


class PlotData:
    """Builds each table on demand, for the assemblage `name`."""

    def __init__(
        self, dataset: Dataset, results: Sequence[MethodResult], settings: Settings
    ) -> None:
        self._dataset, self._settings = dataset, settings
        self._surveys = {survey.name: survey for survey in dataset.assemblages}
        self._results: dict[str, list[MethodResult]] = defaultdict(list)
        for result in results:
            self._results[result.assemblage].append(result)

    def get_table_builders(self) -> dict[str, Callable[[str], pd.DataFrame]]:
        return {
            "profile": self._build_profile_table,
            "curves": self._build_curve_table,
            "site_coordinates": self._build_coordinate_table,
        }

    def _build_profile_table(self, name: str) -> pd.DataFrame:
        """Tabulate each method's Hill numbers on a fine grid of q, matched to its estimates."""
        settings = replace(self._settings, orders=build_profile_orders(self._settings.orders))
        context = AnalysisContext(self._surveys[name], settings)
        blocks = [pd.DataFrame({column: [] for column in ("method", "q", *INTERVAL_COLUMNS)})]
        for result in self._results[name]:
            reported = _tabulate_intervals(result.outcome)
            if len(reported) and (profile := _compute_profile(result, context)) is not None:
                if result.outcome.draws is None:
                    profile = _align_profile(_interpolate_low_orders(profile, reported), reported)
                else:
                    profile = _enforce_nonincreasing(_align_profile(profile, reported), reported)
                blocks.append(_clip_bounds(profile).assign(method=result.method))
        table = pd.concat(blocks, ignore_index=True)
        table.insert(0, "assemblage", name)
        return table

    def _build_curve_table(self, name: str) -> pd.DataFrame:
        if any(result.outcome.is_from_amounts for result in self._results[name]):
            return pd.DataFrame()
        survey, settings = self._surveys[name], replace(self._settings, orders=CURVE_ORDERS)
        frequencies = survey.compute_frequencies(settings.datatype)
        if frequencies.datatype == "abundance":
            survey = replace(survey, total_units=None)
        grid = _build_plot_grid(max(frequencies.size, 1), survey.total_units)
        return compute_curves(replace(self._dataset, assemblages=(survey,)), settings, grid).points

    def _build_coordinate_table(self, name: str) -> pd.DataFrame:
        """Tabulate the mean coordinates of each site's visits."""
        records = self._surveys[name].records
        if records is None or (coordinates := extract_coordinates(records.covariates)).empty:
            return pd.DataFrame()
        means = coordinates.groupby(records.visit_site).mean()
        return means.assign(assemblage=name, site=records.sites[means.index]).dropna()


def extract_coordinates(covariates: pd.DataFrame) -> pd.DataFrame:
    """Return the columns x and y, or longitude and latitude, or else an empty frame."""
    column_names = {
        normalize(str(name)): name
        for name in covariates
        for normalize in (normalize_column_name, normalize_without_unit)
    }
    for system in _COORDINATE_SYSTEMS:
        axes = {
            axis: pd.to_numeric(covariates[column_names[alias]], errors="coerce").astype(float)
            for axis, aliases in system.items()
            for alias in reversed(aliases)
            if alias in column_names
        }
        table = pd.DataFrame(axes).replace([np.inf, -np.inf], np.nan)
        if len(axes) == 2 and len(table.dropna()):
            return table.reset_index(drop=True)
    return pd.DataFrame()


def _build_plot_grid(sample_size: int, total_units: int | None) -> CurveGrid:
    """Space sizes most densely just above 1 and `sample_size`, where curvature is greatest."""
    rarefied = np.append(np.geomspace(1, sample_size, 14), np.linspace(1, sample_size, 14))
    extrapolation_length = (total_units or 2 * sample_size) - sample_size
    extrapolated = sample_size + extrapolation_length * np.linspace(0, 1, 16) ** 1.7
    return CurveGrid(sizes=tuple(np.unique(np.append(rarefied, extrapolated).round()).tolist()))


def _tabulate_intervals(estimate: MethodEstimate) -> pd.DataFrame:
    rows = [(v.q, v.estimate, v.lower, v.upper) for v in estimate.values if v.estimate > 0]
    return pd.DataFrame(rows, columns=["q", *INTERVAL_COLUMNS], dtype=float)


def _compute_profile(result: MethodResult, context: AnalysisContext) -> pd.DataFrame | None:
    """Return a model's stored profile, or rerun an estimator at `context.settings.orders`."""
    method, fit = METHODS[result.method], result.outcome.fit
    if fit is not None:
        return fit.profiles.get(result.method)
    if method.richness_only:
        return None
    try:
        return _tabulate_intervals(method.run(context))
    except NotEstimableError, ConvergenceError:
        return None


def _interpolate_low_orders(profile: pd.DataFrame, reported: pd.DataFrame) -> pd.DataFrame:
    """Interpolate the bounds for 0 < q < 1, since richness uses a different, skewed interval."""
    orders, estimate = profile["q"].to_numpy(), profile["estimate"].to_numpy()
    is_knot = (orders == 0) | (orders >= 1) | np.isin(orders, reported["q"])
    bounds = {}
    for name in ("lower", "upper"):
        log_ratios = np.log(profile[name].to_numpy() / estimate)[is_knot]
        bounds[name] = estimate * np.exp(np.interp(orders, orders[is_knot], log_ratios))
    return profile.assign(**bounds)


def _align_profile(profile: pd.DataFrame, reported: pd.DataFrame) -> pd.DataFrame:
    """Remove the Monte Carlo error between `profile` and the `reported` estimates.

    The log-scale correction is exact at each reported order and linear between them. It decays to
    zero within two orders outside their range, or at q = 0, where the value is an integer.
    """
    reported_orders, orders = reported["q"].to_numpy(), profile["q"].to_numpy()
    first_knot = max(reported_orders[0] - 2, 0) if reported_orders[0] else -2
    knots = np.concatenate([[first_knot], reported_orders, [reported_orders[-1] + 2]])
    columns = {}
    for name in INTERVAL_COLUMNS:
        values = profile[name].to_numpy()
        log_ratios = np.log(reported[name].to_numpy() / np.interp(reported_orders, orders, values))
        columns[name] = values * np.exp(np.interp(orders, knots, np.pad(log_ratios, 1)))
    return profile.assign(**columns)


def _clip_bounds(profile: pd.DataFrame) -> pd.DataFrame:
    """Restore lower <= estimate <= upper, which aligning each column separately can violate."""
    estimate = profile["estimate"]
    return profile.assign(
        lower=profile["lower"].clip(upper=estimate), upper=profile["upper"].clip(lower=estimate)
    )


def _enforce_nonincreasing(profile: pd.DataFrame, reported: pd.DataFrame) -> pd.DataFrame:
    """Restore monotonicity in q, which every posterior quantile has before alignment."""
    next_indices = np.searchsorted(reported["q"], profile["q"])
    minima = np.vstack([reported[INTERVAL_COLUMNS], np.ones(len(INTERVAL_COLUMNS))])[next_indices]
    values = np.minimum.accumulate(np.maximum(profile[INTERVAL_COLUMNS].to_numpy(), minima))
    return profile.assign(**dict(zip(INTERVAL_COLUMNS, values.T, strict=True)))
