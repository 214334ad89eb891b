"""The steps of particular exports that their entries in the catalog cannot declare."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from hillside.io.formats.bbs_codes import SPECIES_OF_FORM
from hillside.io.formats.identifications import PATH_COLUMNS
from hillside.io.formats.specification import (
    RowFilter,
    find_filled_column,
    find_first_alternative,
)
from hillside.io.layouts.blocks import build_column_block
from hillside.io.layouts.key_columns import encode_keys
from hillside.io.parsers.dates import parse_timestamps, remove_times_of_day
from hillside.io.parsers.labels import find_first_rows
from hillside.io.parsers.numbers import parse_numbers
from hillside.io.tables.editing import map_strings, replace_rows, set_column
from hillside.io.tables.table import Column, Table, to_label_array
from hillside.messages import format_count, format_option, quote_value

_BINOMIAL = re.compile(r"[A-Z][a-z]+ (?:\([A-Z][a-z]+\) )?[a-z][a-z-]{2,}(?= )")
_INFRASPECIFIC_RANK = RowFilter("taxonRank", "subspecies|(?:sub)?variety|(?:sub)?forma?", "")
_GROUP_AND_COUNT = re.compile(r"(\d{1,9}),(\d+)")
_OUT_OF_RANGE = RowFilter("image_fov", "oor|out of range.*", "")


def _truncate_to_binomial(name: str) -> str:
    match = None if " x " in name else _BINOMIAL.match(name)
    return match[0] if match else name


def reduce_to_species(table: Table) -> Table:
    """Replace the name of each subspecies, variety and form with that of its species."""
    names, rows = find_filled_column(table, "scientificName"), _INFRASPECIFIC_RANK.match_rows(table)
    if names is None or not rows.any():
        return table
    table.context.record_choice("Subspecies and varieties count as their species.")
    return set_column(
        table, names.name, replace_rows(names, rows, map_strings(names, _truncate_to_binomial))
    )


def add_image_spans(table: Table) -> Table:
    """Add the times of the first and last image of each run with a valid field of view."""
    times, site = (
        find_filled_column(table, "image_date_time"),
        find_filled_column(table, "location"),
    )
    if times is None or site is None or "surveys" in table.context.options:
        return table
    (timestamps,) = parse_timestamps([times])
    times.reject_rows(np.isnan(timestamps.day), "is not a date. Every record needs one.")
    keys = encode_keys(site, find_filled_column(table, "image_set_id"))
    order = np.lexsort((timestamps.day + np.nan_to_num(timestamps.time), keys))
    is_valid = ~_OUT_OF_RANGE.match_rows(table)
    if not is_valid.any():
        return table
    run_ids = np.cumsum(~is_valid[order] | (np.diff(keys[order], prepend=-1) != 0))
    runs = pd.Series(order, order)[is_valid[order]].groupby(run_ids[is_valid[order]])
    spans = table.take_rows(is_valid)
    ends = {"first_image": runs.transform("first"), "last_image": runs.transform("last")}
    for name, rows in ends.items():
        codes = times.codes[rows.sort_index().to_numpy()]
        spans = set_column(spans, name, replace(times, codes=codes))
    table.context.record_note(
        "Each camera is active from its first to its last image, except while out of range. If "
        f"the report omits empty images, give the deployments with {format_option('surveys')}."
    )
    return spans


def add_recording_path(table: Table) -> Table:
    """Add the column `recording`: Kaleidoscope's path, or the source of a table without paths."""
    if path := find_filled_column(table, "FOLDER+IN FILE"):
        return set_column(table, "recording", path)
    has_path = find_first_alternative(table, PATH_COLUMNS)
    if has_path or not find_first_alternative(table, "Confidence"):
        return table
    codes = np.zeros(len(table), dtype=np.int64)
    return set_column(table, "recording", Column(table, "", codes, to_label_array([table.source])))


def merge_shared_checklists(table: Table) -> Table:
    """Add the column `checklist`. Of a group's copies of a species' record, keep the first."""
    checklist = find_filled_column(table, "SAMPLING EVENT IDENTIFIER|Submission ID")
    if checklist is None:
        return table
    group, species = (
        find_filled_column(table, "GROUP IDENTIFIER"),
        find_filled_column(table, "SCIENTIFIC NAME"),
    )
    visit = replace_rows(checklist, ~group.missing_mask[group.codes], group) if group else checklist
    table = set_column(table, "checklist", visit)
    if species is None:
        return table
    if not find_filled_column(table, "CATEGORY"):  # A personal download names subspecies in full.
        table = set_column(table, species.name, map_strings(species, _truncate_to_binomial))
    keys = encode_keys(visit, species)
    is_first_copy = checklist.codes == checklist.codes[find_first_rows(keys)][keys]
    if not is_first_copy.all():
        table.context.record_choice("The copies of a shared checklist are one visit.")
    return table.take_rows(is_first_copy)


