"""Fits a question's node in two stages, so that the second can overlap the next question's calls."""

from dataclasses import dataclass

from bayesmill.distillation.elicitation.profile_selection import list_unasked_levels
from bayesmill.distillation.fidelity.cross_validation import predict_out_of_fold
from bayesmill.distillation.fitting.family_selection import fit_best_family, update_latent_classes
from bayesmill.distillation.fitting.omitted_interactions import add_omitted_interactions
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit
from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode
from bayesmill.progress import logger
from bayesmill.seeding import derive_seed
from bayesmill.steps.distillation.workspace import DistillationWorkspace


@dataclass(frozen=True, eq=False)
class PendingFit:
    """A node whose weights are final, and which is not stored yet."""

    fit: NodeFit
    #: The network up to the node, if its question has a topline. `fit` then has its final draws too.
    calibrated: Network | None
    #: The network from which the next profiles are sampled.
    network: Network


def start_fit(workspace: DistillationWorkspace, name: str) -> PendingFit | None:
    """Compute only what the next design depends on. Return None if the question's fit is stored."""
    if workspace.is_fitted(name):
        return None
    node_context, answers = workspace.get_node_context(name), workspace.read_training_answers(name)
    if levels := list_unasked_levels(node_context, answers.profiles):
        logger.warning(
            "No reply to %s covers %d levels of its parents, such as %s, so their effects are the prior's. To ask "
            "them, start a run with `method: efficient`, a larger `multiple` and `reuse: none`.",
            name,
            len(levels),
            levels[0],
        )
    fit = fit_best_family(node_context, answers, workspace.plan.families)
    if workspace.study.get_question(name).topline:
        # Calibration also shifts each draw.
        fit = add_omitted_interactions(node_context, answers, fit)
    calibrated = calibrate_to_topline(workspace, node_context, fit.node)
    network = node_context.network.replace_node(fit.node) if calibrated is None else calibrated
    return PendingFit(fit, calibrated, workspace.plan.append_unelicited_nodes(network))


def finish_fit(workspace: DistillationWorkspace, pending: PendingFit) -> None:
    """Widen the draws, cross-validate, update the latent classes, and store the results."""
    fit, name, names = pending.fit, pending.fit.node.variable.name, workspace.plan.question_names
    node_context, out_of_fold, latent_classes = workspace.get_node_context(name), None, None
    if pending.calibrated is None:
        fit = add_omitted_interactions(node_context, workspace.read_training_answers(name), fit)
    if workspace.study.training.is_cross_validated:
        designed, validation = (workspace.read_replies(name, split).answers for split in workspace.training_splits)
        out_of_fold = predict_out_of_fold(node_context, fit.node.family, designed, validation)
    # A run of release 0.1.0 keeps its fit, on which its remaining designs depend.
    if workspace.plan.version > 1 and name != names[-1]:
        replies = {other: workspace.read_training_answers(other) for other in names[: names.index(name) + 1]}
        latent_classes = update_latent_classes(node_context, replies)
    workspace.write_fit(fit, pending.calibrated, out_of_fold, latent_classes)
    logger.info("Fitted %s (%d of %d)", name, names.index(name) + 1, len(names))


def calibrate_to_topline(
    workspace: DistillationWorkspace, node_context: NodeContext, node: LogitNode
) -> Network | None:
    """Return the calibrated network up to `node`, or None if its question has no topline."""
    name, seed = node_context.name, derive_seed(node_context.seed, "topline")
    if not (topline := workspace.study.get_question(name).topline):
        return None
    from bayesmill.steps.adjustment import calibrate

    try:
        return calibrate(node_context.network.replace_node(node), {name: topline}, seed)
    except InputError as error:
        raise InputError(
            f"The topline of {name}: {error} Then reuse the run {workspace.run.run_id}, whose replies are kept."
        ) from None
