"""A `python/` teacher returns the probabilities of its current source and data files."""

import importlib
import sys

import pytest

import bayesmill
from support.studies import QUESTIONS, write_study

FILES = {
    "edited_teacher.py": """
from pathlib import Path
import edited_helper
STORED = float(Path(__file__).with_name("share.txt").read_text())
def teach(question, profiles):
    import edited_lazy_helper
    share = 0.1 + edited_helper.SHARE + edited_lazy_helper.SHARE + STORED
    return [[share, 1 - share]] * len(profiles)
""",
    "edited_helper.py": "SHARE = 0.1",
    "edited_lazy_helper.py": "SHARE = 0.1",
    "share.txt": "0.1",
}


@pytest.fixture(autouse=True)
def write_teacher(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    yield
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def distill_share(directory, run_id, budget=None, **options):
    training = {"holdout": 4, "reverse_holdout": 0}
    teacher = "python/edited_teacher:teach"
    study = write_study(directory, teacher=teacher, questions=QUESTIONS[:1], training=training, budget=budget)
    network = bayesmill.distill(study, directory / "store", run_id, **options).network
    return pytest.approx(bayesmill.query(network, "uses_ai")["probability"].iloc[0], abs=0.01)


def edit_file(directory, name):
    (directory / name).write_text(FILES[name].replace("0.1", "0.4"))


@pytest.mark.parametrize("name", FILES)
def test_an_edit_reaches_a_fresh_run_and_one_that_reuses(tmp_path, name):
    assert distill_share(tmp_path, "first") == 0.4
    edit_file(tmp_path, name)
    assert distill_share(tmp_path, "fresh") == 0.7
    assert distill_share(tmp_path, "reusing", reuse="first") == 0.7


def test_an_edit_reaches_a_resumed_run(tmp_path):
    with pytest.raises(bayesmill.Error, match="budget"):
        distill_share(tmp_path, "run", budget={"calls": 5})
    edit_file(tmp_path, "share.txt")
    assert distill_share(tmp_path, "run") == 0.7


def test_an_edit_reaches_a_teacher_that_the_program_imported_itself(tmp_path):
    importlib.import_module("edited_teacher")
    edit_file(tmp_path, "edited_helper.py")
    assert distill_share(tmp_path, "run") == 0.7
