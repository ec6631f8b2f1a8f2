"""A sampling program: the steps that sample and weight one row, packed into flat arrays for the kernel.

The generator is counter-based, so a key and a counter identify a row. Arrays of codes have shape (variables, rows).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmill.inference.sampling import kernels
from bayesmill.inference.sampling.simd import VECTOR_PADDING
from bayesmill.seeding import derive_seed

MAX_INT8_STATES = 127
EMPTY_ARRAY = np.empty(0)
NO_CONTEXT = np.empty((0, 0), np.int32)

#: From this many rows in one call, guide tables save more time than building them takes.
MIN_GUIDED_ROWS = 2**14

_CACHE_LINE_BYTES = 64
_NO_GUIDE = np.empty(0, np.int8)


@dataclass(frozen=True)
class CodeBuffer:
    """Sampled state codes. `names` lists the narrow (int8) variables, then the wide (int32) ones."""

    names: Sequence[str]
    narrow: np.ndarray
    wide: np.ndarray

    def __len__(self) -> int:
        return self.narrow.shape[1]

    def put_rows(self, indices: np.ndarray, rows: CodeBuffer) -> None:
        self.narrow[:, indices], self.wide[:, indices] = rows.narrow, rows.wide

    def to_columns(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, (*self.narrow, *self.wide), strict=True))


NO_CODES = CodeBuffer((), np.empty((0, 0), np.int8), np.empty((0, 0), np.int32))


@dataclass(frozen=True)
class TrainingStep:
    """Kernel settings for one step of training a proposal."""

    #: Inverse temperatures of the hidden nodes' distributions and of the likelihoods.
    prior_exponent: float = 1.0
    likelihood_exponent: float = 1.0
    #: The log-weight of each factor of probability 0.
    violation_log_weight: float = -np.inf
    #: If given, the gradient of Σ gradient_weights · log q(row) is added to `gradient`.
    gradient_weights: np.ndarray | None = None
    gradient: np.ndarray | None = None


_NO_TRAINING = TrainingStep()


@dataclass(frozen=True, eq=False)
class SamplingProgram:
    #: Variable names by slot, narrow variables first.
    slots: Sequence[str]
    narrow_count: int
    steps: np.ndarray
    #: For each table: its offset in `values`, and its start and end in `strides`.
    lookups: np.ndarray
    #: For each axis of each table: a slot and a stride.
    strides: np.ndarray
    values: np.ndarray
    #: The probability mass that each proposal step spreads uniformly over the states.
    exploration: float

    def allocate_codes(self, row_count: int) -> CodeBuffer:
        narrow = np.empty((self.narrow_count, row_count), np.int8)
        return CodeBuffer(self.slots, narrow, np.empty((len(self.slots) - self.narrow_count, row_count), np.int32))

    def draw_rows(
        self,
        key: np.uint64,
        counters: np.ndarray,
        context: np.ndarray = NO_CONTEXT,
        codes: CodeBuffer = NO_CODES,
        offset: int = 0,
        log_weights: np.ndarray = EMPTY_ARRAY,
        training: TrainingStep = _NO_TRAINING,
        replay: bool = False,
    ) -> None:
        """Sample one row per counter into `codes` and `log_weights`, from index `offset`. Either may be empty."""
        table_count, lane_count = self._max_step_size
        buffers = (
            _allocate_block(len(self.slots), np.uint32),
            _allocate_block(table_count, np.uint32),
            allocate_aligned(kernels.BLOCK_ROWS, np.uint64),
            _allocate_block(lane_count),
            _allocate_block(lane_count),
            _allocate_block(kernels.SCRATCH_COUNT),
        )
        gradients = (EMPTY_ARRAY,) * 2 if training.gradient is None else (training.gradient_weights, training.gradient)
        guide = self._guide if len(counters) >= MIN_GUIDED_ROWS and len(codes) and not replay else _NO_GUIDE
        kernels.run_program(
            (self.steps, self.lookups, self.strides, self.values, guide, self.exploration),
            buffers,
            key,
            counters,
            np.ascontiguousarray(context, np.int32),
            (codes.narrow, codes.wide, offset, log_weights, replay),
            (training.prior_exponent, training.likelihood_exponent, training.violation_log_weight, *gradients),
        )

    def compute_log_weights(
        self,
        key: np.uint64,
        counters: np.ndarray,
        context: np.ndarray = NO_CONTEXT,
        codes: CodeBuffer = NO_CODES,
        training: TrainingStep = _NO_TRAINING,
    ) -> np.ndarray:
        """Sample one row per counter, and return its log p/q."""
        log_weights = np.empty(len(counters))
        self.draw_rows(key, counters, context, codes, log_weights=log_weights, training=training)
        return log_weights

    def reweight_rows(self, codes: CodeBuffer, context: np.ndarray) -> np.ndarray:
        """Return log p/q, with this program as q, for rows that another program sampled."""
        log_weights, counters = np.empty(len(codes)), create_counters(0, len(codes))
        self.draw_rows(np.uint64(0), counters, context, codes, log_weights=log_weights, replay=True)
        return log_weights

    @cached_property
    def _guide(self) -> np.ndarray:
        """The guide tables of all steps. They speed up table steps, and change no row."""
        guide = np.empty(self.steps["guide_end"].max(initial=0), np.int8)
        kernels.fill_guide(self.steps, self.lookups, self.values, guide)
        return guide

    @cached_property
    def _max_step_size(self) -> tuple[int, int]:
        """The maximum number of tables, and of lanes, in a step."""
        opcodes = (kernels.DRAW_LOGITS, kernels.DRAW_PROPOSAL, kernels.SCORE_LOGITS)
        logit_steps = self.steps[np.isin(self.steps["opcode"], opcodes)]
        lane_counts = logit_steps["state_count"] + logit_steps["tanh_count"] + logit_steps["square_count"]
        table_counts = self.steps["end"] - self.steps["node_start"]
        return int(table_counts.max(initial=0)), int(lane_counts.max(initial=0)) + VECTOR_PADDING


def allocate_aligned(size: int, dtype: type = np.float64) -> np.ndarray:
    """Return an uninitialized array that starts on a cache line, so that no vector load crosses one."""
    padded: np.ndarray = np.empty(size + _CACHE_LINE_BYTES, dtype)
    return padded[-padded.ctypes.data % _CACHE_LINE_BYTES // padded.itemsize :][:size]


def _allocate_block(array_count: int, dtype: type = np.float64) -> np.ndarray:
    return allocate_aligned(array_count * kernels.BLOCK_ROWS, dtype).reshape(array_count, kernels.BLOCK_ROWS)


def derive_stream_key(seed: int, *purpose: str | int) -> np.uint64:
    return np.uint64(derive_seed(seed, *purpose))


def create_counters(start: int, count: int) -> np.ndarray:
    return np.arange(start, start + count, dtype=np.uint64)
