"""Results rebuilt from a directory of release 0.2.0, which has a manifest and CSV files only."""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hillside.analysis.registry import METHODS
from hillside.data.survey import UNGROUPED, Frequencies, InputFile, Survey
from hillside.errors import InputError
from hillside.io.reader import read_dataset
from hillside.messages import quote_value
from hillside.reporting.output_directory import Manifest
from hillside.reporting.serialization import unescape_formula
from hillside.reporting.transaction import compute_checksum
from hillside.results.estimates import CURVE_TABLES, EstimatesData
from hillside.results.method_result import (
    Check,
    CommunityFit,
    Diversity,
    MethodEstimate,
    MethodResult,
)
from hillside.results.plan import PlanData
from hillside.results.simulation import SimulationData
from hillside.results.stored import DatasetTotals, OmittedTable, StoredTable, SurveyTotals
from hillside.results.study import StudyData

type Key = tuple[str, str]
"""An assemblage and a method."""

_FIT_TABLES = (
    *("species", "sites", "sensitivity", "presence", "effects", "gradient", "levels"),
    "predictions",
)
_MAX_DESCRIBED_ASSEMBLAGES = 6
"""Up to this many, each assemblage has its own line in the manifest's `read`."""
_KEY_COLUMNS = ["assemblage", "method"]
_TEXT_COLUMNS = (
    *(*_KEY_COLUMNS, "versus", "species", "site", "visit", "covariate", "level", "coefficient"),
    *("note", "flagged"),
)
_DETAIL_KEYS = (*_KEY_COLUMNS, "notes", "model", "community", "checks", "diagnostics")
_SCALES = {
    "occupancy": "logit occupancy",
    "abundance": "log abundance",
    "detection": "logit detection",
}
_NONCONVERGENCE = re.compile("did not converge|could not be mapped")
_GENERATED_NOTE = re.compile(
    r"[\d,]+ more notes are under|Records by site and repeat visit|Repeat visits to each site "
    r"would|found is the expected share|Where a margin is empty"
)
"""Notes that are generated from the result whenever it is displayed."""
_logger = logging.getLogger("hillside")


@dataclass(frozen=True)
class _Directory:
    path: Path
    manifest: Manifest

    def read_table(self, name: str, text_columns: Iterable[str] = _TEXT_COLUMNS) -> pd.DataFrame:
        """Read NAME.csv as it was before `format_csv`. An unlisted file gives an empty frame."""
        path = self.path / f"{name}.csv"
        if path.name not in self.manifest["files"]:
            return pd.DataFrame()
        if not path.is_file():
            raise InputError(f"{path} is missing. It is part of the saved result; restore it.")
        content = path.read_bytes()
        if self.manifest["files"][path.name] not in map(
            compute_checksum, (content, content.replace(b"\r\n", b"\n"))
        ):
            # A spreadsheet rounds numbers and rewrites labels, and there is no other copy.
            _logger.warning("%s was edited after the run, and is loaded as it is now.", path)
        dtypes = dict.fromkeys(text_columns, "str")
        table = pd.read_csv(
            io.BytesIO(content), dtype=dtypes, keep_default_na=False, na_values=[""]
        ).rename(columns=unescape_formula)
        for column in map(str, table.select_dtypes("str").columns):
            labels = table[column].dropna().unique()
            table[column] = (
                table[column].map({s: unescape_formula(s) for s in labels}).astype("str")
            )
        return table.fillna({"note": ""}) if "note" in dtypes else table

    @property
    def options(self) -> dict[str, Any]:
        """The stored options, with the values that 0.2.0 implied for later ones."""
        options = self.manifest["options"]
        return {"model": "standard", "focal_species": [], **options, "q": tuple(options["q"])}

    @property
    def inputs(self) -> tuple[InputFile, ...]:
        files = self.manifest["inputs"]
        return tuple(
            InputFile(file["path"] and Path(file["path"]), file["sha256"]) for file in files
        )


def read_csv_result(manifest_path: Path, manifest: Manifest) -> Any:
    """Return the `hillside.results` data that release 0.2.0 saved beside `manifest_path`."""
    try:
        return _READERS[manifest_path.stem](_Directory(manifest_path.parent, manifest))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"{manifest_path} or one of its tables is damaged ({type(error).__name__}: "
            f"{quote_value(error)}). Restore the files as hillside wrote them."
        ) from error


