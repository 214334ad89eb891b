"""Predicted diversity from covariates alone: at new sites, and along covariate gradients."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from hillside import progress
from hillside.array_types import BoolArray, FloatArray, IntArray, LabelArray
from hillside.diversity.measure import DiversityMeasure
from hillside.io.column_aliases import COLUMN_ALIASES, normalize_column_name
from hillside.io.tables.frames import format_cell
from hillside.models.covariates import extract_new_site_covariates
from hillside.models.design import Design
from hillside.models.random_terms import UNKNOWN_LEVEL
from hillside.posterior.conditions import FormulaData, format_level
from hillside.posterior.intervals import build_hill_columns, build_interval_columns
from hillside.posterior.jackknife import DrawShifts, SiteJackknife
from hillside.posterior.predictive import (
    DrawBatch,
    FittedModel,
    average_over_effects,
    sample_poisson_binomial,
)
from hillside.posterior.standardization import select_reference_rows
from hillside.posterior.summary import FitSummary, SummaryRequest, SummaryStep

MAX_LEVELS = 6
"""A numeric covariate with more distinct values than this is a gradient."""
GRADIENT_POINTS = 25
MAX_GRADIENT_CURVES = 7
DRAWS_PER_BATCH = 20
SITES_PER_TASK = 2048
CELLS_PER_CHUNK = 100_000
MAX_PREDICTION_CELLS = 1_000_000_000
MAX_PRESENCE_CELLS = 50_000_000
MAX_EXACT_SITES = 10_000
MAX_JACKKNIFE_ROWS = 8
MIN_VALUE = 1e-30
ROW_RESOLUTION = 0.01
"""In standard deviations of a design column."""
_LABEL_NAMES = frozenset({*COLUMN_ALIASES["site"], "name", "label", "id"})


class PredictionTable(SummaryStep):
    """The columns of `request.new_sites`, followed by each site's predicted diversity."""

    def write_results(self, summary: FitSummary) -> None:
        sites = self.request.new_sites
        if sites is None:
            return
        species = self.fitted.survey.species
        species_count = len(species) * (len(species) * len(sites) <= MAX_PRESENCE_CELLS)
        diversity, presence = predict_site_diversity(
            self.fitted, sites, self.request, self.rng, species_count
        )
        if species_count:
            labels = extract_site_labels(sites)
            for name, values in zip(
                ("predicted-presence", "predicted-presence-sd"), presence, strict=True
            ):
                summary.tables[name] = build_presence_table(values, species, labels)
        diversity["extrapolated"] = find_extrapolated_sites(self.fitted.design, sites)
        renamed = {name: f"{name}_given" for name in (*diversity.columns, "assemblage", "method")}
        sites = sites.rename(columns=renamed).reset_index(drop=True)
        summary.tables["predictions"] = pd.concat([sites, diversity], axis=1)


class GradientTable(SummaryStep):
    """Predictions over each gradient's range, with other covariates at their median or mode.

    A gradient that interacts with a factor has a curve for each level, over that level's range.
    `gradient-sites` assigns the surveyed sites to the curves.
    """

    def write_results(self, summary: FitSummary) -> None:
        covariates = self.fitted.design.site_covariates
        gradients = [str(name) for name in covariates if is_gradient(self.fitted.design, str(name))]
        if not gradients:
            return
        typical = {
            name: values.quantile(0.5, interpolation="lower")
            if name in gradients
            else values.mode()[0]
            for name, values in covariates.items()
        }
        frames, curves, surveyed = [], [], []
        for name in gradients:
            for condition, levels, values in self._split_sites(name):
                # Only observed values are certain to be in the domain of the formula's functions.
                observed = np.unique(values)
                grid = np.linspace(observed[0], observed[-1], GRADIENT_POINTS)
                points = np.unique(observed[np.searchsorted(observed, grid)])
                frames.append(pd.DataFrame(typical | levels | {name: points}))
                labels = {"covariate": name, "value": points, "condition": condition}
                curves.append(pd.DataFrame(labels))
                labels["value"] = values.to_numpy()
                surveyed.append(pd.DataFrame({"site": values.index, **labels}))
        sites = pd.concat(frames, ignore_index=True)
        diversity, _ = predict_site_diversity(self.fitted, sites, self.request, self.rng)
        table = pd.concat(curves, ignore_index=True).join(diversity)
        table["condition"] = table.pop("condition")
        summary.tables["gradient"] = table
        summary.tables["gradient-sites"] = pd.concat(surveyed, ignore_index=True)

    def _split_sites(self, gradient: str) -> list[tuple[str, dict[Any, Any], pd.Series]]:
        """Return each curve's label, its factor level, and its sites' values of `gradient`."""
        design = self.fitted.design
        covariates = design.site_covariates
        terms = FormulaData.from_design(design, is_detection=False).list_terms()
        for name in (name for term in terms if gradient in term for name in term):
            if not is_gradient(design, name) and covariates[name].nunique() <= MAX_GRADIENT_CURVES:
                return [
                    (f"{name} = {format_level(level)}", {name: level}, values)
                    for level, values in covariates.groupby(name)[gradient]
                ]
        return [("", {}, covariates[gradient])]


