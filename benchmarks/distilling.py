"""Runs a study's designs, fits and scores in memory, against a synthetic teacher."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from bayesmill.distillation.elicitation.allocation import allocate_calls, count_default_reverse_calls
from bayesmill.distillation.elicitation.elicitor import ElicitationResult
from bayesmill.distillation.elicitation.profile_selection import WeightedProfiles, build_node_context, choose_profiles
from bayesmill.distillation.fidelity import metrics
from bayesmill.distillation.fidelity.cross_validation import predict_out_of_fold
from bayesmill.distillation.fidelity.full_conditionals import choose_reverse_profiles, list_other_variables
from bayesmill.distillation.fidelity.scoring import TableRow, TrainedNode, compute_reverse_fidelity
from bayesmill.distillation.fitting.family_selection import fit_node, update_latent_classes
from bayesmill.distillation.fitting.training_data import TeacherAnswers
from bayesmill.distillation.questions import build_unfitted_network
from bayesmill.distillation.study import TrainingSpec
from bayesmill.inference.intervals import compute_interval
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng, derive_seed
from benchmarks.teachers import SyntheticTeacher

_TEST_PROFILES = 2000
_SUBGROUP_COUNT, _MIN_SUBGROUP_SIZE = 60, 20


def ask_teacher(
    teacher: SyntheticTeacher, name: str, given: Sequence[str], profiles: WeightedProfiles, rng: np.random.Generator
) -> ElicitationResult:
    replies = teacher.sample_replies(name, dict(zip(given, profiles.codes.T, strict=True)), rng)
    answers = TeacherAnswers(profiles.codes, profiles.weights, replies, np.full(replies.shape, -1))
    return ElicitationResult(answers, np.ones(len(answers), int), 0, 0)


def train_nodes(
    teacher: SyntheticTeacher, training: TrainingSpec, seed: int, *, should_validate: bool = True
) -> Iterator[TrainedNode]:
    study = teacher.study.model_copy(update={"seed": seed, "training": training})
    network, unfitted = teacher.context, build_unfitted_network(study, teacher.context)
    replies, latent_classes = {}, None
    for name, allocation in allocate_calls(study, unfitted).items():
        node_context = build_node_context(study, network, unfitted[name], allocation.draw_count, latent_classes)
        design = choose_profiles(node_context, allocation.draw_count, allocation.holdout_count)
        rng = create_rng(seed, name, "replies")
        train, holdout = (ask_teacher(teacher, name, unfitted[name].parents, profiles, rng) for profiles in design)
        answers = train.answers.append_validation(holdout.answers) if training.is_cross_validated else train.answers
        fit, out_of_fold = fit_node(node_context, answers, training.candidate_families), None
        if training.is_cross_validated and should_validate:
            out_of_fold = predict_out_of_fold(node_context, fit.node.family, train.answers, holdout.answers)
        yield TrainedNode(node_context, fit, train, holdout, training.is_cross_validated, out_of_fold)
        network, replies[name] = network.replace_node(fit.node), answers
        latent_classes = update_latent_classes(node_context, replies)


def score_nodes(teacher: SyntheticTeacher, nodes: Sequence[TrainedNode]) -> np.ndarray:
    """Return the nodes' mean KL skill, TVD and Spearman on new on-policy profiles, then the training call count."""
    scores = []
    for node in nodes:
        seed = derive_seed(node.node_context.seed, "test")
        profiles = sample_codes(node.node_context.network, _TEST_PROFILES, seed)
        replies = teacher.sample_replies(node.name, profiles, create_rng(seed))
        statistics = metrics.compute_sufficient_statistics(
            replies, node.fit.node.compute_probabilities(profiles), np.ones((1, _TEST_PROFILES))
        )
        scores.append(metrics.compute_metrics(statistics)[0])
    return np.append(np.mean(scores, axis=0), sum(node.training_call_count for node in nodes))


def score_reference(teacher: SyntheticTeacher, seed: int) -> np.ndarray:
    return score_nodes(teacher, [*train_nodes(teacher, TrainingSpec(method="reference", multiple=4, holdout=0), seed)])


def run_reverse_checks(
    teacher: SyntheticTeacher, nodes: Sequence[TrainedNode], seed: int, check_count: int
) -> list[TableRow]:
    """Score `check_count` disjoint checks of the default size, then their union, which has the same sampling error.

    The teacher must accept later answers as given.
    """
    study = teacher.study.model_copy(update={"seed": seed})
    network = reduce(Network.replace_node, (node.fit.node for node in nodes), teacher.context)
    seen = {node.name: np.vstack([node.train.answers.profiles, node.holdout.answers.profiles]) for node in nodes}
    designs = choose_reverse_profiles(study, network, seen, check_count * count_default_reverse_calls(study))
    replies = {
        name: ask_teacher(teacher, name, list_other_variables(network, name), profiles, create_rng(seed, name))
        for name, profiles in designs.items()
    }
    checks = [
        {name: replace(reply, answers=reply.answers[index::check_count]) for name, reply in replies.items()}
        for index in range(check_count)
    ]
    networks = dict.fromkeys(replies, network)
    return [compute_reverse_fidelity(nodes, study.training, networks, check)[0] for check in [*checks, replies]]


def check_subgroup_intervals(teacher: SyntheticTeacher, node: TrainedNode) -> np.ndarray:
    """Return the coverage and mean width of intervals for random subgroups' shares, and for their differences.

    A subgroup is a level of each of two parents. It is compared with the other levels of the second parent.
    """
    node_context, rng = node.node_context, create_rng(node.node_context.seed, "subgroups")
    profiles, fitted = node_context.candidate_profiles, node.fit.node
    variants = [fitted, *map(fitted.select_draw, range(32))]
    shares = [node_context.predict_probabilities(variant, profiles) for variant in variants]
    expected = teacher.conditional(node.name, node_context.to_columns(profiles))
    contrasts = []
    while len(contrasts) < _SUBGROUP_COUNT:
        first, second = (profiles == rng.choice(profiles)).T[rng.choice(profiles.shape[1], 2, replace=False)]
        if min((inside := first & second).sum(), (outside := first & ~second).sum()) >= _MIN_SUBGROUP_SIZE:
            contrasts.append([inside / inside.sum(), inside / inside.sum() - outside / outside.sum()])
    true_values, estimates, *draws = np.moveaxis(np.tensordot(contrasts, [expected, *shares], (2, 1)), 2, 0)
    low, high = compute_interval(estimates, draws, bounds=(-1, 1))
    return np.array([(low <= true_values) & (true_values <= high), high - low]).mean(axis=(1, 3))
