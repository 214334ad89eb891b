"""False trends at equal coverage when sites join a study in which nothing changes.

Pass rules: at most 8% of long-run intervals exclude 0 in each scenario, and at most 8% of the
replicates in which the new sites are like the old ones are restricted to the panel.

Run: python -m validation.trend_site_turnover [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import hillside
from hillside.reporting.trend_summary import select_primary_rows
from hillside.rng import create_rng

SPECIES, SITES, SEASONS = 60, 60, 8
SCENARIOS = {"alike": (0.0, 0.0), "poorer": (-1.0, 0.0), "other species": (0.0, 1.5)}
"""The mean and the SD among species of the new sites' shift in logit incidence."""


def simulate_records(mean: float, sd: float, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate single visits, at sites of which the second half joins gradually."""
    is_new = np.arange(SITES) >= SITES // 2
    logits = rng.normal(-2, 1.5, SPECIES) + rng.normal(0, 1, (SITES, SPECIES))
    logits += rng.normal(0, 0.4, (SITES, 1)) + np.outer(is_new, rng.normal(mean, sd, SPECIES))
    is_detected = rng.random((SEASONS, SITES, SPECIES)) < expit(logits)
    is_detected[np.arange(SEASONS)[:, None] < is_new * rng.integers(1, SEASONS, SITES)] = False
    season, site, species = np.nonzero(is_detected)
    return pd.DataFrame({"year": 2001 + season, "site": site, "species": species})


def run_replicate(name: str, number: int) -> dict[str, object]:
    records = simulate_records(*SCENARIOS[name], create_rng(1, name, number))
    result = hillside.trend(records, missing_seasons="skipped", q=1, seed=number, threads=1)
    slope = result.table("slopes").query("method == 'coverage'").iloc[0]
    species = select_primary_rows(result, "species")
    return {
        "scenario": name,
        "restricted": species["method"].iloc[0] == "coverage",
        "long_run": slope["long_run_lower"] * slope["long_run_upper"] > 0,
        "these_seasons": slope["lower"] * slope["upper"] > 0,
        "species": (species["contribution_lower"] * species["contribution_upper"] > 0).mean(),
    }


def main() -> int:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    table = pd.DataFrame(run_replicate(name, n) for name in SCENARIOS for n in range(count))
    rates = table.groupby("scenario").mean()
    passed = rates["long_run"].max() <= 0.08 and rates["restricted"]["alike"] <= 0.08
    print(rates.round(3), "PASS" if passed else "FAIL", sep="\n")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
