"""Turnover without a model of detection."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hillside
from tests.surveys import make_labels, make_records_frame

CASES = Path(__file__).parents[1] / "cases" / "tables"
ORDERS = [0, 0.5, 1, 1.5, 2, 3]
COUNTS = np.array([[12, 7, 3, 2, 1, 1, 0, 0], [30, 0, 9, 0, 14, 2, 1, 1], [4, 9, 0, 1, 0, 0, 0, 0]])
# From vegan 2.7-3 on COUNTS, by validation/turnover.R.
VEGAN_VALUES = {
    ("observed", "jaccard"): [0.5, 0.5, 0.125],
    ("observed", "sorensen"): [0.666666666667, 0.666666666667, 0.222222222222],
    ("observed", "horn"): [0.744609343128, 0.831851060214, 0.379912757657],
    ("observed", "morisita_horn"): [0.809550660793, 0.768707482993, 0.348047322224],
    ("observed", "replacement"): [0.333333333333, 0, 0.666666666667],
    ("chao", "morisita_horn"): [0.859508060364, 0.837285121517, 0.369340041432],
}
ALL_KINDS = "taxonomic,phylogenetic,functional"


def build_records(counts, **columns):
    """Build single visits from site × species. Each of `columns` has a value for each site."""
    records = make_records_frame(np.transpose(counts)[..., None]).drop(columns="visit")
    return records.assign(**{name: np.take(v, records["site"]) for name, v in columns.items()})


def build_metadata(species_count, seed=0):
    names, positions = make_labels("sp", species_count), np.random.default_rng(seed).random(99)
    distances = abs(positions - positions[:, None])[:species_count, :species_count]
    clades = (",".join(f"{name}:1" for name in names[start::2]) for start in (0, 1))
    tree = "(({}):2,({}):2);".format(*clades)
    return {
        "tree": tree,
        "distances": pd.DataFrame(distances, names, names),
        "diversity": ALL_KINDS,
    }


def get_estimates(table, method, component):
    return table.query("method == @method and component == @component")["estimate"].to_numpy()


@pytest.mark.parametrize(
    ("table", "options"), [("sites", {"datatype": "abundance"}), ("assemblages", {"by": "site"})]
)
def test_abundance_overlaps_match_vegan(table, options):
    result = hillside.turnover(build_records(COUNTS), q=1, **options)
    pairs = result.table(table).set_index("method")
    for (method, index), expected in VEGAN_VALUES.items():
        assert list(pairs.loc[method, index]) == pytest.approx(expected)
    assert (
        pairs["replacement"] + pairs["nestedness"] + pairs["sorensen"]
    ).tolist() == pytest.approx([1] * 6)
    assert get_estimates(result.partition, "observed", "alpha") == pytest.approx(3.18060481335)
    assert get_estimates(result.partition, "observed", "gamma") == pytest.approx(4.33578294452)


def test_abundance_columns_are_compared_as_assemblages(run_command):
    path = CASES / "19-turnover-of-abundances.csv"
    pairs = run_command(
        "turnover", path, "--by", "site", "--table", "assemblages", "--format", "csv"
    )
    observed = pairs.table.set_index("method").loc["observed"]
    assert list(observed[["jaccard", "sorensen"]]) == pytest.approx([5 / 8, 10 / 13])
    assert (
        "needs assemblages of several sites"
        in run_command("turnover", path, "--by", "site", "--table", "sites").stderr
    )


def test_presence_overlaps_match_equal_amounts():
    records = build_records(np.vstack([COUNTS > 0, np.zeros((2, 8))]).astype(int))
    presence, amounts = (
        hillside.turnover(records, measure=m).sites for m in ("presence", "amount")
    )
    pd.testing.assert_frame_equal(presence, amounts)


@pytest.mark.parametrize("datatype", ["abundance", "incidence"])
def test_corrected_alpha_is_power_mean_of_chao_estimates(datatype):
    rng = np.random.default_rng(0)
    records = build_records(
        rng.poisson(rng.lognormal(-1, 1.3, 60), (20, 60)), habitat=np.arange(20) < 7
    )
    options = {"by": "habitat", "datatype": datatype, "q": ORDERS, "bootstraps": 10}
    estimates = hillside.estimate(records, method="chao", threads=1, **options).to_frame()
    expected = [
        np.exp(np.log(values).mean()) if q == 1 else (values ** (1 - q)).mean() ** (1 / (1 - q))
        for q, values in estimates.groupby("q")["estimate"]
    ]
    partition = hillside.turnover(records, **options).assemblage_partition
    assert get_estimates(partition, "chao", "alpha") == pytest.approx(expected)


def test_corrected_gamma_of_equal_samples_is_chao_estimate_of_pooled_sample():
    rng = np.random.default_rng(1)
    records = build_records(rng.multinomial(150, rng.dirichlet(np.full(90, 0.5), 3)))
    options = {"datatype": "abundance", "q": ORDERS, "bootstraps": 10}
    expected = hillside.estimate(records, method="chao", **options).to_frame()["estimate"]
    gamma = get_estimates(hillside.turnover(records, **options).partition, "chao", "gamma")
    # Samples are strata, which changes the correction by a term of order 1/n.
    assert gamma == pytest.approx(expected, rel=0.01)


def test_corrected_horn_overlap_covers_truth_with_unequal_samples():
    rng = np.random.default_rng(2)
    proportions = rng.lognormal(0, 1, 80) * rng.lognormal(0, 0.8, (2, 80))
    proportions /= proportions.sum(axis=1, keepdims=True)
    entropy = [-(p @ np.log(p)) for p in (*proportions, proportions.mean(axis=0))]
    truth = 1 - (entropy[2] - np.mean(entropy[:2])) / np.log(2)
    counts = rng.multinomial(np.tile([120, 900], (12, 1)), proportions).reshape(24, -1)
    pairs = hillside.turnover(build_records(counts), datatype="abundance", bootstraps=40).sites
    first, second = (pairs[column].astype(int) for column in ("site", "versus"))
    pairs = pairs[first // 2 == second // 2]
    corrected, observed = (pairs[pairs["method"] == method] for method in ("chao", "observed"))
    assert abs(corrected["horn"].mean() - truth) < 3 * corrected["horn"].sem()
    assert observed["horn"].mean() < truth - 6 * observed["horn"].sem()
    assert ((corrected["horn_lower"] < truth) & (truth < corrected["horn_upper"])).sum() >= 10


def test_phylogenetic_overlap_counts_shared_branch_length():
    options = {"tree": "((sp00000:1,sp00001:1):3,sp00002:4);", "diversity": "phylogenetic"}
    result = hillside.turnover(build_records([[1, 0, 1], [0, 1, 0]]), q=0, **options)
    assert list(result.sites.loc[0, ["jaccard", "replacement"]]) == pytest.approx([3 / 9, 1 / 4])
    assert get_estimates(result.partition, "observed", "gamma") == pytest.approx(9 / 4)


def test_functional_partition_matches_definition():
    metadata = build_metadata(8) | {"diversity": "functional", "tau": 0.4, "tree": None}
    result = hillside.turnover(build_records(COUNTS), measure="amount", q=2, **metadata)
    proportions = COUNTS / COUNTS.sum(axis=1, keepdims=True) / 3
    groups = proportions @ np.maximum(1 - metadata["distances"].to_numpy() / 0.4, 0)
    weights = proportions.sum(axis=0) / groups.sum(axis=0)
    alpha, gamma = 1 / (weights * groups**2).sum() / 3, 1 / (weights @ groups.sum(axis=0) ** 2)
    assert list(result.partition["estimate"]) == pytest.approx([alpha, gamma / alpha, gamma])


@pytest.mark.parametrize("options", [{}, {"datatype": "abundance"}, {"measure": "amount"}])
def test_equally_distinct_species_give_taxonomic_turnover(options):
    names = make_labels("sp", 30)
    metadata = {
        "tree": f"({','.join(f'{name}:2' for name in names)});",
        "distances": pd.DataFrame(1 - np.eye(30), names, names),
    }
    counts = np.random.default_rng(3).poisson(0.4, (9, 30))
    records = build_records(counts, habitat=np.arange(9) % 2)
    result = hillside.turnover(
        records, by="habitat", diversity=ALL_KINDS, tau=0.5, bootstraps=20, **metadata, **options
    )
    for name in ("partition", "assemblage-partition", "assemblages", "sites"):
        table = result.table(name)
        assert table.columns[-1] == "diversity"
        # Only functional richness has a lower limit below its observed value.
        numbers = table.select_dtypes(float).drop(columns="lower", errors="ignore")
        expected, *others = (rows.to_numpy() for _, rows in numbers.groupby(table["diversity"]))
        assert len(others) == 2
        for values in others:
            assert values == pytest.approx(expected, nan_ok=True)


@settings(max_examples=10)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=3, max_size=3), min_size=1, max_size=7),
    st.sampled_from([{}, {"datatype": "abundance"}, {"measure": "amount"}]),
)
def test_degenerate_samples_give_values_within_bounds(rows, options):
    counts = [[1, 1, 1], *rows]
    records = build_records(counts, habitat=np.arange(len(counts)) // 4)
    options = options | build_metadata(3) | {"tau": 0.5, "q": [0, 0.5, 1, 2, 60], "bootstraps": 10}
    result = hillside.turnover(records, by="habitat", **options)
    partition = pd.concat([result.partition, result.assemblage_partition]).dropna(subset="estimate")
    assert np.isfinite(partition["estimate"]).all()
    assert (partition.query("component == 'beta'")["estimate"] > 1 - 1e-9).all()
    assert not (partition["lower"] > partition["estimate"] + 1e-9).any()
    assert not (partition["upper"] < partition["estimate"] - 1e-9).any()
    assert result.sites.loc[:, "jaccard":"morisita_horn":3].stack().between(0, 1 + 1e-9).all()
    assert "Among sites" in repr(result) or result.assemblages.empty


def test_incidence_totals_match_their_records():
    present = np.random.default_rng(4).random((16, 25)) < 0.25
    records = build_records(present.astype(int), habitat=np.arange(16) % 2)
    totals = records.groupby(["habitat", "species"], as_index=False).agg(incidence=("count", "sum"))
    expected = hillside.turnover(records, by="habitat").assemblage_partition
    actual = hillside.turnover(totals, by="habitat", units=8).partition
    assert list(actual["estimate"]) == pytest.approx(list(expected["estimate"]))
    assert (actual["upper"] > actual["estimate"]).all()


def test_single_site_assemblage_leaves_other_pairs_their_intervals():
    counts = np.random.default_rng(5).poisson(0.5, (7, 20))
    result = hillside.turnover(build_records(counts, habitat=[*"aabbbbc"]), by="habitat")
    assert list(result.assemblages["horn_lower"].notna()) == [True, False, False]
    assert any("one site in 'c'" in note for note in result.format_notes())


def test_repeat_visits_split_observed_dissimilarity_as_single_visits_do():
    records = make_records_frame(np.random.default_rng(6).poisson(0.3, (8, 5, 2)))
    options = build_metadata(8) | {"tau": 0.3, "q": 0}
    modelled = hillside.turnover(records, model="standard", ess=50, threads=1, **options).sites
    pooled = hillside.turnover(records, visit="none", bootstraps=10, **options).sites
    columns = ["jaccard", "sorensen", "replacement", "nestedness"]
    actual = modelled.query("method == 'observed'")[columns].to_numpy()
    assert actual == pytest.approx(pooled[columns].to_numpy(), abs=1e-5)


def test_other_table_keeps_the_notes_and_the_saved_result(run_command, tmp_path):
    survey = tmp_path / "survey.csv"
    records = hillside.simulate(species=9, sites=6, visits=1).to_frame()
    records.replace({"species": {records["species"].dropna().iloc[0]: "Unknown"}}).to_csv(
        survey, index=False
    )
    stderr = run_command("turnover", survey, "--table", "sites").stderr
    assert "'Unknown'" in stderr.partition("\n- ")[2]
    failed = run_command("turnover", survey, "--table", "assemblages", "--out", tmp_path / "out")
    assert failed.exit_status == 2
    assert (tmp_path / "out" / "partition.csv").exists()
