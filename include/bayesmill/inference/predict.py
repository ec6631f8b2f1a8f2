"""`predict`: the posterior of one variable for each row of a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from bayesmill.errors import ImpossibleEvidence
from bayesmill.inference.exact.batch_elimination import iter_exact_posteriors
from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.inference.method_selection import DEFAULT_STD_ERROR, SAMPLING
from bayesmill.inference.posterior import Posterior, check_std_error, compute_posterior
from bayesmill.inputs.tables import UserTable, read_user_table
from bayesmill.network.context_support import extend_context_support
from bayesmill.network.model import Network
from bayesmill.network.state_labels import list_state_labels
from bayesmill.progress import track_progress
from bayesmill.seeding import derive_seed

#: Limits on the search for further impossible rows, and on the row numbers in the error message.
_MAX_CHECKED_PROFILES, _MAX_LISTED_ROWS = 500, 20


def predict(
    network: Network,
    profiles: pd.DataFrame | str | Path | UserTable,
    target: str,
    *,
    std_error: float = DEFAULT_STD_ERROR,
    seed: int = 0,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Compute P(target | profile) for each row of a table.

    Parameters
    ----------
    network
        The network to query.
    profiles
        A DataFrame, or the path of a CSV, Parquet, Excel, SPSS or Stata file. Empty cells are unobserved. The column
        of `target`, and columns that name no variable, are ignored.
    target
        The variable to predict.
    std_error
        The maximum standard error for a profile that is too costly for exact inference, and is sampled.
    seed
        The random seed for sampling.
    encoding
        The text encoding of a CSV file.

    Returns
    -------
    pandas.DataFrame
        One row per profile and one column per state of `target`. `attrs["method"]` is "sampling" if any profile was
        sampled and "elimination" otherwise. `attrs["std_error"]` is the largest standard error.

    Raises
    ------
    InputError
        If `target` or the state in a cell is unknown, or `std_error` is not between 0 and 1.
    ImpossibleEvidence
        If a profile has probability 0. The message names its row.

    Examples
    --------
    >>> import bayesmill
    >>> import pandas as pd
    >>> bayesmill.predict(bayesmill.load("asia"), pd.DataFrame({"smoke": ["yes", None]}), "lung")
         yes     no
    0  0.100  0.900
    1  0.055  0.945
    """
    network = extend_context_support(network)
    states = network.states(target := str(target))
    check_std_error(std_error)
    table = profiles if isinstance(profiles, UserTable) else read_profiles(network, profiles, encoding=encoding)
    names, bins = list(table.frame.columns), network.metadata.get("bins", {})
    codes = np.full(table.frame.shape, -1, dtype=np.int32)
    for position, name in enumerate(names):
        if name != target:
            labels = list_state_labels(network, name)
            codes[:, position] = table.encode_column(name, network.states(name), bins.get(name), labels)
    # View each row as one byte string, which NumPy compares much faster than a row of integers.
    keys = codes.view(f"V{codes.itemsize * len(names)}").ravel()
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    distinct = codes[first_rows]
    posteriors, method, max_error = np.full((len(distinct), len(states)), np.nan), "elimination", 0.0

    def get_evidence(index: int) -> dict[str, int]:
        return {name: code for name, code in zip(names, distinct[index].tolist(), strict=True) if code >= 0}

    def list_unsolved() -> list[int]:
        """In table order, so that an error names the first impossible row."""
        return sorted(np.flatnonzero(np.isnan(posteriors[:, 0])).tolist(), key=first_rows.__getitem__)

    def query_profile(index: int) -> Posterior:
        evidence = get_evidence(index)
        try:
            profile_seed = derive_seed(seed, str(evidence))
            return compute_posterior(network, [target], evidence, std_error=std_error, seed=profile_seed)
        except ImpossibleEvidence as error:
            unsolved = list_unsolved()
            checked = unsolved[:_MAX_CHECKED_PROFILES]
            impossible = [index, *(other for other in checked if _is_impossible(network, get_evidence(other)))]
            row_numbers = table.row_numbers[np.isin(inverse, impossible)].tolist()
            advice = _describe_impossible_rows(row_numbers, is_complete=len(checked) == len(unsolved))
            raise ImpossibleEvidence(f"{table.format_row_location(first_rows[index])}: {error} {advice}") from None

    graph = get_graph(network)
    columns = {graph.indices[name]: column for name, column in zip(names, distinct.T.copy(), strict=True)}
    columns = {node: column for node, column in columns.items() if graph.sizes[node] > 1}
    columns |= {node: np.full(len(distinct), code) for node, code in graph.tilt_evidence.items()}
    with track_progress("Profiles", len(distinct)) as advance:
        for indices, exact in iter_exact_posteriors(graph, graph.indices[target], columns, len(distinct), std_error):
            posteriors[indices] = exact
            advance(len(indices))
        remaining = np.flatnonzero(np.isnan(posteriors[:, 0]))
        if graph.untabulated and len(remaining):
            from bayesmill.inference.sampling.batch_sampling import estimate_profile_posteriors

            cells = dict(zip(names, distinct[remaining].T, strict=True))
            posteriors[remaining], errors = estimate_profile_posteriors(
                network, target, cells, std_error, seed, advance
            )
            method, max_error = SAMPLING if errors.any() else method, float(errors.max())
        # Each unsolved profile is impossible, or needs a search for the causes of its rare evidence.
        for index in list_unsolved():
            posteriors[index], errors, backend = query_profile(index)
            method, max_error = SAMPLING if backend == SAMPLING else method, max(max_error, float(errors.max()))
            advance(1)
    row_index = profiles.index if isinstance(profiles, pd.DataFrame) else None
    frame = pd.DataFrame(posteriors[inverse], index=row_index, columns=list(states))
    frame.attrs.update(method=method, std_error=max_error)
    return frame


def _is_impossible(network: Network, evidence: dict[str, int]) -> bool:
    # Deferred because they import numba, which exact predictions do not need.
    from bayesmill.inference.sampling.conditions import ConditionedNetwork
    from bayesmill.inference.sampling.feasibility import check_feasibility

    try:
        check_feasibility(ConditionedNetwork(network, evidence, ()))
    except ImpossibleEvidence:
        return True
    return False


def _describe_impossible_rows(row_numbers: list[int], is_complete: bool) -> str:
    if len(row_numbers) == 1 and is_complete:
        return "Correct or remove the row."
    listed = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS])) + ", ..." * (len(row_numbers) > _MAX_LISTED_ROWS)
    count = f"{'' if is_complete else 'at least '}{len(row_numbers):,}"
    return f"Correct or remove the impossible rows ({count} in all): {listed}."


def read_profiles(
    network: Network, source: pd.DataFrame | str | Path, data: bytes | None = None, encoding: str | None = None
) -> UserTable:
    if isinstance(source, pd.DataFrame):
        # After `groupby` or `set_index`, some variables are index levels.
        levels = [name for name in source.index.names if name in network and name not in source.columns]
        source = source.reset_index(levels) if levels else source
    table = read_user_table(
        source, columns=network.names, data=data, require_all=False, empty_rows="keep", encoding=encoding
    )
    return table.mask_missing_codes(network.metadata.get("missing_codes", {}))
