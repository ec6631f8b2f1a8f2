"""Both methods on the real local model: `python -m benchmarks.local_teacher STORE`. It takes about ten CPU minutes.

The runs resume from the store. They share their seed, so they are scored on nearly the same held-out profiles.
"""

import sys

import pandas as pd

from bayesmill.distillation.study import TrainingSpec
from bayesmill.steps.distillation.pipeline import distill, read_study
from benchmarks.teachers import PROJECT_DIRECTORY

QUESTIONS = ("party", "trusts_tech", "uses_ai", "ai_feeling", "ai_jobs", "driverless")
HOLDOUT = 80


def compare_methods(store: str) -> pd.DataFrame:
    study = read_study(PROJECT_DIRECTORY / "include/studies/ai-opinion.yaml")
    study = study.model_copy(update={"name": "methods", "questions": [study.get_question(name) for name in QUESTIONS]})

    def score_method(method: str, multiple: float, reuse: str | None) -> dict:
        training = TrainingSpec(method=method, multiple=multiple, holdout=HOLDOUT, reverse_holdout=0)
        metadata = distill(study.model_copy(update={"training": training}), store, method, reuse=reuse).network.metadata
        scores = {name: metadata["fidelity"]["holdout"][name] for name in ("kl_skill", "tvd", "spearman")}
        return {key: metadata[key] for key in ("method", "parameters", "training_calls")} | scores

    reference = score_method("reference", 4, None)
    half_multiple = reference["training_calls"] / reference["parameters"] / 2
    return pd.DataFrame([reference, score_method("efficient", half_multiple, "reference")])


if __name__ == "__main__":
    print(compare_methods(sys.argv[1]).round(3).to_string(index=False))
