import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmill.errors import InputError
from bayesmill.inputs.subtotals import check_subtotals
from bayesmill.inputs.tables import read_user_table


def check_frame(frame, attributes=None):
    columns = [*attributes, "n"] if attributes else list(frame.columns)
    check_subtotals(read_user_table(frame, columns=columns), "n", "keep them")


def build_cells(counts):
    """`counts` maps each level of `area` to its count in each stratum."""
    rows = [(area, f"s{index}", n) for area, row in counts.items() for index, n in enumerate(np.atleast_1d(row))]
    return pd.DataFrame(rows, columns=["area", "stratum", "n"])


def is_rejected(frame):
    try:
        check_frame(frame)
    except InputError:
        return True
    return False


@pytest.mark.parametrize("label", ["Both Sexes", "_T", "Yhteensä", "Σύνολο", "0", None])
def test_a_total_is_found_regardless_of_its_label(label):
    with pytest.raises(InputError, match=r"row 1, column area: .* is a subtotal.*'Male', 'Female'"):
        check_frame(build_cells({label: [500, 500], "Male": [260, 220], "Female": [240, 280]}))


@pytest.mark.parametrize(
    "counts",
    [
        {"Suomi": 1000, "a": 400, "b": 350, "c": 250},
        {"a": 480, "b": 520, "Yhteensä": 1000},
        {"All ages": [200, 400], "a": [100, 200], "b": [100, 200]},
        {"X": 1000, "East": 600, "a": 350, "b": 250, "West": 400, "c": 100, "d": 300},
        {"a": 3517, "b": 2504, "East": 6021, "c": 1013, "d": 3120, "West": 4133},
        {"a": 35170, "East": 60211, "b": 10130, "c": 25041, "West": 41333, "d": 31203},
        {"0-17": [8123, 7311], "18+": [30419, 28102], "18-64": [24007, 21988], "65+": [6412, 6114]},
        {"X": [1235, 2480, 770], "a": [610, 1300, 365], "b": [620, 1185, 410]},
        {"X": [1235, 0, 0], "a": [611, 1300, 365], "b": [624, 1185, 410]},
    ],
)
def test_hierarchies_and_rounded_counts_are_rejected(counts):
    assert is_rejected(build_cells(counts))


@pytest.mark.parametrize(
    "counts",
    [
        {"a": [250, 250], "b": [250, 250]},
        dict.fromkeys("abcdef", (100, 100, 100)),
        {"a": 50, "b": 30, "c": 20},
        {"a": 50, "b": 26, "c": 24},
        {"a": 500, "b": 300, "c": 200},
        {"a": 246, "b": 123, "c": 123},
        {"a": 400, "b": 300, "c": 200, "d": 100},
        {"a": [500, 1000, 250], "b": [300, 600, 150], "c": [200, 400, 100]},
        {"a": [6170, 4935], "b": [3702, 2961], "c": [2468, 1974]},
        {"a": [500, 500], "b": [260, 310], "c": [240, 280]},
        {"a": [500, 500], "b": [200, 300], "c": [250, 250]},
        {"All of the time": 300, "Often": 450, "Never": 310},
    ],
)
def test_coincidences_are_accepted(counts):
    assert not is_rejected(build_cells(counts))


def test_a_total_is_found_when_another_column_is_not_selected():
    frame = build_cells({"X": [500, 500], "a": [260, 220], "b": [240, 280]})
    with pytest.raises(InputError, match="'X' is a subtotal"):
        check_frame(frame, ["area"])


def test_subtotal_rows_with_a_different_label_in_each_group_are_rejected():
    rows = [("East", "m", 263), ("East", "f", 241), ("E.", None, 504), ("West", "m", 229), ("West", "f", 284)]
    with pytest.raises(InputError, match=r"row 6: this row is a subtotal.*rows 4 to 5"):
        check_frame(pd.DataFrame([*rows, ("W.", None, 513)], columns=["area", "sex", "n"]))


def test_raked_microdata_is_accepted():
    rng = np.random.default_rng(0)
    microdata = pd.DataFrame({"area": rng.choice(list("abc"), 600), "n": rng.gamma(4, 0.25, 600)})
    microdata["n"] *= microdata["area"].map({"a": 300, "b": 157, "c": 143}) / microdata.groupby("area")["n"].transform(
        "sum"
    )
    assert not is_rejected(microdata)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(3, 24), st.sampled_from([1, 5, 10]))
def test_a_rounded_subtotal_of_any_levels_is_found_in_any_order(seed, level_count, unit):
    rng = np.random.default_rng(seed)
    counts = rng.lognormal(9, 0.7, (level_count, 30))
    counts = np.vstack([counts, counts[: rng.integers(2, level_count + 1)].sum(axis=0)])
    rounded = rng.permutation(np.round(counts / unit) * unit)
    assert is_rejected(build_cells({f"level {index}": row for index, row in enumerate(rounded)}))


def test_random_tables_without_subtotals_are_accepted():
    rng = np.random.default_rng(0)
    for _ in range(60):
        counts = rng.lognormal(rng.uniform(1, 9), 0.8, (rng.integers(3, 12), rng.integers(1, 8))).round() + 1
        assert not is_rejected(build_cells({f"level {index}": row for index, row in enumerate(counts)}))
