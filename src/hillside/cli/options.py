"""Options that several commands share, and parsing of comma-separated values."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hillside.cli.integers import AS_INTEGER, OptionalInteger
from hillside.cli.output import Format
from hillside.errors import ParameterError
from hillside.models.priors import Priors

type SurveyFile = Annotated[
    str, Parameter(allow_leading_hyphen=True, help="The survey, or - for standard input.")
]
type Orders = Annotated[
    str, Parameter(help="Orders of diversity: 0 is richness, 1 Shannon and 2 Simpson diversity.")
]
type OccupancyFormula = Annotated[
    str | None, Parameter(help='Formula for occupancy, such as "~ elev + forest".')
]
type DetectionFormula = Annotated[str | None, Parameter(help="Formula for detection.")]
type Level = Annotated[float, Parameter(help="The intervals' probability.")]
type Seed = Annotated[
    int, AS_INTEGER, Parameter(help="The same seed gives the same result, on any number of cores.")
]
type Threads = Annotated[int | None, AS_INTEGER, Parameter(help="Cores to use. By default, all.")]
type Scheduler = Annotated[
    str | None, Parameter(help="A Dask scheduler's address, to run on a cluster.")
]
type OutputDirectory = Annotated[
    Path | None, Parameter(help="A directory for every table, the figures and report.html.")
]
type OutputFormat = Annotated[Format, Parameter(help="How to print the results.")]


@Parameter(name="*", group="Community model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: str | None = None
    """The occupancy model: auto (the default), in which the data decide how far detection rises
    with local abundance, species are skewed and they share sites; standard; or royle-nichols."""
    no_unseen: bool = False
    """The species list is complete, as for a predefined guild."""
    no_correlation: bool = False
    """Occupancy and detection are independent across species, as in Broms et al."""
    ess: OptionalInteger = None
    """Target effective sample size: 2000, or 400 with covariates."""
    prior_mean_location: float = Priors.mean_location
    """Centre of the normal prior on the mean intercepts, in logits."""
    prior_mean_scale: float = Priors.mean_scale
    """SD of the normal prior on each community mean."""
    prior_sd_scale: float = Priors.sd_scale
    """Scale of the half-normal prior on each SD among species."""
    prior_correlation_shape: float = Priors.correlation_shape
    """Both shapes of the beta prior on (rho + 1) / 2."""
    prior_richness: Literal["scale", "uniform"] = Priors.richness
    """The prior on richness N: 1/N, or flat."""

    def to_keywords(self) -> dict[str, Any]:
        priors = Priors(
            mean_location=self.prior_mean_location,
            mean_scale=self.prior_mean_scale,
            sd_scale=self.prior_sd_scale,
            correlation_shape=self.prior_correlation_shape,
            richness=self.prior_richness,
        )
        return {
            "unseen": not self.no_unseen,
            "correlation": not self.no_correlation,
            "ess": self.ess,
            "priors": priors,
        } | ({} if self.model is None else {"model": self.model})


@Parameter(name="*", group="Phylogenetic and functional diversity")
@dataclass(frozen=True, kw_only=True)
class DiversityFlags:
    diversity: str | None = None
    """Any of taxonomic (the default), phylogenetic and functional, with commas between them."""
    tree: Path | None = None
    """A Newick tree with branch lengths."""
    traits: Path | None = None
    """A table of traits, with a row for each species."""
    trait_columns: str | None = None
    """The traits that define distances, as "diet,log(mass),size=small<large". By default, all."""
    distances: Path | None = None
    """A square matrix of distances between species, in place of those from traits."""
    tau: str | None = None
    """The distance at which species are fully distinct: a number, dmean, or auc (the default),
    which averages over all thresholds."""
    drop_unmatched: bool = False
    """Leave out the species that the tree, traits or distances lack."""

    def to_keywords(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, False)}


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_numbers(parameter: str, text: str) -> list[float]:
    try:
        return [float(item) for item in split_list(text)]
    except ValueError:
        raise ParameterError(parameter, text, "comma-separated numbers") from None


def parse_optional_numbers(parameter: str, text: str | None) -> list[float] | None:
    return None if text is None else parse_numbers(parameter, text)
