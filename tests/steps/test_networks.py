import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import bayesmill
from bayesmill.network.nodes import Term
from bayesmill.steps.networks import publish_network
from bayesmill.steps.runs.run import start_run
from bayesmill.store.open import open_store
from support import brute_force
from support.networks import build_diamond_network, build_many_parents_network


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return open_store()


def publish_run(store, name, run_id, is_finished=True):
    run = start_run(store, "distill", name, {}, identity={}, settings={}, inputs={}, run_id=run_id)
    address = publish_network(store, name, run_id, replace(build_diamond_network(), metadata={"run": run_id}))
    if is_finished:
        run.publish_summary()
    return address


def test_a_study_name_resolves_to_its_latest_finished_run(store):
    for run_id, is_finished in [("z-old", True), ("a-new", True), ("in-progress", False)]:
        publish_run(store, "poll", run_id, is_finished)
    assert bayesmill.load("poll").metadata == {"run": "a-new"}
    assert bayesmill.load("poll@z-old", store.location).metadata == {"run": "z-old"}


def test_loading_a_study_does_not_import_pandas(store):
    publish_run(store, "poll", "first")
    script = "import sys, bayesmill; print(bayesmill.load('poll').metadata['run'], 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["first", "False"]


def test_a_finished_runs_network_never_changes(store):
    address = publish_run(store, "poll", "first")
    assert publish_network(store, "poll", "first", build_many_parents_network()) == address
    assert bayesmill.load(address).name == "diamond"


def test_a_study_shadows_the_published_network_of_the_same_name(store):
    assert len(bayesmill.load("asia")) == 8
    publish_run(store, "asia", "first")
    assert len(bayesmill.load("asia")) == 4


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("pol", "Did you mean 'poll'"),
        ("alram", "Did you mean 'alarm'"),
        ("poll@frist", "Did you mean 'first'"),
        ("poll", "No run of the study 'poll' has finished"),
        ("absent.bif", "Cannot read absent.bif"),
    ],
)
def test_an_unresolved_reference_raises_a_specific_error(store, reference, message):
    publish_run(store, "poll", "first", is_finished=False)
    with pytest.raises(bayesmill.InputError, match=message):
        bayesmill.load(reference)


def test_a_steered_network_keeps_its_joint_in_a_tabular_format(tmp_path):
    steered = replace(build_diamond_network(), tilts=(Term(("V3",), np.array([[0.0], [2.0]])),))
    bayesmill.save(steered, tmp_path / "steered.bif")
    loaded_joint = brute_force.enumerate_posterior(bayesmill.load(tmp_path / "steered.bif"), steered.names)
    np.testing.assert_allclose(loaded_joint, brute_force.enumerate_joint(steered))


@pytest.mark.outside
def test_networks_are_saved_published_and_found_on_s3(s3_location):
    bayesmill.save(build_diamond_network(), f"{s3_location}/diamond.net.gz")
    assert bayesmill.load(f"{s3_location}/diamond.net.gz").name == "diamond"
    publish_run(open_store(s3_location), "poll", "first")
    assert bayesmill.load("poll", s3_location).metadata == {"run": "first"}


def test_a_failed_save_leaves_the_existing_file_unchanged(tmp_path):
    bayesmill.save(build_diamond_network(), path := tmp_path / "new directory" / "kept.bif.gz")
    with pytest.raises(bayesmill.TooLarge):
        bayesmill.save(build_many_parents_network(), path)
    assert bayesmill.load(path).name == "diamond"
