"""Simulates a population outside a run. Resolves the paths and s3:// addresses of its context and its output."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from bayesmill.network.intervention import apply_intervention
from bayesmill.network.model import Network
from bayesmill.simulation.population.context import ContextTable, read_context
from bayesmill.simulation.population.generation import generate_population, resolve_row_count
from bayesmill.store.open import open_address_writer, read_address

if TYPE_CHECKING:
    import pandas as pd


def simulate(
    network: Network,
    rows: int | None = None,
    seed: int = 0,
    given: Mapping[str, object] | None = None,
    context: "str | Path | pd.DataFrame | None" = None,  # noqa: UP037 (`inspect.signature` evaluates it)
    threads: int | None = None,
    *,
    encoding: str | None = None,
    do: Mapping[str, object] | None = None,
) -> pa.Table:
    """Sample independent rows from a network.

    Parameters
    ----------
    network
        The network to sample.
    rows
        The number of rows. With `context`, it defaults to the context's length, and must be a multiple of that length
        or at least 100 times it.
    seed
        The same seed gives the same rows, for any `threads`.
    given
        Evidence, as a mapping from variable to state or list of states. Every row is conditioned on it.
    context
        Partial records: a DataFrame, or the path or s3:// address of a table file. Row i keeps the filled
        cells of record i modulo the context's length, and its other variables are sampled given those cells.
    threads
        The number of threads. The default is the number of available CPUs.
    encoding
        The encoding of a CSV `context`. The default is UTF-8.
    do
        An intervention, as a mapping from variable to state. It changes only the variable's descendants, and `given`
        is observed after it. `network` must not be steered, and `context` must hold no variable that it changes.

    Returns
    -------
    pyarrow.Table
        A dictionary-encoded column of state labels for each variable, then the ID and weight columns of `context`.

    Raises
    ------
    InputError
        If an argument, a variable or a state is invalid, or if `rows` and `context` are both None.
    ImpossibleEvidence
        If `given` or a context row has probability 0.
    TooLarge
        If rows × variables exceeds 2**33.
    DegenerateSample
        If the importance weights for the evidence are too uneven for a reliable sample.

    Examples
    --------
    >>> import bayesmill
    >>> table = bayesmill.simulate(bayesmill.load("asia"), 1000, seed=1, given={"smoke": "yes"})
    >>> table.num_rows, set(table["smoke"].to_pylist())
    (1000, {'yes'})
    """
    network = apply_intervention(network, do, given)
    return generate_population(network, rows, seed, given, _load_context(network, context, encoding), threads)


def save_population(
    network: Network,
    address: str | Path,
    rows: int | None,
    seed: int = 0,
    given: Mapping[str, object] | None = None,
    context: str | Path | None = None,
    threads: int | None = None,
    encoding: str | None = None,
) -> int:
    """Write the rows of `simulate` to `address` atomically, in the format of its suffix. Return the row count."""
    from bayesmill.simulation.population.writers import infer_population_format, write_population

    table = _load_context(network, context, encoding)
    row_count, file_format = resolve_row_count(rows, table), infer_population_format(address)
    with open_address_writer(address) as file:
        write_population(network, file, file_format, row_count, seed, 0, given, table, threads)
    return row_count


def _load_context(
    network: Network, source: str | Path | pd.DataFrame | None, encoding: str | None
) -> ContextTable | None:
    if source is None:
        return None
    from bayesmill.inputs.tables import MAX_TABLE_BYTES

    data = read_address(source, MAX_TABLE_BYTES) if isinstance(source, str | Path) else None
    return read_context(network, source, data, encoding=encoding)
