"""`hillside.curve`: rarefaction and extrapolation of Hill numbers, by sample size or coverage."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, Unpack

from hillside.analysis.metadata import read_with_metadata
from hillside.analysis.occupancy_curve import (
    CORRECTED_METHOD,
    add_corrected_curves,
    add_correction_hint,
    select_curve_methods,
)
from hillside.analysis.preprocessing import (
    add_count_conversion_note,
    convert_single_site_surveys,
    pool_few_sites,
    share_species_list,
    validate_datatype,
)
from hillside.analysis.rarefaction_curve import UNCORRECTED_METHOD, CurveGrid, compute_curves
from hillside.analysis.sample_tables import describe_amounts_requirement, uses_amounts
from hillside.analysis.settings import (
    DEFAULT_MODEL,
    Settings,
    normalize_numbers,
    normalize_orders,
    serialize_options,
)
from hillside.api.results import Curve
from hillside.arguments import accept_integral_floats
from hillside.data.survey import Datatype
from hillside.errors import InputError
from hillside.io.metadata.options import DiversityOptions
from hillside.models.priors import Priors
from hillside.rng import DEFAULT_SEED


@accept_integral_floats
def curve(
    data: Any,
    *,
    method: str | Sequence[str] | None = None,
    q: float | Iterable[float] = (0, 1, 2),
    sizes: float | Iterable[float] | None = None,
    coverage: float | Iterable[float] | None = None,
    knots: int = 40,
    endpoint: int | None = None,
    datatype: Datatype | None = None,
    bootstraps: int = 200,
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
    **options: Unpack[DiversityOptions],
) -> Curve:
    """Estimate Hill numbers at sample sizes below and above the observed one (Chao et al. 2014).

    `data` is a path or a data frame. Give `sizes` (units, or individuals for abundances) or
    `coverage` (proportions, such as 0.95) to compare assemblages there. Otherwise the curve has
    `knots` points up to `endpoint`, by default `total_units` or else twice the sample size.

    `method` is "chao", "occupancy" or both. "occupancy" is the curve of the species present, seen
    or not, from the model that `estimate` fits with the same arguments. It is added by default
    where there are repeat visits and `total_units` or a formula.

    `diversity`, `tree`, `traits`, `distances` and `tau` are as in `estimate`. Coverage is that of
    species, whatever the kind of diversity.
    """
    settings = Settings(
        orders=normalize_orders(q),
        datatype=datatype,
        bootstraps=bootstraps,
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
    grid = CurveGrid(
        normalize_numbers("sizes", sizes),
        normalize_numbers("coverage", coverage),
        knots,
        endpoint,
    )
    dataset, settings = read_with_metadata(data, settings, options)
    dataset = convert_single_site_surveys(dataset, settings, method)
    dataset, settings = pool_few_sites(dataset, settings)
    dataset = share_species_list(dataset, settings)
    validate_datatype(dataset, settings)
    if uses_amounts(dataset.assemblages[0], settings):
        raise InputError(f"{dataset.source}: a curve {describe_amounts_requirement()}.")
    dataset = add_count_conversion_note(dataset, settings)
    methods = select_curve_methods(
        method, dataset, settings, is_coverage_based=bool(grid.coverages)
    )
    result = compute_curves(dataset, settings, grid)
    if CORRECTED_METHOD in methods:
        result = add_corrected_curves(result, dataset, settings, UNCORRECTED_METHOD in methods)
    else:
        result = add_correction_hint(result, dataset)
    all_options = serialize_options(settings, {"method": methods, **asdict(grid), **options})
    return Curve.from_data(result, options=all_options, inputs=dataset.files)
