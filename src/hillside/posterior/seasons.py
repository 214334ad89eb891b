"""From a fitted multi-season model to `SeasonDraws`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.array_types import FloatArray, IntArray
from hillside.inference.diagnostics import compute_diagnostics
from hillside.inference.draws import CHAIN_COUNT, SpeciesDraws
from hillside.posterior.intervals import compute_quantile_indices
from hillside.posterior.pipeline import summarize_coefficients
from hillside.posterior.predictive import MAX_SUMMARY_CELLS, FittedModel
from hillside.posterior.season_jackknife import SeasonJackknife
from hillside.posterior.season_states import StateBatch, StateSampler
from hillside.posterior.summary import SummaryRequest
from hillside.posterior.widening import CORRECTION_RELATIVE_SD, MAX_CORRECTION_SD
from hillside.results.season_draws import SeasonDraws

DRAW_COUNT = 1000
_REPLICATE_COUNTS = 1, 2, 4, 5, 10
"""Where draws are few or costly, each gives several draws of the occupied sites."""


def summarize_seasons(
    fitted: FittedModel, group_of_site: IntArray, request: SummaryRequest, description: str
) -> SeasonDraws:
    """Draw the occupied sites and, if species share sites, widen all that depends on them."""
    axis = fitted.records.seasons
    assert axis is not None
    rng, posterior = request.create_rng("seasons"), fitted.posterior
    site_counts = np.bincount(group_of_site)
    species_count = len(fitted.survey.species)
    is_costly = len(fitted.groups.visit_matrix) * species_count * DRAW_COUNT > MAX_SUMMARY_CELLS
    available_count = min(posterior.draw_count, DRAW_COUNT // 2 if is_costly else DRAW_COUNT)
    replicate_count = max(n for n in _REPLICATE_COUNTS if n * available_count <= DRAW_COUNT)
    indices = compute_quantile_indices(DRAW_COUNT // replicate_count, posterior.draw_count)
    sampler, basis = StateSampler(fitted, group_of_site, replicate_count), _build_basis(axis.times)
    jackknife = SeasonJackknife(fitted) if fitted.spec.has_shared_sites else None
    means = posterior.mean.reshape(posterior.draw_count, -1)
    batches: list[StateBatch] = []
    multiplicities = []
    batch_size = fitted.compute_batch_size(species_count * len(axis.sites))
    for batch in fitted.iterate_batches(indices, "Drawing the occupied sites", batch_size):
        states = sampler.sample_states(batch, rng)
        if jackknife:
            counts = states.occupied_counts.mean(axis=1)
            totals = np.vecdot(counts, batch.species.multiplicity[:, None, None]) @ basis
            parts = totals, states.species_trends.mean(axis=-1), means[batch.draw_indices]
            statistics = np.hstack([part.reshape(len(counts), -1) for part in parts])
            jackknife.add_batch(batch, states.log_factors, statistics)
        batches.append(replace(states, log_factors=np.zeros(0)))
        multiplicities.append(batch.species.multiplicity)

    counts = _concatenate_slots([states.occupied_counts for states in batches])
    counts = counts.reshape(DRAW_COUNT, *counts.shape[2:])
    multiplicity, detection, trends = (
        np.repeat(_concatenate_slots(arrays), replicate_count, axis=0)
        for arrays in (
            multiplicities,
            [states.detection for states in batches],
            [states.species_trends for states in batches],
        )
    )
    diagnostics = _diagnose_seasons(counts, multiplicity, axis.labels.tolist())
    if jackknife:
        sizes = np.cumsum([len(site_counts) * len(basis), len(site_counts)])
        by_season, by_trend, by_mean = np.split(jackknife.compute_cross_variances(), sizes)
        by_season = by_season.reshape(len(site_counts), -1)
        # The contrasts beyond the level and the slope are pooled, to reduce Monte Carlo error.
        by_season[:, 2:] = by_season[:, 2:].sum(axis=1, keepdims=True) / max(len(basis) - 2, 1)
        shifts = jackknife.sample_noise(by_season, DRAW_COUNT, rng) @ basis.T
        _widen_counts(counts, multiplicity, shifts, fitted, group_of_site, rng)
        trends += jackknife.sample_noise(by_trend, DRAW_COUNT, rng)[..., None]
        fitted = _shift_coefficients(fitted, jackknife.sample_noise(by_mean, len(means), rng))
    counts /= site_counts[:, None, None]
    slots = np.arange(counts.shape[-1])
    return SeasonDraws(
        occupancy=np.minimum(counts, 1, out=counts),
        multiplicity=multiplicity,
        species_index=np.where(slots < species_count, slots, -1),
        site_counts=site_counts,
        detection=detection,
        species_trends=trends,
        tables=summarize_coefficients(fitted, request).tables,
        parameters=posterior.get_hyperparameters(),
        diagnostics=pd.concat([posterior.diagnostics, diagnostics], ignore_index=True),
        description=description,
    )


def _build_basis(times: FloatArray) -> FloatArray:
    """Return orthonormal contrasts among seasons, of which the first two are level and slope."""
    return np.linalg.qr(np.vander(times - times.mean(), 2, increasing=True), "complete").Q


def _concatenate_slots(arrays: list[FloatArray]) -> FloatArray:
    """Concatenate on the first axis, and pad the last with zeros."""
    lengths = np.cumsum([len(array) for array in arrays])
    slot_count = max(array.shape[-1] for array in arrays)
    result = np.zeros((lengths[-1], *arrays[0].shape[1:-1], slot_count), arrays[0].dtype)
    for array, stop in zip(arrays, lengths, strict=True):
        result[stop - len(array) : stop, ..., : array.shape[-1]] = array
    return result


def _diagnose_seasons(
    counts: FloatArray, multiplicity: FloatArray, labels: list[str]
) -> pd.DataFrame:
    totals = np.vecdot(counts.sum(axis=1), multiplicity[:, None]).T
    pairs = zip(labels, totals.reshape(len(labels), CHAIN_COUNT, -1), strict=True)
    return compute_diagnostics({f"site_richness[{label}]": draws for label, draws in pairs})


def _widen_counts(
    counts: FloatArray,
    multiplicity: FloatArray,
    shifts: FloatArray,
    fitted: FittedModel,
    group_of_site: IntArray,
    rng: np.random.Generator,
) -> None:
    """Scale the occupied sites without a detection, so that their totals move by about `shifts`.

    One more factor, for all seasons, is the prior on the form of heterogeneity of `widening`.
    """
    axis = fitted.records.seasons
    assert axis is not None
    entries, detected = fitted.groups.site_detections, np.zeros_like(counts[0])
    site, season = axis.site_index[entries.column], axis.season_index[entries.column]
    np.add.at(detected, (group_of_site[site], season, entries.species), 1)
    counts -= detected
    undetected = np.vecdot(counts, multiplicity[:, None, None]).mean(axis=0)
    fraction = undetected.sum() / (undetected.sum() + detected.sum())
    weight = np.minimum(fitted.posterior.shared["heterogeneity"], 1).mean()
    form_sd = min(CORRECTION_RELATIVE_SD * weight, MAX_CORRECTION_SD / max(fraction, 1e-9))
    log_scale = shifts / np.maximum(undetected, 1) + rng.normal(0, form_sd, (len(counts), 1, 1))
    counts *= np.exp(log_scale.clip(-2, 2))[..., None]
    counts += detected


def _shift_coefficients(fitted: FittedModel, shifts: FloatArray) -> FittedModel:
    """Add draw × coefficient `shifts` to the community means and to every species."""
    posterior = fitted.posterior

    def get_species_draws(indices: IntArray) -> SpeciesDraws:
        draws = posterior.get_species_draws(indices)
        return replace(draws, coefficients=draws.coefficients + shifts[indices, None])

    mean = posterior.mean + shifts.reshape(posterior.mean.shape)
    shifted = replace(posterior, mean=mean, get_species_draws=get_species_draws)
    return replace(fitted, posterior=shifted)
