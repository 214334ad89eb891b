"""The files of a result that has no report layout of its own: tables, figures and one page."""

from collections.abc import Callable, Mapping

import pandas as pd
from matplotlib.axes import Axes

from hillside.reporting.figures.registry import (
    Drawing,
    render_drawings,
)
from hillside.reporting.html import tables
from hillside.reporting.html.render import Section, list_figure_files, render_page
from hillside.reporting.serialization import format_csv
from hillside.reporting.text import Summary, format_cell


def render_summary_files(
    result: Summary,
    title: str,
    saved_tables: Mapping[str, pd.DataFrame],
    drawings: Mapping[str, Callable[[Axes], str]],
) -> dict[str, str | bytes]:
    """Render the CSV tables, the figures and report.html. The mappings are by file stem."""
    contents = {f"{name}.csv": format_csv(table) for name, table in saved_tables.items()}
    figures = render_drawings([Drawing(name, "", draw) for name, draw in drawings.items()])
    headlines = result.format_headline()
    # A headline that ends with a colon introduces the untitled table.
    main_caption = next((line[:-1] for line in headlines if line.endswith(":")), title)
    html_tables = [
        convert_table(caption or main_caption, table)
        for caption, table in result.build_display_tables().items()
    ]
    page = render_page(
        "summary.html.jinja",
        title=title,
        sentences=[line for line in headlines if not line.endswith(":")],
        preamble=result.format_preamble(),
        notes=result.format_notes(),
        section=Section("", "", figures, html_tables),
        file_names=list(contents),
    )
    return {**contents, **list_figure_files(figures), "report.html": page}


def convert_table(caption: str, frame: pd.DataFrame) -> tables.HtmlTable:
    head = frame[: tables.MAX_ROWS].itertuples(index=False)
    rows = [[tables.Cell(format_cell(value)) for value in row] for row in head]
    header = [tables.Cell(str(name)) for name in frame.columns]
    is_numeric = list(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    label_count = [*is_numeric, True].index(True)
    return tables.HtmlTable(caption, header, rows, label_count, "", len(frame) - len(rows))
