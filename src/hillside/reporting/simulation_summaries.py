"""The headlines, tables and notes of the results of `simulate`, `study`, `plan` and `resample`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from hillside.messages import format_count, format_order_name
from hillside.reporting.text import Summary, format_number, format_orders, format_percent
from hillside.results.description import compute_sample_sizes
from hillside.results.plan import PlanData
from hillside.results.resampling import ResamplingData
from hillside.results.simulation import SimulationData
from hillside.results.study import StudyData
from hillside.version import __version__

SIMULATION_FORMAT = STUDY_FORMAT = PLAN_FORMAT = 1
_BASIS_DESCRIPTIONS = {
    "occupancy": "the probability of occupying a site",
    "incidence": "the probability of detection at a site, on all its visits together",
    "abundance": "expected individuals",
    "area": "units occupied in the whole area",
}
_PAPER_TITLES = {
    0.0: "Table 1. Species richness",
    1.0: "Table 2. Shannon diversity",
    2.0: "Table 3. Simpson diversity",
}


class SimulationSummary(SimulationData, Summary):
    def format_headline(self) -> tuple[str, ...]:
        sizes = compute_sample_sizes(self.survey)
        seasons = f" over {sizes['seasons']:,} years" if "seasons" in sizes else ""
        return (
            f"A simulated survey of {sizes['sites']:,} sites{seasons}, with {sizes['visits']:,} "
            f"visits in all, found {len(self.survey.species):,} of "
            f"{self.species['species'].nunique():,} species.",
        )

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        if "season" in self.truth:
            by_quantity = self.truth.groupby("quantity", sort=False)
            series = {str(name): rows["true"].to_numpy() for name, rows in by_quantity}
            slopes = by_quantity["slope"].first().reset_index()
            return {
                "True values": pd.DataFrame({"year": self.truth["season"].unique(), **series}),
                "True slopes of their logarithms": slopes,
            }
        by_basis = self.truth.groupby("basis", sort=False)["true"]
        columns = {str(basis): values.to_numpy() for basis, values in by_basis}
        orders = format_orders(self.options["q"])
        return {"True Hill numbers": pd.DataFrame({"q": orders, **columns})}

    def format_notes(self) -> tuple[str, ...]:
        if "season" in self.truth:
            return ("The true Hill numbers weigh species by the sites that they occupy.",)
        bases = [f"{name} by {_BASIS_DESCRIPTIONS[name]}" for name in self.truth["basis"].unique()]
        return (f"The true Hill numbers weigh species: {'; '.join(bases)}.",)

    def describe_simulation(self) -> dict[str, Any]:
        """Return `to_dict` without the tables of the survey."""
        return {
            "format": SIMULATION_FORMAT,
            "version": __version__,
            "options": self.options,
            "truth": self.truth,
        }

    def to_dict(self) -> dict[str, Any]:
        tables = {"detections": self.to_frame(), "surveys": self.surveys, "species": self.species}
        return self.describe_simulation() | tables


class StudySummary(StudyData, Summary):
    @property
    def _is_paper_design(self) -> bool:
        """Whether the study can be tabulated as in Broms et al. (2015)."""
        return (
            self.options["preset"] == "broms2015"
            and not self.has_seasons
            and self.options["model"] == "standard"
            and set(self.options["method"]) == {"occupancy", "chao"}
            and set(self.options["q"]) <= _PAPER_TITLES.keys()
            and bool(self.replicates["applies"].all())
            and set(self.replicates["basis"]) == {"occupancy"}
        )

    def format_preamble(self) -> tuple[str, ...]:
        line = f"Took {self.resumed_count:,} finished surveys from an earlier run of this study."
        return (line,) if self.resumed_count else ()

    def format_headline(self) -> tuple[str, ...]:
        survey_count = len(self.replicates.drop_duplicates(["scenario", "replicate"]))
        scenarios = format_count(len(self.scenarios), "scenario")
        return (f"{survey_count:,} simulated surveys in {scenarios}.",)

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        label_columns = [*self.labels.columns, "method"]
        if self.has_seasons:
            scores = self.to_frame().dropna(subset="estimate")
            return {"": _format_trend_scores(scores, label_columns)}
        if self._is_paper_design:
            tables = {
                _PAPER_TITLES[q]: _format_paper_table(self.build_paper_table(q))
                for q in self.options["q"]
            }
        else:
            tables = {"": _format_scores(self.to_frame().dropna(subset="estimate"), label_columns)}
        if len(self.scenarios) > 1:
            pooled = _format_scores(self.pooled, ["method"])
            tables["All scenarios together"] = pooled[["method", "q", "bias", "coverage"]]
        if len(self.check_results):
            checks = self.checks
            rates = checks.drop(columns=["scenario", *label_columns])
            cells = rates.apply(lambda column: _right_align_cells(map("{:.0%}".format, column)))
            tables["Fits that each check flagged"] = checks[label_columns].join(cells)
        return tables

    def format_notes(self) -> tuple[str, ...]:
        if self.has_seasons:
            return self._format_trend_notes()
        by_basis = self.replicates.query("applies").groupby("basis", sort=False)["method"].unique()
        bases = [f"by {basis} for {', '.join(methods)}" for basis, methods in by_basis.items()]
        bias_definition = "bias is the mean of (estimate − true) / true"
        if self._is_paper_design:
            bias_definition = (
                "D is the mean relative difference from the true occupancy-based number: of the "
                "occupancy model's median (occu), the true incidence-based number (incid) and "
                "chao (asymp)"
            )
        failed = self.pooled.query("failures > 0").drop_duplicates(["method", "note"])
        unsupported = self.replicates.query("not applies").drop_duplicates(["method", "note"])
        return (
            f"{bias_definition}; coverage is the proportion of "
            f"{format_percent(self.options['level'])} "
            "intervals that hold the truth; ± is one Monte Carlo standard error.",
            f"The true Hill numbers weigh species {'; '.join(bases)}.",
            *(
                f"{row['method']} had no estimate at q = {row['q']:g} in {row['failures']:,} "
                f"surveys, which count as intervals that miss: {row['note'].rstrip('.')}."
                for row in failed.to_dict("records")
            ),
            *(
                f"{row['method']} is left out of some scenarios: it {row['note']}."
                for row in unsupported.to_dict("records")
            ),
        )

    def _format_trend_notes(self) -> tuple[str, ...]:
        failed = self.pooled.query("failures > 0").drop_duplicates("method")
        return (
            "true and bias are in per cent a year, for the slope over the simulated seasons; "
            f"coverage is the proportion of {format_percent(self.options['level'])} intervals that "
            "hold it; power is the proportion of surveys whose long-run interval shows a trend, "
            "or the false-positive rate if there is none; ± is one Monte Carlo standard error.",
            *(
                f"{row['method']} had no slope in {row['failures']:,} surveys, which count as "
                f"intervals that miss: {row['note'].rstrip('.') or 'too few detections'}."
                for row in failed.to_dict("records")
            ),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": STUDY_FORMAT,
            "version": __version__,
            "options": self.options,
            "scenarios": self.scenarios.reset_index(),
            "results": self.to_frame(),
            "pooled": self.pooled,
            "checks": self.checks if len(self.check_results) else [],
            "notes": self.format_notes(),
        }


def _right_align_cells(cells: Iterable[str]) -> list[str]:
    """Pad formatted numbers to equal width, because `format_table` left-aligns strings."""
    cells = list(cells)
    width = max(map(len, cells), default=0)
    return [cell.rjust(width) for cell in cells]


def _format_percent_column(table: pd.DataFrame, name: str, sign: str = "") -> list[str]:
    pairs = zip(table[name], table[f"{name}_se"].fillna(0), strict=True)
    return _right_align_cells(
        "" if pd.isna(value) else f"{value:{sign}z.1%} ±{100 * se:4.1f}" for value, se in pairs
    )


def _format_number_column(table: pd.DataFrame, name: str) -> list[str]:
    errors = _right_align_cells(f"{se:.1f}" for se in table[f"{name}_se"].fillna(0))
    pairs = zip(table[name], errors, strict=True)
    return _right_align_cells(
        "" if pd.isna(value) else f"{format_number(value)} ± {se}" for value, se in pairs
    )


def _format_scores(scores: pd.DataFrame, label_columns: Sequence[str]) -> pd.DataFrame:
    return scores[list(label_columns)].assign(
        q=format_orders(scores["q"]),
        seen=scores["seen"],
        true=scores["true"],
        bias=_format_percent_column(scores, "relative_bias", "+"),
        rmse=_format_number_column(scores, "rmse"),
        coverage=_format_percent_column(scores, "coverage"),
        width=_format_number_column(scores, "width"),
    )


def _format_trend_scores(scores: pd.DataFrame, label_columns: Sequence[str]) -> pd.DataFrame:
    return scores[[*label_columns, "quantity"]].assign(
        true=_right_align_cells(f"{ratio - 1:+z.1%}" for ratio in scores["true"]),
        bias=_format_percent_column(scores, "relative_bias", "+"),
        coverage=_format_percent_column(scores, "coverage"),
        power=_format_percent_column(scores, "power"),
    )


def _format_paper_table(table: pd.DataFrame) -> pd.DataFrame:
    cells = table.loc[:, :"true"].drop(columns="scenario").assign(S_obs=table["S_obs"].round())
    for name in ("D_occu", "D_incid", "D_asymp"):
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        cells[name] = _right_align_cells(f"{value:z.3f} ± {se:.3f}" for value, se in pairs)
    return cells.assign(coverage=_format_percent_column(table, "coverage"))


class PlanSummary(PlanData, Summary):
    def format_preamble(self) -> tuple[str, ...]:
        return self.description

    def format_headline(self) -> tuple[str, ...]:
        return (*self._describe_best_designs(), *self._describe_required_effort()) or (
            "The proportion of species that each design would detect, and its intervals' margins.",
        )

    def _format_design(self, row: Mapping[Any, Any]) -> str:
        if self.is_for_quadrats:
            return f"{row['sites']:,} units"
        return f"{row['sites']:,} sites × {row['visits']:,} visits"

    def _describe_best_designs(self) -> list[str]:
        if self.best is None:
            return []
        lines = []
        for q in self.options["q"]:
            rows = self.best[self.best["q"] == q].to_dict("records")
            prefix = f"For {format_order_name(q)}, "
            if not rows:
                lines.append(f"{prefix}the margin cannot be foreseen within the budget.")
                continue
            lines.append(
                f"{prefix}the best use of {self.options['budget']:,.10g} is "
                f"{self._format_design(rows[0])}: about ±{rows[0]['margin']:.1%}."
            )
            ties = ", ".join(f"{row['sites']:,} × {row['visits']:,}" for row in rows[1:])
            if ties and not self.is_for_quadrats:
                lines[-1] += f" The trials cannot tell it from {ties}."
        return lines

    def _describe_required_effort(self) -> list[str]:
        if self.needed is None:
            return []
        precision = format_percent(self.options["precision"])
        target = f"{format_order_name(self.options['q'][0])} within ±{precision}"
        feasible = self.needed.dropna(subset="sites")
        if feasible.empty:
            max_sites = self.designs["sites"].max()
            return [
                f"No design tried, up to {max_sites:,} sites, can be foreseen to give {target}."
            ]
        has_costs = feasible["cost"].notna().all()
        effort = feasible["cost"] if has_costs else feasible["sites"] * feasible["visits"]
        designs = feasible.to_dict("records")
        design = self._format_design(cheapest := designs[int(effort.argmin())])
        if len(feasible) > 1:
            design += ", which costs least" if has_costs else ", which is fewest visits in all"
        return [
            f"For {target}, survey about {design}.",
            *self._describe_increment(designs, cheapest),
        ]

    def _describe_increment(
        self, designs: Sequence[Mapping[Any, Any]], cheapest: Mapping[Any, Any]
    ) -> list[str]:
        """Compare the pilot with the design that has its number of visits, or else `cheapest`."""
        if self.pilot_size is None:
            return []
        site_count, visit_count = self.pilot_size
        design = next((row for row in designs if row["visits"] == visit_count), cheapest)
        noun = "unit" if self.is_for_quadrats else "site"
        visits = "" if self.is_for_quadrats else f"With {design['visits']:,} visits to each site, "
        sentence = f"the pilot's {format_count(site_count, noun)} are enough"
        if more_count := design["more_sites"]:
            more = format_count(more_count, f"more {noun}")
            sentence = f"you need about {more} than the pilot's {site_count:,}"
        return [f"{visits}{sentence}." if visits else f"{sentence.capitalize()}."]

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        designs = self.designs.drop_duplicates(["sites", "visits"])
        cells = designs[["sites", "visits", "cost"]].dropna(axis=1, how="all")
        cells["found"] = _right_align_cells(f"{proportion:.1%}" for proportion in designs["found"])
        for q, rows in self.designs.groupby("q"):
            pairs = zip(rows["margin"], rows["margin_se"], strict=True)
            cells[f"margin, q = {q:g}"] = _right_align_cells(
                "" if pd.isna(margin) else f"±{margin:.1%} ({100 * se:.1f})" for margin, se in pairs
            )
        if self.is_for_quadrats:
            cells = cells.drop(columns="visits").rename(columns={"sites": "units"})
        if self.needed is None or len(self.needed) <= 1:
            return {"": cells}
        return {"": cells, "Sites needed": self.needed.dropna(axis=1, how="all")}

    def format_notes(self) -> tuple[str, ...]:
        methods = " and ".join(self.designs["method"].unique())
        failure_notes = self.designs.loc[self.designs["margin"].isna(), "note"]
        reasons = failure_notes.replace("", "the interval reaches 0").str.rstrip(".").unique()
        return (
            "found is the expected proportion of species observed. A margin of ±20% is a typical "
            f"{format_percent(self.options['level'])} interval from x / 1.2 to x × 1.2, by "
            f"{methods}, in {self.options['replicates']:,} simulated surveys; its Monte Carlo "
            "error is in brackets. It does not count the bias of a model that is wrong.",
            *self.notes,
            *(f"Where a margin is empty: {reason}." for reason in reasons),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": PLAN_FORMAT,
            "version": __version__,
            "options": self.options,
            "inputs": self.inputs,
            "results": self.to_frame(),
            "best": self.best,
            "needed": self.needed,
            "notes": self.format_notes(),
        }


class ResamplingSummary(ResamplingData, Summary):
    def format_preamble(self) -> tuple[str, ...]:
        return self.description

    def format_headline(self) -> tuple[str, ...]:
        return (f"Estimates of richness from {self.replicates:,} random samples of each design.",)

    def build_display_tables(self) -> dict[str, pd.DataFrame]:
        keys = ["assemblage", "quadrat_size", "fraction"]
        columns = ["method", "mean", "rmse", "sd", "mean_se", "coverage"]
        designs = self.scores.groupby(keys, sort=False, dropna=False)
        return {self._format_title(rows.iloc[0]): rows[columns] for _, rows in designs}

    def _format_title(self, row: pd.Series) -> str:
        prefix = f"{row['assemblage']}: " if self.scores["assemblage"].nunique() > 1 else ""
        size = row["quadrat_size"]
        units = "units" if pd.isna(size) else f"quadrats of {size:g} m"
        return (
            f"{prefix}{row['units']:,} of {row['total_units']:,} {units} "
            f"({format_percent(row['fraction'])}); true richness {row['true']:,}"
        )

    def format_notes(self) -> tuple[str, ...]:
        failures = [
            f"{row['method']} had no estimate in {row['failures']:,} samples of {row['units']:,} "
            f"units: {row['note']}."
            for row in self.scores[self.scores["failures"] > 0].to_dict("records")
        ]
        definitions = (
            "rmse is the root mean squared error, "
            "sd the standard deviation of the estimates, mean_se their "
            f"mean standard error, and coverage the proportion of {format_percent(self.level)} "
            "intervals that hold the true richness."
        )
        return (*self.notes, *dict.fromkeys(failures), definitions)
