"""The modes that run model-written code, in the real sandbox."""

import json

import pytest

import bayesmill
from support.suites import DIAMOND_TRUTH, FAKE_MODEL, build_suite, build_tool_call, fake_endpoint  # noqa: F401

SCRIPTS = {
    "fractions": "from fractions import Fraction\nprint(Fraction(79, 100))",
    "broken": "import pyagrum\nprint(0.79)\n1 / 0",
    "slow": "while True: pass",
    "silent": "answer = 0.79",
}


def test_code_mode_grades_what_each_script_prints(tmp_path, endpoint):
    endpoint.answer = lambda body: f"```python\n{SCRIPTS[body['model']]}\n```\nFinal Answer: 0.79"
    models = [*(f"fake/{name}" for name in SCRIPTS), "baseline/exact", "baseline/prior"]
    run = bayesmill.evaluate(build_suite(models, modes=["code"], sandbox={"seconds": 1}), tmp_path)
    results = run.table("results")
    assert results.status.tolist() == ["answered", "code_error", "code_timeout", "no_answer", "answered", "answered"]
    assert results.correct.tolist() == [True, False, False, False, True, False]
    assert results.library.tolist() == ["none", "pyagrum", "none", "none", "pgmpy", "pgmpy"]
    assert results.answer[4] == pytest.approx(DIAMOND_TRUTH, abs=1e-12)
    assert "ZeroDivisionError" in results.error[1]
    assert run.table("transcripts").stdout[0] == "79/100\n"


def test_a_resumed_tool_loop_sends_the_same_output_and_pays_no_turn_twice(tmp_path, endpoint):
    def respond_with_tools(body):
        outputs = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        if len(outputs) == 2:
            return f"Final Answer: {outputs[0]}"
        return build_tool_call("python", json.dumps({"code": "import random; print(random.SystemRandom().random())"}))

    endpoint.answer = respond_with_tools
    incomplete = bayesmill.evaluate(build_suite([FAKE_MODEL], modes=["tools"], budget={"calls": 2}), tmp_path, "r")
    assert incomplete.table("results").status[0] == "over_budget"
    (result,) = (
        bayesmill.evaluate(build_suite([FAKE_MODEL], modes=["tools"]), tmp_path, "r").table("results").itertuples()
    )
    assert (len(endpoint.requests), result.turns, result.tool_calls) == (3, 3, 2)
    assert result.answer == float(endpoint.requests[1]["messages"][-1]["content"])


@pytest.mark.parametrize("tool", ["calculator", "inference"])
def test_the_baselines_use_whichever_tool_is_offered(tmp_path, tool):
    spec = build_suite(["baseline/exact", "baseline/prior"], modes=["tools"], tools=[tool])
    results = bayesmill.evaluate(spec, tmp_path).table("results")
    assert results[["correct_strict", "tool_calls"]].to_numpy().tolist() == [[True, 1], [False, 1]]