def _convert_rows(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Convert JSON rows, in which null is a missing number, to a data frame."""
    return pd.DataFrame([{k: np.nan if v is None else v for k, v in row.items()} for row in rows])


def _split_rows(table: pd.DataFrame, keys: list[str]) -> dict[Any, pd.DataFrame]:
    """Split `table` by `keys`, dropping the columns that only other groups fill."""
    if table.empty:
        return {}
    is_empty = table.isna().all()
    return {
        key: rows.loc[:, rows.notna().any() | is_empty].drop(columns=keys).reset_index(drop=True)
        for key, rows in table.groupby(keys, sort=False)
    }


def _read_estimates(directory: _Directory) -> EstimatesData:
    manifest, options = directory.manifest, directory.options
    tables = {name: _read_fit_table(directory, name) for name in _FIT_TABLES}
    if len(tables["predictions"]):
        flags = _flag_extrapolation(tables["predictions"], tables["gradient"])
        tables["predictions"]["extrapolated"] = flags
    results = _read_method_results(directory, tables)
    builders: dict[str, Any] = {
        name: StoredTable(table) if len(table.columns) else OmittedTable(_describe_omission(name))
        for name in ("indices", "comparisons", *CURVE_TABLES)
        for table in [directory.read_table(name)]
    }
    plot_builders = {name: builders.pop(name) for name in CURVE_TABLES}
    names = list(dict.fromkeys(result.assemblage for result in results))
    if not any(result.outcome.fit for result in results):
        builders |= {name: StoredTable(tables[name]) for name in ("species", "sites")}
    if len(names) == 1:
        del builders["comparisons"]
    source, layout = re.findall(r"^Read (.*) \((.*?)\): ", manifest["read"][0], re.DOTALL)[0]
    line_count = 1 + len(names) * (1 < len(names) <= _MAX_DESCRIBED_ASSEMBLAGES)
    method_notes = tuple(
        note.rstrip(".")
        for result in results
        for note in (*result.outcome.notes, *(value.note for value in result.outcome.values))
        if note
    )
    dataset = DatasetTotals(
        assemblages=_build_surveys(directory, names, tables, plot_builders["curves"]),
        source=source,
        layout=layout,
        choices=tuple(manifest["read"][line_count:]),
        notes=tuple(n for n in _list_notes(manifest) if not n.rstrip(".").endswith(method_notes)),
        files=directory.inputs,
        description=tuple(manifest["read"]),
    )
    return EstimatesData(
        dataset=dataset,
        method_results=results,
        methods={name: METHODS[name].summary for name in options["method"]},
        level=options["level"],
        options=options,
        table_builders=builders,
        plot_table_builders=plot_builders | {"site_coordinates": StoredTable(pd.DataFrame())},
        version=manifest["version"],
    )


def _describe_omission(name: str) -> str:
    return f"Release 0.2.0 did not save the table {name!r} for so many assemblages."


def _list_notes(manifest: Manifest) -> tuple[str, ...]:
    return tuple(note for note in manifest["notes"] if not _GENERATED_NOTE.match(note))


def _read_fit_table(directory: _Directory, name: str) -> pd.DataFrame:
    """Read a table of `_FIT_TABLES`, with today's column names."""
    if name == "presence":  # Its other columns are species.
        return directory.read_table(name, [*_KEY_COLUMNS, "site"])
    table = directory.read_table(name)
    if name == "predictions" and len(table):
        # The new sites' own columns are numbers, unless a leading zero shows them to be labels.
        text = directory.read_table(name, table.columns)
        is_label = text.apply(lambda column: column.str.match(r"0\d").any())
        table = table.assign(**dict(text.loc[:, is_label].items()))
    if name == "effects" and len(table):
        return _add_scales(table, "coefficient")
    prefixes = {"hill_": "pool_"} | ({"richness": "surveyed_"} if name == "levels" else {})
    for start, prefix in prefixes.items():
        table.columns = table.columns.astype("str").str.replace(
            rf"^(?={start}(\d|_|$))", prefix, regex=True
        )
    return table


def _add_scales(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add the link scale of each coefficient that `column` names. Each model of 0.2.0 had one."""
    formulas = table[column].str.extract(f"({'|'.join(_SCALES)})", expand=False)
    return table.assign(scale=formulas.map(_SCALES).fillna(""))


def _flag_extrapolation(predictions: pd.DataFrame, gradient: pd.DataFrame) -> pd.Series:
    """Flag the new sites outside a gradient, each of which spans its covariate's surveyed range."""
    flags = pd.Series(False, predictions.index)
    for (assemblage, name), rows in _split_rows(gradient, ["assemblage", "covariate"]).items():
        values = pd.to_numeric(predictions.reindex(columns=[name])[name], errors="coerce")
        is_outside = (values < rows["value"].min()) | (values > rows["value"].max())
        flags |= is_outside & (predictions["assemblage"] == assemblage)
    return flags


def _read_method_results(
    directory: _Directory, tables: Mapping[str, pd.DataFrame]
) -> tuple[MethodResult, ...]:
    values: dict[Key, list[Diversity]] = defaultdict(list)
    names = [field.name for field in fields(Diversity)]
    for row in _convert_rows(directory.manifest["estimates"]).to_dict("records"):
        columns = {name: row[name] for name in names if name in row}
        values[row["assemblage"], row["method"]].append(Diversity(**columns))
    details = {(d["assemblage"], d["method"]): d for d in directory.manifest["details"]}
    draws = _split_rows(directory.read_table("draws"), _KEY_COLUMNS)
    draws_by_name = {key: _reshape_draws(table) for key, table in draws.items()}
    fit_tables = {name: _split_rows(table, _KEY_COLUMNS) for name, table in tables.items()}
    for name, parts in {**fit_tables, "draws": draws}.items():
        for key in parts.keys() - details.keys():
            if key[1] != "observed" or (key[0], directory.options["method"][0]) not in details:
                raise InputError(
                    f"{directory.path / name}.csv has a row for the assemblage and method {key}, "
                    "which the run lacks. Restore the file as hillside wrote it."
                )
    # A fit that two methods share has its tables under one of them.
    fits = {
        (key[0], detail["model"]): _build_fit(
            detail,
            {name: parts[key] for name, parts in fit_tables.items() if key in parts},
            draws_by_name.get(key, {}),
        )
        for key, detail in details.items()
        if "model" in detail and key in fit_tables["species"]
    }
    results = []
    for key, detail in details.items():
        hill_draws = [v for n, v in draws_by_name.get(key, {}).items() if n.startswith("hill_")]
        estimate = MethodEstimate(
            values=tuple(values[key]),
            notes=tuple(detail["notes"]),
            details={
                k: np.nan if v is None else v for k, v in detail.items() if k not in _DETAIL_KEYS
            },
            draws=np.stack(hill_draws, axis=-1) if hill_draws else None,
            fit=fits[key[0], detail["model"]] if "model" in detail else None,
        )
        results.append(
            MethodResult(*key, estimate, not _NONCONVERGENCE.search(values[key][0].note))
        )
    return tuple(results)


def _reshape_draws(table: pd.DataFrame) -> dict[str, Any]:
    """Return each quantity's draws, with shape (chain, draw)."""
    shape = table["chain"].nunique(), -1
    quantities = table.sort_values(["chain", "draw"]).drop(columns=["chain", "draw"])
    return {str(name): draws.to_numpy(float).reshape(shape) for name, draws in quantities.items()}


def _build_fit(
    detail: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], draws: Mapping[str, Any]
) -> CommunityFit:
    checks = _convert_rows(detail["checks"]).to_dict("records")
    community = _add_scales(_convert_rows(detail["community"]), "parameter")
    return CommunityFit(
        model=detail["model"],
        parameters={name: values for name, values in draws.items() if not name.startswith("hill_")},
        diagnostics=_convert_rows(detail["diagnostics"]),
        tables={"community": community, **tables},
        checks=tuple(Check(c["name"], c["passed"], c["verdict"], c["p_value"]) for c in checks),
    )


def _build_surveys(
    directory: _Directory, names: list[str], tables: Mapping[str, pd.DataFrame], curves: Any
) -> tuple[Survey, ...]:
    """Build each assemblage's totals from the species and sites tables and the `read` lines."""
    species, sites = (
        _split_rows(tables[name].drop_duplicates(["assemblage", column]), ["assemblage"])
        for name, column in (("species", "species"), ("sites", "site"))
    )
    lines = directory.manifest["read"]
    surveys = []
    for index, name in enumerate(names):
        line = lines[index + 1] if 1 < len(names) <= _MAX_DESCRIBED_ASSEMBLAGES else lines[0]
        text = line.rpartition(": ")[2].replace(",", "")
        stated = re.findall(r"(?<!to )\b(\d+) (site|visit|empty|unit|individual)", text)
        sizes = {noun + "s" * (noun != "empty"): int(number) for number, noun in stated}
        table = species.get((name,), tables["species"][:0])
        if directory.options["datatype"] == "abundance":
            table = table.rename(columns={"counted": "individuals"})
        is_abundance = "individuals" in table
        counts = table["individuals" if is_abundance else "sites_found"].to_numpy(np.int64)
        if (name,) in sites:
            visits = sites[name,]["visits"]
            sizes |= {"sites": len(visits), "visits": int(visits.sum())}
        elif is_abundance and "sites" not in sizes:
            sizes["individuals"] = int(counts.sum())
        elif isinstance(curves, StoredTable) and "sites" not in sizes:
            for size in curves(name).query("part == 'observed'")["size"][:1]:
                sizes["units"] = int(size)
        frequencies = (
            Frequencies("abundance", counts, int(counts.sum()))
            if is_abundance
            else Frequencies("incidence", counts, sizes.get("sites", sizes.get("units", 0)))
        )
        labels, total_units = (
            table["species"].to_numpy(object),
            directory.options.get("total_units"),
        )
        sizes["species"] = len(labels)
        surveys.append(SurveyTotals(name, labels, frequencies, total_units, sample_sizes=sizes))
    return tuple(surveys)


def _read_study(directory: _Directory) -> StudyData:
    scenarios = _convert_rows(directory.manifest["scenarios"]).set_index("scenario")
    table = directory.read_table("replicates", ["method", "note", "flagged"])
    label_columns = list(table.loc[:, :"replicate"].columns[1:-1])
    float_columns = ["q", "true", "true_incidence", "estimate", "lower", "upper"]
    replicates = table.drop(columns=label_columns).astype(dict.fromkeys(float_columns, float))
    return StudyData(
        scenarios=scenarios.astype({"fewest_visits": "Int64", "total_units": "Int64"}),
        labels=table.drop_duplicates("scenario").set_index("scenario")[label_columns],
        replicates=replicates.drop(columns="flagged", errors="ignore"),
        check_results=_build_check_results(replicates, directory.manifest["checks"]),
        options=directory.options,
    )


def _build_check_results(replicates: pd.DataFrame, rates: list[dict[str, Any]]) -> pd.DataFrame:
    """Rebuild a row for each fit and check from the names of flagged checks, and their rates."""
    fits = replicates.dropna(subset="estimate").drop_duplicates(["scenario", "replicate", "method"])
    groups, rows = _split_rows(fits, ["scenario", "method"]), []
    for entry in rates:
        scenario, method = entry["scenario"], entry["method"]
        group = groups.get((scenario, method), fits[:0]).reindex(columns=["replicate", "flagged"])
        for column, rate in entry.items():
            if column.endswith(" check") and column != "any check" and rate is not None:
                check = column.removesuffix(" check")
                flags = [(check in str(names).split("; "), n) for n, names in group.to_numpy()]
                # A check need not apply to every fit. Its rate gives the number that it did.
                fit_count = round(sum(flag for flag, _ in flags) / rate) if rate else len(flags)
                checked = sorted(flags, reverse=True)[:fit_count]
                rows += [(scenario, int(n), method, check, float(flag)) for flag, n in checked]
    return pd.DataFrame(rows, columns=["scenario", "replicate", "method", "check", "flagged"])


def _read_plan(directory: _Directory) -> PlanData:
    manifest = directory.manifest
    designs, best, needed = (
        None if manifest[key] is None else _convert_rows(manifest[key])
        for key in ("results", "best", "needed")
    )
    assert designs is not None
    if best is not None:
        best = best.reindex(columns=["q", "sites", "visits", "margin", "best"])
    if needed is not None:
        needed = needed.astype({"sites": "Int64"})
    notes = _list_notes(manifest)
    return PlanData(designs, best, needed, directory.options, notes=notes, inputs=directory.inputs)


def _read_simulation(directory: _Directory) -> SimulationData:
    options = directory.manifest["options"]
    tables = {name: directory.read_table(name) for name in ("detections", "surveys")}
    detections, visits = tables.values()
    if options["layout"] in ("frequencies", "abundances"):
        counts, site_count = detections.iloc[:, 1].to_numpy(np.int64), visits["site"].nunique()
        frequencies = Frequencies("incidence", counts, site_count)
        if options["layout"] == "abundances":
            frequencies = Frequencies("abundance", counts, int(counts.sum()))
        labels, sizes = detections["species"].to_numpy(object), {"sites": site_count}
        sizes |= {"visits": len(visits), "species": len(labels)}
        survey: Survey = SurveyTotals(UNGROUPED, labels, frequencies, sample_sizes=sizes)
    else:
        read_options: Any = {"surveys": visits, "total_units": options["total_units"]}
        [survey] = read_dataset(detections, read_options, strict=False).assemblages
    truth, species = (
        _convert_rows(directory.manifest["truth"]),
        directory.read_table("true_species"),
    )
    return SimulationData(survey, truth, species, options["layout"], options, tables)


_READERS: dict[str, Callable[[_Directory], Any]] = {
    "run": _read_estimates,
    "study": _read_study,
    "plan": _read_plan,
    "simulation": _read_simulation,
}
