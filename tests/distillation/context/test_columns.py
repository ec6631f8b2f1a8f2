import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.airflow.dags.approval import format_approval_body
from bayesmill.distillation.context.columns import omit_confirmations, read_context_records
from bayesmill.distillation.elicitation.forecast import CallForecast
from bayesmill.distillation.study import ContextSpec
from bayesmill.errors import InputError
from bayesmill.inputs.missing_codes import find_suspected_codes
from bayesmill.inputs.specs import SpecOrigin, parse_spec
from bayesmill.inputs.tables import read_user_table
from bayesmill.llm.budget.cost_estimate import estimate_calls
from bayesmill.llm.spec import ModelSpec
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.simulation.analysis.survey import read_survey
from bayesmill.simulation.population.context import read_context
from bayesmill.steps.predictions import write_predictions

RESPONDENTS = "1,Male,Red\n2,Female,Blue\n3,Female,Red\n4,Male,Blue\n"
QUESTION_TEXTS = "Response ID,What is your sex?,Party\n"
IMPORT_IDS = ",".join(['"{""ImportId"":""QID1""}"'] * 3) + "\n"
EXPORT_HEADERS = [
    "ResponseId,sex,party\n" + QUESTION_TEXTS + IMPORT_IDS,
    "ResponseId,sex,party\n" + QUESTION_TEXTS,
    "V1,sex,party\nResponseID,Your sex,Your party\n",
    "Respondent ID,sex,party\n,Response,Response\n",
    "id,sex,party\n,Response,Response\n",
]
AGES = "age\n22\n45\n70\n999\n-9\n"


def read_records(text, attributes, **options):
    context = ContextSpec(file="unread", attributes=attributes, **options)
    columns = [*attributes, *([context.weight] if context.weight else [])]
    data = text.encode(context.encoding or "utf-8")
    return read_context_records(
        context, read_user_table("table.csv", columns=columns, data=data, encoding=context.encoding)
    )


def compute_shares(text, attributes, **options):
    """The shares of the first attribute."""
    records = read_records(text, attributes, **options)
    shares = np.bincount(records.columns[0], records.weights) / records.weights.sum()
    return pytest.approx(dict(zip(records.variables[0].states, shares, strict=True)))


def build_network(metadata=None, **states):
    nodes = (
        TableNode(Variable(name, labels), (), np.full(len(labels), 1 / len(labels))) for name, labels in states.items()
    )
    return Network(tuple(nodes), metadata=metadata or {})


@pytest.mark.parametrize("header", EXPORT_HEADERS)
def test_export_header_rows_are_skipped_by_every_reader(header, tmp_path):
    (path := tmp_path / "export.csv").write_text(header + RESPONDENTS)
    network = build_network(sex=("Female", "Male"), party=("Blue", "Red"))
    assert compute_shares(header + RESPONDENTS, ["sex"]) == {"Female": 0.5, "Male": 0.5}
    assert len(bayesmill.predict(network, path, "party")) == 4
    for source in (path, pd.read_csv(path)):
        assert read_survey(network, source).columns["sex"].tolist() == [1, 0, 0, 1]
        assert read_context(network, source).columns["sex"].tolist() == [1, 0, 0, 1]
    with pytest.raises(InputError, match="header row"):
        bayesmill.predict(network, pd.read_csv(path), "party")


def test_question_texts_without_export_metadata_are_rejected():
    with pytest.raises(InputError, match=r"row 2, column sex: .* looks like a header"):
        read_records("id,sex,party\n" + QUESTION_TEXTS + RESPONDENTS, ["sex", "party"])


def test_response_can_be_a_level():
    text = "a,b\nResponse,Response\nNo response,No response\n"
    assert compute_shares(text, ["a"]) == {"No response": 0.5, "Response": 0.5}


@pytest.mark.parametrize("attributes", [["region", "sex"], ["region"]])
def test_pivot_table_labels_are_filled_down(attributes):
    text = "region,sex,n\nEast,Male,260\n,Female,240\nWest,Male,220\n,Female,380\n"
    assert compute_shares(text, attributes, weight="n") == {"East": 5 / 11, "West": 6 / 11}


