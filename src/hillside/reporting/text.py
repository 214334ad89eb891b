"""Results as plain text for a terminal, and as HTML for a notebook."""

import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich.cells import cell_len

from hillside.messages import format_keyword, format_option, option_formatter

LINE_WIDTH = 100
MAX_NOTEBOOK_ROWS = 200
_SECONDARY_STYLE = "font-size:0.9em;opacity:0.75"
_HEADLINE_STYLE = "font-size:1.1em;font-weight:600"
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Summary(ABC):
    """The printable parts of a result. Subclasses also inherit from a `results` data class."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the main table, unrounded. This is the CSV output."""

    def format_preamble(self) -> tuple[str, ...]:
        """Return the description of the input, printed first."""
        return ()

    def format_headline(self) -> tuple[str, ...]:
        """Return the main result as sentences."""
        return ()

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to print, by title."""
        return {"": self.to_frame()}

    def format_notes(self) -> tuple[str, ...]:
        """Return the notes printed after the tables."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return {"results": self.to_frame(), "notes": self.format_notes()}


def format_command_option(name: str, value: object = None, *, fallback: str) -> str:
    """Format an option that only the command has. Python callers get `fallback`."""
    return fallback if option_formatter.get() is format_keyword else format_option(name, value)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a label cannot inject terminal sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def format_number(value: float) -> str:
    """Format with three significant digits; non-integers below 1,000 keep at least one decimal."""
    if math.isnan(value):
        return ""
    if math.isinf(value) or abs(value) >= 1000 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:#.3g}"


def format_decimal(value: float, decimals: int = 1, sign: str = "") -> str:
    """Format with fixed `decimals` and a typographic minus. A `sign` of "+" marks positives."""
    return f"{value:{sign}z.{decimals}f}".replace("-", "−")


def format_percent(proportion: float) -> str:
    return f"{100 * proportion:g}%"


def format_orders(orders: Iterable[float]) -> list[str]:
    return [f"{q:g}" for q in orders]


def format_cell(value: object) -> str:
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, float):
        return format_number(value)
    return escape_control_characters(str(value))


def format_table(frame: pd.DataFrame) -> str:
    """Format `frame` with numeric columns right-aligned and the others left-aligned."""
    columns = []
    for name, values in frame.items():
        cells = [format_cell(str(name)), *map(format_cell, values)]
        width = max(map(cell_len, cells))
        is_numeric = pd.api.types.is_numeric_dtype(values)
        pairs = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        columns.append([pad + cell if is_numeric else cell + pad for cell, pad in pairs])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def wrap_paragraphs(paragraphs: Iterable[str], bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH,
        initial_indent=bullet,
        subsequent_indent="  ",
        break_on_hyphens=False,
        break_long_words=False,
    )
    return "\n".join(wrapper.fill(escape_control_characters(text)) for text in paragraphs)


def format_result_body(result: Summary) -> str:
    """Format the headline and the tables."""
    tables = [
        (title and f"{escape_control_characters(title)}\n") + format_table(frame)
        for title, frame in result.build_display_tables().items()
    ]
    return "\n\n".join(filter(None, [wrap_paragraphs(result.format_headline()), *tables]))


def format_result(result: Summary) -> str:
    preamble, body = wrap_paragraphs(result.format_preamble()), format_result_body(result)
    return "\n\n".join(filter(None, [preamble, body, wrap_paragraphs(result.format_notes(), "- ")]))


def _format_element(tag: str, text: str, style: str) -> str:
    return text and f'<{tag} style="{style}">{html.escape(escape_control_characters(text))}</{tag}>'


def _format_html_table(title: str, frame: pd.DataFrame) -> str:
    alignments = ["right" if pd.api.types.is_numeric_dtype(t) else "left" for t in frame.dtypes]

    def format_row(tag: str, values: Iterable[object]) -> str:
        cells = (
            f'<{tag} style="text-align:{alignment}">{html.escape(format_cell(value))}</{tag}>'
            for alignment, value in zip(alignments, values, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    rows = frame.head(MAX_NOTEBOOK_ROWS)
    body = "".join(format_row("td", values) for values in rows.itertuples(index=False))
    omitted_count = len(frame) - len(rows)
    footer = f"{omitted_count:,} more rows are left out." if omitted_count else ""
    return (
        _format_element("p", title, "font-style:italic")
        + '<table class="dataframe" style="margin-left:0">'
        + f"<thead>{format_row('th', frame.columns)}</thead><tbody>{body}</tbody></table>"
        + _format_element("p", footer, _SECONDARY_STYLE)
    )


def format_result_html(result: Summary) -> str:
    """Format `result` as HTML that sets no colours, for light and dark notebook themes."""
    parts = [_format_element("p", line, _SECONDARY_STYLE) for line in result.format_preamble()]
    parts += [_format_element("p", line, _HEADLINE_STYLE) for line in result.format_headline()]
    parts += [_format_html_table(*item) for item in result.build_display_tables().items()]
    notes = "".join(_format_element("li", note, _SECONDARY_STYLE) for note in result.format_notes())
    # These classes stop MathJax from parsing labels that contain dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<ul>{notes}</ul></div>'


def capitalize_first(text: str) -> str:
    """Convert the first character to upper case. Unlike `str.capitalize`, keep the others."""
    return text[:1].upper() + text[1:]


def format_value(value: float) -> str:
    """Apply `format_number`, with a typographic minus sign."""
    return format_number(float(value)).replace("-", "−")


def format_interval(lower: float, upper: float) -> str:
    """Return "lower–upper", or "" if the limits are missing or equal as formatted."""
    first, second = format_value(lower), format_value(upper)
    return "" if first == second else f"{first}{' to ' if lower < 0 else '–'}{second}"
