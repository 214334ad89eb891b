"""R's formula functions, implemented with formulaic's. All numeric arguments arrive as floats."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic.transforms import TRANSFORMS, stateful_transform

from hillside.io.tables.frames import format_cell
from hillside.messages import format_list
from hillside.models.formula_parser import (
    GROUP_FUNCTION,
    MEMBERSHIP_FUNCTION,
    UNARY_FUNCTIONS,
)

MAX_COLUMNS = 40
"""The limit for one formula, and so for one basis or factor."""


def _validate_degree(number: float) -> int:
    if np.ndim(number) or number != int(number) or not 1 <= number <= MAX_COLUMNS:
        raise ValueError(f"degree and df must each be an integer from 1 to {MAX_COLUMNS}")
    return int(number)


def _fit_knots(x: Any, count: int, knots: Any, boundary_knots: Any, state: dict[str, Any]) -> None:
    """Store the inner and boundary knots in `state`, unless it has those of the fitted data."""
    if "inner" in state:
        return
    values = np.asarray(_require_numbers(x))
    bounds = np.atleast_1d(values if boundary_knots is None else boundary_knots)
    lower, upper = bounds.min(), bounds.max()
    if knots is None:
        # R puts the knots at quantiles of all the values; formulaic would use the distinct ones.
        inside = values[(values >= lower) & (values <= upper)]
        knots = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    state["inner"], state["spline"] = sorted(np.atleast_1d(knots).tolist()), {}
    state["bounds"] = {"lower_bound": lower, "upper_bound": upper}


def _convert_logical(x: Any) -> Any:
    """Convert logical values to 0 and 1: in NumPy, True + True is True."""
    return x * 1.0 if np.asarray(x).dtype == bool else x


def _require_numbers(x: Any) -> Any:
    if np.asarray(x).dtype.kind not in "biuf":
        raise TypeError("a numeric argument is text")
    return _convert_logical(x)


def encode_logical(x: Any) -> Any:
    """Make logical values a factor, so that I(x > 1):z has a slope for both levels, as in R."""
    is_logical = np.asarray(x).dtype == bool
    return TRANSFORMS["C"](x, levels=[False, True]) if is_logical else _require_numbers(x)


def _apply_unary(function: Any, x: Any) -> Any:
    """Call a NumPy function with one argument, as it would write its result to a second one."""
    return function(_require_numbers(x))


def _compute_logarithm(x: Any, base: float = math.e) -> Any:
    return np.log(_require_numbers(x)) / np.log(base)


def _match_level(value: Any, levels: list[Any]) -> Any:
    """Return the level that has the text of `value`, so that "2020" matches 2020.0."""
    by_text = {format_cell(level).casefold(): level for level in levels}
    level = value if value in levels else by_text.get(format_cell(value).casefold())
    if level is None:
        raise ValueError(f"{format_cell(value)!r} is not one of {format_list(by_text)}")
    return level


def _compute_membership(x: Any, *members: Any) -> Any:
    """Compare by text, as R does, so that "2020" matches 2020.0."""
    texts = pd.Series(np.asarray(x)).map(format_cell)
    return texts.isin([format_cell(member) for member in members]).to_numpy()


def _encode_factor(x: Any, levels: Any = None, _state: Any = None) -> Any:
    values = pd.Series(np.asarray(x))
    if "levels" not in _state:
        observed = sorted(values.unique().tolist())
        requested = observed if levels is None else np.atleast_1d(levels).tolist()
        _state["levels"] = [_match_level(level, observed) for level in requested]
        if sorted(_state["levels"]) != observed:
            raise ValueError("levels must list each value of the covariate once")
    return TRANSFORMS["C"](values, levels=_state["levels"])


def _encode_with_reference(x: Any, ref: Any, _state: Any = None) -> Any:
    if "levels" not in _state:
        levels = sorted(pd.unique(np.asarray(x)).tolist())
        # In R, a numeric ref is an index into the levels.
        is_index = isinstance(ref, float) and ref in range(1, len(levels) + 1)
        reference = levels[int(ref) - 1] if is_index else _match_level(ref, levels)
        _state["levels"] = sorted(levels, key=lambda level: level != reference)
    return _encode_factor(x, _state=_state)


def _build_polynomial_basis(
    x: Any, degree: float = 1, raw: bool = False, _state: Any = None
) -> Any:
    powers = np.asarray(
        TRANSFORMS["poly"](_require_numbers(x), _validate_degree(degree), raw, _state=_state)
    )
    return dict(enumerate(powers.T, start=1))


def _build_b_spline_basis(
    x: Any,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3,
    *,
    boundary_knots: Any = None,
    _state: Any = None,
) -> Any:
    inner_count = 0 if df is None else max(_validate_degree(df) - _validate_degree(degree), 0)
    _fit_knots(x, inner_count, knots, boundary_knots, _state)
    return TRANSFORMS["bs"](
        x,
        knots=_state["inner"],
        degree=_validate_degree(degree),
        **_state["bounds"],
        extrapolation="extend",
        _state=_state["spline"],
    )


def _build_natural_spline_basis(
    x: Any, df: float = 1, knots: Any = None, *, boundary_knots: Any = None, _state: Any = None
) -> Any:
    _fit_knots(x, _validate_degree(df) - 1, knots, boundary_knots, _state)
    if not _state["inner"]:
        return {1: x}
    basis = TRANSFORMS["cr"](x, knots=_state["inner"], **_state["bounds"], _state=_state["spline"])
    # The basis sums to 1, so the intercept replaces its first function.
    return dict(enumerate(list(basis.values())[1:], start=1))


@cache
def build_namespace() -> dict[str, Any]:
    """Return the names that a formula may use in addition to formulaic's own."""
    return {
        "I": _require_numbers,
        GROUP_FUNCTION: _convert_logical,
        MEMBERSHIP_FUNCTION: _compute_membership,
        "log": _compute_logarithm,
        "factor": stateful_transform(_encode_factor),
        "relevel": stateful_transform(_encode_with_reference),
        "poly": stateful_transform(_build_polynomial_basis),
        "bs": stateful_transform(_build_b_spline_basis),
        "ns": stateful_transform(_build_natural_spline_basis),
        "c": lambda *values: list(values),
        "pi": np.pi,
        **{name: partial(_apply_unary, getattr(np, name)) for name in UNARY_FUNCTIONS},
    }
