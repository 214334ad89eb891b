"""`hillside.trend`: the change in diversity over seasons, corrected for detection."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Unpack

from hillside.analysis.metadata import read_with_metadata
from hillside.analysis.preprocessing import share_species_list
from hillside.analysis.settings import DEFAULT_MODEL, Settings, normalize_orders, serialize_options
from hillside.analysis.trend import estimate_trends
from hillside.api.trend_result import Trend
from hillside.arguments import accept_integral_floats
from hillside.data.survey import Dataset, Survey
from hillside.errors import InputError, ParameterError
from hillside.io.metadata.options import DiversityOptions
from hillside.io.seasons import YEAR
from hillside.messages import format_option
from hillside.models.priors import Priors
from hillside.rng import DEFAULT_SEED


@accept_integral_floats
def trend(
    data: Any,
    *,
    method: str | Sequence[str] | None = None,
    treatment: str | None = None,
    periods: str | Sequence[str | int] | None = None,
    coverage: float | None = None,
    q: float | Iterable[float] = (0, 1, 2),
    level: float = 0.95,
    occupancy: str | None = None,
    detection: str | None = None,
    model: str = DEFAULT_MODEL,
    unseen: bool = True,
    correlation: bool = True,
    priors: Priors | None = None,
    ess: int | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[DiversityOptions],
) -> Trend:
    """Estimate whether diversity is rising or falling over seasons, and which species drive it.

    Parameters
    ----------
    data
        A path, a data frame, a species × site × season × visit array, or the result of `read`.
    season
        The column of seasons or of dates. By default, "year".
    method
        "occupancy", the default with repeat visits in a season; "coverage", the default without
        them; or "all". Observed values are always included.
    treatment
        A covariate that divides the sites. Each level gets its own trend, in one model.
    periods
        Seasons or ranges to compare, such as ["2010:2012", "after=2016:2018"]. By default, each
        season is compared with the first and with the one before.
    coverage
        For the method "coverage": by default, the lowest that any season reaches with half of
        its sites.

    The other options are those of `estimate`. A sampler that did not converge leaves only the
    observed values, and `raise_for_convergence` then raises.
    """
    settings = Settings(
        orders=normalize_orders(q),
        level=level,
        occupancy=occupancy,
        detection=detection,
        model=model,
        unseen=unseen,
        correlation=correlation,
        priors=priors or Priors(),
        ess=ess,
        seed=seed,
        threads=threads,
    )
    if coverage is not None and not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ParameterError("coverage", coverage, "a proportion above 0 and below 1")
    if options.get("total_units") is not None:
        raise InputError(
            f"{format_option('total_units')} has no effect on a trend, which describes the sites "
            "of the study. Leave it out."
        )
    if not isinstance(data, Dataset | Survey) and options.get("schema") is None:
        options["season"] = options.get("season") or YEAR
    dataset, settings = read_with_metadata(data, settings, options, allow_seasons=True)
    design: dict[str, Any] = {"treatment": treatment, "periods": periods, "coverage": coverage}
    result = estimate_trends(
        share_species_list(dataset, settings), settings, method, scheduler=scheduler, **design
    )
    stored_options = serialize_options(settings, {**result.options, **design, **options})
    return Trend.from_data(result, options=stored_options)
