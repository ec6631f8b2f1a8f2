"""A mixture of trained proposals, with a pilot sample that measures its efficiency and the mass that it misses."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayesmill.inference.exact.factors import log_sum_exp
from bayesmill.inference.sampling.mixture import MixtureProgram
from bayesmill.inference.sampling.program import CodeBuffer, create_counters, derive_stream_key
from bayesmill.inference.sampling.proposal import EXPLORATION_RATE, AdaptiveProposal

_PILOT_ROWS = 4096
#: A row with this multiple of the typical weight is sampled too rarely to affect the standard errors.
_MISSED_WEIGHT_RATIO = 20
_MAX_UPWEIGHTING = 1e4
#: The total mixture weight that is split equally, so that a minor mode is still sampled often.
_UNIFORM_FRACTION = 0.2
_Z_THRESHOLD = 4


class MixtureProposal:
    """The pilot sample's weights have shape (profiles, `_PILOT_ROWS`)."""

    def __init__(
        self, proposals: Sequence[AdaptiveProposal], mixture_weights: np.ndarray, profiles: np.ndarray
    ) -> None:
        self.proposals, self._mixture_weights, self._profiles = proposals, mixture_weights, profiles
        self._program = self.build_program(EXPLORATION_RATE)
        self._context = profiles.repeat(_PILOT_ROWS, axis=1)
        self._codes = self._program.allocate_codes(self._context.shape[1])
        key, counters = derive_stream_key(0, "trial"), create_counters(0, len(self._codes))
        log_weights = self._program.compute_log_weights(key, counters, self._context, self._codes)
        self._log_weights = log_weights.reshape(-1, _PILOT_ROWS)
        #: The estimated log marginal likelihood of each profile.
        self.log_evidence = _compute_log_mean(self._log_weights)
        self._weights = np.exp(self._log_weights - np.nan_to_num(self.log_evidence)[:, None]) / _PILOT_ROWS
        squares = np.square(self._weights).sum(axis=1)
        self._effective_sizes = 1 / np.where(squares > 0, squares, 1)

    def build_program(self, exploration: float, outputs: Iterable[str] = ()) -> MixtureProgram:
        components = [proposal.build_program(exploration, outputs) for proposal in self.proposals]
        return MixtureProgram(components, self._mixture_weights)

    @property
    def efficiency(self) -> float:
        """The effective sample size per sampled row."""
        return float(self._effective_sizes.mean()) / _PILOT_ROWS

    @property
    def lookup_count(self) -> int:
        """The number of table lookups needed to weight one row."""
        return sum(len(component.lookups) for component in self._program.components)

    def has_lower_evidence(self, other: MixtureProposal) -> bool:
        """Whether `log_evidence` is below that of `other` by more than `_Z_THRESHOLD` standard errors."""
        margin = _Z_THRESHOLD * sum(np.sqrt(np.sum(1 / mixture._effective_sizes)) for mixture in (self, other))
        return bool(self.log_evidence.sum() + margin < other.log_evidence.sum())

    def estimate_marginal(self, name: str, state_count: int) -> np.ndarray:
        return np.bincount(self._codes.to_columns()[name], self._weights.ravel(), state_count) / len(self._weights)

    def estimate_missed_mass(self, other: MixtureProposal) -> float:
        """Return the posterior mass that `other` samples and this mixture almost never does, for the worst profile."""
        log_weights = self._program.reweight_rows(other._codes, other._context).reshape(-1, _PILOT_ROWS)
        typical_log_weights = self.log_evidence + np.log(_PILOT_ROWS / self._effective_sizes)
        is_missed = log_weights > typical_log_weights[:, None] + np.log(_MISSED_WEIGHT_RATIO)
        log_mass = _compute_log_mean(np.where(is_missed, other._log_weights, -np.inf))
        has_mass = log_mass > -np.inf
        return float(np.exp(log_mass[has_mass] - np.logaddexp(log_mass, self.log_evidence)[has_mass]).max(initial=0))

    def compute_log_weight_offset(self, codes: CodeBuffer, profile_indices: np.ndarray) -> np.ndarray:
        """A `LogWeightOffset` that upweights each row by the factor by which this mixture undersamples it."""
        log_weights = self._program.reweight_rows(codes, self._profiles[:, profile_indices])
        return (log_weights - np.nan_to_num(self.log_evidence)[profile_indices]).clip(0, np.log(_MAX_UPWEIGHTING))

    def merge_components(self, other: MixtureProposal) -> MixtureProposal:
        """Return a mixture of both, whose weights are one expectation-maximization step from equal weights."""
        proposals = [*self.proposals, *other.proposals]
        equal = MixtureProposal(proposals, np.full(len(proposals), 1 / len(proposals)), self._profiles)
        weights, log_weights = equal._weights.ravel(), equal._log_weights.ravel()
        is_positive = weights > 0
        by_component = np.array([q.reweight_rows(equal._codes, equal._context) for q in equal._program.components])
        masses = np.exp(log_weights[is_positive] - by_component[:, is_positive]) @ weights[is_positive]
        mixture_weights = (1 - _UNIFORM_FRACTION) * masses / (masses.sum() or 1) + _UNIFORM_FRACTION / len(proposals)
        return MixtureProposal(proposals, mixture_weights / mixture_weights.sum(), self._profiles)


def _compute_log_mean(log_weights: np.ndarray) -> np.ndarray:
    return log_sum_exp(log_weights, (1,)) - np.log(log_weights.shape[1])
