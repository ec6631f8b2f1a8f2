from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference.conformance import build_table_node
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from support import brute_force
from support.networks import build_diamond_network, build_many_parents_network, build_uncertain_coin_network

LABELLED_FILENAMES = ["f.bif", "f.bifxml", "f.net", "f.xdsl", "f.json"]
SPECIAL_LABELS = [
    'a "b"',
    "<5",
    "x, y",
    "(",
    "};",
    "// c",
    "/*",
    "50%",
    "\\",
    "\\n",
    " pad ",
    "",
    "table",
    "node",
    "01",
    "是\r\n",
]
labels = st.sampled_from(SPECIAL_LABELS) | st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]), max_size=5)


@pytest.mark.parametrize("filename", [*LABELLED_FILENAMES, "f.uai", "f.net.gz"])
def test_tables_round_trip_bit_exactly(filename):
    for seed in range(5):
        network = brute_force.generate_table_network(seed, 8, zeros=0.2)
        for original, restored in zip(
            network.nodes, deserialize_network(serialize_network(network, filename), filename).nodes, strict=True
        ):
            np.testing.assert_array_equal(restored.table, original.table)
            assert [name.removeprefix("v") for name in restored.parents] == [name[1:] for name in original.parents]


@pytest.mark.parametrize("filename", LABELLED_FILENAMES)
@given(names=st.lists(labels, min_size=3, max_size=3, unique=True), states=st.lists(labels, min_size=1, unique=True))
def test_labels_round_trip_with_any_punctuation_or_script(filename, names, states):
    size = len(states := states[:4])
    rng = np.random.default_rng(0)
    tables = [rng.dirichlet(np.ones(size), (size,) * index) for index in range(3)]
    network = Network(tuple(build_table_node(names[i], names[:i], tables[i], states) for i in range(3)), f"{names[0]}!")
    loaded = deserialize_network(serialize_network(network, filename), filename)
    assert [(node.variable, node.parents) for node in loaded.nodes] == [(n.variable, n.parents) for n in network.nodes]
    assert loaded.name == network.name
    np.testing.assert_array_equal(loaded.nodes[2].table, tables[2])


def test_json_round_trip_is_lossless():
    dense, rng = brute_force.generate_dense_network(0, 3, units=2), np.random.default_rng(0)
    node, shape = dense["v2"], dense.get_shape(["v0", "v2"])
    rule = Term(("v0",), np.where(np.eye(*shape), -np.inf, 0), role="rule")
    terms = [replace(term, draws=rng.normal(size=(3, *term.values.shape))) for term in node.terms]
    units = replace(node.units[0], activation="square", draws=rng.normal(size=(3, *node.units[0].readout.shape)))
    variable = replace(node.variable, ordinal=True, text="Why?", not_asked="s0")
    node = replace(node, variable=variable, terms=(*terms, rule), units=(units,), family="interactions")
    tilt = Term(("v1",), rng.normal(size=(*dense.get_shape(["v1"]), 1)))
    network = replace(
        dense.replace_node(node), name="study", tilts=(tilt,), metadata={"seed": np.int64(3), "by": ["x"]}
    )

    loaded = deserialize_network(serialize_network(network, "f.json"), "f.json")
    assert (loaded.name, loaded.metadata, loaded.draw_count) == ("study", {"seed": 3, "by": ["x"]}, 3)
    assert (loaded["v2"].variable, loaded["v2"].family, loaded["v2"].terms[-1].role) == (variable, node.family, "rule")
    np.testing.assert_array_equal(brute_force.enumerate_joint(loaded), brute_force.enumerate_joint(network))
    np.testing.assert_array_equal(
        brute_force.enumerate_joint(loaded.select_draw(2)), brute_force.enumerate_joint(network.select_draw(2))
    )


def test_a_weight_that_is_not_a_number_is_not_saved_as_a_rule():
    network = replace(build_diamond_network(), tilts=(Term(("V0",), np.array([[0], [np.nan]])),))
    with pytest.raises(bayesmill.InputError, match="not a number"):
        serialize_network(network, "f.json")


def test_a_small_fitted_network_is_tabulated_exactly():
    network = brute_force.generate_dense_network(1, 5, units=2)
    np.testing.assert_allclose(
        brute_force.enumerate_joint(deserialize_network(serialize_network(network, "f.bif"), "f.bif")),
        brute_force.enumerate_joint(network),
    )


@pytest.mark.parametrize(
    ("network", "filename", "message"),
    [
        (build_many_parents_network(), "f.bif", "--max-parents"),
        (replace(build_diamond_network(), tilts=(Term(("V0",), np.ones((2, 1))),)), "f.net", "steered"),
        (Network((build_table_node("bell\a", [], [1]),)), "f.bifxml", "control character"),
        (build_diamond_network(), "f.txt", r"\.bif, "),
    ],
)
def test_a_network_that_a_format_cannot_represent_is_rejected(network, filename, message):
    with pytest.raises(bayesmill.Error, match=message):
        serialize_network(network, filename)


def test_metadata_that_a_format_drops_is_logged(caplog):
    serialize_network(build_uncertain_coin_network(), "f.uai")
    assert "cannot hold the uncertainty of the fit" in caplog.text
    assert "cannot hold names" in caplog.text


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_pyagrum_reads_the_written_file(suffix, tmp_path):
    import pyagrum as gum

    network = brute_force.generate_table_network(4, 7)
    bayesmill.save(network, path := tmp_path / f"f.{suffix}")
    model = gum.loadBN(str(path))
    answer = gum.getPosterior(model, target="v1", evs={"v6": "s1"}).tolist()
    np.testing.assert_allclose(answer, brute_force.enumerate_posterior(network, ["v1"], {"v6": "s1"}), atol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("suffix", "reader"), [("bif", "BIF"), ("bifxml", "XMLBIF"), ("xdsl", "XDSL"), ("net", "NET")])
def test_pgmpy_reads_the_written_file(suffix, reader, tmp_path):
    from pgmpy import inference, readwrite

    network = brute_force.generate_table_network(4, 7)
    bayesmill.save(network, path := tmp_path / f"f.{suffix}")
    model = getattr(readwrite, f"{reader}Reader")(str(path)).get_model()
    answer = inference.VariableElimination(model).query(["v1"], {"v6": "s1"}).values
    np.testing.assert_allclose(answer, brute_force.enumerate_posterior(network, ["v1"], {"v6": "s1"}), atol=1e-9)
