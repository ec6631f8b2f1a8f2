"""The reverse check: the distribution of one answer given all the other variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesmill.distillation.elicitation.profile_selection import WeightedProfiles, count_draws
from bayesmill.distillation.study import Study
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.items import list_items
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng, derive_seed

#: Samples per requested call, since a sample's hidden question may be in the state "not asked".
_OVERSAMPLING_FACTOR = 10


def restrict_to_scope(network: Network, scope: Sequence[str] | None) -> Network:
    """Return the marginal of the ancestral set `scope`, or all of `network` for None."""
    if scope is None:
        return network
    return replace(network, nodes=tuple(node for node in network.nodes if node.variable.name in scope))


def list_other_variables(network: Network, name: str) -> list[str]:
    """A question that precedes an experiment's stimulus is conditioned only on the variables that do too."""
    later_names = network.names[network.names.index(name) :]
    arm_names = [item.name for item in list_items(network) if item.type == "experiment" and item.name in later_names]
    end = network.names.index(arm_names[0]) if arm_names else None
    return [other for other in network.names[:end] if other != name]


def compute_full_conditionals(
    networks: Mapping[str, Network], profiles: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return, for each question in `profiles`, its distribution in its network given each of its rows."""
    conditionals: dict[str, np.ndarray] = {}
    for network in dict.fromkeys(networks[name] for name in profiles):
        conditionals |= _compute_in_network(
            network, {n: rows for n, rows in profiles.items() if networks[n] is network}
        )
    return conditionals


def _compute_in_network(network: Network, profiles: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Multiply the factors of each question and its children. A node is evaluated once, for all the questions."""
    indices, blocks = {name: index for index, name in enumerate(network.names)}, {}
    for name, rows in profiles.items():
        variable = network[name].variable
        option_count = len(variable.states) - (variable.not_asked is not None)
        # One row for each profile and option. -1 is a variable that is not given.
        blocks[name] = np.full((len(rows), option_count, len(network)), -1)
        blocks[name][..., [indices[other] for other in list_other_variables(network, name)]] = rows[:, None]
        blocks[name][..., indices[name]] = range(option_count)
    sizes = [len(block) * block.shape[1] for block in blocks.values()]
    codes = np.vstack([block.reshape(-1, len(network)) for block in blocks.values()]).T
    hidden_indices, scores = np.repeat([indices[name] for name in blocks], sizes), np.zeros(sum(sizes))
    for index, node in enumerate(network.nodes):
        parent_indices = [indices[parent] for parent in node.parents]
        rows = np.flatnonzero(np.isin(hidden_indices, [index, *parent_indices]) & (codes[index] >= 0))
        shares = node.compute_probabilities(dict(zip(node.parents, codes[np.ix_(parent_indices, rows)], strict=True)))
        with np.errstate(divide="ignore"):
            scores[rows] += np.log((shares * np.eye(shares.shape[-1])[codes[index, rows]]).sum(axis=-1))
    parts = zip(blocks.items(), np.split(scores, np.cumsum(sizes)[:-1]), strict=True)
    return {name: softmax(part.reshape(block.shape[:2]), axis=1) for (name, block), part in parts}


def choose_reverse_profiles(
    study: Study, network: Network, training_profiles: Mapping[str, np.ndarray], question_quota: int | None
) -> dict[str, WeightedProfiles]:
    """Sample profiles with one question hidden in each. Skip those whose hidden answer the rules determine.

    Each question gets at most `question_quota`. With None, `reverse_holdout` profiles fall on the questions at random.
    """
    profile_count = question_quota * len(study.questions) if question_quota else study.training.reverse_holdout or 0
    columns = sample_codes(network, _OVERSAMPLING_FACTOR * profile_count, derive_seed(study.seed, "reverse", "people"))
    samples = np.column_stack([columns[name] for name in network.names]).astype(np.int64)
    hidden_indices = create_rng(study.seed, "reverse", "hidden").integers(len(study.questions), size=len(samples))
    rows, profiles = {}, {}
    for index, question in enumerate(study.questions):
        name = question.name
        rows[name] = np.flatnonzero((hidden_indices == index) & (columns[name] < len(question.options)))
        given_indices = [network.names.index(other) for other in list_other_variables(network, name)]
        profiles[name] = samples[rows[name]][:, given_indices]
    for name, conditionals in _compute_in_network(network, profiles).items():
        given, is_eligible = profiles[name], (conditionals > 0).sum(axis=1) > 1
        if len(network[name].parents) == given.shape[1]:
            # The last question's reverse prompt equals its training prompt, so its training profiles are excluded.
            seen = set(map(tuple, training_profiles[name].tolist()))
            is_eligible &= np.array([tuple(profile) not in seen for profile in given.tolist()], bool)
        rows[name], profiles[name] = rows[name][is_eligible][:question_quota], given[is_eligible][:question_quota]
    selected_rows = np.sort(np.concatenate(list(rows.values())))[:profile_count]
    return {
        name: count_draws(*np.unique(profiles[name][np.isin(rows[name], selected_rows)], axis=0, return_inverse=True))
        for name in rows
    }
