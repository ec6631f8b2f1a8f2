"""Inspect AI on the same prompts, in an environment of its own: `python inspect_peer.py QUESTIONS LOGS N OPTIONS`.

`OPTIONS` is a JSON object with the arguments of `inspect_ai.eval` that select the model. The output is the seconds
for each question. It excludes an evaluation's fixed cost, so that a short one does not understate the rate.
"""

import json
import re
import sys
import time
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate


@scorer(metrics=[accuracy()])
def build_tolerance_scorer():
    async def score_sample(state, target):
        numbers = re.findall(r"\d*\.\d+", state.output.completion)
        return Score(value=float(bool(numbers) and abs(float(numbers[-1]) - float(target.text)) <= 0.01))

    return score_sample


def evaluate(questions, log_directory, concurrency, options):
    samples = [Sample(input=prompt, target=str(truth)) for prompt, truth in questions]
    task = inspect_ai.Task(dataset=samples, solver=generate(), scorer=build_tolerance_scorer())
    (log,) = inspect_ai.eval(task, max_connections=concurrency, log_dir=log_directory, display="none", **options)
    assert log.status == "success" and log.results.completed_samples == len(samples), log.error


if __name__ == "__main__":
    questions, log_directory, concurrency = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], int(sys.argv[3])
    options = json.loads(sys.argv[4])
    durations = []
    # The first evaluation imports the provider.
    for question_count in (1, concurrency, len(questions)):
        start = time.perf_counter()
        evaluate(questions[:question_count], log_directory, concurrency, options)
        durations.append(time.perf_counter() - start)
    print((durations[2] - durations[1]) / (len(questions) - concurrency))
