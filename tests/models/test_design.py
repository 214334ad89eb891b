import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hillside import InputError
from hillside.errors import NotEstimableError
from hillside.io.covariates import read_covariates
from hillside.models.design import build_design
from tests.surveys import make_array_survey

SITES, VISITS = 24, 3
RNG = np.random.default_rng(0)
ELEV = RNG.uniform(200, 2000, SITES)
COVARIATES = {
    "elev": ELEV,
    "forest": RNG.uniform(0, 100, SITES),
    "soil.pH": RNG.normal(6, 1, SITES),
    "tree height": RNG.uniform(1, 30, SITES),
    "zone": np.arange(SITES) % 3 + 1.0,
    "habitat": np.array(["wood", "bog", "heath", "wood"] * 6, dtype=object),
    "date": RNG.uniform(150, 190, (SITES, VISITS)),
}


def make_survey(**covariates):
    return make_array_survey(np.ones((2, SITES, VISITS)), COVARIATES | covariates)


def make_design(formula, detection=None, **covariates):
    return build_design(make_survey(**covariates), formula, detection)


def has_same_span(matrix, columns):
    other = np.column_stack([np.ones(len(matrix)), *columns])
    return other.shape[1] == np.linalg.matrix_rank(matrix, rtol=1e-10) and np.allclose(
        matrix @ np.linalg.lstsq(matrix, other)[0], other, rtol=1e-7, atol=1e-6
    )


@pytest.mark.parametrize("formula", [None, "~ 1", "~", "1"])
def test_empty_formula_gives_intercepts_only(formula):
    design = make_design(formula, formula)
    assert design.names == ("occupancy", "detection")
    assert not design.has_covariates
    assert design.build_site_matrix(pd.DataFrame(index=range(3))).tolist() == [[1.0]] * 3


def test_design_module_imports_formulaic_lazily():
    script = "import sys, hillside.models.design; sys.exit('formulaic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_columns_are_standardized_over_sites_and_over_visits():
    design = make_design("~ elev + forest", "~ date")
    assert design.names == (
        *("occupancy", "occupancy_elev", "occupancy_forest", "detection", "detection_date"),
    )
    date = COVARIATES["date"].ravel()
    assert np.allclose(design.site_matrix[:, 1], (ELEV - ELEV.mean()) / ELEV.std())
    assert np.allclose(design.visit_matrix[:, 1], (date - date.mean()) / date.std())


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("~ elev + I(elev^2)", [ELEV, ELEV**2]),
        ("~ poly(elev, 2)", [ELEV, ELEV**2]),
        ("~ poly(elev, degree = 2, raw = TRUE)", [ELEV, ELEV**2]),
        ("scale(elev) + I(scale(elev)^2)", [ELEV, ELEV**2]),
        ("~ log(ELEV) + sqrt(elev)", [np.log(ELEV), np.sqrt(ELEV)]),
        ("~ I(elev > 900)", [ELEV > 900]),
        ("~ I((elev > 900) + (elev > 500))", [(ELEV > 900) * 1 + (ELEV > 500)]),
        ("~ I(I(elev > 900) + I(elev > 500))", [(ELEV > 900) * 1 + (ELEV > 500)]),
        ("~ I(elev > 900):elev", [(ELEV > 900) * ELEV, (ELEV <= 900) * ELEV]),
        ("~ I(zone == '2')", [COVARIATES["zone"] == 2]),
        ("~ ns(elev)", [ELEV]),
        ("~ soil.pH + I(soil.pH^2)", [COVARIATES["soil.pH"], COVARIATES["soil.pH"] ** 2]),
        ("~ `tree height`", [COVARIATES["tree height"]]),
        ("~ tree.height", [COVARIATES["tree height"]]),
        ("~ as.factor(zone)", [COVARIATES["zone"] == 2, COVARIATES["zone"] == 3]),
        ("~ I(habitat == 'bog')", [COVARIATES["habitat"] == "bog"]),
        ("~ (elev + forest)^2", [ELEV, COVARIATES["forest"], ELEV * COVARIATES["forest"]]),
        ("~ bs(elev, df = 3)", [ELEV / 1e3, (ELEV / 1e3) ** 2, (ELEV / 1e3) ** 3]),
        ("~ bs(elev, knots = c(900), degree = 1)", [ELEV, np.maximum(ELEV - 900, 0)]),
    ],
)
def test_r_syntax_spans_expected_columns(formula, columns):
    assert has_same_span(make_design(formula).site_matrix, columns)


