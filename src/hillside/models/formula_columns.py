"""Evaluation of a formula to standardised design columns, for surveyed and new rows."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic import ModelSpec
lazy from formulaic.errors import DataMismatchWarning, FormulaicError

from hillside.array_types import FloatArray, IntArray
from hillside.errors import InputError
from hillside.messages import format_list
from hillside.models.covariates import extract_new_site_covariates
from hillside.models.formula_functions import MAX_COLUMNS, build_namespace, encode_logical
from hillside.models.formula_parser import (
    Formula,
    UnsupportedTermError,
)

_LOGICAL_LEVELS = frozenset({"false", "true"})
_EXPLANATIONS = {
    r"\(\) (?:takes|got|missing)": "a function has too many or too few arguments",
    r"'str'|multiply sequence|ufunc": "a numeric argument is text",
    r"same shape": "a term does not have one value for each row",
    r"truth value": "write a range as (x > 1) * (x < 5)",
    r"out of range": "a constant is too large",
}
"""Descriptions of Python's and NumPy's errors, by pattern."""

type TermKey = frozenset[str]
"""The code of a term's factors. It is empty for the intercept."""


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    formula: Formula
    spec: Any
    labels: tuple[str, ...]
    """The labels of the standardised columns after the intercept."""
    raw_labels: tuple[str, ...]
    """The same for the raw columns, which omit each factor's reference level."""
    standardizer: FloatArray
    """`raw_columns @ standardizer` are the standardised columns."""
    numeric: frozenset[str]
    levels: dict[str, list[Any]]
    term_columns: dict[TermKey, list[int]]
    """The standardised columns of each term."""

    @property
    def raw_term_columns(self) -> dict[TermKey, list[int]]:
        return _index_terms(self.spec)

    def encode_rows(self, frame: pd.DataFrame) -> FloatArray:
        values = extract_new_site_covariates(frame, self.formula, self.numeric)
        for name, fitted_levels in self.levels.items():
            if name not in self.numeric:
                values[name] = _normalize_level_case(values[name], fitted_levels)
            unknown = values[name][~values[name].isin(fitted_levels)]
            if len(unknown):
                raise InputError(
                    f"The new sites' {name} is {unknown.tolist()[0]!r} in row {unknown.index[0]}, "
                    "a level that no surveyed site has. "
                    f"The levels are {format_list(fitted_levels)}."
                )
        if values.empty:
            return np.empty((0, self.standardizer.shape[1]))
        return self.evaluate_raw_columns(values) @ self.standardizer

    def evaluate_raw_columns(self, values: pd.DataFrame) -> FloatArray:
        """Return the intercept and the columns of `raw_labels`, for validated covariates."""
        return _evaluate_formula(self.formula, self.spec, values)[0]


def _list_factors(term: Any) -> tuple[str, ...]:
    return tuple(factor.expr for factor in term.factors if factor.expr != "1")


def _index_terms(spec: Any) -> dict[TermKey, list[int]]:
    return {frozenset(_list_factors(term)): list(c) for term, c in spec.term_indices.items()}


def list_terms(formula: Formula) -> list[tuple[str, ...]]:
    """Return the code of the factors of each term, after expanding `*`, `/` and `^`."""
    with _explain_errors(formula):
        return [_list_factors(term) for term in ModelSpec.from_spec(formula.code).formula]


def _normalize_level_case(strings: pd.Series[str], levels: list[str]) -> pd.Series[str]:
    """Replace each string that matches a level case-insensitively by that level."""
    by_case = {level.casefold(): level for level in levels}
    unknown = set(strings.unique()).difference(levels)
    return strings.replace(
        {text: by_case[text.casefold()] for text in unknown if text.casefold() in by_case}
    )


def fit_encoder(
    formula: Formula, values: pd.DataFrame, weights: IntArray | FloatArray
) -> tuple[ColumnEncoder, FloatArray]:
    numeric = frozenset(map(str, values.select_dtypes("number").columns))
    levels = {
        name: sorted(values[name].unique().tolist())
        for name in formula.variables.values()
        if name not in numeric or name in formula.as_factors
    }
    _validate_variables(formula, values, levels)
    raw, spec = _evaluate_formula(formula, None, values)
    if raw.shape[1] > MAX_COLUMNS:
        raise formula.build_error(
            f"it has {raw.shape[1]} coefficients; the limit is {MAX_COLUMNS}."
        )
    labels = [_format_column_label(formula, name) for name in spec.column_names]
    row_weights, raw_labels = weights / weights.sum(), tuple(labels[1:])
    standardizer = _compute_standardizer(formula, spec, raw, row_weights, labels)
    _validate_rank(formula, raw @ standardizer, labels)
    term_columns = _index_terms(spec)
    if any(len(fitted_levels) > 2 for fitted_levels in levels.values()) or "factor" in formula.code:
        blocks, labels = _expand_factors(
            formula, spec, values, levels, raw @ standardizer, row_weights, labels
        )
        standardizer = standardizer @ np.hstack(blocks)
        indices = iter(range(len(labels)))
        term_columns = {
            key: list(islice(indices, block.shape[1]))
            for key, block in zip(term_columns, blocks, strict=True)
        }
    encoder = ColumnEncoder(
        formula, spec, tuple(labels[1:]), raw_labels, standardizer, numeric, levels, term_columns
    )
    return encoder, raw @ standardizer


