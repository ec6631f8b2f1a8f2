"""Builds the rows of a distillation's published tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from operator import getitem

import numpy as np

from bayesmill.distillation.elicitation.elicitor import ElicitationResult
from bayesmill.distillation.fidelity.full_conditionals import compute_full_conditionals, list_other_variables
from bayesmill.distillation.fidelity.scoring import TableRow, TrainedNode
from bayesmill.network.model import Network
from bayesmill.network.nodes import OMITTED_ROLE, LogitNode

_EFFECT_KINDS = ("intercept", "main_effect", "interaction")


def iterate_node_rows(
    network: Network, nodes: Sequence[TrainedNode], extra_columns: Mapping[str, TableRow]
) -> Iterator[TableRow]:
    nodes_by_name = {node.name: node for node in nodes}
    for position, node in enumerate(network.nodes, 1):
        name = node.variable.name
        row = {"node": name, "position": position, "kind": "context", "text": node.variable.text}
        row |= {"states": list(node.variable.states), "parents": list(node.parents)}
        if (question := nodes_by_name.get(name)) is not None:
            row |= {
                "kind": "question",
                "family": question.fit.node.family,
                "training_calls": question.training_call_count,
                "holdout_calls": 0 if question.is_cross_validated else question.holdout.profile_count,
                "unusable_replies": question.train.unusable_count + question.holdout.unusable_count,
                "dropped_profiles": question.train.dropped_count + question.holdout.dropped_count,
                **estimate_order_bias(question),
            }
        yield row | extra_columns.get(name, {})


def estimate_order_bias(node: TrainedNode) -> TableRow:
    """Estimate the probability that an option gains from being listed first, with a 95% interval."""
    answers, fit = node.train.answers, node.fit
    if not len(fit.order_effect):
        return {}
    position_features = answers.build_position_features(node.node_context.is_ordinal)
    unbiased = node.node_context.predict_probabilities(fit.node, answers.profiles)

    def compute_bias(order_effect: np.ndarray) -> float:
        biased = unbiased * np.exp(position_features @ order_effect)
        return float((biased / biased.sum(axis=1, keepdims=True) - unbiased)[answers.positions == 0].mean())

    bias = compute_bias(fit.order_effect)
    margin = 1.96 * float(np.std([compute_bias(fit.order_effect + draw) for draw in fit.order_draws]))
    return {"order_bias": bias, "order_bias_low": bias - margin, "order_bias_high": bias + margin}


def iterate_elicitation_rows(
    networks: Mapping[str, Network], nodes: Sequence[TrainedNode], reverse_replies: Mapping[str, ElicitationResult]
) -> Iterator[TableRow]:
    """`networks` has, for each question, the network that its reverse replies are compared with."""
    reverse_profiles = {name: result.answers.profiles for name, result in reverse_replies.items()}
    reverse_students = compute_full_conditionals(networks, reverse_profiles)
    for node in nodes:
        name, network = node.name, networks[node.name]
        for split, result in {"train": node.train, "holdout": node.holdout, "reverse": reverse_replies[name]}.items():
            answers = result.answers
            if split == "reverse":
                given_names = list_other_variables(network, name)
                student = reverse_students[name]
            else:
                given_names = list(network[name].parents)
                student = node.node_context.predict_probabilities(node.fit.node, answers.profiles)
            if split == "holdout" and node.out_of_fold is not None:
                student = node.out_of_fold
            adjusted, attempt_counts = node.adjust_probabilities(answers), result.attempt_counts.tolist()
            states = [network.states(other) for other in given_names]
            for index, codes in enumerate(answers.profiles.tolist()):
                profile = dict(zip(given_names, map(getitem, states, codes, strict=True), strict=True))
                reply = {"node": name, "split": split, "profile_id": index, "tries": attempt_counts[index]}
                reply |= {"profile": json.dumps(profile, ensure_ascii=False), "weight": answers.weights[index]}
                for code, position in enumerate(answers.positions[index].tolist()):
                    yield reply | {
                        "option": network.states(name)[code],
                        "position": position + 1 or None,
                        "probability": answers.probabilities[index, code],
                        "adjusted": adjusted[index, code],
                        "student": student[index, code],
                    }


def iterate_coefficient_rows(network: Network) -> Iterator[TableRow]:
    for node in network.nodes:
        if not isinstance(node, LogitNode):
            continue
        for term in node.terms:
            if term.role not in ("rule", OMITTED_ROLE):
                kind = _EFFECT_KINDS[min(len(term.parents), 2)] if term.role == "effect" else term.role
                axes = [network.states(parent) for parent in term.parents]
                parent = " × ".join(term.parents) or None
                yield from _iterate_weight_rows(node, kind, parent, axes, term.values, term.draws)
        for units in node.units:
            numbers = [str(number) for number in range(1, len(units.readout) + 1)]
            yield from _iterate_weight_rows(node, "unit", None, [numbers], units.readout, units.draws)


def _iterate_weight_rows(
    node: LogitNode,
    kind: str,
    parent: str | None,
    axes: Sequence[Sequence[str]],
    values: np.ndarray,
    draws: np.ndarray | None,
) -> Iterator[TableRow]:
    errors = None if draws is None else draws.std(axis=0)
    for index, weight in np.ndenumerate(values):
        if (option := node.variable.states[index[-1]]) != node.variable.not_asked:
            level = " × ".join(labels[code] for labels, code in zip(axes, index, strict=False)) or None
            row = {"node": node.variable.name, "kind": kind, "parent": parent, "level": level, "option": option}
            yield row | {"weight": weight, "std_error": None if errors is None else errors[index]}
