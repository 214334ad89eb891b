"""The `hillside` command: dispatch, and conversion of exceptions to exit statuses."""

import errno
import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Parameter

from hillside.cli.output import discard_stream, log_message
from hillside.cli.questions import (
    apply_suggestion,
    format_command,
    is_interactive,
    prompt_for_suggestion,
)
from hillside.errors import ConvergenceError, InputError
from hillside.io.questions import AmbiguityError
from hillside.messages import format_flag, option_formatter
from hillside.version import __version__
lazy from hillside.cli.progress_bars import show_progress_bars
lazy from hillside.reporting.text import escape_control_characters

EXIT_SYSTEM_ERROR, EXIT_INVALID_INPUT, EXIT_NOT_CONVERGED = 1, 2, 3
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141

# The summaries are repeated here so that the top-level help imports no command module.
ANALYSIS_COMMANDS = {
    "estimate": "Richness and diversity, counting the species that the survey missed.",
    "trend": "Whether diversity is rising or falling over seasons, and which species drive it.",
    "curve": "Rarefaction and extrapolation, by sample size or by coverage.",
    "turnover": "Alpha, beta and gamma diversity and similarity, corrected for detection.",
    "compare": "Rank occupancy models by how well they predict left-out data.",
    "inspect": "What was read, what looks wrong, and which methods the data support.",
    "report": "Draw the report and figures of a saved result again, without refitting.",
}
SIMULATION_COMMANDS = {
    "resample": "Draw quadrats from a full census and measure each method's error.",
    "example": "Write simulated example surveys to a directory, to try the commands on.",
    "simulate": "A survey of a known community, with its true Hill numbers.",
    "study": "Bias, error and interval coverage over a grid of scenarios.",
    "plan": "Precision for each choice of sites and visits, and the best use of a budget.",
}

app = App(
    name="hillside",
    help="How many species a place holds, and how diverse it is.",
    help_format="plaintext",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for index, (name, summary) in enumerate((ANALYSIS_COMMANDS | SIMULATION_COMMANDS).items()):
    module = "analysis_commands" if name in ANALYSIS_COMMANDS else "simulation_commands"
    app.command(f"hillside.cli.{module}:{name}", name=name, help=summary, sort_key=index)


def _log_escaped(text: str) -> None:
    log_message("\n".join(map(escape_control_characters, text.split("\n"))))


def _report_error(error: Exception, exit_status: int) -> int:
    _log_escaped(f"hillside: {error}")
    return exit_status


def _answer_question(question: AmbiguityError, arguments: Sequence[str]) -> list[str] | None:
    """Print `question` and a command that answers it. Return its arguments if the user chose it."""
    _log_escaped(f"hillside: {question}")
    chosen = prompt_for_suggestion(question) if is_interactive() else None
    arguments = apply_suggestion(arguments, chosen or question.suggestions[0])
    _log_escaped(f"{'Running' if chosen else 'For the first, run'}:\n  {format_command(arguments)}")
    return arguments if chosen else None


def _report_system_error(error: OSError | MemoryError) -> int:
    if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
        log_message(
            "hillside: out of memory. Close other programs, or try fewer --threads or a part of "
            "the data."
        )
        return EXIT_SYSTEM_ERROR
    try:
        sys.stdout.flush()
    except OSError:
        discard_stream(sys.stdout)
    location = f" ({error.filename})" if error.filename else ""
    log_message(f"hillside: {error.strerror or error}{location}. Any output is incomplete.")
    return EXIT_SYSTEM_ERROR


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments` and return the exit status."""
    # A standard stream that was closed before start-up is None.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # The error handlers need the formatter too: `ParameterError` formats its message on demand.
    with option_formatter.set(format_flag):
        return _dispatch_command(sys.argv[1:] if arguments is None else arguments)


def _run_command(arguments: Sequence[str] | None) -> int:
    while arguments is not None:
        try:
            with show_progress_bars() if sys.stderr.isatty() else nullcontext():
                app(arguments, exit_on_error=False, print_error=False)
        except AmbiguityError as question:
            arguments = _answer_question(question, arguments)
        else:
            sys.stdout.flush()
            return 0
    return EXIT_INVALID_INPUT


def _dispatch_command(arguments: Sequence[str]) -> int:
    try:
        return _run_command(arguments)
    except (InputError, CycloptsError) as error:
        return _report_error(error, EXIT_INVALID_INPUT)
    except ConvergenceError as error:
        return _report_error(error, EXIT_NOT_CONVERGED)
    except KeyboardInterrupt:
        log_message("hillside: stopped.")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        discard_stream(sys.stdout)
        return EXIT_BROKEN_PIPE
    except (OSError, MemoryError) as error:
        return _report_system_error(error)
