"""A corrupted file must parse to a valid network, or raise an error that names the file."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import bayesmill
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.nodes import TableNode, Term
from support import brute_force

ITERATION_COUNT = 1500
FUZZ_TOKENS = [
    *(bytes([byte]) for byte in b'(){}[]<>|;,"\\%#/*=&\0\xff\n '),
    *b"-1 0 1 1e999 1e99 nan null true [] {} 99999999999999999999 table default variable probability".split(),
    *b'node potential class data "" /* // &a; <a> </a> <parents>v0</parents> "v0" v0 v3 s0 \xd9\xa3'.split(),
]


def build_seed_file(filename):
    if filename != "f.json":
        network = brute_force.generate_table_network(2, 4)
        last = network.nodes[-1]
        return serialize_network(
            network.replace_node(replace(last, variable=replace(last.variable, name="a b"))), filename
        )
    dense = brute_force.generate_dense_network(2, 2, units=1)
    tilt = Term(("v0",), np.zeros((*dense.get_shape(["v0"]), 1)), np.zeros((1, *dense.get_shape(["v0"]), 1)))
    root = TableNode(dense["v0"].variable, (), dense.get_table("v0"))
    return serialize_network(replace(dense.replace_node(root), tilts=(tilt,)), filename)


def mutate_tokens(tokens, rng):
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(tokens) + 1)
        copy_start = rng.randrange(len(tokens) + 1)
        replacement = rng.choice(
            [[], [rng.choice(FUZZ_TOKENS)], tokens[copy_start : copy_start + rng.choice([1, 1, 12])]]
        )
        tokens[start : start + rng.choice([0, 1, 1, 1, 12])] = replacement
    return b"".join(tokens)


@pytest.mark.parametrize("filename", ["f.bif", "f.net", "f.bifxml", "f.xdsl", "f.uai", "f.json"])
@pytest.mark.filterwarnings("error")
def test_a_mutated_file_parses_to_a_valid_network_or_raises(filename):
    tokens = re.findall(rb'"\w*"|[\w.]+|[\s\S]', build_seed_file(filename))
    rng, rejected_count = random.Random(0), 0
    for _ in range(ITERATION_COUNT):
        data = mutate_tokens(tokens, rng)
        try:
            network = deserialize_network(data, filename)
        except bayesmill.Error as error:
            assert str(error).startswith(filename), data
            rejected_count += 1
        else:
            assert compute_posterior(network, network.order[-1:], {}).probabilities.sum() == pytest.approx(1), data
            assert deserialize_network(serialize_network(network, "f.json"), "f.json").names == network.names
    assert ITERATION_COUNT / 2 < rejected_count < ITERATION_COUNT