def _validate_variables(
    formula: Formula, values: pd.DataFrame, levels: dict[str, list[Any]]
) -> None:
    for name, column in values.items():
        if column.nunique() < 2:
            raise formula.build_error(
                f"{name} is {column.iloc[0]} everywhere; remove it from the formula.",
                UnsupportedTermError,
            )
    for name, fitted_levels in levels.items():
        if len(fitted_levels) > MAX_COLUMNS:
            raise formula.build_error(
                f"{name} has {len(fitted_levels):,} levels ({format_list(fitted_levels)}); "
                f"the limit is {MAX_COLUMNS}. For a random intercept, write (1|{name})."
            )


def _prepare_column(formula: Formula, column: pd.Series) -> Any:
    """Return the values, with logical text as 0 and 1 if the formula computes with it."""
    is_numeric_use = column.name in formula.in_arithmetic and _LOGICAL_LEVELS.isdisjoint(
        formula.strings.values()
    )
    if is_numeric_use and column.isin(_LOGICAL_LEVELS).all():
        return (column == "true").to_numpy(dtype=float)
    return column.to_numpy()


def _build_context(formula: Formula, data: pd.DataFrame) -> dict[str, Any]:
    """Return the functions and string constants of `formula`."""
    context = build_namespace() | formula.strings
    if formula.has_nested_terms:
        context["I"] = encode_logical
    # R compares a number with a string by their text, so year == "2020" holds for 2020.
    for alias, constant in re.findall(r"(v\d+_) [=!]= (s\d+_)", formula.code):
        if pd.api.types.is_numeric_dtype(data[alias]):
            context[constant] = float(context[constant])
    return context


@contextmanager
def _explain_errors(formula: Formula) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, DataMismatchWarning, SyntaxError, ValueError, TypeError) as error:
        reason = str(error.__cause__ or error).splitlines()[0].rstrip(".")
        reason = next(
            (text for key, text in _EXPLANATIONS.items() if re.search(key, reason)), reason
        )
        raise formula.build_error(
            f"it cannot be evaluated ({formula.restore_names(reason)})."
        ) from error


def _evaluate_formula(formula: Formula, spec: Any, values: pd.DataFrame) -> tuple[FloatArray, Any]:
    data = pd.DataFrame(
        {alias: _prepare_column(formula, values[name]) for alias, name in formula.variables.items()}
    )
    with _explain_errors(formula), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        if spec is None:
            spec = ModelSpec.from_spec(formula.code, na_action="ignore", output="numpy")
        matrix = spec.get_model_matrix(data, context=_build_context(formula, data))
        raw = np.asarray(matrix, dtype=float)
    rows, columns = np.nonzero(~np.isfinite(raw))
    if len(rows):
        label = _format_column_label(formula, matrix.model_spec.column_names[columns[0]])
        raise formula.build_error(
            f"{label} is not a finite number at {format_list(values.index[rows].unique())}."
        )
    return raw, matrix.model_spec


def _format_column_label(formula: Formula, column_name: str) -> str:
    """Restore covariate names in `column_name`, leaving the bracketed levels unchanged."""
    pieces = re.split(r"\[(?:T\.)?(.*?)\](?=:|$)", column_name, flags=re.DOTALL)
    pieces[::2] = [formula.format_code(term) for term in pieces[::2]]
    pieces[1::2] = ["[" + re.sub(r"^(-?\d+)\.0$", r"\1", level) + "]" for level in pieces[1::2]]
    return "".join(pieces)


def list_lower_order_columns(formula: Formula, spec: Any) -> dict[Any, list[int]]:
    """Map each term, lowest order first, to the columns of earlier terms in its covariates."""
    variables = {term: formula.find_aliases(str(term)) for term in spec.term_indices}
    terms = sorted(variables, key=lambda term: (len(variables[term]), "(" in str(term)))
    return {
        term: [
            column
            for other in terms[:position]
            if variables[other] <= variables[term]
            for column in spec.term_indices[other]
        ]
        for position, term in enumerate(terms)
    }