def prepare_bbs_table(table: Table) -> Table:
    """Merge the codes of a species' forms, and add `run`, which separates replicate runs."""

    def convert_to_species_code(code: str) -> str:
        number = int(code) if code.isdecimal() and len(code) < 10 else 0
        return str(SPECIES_OF_FORM[number]).zfill(len(code)) if number in SPECIES_OF_FORM else code

    if codes := find_filled_column(table, "AOU"):
        species = map_strings(codes, convert_to_species_code)
        if (species.strings != codes.strings).any():
            table.context.record_choice("Subspecies and forms count as their species.")
            table = set_column(table, codes.name, species)
    year, run = find_filled_column(table, "Year"), find_filled_column(table, "Year+RPID")
    if year is None or run is None:
        return table
    is_standard = RowFilter("RPID", "101", "").match_rows(table)
    return set_column(table, "run", replace_rows(run, is_standard, year))


def mark_biomass_presences(table: Table) -> Table:
    """Where BioTIME has an abundance of 0 or NA, take the presence from the biomass."""
    indices = find_first_alternative(table, "ABUNDANCE|sum.allrawdata.ABUNDANCE")
    biomass = find_filled_column(table, "BIOMASS|BIOMAS|sum.allrawdata.BIOMASS")
    if not indices or biomass is None:
        return table
    abundance, amounts = table.get_column(indices[0]), parse_numbers(biomass)[biomass.codes]
    is_uncounted = ~(parse_numbers(abundance) > 0)[abundance.codes]
    abundance = replace_rows(abundance, is_uncounted & (amounts == 0), "0")
    abundance = replace_rows(abundance, is_uncounted & (amounts > 0), "x")
    return set_column(table, abundance.name, abundance)


def add_occurrence_event(table: Table) -> Table:
    """Add the column `event`: the eventID if every row has one, or else the day."""
    table, event = reduce_to_species(table), find_filled_column(table, "eventID")
    if event is None or event.missing_mask.any() or len(event.raw_strings) == len(table):
        date = find_filled_column(table, "eventDate|year+month+day|year")
        event = date and remove_times_of_day(date)
    if event is None:
        return table
    return set_column(
        table, "event", replace_rows(event, event.missing_mask[event.codes], "undated")
    )


def select_first_cutoff(table: Table) -> Table:
    """Keep the rows of the first `label`, since each distance cutoff repeats all the reads."""
    label = find_filled_column(table, "label")
    if label is None or len(label.raw_strings) == 1:
        return table
    table.context.record_note(
        f"{table.source} has {format_count(len(label.raw_strings), 'label')}; only the first, "
        f"{quote_value(label.get_string(0))}, is read."
    )
    return table.take_rows(label.codes == label.codes[0])


def expand_compressed_counts(table: Table) -> Table:
    """Expand mothur's compressed rows, whose cells are "group number,count", to a matrix."""
    group_count = len(table.find_other_columns(())) - 2
    if not (group_count > 0 and _GROUP_AND_COUNT.fullmatch(table.get_column(2).get_string(0))):
        return table
    block = build_column_block(table, list(range(2, 2 + group_count)))
    matches = [_GROUP_AND_COUNT.fullmatch(text) for text in block.strings]
    numbers = np.array([int(match[1]) if match else 0 for match in matches])
    block.reject_strings(
        ((numbers < 1) | (numbers > group_count)) & ~block.blank_mask,
        f"is not a group number up to {group_count} and a count, such as 1,6.",
    )
    counts = to_label_array([*(match[2] if match else "" for match in matches), "0"])
    filled_cells = np.flatnonzero(numbers[block.codes])
    codes, cells = block.codes[filled_cells], table.cells.copy()
    cells[:, 2 : 2 + group_count] = len(table.string_pool) + len(matches)
    cells[filled_cells // group_count, numbers[codes] + 1] = len(table.string_pool) + codes
    return replace(table, cells=cells, string_pool=np.concatenate([table.string_pool, counts]))
