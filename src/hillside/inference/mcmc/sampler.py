"""The MCMC driver: warm up, then lengthen the chains until they converge or exceed a budget.

Cost is counted in row × block evaluations, not time, so that a seed's result is reproducible.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from hillside import progress
from hillside.array_types import FloatArray, IntArray
from hillside.data.survey import Records, Survey
from hillside.diversity.measure import DiversityMeasure
from hillside.errors import NotEstimableError
from hillside.inference.diagnostics import StoppingRule, compute_diagnostics
from hillside.inference.draws import (
    CHAIN_COUNT,
    Posterior,
    label_hyperparameters,
    label_random_sd,
    label_trait_coefficients,
)
from hillside.inference.mcmc.adaptation import adapt_tuning, initialize_tuning, pool_traces
from hillside.inference.mcmc.chain_pool import ChainPool
from hillside.inference.mcmc.chains import (
    Chain,
    allocate_trace,
    initialize_chain,
    restart_trapped_chains,
)
from hillside.inference.mcmc.data_layout import (
    ObservationKernel,
    PackedObservations,
    pack_observations,
    rank_species_by_detections,
)
from hillside.inference.mcmc.heterogeneity_adaptation import retain_mode_draws
from hillside.inference.mcmc.n_mixture import NEGATIVE_BINOMIAL_KERNEL, POISSON_KERNEL
from hillside.inference.mcmc.occupancy import OCCUPANCY_KERNEL
from hillside.inference.mcmc.random_layout import RandomLayout, build_random_layout, locate_terms
from hillside.inference.mcmc.royle_nichols import ROYLE_NICHOLS_KERNEL
from hillside.inference.mcmc.state import (
    HETEROGENEITY,
    SHARED_NAMES,
    KernelModel,
    Trace,
    Tuning,
    view_hyperparameters,
)
from hillside.inference.mcmc.trace import SpeciesDrawLoader, TraceChunk, extend_chunks
from hillside.inference.mcmc.trait_layout import NO_TRAITS, TraitLayout, build_trait_layout
from hillside.inference.simd.jit import report_compilation
from hillside.inference.simd.vector import LANE_COUNT, count_blocks, unpack_blocks
from hillside.messages import format_option
from hillside.models.n_mixture import NEGATIVE_BINOMIAL_MIXTURE, POISSON_MIXTURE
from hillside.models.observation import ObservationModel
from hillside.models.occupancy import OccupancyModel
from hillside.models.priors import ClippedNormal
from hillside.models.spec import ModelSpec
from hillside.parallel.tasks import WorkerConfig
from hillside.progress import ProgressCallback

KERNELS: dict[ObservationModel, ObservationKernel] = {
    POISSON_MIXTURE: POISSON_KERNEL,
    NEGATIVE_BINOMIAL_MIXTURE: NEGATIVE_BINOMIAL_KERNEL,
}

# With more coefficients than this, slopes use coordinate moves.
MAX_FULL_MOVE_COEFFICIENTS = 10
# The (draw count, learning rate) of the initial warm-up windows.
_INITIAL_WINDOWS = (20, 0.4), (24, 0.3), (40, 0.2)
_DOUBLING_WINDOW_DRAWS = 80
# In a window of this length, one chain gives enough draws to tune its mode of the heterogeneity.
_MODE_WINDOW_DRAWS = 72
# In a shorter window, a chain may not have reached its mode.
_MIN_RESTART_SWEEPS = 40
_WARMUP_ESS = 16
# A short warm-up can miss a tail of the heterogeneity, in which its tuning then traps the chains.
_REPEAT_WARMUP_GROWTH, _MAX_WARMUP_REPEATS = 3.5, 2
_REPEATED_WINDOW_DRAW_BOUNDS, _MAX_WINDOW_ROWS = (80, 400), 200_000
_PILOT_ESS = 50
_MAX_PLANNED_SWEEPS_PER_ESS = 40
# R-hat rarely falls to 1.01 with fewer effective draws than this.
_MIN_ESS = 500
_BUDGET_SWEEPS_PER_ESS = 1500
_MIN_BUDGET_PER_ESS = 3e7
# Unobserved species beyond this multiple of the observed ones draw on a much smaller budget.
_UNOBSERVED_ALLOWANCE = 8
_EXCESS_BUDGET_PER_ESS = 1e6
_EXCESS_SWEEPS_PER_ESS = 30
_HETEROGENEITY_COST_FACTOR = 3
_RANDOM_INTERVAL_BOUNDS = 1, 3
_MONITORED_FIELDS = (
    "hyperparameters",
    "shared",
    "random_sd",
    "trait_coefficients",
    "unobserved_count",
)

type DataPacker = Callable[[Records, ModelSpec, ObservationKernel, IntArray], PackedObservations]
type PilotCheck = Callable[[Posterior], bool]


def sample_posterior(
    survey: Survey,
    spec: ModelSpec,
    *,
    measure: DiversityMeasure,
    stopping_rule: StoppingRule,
    rng: np.random.Generator,
    thread_count: int | None,
    pilot_check: PilotCheck | None = None,
    pack_data: DataPacker = pack_observations,
) -> Posterior:
    """Run `CHAIN_COUNT` chains until `stopping_rule` is satisfied.

    If `pilot_check` rejects a short pilot run, that run is returned unconverged.
    """
    records, observed_count = survey.records, len(survey.species)
    if records is None or not observed_count:
        raise NotEstimableError("needs at least one detection in records of visits")
    ranks = rank_species_by_detections(spec.observation.get_observations(records), observed_count)
    layout = build_random_layout(spec)
    traits = build_trait_layout(spec.design.traits, ranks, layout.null_basis)
    model = build_kernel_model(spec, observed_count, traits)
    with report_compilation():
        data = pack_data(records, spec, get_kernel(spec.observation), ranks)
        theta, detections = _estimate_initial_values(records, data, model)
        tuning = initialize_tuning(model, theta, detections)
        seeds = rng.integers(2**63, size=CHAIN_COUNT)
        chains = [
            initialize_chain(data, model, layout, theta, seed, index)
            for index, seed in enumerate(seeds)
        ]
        # An empty run compiles the kernels in this thread, which can receive an interrupt.
        chains[0].fill_trace(tuning, allocate_trace(model, layout, 0, 1), 1)

    with ThreadPoolExecutor(min(WorkerConfig(thread_count).core_count, CHAIN_COUNT)) as executor:
        pool = ChainPool(chains, executor)
        sampler = _Sampler(pool, spec, data, model, layout, ranks, measure, stopping_rule, tuning)
        return sampler.sample_until_converged(sampler.run_warmup(), pilot_check)


def get_kernel(observation: ObservationModel) -> ObservationKernel:
    if isinstance(observation, OccupancyModel):
        return ROYLE_NICHOLS_KERNEL if observation.heterogeneity_prior else OCCUPANCY_KERNEL
    return KERNELS[observation]


def build_kernel_model(
    spec: ModelSpec, observed_count: int, traits: TraitLayout = NO_TRAITS
) -> KernelModel:
    skew_prior, heterogeneity_prior = (
        ClippedNormal._make(map(float, spec.shared_priors.get(name, (0, 1, 0, 0))))
        for name in SHARED_NAMES
    )
    return KernelModel(
        coefficient_count=spec.effects.count,
        detection_index=spec.effects.detection.start,
        observed_count=observed_count,
        observed_block_count=count_blocks(observed_count),
        unobserved_shape=spec.get_unobserved_shape(observed_count),
        is_correlated=spec.effects.is_correlated,
        has_log_link=get_kernel(spec.observation).has_log_link,
        uses_coordinate_moves=spec.effects.count > MAX_FULL_MOVE_COEFFICIENTS,
        mean_location=spec.prior_locations,
        mean_scale=float(spec.priors.mean_scale),
        sd_scale=float(spec.priors.sd_scale),
        correlation_shape=float(spec.priors.correlation_shape),
        has_skew="skew" in spec.shared_priors,
        has_heterogeneity="heterogeneity" in spec.shared_priors,
        skew_prior=skew_prior,
        heterogeneity_prior=heterogeneity_prior,
        shared_level_count=locate_terms(spec.design)[2],
        stores_all_species=bool(spec.effects.skew_prior or spec.design.traits),
        traits=traits,
    )


def _estimate_initial_values(
    records: Records, data: PackedObservations, model: KernelModel
) -> tuple[FloatArray, FloatArray]:
    """Return coefficients from naive rates, and detection totals, both by packed index."""
    site_count, species_count = len(records.sites), model.observed_count
    min_units = data.site_tables.min_units.sum(axis=1, dtype=float).ravel()[:species_count]
    detections = unpack_blocks(data.detection_sums)[:species_count, model.detection_index]
    visits_per_site = records.repeats.sum(dtype=np.float32) / site_count
    rate = np.clip(detections / (min_units * visits_per_site + 1), 0.01, 0.8)
    theta = np.zeros((species_count, model.coefficient_count))
    denominator = site_count if model.has_log_link else site_count + 1 - min_units
    theta[:, 0] = np.log(np.maximum(min_units, 0.5) / denominator)
    theta[:, model.detection_index] = np.log(rate / (1 - rate)) - data.visits.offset.mean()
    return theta, detections


@dataclass(eq=False)
class _Sampler:
    pool: ChainPool
    spec: ModelSpec
    data: PackedObservations
    model: KernelModel
    layout: RandomLayout
    ranks: IntArray
    measure: DiversityMeasure
    stopping_rule: StoppingRule
    tuning: Tuning
    tuning_trace: Trace | None = None
    warmup_cost: float = 0.0
    warmup_repeat_count: int = 0

    @property
    def planned_ess(self) -> int:
        return max(self.stopping_rule.target_ess, _MIN_ESS)

    @property
    def cost_budget(self) -> float:
        cost_per_ess = self._estimate_cost(_BUDGET_SWEEPS_PER_ESS, 0)
        return self.planned_ess * max(cost_per_ess, _MIN_BUDGET_PER_ESS)

    def _estimate_cost(self, sweep_count: int, unobserved_count: float) -> float:
        data, model = self.data, self.model
        row_count = len(data.sites.offset) + len(data.visits.offset) + 25 * model.coefficient_count
        block_count = model.observed_block_count + unobserved_count / LANE_COUNT
        return sweep_count * row_count * 4 * block_count

    def _set_unobserved_budget(self) -> None:
        """Bound the work on draws of richness far above the observed, which mix most slowly."""
        lane_count = self.model.observed_block_count * LANE_COUNT
        cost_per_species = self._estimate_cost(CHAIN_COUNT, 0) / lane_count
        if self.model.has_heterogeneity:
            cost_per_species *= _HETEROGENEITY_COST_FACTOR
        budget_per_ess = max(_EXCESS_BUDGET_PER_ESS, self._estimate_cost(_EXCESS_SWEEPS_PER_ESS, 0))
        for chain in self.pool.chains:
            counters = chain.state.counters
            counters.unobserved_allowance = _UNOBSERVED_ALLOWANCE * lane_count
            counters.unobserved_budget = self.planned_ess * budget_per_ess / cost_per_species

    def run_warmup(self) -> float:
        """Adapt in doubling windows until the chains mix. Return the sweeps per effective draw."""
        self._set_unobserved_budget()
        with progress.track_task("Tuning the sampler") as report_progress:
            for draw_count, learning_rate in _INITIAL_WINDOWS:
                self._run_window(draw_count, 1, learning_rate, report_progress, is_initial=True)
            if self.model.has_heterogeneity:
                self._run_window(_MODE_WINDOW_DRAWS, 1, 0.15, report_progress, is_initial=True)
            thinning = 1
            while True:
                ess = self._adapt_schedule(_DOUBLING_WINDOW_DRAWS, thinning, report_progress)
                if ess >= _WARMUP_ESS or self.warmup_cost > self.cost_budget / 20:
                    return CHAIN_COUNT * _DOUBLING_WINDOW_DRAWS * thinning / ess
                thinning *= 2

    def _repeat_warmup(self, sweep_count: int) -> float:
        """Adapt in one window of `sweep_count` sweeps. Return the sweeps per effective draw."""
        row_count = self.model.observed_block_count * self.model.coefficient_count
        draw_count = int(np.clip(_MAX_WINDOW_ROWS // row_count, *_REPEATED_WINDOW_DRAW_BOUNDS))
        thinning = math.ceil(sweep_count / draw_count)
        with progress.track_task("Tuning the sampler again") as report_progress:
            ess = self._adapt_schedule(draw_count, thinning, report_progress)
        return CHAIN_COUNT * draw_count * thinning / ess

    def _adapt_schedule(self, draw_count: int, thinning: int, report: ProgressCallback) -> float:
        """Run a window, and make fewer of the moves that mix well. Return its minimum ESS."""
        traces = self._run_window(draw_count, thinning, 0.1 / thinning**0.5, report)
        monitored = self._label_draws(
            *(np.stack([getattr(t, field) for t in traces]) for field in _MONITORED_FIELDS)
        )
        ess_by_name = compute_diagnostics(monitored).set_index("quantity")["ess"]
        ess = max(ess_by_name.min(), 1)
        if ess_by_name.get("heterogeneity", 0) > 2 * ess:
            step_count = math.ceil(self.tuning.heterogeneity_step_count / 2)
            self.tuning = self.tuning._replace(heterogeneity_step_count=step_count)
        if names := list(label_random_sd(self._split_random_sd(traces[0].random_sd))):
            interval = np.clip(ess_by_name[names].min() / ess, *_RANDOM_INTERVAL_BOUNDS)
            self.tuning = self.tuning._replace(random_interval=int(interval))
        return ess

    def _run_window(
        self,
        draw_count: int,
        thinning: int,
        learning_rate: float,
        report: ProgressCallback,
        is_initial: bool = False,
    ) -> list[Trace]:
        """Run one warm-up window, and update `tuning` and `warmup_cost`."""
        model, sweep_count = self.model, draw_count * thinning

        def run_chain(chain: Chain) -> Trace:
            trace = allocate_trace(
                model, self.layout, draw_count, model.observed_block_count, is_warmup=True
            )
            tuning = self.tuning
            # A chain that leaves the bound early cannot return until that mode is tuned.
            is_at_bound = chain.state.shared[HETEROGENEITY] <= model.heterogeneity_prior.lower
            if is_initial and is_at_bound and chain is self.pool.chains[-1]:
                tuning = tuning._replace(heterogeneity_step_count=0, jump_count=0)
            return chain.fill_trace(tuning, trace, thinning, learning_rate)

        traces = self.pool.map_chains(run_chain, sweep_count, report)
        self.warmup_cost += sum(
            self._estimate_cost(sweep_count, trace.unobserved_count.mean()) for trace in traces
        )
        states = [chain.state for chain in self.pool.chains]
        if sweep_count < _MIN_RESTART_SWEEPS:
            pooled = pool_traces(traces)
        else:
            pooled = pool_traces(restart_trapped_chains(model, states, traces))
            if self.tuning_trace:
                pooled = retain_mode_draws(model, pooled, self.tuning_trace)
            self.tuning_trace = pooled
        self.tuning = adapt_tuning(model, states, pooled, self.layout.null_basis)
        return traces

    def sample_until_converged(
        self, sweeps_per_ess: float, pilot_check: PilotCheck | None
    ) -> Posterior:
        """Return converged draws, or the pilot run if `pilot_check` rejects it."""
        # One excursion in warm-up can inflate the estimate, so the first run has a limit.
        sweeps_per_ess = min(sweeps_per_ess, _MAX_PLANNED_SWEEPS_PER_ESS)
        thinning = max(1, round(sweeps_per_ess / 3))
        chunks: dict[Chain, list[TraceChunk]] = {chain: [] for chain in self.pool.chains}
        initial_ess = _PILOT_ESS if pilot_check else min(self.planned_ess / 2, 2000)
        length, increment = 0, math.ceil(initial_ess * sweeps_per_ess / (thinning * CHAIN_COUNT))
        # The interval of the progress bar that the current increment covers.
        start, stop = 0.0, initial_ess / self.planned_ess

        def extend_chain(chain: Chain) -> None:
            extend_chunks(
                chain, chunks[chain], self.tuning, increment, thinning, self.measure, self.ranks
            )

        def report_increment(fraction: float) -> None:
            report_progress(start + fraction * (stop - start))

        description = f"Sampling the {self.spec.observation.name} model"
        with progress.track_task(description, 1.0) as report_progress:
            while True:
                self.pool.map_chains(extend_chain, increment * thinning, report_increment)
                posterior = self._build_posterior(list(chunks.values()))
                if pilot_check and not length and not pilot_check(posterior):
                    return posterior
                if self.stopping_rule.is_satisfied(posterior.diagnostics):
                    return posterior
                length += increment
                growth, required_growth = self._compute_growth_factors(posterior, thinning)
                if required_growth > _REPEAT_WARMUP_GROWTH and self._is_mistuned(posterior):
                    break
                increment = math.ceil(length * (growth - 1))
                start, stop = stop, stop + 0.9 * (1 - stop) * (growth - 1) / (required_growth - 1)
        self.warmup_repeat_count += 1
        self.warmup_cost += self._estimate_cost(posterior.draw_count * thinning, 0)
        return self.sample_until_converged(self._repeat_warmup(length * thinning), None)

    def _is_mistuned(self, posterior: Posterior) -> bool:
        """Whether the heterogeneity mixes most slowly, and another warm-up is allowed."""
        slowest = posterior.diagnostics.sort_values("ess")["quantity"].iloc[0]
        return slowest == "heterogeneity" and self.warmup_repeat_count < _MAX_WARMUP_REPEATS

    def _compute_growth_factors(self, posterior: Posterior, thinning: int) -> tuple[float, float]:
        """Return the next factor for the chain length, and the factor needed for `planned_ess`.

        Raises `ConvergenceError` if the remaining budget is too small.
        """
        required = max(self.planned_ess * 1.1 / max(posterior.diagnostics["ess"].min(), 1), 1.25)
        unobserved_count = float((posterior.richness - self.model.observed_count).mean())
        cost = self._estimate_cost(posterior.draw_count * thinning, unobserved_count)
        maximum = (self.cost_budget - self.warmup_cost) / cost
        if maximum < 1.1 or (maximum < 10 and required > 2 * maximum):
            hint = f"A larger {format_option('ess')} allows a longer run."
            raise self.stopping_rule.build_error(posterior.diagnostics, self.spec, hint)
        return min(required, maximum, 4), required

    def _build_posterior(self, chains: list[list[TraceChunk]]) -> Posterior:
        hyperparameters, shared, random_sd, traits, unobserved_count, diversity = (
            np.stack([np.concatenate([getattr(c, field) for c in chunks]) for chunks in chains])
            for field in (*_MONITORED_FIELDS, "diversity")
        )
        monitored = self._label_draws(hyperparameters, shared, random_sd, traits, unobserved_count)
        mean, sd, correlation = self._split_hyperparameters(hyperparameters)
        all_chunks = [chunk for chunks in chains for chunk in chunks]
        return Posterior(
            names=self.spec.effects.names,
            mean=mean,
            sd=sd,
            correlation=correlation,
            observed_species_count=self.model.observed_count,
            richness=self.model.observed_count + unobserved_count,
            diversity=diversity,
            diagnostics=compute_diagnostics(monitored | self.measure.label_draws(diversity)),
            get_species_draws=SpeciesDrawLoader(self.model, self.layout, self.ranks, all_chunks),
            shared={name: monitored[name] for name in self.spec.shared_priors},
            random_sd=self._split_random_sd(random_sd),
            trait_coefficients=traits,
        )

    def _split_random_sd(self, draws: FloatArray) -> dict[str, FloatArray]:
        terms = self.spec.design.random_terms
        return {term.name: draws[..., index] for index, term in enumerate(terms)}

    def _split_hyperparameters(
        self, draws: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        _, mean, sd, correlation = view_hyperparameters(draws)
        return mean, sd, correlation[..., 0] if self.model.is_correlated else None

    def _label_draws(
        self,
        hyperparameters: FloatArray,
        shared: FloatArray,
        random_sd: FloatArray,
        trait_coefficients: FloatArray,
        unobserved_count: IntArray,
    ) -> dict[str, FloatArray]:
        """Key the monitored quantities, other than diversity, by name."""
        parts = self._split_hyperparameters(hyperparameters)
        richness: dict[str, FloatArray] = {"richness": unobserved_count.astype(float)}
        labeled = {name: shared[..., SHARED_NAMES.index(name)] for name in self.spec.shared_priors}
        labeled |= label_random_sd(self._split_random_sd(random_sd))
        labeled |= label_trait_coefficients(trait_coefficients)
        return richness | label_hyperparameters(self.spec.effects.names, *parts) | labeled
