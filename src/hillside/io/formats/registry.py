"""Recognition of standard formats and packages, and dispatch to their readers."""

import re
from collections.abc import Callable

from hillside.errors import InputError
from hillside.io.column_roles import ColumnRoles
from hillside.io.formats.camera_columns import CAMERA_OPTIONS, is_camera_survey, is_deployment_table
from hillside.io.formats.camtrap_dp import is_camtrap_dp, load_camtrap_tables
from hillside.io.formats.catalog import EXPORT_FORMATS
from hillside.io.formats.darwin_core import (
    is_darwin_core,
    is_event_survey,
    load_darwin_core_tables,
    read_events,
)
from hillside.io.formats.export_packages import load_export_tables
from hillside.io.formats.exports import read_export
from hillside.io.formats.frequency_tables import (
    is_frequency_count_table,
    is_vector_table,
    read_frequency_count_table,
    read_vector_table,
)
from hillside.io.formats.identifications import PATH_COLUMNS
from hillside.io.formats.specification import (
    ExportFormat,
    find_filled_columns,
    find_first_alternative,
)
from hillside.io.formats.stem_map import drop_non_living_stems, read_stem_map
from hillside.io.layouts.read import ReadResult, assemble_layout
from hillside.io.layouts.records import find_count_columns
from hillside.io.species_names import find_species_columns
from hillside.io.tables.load import Package, open_table
from hillside.io.tables.table import Table
from hillside.messages import format_names, format_option, quote_value

_EXPORT_OF_NAME = {export.name: export for export in EXPORT_FORMATS}
_IDENTIFICATION_OPTIONS = ("min_confidence", "site_pattern")
_WIDE_OPTIONS = ("rows", "species_columns", "site_columns", "not_species", "not_sites")


def detect_format(table: Table, survey_table: Table | None) -> str | None:
    """Return the name of the format of `table`, or None if its layout must be inferred."""
    options, roles = table.context.options, ColumnRoles(table, strict=False)
    has_events = is_event_survey(table, survey_table)
    # With no sites, or with the options of a wide table, the user asks for a generic layout.
    if roles.specified.get("site") != [] and not options.keys() & _WIDE_OPTIONS:
        for export in EXPORT_FORMATS:
            # NEON's tables have an eventID too, but it may be shared by the traps of a bout.
            is_superseded = has_events and export.reader == "occurrences"
            if export.matches_header(table) and _is_applicable(export, table) and not is_superseded:
                return export.name
    if has_events:
        return "darwin-core"
    if is_camera_survey(roles, survey_table):
        return "cameras"
    if "quadrat_size" in options:
        return "stem-map"
    if options.keys() & _IDENTIFICATION_OPTIONS:
        return "identifications"
    if is_frequency_count_table(table):
        return "frequency-counts"
    if is_vector_table(table):
        return "inext"
    if "species" not in options and not find_species_columns(roles) and is_deployment_table(roles):
        raise InputError(
            f"{table.source} lists camera deployments, but has no species. Give the camera "
            f"records as the file, and this table as {format_option('surveys')}."
        )
    return None


def _is_applicable(export: ExportFormat, table: Table) -> bool:
    options = table.context.options
    if options.keys() & CAMERA_OPTIONS:
        return export.reader == "cameras"
    if "quadrat_size" in options:
        return "coordinates" in export.roles
    if "coordinates" in export.roles:  # A census without quadrats is pooled like any stem map.
        return bool(find_filled_columns(table, export.roles["site"]))
    if export.reader == "species-rows":  # A long table may have the same first column.
        indices = find_filled_columns(table, export.roles["species"])
        return bool(indices) and len(table.get_column(indices[0]).raw_strings) == len(table)
    return True


def read_format(name: str, table: Table, survey_table: Table | None) -> ReadResult:
    """Read `table` as the format `name`, which `detect_format` or a schema has named."""
    if export := _EXPORT_OF_NAME.get(name):
        if not export.matches_header(table):
            raise InputError(
                f"{table.source} is not {export.title}, which has the columns "
                f"{format_names(re.sub(r'[|].*', '', columns) for columns in export.signature)}."
            )
        return read_export(export, table, survey_table)
    if name not in _READERS:
        raise InputError(f"There is no layout or format {quote_value(name)}.")
    return _READERS[name](table, survey_table)


def _read_cameras(table: Table, survey_table: Table | None) -> ReadResult:
    export = ExportFormat(name="cameras", title="", reader="cameras", signature=())
    return read_export(export, table, survey_table)


def _read_identifications(table: Table, survey_table: Table | None) -> ReadResult:
    """Read any table of scored identifications, taking its roles from the header."""
    roles = ColumnRoles(table)
    indices = {
        "site": roles.find_columns("site", "sample"),
        "visit": roles.find_columns("visit", "date"),
        "species": find_species_columns(roles),
        "count": find_count_columns(roles),
    }
    paths = find_first_alternative(table, PATH_COLUMNS)
    if not indices["site"]:
        indices["site"], indices["visit"] = paths, indices["visit"] or paths
    export = ExportFormat(
        name="identifications",
        title="automatic identifications",
        signature=(),
        roles={role: "+".join(table.column_names[i] for i in indices[role]) for role in indices},
        lists_surveys=bool(paths) and indices["visit"] == paths,
    )
    return read_export(export, table, survey_table)


def _read_event_tables(table: Table, survey_table: Table | None) -> ReadResult:
    if survey_table is None:
        raise InputError(f"{table.source} needs its events. Give {format_option('surveys')}.")
    _reject_options(table, "Darwin Core events", *_IDENTIFICATION_OPTIONS, "timestamp")
    return assemble_layout(*read_events(table, survey_table))


def _read_stem_map(table: Table, survey_table: Table | None) -> ReadResult:
    description = "a stem map, whose surveys are its quadrats"
    _reject_options(table, description, "surveys", "surveys_sheet", *_IDENTIFICATION_OPTIONS)
    return assemble_layout(*read_stem_map(ColumnRoles(drop_non_living_stems(table))))


def _reject_options(table: Table, description: str, *names: str) -> None:
    for name in names:
        if name in table.context.options:
            raise InputError(f"{format_option(name)} cannot be applied to {description}. Omit it.")


_READERS: dict[str, Callable[[Table, Table | None], ReadResult]] = {
    "darwin-core": _read_event_tables,
    "cameras": _read_cameras,
    "stem-map": _read_stem_map,
    "identifications": _read_identifications,
    "frequency-counts": lambda table, _: read_frequency_count_table(table),
    "inext": lambda table, _: read_vector_table(table),
}


def read_package(package: Package) -> ReadResult:
    """Read a directory or a zip archive."""
    if is_darwin_core(package):
        table, survey_table = load_darwin_core_tables(package)
        name = "darwin-core" if survey_table else None
    elif is_camtrap_dp(package):
        (table, survey_table), name = load_camtrap_tables(package), "cameras"
    else:
        (table, survey_table), name = load_export_tables(package), None
    if (surveys := package.context.options.get("surveys")) is not None:
        if survey_table is not None:
            raise InputError(
                f"{package.source} lists its own surveys. Omit {format_option('surveys')}."
            )
        sheet = package.context.options.get("surveys_sheet")
        survey_table = open_table(
            surveys, "the surveys data frame", package.context, sheet, "surveys_sheet"
        )
    if not (name := name or detect_format(table, survey_table)):
        raise InputError(
            f"{table.source} lacks the columns of a recognized export. Give that file itself."
        )
    return read_format(name, table, survey_table)
