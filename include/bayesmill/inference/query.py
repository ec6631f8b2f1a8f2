"""`query`: a posterior as a DataFrame."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray
from pandas.api.internals import create_dataframe_from_blocks

from bayesmill.errors import InputError
from bayesmill.inference.exact.compiled_query import compute_compiled_posterior
from bayesmill.inference.intervals import compute_interval
from bayesmill.inference.method_selection import DEFAULT_STD_ERROR
from bayesmill.inference.plan import validate_targets
from bayesmill.inference.posterior import check_std_error, compute_posterior
from bayesmill.network.conditions import apply_conditions, encode_conditions
from bayesmill.network.context_support import extend_context_support
from bayesmill.network.interval_scope import get_interval_scopes, get_weakest_scope
from bayesmill.network.intervention import apply_intervention
from bayesmill.network.model import Network
from bayesmill.progress import track_progress
from bayesmill.seeding import derive_seed

#: Each parameter draw is sampled with this multiple of `std_error`, since the interval pools all draws.
_DRAW_ERROR_RATIO = 3
_MAX_CACHED_ROWS = 1024
_VALUE_COLUMNS = ("probability", "std_error", "low", "high")
_STRING_DTYPE = pd.StringDtype("pyarrow", np.nan)

Labels = tuple[str, ...]


def query(
    network: Network,
    targets: str | Sequence[str],
    given: Mapping[str, object] | None = None,
    backend: str = "auto",
    *,
    do: Mapping[str, object] | None = None,
    std_error: float = DEFAULT_STD_ERROR,
    seed: int = 0,
    intervals: bool = False,
) -> pd.DataFrame:
    """Compute the posterior P(targets | do, given).

    Parameters
    ----------
    network
        The network to query.
    targets
        One variable name or several.
    given
        Maps each observed variable's name to its state, or to a list of which any may hold.
    backend
        "auto", "elimination", "pgmpy", "pyagrum", "sampling" or the name of a plug-in. "auto" uses variable
        elimination if that takes at most a second or two, and sampling otherwise.
    do
        An intervention, as a mapping from variable to state. It changes only the variable's descendants, and `given`
        is observed after it.
    std_error
        The maximum standard error of a sampled probability.
    seed
        The random seed for sampling.
    intervals
        Whether to add `low` and `high`, the 95% interval from a distilled network's parameter uncertainty, and
        `interval_scope`, which is "sampling", "teacher" or "population".

    Returns
    -------
    pandas.DataFrame
        One row per joint state, with a column per target, `probability` and `std_error`. `attrs["method"]` is the
        backend that ran.

    Raises
    ------
    InputError
        If a name, state or backend is unknown, `std_error` is not between 0 and 1, a variable is in both `do` and
        `given`, or `do` is set on a steered network.
    ImpossibleEvidence
        If `given` has probability 0.
    TooLarge
        If the targets have too many joint states, or an exact backend would exceed the memory limit.

    Examples
    --------
    >>> import bayesmill
    >>> bayesmill.query(bayesmill.load("asia"), "lung", given={"xray": "yes"})
      lung  probability  std_error
    0  yes     0.488711        0.0
    1   no     0.511289        0.0
    >>> bayesmill.query(bayesmill.load("asia"), "smoke", do={"lung": "yes"})["probability"].tolist()
    [0.5, 0.5]
    """
    network = apply_intervention(extend_context_support(network), do, given)
    names = validate_targets(network, targets)
    conditions = encode_conditions(network, given)
    conditioned, evidence = apply_conditions(network, conditions)
    check_std_error(std_error)
    can_compile = backend in ("auto", "elimination") and len(names) == 1
    if can_compile and (probabilities := compute_compiled_posterior(conditioned, names[0], evidence)) is not None:
        values, method = np.zeros((2, len(probabilities))), "elimination"
        values[0] = probabilities
    else:
        *columns, method = compute_posterior(conditioned, names, evidence, backend, std_error=std_error, seed=seed)
        values = np.reshape(columns, (2, -1))
    if intervals:
        draws, draw_std_error = [], min(std_error * _DRAW_ERROR_RATIO, 0.5)
        with track_progress("Parameter draws", network.draw_count) as advance:
            for index in range(network.draw_count):
                variant, draw_seed = conditioned.select_draw(index), derive_seed(seed, index)
                draw = compute_posterior(variant, names, evidence, backend, std_error=draw_std_error, seed=draw_seed)
                draws.append(draw.probabilities.ravel())
                advance(1)
        values = np.vstack([values, *compute_interval(values[0], draws, values[1])])
    frame = _build_frame(names, tuple(map(network.states, names)), values)
    if intervals:
        frame.insert(len(frame.columns), "interval_scope", _get_row_scopes(network, names, conditions), True)
    frame.attrs["method"] = method
    return frame


def _get_row_scopes(network: Network, names: Labels, evidence: Mapping[str, object]) -> list[str]:
    """A joint probability rests on each target's distribution given the other targets."""
    scopes = [
        get_interval_scopes(network, name, {**evidence, **{other: None for other in names if other != name}})
        for name in names
    ]
    return list(map(get_weakest_scope, product(*scopes)))


def _build_frame(names: Labels, states: tuple[Labels, ...], block: np.ndarray) -> pd.DataFrame:
    """Assemble the frame from blocks, because the DataFrame constructor takes longer than a small query.

    `block` has a row for each of the first `_VALUE_COLUMNS`.
    """
    labels, index = (_build_cached_rows if block.shape[1] <= _MAX_CACHED_ROWS else _build_rows)(states)
    columns, placements = _build_columns(names, len(block))
    blocks = [(column.copy(), placements[position]) for position, column in enumerate(labels)]
    blocks.append((block, placements[-1]))
    return create_dataframe_from_blocks(blocks, index.view(), columns.view())


@lru_cache(maxsize=2048)
def _build_columns(names: Labels, value_count: int) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the column index, and the column positions of each block: one per target, then one for the values."""
    value_columns = _VALUE_COLUMNS[:value_count]
    if conflicts := set(value_columns) & set(names):
        raise InputError(f"The target {conflicts.pop()!r} has the name of a column of the result. Rename the variable.")
    columns = pd.Index(_build_string_array((*names, *value_columns)), copy=False)
    placements = [np.array([position]) for position in range(len(names))]
    return columns, [*placements, np.arange(len(names), len(columns))]


def _build_rows(states: tuple[Labels, ...]) -> tuple[list[ExtensionArray], pd.Index]:
    """Return a column of labels per target, with one row per joint state, and the row index."""
    labels = list(map(_build_string_array, states))
    if len(states) > 1:
        codes = np.indices(list(map(len, states))).reshape(len(states), -1)
        labels = [choices.take(column) for choices, column in zip(labels, codes, strict=True)]
    return labels, pd.RangeIndex(len(labels[0]))


def _build_string_array(texts: Labels) -> ExtensionArray:
    """The result of `pd.array(texts, dtype="str")`, which takes longer than a small query."""
    return pd.arrays.ArrowStringArray(pa.array(texts, pa.large_string()), dtype=_STRING_DTYPE)


_build_cached_rows = lru_cache(maxsize=2048)(_build_rows)
