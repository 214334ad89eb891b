"""Summary steps that build tables by hyperparameter, species, site and covariate level."""

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray, FloatArray, IntArray
from hillside.inference.draws import CHAIN_COUNT, label_hyperparameters, label_random_sd
from hillside.posterior.conditions import format_level
from hillside.posterior.effect_scales import compute_effect_scales
from hillside.posterior.intervals import build_hill_columns, build_interval_columns
from hillside.posterior.prediction import MAX_PRESENCE_CELLS, build_presence_table, is_gradient
from hillside.posterior.predictive import DrawBatch, sample_poisson_binomial
from hillside.posterior.summary import FitSummary, SummaryStep, label_draws


class CommunityTable(SummaryStep):
    """The hyperparameters on the link scale, for covariates in their original units."""

    def write_results(self, summary: FitSummary) -> None:
        posterior, spec = self.fitted.posterior, self.fitted.spec
        effect_scales = compute_effect_scales(self.fitted)
        transform = effect_scales.transform
        # The two intercepts are correlated, but no transformed coefficient combines them.
        sd = np.sqrt(posterior.sd**2 @ transform.T**2)
        labeled = label_hyperparameters(
            spec.effect_names, posterior.mean @ transform.T, sd, posterior.correlation
        )
        scales = 2 * spec.effect_scales + [""] * (posterior.correlation is not None)
        scales += [
            spec.observation.predictor_scales[term.is_detection]
            for term in spec.design.random_terms
        ]
        labeled |= label_random_sd(posterior.random_sd) | dict(posterior.shared)
        draws = np.reshape(list(labeled.values()), (len(labeled), -1))
        intervals = build_interval_columns("estimate", draws, self.request.level)
        summary.tables["community"] = pd.DataFrame(
            {
                "parameter": list(labeled),
                **intervals,
                "se": draws.std(axis=1, ddof=1),
                "scale": scales + [""] * (len(labeled) - len(scales)),
            }
        )
        if spec.design.has_slopes:
            padding = np.full(len(labeled) - 2 * len(transform), np.nan)
            column_sd = np.concatenate([effect_scales.sd, effect_scales.sd, padding])
            summary.tables["community"] = add_per_sd(summary.tables["community"], column_sd)


def add_per_sd(table: pd.DataFrame, sd: FloatArray) -> pd.DataFrame:
    """Add each row's effect of one standard deviation `sd` of its term."""
    names = {"per_sd": "estimate", "per_sd_lower": "lower", "per_sd_upper": "upper"}
    return table.assign(**{name: sd * table[source] for name, source in names.items()})


class SpeciesTable(SummaryStep):
    """Each observed species' state, averaged over sites, and detection, averaged over visits."""

    def initialize_state(self) -> None:
        visit_counts = self.groups.site_counts @ self.groups.visit_counts
        self._visit_weights = visit_counts / visit_counts.sum()

    def add_batch(self, batch: DrawBatch) -> None:
        observed = slice(self.groups.species_count)
        by_visit = batch.spec.observation.compute_visit_detection(
            batch.parameters, self.groups.group_of_visit_type
        )
        detection = np.tensordot(self._visit_weights, by_visit[:, observed], 1)
        self.batches.append(
            np.array([batch.mean_weights[observed], detection], self.pipeline.dtype)
        )

    def write_results(self, summary: FitSummary) -> None:
        observation = self.fitted.spec.observation
        counts = observation.get_observations(self.fitted.records)
        totals = np.bincount(counts.species, counts.value, self.groups.species_count)
        columns = {
            "species": self.fitted.survey.species,
            "sites_found": self.fitted.survey.compute_frequencies().counts,
            self.pipeline.total_column: totals.astype(np.int64),
        }
        names = observation.state_name, "detection"
        for name, draws in zip(names, np.concatenate(self.batches, axis=-1), strict=True):
            columns |= build_interval_columns(name, draws, self.request.level)
            summary.species_draws[name] = draws.T.reshape(CHAIN_COUNT, -1, len(draws))
        summary.tables["species"] = pd.DataFrame(columns)


class EffectsTable(SummaryStep):
    """Each observed species' effects, on the scale of `effect_scales`, if the design has slopes."""

    def initialize_state(self) -> None:
        self._scales = compute_effect_scales(self.fitted)

    def add_batch(self, batch: DrawBatch) -> None:
        observed = batch.species.coefficients[:, : self.groups.species_count]
        self.batches.append((observed @ self._scales.transform.T).astype(self.pipeline.dtype))

    def write_results(self, summary: FitSummary) -> None:
        species, spec = self.fitted.survey.species, self.fitted.spec
        draws = np.moveaxis(np.concatenate(self.batches), 0, -1)
        labels = {"taxon": list(species), "coefficient": list(spec.effect_names)}
        summary.labeled_draws["species", "effect"] = label_draws(draws, labels)
        if not spec.design.has_slopes:
            return
        names = spec.design.effect_names
        draws = draws[:, : len(names)].reshape(-1, draws.shape[-1])
        intervals = build_interval_columns("estimate", draws, self.request.level)
        table = pd.DataFrame(
            {
                "species": np.repeat(species, len(names)),
                "coefficient": np.tile(names, len(species)),
                **intervals,
                "scale": spec.effect_scales[: len(names)] * len(species),
            }
        )
        sd = np.tile(self._scales.sd[: len(names)], len(species))
        summary.tables["effects"] = add_per_sd(table, sd)


