"""A distillation's frozen plan and its artifacts: the profiles, replies and fitted nodes in the run's work files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from typing import Any, Literal, Self

import numpy as np

from bayesmill.distillation.elicitation.allocation import CallAllocation, allocate_calls, count_default_reverse_calls
from bayesmill.distillation.elicitation.elicitor import ElicitationResult
from bayesmill.distillation.elicitation.profile_selection import WeightedProfiles, build_node_context
from bayesmill.distillation.elicitation.prompts import PROMPT_VERSION
from bayesmill.distillation.elicitation.signatures import compute_question_signatures, compute_reverse_signature
from bayesmill.distillation.fidelity.full_conditionals import restrict_to_scope
from bayesmill.distillation.fidelity.scoring import TrainedNode
from bayesmill.distillation.fitting.latent_classes import LatentClasses
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TeacherAnswers
from bayesmill.distillation.questions import build_unfitted_network
from bayesmill.distillation.study import Study
from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.network.formats import deserialize_network, serialize_network
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Node, TableNode
from bayesmill.steps.runs.run import Run, find_run, open_run
from bayesmill.store.base import Store

RUN_KIND = "distill"
CONTEXT_KEY = "context.json"
#: The version of the artifacts and the frozen spec.
FORMAT_VERSION = 1
#: The version of the allocation, the design and the default fit. Release 0.1.0 froze none, which stands for 1.
PLAN_VERSION = 2
_FAILED_ATTEMPTS_KEY = "teacher/failed_tries.json"

#: A design holds the profiles of one or more splits, and a split holds the replies to them.
type Design = Literal["design", "reverse_design"]
type Split = Literal["train", "holdout", "reverse"]
_SPLITS_BY_DESIGN: dict[Design, tuple[Split, ...]] = {"design": ("train", "holdout"), "reverse_design": ("reverse",)}


@dataclass(frozen=True, eq=False)
class DistillationPlan:
    """The values that a study and its seed network determine before any call."""

    study: Study
    context: Network
    #: A run keeps its version, so that it resumes with the calls that it planned.
    version: int = PLAN_VERSION
    #: For a question whose reverse replies come from a run with fewer variables: that run's variables.
    reverse_scopes: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def from_frozen_spec(cls, study: Study, context: Network, spec: Mapping[str, Any]) -> Self:
        return cls(study, context, spec.get("plan_version", 1), spec.get("reverse_scopes", {}))

    def serialize_fields(self) -> dict[str, Any]:
        """Return the part of the frozen spec that `from_frozen_spec` reads."""
        return {"plan_version": self.version, "reverse_scopes": self.reverse_scopes}

    @property
    def families(self) -> list[str]:
        training = self.study.training
        if self.version == 1 and training.method == "efficient":
            return training.families or ["main_effects", "interactions"]
        return training.candidate_families

    @property
    def reverse_quota(self) -> int | None:
        """The reverse calls of each question, or None if `reverse_holdout` is spread over them at random."""
        if (total := self.study.training.reverse_holdout) is None:
            return count_default_reverse_calls(self.study)
        return math.ceil(total / len(self.question_names)) if self.reverse_scopes else None

    def count_reverse_calls(self, names: Sequence[str]) -> int:
        """Return the most calls that the reverse check makes for the questions `names`."""
        if self.reverse_quota is None:
            return (self.study.training.reverse_holdout or 0) * bool(names)
        return self.reverse_quota * len(names)

    def restrict_to_reverse_scopes(self, network: Network) -> dict[str, Network]:
        """Return, for each question, the part of `network` that its reverse profiles describe."""
        return {name: restrict_to_scope(network, self.reverse_scopes.get(name)) for name in self.question_names}

    @cached_property
    def unfitted_network(self) -> Network:
        return build_unfitted_network(self.study, self.context)

    @cached_property
    def allocations(self) -> dict[str, CallAllocation]:
        return allocate_calls(self.study, self.unfitted_network, covers_levels=self.version > 1)

    @cached_property
    def signatures(self) -> dict[str, str]:
        return compute_question_signatures(self.study, self.unfitted_network)

    @cached_property
    def _reverse_signatures(self) -> dict[str, str]:
        networks = self.restrict_to_reverse_scopes(self.unfitted_network)
        signatures = {
            network: compute_reverse_signature(self.study, self.signatures, network) for network in {*networks.values()}
        }
        return {name: signatures[network] for name, network in networks.items()}

    @property
    def question_names(self) -> list[str]:
        return [question.name for question in self.study.questions]

    @property
    def parameter_count(self) -> int:
        return sum(allocation.parameter_count for allocation in self.allocations.values())

    def append_unelicited_nodes(self, network: Network) -> Network:
        """Extend a prefix of the study's network up to the next question that the teacher is asked."""
        for node in self.unfitted_network.nodes[len(network) :]:
            if self.study.get_question(node.variable.name).kind == "elicited":
                break
            network = network.replace_node(node)
        return network

    def build_node_context(self, network: Network, name: str) -> NodeContext:
        blank = self.unfitted_network[name]
        assert isinstance(blank, LogitNode)
        node_context = build_node_context(self.study, network, blank, self.allocations[name].draw_count)
        return node_context if self.version > 1 else replace(node_context, covered_parents=frozenset())

    def get_key(self, name: str, artifact: Design | Split) -> str:
        """Return the artifact's store key, which is equal in every run that would send the same prompts."""
        if name not in self.signatures:
            raise InputError(format_unknown_name_message("question", name, self.signatures))
        prefix = self._reverse_signatures[name] if artifact.startswith("reverse") else "forward"
        return f"teacher/{prefix}/{self.signatures[name]}/{artifact}.json"


