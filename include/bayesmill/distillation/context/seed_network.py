"""Builds the seed network: a chain of tables that holds the joint distribution of the context attributes."""

import math

import numpy as np

from bayesmill.distillation.context.columns import ContextRecords, read_context_records
from bayesmill.distillation.context.smoothing import MIN_EXACT_RECORDS, smooth_joint
from bayesmill.distillation.context.table_kind import count_records
from bayesmill.distillation.study import ContextSpec
from bayesmill.errors import TooLarge
from bayesmill.inputs.tables import UserTable
from bayesmill.network.chains import CONTEXT_SMOOTHED, build_chain
from bayesmill.network.model import Network
from bayesmill.progress import logger

MAX_CELLS = 2**22


def build_seed_network(context: ContextSpec, table: UserTable) -> Network:
    """Census cells keep their exact joint. Microdata is smoothed if any combination has few records."""
    records = read_context_records(context, table)
    joint, is_smoothed = _tabulate_joint(records, records.weights, table.source_name), False
    counts = count_records(context, table, records)
    min_count = math.inf if counts is None else _tabulate_joint(records, counts, table.source_name).min()
    # One-way margins are kept exactly, so a single attribute leaves nothing to smooth.
    if counts is not None and min_count < MIN_EXACT_RECORDS and joint.squeeze().ndim > 1:
        logger.info("%s: read as microdata of %s people, and smoothed.", table.source_name, f"{counts.sum():,.0f}")
        joint, is_smoothed = smooth_joint(records.columns, joint.shape, records.weights, counts), True
    return Network(build_chain(records.variables, joint), metadata={**records.metadata, CONTEXT_SMOOTHED: is_smoothed})


def build_exact_network(context: ContextSpec, table: UserTable) -> Network:
    """Return the unsmoothed joint, which can identify individuals. It is only compared with a run's frozen context."""
    records = read_context_records(context, table)
    return Network(build_chain(records.variables, _tabulate_joint(records, records.weights, table.source_name)))


def _tabulate_joint(records: ContextRecords, weights: np.ndarray, source_name: str) -> np.ndarray:
    shape = tuple(len(variable.states) for variable in records.variables)
    if (cell_count := math.prod(shape)) > MAX_CELLS:
        raise TooLarge(
            f"{source_name}: the context attributes have {cell_count:,} combinations, and the limit is {MAX_CELLS:,}. "
            "Use fewer attributes, or fewer levels."
        )
    return np.bincount(np.ravel_multi_index(records.columns, shape), weights, cell_count).reshape(shape)
