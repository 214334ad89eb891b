"""`hillside.estimate`: richness and diversity estimates of each assemblage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from hillside.analysis.assemblages import analyze_assemblages, build_assemblage_settings
from hillside.analysis.lazy_tables import create_table_builders
from hillside.analysis.metadata import read_with_metadata
from hillside.analysis.method import AnalysisContext
from hillside.analysis.preprocessing import (
    add_count_conversion_note,
    convert_single_site_surveys,
    pool_few_sites,
    share_species_list,
    validate_datatype,
)
from hillside.analysis.registry import check_mixed_datatypes, select_methods
from hillside.analysis.settings import (
    DEFAULT_MODEL,
    Settings,
    normalize_orders,
    normalize_strings,
    serialize_options,
)
from hillside.api.results import Estimates
from hillside.arguments import accept_integral_floats
from hillside.data.survey import Datatype
from hillside.io.covariates import read_covariates
from hillside.io.metadata.options import DiversityOptions
from hillside.models.priors import Priors
from hillside.parallel.tasks import WorkerConfig
from hillside.reporting.selection import resolve_species_names
from hillside.rng import DEFAULT_SEED


@accept_integral_floats
def estimate(
    data: Any,
    *,
    method: str | Sequence[str] | None = None,
    q: float | Iterable[float] = (0, 1, 2),
    level: float = 0.95,
    datatype: Datatype | None = None,
    occupancy: str | None = None,
    detection: str | None = None,
    abundance: str | None = None,
    mixture: str | None = None,
    allow_misfit: bool = False,
    predict: Any = None,
    focal_species: str | Sequence[str] = (),
    model: str = DEFAULT_MODEL,
    unseen: bool = True,
    correlation: bool = True,
    priors: Priors | None = None,
    ess: int | None = None,
    bootstraps: int = 200,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[DiversityOptions],
) -> Estimates:
    """Estimate richness and diversity, including undetected species.

    Parameters
    ----------
    data
        A path, a data frame, a labelled array, or the result of `read`.
    method
        Names of methods, or "all". By default, those that the data support best.
    q
        Orders of diversity: 0 is richness, 1 Shannon and 2 Simpson diversity.
    level
        The probability of the confidence or credible intervals.
    datatype
        "abundance" pools the counts of all sites, for methods that accept either datatype.
    occupancy, detection, abundance
        Model formulas, such as "~ elev + forest".
    mixture
        The N-mixture abundance distribution: "poisson" (the default) or "negative-binomial".
    allow_misfit
        Report an N-mixture model's estimates, flagged, even if its model checks fail.
    predict
        New sites' raw covariates, as a path or a data frame.
    focal_species
        Species whose response curves and maps the saved report includes.
    model
        The occupancy model. "auto" lets the data decide how far detection rises with local
        abundance, the species distribution is skewed, and species share sites. "standard" has
        none of these, and "royle-nichols" only abundance-dependent detection.
    unseen
        False if the species list is complete.
    correlation
        False makes occupancy and detection independent across species.
    priors
        The community model's priors.
    ess
        Target effective sample size: by default 2000, or 400 with covariates.
    bootstraps
        Number of bootstrap replicates for standard errors.
    seed, threads, scheduler
        A seed gives the same result on any number of threads, or on a Dask cluster.
    diversity
        Any of "taxonomic" (the default), "phylogenetic" and "functional".
    tree
        A Newick tree with branch lengths, as a path or a string.
    traits, trait_columns, distances
        A table with a row for each species and the columns of it that define Gower distances, or
        a square matrix of distances. Each table is a path or a data frame.
    tau
        The threshold of functional diversity: "auc" (the default), "dmean" or a distance.
    drop_unmatched
        Leave out the species that `tree`, `traits` or `distances` lack, instead of raising.
    **options
        The options of `read`, such as `surveys`, `by` and `total_units`.

    If a method has no estimate for an assemblage, its values are NaN and `note` holds the reason.
    That includes a sampler that did not converge, for which `raise_for_convergence` raises.
    """
    settings = Settings(
        orders=normalize_orders(q),
        level=level,
        datatype=datatype,
        occupancy=occupancy,
        detection=detection,
        abundance=abundance,
        mixture=mixture,
        allow_misfit=allow_misfit,
        predict=predict,
        model=model,
        unseen=unseen,
        correlation=correlation,
        priors=priors or Priors(),
        ess=ess,
        bootstraps=bootstraps,
        seed=seed,
        threads=threads,
    )
    dataset, settings = read_with_metadata(data, settings, options)
    dataset = convert_single_site_surveys(dataset, settings, method)
    dataset, settings = pool_few_sites(dataset, settings)
    dataset = share_species_list(dataset, settings)
    validate_datatype(dataset, settings)
    observed = (name for survey in dataset.assemblages for name in survey.species)
    focal_species = resolve_species_names(
        normalize_strings("focal_species", focal_species), observed
    )
    if predict is not None:
        new_sites, input_file = read_covariates(predict, options)
        settings = replace(settings, predict=new_sites)
        dataset = replace(dataset, files=dataset.files + ((input_file,) if input_file else ()))
    contexts = [AnalysisContext(survey, settings) for survey in dataset.assemblages]
    methods = select_methods(method, contexts, dataset.source)
    uses_abundance = "abundance" in methods[0].model_options
    if datatype is None and uses_abundance and not methods[0].get_unsupported_reason(contexts[0]):
        # The other methods must use the primary method's datatype to be comparable with it.
        settings = replace(settings, datatype="abundance")
    summaries = {selected.name: selected.summary for selected in methods}
    names, by = tuple(summaries), options.get("by")
    assemblage_settings, notes = build_assemblage_settings(dataset, settings, methods, by)
    notes += check_mixed_datatypes(methods, dataset.assemblages[0], settings)
    dataset = replace(dataset, notes=(*dataset.notes, *notes))
    if any(selected.datatype != "abundance" for selected in methods):
        dataset = add_count_conversion_note(dataset, settings)
    workers = WorkerConfig(threads, scheduler)
    results = analyze_assemblages(dataset, assemblage_settings, names, workers)

    extra_options = {"method": names, "predict": predict, "focal_species": focal_species}
    return Estimates(
        dataset=dataset,
        method_results=results,
        methods=summaries,
        level=level,
        options=serialize_options(settings, {**extra_options, **options}),
        **create_table_builders(dataset, results, settings),
    )
