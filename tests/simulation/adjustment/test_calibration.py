from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import bayesmill
from bayesmill import calibrate, steer
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from support.brute_force import enumerate_joint, enumerate_posterior, generate_dense_network, generate_table_network
from support.scenarios import (
    add_parameter_draws,
    build_poll_network,
    compute_max_residual,
    compute_true_share,
    disable_exact_inference,
    generate_targets,
)

POLL = build_poll_network()


@pytest.fixture(params=["exact", "sampling"])
def tolerance(request, monkeypatch):
    if request.param == "sampling":
        disable_exact_inference(monkeypatch)
    return 1e-8 if request.param == "exact" else 0.001


@given(st.integers(0, 10_000), st.booleans())
def test_small_networks_meet_their_targets_exactly(seed, is_dense):
    network = generate_dense_network(seed, 5, units=2) if is_dense else generate_table_network(seed)
    targets = generate_targets(network, ["v4", "v0", "v2"], seed)
    assert compute_max_residual(calibrate(network, targets), targets) < 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_sampled_targets_are_met_in_the_true_marginal(seed, monkeypatch):
    disable_exact_inference(monkeypatch)
    network = generate_dense_network(seed, 7, units=seed % 2 * 3)
    targets = generate_targets(network, network.names[2:], seed)
    result = calibrate(network, targets, seed)
    adjustment = result.metadata["adjustments"][-1]
    assert compute_max_residual(result, targets) < 0.001
    assert adjustment["method"] == "sampling"
    for row in adjustment["residuals"]:
        assert (
            abs(row["achieved"] - compute_true_share(result, row["variable"], row["state"]))
            <= 5 * row["std_error"] + 1e-6
        )


def test_table_is_scaled_by_one_odds_ratio():
    asia = bayesmill.load("asia")
    weights, odds = enumerate_posterior(asia, ["smoke"]), asia.get_table("bronc")[:, 0] / asia.get_table("bronc")[:, 1]
    ratio = brentq(lambda r: weights @ (r * odds / (1 + r * odds)) - 0.7, 1e-3, 1e3)
    table = calibrate(asia, {"bronc": {"yes": 0.7}}).get_table("bronc")
    assert table[:, 0] / table[:, 1] == pytest.approx(ratio * odds)


def test_only_the_node_and_its_descendants_change():
    before, after = POLL, calibrate(POLL, {"uses": {"Yes": 0.9}})
    assert enumerate_posterior(after, ["sex", "age"]) == pytest.approx(enumerate_posterior(before, ["sex", "age"]))
    assert after.get_table("regulate") == pytest.approx(before.get_table("regulate"))
    assert abs(enumerate_posterior(after, ["regulate"]) - enumerate_posterior(before, ["regulate"])).max() > 0.01


def test_states_without_a_target_keep_their_odds():
    before, after = (POLL.get_table("regulate"), calibrate(POLL, {"regulate": {"More": "60%"}}).get_table("regulate"))
    assert after[..., 1] / after[..., 2] == pytest.approx(before[..., 1] / before[..., 2])


def test_targets_of_zero_and_one_are_exact(tolerance):
    result = calibrate(POLL, {"regulate": {"Less": 0, "More": 0.3}, "sex": {"Male": 1}})
    assert compute_true_share(result, "regulate", "Less") == 0
    assert compute_true_share(result, "sex", "Male") == pytest.approx(1, abs=1e-15)
    assert compute_true_share(result, "regulate", "More") == pytest.approx(0.3, abs=tolerance)


@pytest.mark.parametrize("share", [0.002, 0.4, 0.999])
def test_state_of_one_in_a_billion_can_be_raised_to_any_share(share, tolerance):
    node = POLL["regulate"]
    network = POLL.replace_node(replace(node, terms=(*node.terms, Term((), np.array([-21.0, 0, 0])))))
    for adjust in (calibrate, steer):
        assert (
            compute_max_residual(adjust(network, {"regulate": {"More": share}}), {"regulate": {"More": share}})
            < tolerance
        )


def test_subgroup_and_population_targets_are_met_together(tolerance):
    women, young = {"sex": "Female"}, {"age": "under 30"}
    entries = [{"given": women, "shares": {"More": 0.5}}, {"given": young, "shares": {"More": 0.3}}, {"More": 0.42}]
    result = calibrate(POLL, {"regulate": entries})
    achieved = [compute_true_share(result, "regulate", "More", group) for group in (women, young, None)]
    assert achieved == pytest.approx([0.5, 0.3, 0.42], abs=tolerance)


def test_subgroup_of_one_in_ten_thousand_is_met(tolerance):
    network = POLL.replace_node(TableNode(POLL["sex"].variable, (), np.array([0.9999, 0.0001])))
    result = calibrate(network, {"regulate": {"given": {"sex": "Male"}, "shares": {"Less": 0.8}}})
    assert compute_true_share(result, "regulate", "Less", {"sex": "Male"}) == pytest.approx(0.8, abs=tolerance)


def test_subgroup_need_not_be_a_parent(tmp_path):
    result = calibrate(bayesmill.load("asia"), {"tub": {"given": {"bronc": "yes"}, "shares": {"yes": 0.2}}})
    bayesmill.save(result, tmp_path / "asia.bif")
    result = bayesmill.load(tmp_path / "asia.bif")
    assert compute_true_share(result, "tub", "yes", {"bronc": "yes"}) == pytest.approx(0.2)
    assert compute_true_share(result, "tub", "yes", {"bronc": "no"}) == pytest.approx(0.0104)


def test_descendant_subgroup_raises_and_suggests_steer():
    with pytest.raises(bayesmill.InputError, match=r"uses is a descendant of age.*steer"):
        calibrate(POLL, {"age": {"given": {"uses": "Yes"}, "shares": {"under 30": 0.5}}})


