"""Writes the store in `tests/compatibility/format_1`, and holds the scripted models that its runs call.

The store stands for what users have on disk, so it is never written again with later code. For a new format version,
run this module with the release that introduces it: `python -m support.release_store DIRECTORY`, where DIRECTORY holds
a copy of `project`. It uses documented names only.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

import bayesmill
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.simulate import run_simulation
from benchmarks.endpoint import ScriptedEndpoint

SIMULATION = {"network": "census", "rows": 600, "shard_rows": 400, "seed": 7, "calibrate": {"rules": {"More": 0.5}}}
_KILL_AFTER_CALLS = 25
# The budget's accounts record the host name of a killed worker.
_DISTILL_PANEL = """
import socket
socket.gethostname = lambda: "worker"
import bayesmill
bayesmill.distill("panel.yaml", "store", "study-interrupted")
"""


def build_reply(body):
    """A deterministic reply to a request from the solver, the judge or the teacher."""
    prompt = body["messages"][0]["content"]
    if body["model"] == "teacher":
        return _build_teacher_reply(body["messages"][-1]["content"])
    if body["model"] == "judge":
        flags = {"verification_loop": False, "verification_quote": None, "solved_by_hand": False, "by_hand_quote": None}
        return json.dumps({"strategy": "enumeration", "strategy_quote": "I will enumerate.", **flags})
    if "tools" in body and len(body["messages"]) == 1:
        calls = [("calculator", {"expression": "0.79 * 1"}), ("python", {"code": "print(0.79)"})]
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        tool_calls = [{"id": function["name"], "type": "function", "function": function} for function in functions]
        return {"content": None, "tool_calls": tool_calls}
    is_code_mode = "tools" not in body and "Python script" in prompt
    text = "```python\nprint(0.79)\n```" if is_code_mode else "Final Answer: 0.79"
    return {"content": text, "reasoning": f"I will enumerate. {hash_request(body)}"}


def _build_teacher_reply(prompt):
    options = re.findall(r"^- (.*)$", prompt.partition("\n\nAnswers:\n")[2], re.MULTILINE)
    lines = prompt.partition("\n\nAnswers:\n")[0].splitlines()
    weights = [2 ** sum(random.Random(f"{line}{option}").uniform(-0.6, 0.6) for line in lines) for option in options]
    return json.dumps(
        {option: round(weight / sum(weights), 3) for option, weight in zip(options, weights, strict=True)}
    )


def hash_request(body):
    return sha256(json.dumps([body["model"], body["messages"], body.get("tools")]).encode()).hexdigest()[:12]


def count_requests(bodies):
    return Counter(map(hash_request, bodies))


def hash_rows(table):
    return sha256(json.dumps(table.to_pydict()).encode()).hexdigest()[:16]


def compute_seeded_outputs():
    """Simulated rows and exact answers for a published, a distilled and a steered network. Run in the project."""
    networks = {name: bayesmill.load(name, "store") for name in ("asia", "census", "steered.json")}
    evidence = {"asia": {"xray": "yes"}, "census": {"rules": "More"}, "steered.json": {"rules": "More"}}
    return {
        name: {
            "rows": hash_rows(bayesmill.simulate(network, 2000, seed=1)),
            "rows_given": hash_rows(bayesmill.simulate(network, 2000, seed=2, given=evidence[name])),
            "posterior": bayesmill.query(network, network.names[0], given=evidence[name])["probability"].tolist(),
        }
        for name, network in networks.items()
    }


def _write_runs(server):
    """Writes every run, and returns the requests that the two unfinished ones have paid for."""
    suite = yaml.safe_load(Path("suite.yaml").read_text())
    bayesmill.evaluate("suite.yaml", "store", "evaluation-complete")
    bayesmill.evaluate("generated.yaml", "store", "evaluation-generated")
    server.served.clear()
    bayesmill.evaluate(suite | {"budget": {"calls": 13}}, "store", "evaluation-incomplete")
    paid = {"evaluation-incomplete": count_requests(server.served)}

    network = bayesmill.distill("census.yaml", "store", "study-complete").network
    bayesmill.distill("function.yaml", "store", "study-function")
    bayesmill.save(bayesmill.steer(network, {"rules": {"Fewer": 0.45}}, hold=["sex"]), "steered.json")
    run_simulation(SimulationSpec(**SIMULATION), "store", "simulation")

    def reply_until_killed(body):
        if len(server.served) == _KILL_AFTER_CALLS:
            time.sleep(1)  # The ledger is flushed four times a second.
            process.kill()
        return build_reply(body)

    server.served.clear()
    server.answer = reply_until_killed
    with subprocess.Popen([sys.executable, "-c", _DISTILL_PANEL]) as process:
        process.wait()
    server.answer = build_reply
    return paid | {"study-interrupted": count_requests(server.served[:_KILL_AFTER_CALLS])}


def _remove_machine_paths():
    """A simulation's summary holds the absolute addresses of its outputs."""
    (path,) = Path("store/tables/runs").glob("*/simulation.parquet")
    table = pq.ParquetFile(path).read()
    summaries = pa.array([table["summary"][0].as_py().replace(f"{Path.cwd()}/", "")])
    index = table.schema.get_field_index("summary")
    pq.write_table(table.set_column(index, table.field(index), summaries), path)
    shutil.rmtree("store/.staging")


def _resume_runs(server):
    """What the release itself pays for, and publishes, when it resumes the unfinished runs."""
    server.served.clear()
    scores = bayesmill.evaluate("suite.yaml", "store", "evaluation-incomplete").table("scores")
    remaining = {"evaluation-incomplete": count_requests(server.served)}
    server.served.clear()
    network = bayesmill.distill("panel.yaml", "store", "study-interrupted").network
    return {
        "remaining_requests": remaining | {"study-interrupted": count_requests(server.served)},
        "resumed_accuracy": {f"{row.model} {row.mode}": row.accuracy for row in scores.itertuples()},
        "resumed_posterior": bayesmill.query(network, "rules")["probability"].tolist(),
    }


def write_release_store(directory):
    with ScriptedEndpoint(build_reply) as server, chdir(directory / "project"), tempfile.TemporaryDirectory() as copy:
        os.environ.update(server.environment("fake"))
        expected = {"paid_requests": _write_runs(server), "seeded_outputs": compute_seeded_outputs()}
        _remove_machine_paths()
        tables = {path.name: pd.read_parquet(path) for path in sorted(Path("store/tables").iterdir())}
        expected["row_counts"] = {name: len(table) for name, table in tables.items()}
        with chdir(shutil.copytree(".", copy, dirs_exist_ok=True)):
            expected |= _resume_runs(server)
    (directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write_release_store(Path(sys.argv[1]).resolve())
