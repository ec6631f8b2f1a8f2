import json
import shutil

import pytest

import bayesmill
from bayesmill.steps.evaluation.pipeline import estimate_suite, generate_questions
from bayesmill.steps.report import render_report
from support.suites import DIAMOND_TRUTH, SUITES_DIRECTORY, build_suite, fake_endpoint  # noqa: F401

DIAMOND = {"network": "diamond.bif", "query": {"target": {"V3": "s1"}, "given": {"V1": "s0"}}}
IMPOSSIBLE = {"network": "asia", "query": {"target": {"xray": "yes"}, "given": {"lung": "yes", "either": "no"}}}


def write_questions(directory, records, name="set"):
    directory.mkdir(exist_ok=True)
    shutil.copy(SUITES_DIRECTORY / "diamond.bif", directory)
    lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
    (path := directory / f"{name}.jsonl").write_text("\n".join(lines))
    return {"questions": str(path)}


def test_a_file_is_asked_as_written_with_wrong_answers_flagged_and_duplicates_counted(endpoint, tmp_path, caplog):
    records = [
        {"id": "rounded", "text": "First?", "answer": 0.79, **DIAMOND},
        {"id": "wrong", "text": "Second?", "answer": 0.7, **DIAMOND},
        {"id": 3, "text": "Third {{ mode }}?", "answer": "79%", "rung": 2},
        {"id": "copy", "text": "Third  {{ mode }}? ", "answer": 0.79},
        {"id": "verdict", "text": "Fourth?", "answer": True},
        {"id": "undefined", "text": "Fifth?", "answer": -1, **IMPOSSIBLE},
    ]
    entry = write_questions(tmp_path, records) | {"system_prompt": "Be exact."}
    suite = build_suite(["fake/model", "baseline/exact"], tolerance={"relative": 1e-4}, networks=[entry])
    assert "Duplicate questions dropped: 1 in questions:set." in str(estimate_suite(suite, tmp_path))
    run = bayesmill.evaluate(suite, tmp_path, "run")
    queries = run.table("queries").set_index("source_id")
    assert queries.truth.dropna().tolist() == pytest.approx([DIAMOND_TRUTH, DIAMOND_TRUTH, 0.79, -1])
    assert queries.published_answer_disagrees.dropna().to_dict() == {
        "rounded": False,
        "wrong": True,
        "undefined": False,
    }
    assert run.table("scores").accuracy.tolist() == [0.6, 1]
    assert {body["messages"][0]["content"] for body in endpoint.requests} == {"Be exact."}
    assert run.table("transcripts").prompt.str.startswith("Third {{ mode }}?\n").sum() == 2
    for text in (caplog.text, render_report(run)):
        assert "dropped: 1 in" in text
        assert "disagree with their network: 1 (wrong)" in text
    moved_entry = entry | write_questions(tmp_path / "moved", records)
    bayesmill.evaluate(suite | {"networks": [moved_entry]}, tmp_path, regrade="run")
    assert len(endpoint.requests) == 5


def test_two_files_are_scored_separately_in_every_mode(tmp_path):
    other = write_questions(tmp_path, [{"text": "Difference?", "answer": -2.5e-7}])
    networks = [{"questions": str(SUITES_DIRECTORY / "puzzles.jsonl")}, other]
    suite = build_suite(["baseline/prior", "baseline/exact"], modes=["raw", "code", "tools"], networks=networks)
    scores = bayesmill.evaluate(suite | {"tolerance": {"relative": 1e-4}}, tmp_path).table("scores")
    assert set(zip(scores.model, scores.task, scores.accuracy, strict=True)) == {
        ("baseline/exact", "questions:puzzles", 1),
        ("baseline/exact", "questions:set", 1),
        # The floor is right on one "yes", and on an intervention that is not confounded.
        ("baseline/prior", "questions:puzzles", 0.4),
        ("baseline/prior", "questions:set", 0),
    }


def test_two_files_with_one_name_are_refused_instead_of_pooled(tmp_path):
    networks = [write_questions(tmp_path / name, [{"text": name, "answer": 1}], "test") for name in ("blind", "quite")]
    with pytest.raises(bayesmill.InputError, match=r"2 entries have a file named test\.jsonl"):
        generate_questions(build_suite(networks=networks), tmp_path)


@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        ("[1]", "line 2 is not a JSON object"),
        ({"text": "?"}, "line 2.*Give `answer`"),
        ({"text": "?", "answer": "maybe"}, "line 2.*must be a number, yes or no"),
        ({"text": "?", "answer": "nan"}, "must be a number"),
        ({"text": "?", "network": "asia"}, "both `network` and `query`"),
        ({"text": "?", **DIAMOND, "network": "asia"}, "line 2.*V3"),
        ({"text": "?", **DIAMOND, "network": "../diamond.bif"}, "outside the directory"),
        ({"text": "?", **IMPOSSIBLE}, "The question 2 has no answer"),
    ],
)
def test_an_invalid_line_is_named(record, expected_message, tmp_path):
    entry = write_questions(tmp_path, [{"text": "Valid?", "answer": 1}, record])
    with pytest.raises(bayesmill.Error, match=f"(?s){expected_message}"):
        generate_questions(build_suite(networks=[entry]), tmp_path)
