import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

import bayesmill
from bayesmill.inputs.specs import SpecOrigin, validate_spec
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps import simulate
from bayesmill.steps.runs.run import open_run
from bayesmill.store.open import open_store
from support.scenarios import add_parameter_draws, build_poll_network, compute_true_share

POLL = build_poll_network()


@pytest.fixture
def build_spec(tmp_path):
    bayesmill.save(add_parameter_draws(POLL), tmp_path / "poll.json")
    defaults = {"network": "poll.json", "rows": 2500, "shard_rows": 1000, "seed": 4}
    return lambda **fields: validate_spec(defaults | fields, SimulationSpec, SpecOrigin("the form", tmp_path))


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


def read_summary(run):
    return json.loads(run.table("runs")["summary"][0])


def test_concatenated_shards_equal_one_simulate_call(build_spec, store):
    run = simulate.run_simulation(build_spec(given={"sex": "Male"}), store, "one")
    parts = [f"populations/poll/one/part-0000{shard}.parquet" for shard in range(3)]
    assert store.list_keys("populations/") == ["populations/poll/one/_SUCCESS", *parts]
    population = pq.read_table(read_summary(run)["population"])
    assert population.to_pydict() == bayesmill.simulate(POLL, 2500, seed=4, given={"sex": "Male"}).to_pydict()
    row = run.table("marginals").query("variable == 'uses' and state == 'Yes'").iloc[0]
    assert row["low"] < row["share"] == pytest.approx(compute_true_share(POLL, "uses", "Yes", {"sex": "Male"}))
    assert row["population_share"] == (population["uses"].to_pandas() == "Yes").mean()


def test_scenario_and_baseline_marginals_are_published(build_spec, store, tmp_path):
    (tmp_path / "known.csv").write_text("variable,state,share\nuses,Yes,30%\n")
    run = simulate.run_simulation(
        build_spec(calibrate="known.csv", steer={"regulate": {"More": 0.7}}, hold=["uses"]), store
    )
    rows = run.table("marginals").set_index(["scenario", "variable", "state"])
    assert rows.loc["baseline", "regulate", "More"]["share"] == pytest.approx(
        compute_true_share(POLL, "regulate", "More")
    )
    row = rows.loc["scenario", "regulate", "More"]
    assert [row["share"], row["target"], row["role"]] == [pytest.approx(0.7), 0.7, "target"]
    assert row["population_share"] == pytest.approx(0.7, abs=0.04)
    summary = read_summary(run)
    assert compute_true_share(bayesmill.load(summary["scenario_network"]), "uses", "Yes") == pytest.approx(0.3)
    assert [row["operation"] for row in summary["residuals"]] == ["calibrate", "steer", "steer", "steer"]
    assert str(tmp_path) not in json.dumps(run.spec)


def test_publishing_waits_for_all_shards_and_steps_are_idempotent(build_spec, store, tmp_path):
    simulate.plan_simulation(store, build_spec(steer={"uses": {"Yes": 0.9}}), "run")
    (tmp_path / "poll.json").unlink()
    run = open_run(store, "run")
    simulate.adjust_network(run)
    for shard in [2, 0, 0]:
        simulate.sample_shard(run, shard)
    with pytest.raises(bayesmill.Error, match="shard 1"):
        simulate.publish_simulation(run)
    simulate.sample_shard(run, 1)
    assert store.list_keys("populations/") == []
    assert run.table("marginals").empty
    for _ in range(2):
        simulate.adjust_network(run)
        simulate.sample_shard(run, 1)
        assert len(pd.read_parquet(simulate.publish_simulation(run))) == 2500
    assert not run.list_files("population/")


def test_publishing_resumes_after_the_parts_have_moved(build_spec, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bayesmill.steps.runs.run.Run.publish_table", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            simulate.run_simulation(build_spec(), store, "run")
    assert len(pd.read_parquet(read_summary(simulate.run_simulation(build_spec(), store, "run"))["population"])) == 2500


def test_zero_rows_publish_only_the_marginals(build_spec, store):
    run = simulate.run_simulation(build_spec(rows=0), store)
    assert len(run.table("marginals")) == 14
    assert read_summary(run)["population"] is None


def test_shard_count_is_capped_at_the_airflow_mapping_limit(build_spec, store):
    assert len(simulate.list_shards(simulate.plan_simulation(store, build_spec(rows=10**11)))) == 1024


def test_context_rows_keep_their_order_across_shards(build_spec, store, tmp_path):
    (tmp_path / "context.csv").write_text("sex\n" + "Female\n" * 1500 + "Male\n" * 1000)
    run = simulate.run_simulation(build_spec(context="context.csv"), store)
    assert list(pd.read_parquet(read_summary(run)["population"])["sex"]) == ["Female"] * 1500 + ["Male"] * 1000


def test_changed_targets_under_the_same_run_id_raise(build_spec, store):
    simulate.plan_simulation(store, build_spec(steer={"uses": {"Yes": 0.9}}), "run")
    with pytest.raises(bayesmill.InputError, match="different spec"):
        simulate.plan_simulation(store, build_spec(steer={"uses": {"Yes": 0.8}}), "run")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steer": {"use": {"Yes": 0.5}}}, "Did you mean 'uses'"),
        ({"steer": {"uses": 0.5}}, "a share for each state"),
        ({"steer": {"uses": {"Yes": 0.5}}, "hold": ["agee"]}, "Did you mean 'age'"),
        ({"hold": ["age"]}, "applies to steering"),
        ({"given": {"sex": "male"}}, "Did you mean 'Male'"),
        ({"given": {"uses": "No", "helpful": "Very"}}, "impossible"),
        ({"context": "context.csv", "steer": {"uses": {"Yes": 0.5}}}, "would miss them"),
        ({"name": "../elsewhere"}, "name"),
    ],
)
def test_invalid_spec_raises_before_the_run_is_created(fields, message, build_spec, store):
    with pytest.raises(bayesmill.Error, match=message):
        simulate.plan_simulation(store, build_spec(**fields))
    assert store.list_keys() == []


@pytest.mark.parametrize("fields", [{"network": "../net.json"}, {"steer": "../t.yaml"}, {"context": "../context.csv"}])
def test_form_cannot_reference_files_outside_its_allowed_roots(fields, tmp_path):
    origin = SpecOrigin("the form", tmp_path / "include", allowed_roots=(str(tmp_path / "include"),))
    with pytest.raises(bayesmill.InputError, match="only files in include/"):
        validate_spec({"network": "study"} | fields, SimulationSpec, origin)


@pytest.mark.outside
def test_run_on_s3_writes_the_same_files_as_one_on_disk(build_spec, store, s3_location):
    bucket = open_store(s3_location)
    bucket.write_object("targets.yaml", b"regulate: {More: 70%}")
    simulate.run_simulation(build_spec(steer=f"{s3_location}/targets.yaml"), bucket, "run")
    simulate.run_simulation(build_spec(steer={"regulate": {"More": "70%"}}), store, "run")
    keys = store.list_keys("populations/")
    assert bucket.list_keys("populations/") == keys
    assert [bucket.read_object(key) for key in keys] == [store.read_object(key) for key in keys]
    assert not bucket.list_keys("work/run/population/")
