"""The interface of an estimation method, and the context in which it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hillside.analysis.settings import Settings
from hillside.data.survey import Datatype, Survey
from hillside.errors import ConvergenceError, NotEstimableError
from hillside.results.method_result import Diversity, MethodEstimate, MethodResult
from hillside.rng import create_rng

NO_SPECIES_REASON = "no species was observed"


@dataclass(frozen=True, eq=False)
class AnalysisContext:
    """One assemblage, its settings, and a cache of intermediate results that methods share."""

    survey: Survey
    settings: Settings
    _cache: dict[Callable[..., Any], Any] = field(default_factory=dict, repr=False)

    def create_rng(self, stream_name: str) -> np.random.Generator:
        return create_rng(self.settings.seed, self.survey.name, stream_name)

    def compute_cached[T](self, compute: Callable[[AnalysisContext], T]) -> T:
        """Return `compute(self)`, cached by function. A `ConvergenceError` is cached too."""
        if compute not in self._cache:
            try:
                self._cache[compute] = compute(self)
            except ConvergenceError as error:
                self._cache[compute] = error
        if isinstance(self._cache[compute], ConvergenceError):
            raise self._cache[compute]
        return self._cache[compute]


@dataclass(frozen=True)
class Method:
    """An entry of the method registry."""

    name: str
    summary: str
    """A description with its citation, for the report's methods section."""
    run: Callable[[AnalysisContext], MethodEstimate]
    """Raises `NotEstimableError` if the sample has no estimate."""
    get_unsupported_reason: Callable[[AnalysisContext], str | None]
    """Returns the unmet data requirement ("needs ..."), or None if the data are supported."""
    datatype: Datatype | None = None
    """The datatype that weights species. None means `Settings.datatype`."""
    richness_only: bool = False
    model_options: tuple[str, ...] = ()
    """The names in `registry.MODEL_OPTIONS` that the method reads from the settings."""
    run_attribute: Callable[[AnalysisContext, str], MethodEstimate] | None = None
    """As `run`, for the kind "phylogenetic" or "functional". None if the method has neither."""


def run_method(method: Method, context: AnalysisContext) -> MethodResult:
    """Apply `method` to `context.survey`.

    On `NotEstimableError` or `ConvergenceError`, estimates are NaN and `note` holds the message.
    """
    outcome, has_converged = _run_guarded(method, method.run, context)
    attribute_outcomes = {}
    if (run := method.run_attribute) is not None:
        for kind in context.settings.attribute_kinds:
            attribute_outcomes[kind], _ = _run_guarded(method, run, context, kind)
    name = context.survey.name
    return MethodResult(name, method.name, outcome, has_converged, attribute_outcomes)


def _run_guarded(
    method: Method, run: Callable[..., MethodEstimate], context: AnalysisContext, *arguments: str
) -> tuple[MethodEstimate, bool]:
    """Return the estimate of `run`, and whether its sampler converged."""
    reason, has_converged = method.get_unsupported_reason(context), True
    if reason is None:
        try:
            return run(context, *arguments), True
        except (NotEstimableError, ConvergenceError) as error:
            reason, has_converged = str(error), isinstance(error, NotEstimableError)
    orders = (0.0,) if method.richness_only else context.settings.orders
    return MethodEstimate(tuple(Diversity(q, note=reason) for q in orders)), has_converged
