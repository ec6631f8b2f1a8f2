import numpy as np
import pytest

import bayesmill
from bayesmill.simulation.marginals import marginals
from support.brute_force import enumerate_posterior, generate_dense_network
from support.scenarios import add_parameter_draws, build_poll_network, compute_true_share, disable_exact_inference


def compute_true_marginals(network, given=None):
    return np.concatenate([enumerate_posterior(network, [name], given) for name in network.names])


def compute_true_interval(network, given=None):
    draws = [compute_true_marginals(network.select_draw(index), given) for index in range(network.draw_count)]
    return np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")


@pytest.mark.parametrize("given", [None, {"regulate": "Less"}, {"uses": "No", "sex": "Male"}])
def test_small_networks_get_exact_shares_and_intervals(given):
    network = add_parameter_draws(build_poll_network())
    frame = marginals(network, given)
    assert frame.attrs["method"] == "exact"
    assert frame["share"].to_numpy() == pytest.approx(compute_true_marginals(network, given))
    assert pytest.approx(compute_true_interval(network, given)) == frame[["low", "high"]].to_numpy().T


def test_known_tables_have_no_interval():
    frame = marginals(bayesmill.load("asia"))
    assert list(frame["low"]) == list(frame["share"]) == list(frame["high"])


@pytest.mark.parametrize("given", [None, {"v4": "s0"}])
@pytest.mark.parametrize("steered", [False, True])
def test_sampled_shares_and_intervals_match_brute_force(given, steered, monkeypatch):
    network = add_parameter_draws(generate_dense_network(1, 6, scale=0.4, units=2), spread=0.05, count=12)
    network = bayesmill.steer(network, {"v3": {"s0": 0.6}}) if steered else network
    disable_exact_inference(monkeypatch)
    frame = marginals(network, given)
    assert frame.attrs["method"] == "sampling"
    assert np.all(np.abs(frame["share"] - compute_true_marginals(network, given)) <= 5 * frame["std_error"] + 1e-6)
    assert pytest.approx(compute_true_interval(network, given), abs=0.012) == frame[["low", "high"]].to_numpy().T


def test_interval_is_correct_when_draws_need_separate_samples(monkeypatch):
    network = add_parameter_draws(generate_dense_network(2, 6), spread=0.9, count=8)
    disable_exact_inference(monkeypatch)
    assert pytest.approx(compute_true_interval(network), abs=0.02) == marginals(network)[["low", "high"]].to_numpy().T


def test_sampling_intervals_have_nominal_coverage(monkeypatch):
    network = generate_dense_network(4, 7)
    expected = compute_true_marginals(network)
    disable_exact_inference(monkeypatch)
    runs = [marginals(network, seed=seed) for seed in range(20)]
    covered = [((frame["low"] <= expected) & (expected <= frame["high"]))[frame["std_error"] > 1e-6] for frame in runs]
    assert 0.88 < np.concatenate(covered).mean() < 0.99


def test_impossible_evidence_is_an_error():
    with pytest.raises(bayesmill.ImpossibleEvidence):
        marginals(build_poll_network(), {"uses": "No", "helpful": "Very"})


def test_crosstab_returns_group_shares_and_omits_empty_groups():
    network = build_poll_network()
    frame = bayesmill.crosstab(network, "regulate", by=["uses", "helpful"], given={"sex": "Male"})
    assert frame["group"].nunique() == 4
    assert frame.groupby("group")["group_share"].first().sum() == pytest.approx(1)
    for row in frame.itertuples():
        group = dict(pair.split("=") for pair in row.group.split(", "))
        assert row.share == pytest.approx(compute_true_share(network, "regulate", row.state, group | {"sex": "Male"}))


def test_differences_between_profiles_pair_the_draws():
    network, profiles = (
        add_parameter_draws(build_poll_network()),
        {"young": {"age": "under 30"}, "old": {"age": "60 or over"}},
    )
    frame = bayesmill.compare(network, profiles)
    row = frame.query("profile == 'old' and state == 'More'").iloc[0]

    def compute_difference(variant):
        young, old = (compute_true_share(variant, "regulate", "More", given) for given in profiles.values())
        return old - young

    differences = [compute_difference(network.select_draw(index)) for index in range(network.draw_count)]
    assert [row["difference"], row["difference_low"], row["difference_high"]] == pytest.approx(
        [compute_difference(network), min(differences), max(differences)]
    )
    assert "age" not in set(frame["variable"])


def test_an_impossible_profile_is_named():
    with pytest.raises(bayesmill.ImpossibleEvidence, match="Profile odd"):
        bayesmill.compare(build_poll_network(), {"all": {}, "odd": {"uses": "No", "helpful": "Very"}})
