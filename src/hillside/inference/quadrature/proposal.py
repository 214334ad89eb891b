"""A mixture of Student-t distributions, fitted to weighted points."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from hillside.array_types import FloatArray

DEGREES_OF_FREEDOM = 6.0
WIDE_DEGREES_OF_FREEDOM = 4.0
WIDE_WEIGHT = 0.15
WIDE_SCALE = 1.6
POINTS_PER_COMPONENT = 90
MAX_COMPONENTS = 8
EM_ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class StudentMixture:
    weights: FloatArray
    centers: FloatArray
    cholesky_factors: FloatArray
    """Lower Cholesky factors of the scale matrices."""
    degrees: FloatArray

    def sample_points(self, count: int, rng: np.random.Generator) -> FloatArray:
        component = rng.choice(len(self.weights), count, p=self.weights)
        degrees = self.degrees[component]
        noise = rng.standard_normal((count, self.centers.shape[1]))
        noise *= np.sqrt(degrees / rng.chisquare(degrees))[:, None]
        return self.centers[component] + np.einsum(
            "nij,nj->ni", self.cholesky_factors[component], noise
        )

    def compute_component_log_densities(self, points: FloatArray) -> FloatArray:
        """Component × point: the log of weight times density."""
        dimension = points.shape[1]
        whitened = np.linalg.inv(self.cholesky_factors) @ (points.T - self.centers[:, :, None])
        distance = np.einsum("kin,kin->kn", whitened, whitened)
        degrees = self.degrees
        constant = (
            np.log(self.weights)
            + gammaln((degrees + dimension) / 2)
            - gammaln(degrees / 2)
            - dimension / 2 * np.log(degrees * np.pi)
            - np.log(np.diagonal(self.cholesky_factors, axis1=1, axis2=2)).sum(axis=1)
        )
        log_kernel = (degrees[:, None] + dimension) / 2 * np.log1p(distance / degrees[:, None])
        return constant[:, None] - log_kernel

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        log_densities = self.compute_component_log_densities(points)
        peak = log_densities.max(axis=0)
        return peak + np.log(np.exp(log_densities - peak).sum(axis=0))


def build_single_component(center: FloatArray, scales: FloatArray) -> StudentMixture:
    return StudentMixture(
        np.ones(1), center[None], np.diag(scales)[None], np.array([DEGREES_OF_FREEDOM])
    )


def combine_mixtures(mixtures: list[StudentMixture], weights: FloatArray) -> StudentMixture:
    return StudentMixture(
        np.concatenate([w * each.weights for w, each in zip(weights, mixtures, strict=True)]),
        np.concatenate([each.centers for each in mixtures]),
        np.concatenate([each.cholesky_factors for each in mixtures]),
        np.concatenate([each.degrees for each in mixtures]),
    )


def compute_effective_size(weights: FloatArray) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def fit_mixture(points: FloatArray, weights: FloatArray) -> StudentMixture:
    """Fit components by EM, in number proportional to the ESS, plus one heavy-tailed."""
    count = compute_effective_size(weights)
    is_retained = weights > 1e-4 * weights.mean()
    points, weights = points[is_retained], weights[is_retained] * count / weights[is_retained].sum()
    center = weights @ points / count
    covariance = (weights * (points - center).T) @ (points - center) / count
    covariance += np.diag(np.diag(covariance)) * 1e-6

    component_count = int(np.clip(count // POINTS_PER_COMPONENT, 1, MAX_COMPONENTS))
    # Initialise with slices along the principal axis, which approximate a curved ridge.
    scales = np.sqrt(np.diag(covariance))
    projection = (points / scales) @ np.linalg.eigh(covariance / np.outer(scales, scales))[1][:, -1]
    order = np.argsort(projection)
    slices = np.minimum(
        np.cumsum(weights[order]) * component_count // count, component_count - 1
    ).astype(int)
    membership = np.zeros((component_count, len(points)))
    membership[slices, order] = 1

    mixture = _fit_components(points, membership * weights, covariance)
    for _ in range(EM_ITERATIONS if component_count > 1 else 0):
        log_densities = mixture.compute_component_log_densities(points)
        membership = np.exp(log_densities - log_densities.max(axis=0))
        mixture = _fit_components(
            points, membership * (weights / membership.sum(axis=0)), covariance
        )
    return StudentMixture(
        np.append(mixture.weights * (1 - WIDE_WEIGHT), WIDE_WEIGHT),
        np.vstack([mixture.centers, center]),
        np.concatenate([mixture.cholesky_factors, [WIDE_SCALE * np.linalg.cholesky(covariance)]]),
        np.append(mixture.degrees, WIDE_DEGREES_OF_FREEDOM),
    )


def _fit_components(
    points: FloatArray, membership: FloatArray, total_covariance: FloatArray
) -> StudentMixture:
    mass = membership.sum(axis=1) + 1e-9
    centers = membership @ points / mass[:, None]
    deviations = points.T - centers[:, :, None]
    scatter = (deviations * membership[:, None]) @ deviations.transpose(0, 2, 1)
    # Shrinkage towards the total covariance prevents singular components.
    covariances = (scatter + 3 * total_covariance) / (mass[:, None, None] + 3)
    return StudentMixture(
        mass / mass.sum(),
        centers,
        np.linalg.cholesky(covariances),
        np.full(len(mass), DEGREES_OF_FREEDOM),
    )
