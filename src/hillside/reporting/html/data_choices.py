"""The sentences of the methods paragraph on how records were selected and interpreted."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hillside.io.options import split_names
from hillside.reporting.selection import join_phrases
from hillside.results.estimates import EstimatesData
from hillside.results.trend import TrendData

_OPTION = r"(?<![\w-])(?:-{2}|`)([a-z][a-z_-]*)"
_OPTION_HINT = re.compile(rf" \((?:{_OPTION}[^()]*|a column [^()]*)\)")
_OPTION_WITH_VALUE = re.compile(rf"{_OPTION}[ =]([\d.]*\d)`?")
_OMITTED_CHOICE = re.compile(
    rf"""Read\ '|Recognized\ |The\ header\ of\ |Of\ the\ sheets|The\ R\ object|The\ array's
    |Sites\ are\ (?:matched|named)|Numbers\ in\ |Dates\ in\ |Cameras\ worked\ from
    |Species\ run\ from|.*has\ a\ thousands\ separator|Left\ out\ by\ {_OPTION}
    |The\ surveys\ span|.*\ mixes\ UTF-8""",
    re.VERBOSE,
)
"""The reader's choices that concern only a file's syntax, or that an option below restates."""
_REPORTED_FINDINGS = "reading", "unidentified", "missing values"
"""The other data-quality checks warn, but change nothing."""
_OPTION_SENTENCES: dict[str, str | Mapping[object, str]] = {
    "by": "Assemblages were defined by {}.",
    "site": "A site was defined by {}.",
    "visit": {"none": "Visits to a site were pooled."},
    "site_pattern": "Sites were extracted from file names by the pattern {}.",
    "units": "The number of sampling units was given as {}.",
    "visits_per_site": "Each site was taken to have had {} visits.",
    "exclude": "We excluded the taxa {}.",
    "not_species": "The columns {} were not treated as species.",
    "not_sites": "We did not treat {} as sites.",
    "unlisted": {"drop": "Records of surveys that the survey table does not list were dropped."},
    "missing_visits": {
        "empty": "A visit with no record was taken as made, with no detection.",
        "skipped": "A visit with no record was taken as not made.",
    },
    "blanks": {
        "zero": "Blank cells were read as absences.",
        "missing": "Blank cells were read as missing values.",
        "present": "Blank counts were read as presences.",
    },
    "measure": {
        "presence": "Counts were reduced to presence and absence.",
        "reads": "Counts were sequence reads.",
        "visits-detected": "Counts were the numbers of visits with a detection.",
        "amount": "Species were weighted by their amounts.",
    },
    "keep_dead": {True: "Dead stems were included."},
    "allow_misfit": {True: "Models were reported even if they failed their checks of fit."},
}
"""A template for any value of an option, or a sentence for each value."""


def describe_data_choices(result: EstimatesData | TrendData) -> list[str]:
    """Describe the options and the reader's defaults that affect the estimates."""
    dataset = result.dataset
    warnings = {message for check, message in dataset.findings if check not in _REPORTED_FINDINGS}
    choices = (
        _format_choice(choice)
        for choice in (*dataset.choices, *dataset.notes)
        if not (choice in warnings or _OMITTED_CHOICE.match(choice))
    )
    return [*_describe_options(_collect_options(result)), *filter(None, choices)]


def _collect_options(result: EstimatesData | TrendData) -> dict[str, Any]:
    """Return the options that the caller or a schema specified."""
    schema = result.dataset.schema or {}
    options = {
        name: value
        for name, value in schema.get("options", {}).items()
        if name not in schema["inferred"]
    }
    return options | {name: value for name, value in result.options.items() if value is not None}


def _describe_options(options: Mapping[str, Any]) -> Iterator[str]:
    for name, template in _OPTION_SENTENCES.items():
        if (value := options.get(name)) is None:
            continue
        names = [value] if name == "site_pattern" else split_names(value)
        if not isinstance(template, str):
            yield from filter(None, [template.get(value if value is True else ",".join(names))])
        elif names and names != ["none"]:
            yield template.format(join_phrases(names))


def _format_choice(choice: str) -> str:
    """Remove the syntax of options, and advice on them, from a message of the reader."""
    choice = _OPTION_HINT.sub("", choice)
    choice = _OPTION_WITH_VALUE.sub(r"\2", choice)
    choice = choice.replace("Left out, as they name no taxon", "Left out labels that name no taxon")
    choice = re.sub(rf"; {_OPTION}.*", ".", choice)
    choice = re.sub(rf"^Changed by {_OPTION}`?:", "We renamed these taxa:", choice)
    sentences = re.split(r"(?<=\.) (?=[A-Z`-])", choice)
    choice = " ".join(sentence for sentence in sentences if not re.search(_OPTION, sentence))
    return re.sub(r"^Left out\b(?: of .*?(?= as |: ))?:?", "We left out", choice)
