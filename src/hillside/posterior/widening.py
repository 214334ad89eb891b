"""Posterior draws, widened by two sources of error that the likelihood leaves out.

One is dependence among the species at a site, which `shared_sites` estimates. The other is the
form of heterogeneous detection: forms that fit equally well correct the observed values by
different amounts (Link 2003). So that correction has a prior SD.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hillside.array_types import FloatArray

ANCHOR_ORDERS = (0.0, 0.5, 1.0, 2.0, 4.0)
"""The added SD is estimated at these orders, and interpolated between them."""
CORRECTION_RELATIVE_SD, MAX_CORRECTION_SD = 0.25, 0.025
"""A large correction has a wide posterior of its own, so its prior SD is bounded."""


@dataclass(frozen=True, eq=False)
class SiteVariance:
    """The last axes index the Hill numbers at `ANCHOR_ORDERS`, then mean site richness."""

    shared_variance: FloatArray
    """On the log scale. It is 0 for a model that treats species as independent."""
    correction: FloatArray
    """log(estimate / observed), times the posterior mean of min(heterogeneity, 1)."""
    draws: FloatArray
    """Thinned, and not widened."""
    observed_count: int
    max_correction_sd: float = MAX_CORRECTION_SD

    @cached_property
    def added_sd(self) -> FloatArray:
        correction_sd = CORRECTION_RELATIVE_SD * np.abs(self.correction)
        return np.sqrt(
            self.shared_variance + np.minimum(correction_sd, self.max_correction_sd) ** 2
        )

    def widen_diversity(
        self, draws: FloatArray, orders: Sequence[float], rng: np.random.Generator
    ) -> FloatArray:
        """Multiply by log-normal noise. The last axis of `draws` indexes the sorted `orders`."""
        if not self.added_sd.any():
            return draws
        widened = draws * self.sample_noise(draws.shape, orders, rng)
        # Noise must not take an effective number of species below 1.
        widened = np.maximum(widened, np.minimum(draws, 1))
        if orders[0] == 0:
            widened[..., 0] = np.maximum(np.round(widened[..., 0]), self.observed_count)
        return np.minimum.accumulate(widened, axis=-1)

    def sample_noise(
        self, shape: tuple[int, ...], orders: Sequence[float], rng: np.random.Generator
    ) -> FloatArray:
        """Draw log-normal factors of `shape`, with one normal score for all `orders` of a draw."""
        sds = np.interp(orders, ANCHOR_ORDERS, self.added_sd[:-1])
        return np.exp(rng.standard_normal((*shape[:-1], 1)) * sds)

    def sample_site_richness(self, rng: np.random.Generator) -> FloatArray:
        noise = self.added_sd[-1] * rng.standard_normal(len(self.draws))
        return self.draws[:, -1] * np.exp(noise)

    def compute_sd_ratios(self) -> dict[str, float]:
        """Return each statistic's SD on the log scale after widening, over that before."""
        names = [*(f"hill_{q:g}" for q in ANCHOR_ORDERS), "site_richness"]
        variance = np.log(self.draws).var(axis=0) + 1e-12
        return dict(zip(names, np.sqrt(1 + self.added_sd**2 / variance).tolist(), strict=True))