def extract_site_labels(sites: pd.DataFrame) -> LabelArray:
    """Label new sites by a column named like a site, or else of distinct text, or by row number."""
    named = [name for name in sites if normalize_column_name(str(name)) in _LABEL_NAMES]
    text = list(sites.select_dtypes(exclude=["number", "bool"]))
    distinct = [name for name in (*named, *text) if sites[name].nunique() == len(sites)]
    for name in (*distinct, *named)[:1]:
        return sites[name].map(format_cell, na_action="ignore").fillna("").to_numpy(dtype=object)
    return np.array([f"row {index + 1}" for index in range(len(sites))], dtype=object)


def find_extrapolated_sites(design: Design, sites: pd.DataFrame) -> BoolArray:
    """Return a mask of the `sites` with a numeric covariate outside its surveyed range."""
    encoder = design.site_columns
    if encoder is None:
        return np.zeros(len(sites), dtype=bool)
    names = sorted(encoder.numeric)
    values = extract_new_site_covariates(sites, encoder.formula, encoder.numeric)[names]
    surveyed = design.site_covariates[names]
    return ((values < surveyed.min()) | (values > surveyed.max())).to_numpy(dtype=bool).any(axis=1)


def is_gradient(design: Design, covariate: str) -> bool:
    assert design.site_columns is not None
    is_categorical = covariate in design.site_columns.levels
    return not is_categorical and design.site_covariates[covariate].nunique() > MAX_LEVELS


def predict_site_diversity(
    fitted: FittedModel,
    sites: pd.DataFrame,
    request: SummaryRequest,
    rng: np.random.Generator,
    species_count: int = 0,
) -> tuple[pd.DataFrame, FloatArray]:
    """Return each site's realised richness, expected richness, and Hill numbers.

    The second result is the posterior mean and SD of occupancy, each as site × the first
    `species_count` species.
    """
    design = fitted.design
    rows, row_of_site = _deduplicate_rows(
        np.column_stack([design.build_site_matrix(sites), design.build_site_levels(sites)])
    )
    max_draws = MAX_PREDICTION_CELLS // (len(rows) * len(fitted.survey.species))
    draw_count = min(max(max_draws, 200), len(fitted.select_summary_draws()))
    indices = fitted.posterior.select_draws(draw_count)
    batches = list(fitted.iterate_batches(indices, "Sampling species", DRAWS_PER_BATCH))
    new_effects = [_sample_new_effects(batch, rng) for batch in batches]
    boundaries = range(SITES_PER_TASK, len(rows), SITES_PER_TASK)
    tasks = np.array_split(rows.astype(np.float32), boundaries)
    measure, level = request.site_measure, request.level
    shifts = _sample_shared_site_shifts(fitted, rows, indices, request)
    max_value = np.inf if fitted.spec.has_unobserved_species else len(fitted.survey.species)
    presence_sums = np.zeros((2, len(rows), species_count), dtype=np.float32)

    def summarize_rows(
        task_rows: FloatArray, task_sums: FloatArray, task_rng: np.random.Generator
    ) -> pd.DataFrame:
        by_batch = [
            _predict_batch(task_rows, batch, effects, measure, task_sums)
            for batch, effects in zip(batches, new_effects, strict=True)
        ]
        draws = np.concatenate(by_batch, axis=1).astype(float)
        for index, shift in enumerate(shifts, start=2):
            logs = shift.shift_values(np.log(draws[..., index] + MIN_VALUE))
            draws[..., index] = np.minimum(np.exp(logs), max_value)
        richness = sample_poisson_binomial(draws[..., 0], draws[..., 1], task_rng)
        return pd.DataFrame(
            build_interval_columns("richness", richness, level)
            | build_interval_columns("expected_richness", draws[..., 2], level)
            | build_hill_columns(draws[..., 3:], measure.orders, level)
        )

    tables = []
    with (
        progress.track_task("Predicting", len(tasks)) as advance,
        ThreadPoolExecutor(request.thread_count) as pool,
    ):
        sums = np.array_split(presence_sums, boundaries, axis=1)
        # Leaving this loop, as on KeyboardInterrupt, cancels the pending tasks.
        for table in pool.map(summarize_rows, tasks, sums, rng.spawn(len(tasks))):
            tables.append(table)
            advance(len(tables))
    diversity = pd.concat(tables).iloc[row_of_site].reset_index(drop=True)
    mean, mean_square = presence_sums / len(indices)
    sd = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return diversity, np.array([mean, sd])[:, row_of_site]


