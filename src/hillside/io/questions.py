"""Questions about an ambiguous input, whose suggested options are verified by reading with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from hillside.errors import InputError
from hillside.io.options import ReadContext
from hillside.messages import format_count, format_option
lazy from hillside.data.survey import Dataset

MAX_SUGGESTIONS = 8
_MAX_TRIALS = 24

type TrialReader = Callable[[Mapping[str, Any]], Dataset]
"""Reads the input again with additional options."""


@dataclass(frozen=True)
class Suggestion:
    """The read options that select one reading."""

    description: str
    options: Mapping[str, Any]
    outcome: str = ""
    """The numbers of sites, visits and species, once the reading has been verified."""

    def format_options(self) -> str:
        return " ".join(format_option(name, value) for name, value in self.options.items())


class AmbiguityError(InputError):
    """The input has several plausible readings. `suggestions` lists them, the best first."""

    def __init__(self, problem: str, suggestions: Sequence[Suggestion]) -> None:
        super().__init__(problem, suggestions)
        self.problem, self.suggestions = problem, tuple(suggestions)

    def __str__(self) -> str:
        lines = [self.problem]
        for number, suggestion in enumerate(self.suggestions, 1):
            details = ": ".join(filter(None, (suggestion.description, suggestion.outcome)))
            lines += [f"  {number}. {suggestion.format_options()}", f"     {details}"]
        return "\n".join(filter(str.strip, lines))


def list_grouping_suggestions(column_name: str) -> list[Suggestion]:
    """Offer the values of a column as separate assemblages, or pooled."""
    return [
        Suggestion("separate them", {"by": column_name}),
        Suggestion("pool them", {"by": "none"}),
    ]


def handle_unlisted_records(
    context: ReadContext, problem: str, remedy: str, *, can_drop: bool
) -> None:
    """Note `problem` if the option `unlisted` is "drop", or else raise it."""
    if not can_drop:
        raise InputError(f"{problem} {remedy}")
    if context.options.get("unlisted") != "drop":
        raise AmbiguityError(
            f"{problem} {remedy}", [Suggestion("leave them out", {"unlisted": "drop"})]
        )
    context.record_note(f"{problem} They were left out.")


def summarize_sizes(dataset: Dataset) -> str:
    surveys = dataset.assemblages
    records = [survey.records for survey in surveys if survey.records]
    sizes = {"assemblage": len(surveys)} if len(surveys) > 1 else {}
    if records:
        sizes["site"] = sum(len((part.seasons or part).sites) for part in records)
        sizes["visit"] = sum(int(part.repeats.sum()) for part in records)
    else:
        frequencies = [survey.compute_frequencies() for survey in surveys]
        noun = "individual" if frequencies[0].datatype == "abundance" else "unit"
        sizes[noun] = sum(part.size for part in frequencies)
    sizes["species"] = len({name for survey in surveys for name in survey.species})
    return ", ".join(format_count(size, noun) for noun, size in sizes.items())


@dataclass(eq=False)
class _Verifier:
    read_trial: TrialReader
    problems: list[str]
    trials: list[Mapping[str, Any]] = field(default_factory=list)
    failures: list[InputError] = field(default_factory=list)

    def expand_suggestions(
        self, suggestions: Sequence[Suggestion], parent: Suggestion, *, is_best: bool
    ) -> Iterator[Suggestion]:
        """Yield the valid suggestions. Only the best lists every answer to a follow-up question."""
        for suggestion in suggestions:
            options = {**parent.options, **suggestion.options}
            if not options or options in self.trials or len(self.trials) >= _MAX_TRIALS:
                continue
            description = "; ".join(filter(None, (parent.description, suggestion.description)))
            merged, verified = Suggestion(description, options), []
            self.trials.append(options)
            try:
                verified = [replace(merged, outcome=summarize_sizes(self.read_trial(options)))]
            except AmbiguityError as question:
                if is_best:
                    self.problems.append(question.problem)
                answers = self.expand_suggestions(question.suggestions, merged, is_best=is_best)
                verified = list(islice(answers, 4 if is_best else 1))
            except InputError as error:
                if is_best:
                    self.failures.append(error)
            yield from verified
            is_best = is_best and not verified


def verify_question(question: AmbiguityError, read_trial: TrialReader) -> InputError:
    """Return `question` with the suggestions that `read_trial` accepts, and their outcomes.

    Follow-up questions are merged into it, so that each suggestion is a complete answer.
    """
    verifier = _Verifier(read_trial, [question.problem])
    answers = verifier.expand_suggestions(question.suggestions, Suggestion("", {}), is_best=True)
    suggestions = list(islice(answers, MAX_SUGGESTIONS))
    lines = list(dict.fromkeys(verifier.problems))
    # The best reading may fail on one invalid cell, which the user should correct.
    for error in verifier.failures[:1]:
        lines.append(f"The most likely reading fails: {error}")
    problem = "\n".join(lines)
    return AmbiguityError(problem, suggestions) if suggestions else InputError(problem)
