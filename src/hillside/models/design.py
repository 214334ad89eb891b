"""The two linear predictors of a community model, as matrices."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from hillside.array_types import FloatArray, IntArray
from hillside.data.survey import UNGROUPED, Records, Survey
from hillside.errors import InputError, NotEstimableError
from hillside.models.covariates import (
    extract_site_covariates,
    extract_visit_covariates,
    validate_new_site_values,
)
from hillside.models.formula_columns import ColumnEncoder, fit_encoder
from hillside.models.formula_parser import UnsupportedTermError, find_column, parse_formula
from hillside.models.random_terms import RandomTerm, build_random_term
from hillside.models.traits import (
    TraitDesign,
    TraitFormula,
    build_trait_design,
    select_traits,
    split_trait_terms,
)


@dataclass(frozen=True, eq=False)
class Design:
    names: tuple[str, ...]
    """The state's intercept and slopes, then detection's."""
    effect_names: tuple[str, ...]
    """The names of the effects in original units, which omit each factor's reference level."""
    site_matrix: FloatArray
    """Site × coefficient: the intercept, then standardised columns. A factor with more than two
    levels has a column for each, so the columns may be linearly dependent."""
    visit_matrix: FloatArray
    """Visit × coefficient, in the same format."""
    detection_offset: FloatArray
    """By visit: log effort, so that the odds of detection are proportional to effort."""
    site_covariates: pd.DataFrame
    """The raw covariates that the state's formula uses, indexed by site label."""
    to_original_scale: FloatArray
    """`coefficients @ to_original_scale.T` are the effects in the covariates' original units."""
    state_formula: str
    detection_formula: str
    site_columns: ColumnEncoder | None
    visit_columns: ColumnEncoder | None
    visit_covariates: pd.DataFrame
    """The raw covariates that detection's formula uses, by visit."""
    random_terms: tuple[RandomTerm, ...]
    """The state's, then detection's."""
    site_levels: IntArray
    """Site × random term of the state: the level index."""
    visit_levels: IntArray
    """Visit × random term of detection: the level index."""
    traits: TraitDesign | None = None

    @property
    def state_coefficient_count(self) -> int:
        """The number of the state's coefficients, and so the index of detection's intercept."""
        return self.site_matrix.shape[1]

    @property
    def has_slopes(self) -> bool:
        return len(self.names) > 2

    @property
    def has_covariates(self) -> bool:
        return self.has_slopes or bool(
            self.random_terms or self.traits or self.detection_offset.any()
        )

    def validate_new_sites(self, frame: pd.DataFrame) -> None:
        """Raise `InputError` unless the sites `frame`, from `read_covariates`, can be encoded."""
        unusable = frame.attrs.get("unusable", {})
        groupings = (term.columns for term in self.random_terms if not term.is_detection)
        for name in chain(self.site_covariates, *groupings):
            if (column := find_column(str(name), [*frame.columns, *unusable])) in unusable:
                raise InputError(unusable[column])
        self.build_site_matrix(frame)
        self.build_site_levels(frame)

    def build_site_matrix(self, frame: pd.DataFrame) -> FloatArray:
        """Encode new sites like `site_matrix`. Error messages identify rows by `frame.index`."""
        if self.site_columns is None:
            return np.ones((len(frame), 1))
        matrix = self.site_columns.encode_rows(frame)
        validate_new_site_values(frame, self.site_covariates.select_dtypes("number"))
        return matrix

    def build_site_levels(self, frame: pd.DataFrame) -> IntArray:
        """Encode new sites like `site_levels`, with `UNKNOWN_LEVEL` where a level is not given."""
        terms = [term for term in self.random_terms if not term.is_detection]
        return _stack_levels([term.encode_new_sites(frame) for term in terms], len(frame))


def _stack_levels(columns: list[IntArray], row_count: int) -> IntArray:
    return np.array(columns, dtype=np.int64).reshape(len(columns), row_count).T


