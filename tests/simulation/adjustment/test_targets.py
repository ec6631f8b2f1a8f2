import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.steps.adjustment import read_targets
from support.scenarios import build_poll_network

POLL = build_poll_network()


def read_shares(source):
    return {
        str(target): {
            target.variable.states[code]: pytest.approx(share)
            for code, share in zip(target.states, target.shares, strict=True)
        }
        for target in read_targets(source, POLL)
    }


@pytest.mark.parametrize("share", [0.2, "0.2", ".2", "0,2", "20%", "20 %", "20,0\u00a0%", 20, "20", 20.0, "2e-1"])
def test_every_share_format_parses_to_the_same_value(share):
    assert read_shares({"regulate": {"More": share}}) == {"regulate": {"More": 0.2}}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((33, 33, 33), (1 / 3, 1 / 3, 1 / 3)),
        ((0.34, 0.34, 0.33), (34 / 101, 34 / 101, 33 / 101)),
        ((0.5, 49.5, 50), (0.005, 0.495, 0.5)),
        ((1, 1, 98), (0.01, 0.01, 0.98)),
        (("20%", 0.3, 0.5), (0.2, 0.3, 0.5)),
        (("20%", 30, 50), (0.2, 0.3, 0.5)),
        ((1,), (1, 0, 0)),
        (("1%",), (0.01,)),
        ((60, 40), (0.6, 0.4, 0)),
        ((0, 45), (0, 0.45)),
    ],
)
def test_shares_of_one_variable_are_parsed_together(values, expected):
    states = POLL.states("regulate")
    assert read_shares({"regulate": dict(zip(states, values, strict=False))}) == {
        "regulate": dict(zip(states, expected, strict=False))
    }


@given(st.lists(st.integers(1, 1000), min_size=3, max_size=3), st.sampled_from(["{:.6f}", "{:.4%}", "percent"]))
def test_formatted_distribution_round_trips(counts, style):
    shares = dict(zip(POLL.states("regulate"), (count / sum(counts) for count in counts), strict=True))
    values = {state: 100 * share if style == "percent" else style.format(share) for state, share in shares.items()}
    (target,) = read_targets({"regulate": values}, POLL)
    assert target.shares == pytest.approx(list(shares.values()), abs=1e-5)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"regulate": {"More": 0.2, "Less": 30}}, "unclear"),
        ({"regulate": {"More": 1.2}}, "unclear"),
        ({"regulate": {"More": 1}, "uses": {"Yes": 40}}, "unclear"),
        ({"regulate": {"More": 0.7, "Less": 0.6}}, "regulate: the shares add up to 130%"),
        ({"uses": {"Yes": 0.5, "No": 0.4}}, "add up to 90%"),
        ({"uses": {"Yes": 140}}, "add up to 140%"),
        ({"uses": {"Yes": -0.1}}, "not a share"),
        ({"uses": {"Yes": float("nan")}}, "not a share"),
        ({"uses": {"Yes": None}}, "not a share"),
        ({"uses": {"yse": 0.5}}, "Did you mean 'Yes'"),
        ({"use": {"Yes": 0.5}}, "Did you mean 'uses'"),
        ({"uses": 0.5}, "a share for each state"),
        ({"uses": {}}, "at least 1"),
        ({}, "no shares"),
        ({"uses": [{"Yes": 0.5}, {"Yes": 0.6}]}, "two sets"),
        ({"uses": {"shares": {"Yes": 0.5}, "givn": {"sex": "Male"}}}, "Did you mean 'given'"),
        ({"uses": {"shares": {"Yes": 0.5}, "given": {"uses": "Yes"}}}, "own subgroup"),
        ({"helpful": {"Very": 0.3}}, "of everyone or of those asked"),
        ({"helpful": {"shares": {"not asked": 0.3}, "among": "asked"}}, "no share among those asked"),
    ],
)
def test_ambiguous_or_invalid_targets_raise(targets, message):
    with pytest.raises(bayesmill.InputError, match=message):
        read_shares(targets)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.yaml", "uses:\n  - Yes: 20,5%\n  - given: {sex: Male}\n    shares: {Yes: 0.3, No: 0.7}\n"),
        ("t.json", '{"uses": [{"Yes": 0.205}, {"given": {"sex": "Male"}, "shares": {"Yes": 0.3, "No": 0.7}}]}'),
        ("t.csv", "variable,state,share,sex\nuses,Yes,20.5%,\nuses,Yes,30%,Male\nuses,No,70%,Male\n"),
        (
            "T.CSV",
            "\ufeffPoll;;;;\r\nVariable;State;Share;Sex;Source\r\nuses;yes;20,5;;Pew\r\n;;;;\r\n"
            "Uses;Yes;30;male;\r\nuses;No ;70;Male;\r\n",
        ),
    ],
)
def test_every_file_format_gives_the_same_targets(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert read_shares(tmp_path / name) == {"uses": {"Yes": 0.205}, "uses given sex=Male": {"Yes": 0.3, "No": 0.7}}


def test_pandas_objects_are_targets():
    assert read_shares({"uses": pd.Series({"Yes": 0.4})}) == {"uses": {"Yes": 0.4}}
    assert read_shares(pd.DataFrame({"variable": ["uses"], "state": ["Yes"], "share": [0.4]})) == {"uses": {"Yes": 0.4}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "variable,state,share,gender\nuses,Yes,0.2,Male\n", "Unknown column 'gender'"),
        ("t.csv", "variable,state,share\nuses,Yes,0.2\nuses,Yes,0.3\n", "t.csv, row 3: uses = Yes already"),
        ("t.csv", "variable,state,share\nuses,Yes,\n", "t.csv, row 2: the share is empty"),
        ("t.yaml", "uses: {Yes: 0,2}\n", "t.yaml"),
        ("t.yaml", "sex: {Male: 0.5}\nuses: 0.2\n", "t.yaml, line 2"),
        ("t.yaml", "- uses\n", "t.yaml"),
    ],
)
def test_file_errors_report_the_location(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(bayesmill.InputError, match=message):
        read_shares(tmp_path / name)