def test_targets_consistent_up_to_rounding_are_accepted(tolerance):
    entries = [{"given": {"sex": sex}, "shares": {"Yes": share}} for sex, share in (("Female", 0.4), ("Male", 0.6))]
    result = calibrate(POLL, {"uses": [*entries, {"Yes": 0.4964}]})
    assert compute_true_share(result, "uses", "Yes") == pytest.approx(0.4964, abs=0.001)


def test_contradiction_reports_only_the_conflicting_subgroups(tolerance):
    entries = [{"given": {"sex": sex}, "shares": {"Yes": 0.3}} for sex in ("Female", "Male")]
    with pytest.raises(bayesmill.InputError, match="contradict") as error:
        calibrate(POLL, {"uses": [*entries, {"Yes": 0.6}], "regulate": {"More": 0.5}})
    assert all(phrase in str(error.value) for phrase in ("uses given sex=Female", "uses given sex=Male", "60.0%"))
    assert "regulate" not in str(error.value)


def test_shares_that_sum_to_one_are_among_those_asked(tolerance):
    result = calibrate(POLL, {"helpful": {"Not at all": 10, "Somewhat": 30, "Very": 60}})
    assert enumerate_posterior(result, ["helpful"], {"uses": "Yes"}) == pytest.approx([0.1, 0.3, 0.6, 0], abs=tolerance)
    assert compute_true_share(result, "helpful", "not asked") == pytest.approx(compute_true_share(POLL, "uses", "No"))


def test_unconditional_share_counts_those_not_asked(tolerance):
    result = calibrate(POLL, {"helpful": {"shares": {"Very": 0.1}, "among": "everyone"}})
    assert compute_true_share(result, "helpful", "Very") == pytest.approx(0.1, abs=tolerance)


@pytest.mark.parametrize("share", [0, 0.99])
def test_calibration_cannot_change_skip_logic(share, tolerance):
    with pytest.raises(bayesmill.InputError, match=r"cannot be met.*helpful: 'not asked'"):
        calibrate(POLL, {"helpful": {"not asked": share}})


def test_impossible_state_is_reported(tolerance):
    network = Network((TableNode(Variable("coin", ("heads", "tails", "edge")), (), np.array([0.5, 0.5, 0])),))
    for adjust in (calibrate, steer):
        with pytest.raises(bayesmill.InputError, match=r"coin: 'edge' should be 10.0%, and reaches 0.0%"):
            adjust(network, {"coin": {"edge": 0.1}})


def test_empty_subgroup_is_reported(tolerance):
    with pytest.raises(bayesmill.InputError, match="subgroup of target regulate given sex=Male has probability 0"):
        calibrate(POLL, {"sex": {"Male": 0}, "regulate": {"given": {"sex": "Male"}, "shares": {"More": 0.5}}})


def test_excluding_the_only_state_of_an_unreachable_row_keeps_the_network_valid(tmp_path):
    gate = TableNode(Variable("gate", ("open", "shut")), (), np.array([1.0, 0.0]))
    rule = Term(("gate",), np.array([[0, 0], [0, -np.inf]]), role="rule")
    result = calibrate(Network((gate, LogitNode(Variable("x", ("a", "b")), ("gate",), (rule,)))), {"x": {"a": 0}})
    bayesmill.save(result, tmp_path / "net.json")
    assert bayesmill.load(tmp_path / "net.json").get_table("x").tolist() == [[0, 1], [1, 0]]


def test_steered_network_can_be_calibrated(tolerance):
    steered = steer(POLL, {"regulate": {"More": 0.8}})
    targets = {"uses": {"Yes": 0.2}, "age": {"under 30": 0.4}}
    result = calibrate(steered, targets)
    assert compute_max_residual(result, targets) < tolerance
    assert result.tilts == steered.tilts
    assert [step["operation"] for step in result.metadata["adjustments"]] == ["steer", "calibrate"]


def test_calibrating_again_replaces_the_shift():
    once = calibrate(POLL, {"uses": {"Yes": 0.3}})
    twice = calibrate(calibrate(POLL, {"uses": {"Yes": 0.9}}), {"uses": {"Yes": 0.3}})
    assert enumerate_joint(twice) == pytest.approx(enumerate_joint(once))
    assert len(twice["uses"].terms) == len(once["uses"].terms)


def test_every_parameter_draw_meets_the_targets_after_saving(tolerance, tmp_path):
    network, targets = add_parameter_draws(POLL), {"regulate": {"More": 0.5, "Same": 0.2, "Less": 0.3}}
    bayesmill.save(calibrate(network, targets), tmp_path / "net.json")
    result = bayesmill.load(tmp_path / "net.json")
    assert result.draw_count == network.draw_count
    assert (
        max(compute_max_residual(result.select_draw(index), targets) for index in range(result.draw_count))
        < 0.001 + 2 * tolerance
    )
    assert (
        np.std([compute_true_share(result.select_draw(index), "uses", "Yes") for index in range(result.draw_count)])
        > 0.01
    )


def test_widely_spread_parameter_draws_meet_the_targets(tolerance):
    targets = {"regulate": {"More": 0.5, "Same": 0.2, "Less": 0.3}, "uses": {"Yes": 0.3}}
    result = calibrate(add_parameter_draws(POLL, spread=1), targets)
    assert max(compute_max_residual(result.select_draw(index), targets) for index in range(result.draw_count)) < 0.02


def test_same_seed_gives_the_same_network(monkeypatch):
    disable_exact_inference(monkeypatch)
    first, second = (calibrate(POLL, {"regulate": {"More": 0.5}}, seed=3) for _ in range(2))
    assert np.array_equal(enumerate_joint(first), enumerate_joint(second))
