"""Keeps real records out of a publication whose run, or a run that it reuses, froze the exact joint of microdata."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import override

from bayesmill.distillation.fidelity.scoring import TableRow
from bayesmill.errors import InputError
from bayesmill.network.chains import CONTEXT_SMOOTHED
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.model import Network
from bayesmill.progress import logger
from bayesmill.seeding import derive_seed
from bayesmill.steps.distillation.workspace import CONTEXT_KEY, DistillationWorkspace
from bayesmill.steps.runs.run import Run

_PUBLISHABLE_CONTEXT_KEY = "publishable_context.json"


class UnsmoothedContextError(InputError):
    is_resumable = True


class _RebasedWorkspace(DistillationWorkspace):
    """The same fitted nodes on the publishable context, recalibrated to their toplines."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        context = deserialize_network(run.read_file(_PUBLISHABLE_CONTEXT_KEY), _PUBLISHABLE_CONTEXT_KEY)
        self.plan, self._networks = replace(self.plan, context=context), [replace(context, name=self.study.name)]

    @override
    def _extend_network(self, network: Network, name: str) -> Network:
        from bayesmill.steps.adjustment import calibrate

        network = network.replace_node(self._read_node(name, "fitted")[name])
        if topline := self.study.get_question(name).topline:
            return calibrate(network, {name: topline}, derive_seed(self.study.seed, name, "topline"))
        return network


def read_frozen_context(run: Run) -> Network | None:
    return deserialize_network(run.read_input(CONTEXT_KEY), CONTEXT_KEY) if CONTEXT_KEY in run.manifest.inputs else None


def write_publishable_context(run: Run, context: Network) -> None:
    """A run from release 0.1.0 keeps sampling profiles from its frozen joint, so that it repeats no call."""
    if not run.finished and (frozen := read_frozen_context(run)) and CONTEXT_SMOOTHED not in frozen.metadata:
        run.write_file(_PUBLISHABLE_CONTEXT_KEY, serialize_network(context, _PUBLISHABLE_CONTEXT_KEY))


def get_publishable_workspace(workspace: DistillationWorkspace) -> DistillationWorkspace:
    """Return `workspace`, or its equivalent on the context that `write_publishable_context` stored."""
    if not workspace.study.context or CONTEXT_SMOOTHED in workspace.plan.context.metadata:
        return workspace
    if not workspace.run.has_file(_PUBLISHABLE_CONTEXT_KEY):
        raise UnsmoothedContextError(
            f"The run {workspace.run.run_id!r} was planned by release 0.1.0, and its context may identify people. "
            "Run its plan step again, or resume it with `--run-id`. Its replies are kept."
        )
    return _RebasedWorkspace(workspace.run)


def omit_real_profiles(workspace: DistillationWorkspace, rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """Drop the rows of `elicitations` whose profiles were sampled from unsmoothed microdata.

    Blanking `profile` is not sufficient, because `student` and the network together determine it.
    """
    # Pairs of a question's name and whether the split is "reverse".
    omitted: set[tuple[str, bool]] = set()
    if workspace.plan.context.metadata.get(CONTEXT_SMOOTHED):
        for run in (workspace.run, *workspace.list_reused_runs()):
            if (frozen := read_frozen_context(run)) and not frozen.metadata.get(CONTEXT_SMOOTHED):
                omitted |= {
                    (name, is_reverse)
                    for name in workspace.plan.question_names
                    for is_reverse in (False, True)
                    if workspace.has_same_design(run, name, "reverse_design" if is_reverse else "design")
                }
    if omitted:
        logger.info("`elicitations` omits the replies whose profiles were drawn from unsmoothed microdata.")
    return (row for row in rows if (row["node"], row["split"] == "reverse") not in omitted)