def _sample_shared_site_shifts(
    fitted: FittedModel, rows: FloatArray, indices: IntArray, request: SummaryRequest
) -> list[DrawShifts]:
    """Return the shifts of log expected richness and of each log Hill number, if there are any.

    They are estimated at a few of `rows`, and the other rows follow by regression.
    """
    if not (fitted.spec.has_shared_sites and fitted.design.has_slopes):
        return []
    weights = np.ones(len(rows), dtype=np.int64)
    selected, _ = select_reference_rows(pd.DataFrame(rows), weights, MAX_JACKKNIFE_ROWS)
    rows, no_species = rows[selected].astype(np.float32), np.zeros((2, len(selected), 0))
    jackknife, batches = SiteJackknife(fitted, len(indices)), []
    rng = request.create_rng("prediction widening")
    for batch in fitted.iterate_batches(indices, "Measuring variation among sites"):
        effects = _sample_new_effects(batch, rng)
        draws = _predict_batch(rows, batch, effects, request.site_measure, no_species)[..., 2:]
        batches.append(np.log(draws.astype(float) + MIN_VALUE).transpose(1, 2, 0))
        jackknife.add_batch(batch, batches[-1].reshape(len(batch.draw_indices), -1))
    by_quantity = np.concatenate(batches).swapaxes(0, 1)
    return [
        jackknife.sample_shifts(index * len(rows), statistics, rng)
        for index, statistics in enumerate(by_quantity)
    ]


def build_presence_table(
    probability: FloatArray, species: LabelArray, sites: LabelArray
) -> pd.DataFrame:
    """Tabulate site × species after the column `site`. A species named like a key gets a suffix."""
    names = [f"{n} (species)" if n in ("assemblage", "method", "site") else n for n in species]
    table = pd.DataFrame(probability, columns=names, copy=False)
    table.insert(0, "site", sites)
    return table


def _deduplicate_rows(rows: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct rows and the inverse index.

    Above `MAX_EXACT_SITES`, rows that are equal at `ROW_RESOLUTION` are replaced by their mean.
    """
    keys = pd.DataFrame(rows if len(rows) <= MAX_EXACT_SITES else np.round(rows / ROW_RESOLUTION))
    groups = pd.DataFrame(rows).groupby([keys[column] for column in keys], sort=False)
    return groups.mean().to_numpy(), groups.ngroup().to_numpy()


def _sample_new_effects(batch: DrawBatch, rng: np.random.Generator) -> FloatArray:
    """Draw the effect of one new level of each of the state's terms, as term × draw × slot."""
    species = batch.species
    effects = np.empty((batch.groups.site_levels.shape[1], *species.multiplicity.shape), np.float32)
    for index in range(len(effects)):
        scores = rng.standard_normal(species.random_effects[index].shape[:2])
        effects[index] = species.random_sd[index][:, None] * scores
    return effects


def _predict_batch(
    rows: FloatArray,
    batch: DrawBatch,
    new_effects: FloatArray,
    measure: DiversityMeasure,
    presence_sums: FloatArray,
) -> FloatArray:
    """Return site × draw × (mean and variance of richness, expected richness, each Hill number).

    `rows` are the design columns, then the level indices. At an unknown level, the first two
    results are conditional on `new_effects`, and the others average over the effects. The leading
    species' occupancy and its square are added to `presence_sums`, which is 2 × site × species.
    """
    observation = batch.spec.observation
    multiplicity = batch.species.multiplicity.astype(np.float32)
    coefficients = batch.species.coefficients[..., batch.spec.effects.state].astype(np.float32)
    rows, levels = np.hsplit(rows, [coefficients.shape[-1]])
    flat, extra = coefficients.reshape(-1, rows.shape[1]).T, batch.extra.mT.astype(np.float32)

    def compute_presence_and_weights(predictor: FloatArray) -> tuple[FloatArray, FloatArray]:
        state = observation.compute_state(predictor)
        return observation.compute_presence(state, extra), observation.compute_weights(state, extra)

    draws = np.empty((len(rows), len(multiplicity), 3 + len(measure.orders)), dtype=np.float32)
    chunk_size = max(1, CELLS_PER_CHUNK // multiplicity.size)
    for start in range(0, len(rows), chunk_size):
        span = slice(start, start + chunk_size)
        predictor = np.dot(rows[span], flat).reshape(-1, *multiplicity.shape)
        sd = batch.add_random_effects(predictor.mT, np.rint(levels[span]).astype(np.int64))
        if sd is None:
            presence, weights = compute_presence_and_weights(predictor)
            mean_presence = presence
        else:
            mean_presence, weights = average_over_effects(
                lambda values: np.array(compute_presence_and_weights(values)), predictor, sd.mT
            )
            predictor += np.tensordot(levels[span] == UNKNOWN_LEVEL, new_effects, 1)
            presence, _ = compute_presence_and_weights(predictor)
        observed = mean_presence[..., : presence_sums.shape[-1]]
        presence_sums[0, span] += observed.sum(axis=1)
        presence_sums[1, span] += np.einsum("rds,rds->rs", observed, observed)
        chunk = draws[span]
        chunk[..., 0] = np.vecdot(presence, multiplicity)
        chunk[..., 1] = chunk[..., 0] - np.vecdot(presence * presence, multiplicity)
        chunk[..., 2] = np.vecdot(mean_presence, multiplicity)
        chunk[..., 3:] = batch.compute_diversity(measure, weights)
    return draws
