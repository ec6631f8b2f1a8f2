import numpy as np
import pandas as pd
import pytest

from bayesmill.distillation.context.seed_network import build_seed_network
from bayesmill.distillation.study import ContextSpec
from bayesmill.errors import InputError, TooLarge
from bayesmill.inputs.tables import read_user_table
from bayesmill.network.formats import serialize_network
from support.brute_force import enumerate_joint

CLEAN_CSV = "name,zone,age,w\nAnn,01,30,1.5\nBo,None,29,2.5\nCy,,71,1\nDi,01,,3\nEd,10,45,0\nFay,01,44.5,2\n"


def build_network(source, attributes=("zone", "age"), **options):
    context = ContextSpec(file="unread", attributes=list(attributes), **options)
    columns = [*attributes, *([context.weight] if context.weight else [])]
    data = source if isinstance(source, bytes) else None
    return build_seed_network(context, read_user_table("people.csv" if data else source, columns=columns, data=data))


def build_binned_network(data):
    return build_network(data, weight="w", bins={"age": [18, 30, 45]})


def test_the_seed_network_keeps_the_weighted_joint_where_no_cell_is_sparse():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 3, 500)
    b, c = np.where(rng.random(500) < 0.2, a, rng.integers(0, 3, 500)), rng.integers(0, 2, 500)
    microdata = pd.DataFrame({"a": a, "b": b, "c": c, "w": rng.random(500)})
    expected = np.zeros((3, 3, 2))
    np.add.at(expected, (microdata.a, microdata.b, microdata.c), microdata.w / microdata.w.sum())
    assert enumerate_joint(build_network(microdata, "abc", weight="w")) == pytest.approx(expected)


def test_numbers_are_binned_labels_stay_text_and_empty_cells_become_a_level():
    network = build_binned_network(CLEAN_CSV.encode())
    assert network.states("zone") == ("01", "None", "(missing)")
    assert network.states("age") == ("18 to under 30", "30 to under 45", "45 or over", "(missing)")
    assert enumerate_joint(network).sum(axis=0) == pytest.approx([0.25, 0.35, 0.1, 0.3])
    assert network["age"].variable.ordinal
    assert b"Ann" not in serialize_network(network, "n.json")


def test_a_spreadsheet_export_gives_the_same_network_as_plain_csv():
    header, *rows = CLEAN_CSV.replace(",", ";").replace(".", ",").splitlines()
    saved = "\r\n".join(["Our panel;;;", ";;;", header, *rows[:2:-1], ";;;", *rows[:3], ";;;"]).encode("utf-8-sig")
    assert serialize_network(build_binned_network(saved), "n.json") == serialize_network(
        build_binned_network(CLEAN_CSV.encode()), "n.json"
    )


def test_levels_sort_as_numbers_unless_their_order_is_given():
    microdata = pd.DataFrame({"n": ["10", "9", "-1"], "size": ["mid", "low", "High"]})
    network = build_network(microdata, ["n", "size"], ordinal={"size": ["low", "mid", "high"]})
    assert (network.states("n"), network.states("size")) == (("-1", "9", "10"), ("low", "mid", "high"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("2.5", "-2.5", "row 3.*negative"), ("2.5", "", "row 3.*missing"), ("29", "young", "row 3.*not a number")],
)
def test_an_invalid_cell_is_reported_with_its_row(old, new, message):
    with pytest.raises(InputError, match=message):
        build_binned_network(CLEAN_CSV.replace(old, new).encode())


def test_a_subtotal_is_rejected_unless_it_is_a_listed_level():
    data = b"trust,w\nNone,1\nTotal,2\nSome,5\n"
    with pytest.raises(InputError, match=r"row 3.*count its people twice"):
        build_network(data, ["trust"], weight="w")
    network = build_network(data, ["trust"], weight="w", ordinal={"trust": ["None", "Some", "Total"]})
    assert enumerate_joint(network) == pytest.approx([1 / 8, 5 / 8, 2 / 8])


def test_an_unbinned_continuous_column_is_rejected():
    with pytest.raises(TooLarge, match="bins"):
        build_network(pd.DataFrame({"age": range(18, 90)}), ["age"])


def test_too_many_combinations_are_rejected_before_any_table_is_built():
    with pytest.raises(TooLarge, match="combinations"):
        build_network(pd.DataFrame({name: range(20) for name in "abcdefghijklmnop"}), "abcdefghijklmnop")
