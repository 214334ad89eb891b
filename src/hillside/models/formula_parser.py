"""Translation of an R-style formula into one that formulaic can safely evaluate.

Formulaic evaluates terms as Python, so every covariate is replaced by an alias and every string
by a named constant, and only the names in `FUNCTIONS` are allowed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hillside.errors import InputError
from hillside.io.column_aliases import normalize_column_name, normalize_without_unit
from hillside.messages import format_option

UNARY_FUNCTIONS = ("log2", "log10", "log1p", "sqrt", "exp", "abs", "sin", "cos")
FUNCTIONS = ("I", "factor", "relevel", "scale", "poly", "bs", "ns", "log", *UNARY_FUNCTIONS, "c")
GROUP_FUNCTION = "g_"
"""Replaces a grouping bracket inside a call, to convert logical values to 0 and 1 as R does."""
MEMBERSHIP_FUNCTION = "in_"
"""Replaces R's `x %in% c(…)`, which Python cannot parse."""
_KEYWORDS = {
    "factor": ("levels",),
    "relevel": ("ref",),
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "Boundary.knots"),
    "ns": ("df", "knots", "Boundary.knots"),
    "log": ("base",),
}
_SYNONYMS = {"as.factor": "factor", "C": "factor"}
_CONSTANTS = {"TRUE": "True", "T": "True", "FALSE": "False", "F": "False", "pi": "pi"}
_TOKEN = re.compile(
    r"""\s*(?:
    `(?P<quoted>[^`]+)` | (?P<string>"[^"]*"|'[^']*')
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    | (?P<name>[\w.]+) | (?P<operator>%in%|\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"\b[vs]\d+_\b")
_MAX_FORMULA_LENGTH = 2000


class UnsupportedTermError(InputError):
    """The formula is valid, but the data cannot identify one of its terms."""


class Grouping(NamedTuple):
    """A random intercept, as written."""

    columns: tuple[str, ...]
    is_by_species: bool

    @property
    def label(self) -> str:
        return f"(1|{':'.join(self.columns)}{':species' * self.is_by_species})"


@dataclass(eq=False)
class Formula:
    option: str
    """The name of the parameter that holds the formula."""
    text: str
    code: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """Covariate names by alias."""
    strings: dict[str, str] = field(default_factory=dict)
    as_factors: set[str] = field(default_factory=set)
    """Covariates that the formula wraps in factor()."""
    in_arithmetic: set[str] = field(default_factory=set)
    """Covariates that are arguments of any other function."""
    has_nested_terms: bool = False
    """Whether `:` or `/` joins terms, so that a term may lack its main effects."""
    groupings: list[Grouping] = field(default_factory=list)
    """The random intercepts, which `code` and `variables` exclude."""

    def build_error(self, problem: str, error_type: type[InputError] = InputError) -> InputError:
        return error_type(f'{format_option(self.option)} "{self.text}": {problem}')

    def restore_names(self, text: str) -> str:
        """Replace the aliases in `text` by the original covariate names and strings."""
        originals = self.variables | {name: f'"{string}"' for name, string in self.strings.items()}
        text = re.sub(rf"\b{GROUP_FUNCTION}\(", "(", text)
        return _ALIAS.sub(lambda alias: originals.get(alias[0], alias[0]), text)

    def format_code(self, code: str) -> str:
        """Convert a fragment of `code` back to the user's syntax."""
        code = code.replace(" ", "").replace("**", "^").replace("boundary_k", "Boundary.k")
        code = re.sub(rf"\b{MEMBERSHIP_FUNCTION}\((v\d+_),", r"\1%in%c(", code)
        return self.restore_names(re.sub(r"(?<![\w.])(\d+)\.0\b", r"\1", code))

    def find_aliases(self, code: str) -> frozenset[str]:
        return frozenset(_ALIAS.findall(code)).intersection(self.variables)

    def find_covariates(self, code: str) -> set[str]:
        return {self.variables[alias] for alias in self.find_aliases(code)}


def find_column(name: str, available: Sequence[str]) -> str | None:
    """Return the exact match, else the unique match ignoring case, punctuation and unit."""
    if name in available:
        return name
    matches = {
        column
        for column in available
        if normalize_column_name(column) == normalize_column_name(name)
    } or {
        column
        for column in available
        if normalize_column_name(name) == normalize_without_unit(column)
        or normalize_column_name(column) == normalize_without_unit(name)
    }
    return matches.pop() if len(matches) == 1 else None


def get_formula_terms(text: str | None) -> str:
    """Return the text after the optional ~, or "1" if it is empty."""
    return (text or "").strip().removeprefix("~").strip() or "1"


def parse_formula(text: str, option: str, available: Sequence[str]) -> Formula:
    if not isinstance(text, str) or len(text) > _MAX_FORMULA_LENGTH:
        raise InputError(
            f"{format_option(option)} takes a formula of at most {_MAX_FORMULA_LENGTH} characters, "
            'such as "~ elev".'
        )
    formula = Formula(option, f"~ {get_formula_terms(text)}")
    tokens = [
        (str(match.lastgroup), match[str(match.lastgroup)])
        for match in _TOKEN.finditer(formula.text[1:])
    ]
    if ("operator", "~") in tokens:
        formula.text = text
        raise formula.build_error('write one ~ with nothing before it, as "~ elev + forest".')
    tokens = _extract_groupings(formula, tokens, available)
    formula.code = " ".join(_translate_tokens(formula, tokens, available))
    formula.code = re.sub(r"(v\d+_) %in% c\(", rf"{MEMBERSHIP_FUNCTION}( \1 ,", formula.code)
    if "%in%" in formula.code:
        raise formula.build_error("write %in% between a covariate and a list: I(x %in% c(1, 2)).")
    if re.search(r"\w\(", formula.code) and not formula.variables:
        raise formula.build_error("it uses no covariate.")
    wrapped = re.findall(r"(?:factor|relevel)\( (v\d+_) [,)]", formula.code)
    formula.as_factors.update(formula.variables[alias] for alias in wrapped)
    return formula


def _extract_groupings(
    formula: Formula, tokens: list[tuple[str, str]], available: Sequence[str]
) -> list[tuple[str, str]]:
    """Move each summand such as (1|a:b) to `formula.groupings`. Return the other tokens."""
    # One character for each token, so that a regular expression can match sequences of them.
    symbols = "".join(
        "n" if token_type in ("name", "quoted") else token if len(token) == 1 else "?"
        for token_type, token in tokens
    )
    removed: set[int] = set()
    for match in re.finditer(r"(?:^|\+)\(1\|(n(?:[:/]n)*)\)(?=$|[-+])", symbols):
        if symbols.count("(", 0, match.start()) == symbols.count(")", 0, match.start()):
            removed.update(range(*match.span()))
            _add_groupings(
                formula, [token for _, token in tokens[slice(*match.span(1))]], available
            )
    remaining = [token for index, token in enumerate(tokens) if index not in removed]
    return [("number", "1"), *remaining] if 0 in removed else remaining


def _add_groupings(formula: Formula, tokens: list[str], available: Sequence[str]) -> None:
    """Add the groupings of names joined by `:` or `/`, where a/b is a and a:b."""
    columns: dict[str, None] = {}
    is_by_species = False
    for name, next_operator in zip(tokens[::2], [*tokens[1::2], "/"], strict=True):
        if name.casefold() == "species":
            is_by_species = True
        else:
            key_columns = [key for key in ("site", "visit") if key == name.casefold()]
            columns[_require_column(formula, name, [*available, *key_columns])] = None
        if next_operator != "/":
            continue
        if not columns:
            raise formula.build_error(
                "each species already has its own intercept; remove (1|species). For an intercept "
                "by group and species, write (1|group:species)."
            )
        if not any(
            set(other.columns) == set(columns) and other.is_by_species == is_by_species
            for other in formula.groupings
        ):
            formula.groupings.append(Grouping(tuple(columns), is_by_species))


def _translate_tokens(
    formula: Formula, tokens: list[tuple[str, str]], available: Sequence[str]
) -> list[str]:
    code: list[str] = []
    # For each open bracket, the enclosing function, or "" for none.
    calls: list[str] = []
    closed_call = ""
    for position, (token_type, token) in enumerate(tokens):
        next_token = tokens[position + 1][1] if position + 1 < len(tokens) else ""
        call = calls[-1] if calls else ""
        if token_type == "name" and next_token == "(":
            calls.append(_translate_function(formula, token))
            code.append((GROUP_FUNCTION if call and token == "I" else calls[-1]) + "(")
            if tokens[position + 2 : position + 3] == [("operator", ")")]:
                raise formula.build_error(f"{token}() needs an argument.")
        elif token_type == "name" and next_token == "=" and call:
            code.append(_translate_keyword(formula, token, call))
        elif token_type in ("name", "quoted"):
            code.append(_translate_variable(formula, token, available, call))
        elif token_type == "string" and call:
            code.append(f"s{len(formula.strings)}_")
            formula.strings[code[-1]] = token[1:-1]
        elif token_type == "number":
            code.append(_translate_number(formula, token, call, code[-1] if code else ""))
        elif token == "(":
            if not position or tokens[position - 1][0] != "name":
                calls.append(call)
                code.append(GROUP_FUNCTION * bool(call) + token)
        elif token == ")" and calls:
            closed_call = calls.pop()
            code.append(token)
        else:
            after_group = code[-1:] == [")"] and not closed_call
            code.append(_translate_operator(formula, token, call, after_group))
    if calls:
        raise formula.build_error("a bracket is not closed.")
    return code


def _translate_function(formula: Formula, name: str) -> str:
    name = _SYNONYMS.get(name, name)
    if name not in FUNCTIONS:
        raise formula.build_error(
            f"{name}() is not known. The functions are {', '.join(FUNCTIONS)}."
        )
    return name


def _translate_keyword(formula: Formula, name: str, call: str) -> str:
    keywords = _KEYWORDS.get(call, ())
    if name not in ("x", *keywords):
        hint = f" Its arguments are x, {', '.join(keywords)}." if keywords else ""
        raise formula.build_error(f"{call}() has no argument {name!r}.{hint} To compare, write ==.")
    return name.replace(".", "_").lower()


def _require_column(formula: Formula, name: str, available: Sequence[str]) -> str:
    column = find_column(name, available)
    if column is None:
        hint = (
            f"The covariates are {', '.join(dict.fromkeys(available))}."
            if set(available) - {"visit"}
            else f"Give covariates as columns of the {format_option('surveys')} file."
        )
        raise formula.build_error(f"there is no covariate {name!r}. {hint}")
    return column


def _translate_variable(formula: Formula, name: str, available: Sequence[str], call: str) -> str:
    if call and name in _CONSTANTS and name not in available:
        return _CONSTANTS[name]
    column = _require_column(formula, name, available)
    aliases = {covariate: alias for alias, covariate in formula.variables.items()}
    alias = aliases.get(column, f"v{len(aliases)}_")
    formula.variables[alias] = column
    if call not in ("", "factor", "relevel"):
        formula.in_arithmetic.add(column)
    return alias


def _translate_number(formula: Formula, token: str, call: str, previous: str) -> str:
    if call:
        # As floats, powers of constants overflow immediately instead of growing without bound.
        return repr(float(token))
    if token == "0" or previous == "-":
        raise formula.build_error("the intercept cannot be removed; delete the 0 or -1.")
    if previous == "**" and token not in ("1", "2", "3", "4"):
        raise formula.build_error("interactions go up to order 4.")
    return token


def _translate_operator(formula: Formula, token: str, call: str, after_group: bool) -> str:
    if token in ("^", "**"):
        if not (call or after_group):
            raise formula.build_error(
                "in a formula, x^2 is not the square of x. Write I(x^2) or poly(x, 2)."
            )
        return "**"
    if call and token in ("&", "|", "!"):
        raise formula.build_error(
            f"{token} is not supported. Multiply conditions for 'and', as I((x > 1) * (z > 1)), or "
            "add them for 'or', as I((x > 1) + (z > 1) > 0)."
        )
    if token == "|":
        raise formula.build_error(
            "add a random intercept as a term of its own: (1|group), (1|group:species) or "
            "(1|group/subgroup). Random slopes are not supported; every slope already varies "
            "among species."
        )
    arithmetic = ("+", "-", "*", "/", ",", "=", "<", ">", "<=", ">=", "==", "!=", "%in%")
    if token not in (arithmetic if call else ("+", "-", "*", "/", ":")):
        raise formula.build_error(f"{token} is not valid here.")
    formula.has_nested_terms |= not call and token in (":", "/")
    return token
