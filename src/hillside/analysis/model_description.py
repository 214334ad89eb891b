"""The methods-section paragraph of a fitted community model."""

import numpy as np

from hillside.inference.draws import Posterior
from hillside.inference.fit import is_quadrature_supported
from hillside.models.n_mixture import NEGATIVE_BINOMIAL_MIXTURE, POISSON_MIXTURE
from hillside.models.observation import ObservationModel
from hillside.models.occupancy import OCCUPANCY
from hillside.models.royle_nichols import ADAPTIVE_OCCUPANCY, ROYLE_NICHOLS, compute_site_constants
from hillside.models.spec import ModelSpec
from hillside.models.traits import TraitDesign

_MCMC_DESCRIPTION = "Hamiltonian Monte Carlo within Gibbs sampling"
_QUADRATURE_DESCRIPTION = (
    "adaptive importance resampling, with species integrated out by quadrature"
)
_N_MIXTURE_TEMPLATE = (
    "We fitted a multi-species {name} model (Royle 2004) in which species' log mean abundance and "
    "logit detection are {dependence} normal effects. Abundance at each site was summed out "
    "exactly, with no upper bound."
)
_ROYLE_NICHOLS_TEMPLATE = (
    "We fitted a multi-species occupancy model (Dorazio & Royle 2005) in which detection {verb} "
    "with local abundance (Royle & Nichols 2003). Species' log intensity, which sets occupancy, "
    "and logit individual detection were {{dependence}} {effects}."
)
_MODEL_TEMPLATES: dict[ObservationModel, str] = {
    OCCUPANCY: (
        "We fitted a multi-species {name} model (Dorazio & Royle 2005) in which species' logit "
        "occupancy and logit detection are {dependence} normal effects."
    ),
    ADAPTIVE_OCCUPANCY: _ROYLE_NICHOLS_TEMPLATE.format(verb="may rise", effects="random effects")
    + " One heterogeneity parameter h spanned constant detection (h = 0) and negative binomial "
    "abundance (h ≥ 1).",
    ROYLE_NICHOLS: _ROYLE_NICHOLS_TEMPLATE.format(verb="rises", effects="normal effects")
    + " Abundance was negative binomial, with a dispersion set by one heterogeneity parameter.",
    POISSON_MIXTURE: _N_MIXTURE_TEMPLATE,
    NEGATIVE_BINOMIAL_MIXTURE: (
        f"{_N_MIXTURE_TEMPLATE} Each species' log dispersion was a further normal effect."
    ),
}


def describe_model(spec: ModelSpec, posterior: Posterior) -> str:
    """Describe the model, its formulas and priors, and the sampler's diagnostics."""
    design, observation = spec.design, spec.observation
    dependence = "correlated" if spec.effects.is_correlated else "independent"
    sentences = [_MODEL_TEMPLATES[observation].format(name=observation.name, dependence=dependence)]
    if spec.effects.skew_prior is not None:
        sentences.append(
            "The distribution of intensity among species was sinh-arcsinh (Jones & Pewsey 2009), "
            "with its skew estimated."
        )
    if design.has_slopes or design.random_terms or design.traits:
        sentences.append(
            f"The formulas were {design.state_formula} for {observation.state_name} and "
            f"{design.detection_formula} for detection, with standardised covariates and each "
            "species' slopes drawn from the community."
        )
    if design.random_terms:
        sentences.append(
            "Each term in brackets was a set of normal random intercepts with its own standard "
            "deviation, shared by all species unless the term names species."
        )
    if design.traits:
        sentences.append(_describe_traits(design.traits, spec.has_unobserved_species))
    if design.detection_offset.any():
        sentences.append("The odds of detection were proportional to each occasion's effort.")
    if spec.has_shared_sites:
        sentences.append(
            "Intervals allow for dependence among the species at a site by an infinitesimal "
            "jackknife over sites."
        )
    return " ".join([*sentences, _describe_priors(spec), _describe_sampling(spec, posterior)])


def summarize_structure(spec: ModelSpec, posterior: Posterior) -> dict[str, float]:
    """Return `CommunityFit.structure`."""
    structure = {name: float(np.median(draws)) for name, draws in posterior.shared.items()}
    if prior := spec.observation.heterogeneity_prior:
        structure["dispersion"] = float(compute_site_constants(structure["heterogeneity"])[2])
        if prior.lower == 0:
            is_constant = posterior.shared["heterogeneity"] == 0
            structure["constant_detection_probability"] = float(is_constant.mean())
    return structure


def _describe_traits(traits: TraitDesign, has_unobserved_species: bool) -> str:
    text = (
        f"Terms in species' traits ({', '.join(traits.candidates.columns)}) shifted the community "
        "means, with the means' prior on their standardised coefficients."
    )
    if has_unobserved_species:
        text += " Unseen species' traits were integrated over by a Bayesian bootstrap."
    if traits.incomplete_count:
        text += (
            f" Missing traits of {traits.incomplete_count:,} species were sampled from those of "
            "the others."
        )
    return text


def _describe_priors(spec: ModelSpec) -> str:
    priors = spec.priors
    clauses = [
        f"Normal({priors.mean_location:g}, {priors.mean_scale:g}²) for community means",
        f"half-normal with scale {priors.sd_scale:g} for standard deviations",
    ]
    if spec.effects.is_correlated:
        shape = f"{priors.correlation_shape:g}"
        clauses.append(f"Beta({shape}, {shape}) for the correlation rescaled to (0, 1)")
    clauses += [
        f"Normal({prior.location:g}, {prior.scale:g}²) clipped to [{prior.lower:g}, "
        f"{prior.upper:g}] for the {name}".replace("-", "−")
        for name, prior in spec.shared_priors.items()
    ]
    text = f"Priors were {', '.join(clauses[:-1])} and {clauses[-1]}."
    if not spec.has_unobserved_species:
        return f"{text} The species list was taken to be complete."
    prior = (
        "a prior proportional to 1/N (Link 2013)" if priors.richness == "scale" else "a flat prior"
    )
    return f"{text} Richness N had {prior} and was summed out, with no upper bound."


def _describe_sampling(spec: ModelSpec, posterior: Posterior) -> str:
    sampler = _QUADRATURE_DESCRIPTION if is_quadrature_supported(spec) else _MCMC_DESCRIPTION
    chain_count, length = posterior.richness.shape
    return (
        f"We kept {chain_count} chains of {length:,} draws from {sampler}; the smallest bulk "
        f"effective sample size was {posterior.diagnostics['ess'].min():,.0f} and the largest "
        f"rank-normalised R-hat {posterior.diagnostics['rhat'].max():.3f} (Vehtari et al. 2021)."
    )
