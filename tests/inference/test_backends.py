import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import pytest

import bayesmill
from bayesmill import registry
from bayesmill.inference.conformance import BackendConformance, build_table_node
from bayesmill.network.model import Network
from bayesmill.network.repository import load_published_network
from support.networks import DIAMOND_POSTERIOR, build_diamond_network

BACKENDS = ["elimination", "pgmpy", "pyagrum"]
load_cached_network = cache(load_published_network)

PLUGIN_SOURCE = """
import numpy as np
from bayesmill.inference.backends.library import LibraryBackend

class Einsum(LibraryBackend):
    def build(self, network):
        return network

    def infer(self, network, targets, evidence):
        names, operands = network.find_ancestors([*targets, *evidence]), []
        axis = sorted(names - set(evidence)).index
        for name in names:
            family = (*network[name].parents, name)
            table = network.get_table(name)[tuple(evidence.get(member, slice(None)) for member in family)]
            operands += table, [axis(member) for member in family if member not in evidence]
        joint = np.einsum(*operands, [axis(name) for name in targets], optimize="greedy")
        return joint / joint.sum()

class Transposing(Einsum):
    def infer(self, network, targets, evidence):
        return super().infer(network, targets, evidence).T
"""


class TestElimination(BackendConformance):
    backend = "elimination"


class TestPgmpy(BackendConformance):
    backend = "pgmpy"


class TestPyAgrum(BackendConformance):
    backend = "pyagrum"


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch):
    (tmp_path / "einsum_backend.py").write_text(PLUGIN_SOURCE)
    info = tmp_path / "einsum_backend-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: einsum-backend\nVersion: 1\n")
    entries = "einsum = einsum_backend:Einsum\ntransposing = einsum_backend:Transposing\n"
    (info / "entry_points.txt").write_text(f"[bayesmill.backends]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    registry._find_entry_points.cache_clear()
    yield
    registry._find_entry_points.cache_clear()


@pytest.mark.filterwarnings("ignore:invalid value")
def test_conformance_suite_accepts_a_correct_plugin_and_rejects_a_faulty_one(installed_plugin):
    suite = BackendConformance()
    suite.backend = "einsum"
    suite.test_agrees_with_brute_force_on_random_networks()
    suite.test_impossible_evidence_is_detected_for_every_target()
    suite.backend = "transposing"
    with pytest.raises(AssertionError):
        suite.test_joint_targets_keep_their_order_across_disconnected_parts()


@pytest.mark.parametrize("backend", BACKENDS)
def test_diamond_network_matches_its_published_posterior(backend):
    frame = bayesmill.query(build_diamond_network(), "V3", {"V1": "s0"}, backend)
    assert frame.probability[1] == DIAMOND_POSTERIOR
    assert frame.attrs["method"] == backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_published_networks_match_reference_posteriors(shared, backend):
    for case in map(json.loads, (shared / "networks/posteriors.jsonl").read_text().splitlines()):
        frame = bayesmill.query(load_cached_network(case["network"]), case["target"], case["evidence"], backend)
        posterior = dict(zip(frame[case["target"]], frame.probability, strict=True))
        assert posterior == pytest.approx(case["posterior"], abs=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_impossible_evidence_is_reported_when_independent_of_the_target(backend):
    with pytest.raises(bayesmill.ImpossibleEvidence, match="lung=no, tub=no, either=yes"):
        bayesmill.query(load_cached_network("asia"), "dysp", {"either": "yes", "lung": "no", "tub": "no"}, backend)


@pytest.mark.parametrize(
    ("backend", "method"),
    [("pgmpy", "pgmpy.inference.VariableElimination.query"), ("pyagrum", "pyagrum.Tensor.toarray")],
)
def test_a_library_backend_calls_its_library(backend, method, monkeypatch):
    monkeypatch.setattr(method, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        bayesmill.query(build_diamond_network(), "V3", backend=backend)


def test_pyagrum_uses_its_engines_for_a_small_query(monkeypatch):
    monkeypatch.setattr("pyagrum.Tensor.sumOut", lambda *_: pytest.fail("The engine's result was not used."))
    assert bayesmill.query(build_diamond_network(), "V3", {"V1": "s0"}, "pyagrum").probability[1] == DIAMOND_POSTERIOR
    assert len(bayesmill.query(build_diamond_network(), ["V3", "V0"], {"V1": "s0"}, "pyagrum")) == 4


def test_pyagrum_tensor_algebra_matches_brute_force(monkeypatch):
    monkeypatch.setattr("bayesmill.inference.backends.library.MAX_LIBRARY_ORDER_WORK", -1)
    TestPyAgrum().test_agrees_with_brute_force_on_random_networks()
    TestPyAgrum().test_joint_targets_keep_their_order_across_disconnected_parts()


def test_pyagrum_follows_the_planned_order_on_a_grid(monkeypatch):
    monkeypatch.setattr("pyagrum.VariableElimination.posterior", lambda *_: pytest.fail("This would exhaust memory."))
    nodes = []
    for row, column in product(range(18), repeat=2):
        parents = [f"g{row - 1}_{column}"] * (row > 0) + [f"g{row}_{column - 1}"] * (column > 0)
        # Each node copies one of its parents, chosen at random, so all keep the first one's distribution.
        table = np.eye(2)[np.indices((2,) * len(parents))].mean(axis=0) if parents else [0.3, 0.7]
        nodes.append(build_table_node(f"g{row}_{column}", parents, table))
    frame = bayesmill.query(Network(tuple(nodes)), "g17_17", backend="pyagrum")
    assert frame.probability.tolist() == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_may_share_a_network(backend):
    network = load_cached_network("child")
    expected = [bayesmill.query(network, name, {"Sick": "yes"}).probability for name in network.names]
    with ThreadPoolExecutor(4) as pool:
        frames = pool.map(lambda name: bayesmill.query(network, name, {"Sick": "yes"}, backend), network.names)
    np.testing.assert_allclose(np.concatenate([frame.probability for frame in frames]), np.concatenate(expected))


@pytest.mark.parametrize("backend", BACKENDS)
def test_querying_does_not_keep_a_network_alive(backend):
    network = build_diamond_network()
    bayesmill.query(network, "V3", backend=backend)
    reference = weakref.ref(network)
    del network
    gc.collect()
    assert reference() is None