def test_logarithm_takes_a_base():
    design = make_design("~ log(elev, 10)")
    assert design.to_original_scale[1, 1] == pytest.approx(1 / np.log10(ELEV).std())


@pytest.mark.parametrize(
    "term",
    [
        'relevel(factor(year), ref = "2020")',
        "relevel(factor(year), ref = 2020)",
        "relevel(factor(year), ref = 2)",
        "factor(year, levels = c(2020, 2019, 2021))",
    ],
)
def test_reference_level_is_selected_as_in_r(term):
    design = make_design(term, year=COVARIATES["zone"] + 2018)
    assert [name[-6:] for name in design.effect_names[1:-1]] == ["[2019]", "[2021]"]


def test_logical_covariate_is_numeric_in_arithmetic():
    is_high = ELEV > 900
    design = make_design("~ I(high * elev)", high=np.where(is_high, "true", "false").astype(object))
    assert has_same_span(design.site_matrix, [is_high * ELEV])


def test_natural_spline_spans_truncated_power_basis():
    x = ELEV / 1000
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    d = [(np.maximum(x - knot, 0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]]
    assert has_same_span(make_design("~ ns(elev, 3)").site_matrix, [x, d[0] - d[2], d[1] - d[2]])


def test_coefficient_names_use_formula_syntax():
    design = make_design("~ I(elev^2) + factor(zone) + relevel(habitat, ref = 'wood')", "~ visit")
    assert design.effect_names[1:6] == (
        "occupancy_I(elev^2)",
        "occupancy_factor(zone)[2]",
        "occupancy_factor(zone)[3]",
        'occupancy_relevel(habitat,ref="wood")[bog]',
        'occupancy_relevel(habitat,ref="wood")[heath]',
    )
    assert design.names[-1] == "detection_visit[visit00002]"


@given(st.floats(0.01, 100), st.floats(-3000, 3000))
def test_design_is_invariant_to_covariate_units(factor, shift):
    formula = "~ I(elev^2) + elev * forest"
    changed = make_design(formula, elev=ELEV * factor + shift)
    assert np.allclose(changed.site_matrix, make_design(formula).site_matrix, atol=1e-6)


def test_original_scale_coefficients_give_same_predictors():
    design = make_design("~ elev + I(elev^2) + habitat", "~ date")
    standardized = np.random.default_rng(1).normal(size=8)
    original = standardized @ design.to_original_scale.T
    habitat = COVARIATES["habitat"]
    raw = np.column_stack([np.ones(SITES), ELEV, ELEV**2, habitat == "heath", habitat == "wood"])
    assert np.allclose(raw @ original[:5], design.site_matrix @ standardized[:6])
    date = COVARIATES["date"].ravel()
    assert np.allclose(original[5] + original[6] * date, design.visit_matrix @ standardized[6:])


@pytest.mark.parametrize(
    "formula",
    ["~ poly(elev, 2) * habitat", "~ ns(elev, 3) + factor(zone)", "~ bs(elev, 4) + scale(forest)"],
)
def test_new_sites_use_fitted_transforms(formula):
    design = make_design(formula)
    as_text = design.site_covariates.iloc[[7, 3]].astype(str).rename(columns=str.upper)
    assert np.allclose(design.build_site_matrix(as_text), design.site_matrix[[7, 3]])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"elev": [1.0], "habitat": ["dune"]}, "'dune' in row 0"),
        ({"elev": [1.0, np.nan], "habitat": ["bog"] * 2}, "elev is missing or not a number"),
        ({"elev": [1.0], "habitat": [None]}, "habitat is missing in row 0"),
        ({"elev": [1.0]}, "no column 'habitat'"),
        ({"elev": [-1.0], "habitat": ["bog"]}, r"log\(elev\) is not a finite number"),
    ],
)
def test_invalid_new_sites_raise_input_error(frame, message):
    with pytest.raises(InputError, match=message):
        make_design("~ log(elev) + habitat").build_site_matrix(pd.DataFrame(frame))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ elev^2", r"I\(x\^2\)"),
        ("~ log(elev)^2", r"I\(x\^2\)"),
        ("~ elev + (elev|zone)", "Random slopes are not supported"),
        ("y ~ elev", "nothing before it"),
        ("~ elev - 1", "intercept"),
        ("~ 0 + elev", "intercept"),
        ("~ altitude", "no covariate 'altitude'. The covariates are elev"),
        ("~ date", "date varies among the visits to site site00000"),
        ("~ print(elev)", "not known"),
        ("~ log(elev", "not closed"),
        ("~ elev forest", "cannot be evaluated"),
        ("~ log(habitat)", "cannot be evaluated"),
        ("~ relevel(habitat, 'dune')", "cannot be evaluated"),
        ("~ elev + I(2 * elev)", "collinear with the other terms"),
        ("~ elev + forest + I(elev + forest)", "collinear with the other terms"),
        ("~ poly(elev, 1000)", "an integer"),
        ("~ I()", "needs an argument"),
        ("~ I(1)", "no covariate"),
        ("~ sqrt(elev, forest)", "too many or too few arguments"),
        ("~ I(habitat + habitat)", "is text"),
        ("~ I(elev > 1 | forest > 1)", "add them for 'or'"),
        ("~ ns(elev, degree = 2)", "no argument 'degree'"),
    ],
)
def test_invalid_formula_raises_input_error(formula, message):
    with pytest.raises(InputError, match=message):
        make_design(formula)


