import multiprocessing
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill import InputError
from bayesmill.inference.sampling import assembler
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.inference.sampling.program import MIN_GUIDED_ROWS, create_counters, derive_stream_key
from bayesmill.network.model import Network
from bayesmill.network.nodes import HiddenUnits, LogitNode, TableNode, Term, Variable
from support.brute_force import enumerate_joint, generate_dense_network, generate_table_network
from support.sampling import (
    assert_matches_distribution,
    build_skip_logic_network,
    make_bernoulli_node,
    make_binary_variable,
)

SEEDS = st.integers(0, 10_000)


@pytest.fixture
def no_tabulation(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_TABULATED_CELLS", 0)


def make_variable(name, state_count):
    return Variable(name, tuple(map(str, range(state_count))))


def assert_columns_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[name], expected[name]) for name in actual)


@given(SEEDS)
def test_table_rows_match_joint_including_zeros(seed):
    network = generate_table_network(seed, zeros=0.3)
    assert_matches_distribution(sample_codes(network, 50_000, seed), enumerate_joint(network))


@given(seed=SEEDS, units=st.integers(0, 9))
def test_dense_rows_match_joint(no_tabulation, seed, units):
    network = generate_dense_network(seed, 5, units=units)
    assert_matches_distribution(sample_codes(network, 50_000, seed), enumerate_joint(network))


def test_rows_match_joint_with_rules_interactions_and_both_activations(no_tabulation):
    network, rng = build_skip_logic_network(3), np.random.default_rng(1)
    node = network["detail"]

    def generate_term(parents, output_count):
        return Term(parents, rng.normal(0, 0.7, (*network.get_shape(parents), output_count)))

    units = (
        HiddenUnits((generate_term(("v1",), 2), generate_term(("gate", "v0"), 2)), "square", rng.normal(size=(2, 3))),
        HiddenUnits((generate_term((), 5), generate_term(("v2",), 5)), "tanh", rng.normal(size=(5, 3))),
    )
    terms = (*node.terms, generate_term(("v2", "v0", "v1"), 3))
    network = network.replace_node(replace(node, terms=terms, units=units))
    assert_matches_distribution(sample_codes(network, 400_000), enumerate_joint(network))


def test_logits_and_their_tables_give_identical_rows(no_tabulation):
    network = generate_dense_network(4, 7, scale=2.0, units=8)
    nodes = tuple(TableNode(n.variable, n.parents, network.get_table(n.variable.name)) for n in network.nodes)
    assert_columns_equal(sample_codes(network, 100_000), sample_codes(Network(nodes), 100_000))


def test_children_may_be_declared_before_parents():
    network = generate_table_network(2)
    reversed_network = Network(network.nodes[::-1])
    assert list(sample_codes(reversed_network, 10)) == list(reversed_network.names)
    assert_columns_equal(sample_codes(network, 1000), sample_codes(reversed_network, 1000))


@pytest.mark.parametrize("state_count", [1, 2, 9, 10, 127, 128, 300, 40_000])
def test_any_state_count_works_for_child_and_parent(no_tabulation, state_count):
    rng = np.random.default_rng(state_count)
    masses = rng.random(state_count) * (rng.random(state_count) < 0.7) * (np.arange(state_count) < state_count - 1)
    masses[0] += 1
    first = TableNode(make_variable("first", state_count), (), masses / masses.sum())
    term = Term(("first",), rng.normal(size=(state_count, 2)))
    second = LogitNode(make_binary_variable("second"), ("first",), (term,))
    network = Network((first, second))
    assert_matches_distribution(sample_codes(network, 1_000_000), enumerate_joint(network))


def test_logit_node_may_have_hundreds_of_states(no_tabulation):
    effects = Term(("a",), np.random.default_rng(0).normal(size=(2, 301)))
    network = Network((make_bernoulli_node("a", 0.4), LogitNode(make_variable("b", 301), ("a",), (effects,))))
    assert_matches_distribution(sample_codes(network, 100_000), enumerate_joint(network))


@pytest.mark.parametrize(
    ("logits", "probabilities"),
    [
        ([1000, 1000 + np.log(3), -1000], [0.25, 0.75, 0]),
        ([-1e6, -1e6, -np.inf], [0.5, 0.5, 0]),
        ([-np.inf, -1e300, 1e300], [0, 0, 1]),
    ],
)
def test_extreme_logits_neither_overflow_nor_underflow(no_tabulation, logits, probabilities):
    network = Network((LogitNode(make_variable("a", 3), (), (Term((), np.array(logits, float)),)),))
    assert_matches_distribution(sample_codes(network, 50_000), np.array(probabilities, float))


def find_counters(uniforms, name, key):
    """Invert the generator, and return the counters whose random numbers for the variable `name` are `uniforms`."""

    def invert_mix(bits):
        for shift, multiplier in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
            bits = (bits ^ bits >> shift ^ bits >> 2 * shift) * pow(multiplier, -1, 2**64) % 2**64
        return bits

    variable_key, inverse_gamma = int(derive_stream_key(0, name)), pow(0x9E3779B97F4A7C15, -1, 2**64)
    row_seeds = [(invert_mix(int(uniform * 2**52) << 12) - variable_key) % 2**64 for uniform in uniforms]
    return np.array([(invert_mix(seed) - int(key)) * inverse_gamma % 2**64 for seed in row_seeds], np.uint64)


