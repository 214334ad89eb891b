"""Writes results to standard output, and the input summary and notes to standard error."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, TextIO
lazy import tempfile

from hillside.errors import InputError
lazy from hillside.api.results import Result
lazy from hillside.reporting.serialization import format_csv, format_json
lazy from hillside.reporting.text import format_result_body, wrap_paragraphs

type Format = Literal["table", "csv", "json"]


def log_message(text: str) -> None:
    """Print `text` to standard error. A write error must not prevent the output of results."""
    if not text:
        return
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard_stream(sys.stderr)


def discard_stream(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that the flush at interpreter exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def save_result(result: Result, directory: Path | None) -> None:
    """Save `result` unless `directory` is None. If that is refused, save it elsewhere and raise."""
    if directory is None:
        return
    try:
        result.save(directory)
    except InputError:
        # On a full disk this fails too, and the first error is the one to report.
        with suppress(InputError, OSError):
            result.save(fallback := tempfile.mkdtemp(prefix="hillside-"))
            log_message(f"{directory} is unchanged. This run's output is in {fallback}.")
        result.raise_for_convergence()
        raise


def output_result(result: Result, output_format: Format, directory: Path | None) -> None:
    """Save `result` to `directory`, if any, then print it."""
    save_result(result, directory)
    print_result(result, output_format)
    log_saved_report(directory)


def log_saved_report(directory: Path | None) -> None:
    if directory is not None:
        log_message(f"\nWrote {directory / 'report.html'} and its tables and figures.")


def print_result(result: Result, output_format: Format) -> None:
    preamble = wrap_paragraphs(result.format_preamble())
    notes = wrap_paragraphs(result.format_notes(), "- ")
    log_message(preamble and preamble + "\n")
    if output_format == "csv":
        sys.stdout.write(format_csv(result.to_frame()))
    elif output_format == "json":
        sys.stdout.write(format_json(result.to_dict()))
    else:
        print(format_result_body(result))
    sys.stdout.flush()
    log_message(notes and "\n" + notes)
