import sys

import pytest

from bayesmill import InputError
from bayesmill.inputs.specs import read_spec
from bayesmill.llm.spec import ModelSpec
from bayesmill.steps.runs.model_calls import check_models
from support.calls import ask_all, build_request, start_test_run

TEACHERS = """
batches = []
def by_age(question, profiles):
    batches.append(len(profiles))
    return [[int(age) / 1000, 1 - int(age) / 1000] for age in profiles["age"]]
def one_row(question, profiles): return [0.5, 0.5]
def not_a_number(question, profiles): return [[float("nan"), 1]] * len(profiles)
def labelled(question, profiles): return profiles.assign(No=0.7, Yes=0.3)[["No", "Yes"]]
def broken(question, profiles): return profiles["height"]
"""
PROFILES = [
    build_request("", choices=["Yes", "No"], data={"question": "q", "profile": {"age": str(age)}}) for age in range(300)
]


@pytest.fixture
def ask_teacher(tmp_path, monkeypatch):
    """Call a teacher in the directory of its spec, which is not the current directory."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "teacher_module.py").write_text(TEACHERS)

    def ask_teacher(function):
        (tmp_path / "teacher.yaml").write_text(f"python/teacher_module:{function}")
        model = read_spec(tmp_path / "teacher.yaml", ModelSpec)
        assert str(tmp_path) not in model.model_dump_json()
        return ask_all(start_test_run(tmp_path / "store", models=[model]), PROFILES, name=model.name)

    yield ask_teacher
    sys.modules.pop("teacher_module", None)


def test_concurrent_requests_reach_the_teacher_in_batches_and_cost_nothing(ask_teacher):
    replies = ask_teacher("by_age")
    assert [reply.probabilities[0] for reply in replies] == [age / 1000 for age in range(300)]
    assert {reply.cost_usd for reply in replies} == {0}
    assert ask_teacher("by_age") == replies
    batches = sys.modules["teacher_module"].batches
    assert sum(batches) == 300
    assert len(batches) < 30


def test_columns_named_after_the_options_are_read_by_name(ask_teacher):
    assert ask_teacher("labelled")[0].probabilities == (0.3, 0.7)


@pytest.mark.parametrize(
    ("function", "advice"),
    [("one_row", "one row of probabilities for each"), ("not_a_number", "not probabilities"), ("broken", "KeyError")],
)
def test_a_faulty_teacher_is_named(ask_teacher, function, advice):
    with pytest.raises(InputError, match=f"teacher_module:{function}.*{advice}"):
        ask_teacher(function)


def test_a_missing_module_is_refused_when_the_run_is_planned(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(InputError, match="No module named 'absent_teacher'"):
        check_models([ModelSpec(name="python/absent_teacher:f")], None)


def test_two_studies_may_each_have_their_own_module_of_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for probability in (0.25, 0.75):
        (directory := tmp_path / str(probability)).mkdir()
        (directory / "same_name.py").write_text(
            f"def teach(question, profiles): return [[{probability}, 1 - {probability}]]"
        )
        (directory / "teacher.yaml").write_text("python/same_name:teach")
        model = read_spec(directory / "teacher.yaml", ModelSpec)
        assert (
            ask_all(start_test_run(directory, models=[model]), PROFILES[:1], name=model.name)[0].probabilities[0]
            == probability
        )