def test_a_backtest_fills_pivot_table_labels_down():
    cells = pd.DataFrame({"region": ["East", None, "West", None], "sex": list("MFMF"), "n": [260, 240, 220, 380]})
    result = bayesmill.backtest(build_network(region=("East", "West"), sex=("F", "M")), cells, "n")
    assert result.shares["survey"][0] == pytest.approx(5 / 11)


def test_nested_pivot_table_labels_are_filled_down():
    index = pd.MultiIndex.from_product([["East", "West"], ["F", "M"], ["old", "young"]], names=["region", "sex", "age"])
    cells = index.to_frame(index=False).assign(n=[11, 29, 37, 53, 71, 83, 97, 119])
    cells.loc[cells.duplicated(["region", "sex"]), "sex"] = None
    cells.loc[cells.duplicated("region"), "region"] = None
    assert compute_shares(cells.to_csv(index=False), ["sex", "age"], weight="n") == {"F": 0.388, "M": 0.612}


def test_cells_for_an_unknown_level_stay_missing():
    text = "region,sex,n\nEast,M,30\nWest,M,25\n,M,4\nEast,F,15\nWest,F,20\n,F,6\n"
    assert compute_shares(text, ["region", "sex"], weight="n") == {"East": 0.45, "West": 0.45, "(missing)": 0.1}


def test_merged_cells_in_microdata_are_rejected():
    with pytest.raises(InputError, match=r"row 3, column region: .*merged cells"):
        read_records("region,sex\nEast,M\n,F\n,F\nWest,M\n,M\n", ["region", "sex"])


def test_the_subtotal_check_can_be_disabled():
    text = "area,n\nCity,1003\nTown,481\nFarm,522\n"
    with pytest.raises(InputError, match="check_subtotals: false"):
        read_records(text, ["area"], weight="n")
    assert read_records(text, ["area"], weight="n", check_subtotals=False).weights.sum() == 2006


@pytest.mark.parametrize(
    "options", [{"missing": {"age": [-9, 999]}}, {"labels": {"age": {"999": "Unknown", "-9": "Refused"}}}]
)
def test_declared_codes_are_missing(options):
    expected = {"under 30": 0.2, "30 to under 65": 0.2, "65 or over": 0.2, "(missing)": 0.4}
    assert compute_shares(AGES, ["age"], bins={"age": [30, 65]}, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "row 5, column age: found -9, 999"),
        ({"missing": {"age": -9}}, "found 999"),
        ({"labels": {"age": {"999": "Verweigert"}}}, r"missing: \{age: \[999\]\}"),
    ],
)
def test_undeclared_codes_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        read_records(AGES, ["age"], bins={"age": [30, 65]}, **options)


def test_an_empty_list_declares_that_every_value_is_real():
    shares = compute_shares(AGES, ["age"], bins={"age": [30]}, missing={"age": []})
    assert shares == {"under 30": 0.4, "30 or over": 0.6}


@pytest.mark.parametrize(
    ("numbers", "edges", "expected"),
    [
        ([20_000, 150_000, 9_999_999], [50_000], [9_999_999]),
        ([999, 9_999, 20_000, 99_999, 80_000], [50_000], []),
        ([99], [30, 45], []),
        (range(100), [30, 65], []),
        ([*range(18, 90), *[99] * 8], [30, 65], [99]),
        ([*range(21), 98], [12], [98]),
        ([-1, *range(90)], [18], [-1]),
        ([-1, 0, 1], [1], []),
        (range(-9, 30), [10], []),
        ([-12.5, -9, 4, 21, -9999], [0, 10], [-9999]),
    ],
)
def test_only_outlying_codes_are_suspected(numbers, edges, expected):
    assert find_suspected_codes(np.array(numbers, float), edges) == expected


