"""The scale on which effects are reported: original units, within the surveyed data.

In x + x², the coefficient of x is the slope at x = 0, which may be far from any site. So each power
or product of a numeric covariate is replaced by its residual on the lower-order terms that it
contains, as in poly(). Those terms then describe the surveyed sites as a whole.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hillside.array_types import FloatArray, IntArray
from hillside.models.formula_columns import ColumnEncoder, list_lower_order_columns
from hillside.posterior.conditions import FormulaData
from hillside.posterior.predictive import FittedModel

_COMPARISON = re.compile(r"[<>]|[=!]=")
_POWER_OR_PRODUCT = re.compile(r"^poly\(|^I\(.*(?:\*\*|v\d+_.*\*.*v\d+_)")


@dataclass(frozen=True, eq=False)
class EffectScales:
    """Rows are `ModelSpec.effect_names`."""

    transform: FloatArray
    """`coefficients @ transform.T` are the reported effects."""
    sd: FloatArray
    """The SD of each effect's column, or NaN unless the column is purely numeric."""


def compute_effect_scales(fitted: FittedModel) -> EffectScales:
    spec, records = fitted.spec, fitted.records
    site_weights = np.ones(len(records.sites), dtype=np.int64)
    matrices, sds = zip(
        describe_formula(FormulaData.from_design(spec.design, is_detection=False), site_weights),
        describe_formula(FormulaData.from_design(spec.design, is_detection=True), records.repeats),
        strict=True,
    )
    extra_count = len(spec.observation.extra_names)
    return EffectScales(
        block_diag(*matrices, np.eye(extra_count)) @ spec.to_original_scale,
        np.concatenate([*sds, np.full(extra_count, np.nan)]),
    )


def describe_formula(
    data: FormulaData, weights: IntArray | FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the map from the raw columns' coefficients to reported effects, and their `sd`."""
    if (encoder := data.encoder) is None:
        return np.eye(1), np.full(1, np.nan)
    raw, proportions = encoder.evaluate_raw_columns(data.covariates), weights / weights.sum()
    means = proportions @ raw
    centered = (raw - means) * np.sqrt(proportions)[:, None]
    norms = np.linalg.norm(centered, axis=0)
    # `raw @ residuals` are the reported columns.
    residuals, is_numeric = np.eye(len(means)), np.zeros(len(means), dtype=bool)
    for term, earlier_columns in list_lower_order_columns(encoder.formula, encoder.spec).items():
        columns = list(encoder.spec.term_indices[term])
        numeric_factors = [_is_numeric_factor(encoder, factor) for factor in term.factors]
        is_numeric[columns] = all(numeric_factors)
        is_product = len(numeric_factors) > 1 or _POWER_OR_PRODUCT.search(str(term))
        if not (is_product and any(numeric_factors)):
            continue
        for position, column in enumerate(columns):
            lower = earlier_columns[1:] + columns[: position * all(numeric_factors)]
            slopes = np.linalg.lstsq(centered[:, lower] / norms[lower], centered[:, column])[0]
            residuals[lower, column] = -slopes / norms[lower]
            residuals[0, column] = -means @ residuals[:, column]
    sd = np.where(is_numeric, np.linalg.norm(centered @ residuals, axis=0), np.nan)
    return np.linalg.inv(residuals), sd


def _is_numeric_factor(encoder: ColumnEncoder, factor: Any) -> bool:
    """Whether `factor`, one operand of a term's colons, is neither categorical nor a condition."""
    names = encoder.formula.find_covariates(str(factor))
    return bool(names) and names.isdisjoint(encoder.levels) and not _COMPARISON.search(str(factor))
