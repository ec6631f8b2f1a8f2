"""Unweighted samples of a network, as state codes, given evidence, tilts and context rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from bayesmill.errors import ImpossibleEvidence, InputError, TooLarge
from bayesmill.inference.sampling.assembler import count_untabulated_nodes
from bayesmill.inference.sampling.backward import MAX_ELIMINATION_CELLS, build_exact_program
from bayesmill.inference.sampling.conditions import ConditionedNetwork
from bayesmill.inference.sampling.context_sampling import ContextSampler
from bayesmill.inference.sampling.feasibility import ImpossibleProfile, build_impossible_error, check_forced_states
from bayesmill.inference.sampling.metropolis import (
    ROW_BITS,
    MetropolisSampler,
    build_trained_sampler,
    build_untrained_sampler,
)
from bayesmill.inference.sampling.mixture import MixtureProgram
from bayesmill.inference.sampling.program import CodeBuffer, SamplingProgram, create_counters, derive_stream_key
from bayesmill.inference.sampling.threads import CHUNK_ROWS, run_in_chunks
from bayesmill.network.context_support import extend_context_support
from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns
from bayesmill.seeding import create_rng

#: The limit on both `start` and `rows`, so that their sum fits in `ROW_BITS`.
MAX_ROWS = 2**ROW_BITS // 2
#: Up to this many missing-value patterns each get a program, if all of those programs are exact.
MAX_EXACT_PATTERNS = 1000
#: From this many context rows per pattern, training a proposal for each pattern costs less than one for each row.
_MIN_ROWS_PER_TRAINED_PATTERN = 20_000
#: With more large fitted nodes, a pattern's proposal takes up to minutes to train, and is worse than a row's own.
_MAX_TRAINED_NODES = 24
#: Stands for the work of a row that `ContextSampler` draws, when chunks and batches are sized.
_NOMINAL_CHAIN_LENGTH = 64
#: Bounds the memory of the exact programs that are built beside a `ContextSampler`.
_MAX_FALLBACK_CELLS = 2**18


@dataclass(frozen=True)
class _PatternSampler:
    """Samples the rows whose context has one missing-value pattern."""

    filled_variables: np.ndarray
    program: SamplingProgram | MixtureProgram
    metropolis: MetropolisSampler | None = None

    def draw_rows(self, key: np.uint64, rows: np.ndarray, context: np.ndarray, codes: CodeBuffer, offset: int) -> None:
        context = context[self.filled_variables]
        counters = self.metropolis.select_counters(key, rows, context) if self.metropolis else rows
        self.program.draw_rows(key, counters, context, codes, offset)


class RowSampler:
    """Builds its programs once, then samples any range of rows. Row i depends only on the seed and i.

    Row i takes context row i modulo the context's length. A context code of -1 is missing, and is sampled.
    """

    def __init__(
        self,
        network: Network,
        evidence: Mapping[str, int] | None = None,
        context: CodeColumns | None = None,
        format_row_location: Callable[[int], str] = lambda row: f"Context row {row + 1}",
    ) -> None:
        self._network = extend_context_support(network) if evidence or context else network
        self._evidence, self._format_row_location = dict(evidence or {}), format_row_location
        context = self._validate_context(context or {})
        self._context_names = tuple(context)
        self._context = np.array(list(context.values()), np.int32) if context else np.empty((0, 1), np.int32)
        filled_masks, self._pattern_indices = _find_unique_columns(self._context >= 0)
        self._patterns = [np.flatnonzero(mask) for mask in filled_masks.T]
        self._samplers: dict[int, _PatternSampler] = {}
        self._context_sampler: ContextSampler | None = None
        with self._report_impossible_row():
            if not self._build_pattern_samplers():
                self._build_context_sampler()

    @property
    def chain_length(self) -> int:
        """The maximum number of proposals per row. It is 1 if sampling is exact."""
        if self._context_sampler:
            return _NOMINAL_CHAIN_LENGTH
        return max(sampler.metropolis.chain_length if sampler.metropolis else 1 for sampler in self._samplers.values())

    def sample_rows(
        self, row_count: int, seed: int = 0, start: int = 0, threads: int | None = None
    ) -> dict[str, np.ndarray]:
        """Return `row_count` rows from index `start`, in the network's order: int8, or int32 above 127 states."""
        validate_sample_arguments(row_count, seed, start, threads)
        program = (self._context_sampler or self._samplers[0]).program
        key, codes = derive_stream_key(seed, "rows"), program.allocate_codes(row_count)

        def draw_chunk(offset: int, count: int) -> None:
            self._draw_rows(key, create_counters(int(start) + offset, count), codes, offset)

        chunk_rows = max(256, CHUNK_ROWS // self.chain_length)
        chunk_rows *= 1 if self._context_sampler else min(len(self._samplers), 16)
        with self._report_impossible_row():
            run_in_chunks(draw_chunk, row_count, threads, chunk_rows)
        columns = codes.to_columns()
        return {name: columns[name] for name in self._network.names}

    def _draw_rows(self, key: np.uint64, rows: np.ndarray, codes: CodeBuffer, offset: int) -> None:
        if not self._context_names and not self._context_sampler:
            self._samplers[0].draw_rows(key, rows, np.empty((0, len(rows)), np.int32), codes, offset)
            return
        context_rows = (rows % np.uint64(self._context.shape[1])).astype(np.intp)
        if len(self._patterns) == 1 and not self._context_sampler:
            self._samplers[0].draw_rows(key, rows, self._context[:, context_rows], codes, offset)
            return
        pending = np.arange(len(rows))
        if self._context_sampler:
            filled, is_unfilled = self._context_sampler.fill_ancestors(key, rows, self._profile_indices[context_rows])
            self._context_sampler.program.draw_rows(key, rows, filled, codes, offset)
            pending = pending[is_unfilled]
        for index, group in _group_indices(self._pattern_indices[context_rows[pending]]):
            members, sampler = pending[group], self._get_pattern_sampler(index)
            group_codes = sampler.program.allocate_codes(len(members))
            sampler.draw_rows(key, rows[members], self._context[:, context_rows[members]], group_codes, 0)
            codes.put_rows(offset + members, group_codes)

    def _build_pattern_samplers(self) -> bool:
        """Give each pattern its own sampler. Return False instead if `ContextSampler` is faster."""
        pattern_count = len(self._patterns)
        if pattern_count > MAX_EXACT_PATTERNS:
            return False
        can_train = pattern_count <= max(self._context.shape[1] // _MIN_ROWS_PER_TRAINED_PATTERN, 1)
        programs = {}
        # The patterns with the fewest filled cells are the likeliest to have no exact program.
        for index in sorted(range(pattern_count), key=lambda index: len(self._patterns[index])):
            programs[index] = self._build_exact_program(index, max(MAX_ELIMINATION_CELLS // pattern_count, 2**16))
            if not programs[index] and not can_train:
                return False
        samplers = {}
        for index in range(pattern_count):
            if not (sampler := self._build_sampler(index, programs[index])) and self._is_costly_to_train():
                return False
            samplers[index] = sampler or self._train_sampler(index)
        self._samplers = samplers
        return True

    def _is_costly_to_train(self) -> bool:
        return count_untabulated_nodes(self._network) > _MAX_TRAINED_NODES

    def _build_context_sampler(self) -> None:
        profiles, self._profile_indices = _find_unique_columns(self._context)
        patterns = np.empty(profiles.shape[1], np.intp)
        patterns[self._profile_indices] = self._pattern_indices
        # The more profiles share a pattern, the sooner training its proposal costs less than their pilot samples.
        sizes = np.ones_like(patterns) if self._is_costly_to_train() else np.bincount(patterns)[patterns]
        self._context_sampler = ContextSampler(self._network, self._evidence, self._context_names, profiles, sizes)
        for row in np.flatnonzero(self._context_sampler.is_impossible[self._profile_indices])[:1]:
            index = self._pattern_indices[row]
            raise build_impossible_error(self._build_conditions(index), self._context[self._patterns[index], row])

    def _get_pattern_sampler(self, index: int) -> _PatternSampler:
        """Beside a `ContextSampler`, a pattern gets a sampler only once it has a row whose evidence is too rare."""
        if not (sampler := self._samplers.get(index)):
            program = self._build_exact_program(index, _MAX_FALLBACK_CELLS)
            sampler = self._build_sampler(index, program) or self._train_sampler(index)
            if len(self._samplers) < MAX_EXACT_PATTERNS:
                self._samplers[index] = sampler
        return sampler

    def _build_conditions(self, index: int) -> ConditionedNetwork:
        names = tuple(self._context_names[variable] for variable in self._patterns[index])
        return ConditionedNetwork(self._network, self._evidence, names)

    def _build_exact_program(self, index: int, max_cells: int) -> SamplingProgram | None:
        return build_exact_program(self._build_conditions(index), self._network.names, max_cells)

    def _list_profiles(self, index: int) -> np.ndarray:
        return _find_unique_columns(self._context[np.ix_(self._patterns[index], self._pattern_indices == index)])[0]

    def _train_sampler(self, index: int) -> _PatternSampler:
        metropolis = build_trained_sampler(self._build_conditions(index), _shuffle_columns(self._list_profiles(index)))
        return _PatternSampler(self._patterns[index], metropolis.program, metropolis)

    def _build_sampler(self, index: int, program: SamplingProgram | None) -> _PatternSampler | None:
        """Sample from the exact `program` if there is one. Return None if the pattern needs a trained proposal."""
        pattern, model, profiles = self._patterns[index], self._build_conditions(index), self._list_profiles(index)
        check_forced_states(model, profiles)
        if program is None:
            metropolis = build_untrained_sampler(model, _shuffle_columns(profiles))
            return _PatternSampler(pattern, metropolis.program, metropolis) if metropolis else None
        counters = create_counters(0, profiles.shape[1])
        log_weights = program.compute_log_weights(derive_stream_key(0), counters, profiles)
        if log_weights.min() == -np.inf:
            raise build_impossible_error(model, profiles[:, log_weights.argmin()])
        return _PatternSampler(pattern, program)

    def _validate_context(self, context: CodeColumns) -> dict[str, np.ndarray]:
        """Return `context` in the network's order, without the variables of the evidence."""
        network, evidence = self._network, self._evidence
        for columns, min_code in (({name: np.array(code) for name, code in evidence.items()}, 0), (context, -1)):
            for name, codes in columns.items():
                if not min_code <= codes.min() <= codes.max() < (count := len(network.states(name))):
                    raise InputError(f"{name} has {count} states, so its codes must be from {min_code} to {count - 1}.")
        for name in (name for name in context if name in evidence):
            codes, states = context[name], network.states(name)
            for row in np.flatnonzero((codes >= 0) & (codes != evidence[name]))[:1]:
                raise ImpossibleEvidence(
                    f"{self._format_row_location(row)} has {name}={states[codes[row]]}, but "
                    f"{name}={states[evidence[name]]} is given. Remove the rows that differ, or {name} from `given`."
                )
        return {name: context[name] for name in network.names if name in context and name not in evidence}

    @contextmanager
    def _report_impossible_row(self) -> Iterator[None]:
        try:
            yield
        except ImpossibleProfile as error:
            if not error.codes:
                raise ImpossibleEvidence(str(error)) from None
            profile = np.array([error.codes.get(name, -1) for name in self._context_names])
            row = int((profile == self._context.T).all(axis=1).argmax())
            raise ImpossibleEvidence(f"{self._format_row_location(row)}: {error} Correct or remove the row.") from None


def sample_codes(
    network: Network,
    row_count: int,
    seed: int = 0,
    *,
    start: int = 0,
    evidence: Mapping[str, int] | None = None,
    context: CodeColumns | None = None,
    threads: int | None = None,
) -> dict[str, np.ndarray]:
    """Return `row_count` rows from index `start`. The first of them takes the first row of `context`."""
    aligned_context = {name: np.roll(codes, start) for name, codes in (context or {}).items() if row_count}
    return RowSampler(network, evidence, aligned_context).sample_rows(row_count, seed, start, threads)


def validate_sample_arguments(row_count: object, seed: object, start: object = 0, threads: object = None) -> None:
    if not isinstance(seed, Integral):
        raise InputError(f"`seed` must be an integer, not {seed!r}.")
    arguments = (("rows", row_count, 0), ("start", start, 0), ("threads", 1 if threads is None else threads, 1))
    for name, value, minimum in arguments:
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
            raise InputError(f"`{name}` must be an integer of at least {minimum}, not {value!r}.")
        if int(value) > MAX_ROWS:
            raise TooLarge(f"`{name}` is {value:,}, and the limit is {MAX_ROWS:,}.")


def _find_unique_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique columns of `table`, and the index of each column among them."""
    if not len(table):
        return table[:, :1], np.zeros(table.shape[1], np.intp)
    # Comparing whole columns as bytes is many times faster than np.unique along an axis.
    packed = np.ascontiguousarray(table.T).view(f"V{len(table) * table.itemsize}").ravel()
    _, first_indices, inverse = np.unique(packed, return_index=True, return_inverse=True)
    return table[:, first_indices], inverse


def _shuffle_columns(profiles: np.ndarray) -> np.ndarray:
    """A pilot sample takes the leading profiles."""
    return create_rng(0, "profiles").permutation(profiles, axis=1)


def _group_indices(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct label, in ascending order, with the indices at which it occurs."""
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(members):
            yield int(labels[members[0]]), members