def test_declared_codes_are_saved_with_the_network(tmp_path):
    text = "age,party\n22,Red\n98,9\n70,Blue\n-9.0,Red\n"
    records = read_records(text, ["age", "party"], bins={"age": [30]}, missing={"age": [98, -9], "party": [9]})
    states = {variable.name: variable.states for variable in records.variables}
    bayesmill.save(build_network(records.metadata, **states), tmp_path / "network.json")
    (path := tmp_path / "people.csv").write_text(text)
    network = bayesmill.load(tmp_path / "network.json")
    for columns in (read_survey(network, path).columns, read_context(network, path).columns):
        assert (columns["age"].tolist(), columns["party"].tolist()) == ([0, -1, 1, -1], [1, -1, 0, 1])
    for read_table in (read_survey, read_context, lambda network, table: bayesmill.predict(network, table, "party")):
        with pytest.raises(InputError, match="row 2, column age: found -99"):
            read_table(network, pd.DataFrame({"age": [22, -99]}))


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ((900, 100), 0.9),
        ((1.5, 0.5), 0.75),
        ((81, 64), None),
        ((3400, 3100), None),
        ((1, 3), None),
        (("heavy", "light"), None),
    ],
)
def test_a_context_and_a_backtest_treat_a_weight_column_alike(weights, expected):
    frame = pd.DataFrame({"sex": ["F", "M"], "Weight": weights})
    text, network = frame.to_csv(index=False), build_network(sex=("F", "M"))
    assert compute_shares(text, ["sex"], weight=False) == {"F": 0.5, "M": 0.5}
    if expected is None:
        with pytest.raises(InputError, match="weight: false"):
            read_records(text, ["sex"])
        with pytest.raises(InputError, match="--unweighted"):
            bayesmill.backtest(network, frame)
    else:
        assert compute_shares(text, ["sex"]) == {"F": expected, "M": 1 - expected}
        assert bayesmill.backtest(network, frame).shares["survey"][0] == pytest.approx(expected)


def test_two_weight_columns_are_rejected():
    with pytest.raises(InputError, match="weight, wt"):
        read_records("sex,weight,wt\nF,1.5,0.5\nM,0.5,1.5\n", ["sex"])


def test_keys_that_only_confirm_a_table_are_omitted_from_the_identity():
    assert omit_confirmations({"weight": False, "check_subtotals": False, "missing": {"age": []}}) == {}
    assert omit_confirmations(kept := {"weight": "n", "bins": {}, "missing": {"age": ["-9"]}}) == kept


def test_new_keys_are_dumped_only_when_used():
    context = parse_spec("{file: /a.csv, attributes: [age]}", ContextSpec, SpecOrigin("the test"))
    assert set(context.model_dump(exclude_none=True)) == {"file", "attributes", "bins", "ordinal", "text", "labels"}
    assert set(read_records("age\n1\n", ["age"]).metadata) == {"bins", "missing"}
    text = "{file: /a.csv, attributes: [age], weight: false, missing: {age: [-9]}}"
    context = ContextSpec.model_validate(parse_spec(text, ContextSpec, SpecOrigin("the test")).model_dump(mode="json"))
    assert (context.weight, context.missing) == (False, {"age": ["-9"]})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used_and_none_is_detected(encoding, tmp_path):
    text, network = "region,n\nCórdoba,480\nLeón,520\n", build_network(region=("Córdoba", "León"), q=("a", "b"))
    (path := tmp_path / "cells.csv").write_text(text, encoding=encoding)
    assert compute_shares(text, ["region"], weight="n", encoding=encoding) == {"Córdoba": 0.48, "León": 0.52}
    assert bayesmill.backtest(network, path, "n", encoding=encoding).shares["survey"][0] == pytest.approx(0.48)
    assert read_context(network, path, encoding=encoding).columns["region"].tolist() == [0, 1]
    out = str(tmp_path / "out.csv")
    assert len(write_predictions(network, str(path), "q", out, std_error=0.01, seed=0, encoding=encoding)) == 2
    with pytest.raises(InputError, match=r"not UTF-8.*`encoding`"):
        read_context(network, path)


@pytest.mark.parametrize("encoding", ["ansii", "base64"])
def test_an_unknown_encoding_is_rejected(encoding):
    with pytest.raises(InputError, match=f"Unknown encoding '{encoding}'"):
        read_user_table("table.csv", columns=["a"], data=b"a\n1\n", encoding=encoding)


def test_the_forecast_and_the_approval_show_levels_as_text():
    node = TableNode(Variable("area", ("East", "```\n# Free")), (), np.array([0.48, 0.52]))
    cost = estimate_calls(ModelSpec(name="python/teacher:answer"), 1, input_chars=1, output_tokens=1)
    forecast = CallForecast("teacher", 1, {"training": 1}, 1, cost, (), "prompt", Network((node,)))
    levels = "Context:\n  area\n     48.0%  East\n     52.0%  ```\\n# Free"
    assert forecast.text.endswith(levels)
    assert f"{levels}\n`````\n" in format_approval_body(forecast, {})