def open_reused_run(store: Store, study: Study) -> Run | None:
    if study.reuse is None:
        return None
    if (run := open_run(store, study.reuse)).kind != RUN_KIND:
        raise InputError(f"`reuse` names {study.reuse!r}, which is not a distillation. `bayesmill runs` lists runs.")
    return run


class DistillationWorkspace:
    def __init__(self, run: Run) -> None:
        versions = run.spec.get("format"), run.spec.get("prompt_version")
        if run.kind != RUN_KIND or versions != (FORMAT_VERSION, PROMPT_VERSION):
            raise InputError(f"The run {run.run_id!r} is not a distillation that this version of bayesmill can resume.")
        self.run, self.study = run, Study.model_validate(run.spec["study"])
        context = deserialize_network(run.read_input(CONTEXT_KEY), CONTEXT_KEY) if self.study.context else Network(())
        self.plan = DistillationPlan.from_frozen_spec(self.study, context, run.spec)
        self.reused_run = open_reused_run(run.store, self.study)
        #: Item i is the context and the first i questions.
        initial_network = replace(self.plan.unfitted_network, nodes=context.nodes)
        self._networks = [self.plan.append_unelicited_nodes(initial_network)]
        self._design_contexts: dict[str, NodeContext] = {}
        self._node_contexts: dict[str, NodeContext] = {}
        #: Parsed work files by key. Each is read several times in a run.
        self._stored_nodes: dict[str, Network] = {}
        self._training_answers: dict[str, TeacherAnswers] = {}

    def has_artifact(self, name: str, artifact: Design | Split) -> bool:
        key = self.plan.get_key(name, artifact)
        return self.run.has_file(key) and not self._is_outdated(key)

    def _is_outdated(self, key: str) -> bool:
        """Whether the split dropped profiles before `max_tokens` was raised. The ledger has its other replies."""
        if not self.run.cap_changes or not isinstance(record := self.run.read_json(key), dict):
            return False
        return bool(record["dropped"]) and record.get("max_tokens", 0) != self.study.teacher.max_tokens

    def copy_reused_artifacts(self, names: Iterable[str], design: Design) -> None:
        """Copy these questions' `design` and its splits from the reused run, except those that this run has."""
        if (source := self.reused_run) is None:
            return
        for name in names:
            keys = [self.plan.get_key(name, artifact) for artifact in (design, *_SPLITS_BY_DESIGN[design])]
            # Replies are valid only for the profiles of their own design.
            if self.run.has_file(keys[0]) and not self.has_same_design(source, name, design):
                continue
            for key in keys:
                if not self.run.has_file(key) and source.has_file(key):
                    self.run.write_file(key, source.read_file(key))

    def has_same_design(self, other: Run, name: str, design: Design) -> bool:
        key = self.plan.get_key(name, design)
        return self.run.has_file(key) and other.has_file(key) and self.run.read_file(key) == other.read_file(key)

    def write_profiles(self, name: str, design: Design, profile_sets: Sequence[WeightedProfiles]) -> None:
        """Store a design before its first call, so that a resumed run sends the same prompts on any machine."""
        self.run.write_json(self.plan.get_key(name, design), [_encode_arrays(profiles) for profiles in profile_sets])

    def write_replies(self, name: str, split: Split, result: ElicitationResult) -> None:
        record = {
            "run_id": self.run.run_id,
            "answers": _encode_arrays(result.answers),
            "tries": result.attempt_counts.tolist(),
            "dropped": result.dropped_count,
            "unusable": result.unusable_count,
            "max_tokens": self.study.teacher.max_tokens,
        }
        key, names = self.plan.get_key(name, split), self.plan.question_names
        if split in self.training_splits and self.run.has_file(key):
            # A fit depends on its question's replies and on every earlier fit.
            for stale_name in filter(self.is_fitted, names[names.index(name) :]):
                self.run.delete_file(self._get_node_key(stale_name, "fitted"))
        self.run.write_json(key, record)
        self._training_answers.pop(name, None)

    def read_replies(self, name: str, split: Split) -> ElicitationResult:
        record = self._read_split(name, split)
        answers = TeacherAnswers(**_decode_arrays(record["answers"]))
        return ElicitationResult(answers, np.array(record["tries"], int), record["dropped"], record["unusable"])

    @property
    def training_splits(self) -> tuple[Split, ...]:
        return ("train", "holdout") if self.study.training.is_cross_validated else ("train",)

    def read_training_answers(self, name: str) -> TeacherAnswers:
        if name not in self._training_answers:
            answers = (self.read_replies(name, split).answers for split in self.training_splits)
            self._training_answers[name] = reduce(TeacherAnswers.append_validation, answers)
        return self._training_answers[name]

    def read_paying_run_id(self, name: str) -> str:
        """Return the ID of the run that made the question's training calls."""
        return str(self._read_split(name, "train")["run_id"])

    def _read_split(self, name: str, split: Split) -> Any:
        if not self.has_artifact(name, split):
            raise InputError(f"The question {name} has no {split} replies yet. Run its elicit step first.")
        return self.run.read_json(self.plan.get_key(name, split))

    def list_reused_runs(self) -> list[Run]:
        """Follow `reuse` transitively, because a copied reply is only in the ledger of the run that paid for it."""
        runs: dict[str, Run] = {}
        run = self.reused_run
        while run and run.run_id not in runs:
            runs[run.run_id] = run
            run = find_run(run.store, run.spec["study"].get("reuse"))
        return list(runs.values())

    def read_failed_attempts(self) -> dict[str, int]:
        """Count the unusable replies that stopped this run, or else the reused run, by request hash."""
        runs = [run for run in (self.run, self.reused_run) if run is not None and run.has_file(_FAILED_ATTEMPTS_KEY)]
        return dict(runs[0].read_json(_FAILED_ATTEMPTS_KEY)) if runs else {}

    def write_failed_attempts(self, attempt_counts: dict[str, int]) -> None:
        self.run.write_json(_FAILED_ATTEMPTS_KEY, self.read_failed_attempts() | attempt_counts)

    def get_design_context(self, name: str, network: Network | None = None) -> NodeContext:
        """Return the node's context without latent classes. `network` replaces the stored earlier nodes."""
        if name not in self._design_contexts:
            network = self.load_network(self.plan.question_names.index(name)) if network is None else network
            self._design_contexts[name] = self.plan.build_node_context(network, name)
        return self._design_contexts[name]

    def get_node_context(self, name: str) -> NodeContext:
        if name not in self._node_contexts:
            names = self.plan.question_names
            network = self.load_network(index := names.index(name))
            # Earlier versions stored no latent classes.
            record = index and self._read_node(names[index - 1], "fitted").metadata.get("latent_classes")
            latent_classes = LatentClasses.from_record(record) if record else None
            node_context = replace(self.get_design_context(name), network=network, latent_classes=latent_classes)
            self._node_contexts[name] = node_context
        return self._node_contexts[name]

    def load_network(self, question_count: int | None = None) -> Network:
        """Return the context and the first `question_count` questions (None: all), calibrated to their toplines."""
        names = self.plan.question_names[:question_count]
        for name in names[len(self._networks) - 1 :]:
            self._networks.append(self.plan.append_unelicited_nodes(self._extend_network(self._networks[-1], name)))
        return self._networks[len(names)]

    def _extend_network(self, network: Network, name: str) -> Network:
        stored = self._read_node(name, "calibrated" if self.study.get_question(name).topline else "fitted")
        network = network.replace_node(stored[name])
        if adjustments := stored.metadata.get("adjustments"):
            return replace(network, metadata={**network.metadata, "adjustments": adjustments})
        return network

    def is_fitted(self, name: str) -> bool:
        return self.run.has_file(self._get_node_key(name, "fitted"))

    def write_fit(
        self,
        fit: NodeFit,
        calibrated: Network | None,
        out_of_fold: np.ndarray | None,
        latent_classes: LatentClasses | None,
    ) -> None:
        name = fit.node.variable.name
        if calibrated is not None:
            self._write_node(calibrated[name], "calibrated", {"adjustments": calibrated.metadata["adjustments"]})
        metadata: dict[str, Any] = {"order_effect": fit.order_effect, "order_draws": fit.order_draws}
        metadata["out_of_fold"] = out_of_fold
        metadata["latent_classes"] = latent_classes and latent_classes.serialize_arrays()
        self._write_node(fit.node, "fitted", metadata)

    def load_trained_nodes(self) -> list[TrainedNode]:
        return [self.load_trained_node(name) for name in self.plan.question_names]

    def load_trained_node(self, name: str) -> TrainedNode:
        stored = self._read_node(name, "fitted")
        node = stored[name]
        assert isinstance(node, LogitNode)
        fit = NodeFit(node, np.array(stored.metadata["order_effect"]), np.array(stored.metadata["order_draws"]))
        train, holdout = self.read_replies(name, "train"), self.read_replies(name, "holdout")
        out_of_fold = np.array(rows) if (rows := stored.metadata.get("out_of_fold")) else None
        is_cross_validated = self.study.training.is_cross_validated
        return TrainedNode(self.get_node_context(name), fit, train, holdout, is_cross_validated, out_of_fold)

    def _get_node_key(self, name: str, stage: str) -> str:
        return f"{stage}/{self.plan.question_names.index(name)}.json"

    def _write_node(self, node: Node, stage: str, metadata: dict[str, Any]) -> None:
        """Store `node` as a network, with placeholder root nodes as its parents."""
        parents = (self.plan.unfitted_network[name].variable for name in node.parents)
        placeholders = (TableNode(parent, (), np.eye(len(parent.states))[0]) for parent in parents)
        key = self._get_node_key(node.variable.name, stage)
        self.run.write_file(key, serialize_network(Network((*placeholders, node), metadata=metadata), key))
        self._stored_nodes.pop(key, None)

    def _read_node(self, name: str, stage: str) -> Network:
        if not self.is_fitted(name):
            raise InputError(f"The question {name} has not been fitted yet. Run its elicit and fit steps first.")
        if (key := self._get_node_key(name, stage)) not in self._stored_nodes:
            self._stored_nodes[key] = deserialize_network(self.run.read_file(key), key)
        return self._stored_nodes[key]


def read_profiles(run: Run, key: str) -> list[WeightedProfiles]:
    return [WeightedProfiles(**_decode_arrays(record)) for record in run.read_json(key)]


def _encode_arrays(value: WeightedProfiles | TeacherAnswers) -> dict[str, Any]:
    arrays = {field.name: getattr(value, field.name) for field in fields(value)}
    return {name: [array.dtype.kind, array.shape, array.ravel().tolist()] for name, array in arrays.items()}


def _decode_arrays(record: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(values, f"{kind}8").reshape(shape) for name, (kind, shape, values) in record.items()}
