"""Trees, traits and distance matrices: reading, the join of names, and errors."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hillside
from hillside.analysis.metadata import read_with_metadata
from hillside.analysis.settings import Settings
from hillside.errors import InputError
from scripts.phylogenies import format_newick, simulate_phylogeny

SPECIES = ["Parus major", "Pica pica", "Sitta europaea"]
COUNTS = pd.DataFrame({"species": SPECIES, "count": [6, 3, 1]})
TREE = "((Parus_major:1,Sitta_europaea:1):3,Pica_pica:4);"
TRAITS = "species,mass,diet\nParus major,20,seed\nPica pica,220,meat\nSitta europaea,40,seed\n"
GOWER = [[0, 1, 0.05], [1, 0, 0.95], [0.05, 0.95, 0]]
MATRIX = pd.DataFrame(GOWER, SPECIES, SPECIES)


def read_dataset(data=COUNTS, **options):
    diversity = ["phylogenetic"] * ("tree" in options) or ["functional"]
    for name in options.keys() & {"traits", "distances"}:
        if isinstance(options[name], str):
            options[name] = io.StringIO(options[name])
    return read_with_metadata(data, Settings(), {"diversity": diversity, **options})[0]


def read_metadata(data=COUNTS, **options):
    return read_dataset(data, **options).assemblages[0].select_metadata()


def compute_shared_lengths(tree):
    """The length of the path from the root that each pair of tips shares."""
    members = tree.accumulate(np.eye(tree.species_count))
    return members.T * tree.lengths @ members


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        TREE[:-1],
        "\ufeff[&R] ((PARUS MAJOR:1, 'Sitta europaea':1e0)95:3[&x=1,2],\r\n pica_pica:4)r:9;\r\n",
        "(((Parus_major:1,(Sitta_europaea:0.5,extra:0.5):0.5):3,Pica_pica:4):7,outgroup);",
        "((Parus_major:1,(Sitta_europaea:1):0,extra:2):3,Pica_pica:4,other:1);",
        "#NEXUS\nbegin trees;\ntranslate 1 Parus_major, 2 Sitta_europaea, 3 Pica_pica;\n"
        "tree one = [&R] ((1:1,2:1):3,3:4);\nend;\n",
    ],
)
def test_tree_spellings_give_one_tree(text, tmp_path):
    (tmp_path / "tree.nwk").write_text(text, encoding="utf-8", newline="")
    tree = read_metadata(tree=tmp_path / "tree.nwk").tree
    assert compute_shared_lengths(tree) == pytest.approx(
        np.array([[1, 0, 0.75], [0, 1, 0], [0.75, 0, 1]])
    )
    assert len(tree.parents) == 5


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.integers(0, 1000))
def test_pruned_tree_keeps_shared_path_lengths(species_count, seed):
    rng = np.random.default_rng(seed)
    tree = simulate_phylogeny(species_count, rng)
    names = [f"sp{index:02}" for index in range(species_count)]
    tips = np.sort(rng.choice(species_count, rng.integers(2, species_count + 1), replace=False))
    counts = pd.DataFrame({"species": np.array(names)[tips], "count": 2})
    expected = compute_shared_lengths(tree)[np.ix_(tips, tips)]
    expected -= expected.min()
    actual = read_metadata(counts, tree=format_newick(tree, names, 7)).tree
    assert compute_shared_lengths(actual) == pytest.approx(expected / expected.max(), abs=1e-6)


def test_deep_tree_is_read():
    text = "(" * 3000 + TREE[:-1] + "".join(f":1,x{index}:1)" for index in range(3000)) + ";"
    assert read_metadata(tree=text).tree.lengths.sum() == pytest.approx(9 / 4)


def test_non_ultrametric_tree_is_scaled_by_its_deepest_tip():
    dataset = read_dataset(tree="(Parus_major:2,Pica_pica:4,Sitta_europaea:0);")
    assert dataset.assemblages[0].metadata.tree.lengths.tolist() == [0.5, 1, 0, 0]
    assert "not ultrametric" in dataset.choices[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((Parus_major,Sitta_europaea),Pica_pica);", "no branch length on 4 edges"),
        (TREE.replace(":3", ""), "no branch length on 1 edge, as on the path to 'Parus_major'"),
        (TREE.replace(":4", ":-4"), "a negative length"),
        ("(Parus_major:0,Sitta_europaea:0,Pica_pica:0);", "lengths of 0"),
        (TREE + TREE, "several trees"),
        (TREE[1:], "not a valid tree at line 1"),
        (TREE.replace(":4", ":four"), "not a valid tree"),
        ("species,mass;", "not a Newick tree"),
        (TREE.replace(");", ",Pica_Pica:1);"), "lists 'Pica pica' 2 times"),
        (TREE.replace("europaea", "europea"), r"'Sitta europaea' \(nearest: 'Sitta_europea'\)"),
    ],
)
def test_invalid_tree_raises_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_metadata(tree=text)


def test_species_join_the_tree_through_a_column_of_the_traits():
    traits = (
        "latin,common,mass\nParus major,Tit,20\nPica pica,Magpie,220\nSitta europaea,Nuthatch,9"
    )
    counts = COUNTS.assign(species=["tit", "magpie", "nuthatch"])
    metadata = read_metadata(counts, tree=TREE, traits=traits)
    assert metadata.species.tolist() == ["magpie", "nuthatch", "tit"]
    assert metadata.tree.lengths[:3].tolist() == [1, 0.25, 0.25]
    assert metadata.traits["mass"].tolist() == [220, 9, 20]


def test_drop_unmatched_reports_the_share_of_detections():
    dataset = read_dataset(tree="(Parus_major:1,Pica_pica:1);", drop_unmatched=True)
    assert dataset.assemblages[0].compute_frequencies().size == 9
    assert "10% of the detections: 'Sitta europaea'" in dataset.notes[-1]


def test_drop_unmatched_equals_a_survey_without_the_species():
    records = pd.DataFrame({"site": list("aabbcc"), "species": [*SPECIES, *SPECIES]})
    options = {"tree": "(Pica_pica:1,Sitta_europaea:2);", "diversity": "taxonomic,phylogenetic"}
    dropped = hillside.estimate(records, drop_unmatched=True, **options)
    expected = hillside.estimate(records[records["species"] != SPECIES[0]], **options)
    pd.testing.assert_frame_equal(dropped.to_frame(), expected.to_frame())


@pytest.mark.parametrize(
    "traits",
    [
        TRAITS,
        "Bird traits\n\n" + TRAITS.replace(",", ";").replace("20;", "20,0;").upper() + "\n;;\n",
        TRAITS.replace("species", "").replace(" ", "_"),
        "id,diet,name,mass\n1,seed,Sitta europaea,40\n2,seed,Parus major,20\n3,meat,Pica pica,220",
        pd.read_csv(io.StringIO(TRAITS), index_col=0),
    ],
)
def test_trait_spellings_give_the_same_gower_distances(traits):
    assert read_metadata(traits=traits).distances == pytest.approx(np.array(GOWER))


def test_gower_distance_averages_over_shared_traits():
    distances = read_metadata(traits=TRAITS.replace("40,seed", "40,NA")).distances
    assert distances[2] == pytest.approx([0.1, 0.9, 0])


def test_trait_columns_transform_and_order_traits():
    traits = pd.DataFrame({"mass": [1, 100, 10], "size": ["Small", "large", "medium"]}, SPECIES)
    ordered = pd.Categorical(traits["size"], ["Small", "medium", "large"], ordered=True)
    for options in (
        {"traits": traits, "trait_columns": "log(mass)"},
        {"traits": traits, "trait_columns": "Size=small<medium<large"},
        {"traits": traits.assign(size=ordered), "trait_columns": ["size"]},
    ):
        assert read_metadata(**options).distances[0] == pytest.approx([0, 1, 0.5])


def test_species_without_trait_values_borrows_them_or_is_dropped():
    traits = TRAITS.replace("40,seed", ",")
    dataset = read_dataset(traits=traits)
    assert sorted(dataset.assemblages[0].metadata.distances[2]) == [0, 0, 1]
    assert "'Sitta europaea'" in dataset.notes[-1]
    assert read_metadata(traits=traits, drop_unmatched=True).species.tolist() == SPECIES[:2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"traits": TRAITS, "trait_columns": "mas"}, "no trait 'mas'. Did you mean 'mass'"),
        ({"traits": TRAITS, "trait_columns": "log(diet)"}, "numbers above 0"),
        ({"traits": TRAITS, "trait_columns": "diet=seed<fruit"}, "omits 'meat'"),
        ({"traits": TRAITS.replace("40", "-9999")}, "code for a missing value"),
        ({"traits": TRAITS + "Pica pica,200,meat\n"}, "lists 'Pica pica' 2 times"),
        ({"traits": TRAITS, "tau": 0}, "auc, dmean or a distance above 0"),
        ({"traits": TRAITS, "diversity": "phylogenetic"}, "needs a Newick tree"),
        ({"traits": TRAITS, "diversity": "genetic"}, "any of taxonomic"),
        ({}, "needs `traits` or `distances`"),
        ({"distances": 1 - MATRIX}, "similarities"),
        ({"distances": -MATRIX}, "at least 0"),
        ({"distances": MATRIX * [1, 1, 2]}, "0.1, but 0.05 in reverse"),
        ({"distances": MATRIX.iloc[:2]}, "2 rows and 3 columns"),
        ({"distances": MATRIX.replace(0.95, np.nan)}, "there is no number"),
        ({"distances": MATRIX.set_axis(list("abc"), axis=1)}, "a row but no column"),
    ],
)
def test_invalid_functional_input_raises_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        read_metadata(**options)


@pytest.mark.parametrize(
    "distances",
    [
        MATRIX.iloc[[2, 0, 1]],
        MATRIX.to_csv(),
        MATRIX.to_csv(index=False),
        MATRIX.to_csv(sep=";", decimal=",", index_label="species"),
        MATRIX.rename(columns=lambda name: name.replace(" ", ".")).to_csv(sep="\t"),
        MATRIX.where(np.tri(3, k=-1, dtype=bool)).to_csv(),
    ],
)
def test_matrix_spellings_give_the_same_distances(distances):
    assert read_metadata(distances=distances).distances == pytest.approx(np.array(GOWER))


NEXUS = (
    "#NEXUS\nBEGIN TAXA;\nTITLE Taxa;\nDIMENSIONS NTAX=3;\nTAXLABELS Parus_major Pica_pica "
    f"Sitta_europaea;\nEND;\nBEGIN TREES;\nLINK Taxa = Taxa;\nTREE one = {TREE}\nEND;\n"
)


def test_truncated_nexus_file_is_read_whole_or_rejected():
    tree_end = NEXUS.index(TREE) + len(TREE)
    for length in range(tree_end - 2):
        with pytest.raises(InputError):
            read_metadata(tree=io.StringIO(NEXUS[:length]))
    for length in (tree_end, len(NEXUS)):
        assert len(read_metadata(tree=io.StringIO(NEXUS[:length])).tree.parents) == 5
