"""Read options and their validation, input size limits, and the state of one read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, TypedDict, cast, get_args, get_origin

from hillside.arguments import validate_choice, validate_integer
from hillside.errors import InputError, ParameterError
from hillside.messages import format_suggestion
lazy from hillside.data.survey import InputFile

MAX_BYTES = 1_000_000_000
MAX_ROWS = 20_000_000
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 30_000_000
MAX_VISITS = 10_000_000
MAX_ASSEMBLAGES = 20_000
MAX_COUNT = 10**15
MAX_UNITS = 10**12


type Names = str | Sequence[str]
"""One name, comma-separated names, or a list of names."""
type MissingVisits = Literal["empty", "skipped"]
type RowType = Literal["sites", "species"]
type CountMeasure = Literal["presence", "individuals", "reads", "visits-detected", "amount"]
# An alias is evaluated on demand; a dataclass annotation would import NumPy for the help text.
type InputFiles = list[InputFile]
type BlankPolicy = Literal["zero", "missing", "present"]
type UnlistedPolicy = Literal["stop", "drop"]
type DateOrder = Literal["dmy", "mdy", "ymd"]
type DecimalMark = Literal["point", "comma"]


class ReadOptions(TypedDict, total=False):
    """The command's read options in snake case. None is equivalent to omitting an option."""

    schema: Any
    surveys: Any
    missing_visits: MissingVisits | None
    by: Names | None
    season: Names | None
    season_start: int | None
    season_order: Names | None
    missing_seasons: MissingVisits | None
    units: int | None
    total_units: int | None
    site: Names | None
    visit: Names | None
    species: Names | None
    count: Names | None
    coordinates: Names | None
    timestamp: Names | None
    deployment_dates: Names | None
    site_pattern: str | None
    min_confidence: float | None
    sheet: str | int | None
    surveys_sheet: str | int | None
    rows: RowType | None
    species_columns: Names | None
    not_species: Names | None
    site_columns: Names | None
    not_sites: Names | None
    measure: CountMeasure | None
    visits_per_site: int | None
    blanks: BlankPolicy | None
    fill_down: bool | None
    unlisted: UnlistedPolicy | None
    exclude: Names | None
    rename: Any
    allow_implausible: bool | None
    min_count: int | None
    quadrat_size: float | None
    extent: str | Sequence[float] | None
    keep_dead: bool | None
    occasion_days: int | None
    date_order: DateOrder | None
    separator: str | None
    decimal: DecimalMark | None
    encoding: str | None


_INTEGER_OPTION_MAXIMA = {
    "units": MAX_UNITS,
    "total_units": MAX_UNITS,
    "visits_per_site": 100_000,
    "min_count": MAX_COUNT,
    "occasion_days": 10_000,
    "season_start": 12,
}
_PYTHON_EQUIVALENTS = {
    "no_unseen": "Pass unseen=False.",
    "no_correlation": "Pass correlation=False.",
    "out": "Call .save(directory) on the result.",
    "table": "Call .table(name) on the result.",
    "format": "Call .to_frame() on the result.",
}


def validate_read_options(options: Mapping[str, Any]) -> ReadOptions:
    """Return the validated and normalized options that are not None."""
    option_names = ReadOptions.__annotations__
    for name in options.keys() - option_names.keys():
        hint = _PYTHON_EQUIVALENTS.get(name) or format_suggestion(name, option_names).strip()
        raise InputError(
            f"There is no option {name!r}. {hint or 'help() on the function lists them.'}"
        )
    validated = {
        name: _validate_option(name, value) for name, value in options.items() if value is not None
    }
    return cast(ReadOptions, validated)


def _validate_option(name: str, value: Any) -> Any:
    option_type = next(iter(get_args(ReadOptions.__annotations__[name])), None)
    option_type = getattr(option_type, "__value__", option_type)  # Resolve a type alias.
    if get_origin(option_type) is Literal:
        value = str(value).lower().replace("_", "-")
        validate_choice(name, value, get_args(option_type))
    elif name in _INTEGER_OPTION_MAXIMA:
        value = int(float(value)) if isinstance(value, Real) and value % 1 == 0 else value
        validate_integer(name, value, 1, _INTEGER_OPTION_MAXIMA[name])
    elif name.endswith("sheet") and isinstance(value, float) and value.is_integer():
        return int(value)
    elif name == "quadrat_size" and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ParameterError(name, value, "a quadrat's side length above 0")
    elif name == "min_confidence" and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ParameterError(name, value, "a score in [0, 1]")
    elif option_type is bool and value not in (True, False):
        raise ParameterError(name, value, "True or False")
    elif name in ("separator", "encoding", "site_pattern") and not isinstance(value, str):
        raise ParameterError(name, value, "a string")
    elif (
        name not in ("schema", "surveys", "rename")
        and isinstance(value, Iterable)
        and not isinstance(value, str)
    ):
        return list(value)
    return value


def split_names(names: object) -> list[str]:
    """Split a comma-separated string or a collection into stripped, non-empty names."""
    parts = names if isinstance(names, list | tuple | set) else str(names).split(",")
    return [str(part).strip() for part in parts if str(part).strip()]


@dataclass(eq=False)
class ReadContext:
    """The options of one read, and the inferred choices, notes and input files that it reports."""

    options: ReadOptions
    choices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: InputFiles = field(default_factory=list)
    site_record_counts: dict[str, int] = field(default_factory=dict)
    """The records of each site that has any, before repeated rows are summed."""
    higher_taxa: frozenset[str] = frozenset()
    """The names to which the input's own metadata give a rank above species."""

    def record_choice(self, choice: str) -> None:
        if choice not in self.choices:
            self.choices.append(choice)

    def record_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
