"""Simulated models that answer the questions of a running adaptive evaluation."""

import json
import random
import re
from collections import defaultdict
from pathlib import Path

from bayesmill.evaluation.presentation import render_network
from bayesmill.evaluation.tasks.network_task import parse_network_json


class SimulatedSolver:
    """An endpoint's `answer` function, which finds each exact answer in the work files under `directory`.

    `capacities` maps a model to the multiplications at which its accuracy is one half.
    """

    def __init__(self, directory, capacities):
        self._directory, self._capacities = Path(directory), capacities
        self._read_paths, self._cases_by_question = set(), defaultdict(list)

    def __call__(self, body):
        prompt = body["messages"][0]["content"]
        row = self._find_row(prompt) or self._read_new_questions() or self._find_row(prompt)
        odds = (self._capacities[body["model"]] / row["multiplications"]) ** 2
        is_correct = random.Random(body["model"] + prompt).random() < odds / (1 + odds)
        return f"Final Answer: {row['truth'] if is_correct else (row['truth'] + 0.5) % 1}"

    def _find_row(self, prompt):
        cases = self._cases_by_question[re.search(r"Compute (P\(.*?\))", prompt)[1]]
        return next((row for network_text, row in cases if network_text in prompt), None)

    def _read_new_questions(self):
        for path in set(self._directory.glob("**/questions/*.json")) - self._read_paths:
            self._read_paths.add(path)
            case = json.loads(path.read_text())
            network_text = render_network(parse_network_json(case["network"]["network_json"]), "tables")
            (row,) = case["queries"]
            self._cases_by_question[row["question"]].append((network_text, row))
