"""Measures an evaluation against a local endpoint: throughput against Inspect AI, concurrency use and peak memory."""

import json
import os
import subprocess
import sys
import time
import venv
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import bayesmill
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.evaluation.planning import load_suite
from bayesmill.store.open import open_store
from benchmarks.endpoint import PRICE
from benchmarks.measure import Measurement
from benchmarks.release import PROJECT_DIRECTORY

INSPECT_REQUIREMENTS = ("inspect-ai==0.3.299", "openai", "anthropic", "aioboto3")
CHAT_MODEL = "fake/model"
#: By protocol: our model, and the arguments that select the same protocol in Inspect AI.
MODELS = {
    "Chat Completions": (CHAT_MODEL, {"model": f"openai-api/{CHAT_MODEL}"}),
    "Responses": ("openai/gpt-4.1", {"model_args": {"responses_api": True}}),
    "Messages": ("anthropic/claude-sonnet-4-5", {}),
    "Converse": ("bedrock/amazon.nova-lite-v1:0", {}),
}
QUESTION_COUNT, CONCURRENCY, QUERIES_PER_NETWORK = 2000, 64, 10
INSPECT_QUESTION_COUNT = 7 * CONCURRENCY
PEAK_MEMORY_SCRIPT = """
import sys, bayesmill
bayesmill.evaluate(sys.argv[1], store=sys.argv[2])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def ensure_inspect_python():
    """Inspect AI pins other versions than bayesmill, so it gets an environment of its own."""
    directory = PROJECT_DIRECTORY / ".services/inspect"
    if not any(directory.glob(f"lib/*/site-packages/{INSPECT_REQUIREMENTS[-1]}")):
        venv.create(directory, with_pip=True)
        command = [directory / "bin/pip", "install", "--quiet", *INSPECT_REQUIREMENTS]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return directory / "bin/python"


@contextmanager
def start_endpoint(delay):
    """Set the environment for `MODELS`. Yield the server's URL, and a function that reads its statistics."""

    def read_statistics():
        print(file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    command = [sys.executable, "-m", "benchmarks.fixed_endpoint", str(delay)]
    with subprocess.Popen(
        command, cwd=PROJECT_DIRECTORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        url = server.stdout.readline().strip()
        keys = ["FAKE_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
        environment = dict.fromkeys(keys, "none") | {
            "FAKE_BASE_URL": url,
            "OPENAI_BASE_URL": f"{url}/responses",
            "ANTHROPIC_BASE_URL": f"{url}/messages",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "BEDROCK_BASE_URL": "",
            "BEDROCK_API_KEY": "",
        }
        with patch.dict(os.environ, environment):
            yield url, read_statistics


def write_suite(directory, question_count, model=CHAT_MODEL):
    network_count = question_count // QUERIES_PER_NETWORK
    recipe = {"nodes": [8], "treewidth": [2], "count": network_count, "queries": QUERIES_PER_NETWORK}
    suite = {
        "name": "calls",
        "seed": 1,
        "models": [{"name": model, "concurrency": CONCURRENCY, "price": PRICE}],
        "modes": ["raw"],
        "budget": {"usd": 100},
        "networks": [{"generate": recipe}],
    }
    (path := directory / f"{question_count}.yaml").write_text(json.dumps(suite))
    return path


def measure_phase_seconds(suite, store):
    """Return the run, the seconds to generate and solve its queries, and the seconds to ask, grade and publish."""
    start = time.perf_counter()
    run = pipeline.plan_run(open_store(store), load_suite(suite))
    pipeline.generate_networks(run)
    pipeline.write_exact_answers(run)
    prepared = time.perf_counter()
    assert pipeline.evaluate(suite, store, run.run_id).finished
    return run, prepared - start, time.perf_counter() - prepared


def measure_inspect_rate(directory, run, options):
    """Return Inspect AI's samples per second on the first prompts of `run`."""
    rows = run.table("results").merge(run.table("transcripts")[["result_id", "prompt"]], on="result_id")
    questions_path = directory / "questions.json"
    questions_path.write_text(json.dumps(rows[["prompt", "truth"]][:INSPECT_QUESTION_COUNT].to_numpy().tolist()))
    script_path = PROJECT_DIRECTORY / "benchmarks/inspect_peer.py"
    command = [ensure_inspect_python(), script_path, questions_path, directory / "logs", str(CONCURRENCY)]
    output = subprocess.run([*command, json.dumps(options)], cwd=directory, check=True, stdout=subprocess.PIPE).stdout
    return 1 / float(output.split()[-1])


def measure_throughput(directory, url, protocol):
    model, options = MODELS[protocol]
    measure_phase_seconds(write_suite(directory, 60, model), directory / "warm")
    suite_path = write_suite(directory, QUESTION_COUNT, model)
    run, preparation_seconds, seconds = measure_phase_seconds(suite_path, directory / protocol)
    question_count = len(run.table("results"))
    rate = question_count / seconds
    inspect_rate = measure_inspect_rate(directory, run, {"model": model, "model_base_url": url} | options)
    workload = f"{question_count:,} questions to a 50 ms endpoint through {protocol}, with ledger, grading and Parquet"
    detail = f"{rate:.0f} against {inspect_rate:.0f} samples/s"
    yield Measurement(workload, "Inspect AI", rate / inspect_rate, 10, detail=detail)
    if model == CHAT_MODEL:
        ratio = question_count / (seconds + preparation_seconds) / inspect_rate
        detail = f"{preparation_seconds:.1f} s more; Inspect AI is handed them"
        yield Measurement(
            "The same, also making the networks and exact answers", "Inspect AI", ratio, None, detail=detail
        )


def measure_memory(directory):
    def measure_peak_megabytes(question_count):
        suite_path = write_suite(directory, question_count)
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, suite_path, directory / "store"]
        return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) / 1024

    small, large = measure_peak_megabytes(QUESTION_COUNT), measure_peak_megabytes(10 * QUESTION_COUNT)
    workload, detail = f"Peak memory at {10 * QUESTION_COUNT:,} questions", f"{large:.0f} against {small:.0f} MB"
    return Measurement(
        workload, f"{QUESTION_COUNT:,} questions", large / small, 1.25, higher_is_better=False, detail=detail
    )


def measure_occupancy(directory):
    with start_endpoint(delay=2) as (_, read_statistics):
        bayesmill.evaluate(write_suite(directory, 10 * CONCURRENCY), store=directory / "store")
        statistics = read_statistics()
    occupancy = statistics["busy"] / ((statistics["span"] + 2) * CONCURRENCY)
    detail = f"{statistics['requests']} calls, timed at the server"
    return Measurement(
        "Concurrency kept busy with 2 s replies", f"{CONCURRENCY} allowed", 100 * occupancy, 95, "%", detail=detail
    )


def run_benchmark():
    with TemporaryDirectory() as directory:
        with start_endpoint(delay=0.05) as (url, _):
            for protocol in MODELS:
                yield from measure_throughput(Path(directory), url, protocol)
        with start_endpoint(delay=0):
            yield measure_memory(Path(directory))
        yield measure_occupancy(Path(directory))
