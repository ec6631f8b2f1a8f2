import numpy as np
import pytest

from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from bayesmill.steps.distillation.effects import measure_effects
from support.brute_force import enumerate_joint, generate_dense_network


def test_effects_match_those_from_the_enumerated_joint():
    network = generate_dense_network(4, size=4, units=2)
    weights = enumerate_joint(network)
    columns = dict(zip(network.names, np.indices(weights.shape), strict=True))
    effects = measure_effects(network)
    assert len(effects) == 6
    assert [effect.size for effect in effects] == sorted((effect.size for effect in effects), reverse=True)
    for effect in effects:
        node, parent = network[effect.question], network[effect.parent].variable
        high, low = (
            node.compute_probabilities({**columns, parent.name: np.full(weights.shape, parent.encode_state(level))})
            for level in effect.levels
        )
        differences = (high - low)[..., node.variable.encode_state(effect.option)]
        assert effect.size == pytest.approx((weights * differences).sum(), abs=0.03)


def test_profiles_that_violate_skip_logic_are_excluded():
    gate = TableNode(Variable("gate", ("yes", "no")), (), np.array([0.5, 0.5]))
    rule = Term(("gate",), np.array([[0, 0, -np.inf], [-np.inf, -np.inf, 0]]), role="rule")
    follow_up = LogitNode(Variable("follow_up", ("a", "b", "skipped"), not_asked="skipped"), ("gate",), (rule,))
    terms = Term(("gate",), np.array([[2.0, 0], [0, 0]])), Term(("follow_up",), np.array([[1.0, 0], [0, 0], [2, 0]]))
    last = LogitNode(Variable("last", ("x", "y")), ("gate", "follow_up"), terms)
    assert [effect.parent for effect in measure_effects(Network((gate, follow_up, last)))] == ["follow_up"]


def test_a_skip_rule_is_no_effect_and_the_interval_comes_from_the_parameter_draws():
    roots = [TableNode(Variable(name, ("yes", "no")), (), np.array([0.5, 0.5])) for name in ("gate", "cause")]
    rule = Term(("gate",), np.array([[0, 0, -np.inf], [-np.inf, -np.inf, 0]]), role="rule")
    weights = np.array([[np.log(3), 0, 0], [0, 0, 0]])
    draws = np.linspace(-1, 1, 41)[:, None, None] * weights
    variable = Variable("answer", ("a", "b", "skipped"), not_asked="skipped")
    node = LogitNode(variable, ("gate", "cause"), (rule, Term(("cause",), weights, draws)))
    (effect,) = measure_effects(Network((*roots, node)))
    assert (effect.parent, effect.option, effect.levels) == ("cause", "a", ("yes", "no"))
    assert effect.size == pytest.approx(0.75 - 0.5)
    assert [effect.low, effect.high] == pytest.approx([odds / (1 + odds) - 0.5 for odds in (3**0.05, 3**1.95)])
