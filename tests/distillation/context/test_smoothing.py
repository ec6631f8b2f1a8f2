import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmill
from bayesmill.distillation.context.seed_network import build_exact_network, build_seed_network
from bayesmill.distillation.study import ContextSpec
from bayesmill.inputs.tables import read_user_table
from benchmarks.bench_privacy import build_network, compute_margin_error, generate_microdata, measure_attack
from support.brute_force import enumerate_joint


def build_from_columns(table, attributes, weight, build=build_seed_network):
    context = ContextSpec(file="unread", attributes=list(attributes), weight=weight)
    return build(context, read_user_table(table, columns=[*attributes, weight]))


def build_cells(**level_counts):
    labels = ([f"{name}{index}" for index in range(count)] for name, count in level_counts.items())
    cells = pd.DataFrame(itertools.product(*labels), columns=list(level_counts))
    return cells.assign(w=np.random.default_rng(0).integers(100, 9000, len(cells)))


@pytest.mark.parametrize("layout", ["unweighted", "survey weights", "integer weights", "tallied"])
def test_no_record_is_identifiable_and_margins_hold(layout):
    microdata, rng = generate_microdata(2000, 0), np.random.default_rng(1)
    table = {
        "unweighted": microdata,
        "survey weights": microdata.assign(w=rng.lognormal(0, 0.5, 2000)),
        "integer weights": microdata.assign(w=rng.integers(50, 300, 2000)).drop_duplicates(list(microdata)),
        "tallied": microdata.value_counts().reset_index(name="count"),
    }[layout]
    weight = next((name for name in table if name not in microdata), None)
    exact, smoothed = build_network(table, weight, build_exact_network), build_network(table, weight)
    assert measure_attack(exact, microdata)[0] > 80
    identified, _, matching = measure_attack(smoothed, microdata)
    assert identified < 3
    assert matching < 20
    assert compute_margin_error(smoothed, exact) < 0.005


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(500, 4000), st.lists(st.integers(2, 9), min_size=2, max_size=4))
def test_margins_hold_and_every_combination_is_possible(seed, row_count, shape):
    rng = np.random.default_rng(seed)
    cells = rng.choice(np.prod(shape), row_count, p=rng.dirichlet(np.full(np.prod(shape), 0.15)))
    microdata = pd.DataFrame(dict(zip("abcd", np.unravel_index(cells, shape), strict=False)))
    exact, smoothed = build_network(microdata, build=build_exact_network), build_network(microdata)
    assert compute_margin_error(smoothed, exact) < 0.005
    assert enumerate_joint(smoothed).min() > 0
    for name in microdata:
        expected = microdata[name].value_counts(normalize=True).sort_index()
        assert bayesmill.query(smoothed, name)["probability"].tolist() == pytest.approx(expected.tolist(), abs=5e-4)


def test_the_network_is_the_same_whichever_values_the_only_holder_of_a_level_has():
    """Equal outputs from different files show that no computation can invert the smoothing."""
    other_records = pd.DataFrame(
        {"job": ["clerk"] * 1000 + ["nurse"] * 1000, "condition": (["yes"] * 49 + ["no"] * 951) * 2}
    )
    tables = []
    for mayor, first_clerk in (("yes", "no"), ("no", "yes")):
        rows = pd.DataFrame({"job": ["mayor", "clerk"], "condition": [mayor, first_clerk]})
        tables.append(enumerate_joint(build_network(pd.concat([other_records, rows], ignore_index=True))))
    np.testing.assert_allclose(*tables, rtol=1e-9)
    assert tables[0][1, 1] / tables[0][1].sum() == pytest.approx(0.05, abs=0.01)


def test_a_well_supported_three_way_interaction_survives():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 2000))
    microdata = pd.DataFrame(
        {"a": a, "b": b, "c": a ^ b, "d": rng.integers(50, size=2000), "e": rng.integers(9, size=2000)}
    )
    assert bayesmill.query(build_network(microdata), "c", {"a": 1, "b": 0})["probability"][1] > 0.97


def test_nested_attributes_stay_nested():
    state = np.random.default_rng(0).integers(50, size=20_000)
    table = enumerate_joint(
        build_network(pd.DataFrame({"state": state, "region": state // 13, "division": state // 6}))
    )
    assert table[np.arange(50), np.arange(50) // 13, np.arange(50) // 6].sum() > 0.98


@pytest.mark.parametrize(
    ("cells", "attributes", "weight"),
    [
        (build_cells(a=3, b=4, c=2)[2:], "abc", "w"),
        (build_cells(a=3, b=4, c=2)[4:], "ab", "w"),
        (build_cells(a=3, b=4, c=2)[2:].assign(w=lambda cells: cells.w / cells.w.sum()), "abc", "w"),
        (build_cells(a=2, b=2)[1:].assign(w=[1, 2, 900]), "ab", "w"),
        (build_cells(a=40, b=10, c=4).assign(d=lambda cells: cells.a.str[-1]), "abcd", "w"),
        (build_cells(a=4, b=4)[::5].rename(columns={"w": "people"}), "ab", "people"),
    ],
    ids=["missing rows", "unused dimension", "shares", "small counts", "nested", "sparse"],
)
def test_census_cells_keep_their_joint_and_their_zeros(cells, attributes, weight):
    actual = enumerate_joint(build_from_columns(cells, attributes, weight))
    np.testing.assert_array_equal(
        actual, enumerate_joint(build_from_columns(cells, attributes, weight, build_exact_network))
    )
    assert (actual > 0).sum() == len(cells.drop_duplicates(list(attributes))) < actual.size


def test_an_id_column_does_not_make_weighted_microdata_into_cells():
    microdata = generate_microdata(400, 0).assign(id=range(400), people=100)
    assert enumerate_joint(build_from_columns(microdata, ["job", "sex", "condition"], "people")).min() > 0


def test_predict_names_every_row_with_a_structural_zero():
    network = build_from_columns(build_cells(a=3, b=3, c=2)[4:], "abc", "w")
    profiles = pd.DataFrame({"a": ["a1"] * 1000, "b": "b2"})
    profiles.loc[[10, 500, 700]] = [["a0", "b1"], ["a0", "b0"], ["a0", "b1"]]
    with pytest.raises(bayesmill.ImpossibleEvidence, match=r"row 11: .*a=a0, b=b1.*\(3 in all\): 11, 501, 701\.$"):
        bayesmill.predict(network, profiles, "c")


def test_margins_hold_on_many_binary_attributes():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 14)) + np.linspace(-1, 1, 14)
    microdata = pd.DataFrame((latent > 0).astype(int)).add_prefix("a")
    assert compute_margin_error(build_network(microdata), build_network(microdata, build=build_exact_network)) < 0.005
