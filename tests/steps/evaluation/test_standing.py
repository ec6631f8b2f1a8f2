import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli import app
from bayesmill.steps.evaluation.drift import describe_drift
from bayesmill.steps.evaluation.standing import merge_runs
from bayesmill.steps.runs.run import open_run
from bayesmill.store.open import open_store
from support.nightly_runs import serve_nightly_models
from support.suites import DIAMOND_ENTRY


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = open_store(tmp_path_factory.mktemp("store"))
    with serve_nightly_models(store) as run_nightly_suite:
        run_nightly_suite(
            "other-file", seed=9, models=["baseline/prior"], networks=[{"published": "asia", "queries": 1}]
        )
        run_nightly_suite("first")
        run_nightly_suite("second")
        run_nightly_suite("added", reuse="second", models=["fake/a", "fake/b", "fake/c"])
        run_nightly_suite("dropped", "ab", "Beta", models=["fake/a", {"name": "fake/b", "temperature": 0.5}, "fake/c"])
        run_nightly_suite("still-dropped", "ab", "Beta", models=["fake/a"])
        run_nightly_suite("accepted", "ab", "Beta", models=["fake/a"], accept_drift={"fake/a": "dropped"})
    return store


def get_pools(table):
    rows = table.fillna({"restarted_by": ""}).itertuples()
    return {row.model: (row.runs, row.graded, row.first_run, row.restarted_by) for row in rows}


def test_reused_results_count_once_and_the_new_model_is_compared_with_the_rest(store):
    run = open_run(store, "added")
    standings = run.table("leaderboard").set_index("model")
    assert standings.graded.to_dict() == {"fake/a": 32, "fake/b": 32, "fake/c": 16}
    assert standings[["rank", "rank_low", "rank_high"]].to_numpy().tolist() == [[1, 1, 2], [1, 1, 2], [3, 3, 3]]
    assert run.table("leaderboard_comparisons").difference.tolist() == [0, 1, 1]


def test_pooling_restarts_at_drift_and_changed_settings_and_omits_another_suite_file(store):
    leaderboard = bayesmill.build_leaderboard("nightly", store)
    assert get_pools(leaderboard.standings) == {
        "fake/a": (3, 48, "dropped", "drift"),
        "fake/b": (1, 16, "dropped", "settings"),
        "fake/c": (2, 32, "added", ""),
    }
    assert "1 (other-file)" in leaderboard.notice
    published = open_run(store, "accepted").table("leaderboard").drop(columns=["run_id", "run_date"])
    pd.testing.assert_frame_equal(leaderboard.standings, published)


def test_accepting_an_alarm_that_began_before_the_first_pooled_run_restarts_nothing(store):
    leaderboard = merge_runs(store, ["still-dropped", "accepted"], [])
    assert get_pools(leaderboard.standings)["fake/a"] == (2, 32, "still-dropped", "")


def test_a_model_that_is_relabelled_by_reuse_keeps_one_row_with_its_runs(tmp_path):
    suite = {"name": "nightly", "models": ["baseline/exact"], "backend": "elimination", "networks": [DIAMOND_ENTRY]}
    relabelled = suite | {"models": [{"name": "baseline/exact", "label": "ceiling"}]}
    bayesmill.evaluate(suite, tmp_path, "first")
    bayesmill.evaluate(relabelled, tmp_path, "second", reuse="first")
    assert get_pools(bayesmill.evaluate(relabelled, tmp_path).table("leaderboard")) == {"ceiling": (2, 2, "first", "")}


def test_runs_with_one_core_and_other_fresh_networks_are_not_pooled(tmp_path):
    suite = {"name": "nightly", "models": ["baseline/exact"], "backend": "elimination", "fresh": 1}
    for node_count in (4, 8):
        networks = [DIAMOND_ENTRY, {"generate": {"nodes": node_count, "queries": 1}}]
        bayesmill.evaluate(suite | {"networks": networks}, tmp_path, f"nodes-{node_count}")
    assert bayesmill.build_leaderboard("nightly", tmp_path).run_ids == ["nodes-8"]


def test_runs_are_compared_by_question(store):
    comparison = bayesmill.compare_runs(["second", "dropped"], store)
    rows = comparison.differences.fillna({"versus": ""}).set_index(["model", "versus"])
    expected = {("fake/a", ""): -1, ("fake/b", ""): 0, ("fake/c", "fake/a"): 0, ("fake/c", "fake/b"): 1}
    assert rows.difference.to_dict() == expected
    assert rows.note["fake/a", ""] == "The serving provider changed from Alpha (100%) to Beta (100%)."
    assert "settings differ" in rows.note["fake/b", ""]
    changed = comparison.changed_questions.query("change == 'right_to_wrong'")
    queries = open_run(store, "second").table("queries")
    assert set(zip(changed.question_id, changed.question, strict=True)) == set(
        zip(queries.question_id, queries.question, strict=True)
    )
    message = describe_drift(open_run(store, "dropped"))
    assert "to Beta (100%)" in message
    assert "compare-runs second dropped" in message


@pytest.mark.parametrize(
    ("function", "argument", "options", "message"),
    [
        (bayesmill.build_leaderboard, "nightlu", {}, "nightly"),
        (bayesmill.build_leaderboard, "nightly", {"since": "yesterday"}, "not a date"),
        (bayesmill.build_leaderboard, "nightly", {"since": "2999-01-01"}, "the last run"),
        (bayesmill.compare_runs, "first", {}, "at least two"),
        (bayesmill.compare_runs, ["first", "none"], {}, "none is unknown"),
        (bayesmill.compare_runs, ["first", "other-file"], {}, "no common question"),
    ],
)
def test_invalid_arguments_are_refused(store, function, argument, options, message):
    with pytest.raises(bayesmill.InputError, match=message):
        function(argument, store, **options)


def test_the_commands_print_tables_and_json(store):
    def run_command(line):
        return CliRunner().invoke(app, [*line.split(), "--store", store.location], catch_exceptions=False).stdout

    assert "2 (2 to 3)" in run_command("leaderboard nightly --since 2020-01-01")
    assert "+100.0" in run_command("leaderboard nightly --comparisons")
    assert "−100.0" in run_command("compare-runs second dropped")
    assert run_command("compare-runs second dropped --questions").count("right_to_wrong") == 16
    assert len(json.loads(run_command("compare-runs first second dropped --json"))) == 6
