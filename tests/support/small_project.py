"""A project with small specs, and the model on loopback that they name."""

import json
import random

from support.airflow_server import make_project

FREE_SUITE = """
name: free
models: [baseline/prior, baseline/exact]
backend: elimination
networks: [{generate: {nodes: 5, treewidth: 2, count: 2, queries: 3}}]
"""
#: Twelve calls, in two shards.
PAID_SUITE = """
name: paid
models: [{name: fake/model, concurrency: 2}]
backend: elimination
budget: {calls: 100}
shard_size: 6
networks: [{generate: {nodes: 5, treewidth: 2, count: 4, queries: 3}}]
"""
STUDY = """
name: small
population: adults
teacher: python/teacher:forecast
context: {file: cells.csv, attributes: [sex, age], weight: people}
training: {holdout: 2, reverse_holdout: 4}
questions:
  - {name: uses_ai, text: "Have you used a chatbot?", options: [Yes, No]}
  - {name: "{{ rules }}", text: "More rules?", options: [Yes, No]}
"""
PAID_STUDY = STUDY.replace("python/teacher:forecast", "fake/teacher\nbudget: {calls: 500}")
_CELLS = "sex,age,people\nF,young,20\nF,middle,10\nF,old,30\nM,young,25\nM,middle,10\nM,old,5\n"
_TEACHER = """
def forecast(question, profiles):
    return [[0.7, 0.3] if sex == "F" else [0.2, 0.8] for sex in profiles["sex"]]
"""
#: What that teacher says of the people in those cells.
SHARE_USING_AI = 0.6 * 0.7 + 0.4 * 0.2


def make_small_project(directory):
    suites = {"free.yaml": FREE_SUITE, "paid.yaml": PAID_SUITE}
    return make_project(directory, suites, {"small.yaml": STUDY, "cells.csv": _CELLS, "teacher.py": _TEACHER})


def build_reply(body):
    """Depends on the prompt alone, so that two runs can be compared."""
    share = round(random.Random(json.dumps(body["messages"])).uniform(0.2, 0.8), 2)
    return (
        json.dumps({"Yes": share, "No": round(1 - share, 2)})
        if body["model"] == "teacher"
        else f"Final Answer: {share}"
    )