@pytest.mark.parametrize("formula", ["~ zone", "~ forest + (1|zone)"])
def test_mistyped_number_at_new_site_is_cited_only_when_used(formula):
    sites, _ = read_covariates(pd.DataFrame({"forest": 50, "Zone": [*"12312312312", "l"]}))
    make_design("~ forest").validate_new_sites(sites)
    with pytest.raises(InputError, match="row 12, column 'Zone': 'l'"):
        make_design(formula).validate_new_sites(sites)


def test_sentinel_at_new_site_raises_input_error():
    with pytest.raises(InputError, match=r"elev is -9999.*row 1"):
        make_design("~ elev").build_site_matrix(pd.DataFrame({"Elev": [500, -9999]}))


def test_missing_covariate_raises_only_when_used():
    incomplete = np.where(np.arange(SITES) == 5, np.nan, ELEV)
    assert make_design("~ forest", elev=incomplete).has_covariates
    with pytest.raises(InputError, match=r"elev is missing at site site00005 \(visit visit00000"):
        make_design("~ elev", elev=incomplete)


def test_typo_in_numeric_column_raises_input_error():
    with_typo = np.array([*map(str, ELEV[1:]), "12o0"], dtype=object)
    with pytest.raises(InputError, match="mostly numbers, but is '12o0'"):
        make_design("~ elev", elev=with_typo)


def test_column_names_and_levels_are_not_evaluated():
    levels = np.array(["1/0", "v0_ + x]"] * 12, dtype=object)
    design = make_design("~ `exit(1)`", **{"exit(1)": levels})
    assert design.names[1] == "occupancy_exit(1)[v0_ + x]]"


def test_effort_offset_is_zero_at_full_effort():
    survey = make_survey()
    for effort, expected in ((1.0, False), (0.5, True)):
        records = replace(survey.records, effort=np.full(SITES * VISITS, effort))
        design = build_design(replace(survey, data=records), None, None)
        assert design.has_covariates == expected
        assert np.allclose(design.detection_offset, np.log(effort))


def test_constant_covariate_in_assemblage_raises_not_estimable():
    survey = make_survey(elev=np.ones(SITES))
    with pytest.raises(InputError, match=r"elev is 1\.0 everywhere"):
        build_design(survey, "~ elev", None)
    with pytest.raises(NotEstimableError, match="everywhere"):
        build_design(replace(survey, name="north"), "~ elev", None)


def test_column_names_ignore_units_and_levels_ignore_case():
    design = make_design("~ depth + habitat", **{"Depth (cm)": ELEV})
    frame = pd.DataFrame({"depth": ELEV[:2], "Habitat": ["WOOD", " Bog"]})
    assert np.allclose(design.build_site_matrix(frame), design.site_matrix[:2])


@pytest.mark.parametrize("term", ["zone %in% c(1, 3)", "zone%in%c('1', 3.0, -7)"])
def test_membership_operator_matches_listed_values(term):
    design = make_design(f"~ I({term})")
    assert has_same_span(design.site_matrix, [np.isin(COVARIATES["zone"], [1, 3])])
    assert design.effect_names[1].startswith("occupancy_I(zone%in%c(")
    with pytest.raises(InputError, match="between a covariate and a list"):
        make_design("~ I(zone %in% 3)")
