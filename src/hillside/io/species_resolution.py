"""The species of each label: `rename`, variants of one name, placeholders and `exclude`."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hillside.array_types import BoolArray, IntArray, LabelArray
from hillside.errors import InputError, ParameterError
from hillside.io.exclusions import resolve_exclusions
from hillside.io.name_matching import (
    build_name_key,
    expand_abbreviations,
    find_placeholders,
    is_abbreviated,
    remove_author,
    repair_encoding,
)
from hillside.io.options import ReadContext
from hillside.io.parsers.labels import encode_labels
from hillside.io.tables.delimited import read_delimited_grid
from hillside.io.tables.frames import format_cell, to_pandas
from hillside.io.tables.sources import load_content
from hillside.io.tables.table import (
    BLANKS,
    Column,
    fold_label,
    is_spreadsheet_error,
    match_strings,
    normalize_text,
    to_label_array,
)
from hillside.io.tables.workbooks import is_workbook, read_sheet_grid
from hillside.messages import format_list, format_names, format_option, quote_value

RENAME_COLUMNS = ("written", "use")


class ResolvedSpecies(NamedTuple):
    labels: LabelArray
    """Unique and sorted."""
    codes: IntArray
    """Each row's index into `labels`."""
    is_dropped: BoolArray
    """The mask of `labels` that are placeholders or match `exclude`."""


def resolve_species(column: Column) -> ResolvedSpecies:
    """Encode the species of each row of `column`, and record every merged or dropped name."""
    context = column.table.context
    renames = load_renames(context)
    encoded = encode_labels([_apply_renames(column, renames)], "species")
    labels, (codes,) = encoded.labels, encoded.codes
    is_kept = match_strings(labels, build_kept_predicate(renames))
    is_excluded = resolve_exclusions(labels, context)
    is_checked = ~is_excluded & ~is_kept
    if errors := set(filter(is_spreadsheet_error, labels[is_checked])):
        raise InputError(
            f"{column.table.source} has spreadsheet errors in place of species names: "
            f"{format_names(sorted(errors))}. Correct the cells."
        )
    is_blank = match_strings(labels, BLANKS.__contains__)
    is_placeholder = np.array(find_placeholders(labels.tolist()), dtype=bool) & is_checked
    if (is_reported := is_placeholder & ~is_blank).any():
        context.record_note(
            f"Left out, as they name no taxon: {format_names(labels[is_reported])} "
            f"({format_option('rename')} keeps or renames them)."
        )
    if (is_higher := match_strings(labels, context.higher_taxa.__contains__) & is_checked).any():
        context.record_note(
            f"Left out, as their rank is above species: {format_names(labels[is_higher])} "
            f"({format_option('rename')} keeps or renames them)."
        )
        is_placeholder |= is_higher
    targets = _find_merge_targets(labels, np.bincount(codes, minlength=len(labels)), is_kept)
    targets = np.where(is_placeholder, np.arange(len(labels)), targets)
    is_dropped = is_placeholder | np.isin(targets, targets[is_excluded])
    merged = np.flatnonzero(targets != np.arange(len(labels)))
    if not len(merged):
        return ResolvedSpecies(labels, codes, is_dropped)
    pairs = (f"{quote_value(labels[i])} as {quote_value(labels[targets[i]])}" for i in merged)
    context.record_note(
        f"Duplicate forms of a name were merged: {format_list(pairs, len(merged))} "
        f"({format_option('rename')} keeps them apart)."
    )
    retained, new_codes = np.unique(targets, return_inverse=True)
    return ResolvedSpecies(labels[retained], new_codes[codes], is_dropped[retained])


def build_kept_predicate(renames: Mapping[str, str]) -> Callable[[str], bool]:
    """Return a test for the names that `renames` maps to themselves."""
    kept = {fold_label(new) for old, new in renames.items() if fold_label(old) == fold_label(new)}
    return lambda name: fold_label(name) in kept


