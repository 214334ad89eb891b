"""The method registry, and the selection of methods for a survey."""

from collections.abc import Sequence

from hillside.analysis.community_methods import COMMUNITY_METHODS
from hillside.analysis.frequency_methods import FREQUENCY_METHODS
from hillside.analysis.method import AnalysisContext, Method
from hillside.analysis.sample_tables import uses_amounts
from hillside.analysis.settings import Settings, parse_method_names
from hillside.data.survey import Survey
from hillside.errors import InputError
from hillside.messages import format_option, format_suggestion

METHODS = {method.name: method for method in (*COMMUNITY_METHODS, *FREQUENCY_METHODS)}

# Keyed by (has_repeat_visits, is_finite_area). The first name is the primary method.
DEFAULT_METHOD_NAMES = {
    (True, False): ("occupancy", "chao", "observed"),
    (True, True): ("occupancy-area", "occupancy", "shen-he", "observed"),
    (False, True): ("area", "shen-he", "chao-lin", "observed"),
    (False, False): ("chao", "observed"),
}
MODEL_OPTIONS = ("occupancy", "detection", "abundance", "mixture", "predict")


def get_default_methods(*contexts: AnalysisContext) -> list[Method]:
    """Return the methods that run when the caller specifies none."""
    settings = contexts[0].settings
    has_repeat_visits = any(context.survey.has_repeat_visits for context in contexts)
    is_finite_area = any(context.survey.total_units is not None for context in contexts)
    methods = [METHODS[name] for name in DEFAULT_METHOD_NAMES[has_repeat_visits, is_finite_area]]
    if uses_amounts(contexts[0].survey, settings):
        has_model = is_model_requested(None, settings)
        methods = [METHODS["observed"], *(m for m in methods if m.model_options and has_model)]
    if settings.abundance is None and settings.mixture is None:
        return methods
    count_methods = [method for method in METHODS.values() if "abundance" in method.model_options]
    return count_methods + [m for m in methods if not m.model_options or settings.occupancy]


def rank_methods(contexts: Sequence[AnalysisContext]) -> list[Method]:
    """Return every method, with the defaults first."""
    return list(dict.fromkeys([*get_default_methods(*contexts), *METHODS.values()]))


def get_unsupported_reason(method: Method, contexts: Sequence[AnalysisContext]) -> str | None:
    """Return None if any assemblage supports `method`, and otherwise the first one's reason."""
    if any(method.get_unsupported_reason(context) is None for context in contexts):
        return None
    return method.get_unsupported_reason(contexts[0])


def is_model_requested(method_names: str | Sequence[str] | None, settings: Settings) -> bool:
    """Whether `method_names` includes a community model, or `settings` configures one."""
    names = parse_method_names(method_names)
    is_named = any(METHODS[name].model_options for name in names if name in METHODS)
    is_configured = any(getattr(settings, option) is not None for option in MODEL_OPTIONS)
    return is_named or is_configured or not settings.unseen


def select_methods(
    method_names: str | Sequence[str] | None, contexts: Sequence[AnalysisContext], source: str
) -> list[Method]:
    """Resolve `method_names`, which may be "all" or None for the defaults.

    Raises `InputError` if no selected method supports the data, or an option would be ignored.
    """
    names, settings = parse_method_names(method_names), contexts[0].settings
    if not names:
        methods = get_default_methods(*contexts)
    elif names == ["all"]:
        methods = [m for m in rank_methods(contexts) if not get_unsupported_reason(m, contexts)]
    else:
        methods = [_get_method(name) for name in dict.fromkeys(names)]

    supported = [method for method in methods if not get_unsupported_reason(method, contexts)]
    if not supported:
        reason = get_unsupported_reason(methods[0], contexts)
        raise InputError(f"{source}: {methods[0].name} {reason}.")
    if settings.attribute_kinds and not any(method.run_attribute for method in supported):
        capable = [name for name, method in METHODS.items() if method.run_attribute]
        raise InputError(
            f"{supported[0].name} has no {settings.attribute_kinds[0]} diversity. Add one of these "
            f"to {format_option('method')}: {', '.join(capable)}."
        )
    used_options = {option for method in supported for option in method.model_options}
    for option in MODEL_OPTIONS:
        if getattr(settings, option) is not None and option not in used_options:
            method = next(m for m in reversed(METHODS.values()) if option in m.model_options)
            reason = get_unsupported_reason(method, contexts)
            raise InputError(
                f"{source}: {format_option(option)} is for {method.name}, which "
                f"{reason or f'is not in {format_option("method")}'}."
            )
    if not (names or settings.unseen or used_options):
        raise InputError(
            f"{source}: {format_option('unseen', False)} is for the models of repeat visits, and "
            f"{methods[0].name} would still count unobserved species. For a complete list, give "
            f"{format_option('method', 'observed')}."
        )
    return methods


def check_mixed_datatypes(
    methods: Sequence[Method], survey: Survey, settings: Settings
) -> list[str]:
    """Return a note if some of `methods` weight species by incidence and others do not."""
    names = [m.name for m in methods if m.datatype == "incidence" and not m.richness_only]
    is_amount = uses_amounts(survey, settings)
    if not (is_amount or settings.datatype == "abundance") or not names or not max(settings.orders):
        return []
    others = "amounts in observed" if is_amount else "individuals in chao, observed and n-mixture"
    return [
        f"Above q = 0, species are weighted by their sites in {', '.join(names)}, but by their "
        f"{others}. Do not compare the two groups of rows."
    ]


def _get_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(
            f"There is no method {name!r}.{format_suggestion(name, METHODS)} "
            f"Choose from {', '.join(METHODS)}."
        )
    return METHODS[name]