def _expand_factors(
    formula: Formula,
    spec: Any,
    values: pd.DataFrame,
    levels: dict[str, list[Any]],
    basis: FloatArray,
    row_weights: FloatArray,
    labels: list[str],
) -> tuple[list[FloatArray], list[str]]:
    """Give each level of a factor its own column, so that the prior treats all levels alike.

    Return each term's transform from `basis`, the standardised full-rank columns, and the new
    labels. The two columns of a two-level factor differ only in sign, so it keeps one.
    """
    full_spec = ModelSpec.from_spec(
        formula.code, na_action="ignore", output="numpy", ensure_full_rank=False
    )
    indicators, full_spec = _evaluate_formula(formula, full_spec, values)
    lower_order_columns = list_lower_order_columns(formula, spec)
    root_weights = np.sqrt(row_weights)[:, None]
    basis, new_labels = basis * root_weights, []
    blocks: list[FloatArray] = []
    for term, columns in spec.term_indices.items():
        full_columns = np.array(full_spec.term_indices[term])
        residuals = indicators[:, full_columns] * root_weights
        lower_order = basis[:, lower_order_columns[term]]
        residuals -= lower_order @ np.linalg.lstsq(lower_order, residuals)[0]
        norms = np.linalg.norm(residuals, axis=0)
        residuals /= np.maximum(norms, 1e-300)
        is_duplicate = np.tril(np.abs(residuals.T @ residuals) > 1 - 1e-9, -1).any(axis=1)
        is_retained = ~is_duplicate & (norms > 1e-9 * norms.max())
        covariates = formula.find_covariates(str(term))
        has_many_levels = any(len(levels.get(name, ())) > 2 for name in covariates)
        if is_retained.sum() > len(columns) or (has_many_levels and is_retained.sum() > 2):
            blocks.append(np.linalg.lstsq(basis, residuals[:, is_retained])[0])
            names = [full_spec.column_names[column] for column in full_columns[is_retained]]
            new_labels += [_format_column_label(formula, name) for name in names]
        else:
            blocks.append(np.eye(len(labels))[:, columns])
            new_labels += [labels[column] for column in columns]
    return blocks, new_labels


def _compute_standardizer(
    formula: Formula, spec: Any, raw: FloatArray, row_weights: FloatArray, labels: list[str]
) -> FloatArray:
    """Return the transform that orthogonalises columns and scales them to mean 0, variance 1.

    A square or a product is made orthogonal to the columns of the covariates within it. Otherwise
    year and its square would be nearly collinear, and the fit would depend on the scale's origin.
    """
    steps = [
        (column, [*earlier_columns, *spec.term_indices[term][:position]])
        for term, earlier_columns in list_lower_order_columns(formula, spec).items()
        for position, column in enumerate(spec.term_indices[term])
    ]
    transform = np.eye(raw.shape[1])
    for column, lower_order_columns in steps[1:]:
        basis = raw @ transform[:, lower_order_columns]
        weighted = basis.T * row_weights
        for _ in range(2):  # The second pass removes the rounding error of the first.
            projection = weighted @ (raw @ transform[:, column])
            transform[:, column] -= (
                transform[:, lower_order_columns] @ np.linalg.lstsq(weighted @ basis, projection)[0]
            )
        sd = np.sqrt(row_weights @ (raw @ transform[:, column]) ** 2)
        if sd <= 1e-12 * np.abs(raw[:, column]).max():
            raise _build_collinearity_error(formula, labels[column])
        transform[:, column] /= sd
    return transform


def _validate_rank(formula: Formula, matrix: FloatArray, labels: list[str]) -> None:
    if len(matrix) < len(labels):
        raise formula.build_error(
            f"it has {len(labels)} coefficients for only {len(matrix)} rows.", UnsupportedTermError
        )
    residual_norms = np.abs(np.diag(np.linalg.qr(matrix, mode="r"))) / np.sqrt(len(matrix))
    if residual_norms.min() < 1e-7:
        raise _build_collinearity_error(formula, labels[int(np.argmax(residual_norms < 1e-7))])


def _build_collinearity_error(formula: Formula, label: str) -> InputError:
    return formula.build_error(
        f"{label} is constant or collinear with the other terms in these data, so its effect "
        "cannot be estimated. Simplify the formula.",
        UnsupportedTermError,
    )