@pytest.mark.parametrize("form", ["table", "logits"])
def test_state_of_probability_1e_minus_9_has_exact_cdf_interval(no_tabulation, form):
    probabilities = np.array([0, 0.5, 1e-9, 0, 0.5 - 1e-9, 0])
    variable = make_variable("a", 6)
    logits = LogitNode(variable, (), (Term((), assembler.compute_log(probabilities)),))
    node = TableNode(variable, (), probabilities) if form == "table" else logits
    builder, key = assembler.ProgramBuilder(Network((node,))), derive_stream_key(0)
    builder.draw_node(node)
    program = builder.build_program()
    uniforms = [0, 0.5 - 1e-13, 0.5 + 1e-13, 0.5 + 1e-9 - 1e-13, 0.5 + 1e-9 + 1e-13, 1 - 2**-52]
    codes = program.allocate_codes(len(uniforms))
    program.draw_rows(key, find_counters(uniforms, "a", key), codes=codes)
    assert codes.narrow[0].tolist() == [1, 1, 2, 2, 4, 4]


@given(
    masses=st.lists(st.sampled_from([0, 2**-40, 1e-9, 2**-16, 0.001, 0.25, 1 / 3, 0.5]), min_size=1, max_size=127),
    parent_state_count=st.sampled_from([1, 3, 200]),
)
def test_guide_table_inverts_the_cdf_at_and_around_every_threshold(masses, parent_state_count):
    probabilities = np.array([*masses[:-1], masses[-1] or (0 if any(masses) else 1)], float)
    table = np.array([np.roll(probabilities, -shift) for shift in range(parent_state_count)[::-1]])
    parent = TableNode(make_variable("p", len(table)), (), np.full(len(table), 1 / len(table)))
    node = TableNode(make_variable("a", len(masses)), ("p",), table / probabilities.sum())
    builder, key = assembler.ProgramBuilder(Network((parent, node))), derive_stream_key(0)
    builder.set_constant("p", len(table) - 1)
    builder.draw_node(node)
    program, cdf = builder.build_program(), node.table[-1].cumsum()
    cdf /= cdf[-1]
    distances = [sign * distance for sign in (-1, 1) for distance in (0, 2**-52, 2**-16, 2**-15, 2**-10)]
    uniforms = np.floor(np.add.outer([0, *cdf], distances).clip(0, 1 - 2**-52).ravel() * 2**52) / 2**52
    codes = program.allocate_codes(MIN_GUIDED_ROWS)
    program.draw_rows(key, np.resize(find_counters(uniforms, "a", key), len(codes)), codes=codes)
    expected = np.resize(np.searchsorted(cdf, uniforms, side="right"), len(codes))
    np.testing.assert_array_equal(codes.to_columns()["a"], expected)


@pytest.mark.parametrize(
    ("name", "evidence", "expected_checksum"),
    [("alarm", None, 1753772655), ("alarm", {"BP": 0, "HR": 2}, 1624200508), ("barley", None, 1400658792)],
)
def test_seeded_rows_are_those_of_release_0_1_0(name, evidence, expected_checksum):
    columns = sample_codes(bayesmill.load(name), 100_001, 3, evidence=evidence)
    assert zlib.crc32(np.array(list(columns.values()))) == expected_checksum


@pytest.mark.parametrize("row_count", [100, MIN_GUIDED_ROWS])
def test_a_negative_context_code_keeps_the_drawn_code(row_count):
    network = Network((make_bernoulli_node("a", 0.5),))
    builder = assembler.ProgramBuilder(network)
    builder.draw_node(network["a"])
    builder.set_from_context("a", 0)
    program, context = builder.build_program(), np.resize([-1, 0, 1], (1, row_count))
    codes = program.allocate_codes(row_count)
    program.draw_rows(derive_stream_key(0, "rows"), create_counters(0, row_count), context, codes)
    np.testing.assert_array_equal(codes.narrow, np.where(context < 0, sample_codes(network, row_count)["a"], context))


@given(row_count=st.integers(0, 3000), start=st.integers(0, 3000))
def test_row_is_identical_in_any_shard(row_count, start):
    network = generate_dense_network(1, 10, units=3)
    columns = sample_codes(network, start + row_count, 7)
    expected = {name: codes[start:] for name, codes in columns.items()}
    assert_columns_equal(sample_codes(network, row_count, 7, start=start), expected)


def test_rows_do_not_depend_on_thread_count():
    network = generate_dense_network(1, 10, units=3)
    assert_columns_equal(sample_codes(network, 300_001, threads=1), sample_codes(network, 300_001, threads=3))


def test_streams_are_uncorrelated_across_seeds_rows_and_variables():
    network = Network(tuple(make_bernoulli_node(f"v{index}", 0.5) for index in range(8)))
    streams = [codes for seed in (0, 1, -1, 2**70) for codes in sample_codes(network, 100_001, seed).values()]
    lagged = np.array([stream[lag : lag + 100_000] for stream in streams for lag in (0, 1)])
    assert np.abs(np.corrcoef(lagged) - np.eye(len(lagged))).max() < 4.8 / np.sqrt(100_000)


def test_row_index_does_not_wrap_at_32_bits():
    network = generate_table_network(0)
    assert not np.array_equal(sample_codes(network, 100)["v0"], sample_codes(network, 100, start=2**32)["v0"])
    assert create_counters(2**32, 1)[0] == 2**32


def compute_checksum(_):
    return int(sample_codes(generate_table_network(0), 200_000, threads=2)["v5"].sum())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_child_can_sample_after_parent_used_threads():
    expected = compute_checksum(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(compute_checksum, [None]).get(timeout=120) == [expected]


@pytest.mark.parametrize(
    "arguments",
    [
        {"row_count": -1},
        {"row_count": 1.5},
        {"seed": "x"},
        {"threads": 0},
        {"evidence": {"v0": 9}},
        {"evidence": {"v": 0}},
    ],
)
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(InputError):
        sample_codes(generate_table_network(0), **{"row_count": 5, **arguments})
