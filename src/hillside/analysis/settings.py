"""Validated settings of an analysis, and normalization of list-valued arguments."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from hillside.arguments import validate_choice, validate_integer
from hillside.data.survey import Datatype
from hillside.errors import InputError, ParameterError
from hillside.io.options import split_names
from hillside.messages import format_option
from hillside.models.priors import Priors
from hillside.models.spec import OCCUPANCY_FAMILIES
from hillside.rng import DEFAULT_SEED

DEFAULT_MODEL = "auto"
DEFAULT_ESS, DEFAULT_ESS_WITH_COVARIATES = 2000, 400
DIVERSITY_KINDS = ("taxonomic", "phylogenetic", "functional")
MAX_BOOTSTRAPS = 100_000
MAX_ESS = 200_000
MAX_LIST_LENGTH = 1000
MAX_ORDER_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of an analysis, as documented in `hillside.estimate`."""

    orders: tuple[float, ...] = (0.0, 1.0, 2.0)
    level: float = 0.95
    seed: int = DEFAULT_SEED
    threads: int | None = None
    datatype: Datatype | None = None
    bootstraps: int = 200
    ess: int | None = None
    unseen: bool = True
    correlation: bool = True
    priors: Priors = field(default_factory=Priors)
    model: str = DEFAULT_MODEL
    occupancy: str | None = None
    detection: str | None = None
    abundance: str | None = None
    mixture: str | None = None
    allow_misfit: bool = False
    predict: Any = None
    """Covariates of new sites, as a data frame."""
    diversity: tuple[str, ...] = ()
    """The kinds that the caller named. If there are any, tables have the column `diversity`."""
    tau: str | float = "auc"
    summaries: bool = True
    """False computes only a community model's estimates, without its tables and checks."""

    def __post_init__(self) -> None:
        if not (isinstance(self.level, Real) and 0.5 <= self.level <= 0.999):
            raise ParameterError("level", self.level, "a probability from 0.5 to 0.999")
        for name in ("unseen", "correlation", "allow_misfit"):
            validate_choice(name, getattr(self, name), (True, False))
        if not isinstance(self.priors, Priors):
            raise ParameterError("priors", self.priors, "hillside.Priors(...)")
        validate_choice("datatype", self.datatype, (None, "incidence", "abundance"))
        validate_choice("model", self.model, OCCUPANCY_FAMILIES)
        validate_choice("mixture", self.mixture, (None, "poisson", "negative-binomial"))
        validate_integer("seed", self.seed, 0, 2**63 - 1)
        validate_integer("bootstraps", self.bootstraps, 10, MAX_BOOTSTRAPS)
        if self.ess is not None:
            validate_integer("ess", self.ess, 50, MAX_ESS)
        if self.threads is not None:
            validate_integer("threads", self.threads, 1, 1024)

    @property
    def is_dispersed(self) -> bool:
        return self.mixture == "negative-binomial"

    @property
    def diversity_kinds(self) -> tuple[str, ...]:
        return self.diversity or ("taxonomic",)

    @property
    def attribute_kinds(self) -> tuple[str, ...]:
        """The requested kinds of diversity that need species metadata."""
        return tuple(kind for kind in self.diversity if kind != "taxonomic")

    def get_target_ess(self, has_covariates: bool) -> int:
        return self.ess or (DEFAULT_ESS_WITH_COVARIATES if has_covariates else DEFAULT_ESS)


def serialize_options(settings: Settings, extra_options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `settings` and `extra_options` to the values that are stored with the results."""
    options = {field.name: getattr(settings, field.name) for field in fields(settings)}
    options |= {"q": options.pop("orders"), "priors": asdict(settings.priors), **extra_options}
    options |= {"diversity": settings.diversity, "tau": settings.tau}
    del options["summaries"]
    return {name: _serialize_value(value) for name, value in options.items()}


def _serialize_value(value: Any) -> Any:
    """Convert a path to a string, and bytes, an array or a data frame to its type name."""
    if isinstance(value, PathLike):
        return str(Path(value))
    is_data = isinstance(value, bytes | bytearray) or bool(getattr(value, "shape", None))
    return f"<{type(value).__name__}>" if is_data else value


def _convert_to_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def validate_orders(q: float | Iterable[float]) -> list[float]:
    """Validate the diversity orders `q`, and return them as floats in their original sequence."""
    if isinstance(q, str):
        raise ParameterError("q", q, "numbers, such as [0, 1, 2], not a string")
    orders = _convert_to_list(q)
    for order in orders:
        if not (isinstance(order, Real) and math.isfinite(order) and float(order) >= 0):
            raise InputError(f"{format_option('q')} has {order!r}; expected finite orders >= 0.")
    if not 1 <= len(orders) <= MAX_ORDER_COUNT:
        raise InputError(
            f"{format_option('q')} has {len(orders)} orders; expected 1 to {MAX_ORDER_COUNT}."
        )
    return [abs(float(order)) for order in orders]


def normalize_orders(q: float | Iterable[float]) -> tuple[float, ...]:
    """Validate, deduplicate and sort the diversity orders `q`."""
    return tuple(sorted(set(validate_orders(q))))


def normalize_diversity_kinds(diversity: object) -> tuple[str, ...]:
    """Validate the argument `diversity`, and sort it as `DIVERSITY_KINDS`."""
    if diversity is None:
        return ()
    names = {name.lower() for name in split_names(diversity)}
    if not names or not names <= set(DIVERSITY_KINDS):
        raise ParameterError("diversity", diversity, f"any of {', '.join(DIVERSITY_KINDS)}")
    return tuple(kind for kind in DIVERSITY_KINDS if kind in names)


def normalize_tau(tau: object) -> str | float:
    """Convert the argument `tau` to "auc", "dmean" or a positive number."""
    if (text := str(tau).strip().lower()) in ("auc", "dmean"):
        return text
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ParameterError("tau", tau, "auc, dmean or a distance above 0")


def normalize_numbers(parameter: str, values: float | Iterable[float] | None) -> tuple[float, ...]:
    """Validate, deduplicate and sort the argument `parameter`. None gives an empty tuple."""
    if values is None:
        return ()
    numbers = _convert_to_list(values)
    if not (1 <= len(numbers) <= MAX_LIST_LENGTH and all(isinstance(n, Real) for n in numbers)):
        raise InputError(f"{format_option(parameter)} takes from 1 to {MAX_LIST_LENGTH:,} numbers.")
    return tuple(sorted(set(map(float, numbers))))


def normalize_strings(parameter: str, value: object) -> list[str]:
    """Convert the argument `parameter`, a string or an iterable of strings, to a list."""
    strings = _convert_to_list(value)
    if not all(isinstance(string, str) for string in strings):
        raise ParameterError(parameter, value, "a string or a list of strings")
    return list(map(str, strings))


def parse_method_names(value: str | Iterable[str] | None) -> list[str]:
    """Split `value` at commas, and normalize case and underscores."""
    strings = [] if value is None else normalize_strings("method", value)
    names = (name.strip() for string in strings for name in string.split(","))
    return [name.lower().replace("_", "-") for name in names if name]