class SiteTable(SummaryStep):
    """Each site's realised richness, and the Hill numbers of its species' weights."""

    def initialize_state(self) -> None:
        self._undetected_counts: list[FloatArray] = []

    def add_batch(self, batch: DrawBatch) -> None:
        self._undetected_counts.append(self._sample_undetected_counts(batch).astype(np.float32))
        weights = np.ascontiguousarray(batch.weights.transpose(0, 2, 1), dtype=self.pipeline.dtype)
        self.batches.append(batch.compute_diversity(self.request.site_measure, weights))

    def _sample_undetected_counts(self, batch: DrawBatch) -> IntArray:
        """Draw the number of species present but undetected, as site × draw."""
        groups, presence = self.groups, batch.conditional_presence
        mean, variance = (
            batch.sum_over_species(term)[groups.group_of_site]
            - groups.sum_over_detected_species(term)
            for term in (presence, presence * (1 - presence))
        )
        return sample_poisson_binomial(np.maximum(mean, 0), np.maximum(variance, 0), self.rng)

    def write_results(self, summary: FitSummary) -> None:
        records, level = self.fitted.records, self.request.level
        orders = self.request.site_measure.orders
        by_group = build_hill_columns(np.concatenate(self.batches, axis=1), orders, level)
        undetected = build_interval_columns("richness", np.hstack(self._undetected_counts), level)
        summary.tables["sites"] = pd.DataFrame(
            {
                "site": records.sites,
                "visits": records.visits_per_site,
                "seen": records.species_per_site,
                **{name: records.species_per_site + column for name, column in undetected.items()},
                **{name: column[self.groups.group_of_site] for name, column in by_group.items()},
            }
        )


class PresenceTable(SummaryStep):
    """Site × species: 1 where detected, and elsewhere the posterior probability of presence."""

    def initialize_state(self) -> None:
        self._total = np.zeros((len(self.groups), self.groups.species_count))
        self._draw_count = 0

    def add_batch(self, batch: DrawBatch) -> None:
        self._total += batch.conditional_presence[:, : self.groups.species_count].sum(axis=-1)
        self._draw_count += len(batch.draw_indices)

    def write_results(self, summary: FitSummary) -> None:
        groups = self.groups
        if groups.species_count * len(groups.group_of_site) > MAX_PRESENCE_CELLS:
            return
        probability = (self._total / self._draw_count).astype(np.float32)[groups.group_of_site]
        probability[groups.site_detections.column, groups.site_detections.species] = 1
        species, sites = self.fitted.survey.species, self.fitted.records.sites
        summary.tables["presence"] = build_presence_table(probability, species, sites)


class LevelTable(SummaryStep):
    """The species at the surveyed sites of each level of a factor, and their pool's diversity."""

    def initialize_state(self) -> None:
        design, groups = self.fitted.design, self.groups
        self._levels = [
            (name, level)
            for name, values in design.site_covariates.items()
            if not is_gradient(design, str(name))
            for level in sorted(values.unique())
        ]
        self._site_counts = np.zeros((len(self._levels), len(groups)))
        self._is_detected = np.zeros((len(self._levels), groups.species_count), dtype=bool)
        detections = groups.site_detections
        for row, (name, level) in enumerate(self._levels):
            is_member = (design.site_covariates[name] == level).to_numpy()
            self._site_counts[row] = np.bincount(groups.group_of_site, is_member)
            self._is_detected[row, detections.species[is_member[detections.column]]] = True
        self._richness: list[FloatArray] = []

    def add_batch(self, batch: DrawBatch) -> None:
        if not self._levels:
            return
        is_present = self._sample_presence(batch)
        self._richness.append(np.round(batch.sum_over_species(is_present.astype(float))))
        weights = np.tensordot(self._site_counts, batch.weights, 1).transpose(0, 2, 1)
        self.batches.append(batch.compute_diversity(self.request.site_measure, weights))

    def _sample_presence(self, batch: DrawBatch) -> BoolArray:
        """Draw presence at any surveyed site of a level, as level × slot × draw."""
        log_absence = np.tensordot(self._site_counts, np.log1p(-batch.conditional_presence), 1)
        is_present = self.rng.standard_exponential(log_absence.shape) < -log_absence
        is_present[:, : self.groups.species_count] |= self._is_detected[..., None]
        return is_present

    def write_results(self, summary: FitSummary) -> None:
        if not self._levels:
            return
        orders, level = self.request.site_measure.orders, self.request.level
        summary.tables["levels"] = pd.DataFrame(
            {
                "covariate": [str(name) for name, _ in self._levels],
                "level": [format_level(value) for _, value in self._levels],
                "sites": self._site_counts.sum(axis=1).astype(np.int64),
                "seen": self._is_detected.sum(axis=1),
                **build_interval_columns("surveyed_richness", np.hstack(self._richness), level),
                **build_hill_columns(np.concatenate(self.batches, axis=1), orders, level),
            }
        )
