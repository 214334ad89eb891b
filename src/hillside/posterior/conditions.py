"""The covariate values that are contrasted, and the contrasts among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from hillside.array_types import FloatArray
from hillside.models.design import Design
from hillside.models.formula_columns import ColumnEncoder

MAX_STEPS = 6
MAX_LISTED_VALUES = 4
CONTRAST_QUANTILES = (0.1, 0.9)
PROBE_ROW_COUNT = 5


@dataclass(frozen=True, eq=False)
class FormulaData:
    """The fixed terms of one formula, with their raw covariates by site or by visit."""

    encoder: ColumnEncoder | None
    covariates: pd.DataFrame

    @classmethod
    def from_design(cls, design: Design, *, is_detection: bool) -> FormulaData:
        if is_detection:
            return cls(design.visit_columns, design.visit_covariates)
        return cls(design.site_columns, design.site_covariates)

    def encode_conditions(self, conditions: pd.DataFrame, rows: Sequence[int]) -> FloatArray:
        """Return condition × row × coefficient: `rows`, with the covariates of `conditions` set."""
        if self.encoder is None:
            return np.ones((len(conditions), len(rows), 1))
        frame = self.covariates.iloc[np.tile(rows, len(conditions))].reset_index(drop=True)
        for name in conditions.columns.intersection(frame.columns):
            frame[name] = np.repeat(conditions[name].to_numpy(), len(rows))
        return self.encoder.encode_rows(frame).reshape(len(conditions), len(rows), -1)

    def list_terms(self) -> list[tuple[str, ...]]:
        """Return each covariate alone, then each pair that shares a term."""
        if self.encoder is None:
            return []
        formula, names = self.encoder.formula, list(map(str, self.covariates))
        terms = [formula.find_covariates(str(term)) for term in self.encoder.spec.term_indices]
        candidates = [*combinations(names, 1), *combinations(names, 2)]
        return [subset for subset in candidates if any(set(subset) <= term for term in terms)]


@dataclass(frozen=True, eq=False)
class ContrastFamily:
    """The conditions of one covariate or of a pair, and the contrasts among them."""

    term: str
    conditions: pd.DataFrame
    """Condition × covariate, indexed by label."""
    weights: pd.DataFrame
    """Contrast × condition, indexed by label."""


def format_level(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def build_contrast_families(design: Design, *, is_detection: bool) -> list[ContrastFamily]:
    """Build a family for each covariate, and each interacting pair, of one formula."""
    terms = FormulaData.from_design(design, is_detection=is_detection).list_terms()
    values = {term[0]: _select_values(design, term[0]) for term in terms if len(term) == 1}
    return [_build_family({name: values[name] for name in term}) for term in terms]


def _select_values(design: Design, covariate: str) -> dict[str, Any]:
    """Return the values of `covariate` to contrast, by label, with the reference first."""
    formulas = [FormulaData.from_design(design, is_detection=flag) for flag in (False, True)]
    formulas = [formula for formula in formulas if covariate in formula.covariates]
    encoder, column = formulas[0].encoder, formulas[0].covariates[covariate]
    assert encoder is not None
    if covariate in encoder.levels:
        return {format_level(level): level for level in _order_levels(encoder, covariate)}
    observed = np.unique(column)
    if steps := _find_steps(formulas, covariate, observed):
        return steps
    values = np.quantile(column, CONTRAST_QUANTILES, method="inverted_cdf")
    values = values if values[0] < values[1] else observed[[0, -1]]
    labels = [f"{value:.6g}" for value in values]
    if labels[0] == labels[1] or "e" in "".join(labels):
        labels = [format_level(float(value)) for value in values]
    return dict(zip(labels, values, strict=True))


def _order_levels(encoder: ColumnEncoder, covariate: str) -> list[Any]:
    """Return the levels of a factor in the order that relevel() or factor() gave them."""
    levels = encoder.levels[covariate]
    for expression, (_, state) in encoder.spec.encoder_state.items():
        names = encoder.formula.find_covariates(expression)
        if names == {covariate} and set(state.get("categories", ())) == set(levels):
            return sorted(levels, key=list(state["categories"]).index)
    return levels


def _find_steps(
    formulas: Sequence[FormulaData], covariate: str, observed: FloatArray
) -> dict[str, Any]:
    """Return a value from each class of `observed` that terms such as I(x > 5) tell apart.

    The result is empty if there are more than `MAX_STEPS` classes, or one for each value.
    """
    conditions, blocks = pd.DataFrame({covariate: observed}), []
    for formula in formulas:
        rows = np.linspace(0, len(formula.covariates) - 1, PROBE_ROW_COUNT).astype(int).tolist()
        blocks.append(formula.encode_conditions(conditions, rows).reshape(len(observed), -1))
    classes = pd.factorize(np.unique(np.hstack(blocks).round(9), axis=0, return_inverse=True)[1])[0]
    if not 1 < classes.max() + 1 <= min(MAX_STEPS, len(observed) - 1):
        return {}
    steps = {}
    for index in range(classes.max() + 1):
        members = np.flatnonzero(classes == index)
        labels = [format_level(float(value)) for value in observed[members]]
        is_range = len(members) > 1 and np.ptp(members) == len(members) - 1
        listed = labels if len(labels) <= MAX_LISTED_VALUES else [*labels[:3], "…"]
        label = f"{labels[0]} to {labels[-1]}" if is_range else f"({','.join(listed)})"
        steps[labels[0] if len(members) == 1 else label] = observed[members[0]]
    return steps


def _build_family(values: dict[str, dict[str, Any]]) -> ContrastFamily:
    labels = [
        ", ".join(f"{name} = {label}" for name, label in zip(values, cell, strict=True))
        for cell in product(*values.values())
    ]
    cells = list(product(*(by_label.values() for by_label in values.values())))
    contrasts = dict(_iterate_contrasts(values))
    return ContrastFamily(
        ":".join(values),
        pd.DataFrame(cells, index=labels, columns=list(values)),
        pd.DataFrame(np.array(list(contrasts.values())), index=list(contrasts), columns=labels),
    )


def _iterate_contrasts(values: dict[str, dict[str, Any]]) -> Iterator[tuple[str, FloatArray]]:
    """Yield each contrast's label and its weights on the conditions."""
    levels = {
        name: dict(zip(by_label, np.eye(len(by_label)), strict=True))
        for name, by_label in values.items()
    }
    differences = {
        name: {f"{name}: {b} - {a}": rows[b] - rows[a] for a, b in combinations(rows, 2)}
        for name, rows in levels.items()
    }
    if len(values) == 1:
        yield from next(iter(differences.values())).items()
        return
    first, second = values
    for (label, row), (level, indicator) in product(
        differences[first].items(), levels[second].items()
    ):
        yield f"{label} | {second} = {level}", np.kron(row, indicator)
    for (label, row), (level, indicator) in product(
        differences[second].items(), levels[first].items()
    ):
        yield f"{label} | {first} = {level}", np.kron(indicator, row)
    for (label, row), (other_label, other_row) in product(
        differences[first].items(), differences[second].items()
    ):
        yield f"({label}) x ({other_label})", np.kron(row, other_row)