def _find_merge_targets(labels: LabelArray, row_counts: IntArray, is_kept: BoolArray) -> IntArray:
    """Return, for each label, the index of the label that represents its species."""
    names = labels.tolist()
    known_names = {name.replace("_", " ") for name in names}
    keys = [build_name_key(name, known_names) for name in names]
    for index, full_keys in expand_abbreviations(names, keys).items():
        if len(full_keys) == 1 and not is_kept[index]:
            keys[index] = full_keys[0]
    indices_by_key: defaultdict[str, list[int]] = defaultdict(list)
    for index, (name, key) in enumerate(zip(names, keys, strict=True)):
        if not is_kept[index] or remove_author(name, known_names) == name:
            indices_by_key[key].append(index)

    def rank_label(index: int) -> tuple[object, ...]:
        name = names[index]
        is_damaged = is_abbreviated(name) or repair_encoding(name) != name
        return not is_kept[index], is_damaged, -row_counts[index], len(name)

    targets = np.arange(len(names))
    for indices in indices_by_key.values():
        if len(indices) > 1:
            targets[[i for i in indices if not is_kept[i]]] = min(indices, key=rank_label)
    return targets


def _apply_renames(column: Column, renames: Mapping[str, str]) -> Column:
    """Replace each listed name, and then any unlisted variant of a name that changes."""
    if not renames:
        return column
    by_label = {fold_label(old): new for old, new in renames.items()}
    by_key = {build_name_key(old): new for old, new in renames.items() if old != new}
    strings = to_label_array(
        by_label.get(label) or by_key.get(build_name_key(name), name)
        for name, label in zip(column.strings, column.folded_strings, strict=True)
    )
    changes = dict(zip(column.strings, strings, strict=True))
    pairs = [f"{quote_value(a)} to {quote_value(b)}" for a, b in changes.items() if a != b]
    column.table.context.record_choice(
        f"Changed by {format_option('rename')}: {format_list(sorted(pairs)) or 'no name'}."
    )
    return replace(column, raw_strings=strings)


def load_renames(context: ReadContext) -> dict[str, str]:
    """Return the `rename` option as a mapping, which replaces the option's path or data frame.

    A header row needs no detection: it is a row whose first name does not occur in the data.
    """
    source = context.options.get("rename")
    if source is None:
        return {}
    source_name, rows = _read_rename_rows(source, context)
    renames: dict[str, str] = {}
    targets: dict[str, str] = {}
    texts = ([normalize_text(format_cell(cell)) for cell in row] for row in rows)
    cells_by_row = {
        row_number: cells
        for row_number, row in enumerate(texts, start=1)
        if (cells := [text for text in row if text not in BLANKS])
    }
    header = next(iter(cells_by_row.values()), [])
    is_named = set(RENAME_COLUMNS) <= set(header)
    indices = [header.index(name) for name in RENAME_COLUMNS] if is_named else [0, 1]
    for row_number, cells in cells_by_row.items():
        if len(cells) != (len(header) if is_named else 2):
            raise InputError(
                f"{source_name}, row {row_number}: expected two cells, the name as written and "
                "the name to use. To keep a name, write it twice; quote a name that has a comma."
            )
        old, new = (cells[index] for index in indices)
        if targets.setdefault(fold_label(old), new) != new:
            raise InputError(
                f"{source_name}, row {row_number}: {quote_value(old)} is already renamed to "
                f"{quote_value(targets[fold_label(old)])}. Remove one of the rows."
            )
        renames[old] = new
    context.options["rename"] = renames
    return renames


def _read_rename_rows(source: Any, context: ReadContext) -> tuple[str, list[Any]]:
    if isinstance(source, Mapping):
        return format_option("rename"), list(source.items())
    if isinstance(source, str | os.PathLike):
        # The survey's separator and encoding do not apply to this file.
        file_context = ReadContext({}, files=context.files)
        content = load_content(source, file_context)
        grid = (
            read_sheet_grid(content, 1, "rename", file_context)
            if is_workbook(content)
            else read_delimited_grid(content, file_context)
        )
        return grid.source, grid.string_pool[grid.cells].tolist()
    frame = to_pandas(source)
    if frame is None:
        raise ParameterError("rename", source, "a path, a mapping or a data frame of two columns")
    return format_option("rename"), frame.fillna("").to_numpy().tolist()
