"""Camera Trap Data Packages (Camtrap DP 1.0)."""

import json
from codecs import BOM_UTF8
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hillside.array_types import BoolArray
from hillside.errors import InputError
from hillside.io.column_roles import find_column
from hillside.io.formats.camera_deployments import convert_to_local_time, find_containing_intervals
from hillside.io.formats.specification import RowFilter
from hillside.io.layouts.key_columns import encode_keys
from hillside.io.parsers.dates import parse_timestamps
from hillside.io.tables.load import Package, open_table
from hillside.io.tables.sources import Content
from hillside.io.tables.table import Column, Table, match_strings
from hillside.messages import format_option

_RESOURCES = ("observations", "deployments")
_MISSING_VALUES = frozenset({"NA", "NaN", "nan"})  # The missingValues of the table schemas.
_HIGHER_RANKS = "kingdom", "phylum", "class", "order", "family", "genus"
_NON_ANIMAL_CLASS = RowFilter("observationType", "human|vehicle|blank", "")


def is_camtrap_dp(package: Package) -> bool:
    return "datapackage.json" in package.file_names or all(map(package.find_table, _RESOURCES))


def load_camtrap_tables(package: Package) -> tuple[Table, Table]:
    """Load the observations and deployments tables."""
    paths: dict[str, Any] = {name: package.find_table(name) for name in _RESOURCES}
    if "datapackage.json" in package.file_names:
        descriptor = package.read_member("datapackage.json")
        try:
            metadata = json.loads(descriptor.data)
            paths = {resource["name"]: resource.get("path") for resource in metadata["resources"]}
            package.context.higher_taxa = frozenset(
                taxon["scientificName"]
                for taxon in metadata.get("taxonomic") or ()
                if taxon.get("taxonRank") in _HIGHER_RANKS
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{descriptor.source} is not a valid Camtrap DP descriptor ({error!r}). "
                "Export the package again."
            ) from None
    tables = []
    for name in _RESOURCES:
        parts = paths.get(name)
        parts = parts if isinstance(parts, list) else [parts]
        if not (parts and all(isinstance(part, str) for part in parts)):
            raise InputError(
                f"{package.source} does not name the files of its {name}, as a Camtrap DP should. "
                "Pass the observations as the input and the deployments as "
                f"{format_option('surveys')}."
            )
        table = open_table(_concatenate_parts(package, parts), name, package.context)
        is_missing = match_strings(table.string_pool, _MISSING_VALUES.__contains__)
        tables.append(replace(table, string_pool=np.where(is_missing, "", table.string_pool)))
    return tables[0], tables[1]


def _concatenate_parts(package: Package, paths: list[str]) -> Content:
    """Concatenate a resource's files. Those after the first may repeat its header."""
    first, *others = map(package.read_member, paths)
    if not others:
        return first
    header = first.data.partition(b"\n")[0].removeprefix(BOM_UTF8)
    bodies = (part.data.removeprefix(BOM_UTF8).removeprefix(header) for part in others)
    return Content(first.source, b"\n".join(data.strip(b"\r\n") for data in (first.data, *bodies)))


def find_covered_media_rows(table: Table, species: Column, is_confident: BoolArray) -> BoolArray:
    """Return a mask of the media-level rows within an identified event, by eventID or by time."""
    is_event = RowFilter("observationLevel", "event", "").match_rows(table)
    deployment_ids = find_column(table, "deploymentID")
    if deployment_ids is None or is_event.all() or not is_event.any():
        return np.zeros(len(table), dtype=bool)
    is_named = ~species.missing_mask[species.codes]
    is_identified = is_event & is_confident & (is_named | _NON_ANIMAL_CLASS.match_rows(table))
    is_covered, has_id = np.zeros((2, len(table)), dtype=bool)
    if event_ids := find_column(table, "eventID"):
        pairs, has_id = (
            encode_keys(deployment_ids, event_ids),
            ~event_ids.missing_mask[event_ids.codes],
        )
        is_covered = has_id & np.isin(pairs, pairs[is_identified])
    start, end = (find_column(table, name) for name in ("eventStart", "eventEnd"))
    if start and is_identified.any() and not has_id.all():
        first, last = (
            convert_to_local_time(timestamps, np.zeros(len(table)))
            for timestamps in parse_timestamps([start, end or start])
        )
        start.reject_rows(np.isnan(first.nominal), "is not a date. Every record needs one.")
        bounds = {"earliest": first.nominal, "latest": np.fmax(first.nominal, last.nominal)}
        keys = encode_keys(deployment_ids)
        # Two different eventIDs are two events, even at the same time.
        for events, media in ((is_identified, ~has_id), (is_identified & ~has_id, has_id)):
            if events.any():
                intervals = pd.DataFrame(bounds)[events].astype(np.int64)
                is_covered |= media & (
                    find_containing_intervals(intervals, keys[events], keys, first) >= 0
                )
    return is_covered & ~is_event
