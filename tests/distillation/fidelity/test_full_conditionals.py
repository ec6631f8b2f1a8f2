import numpy as np
import pytest

from bayesmill.distillation.fidelity.full_conditionals import compute_full_conditionals, list_other_variables
from support.brute_force import enumerate_posterior, generate_dense_network


@pytest.mark.parametrize("seed", range(4))
def test_the_full_conditional_matches_brute_force_for_every_attribute(seed):
    network, rng = generate_dense_network(seed, size=5, units=2), np.random.default_rng(seed)
    for name in network.names:
        given = {other: rng.choice(network.states(other)) for other in list_other_variables(network, name)}
        profile = np.array([list(network.encode_evidence(given).values())])
        assert compute_full_conditionals({name: network}, {name: profile})[name][0] == pytest.approx(
            enumerate_posterior(network, [name], given)
        )
