"""The commands that analyze a survey. Their docstrings are the help text."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import hillside
from hillside.cli.integers import Integer, OptionalInteger
from hillside.cli.options import (
    DetectionFormula,
    DiversityFlags,
    Level,
    ModelFlags,
    OccupancyFormula,
    Orders,
    OutputDirectory,
    OutputFormat,
    Scheduler,
    Seed,
    SurveyFile,
    Threads,
    parse_numbers,
    parse_optional_numbers,
)
from hillside.cli.output import (
    Format,
    log_message,
    log_saved_report,
    output_result,
    print_result,
    save_result,
)
from hillside.cli.reading_options import ReadingFlags
from hillside.errors import InputError
from hillside.rng import DEFAULT_SEED
lazy from hillside.api.results import Comparison, Curve, Estimates, Turnover
lazy from hillside.api.trend_result import Trend
lazy from hillside.results.estimates import TABLE_NAMES
lazy from hillside.results.trend import normalize_table_name


def estimate(
    file: SurveyFile,
    /,
    *,
    method: str | None = None,
    q: Orders = "0,1,2",
    level: Level = 0.95,
    datatype: Literal["incidence", "abundance"] | None = None,
    occupancy: OccupancyFormula = None,
    detection: DetectionFormula = None,
    abundance: str | None = None,
    mixture: Literal["poisson", "negative-binomial"] | None = None,
    allow_misfit: bool = False,
    predict: Path | None = None,
    focal_species: Annotated[list[str] | None, Parameter(negative=())] = None,
    bootstraps: Integer = 200,
    seed: Seed = DEFAULT_SEED,
    threads: Threads = None,
    scheduler: Scheduler = None,
    format: OutputFormat = "table",
    table: str | None = None,
    out: OutputDirectory = None,
    reading: ReadingFlags | None = None,
    model: ModelFlags | None = None,
    diversity: DiversityFlags | None = None,
) -> None:
    """Richness and diversity, counting the species that the survey missed.

    Parameters
    ----------
    method
        Methods with commas between them, or all. By default, those that suit the data.
    datatype
        abundance pools the counts of all sites, for methods that accept either datatype.
    abundance
        Formula for abundance, in the n-mixture method.
    mixture
        The n-mixture method's abundance distribution. By default, poisson.
    allow_misfit
        Give an N-mixture model's numbers, flagged, even if it fails its checks of fit.
    predict
        A table of new sites' raw covariates.
    focal_species
        A species to draw response curves and maps for, and to restrict --table to. Repeatable.
    bootstraps
        Bootstrap replicates for standard errors.
    table
        Print another table, such as species, sites, comparisons, contrasts or responses.
    """
    if table is not None:
        table = _validate_table_name(table, predict)
    Estimates.validate_output_directory(out)
    result = hillside.estimate(
        file,
        method=method,
        q=parse_numbers("q", q),
        level=level,
        datatype=datatype,
        occupancy=occupancy,
        detection=detection,
        abundance=abundance,
        mixture=mixture,
        allow_misfit=allow_misfit,
        predict=predict,
        focal_species=focal_species or (),
        bootstraps=bootstraps,
        seed=seed,
        threads=threads,
        scheduler=scheduler,
        **(model or ModelFlags()).to_keywords(),
        **(diversity or DiversityFlags()).to_keywords(),
        **(reading or ReadingFlags()).to_keywords(),
    )
    save_result(result, out)
    if table is not None and table not in result.table_names:
        # Print the estimates before `select_table` raises; their notes may give the cause.
        log_message(f"{result!r}\n")
        result.raise_for_convergence()
    print_result(result if table is None else result.select_table(table), format)
    log_saved_report(out)
    if out is None and table is None and "predictions" in result.table_names:
        log_message("\nFor a row for each new site, add --table predictions or --out DIR.")
    result.raise_for_convergence()


def _validate_table_name(name: str, predict: Path | None) -> str:
    table = name.strip().lower().removesuffix(".csv")
    if table not in TABLE_NAMES:
        raise InputError(f"There is no table {name!r}. Choose from {', '.join(TABLE_NAMES)}.")
    if table.startswith("predict") and predict is None:
        raise InputError(f"--table {table} needs new sites. Give them with --predict FILE.")
    return table


def trend(
    file: SurveyFile,
    /,
    *,
    method: str | None = None,
    treatment: str | None = None,
    periods: str | None = None,
    coverage: float | None = None,
    q: Orders = "0,1,2",
    level: Level = 0.95,
    occupancy: OccupancyFormula = None,
    detection: DetectionFormula = None,
    seed: Seed = DEFAULT_SEED,
    threads: Threads = None,
    scheduler: Scheduler = None,
    format: OutputFormat = "table",
    table: str | None = None,
    out: OutputDirectory = None,
    reading: ReadingFlags | None = None,
    model: ModelFlags | None = None,
    diversity: DiversityFlags | None = None,
) -> None:
    """Whether diversity is rising or falling, corrected for detection, and which species drive it.

    Name the column of seasons, or of dates, with --season. By default it is year. Terms for
    the seasons are added to the formulas.

    Parameters
    ----------
    method
        occupancy, the default with repeat visits in a season; coverage, the default without; or
        all.
    treatment
        A column that divides the sites. Each level gets its own trend, in one model.
    periods
        Seasons or ranges to compare, as 2010:2012,2016:2018 or before=2010:2012,after=2016:2018.
    coverage
        The sample coverage at which the method coverage compares seasons, as 0.95.
    table
        Print another table: slopes, seasons, changes, turnover, species, species-seasons,
        differences, period-differences, community, effects or diagnostics.
    """
    table = None if table is None else normalize_table_name(table)
    Trend.validate_output_directory(out)
    result = hillside.trend(
        file,
        method=method,
        treatment=treatment,
        periods=periods,
        coverage=coverage,
        q=parse_numbers("q", q),
        level=level,
        occupancy=occupancy,
        detection=detection,
        seed=seed,
        threads=threads,
        scheduler=scheduler,
        **(model or ModelFlags()).to_keywords(),
        **(diversity or DiversityFlags()).to_keywords(),
        **(reading or ReadingFlags()).to_keywords(),
    )
    save_result(result, out)
    if table is not None and table not in result.table_names:
        result.raise_for_convergence()
    print_result(result if table is None else result.select_table(table), format)
    log_saved_report(out)
    result.raise_for_convergence()


def curve(
    file: SurveyFile,
    /,
    *,
    method: str | None = None,
    q: Orders = "0,1,2",
    sizes: str | None = None,
    coverage: str | None = None,
    knots: Integer = 40,
    endpoint: OptionalInteger = None,
    datatype: Literal["incidence", "abundance"] | None = None,
    bootstraps: Integer = 200,
    level: float = 0.95,
    occupancy: OccupancyFormula = None,
    detection: DetectionFormula = None,
    seed: Seed = DEFAULT_SEED,
    threads: Threads = None,
    format: OutputFormat = "table",
    out: OutputDirectory = None,
    reading: ReadingFlags | None = None,
    model: ModelFlags | None = None,
    diversity: DiversityFlags | None = None,
) -> None:
    """Rarefaction and extrapolation, by sample size or by coverage.

    Parameters
    ----------
    method
        chao, or occupancy for the curve corrected for detection, or both with a comma.
    sizes
        Sample sizes at which to compare, in units or, for abundances, individuals.
    coverage
        Coverages at which to compare, as 0.9,0.95. Gives the effort that reaches each.
    knots
        Points along a whole curve.
    endpoint
        Where a whole curve ends. By default, at twice the sample or at --total-units.
    datatype
        abundance pools the counts of all sites and draws individuals.
    bootstraps
        Bootstrap replicates for the bands.
    level
        The bands' probability.
    """
    Curve.validate_output_directory(out)
    result = hillside.curve(
        file,
        method=method,
        q=parse_numbers("q", q),
        sizes=parse_optional_numbers("sizes", sizes),
        coverage=parse_optional_numbers("coverage", coverage),
        knots=knots,
        endpoint=endpoint,
        datatype=datatype,
        bootstraps=bootstraps,
        level=level,
        occupancy=occupancy,
        detection=detection,
        seed=seed,
        threads=threads,
        **(model or ModelFlags()).to_keywords(),
        **(diversity or DiversityFlags()).to_keywords(),
        **(reading or ReadingFlags()).to_keywords(),
    )
    output_result(result, format, out)


def turnover(
    file: SurveyFile,
    /,
    *,
    table: Literal["partition", "sites", "assemblages", "assemblage-partition"] = "partition",
    q: Orders = "0,1,2",
    level: Level = 0.95,
    datatype: Literal["incidence", "abundance"] | None = None,
    bootstraps: Integer = 200,
    occupancy: OccupancyFormula = None,
    detection: DetectionFormula = None,
    seed: Seed = DEFAULT_SEED,
    threads: Threads = None,
    format: OutputFormat = "table",
    out: OutputDirectory = None,
    reading: ReadingFlags | None = None,
    model: ModelFlags | None = None,
    diversity: DiversityFlags | None = None,
) -> None:
    """Alpha, beta and gamma diversity and similarity, corrected for detection.

    Parameters
    ----------
    table
        Alpha, beta and gamma among sites; the similarity of each pair of sites, or of
        assemblages; or alpha, beta and gamma among assemblages.
    datatype
        abundance weighs species by their individuals, and fits no model of detection.
    bootstraps
        Random half-samples for the intervals, where no model is fitted.
    """
    Turnover.validate_output_directory(out)
    result = hillside.turnover(
        file,
        q=parse_numbers("q", q),
        level=level,
        datatype=datatype,
        bootstraps=bootstraps,
        occupancy=occupancy,
        detection=detection,
        seed=seed,
        threads=threads,
        **(model or ModelFlags()).to_keywords(),
        **(diversity or DiversityFlags()).to_keywords(),
        **(reading or ReadingFlags()).to_keywords(),
    )
    save_result(result, out)
    print_result(result if table == "partition" else result.select_table(table), format)
    log_saved_report(out)


def compare(
    file: SurveyFile,
    /,
    *,
    occupancy: list[str] | None = None,
    detection: list[str] | None = None,
    traits: Path | None = None,
    level: float = 0.95,
    seed: Seed = DEFAULT_SEED,
    threads: Threads = None,
    format: OutputFormat = "table",
    out: OutputDirectory = None,
    reading: ReadingFlags | None = None,
    model: ModelFlags | None = None,
) -> None:
    """Rank occupancy models by how well they predict left-out data (PSIS-LOO).

    Here --model takes a list, as auto,standard, and each is fitted with each pair of formulas.

    Parameters
    ----------
    occupancy
        A formula for occupancy. Repeat the option for more.
    detection
        A formula for detection. Each is fitted with each formula for occupancy.
    traits
        A table with a row for each species, whose columns the formulas may use.
    level
        The probability of the intervals for richness.
    """
    Comparison.validate_output_directory(out)
    result = hillside.compare(
        file,
        occupancy=occupancy or "~ 1",
        detection=detection or "~ 1",
        traits=traits,
        level=level,
        seed=seed,
        threads=threads,
        **(model or ModelFlags()).to_keywords(),
        **(reading or ReadingFlags()).to_keywords(),
    )
    output_result(result, format, out)


def inspect(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    format: Format = "table",
    write_schema: str | None = None,
    reading: ReadingFlags | None = None,
) -> None:
    """What was read, what looks wrong, and which methods the data support.

    Parameters
    ----------
    file
        The survey: a table, a workbook, a package's directory or zip, or - for standard input.
    format
        csv prints the cleaned records, and json the whole report.
    write_schema
        Save how the file was read to this TOML file, for --schema.
    """
    options = (reading or ReadingFlags()).to_keywords()
    print_result(hillside.inspect(file, write_schema=write_schema, **options), format)


def report(directory: Path, /, *, format: OutputFormat = "table", out: Path | None = None) -> None:
    """Draw the report and figures of a saved result again, without refitting.

    Parameters
    ----------
    directory
        A directory that --out wrote.
    out
        Write everything to this directory instead, and leave the first as it is.
    """
    if out is None:
        result = hillside.report(directory)
    else:
        (result := hillside.load(directory)).save(out)
    print_result(result, format)
    log_message(f"\nThe result's files are in {out or directory}")
