"""Studies of any length with an instant teacher, and their distilled networks."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import bayesmill
from benchmarks.release import PROJECT_DIRECTORY
from benchmarks.teachers import CENSUS_CONTEXT
from benchmarks.trait_teacher import list_options

QUESTION_COUNTS = (16, 60)
NETWORK_DIRECTORY = PROJECT_DIRECTORY / ".services/networks"


def build_study(question_count: int, prefix: str = "q") -> dict:
    """Return a study with default settings. Each one-letter `prefix` of the question names gives another teacher."""
    names = [f"{prefix}{index}" for index in range(question_count)]
    return {
        "name": f"{prefix}{question_count}",
        "population": "adults",
        "teacher": "python/benchmarks.trait_teacher:predict_answers",
        "context": CENSUS_CONTEXT,
        "questions": [{"name": name, "text": f"Is {name} so?", "options": list_options(name)} for name in names],
    }


def get_network_path(question_count: int, prefix: str = "q") -> Path:
    """Distill the study on first use, and return its network file."""
    path = NETWORK_DIRECTORY / f"{prefix}{question_count}.json"
    if not path.exists():
        NETWORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as store:
            bayesmill.distill(build_study(question_count, prefix), store=store)
            shutil.copy(next(Path(store).glob("networks/*/*.json")), path)
    return path