@dataclass(frozen=True, eq=False)
class _LinearPredictor:
    names: tuple[str, ...]
    effect_names: tuple[str, ...]
    matrix: FloatArray
    to_original_scale: FloatArray
    values: pd.DataFrame
    text: str
    encoder: ColumnEncoder | None
    random_terms: tuple[RandomTerm, ...]
    levels: IntArray
    trait_terms: TraitFormula | None


def build_design(
    survey: Survey,
    state_formula: str | None,
    detection_formula: str | None,
    state: str = "occupancy",
) -> Design:
    """Evaluate both formulas on `survey`. `state` is `ObservationModel.state_name`."""
    records = survey.records
    if records is None:
        raise NotEstimableError("needs records by site and visit")
    traits = select_traits(survey)
    try:
        sites = _build_predictor(records, traits, state, state_formula)
        visits = _build_predictor(records, traits, "detection", detection_formula)
        with_traits = [
            (predictor.trait_terms, predictor.encoder, intercept_index)
            for predictor, intercept_index in ((sites, 0), (visits, len(sites.names)))
            if predictor.trait_terms
        ]
        trait_design = build_trait_design(traits, with_traits) if with_traits else None
    except UnsupportedTermError as error:
        if survey.name == UNGROUPED:
            raise
        # A term that one assemblage cannot support must not abort the others.
        raise NotEstimableError(str(error)) from error
    row_count, column_count = sites.to_original_scale.shape
    to_original_scale = np.pad(visits.to_original_scale, ((row_count, 0), (column_count, 0)))
    to_original_scale[:row_count, :column_count] = sites.to_original_scale
    return Design(
        names=sites.names + visits.names,
        effect_names=sites.effect_names + visits.effect_names,
        site_matrix=sites.matrix,
        visit_matrix=visits.matrix,
        detection_offset=_compute_effort_offset(records, visits),
        site_covariates=sites.values,
        to_original_scale=to_original_scale,
        state_formula=sites.text,
        detection_formula=visits.text,
        site_columns=sites.encoder,
        visit_columns=visits.encoder,
        visit_covariates=visits.values,
        random_terms=sites.random_terms + visits.random_terms,
        site_levels=sites.levels,
        visit_levels=visits.levels,
        traits=trait_design,
    )


def _build_predictor(
    records: Records, traits: pd.DataFrame, name: str, text: str | None
) -> _LinearPredictor:
    is_per_visit = name == "detection"
    weights = records.repeats if is_per_visit else np.ones(len(records.sites), dtype=np.int64)
    available = [*map(str, records.covariates.columns), *records.unusable_columns]
    available += ["visit"] * is_per_visit + list(traits.columns)
    formula = parse_formula("~ 1" if text is None else text, name, available)
    formula, trait_terms = split_trait_terms(formula, traits)
    terms = [build_random_term(records, formula, grouping) for grouping in formula.groupings]
    intercept_only = _LinearPredictor(
        names=(name,),
        effect_names=(name,),
        matrix=np.ones((len(weights), 1)),
        to_original_scale=np.eye(1),
        values=pd.DataFrame(index=None if is_per_visit else records.sites),
        text=formula.text if formula.variables or terms or trait_terms else "~ 1",
        encoder=None,
        random_terms=tuple(term for term, _ in terms),
        levels=_stack_levels([levels for _, levels in terms], len(weights)),
        trait_terms=trait_terms,
    )
    if not formula.variables:
        return intercept_only

    values = (extract_visit_covariates if is_per_visit else extract_site_covariates)(
        records, formula
    )
    encoder, matrix = fit_encoder(formula, values, weights)
    return replace(
        intercept_only,
        names=(name, *(f"{name}_{label}" for label in encoder.labels)),
        effect_names=(name, *(f"{name}_{label}" for label in encoder.raw_labels)),
        matrix=matrix,
        to_original_scale=encoder.standardizer,
        values=values,
        encoder=encoder,
    )


def _compute_effort_offset(records: Records, visits: _LinearPredictor) -> FloatArray:
    is_effort_covariate = any(
        str(column).casefold() == "effort" for column in visits.values.columns
    )
    if records.effort is None or is_effort_covariate:
        return np.zeros(len(records.visit_site))
    return np.log(records.effort)
