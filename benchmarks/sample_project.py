"""A project with a suite, study or diagram of each kind, in a usual size and in ten times that size."""

import json
from pathlib import Path

import bayesmill
from benchmarks.bench_decisions import build_decision_process
from benchmarks.large_studies import build_study
from benchmarks.release import run_python
from benchmarks.trait_teacher import list_options

#: The label of each size, and its scale.
SIZES = {"usual": 1, "large": 10}
_PILOT_ROWS, _SURVEY_ROWS = 200, 2000


def build_suites(scale: int) -> dict[str, dict]:
    def build_suite(count: int, **recipe: object) -> dict:
        return {"models": ["baseline/prior"], "networks": [{"generate": {"count": count * scale, **recipe}}]}

    return {
        "probability": build_suite(26, nodes=12, treewidth=3, queries=6),
        "intervention": build_suite(26, task="intervention", nodes=12, treewidth=3, queries=6),
        "map": build_suite(26, task="map", nodes=12, treewidth=3, queries=6),
        "decision": build_suite(26, task="decision", nodes=8),
        "adaptive": {
            "models": ["baseline/prior", "baseline/exact"],
            "adaptive": {"max_questions": 156 * scale},
            "networks": [{"generate": {"nodes": 8}}],
        },
    }


def build_questionnaire(variable_count: int) -> dict:
    """A select-all question, a grid, skip logic and an experiment. `variable_count` is a multiple of 4."""
    labels = [f"item {index}" for index in range(variable_count // 2 - 1)]
    questions = [
        {"name": "q1", "type": "multi_select", "text": "Which?", "options": [*labels, "none"], "exclusive": ["none"]},
        {"name": "q2", "type": "grid", "text": "How much?", "rows": labels, "options": list_options("q2")},
        {"name": "q3", "text": "Why?", "options": list_options("q3"), "ask_if": {"q1": labels[:2]}},
    ]
    experiment = {"name": "arm", "arms": {"control": None, "offer": "Save $5."}, "before": "q3"}
    return build_study(0) | {"questions": questions, "experiment": experiment}


def write_project(project: Path) -> None:
    """Studies have 5 and 16 questions, since their weights grow with the square of that."""
    run_python(["-m", "bayesmill", "init", project], is_release=False)
    for (size, scale), question_count in zip(SIZES.items(), (5, 16), strict=True):
        study = build_study(question_count)
        studies = {
            "plain": study,
            "fitted": study | {"respondents": {"file": str(project / f"pilot-{size}.csv")}},
            "questionnaire": build_questionnaire(-(-question_count // 4) * 4),
        }
        for directory, specs in (("suites", build_suites(scale)), ("studies", studies)):
            for kind, spec in specs.items():
                name = f"{kind}-{size}"
                (project / f"include/{directory}/{name}.yaml").write_text(json.dumps(spec | {"name": name}))
        targets = {question["name"]: {"option 0": 0.35} for question in study["questions"]}
        (project / f"targets-{size}.json").write_text(json.dumps(targets))
        bayesmill.save(build_decision_process(6 * scale, 4, False), project / f"diagram-{size}.json")
        network = bayesmill.distill(study, store=project / "setup").network
        for name, row_count in (("pilot", _PILOT_ROWS), ("survey", _SURVEY_ROWS)):
            rows = bayesmill.simulate(network, row_count * scale, seed=1).to_pandas()
            rows.to_csv(project / f"{name}-{size}.csv", index=False)
