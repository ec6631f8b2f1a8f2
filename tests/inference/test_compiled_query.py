import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.inference.conformance import BackendConformance
from bayesmill.inference.exact import compiled_query, elimination_kernel
from bayesmill.inference.exact.compiled_query import MIN_QUERY_COUNT, compute_compiled_posterior
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.nodes import Term
from support import brute_force
from support.networks import build_many_parents_network


class TestWithoutKernel(BackendConformance):
    """This module imports numba, so its other tests run the kernel."""

    backend = "elimination"

    @pytest.fixture(autouse=True)
    def disable_kernel(self, monkeypatch):
        monkeypatch.setattr(compiled_query, "_MAX_NODES", 0)
        monkeypatch.setattr(compiled_query, "_POOLS", {})


class TestWithKernel(BackendConformance):
    backend = "elimination"


@given(seed=st.integers(0, 10_000), is_dense=st.booleans(), is_steered=st.booleans())
def test_successive_queries_match_brute_force(seed, is_dense, is_steered):
    rng = np.random.default_rng(seed)
    network = (
        brute_force.generate_dense_network(seed, 4) if is_dense else brute_force.generate_table_network(seed, 7, 0.3)
    )
    if is_steered:
        network = replace(network, tilts=(Term(("v3", "v1"), rng.normal(size=(*network.get_shape(["v3", "v1"]), 1))),))
    joint = brute_force.enumerate_joint(network)
    for _ in range(8):
        target, *observed = rng.permutation(len(network))[: rng.integers(1, 5)].tolist()
        codes = {axis: int(rng.integers(joint.shape[axis])) for axis in observed}
        weights = joint[tuple(slice(codes[n], codes[n] + 1) if n in codes else slice(None) for n in range(joint.ndim))]
        weights = weights.sum(axis=tuple(set(range(joint.ndim)) - {target}))
        evidence = {network.names[axis]: code for axis, code in codes.items()}
        actual = compute_compiled_posterior(network, network.names[target], evidence)
        if weights.any() and len(weights) > 1:
            np.testing.assert_allclose(actual, weights / weights.sum(), atol=1e-12)
        else:
            assert actual is None


def test_the_kernel_gives_the_frame_and_errors_of_other_backends():
    network = bayesmill.load("asia")
    actual, expected = (bayesmill.query(network, "lung", {"xray": "yes"}, backend) for backend in ("auto", "pyagrum"))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-13, atol=0)
    assert actual.attrs == {"method": "elimination"}
    assert bayesmill.query(network, "lung", {"lung": "no"}).probability.tolist() == [0, 1]
    with pytest.raises(bayesmill.ImpossibleEvidence, match="either=no"):
        bayesmill.query(network, "asia", {"lung": "yes", "either": "no"})
    with pytest.raises(bayesmill.InputError, match="std_error"):
        bayesmill.query(network, "lung", std_error=2)


@pytest.mark.parametrize("limit", ["MAX_QUERY_PRODUCT_CELLS", "MAX_QUERY_MESSAGE_CELLS"])
def test_a_query_over_a_cell_limit_falls_back(monkeypatch, limit):
    monkeypatch.setattr(elimination_kernel, limit, 20)
    network = replace(bayesmill.load("alarm"))
    assert compute_compiled_posterior(network, "BP", {}) is None
    expected = compute_posterior(network, ["BP"], {}).probabilities
    np.testing.assert_array_equal(bayesmill.query(network, "BP").probability, expected)


def test_a_network_with_an_untabulated_node_has_no_kernel():
    assert compute_compiled_posterior(build_many_parents_network(), "c0", {}) is None


def test_concurrent_queries_share_no_scratch_memory():
    network = bayesmill.load("andes")
    targets = network.names[-40:] * 4

    def run_query(target):
        return compute_compiled_posterior(network, target, {network.names[100]: 0}).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_query, targets)) == list(map(run_query, targets))


def test_a_kernel_does_not_keep_its_network_alive():
    network = brute_force.generate_dense_network(0, 4)
    assert compute_compiled_posterior(network, "v3", {}).sum() == pytest.approx(1)
    reference = weakref.ref(network)
    del network
    gc.collect()
    assert reference() is None


def test_the_first_queries_do_not_import_numba():
    script = (
        "import bayesmill, sys; network = bayesmill.load('alarm');"
        f"[bayesmill.query(network, 'BP') for _ in range({MIN_QUERY_COUNT - 1})]; print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
