"""Convert a network to CPTs, for pgmpy, pyAgrum and their file formats."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmill.errors import InputError, TooLarge
from bayesmill.inference.method_selection import can_enumerate
from bayesmill.inference.sampling.lattice.sampler import LatticeSampler
from bayesmill.inference.weighted_samples import WeightedSample, enumerate_rows, list_conditioned_variables
from bayesmill.network.model import MAX_TABLE_CELLS, Network
from bayesmill.network.nodes import LogitNode, TableNode
from bayesmill.progress import logger, track_progress
from bayesmill.seeding import create_rng, derive_seed
from bayesmill.simulation.export.folding import count_table_cells, find_folded_parents, fold_tilts
from bayesmill.simulation.export.pruning import compute_divergences, prune_node

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork
    from pyagrum import BayesNet

_SAMPLE_ROW_COUNTS = {"fit": 500_000, "check": 100_000}
_NORMALIZER_BATCH_COUNT = 40
_STEERED_LABEL = "(all that steering reweighs)"


# The return types are quoted because `inspect.signature` evaluates annotations, and the libraries load lazily.
def to_pgmpy(network: Network, max_parents: int | None = None) -> "DiscreteBayesianNetwork":  # noqa: UP037
    """Convert a network to a pgmpy model.

    Parameters
    ----------
    network
        The network to convert. It may be distilled or steered.
    max_parents
        If given, each node is pruned to at most this many parents, and the KL divergence is logged. `tabulate`
        reports it per node. By default the conversion is exact.

    Returns
    -------
    pgmpy.models.DiscreteBayesianNetwork

    Raises
    ------
    InputError
        If `max_parents` is negative.
    TooLarge
        If the tables would have more than 2²⁶ cells in total.

    Examples
    --------
    >>> import bayesmill
    >>> len(bayesmill.to_pgmpy(bayesmill.load("asia")).get_cpds())
    8
    """
    from bayesmill.inference.backends.pgmpy import build_pgmpy_model

    return build_pgmpy_model(_tabulate_and_log_loss(network, max_parents))


def to_pyagrum(network: Network, max_parents: int | None = None) -> "BayesNet":  # noqa: UP037
    """Convert a network to a pyAgrum model.

    Parameters
    ----------
    network
        The network to convert. It may be distilled or steered.
    max_parents
        If given, each node is pruned to at most this many parents, and the KL divergence is logged. `tabulate`
        reports it per node. By default the conversion is exact.

    Returns
    -------
    pyagrum.BayesNet

    Raises
    ------
    InputError
        If `max_parents` is negative.
    TooLarge
        If the tables would have more than 2²⁶ cells in total.

    Examples
    --------
    >>> import bayesmill
    >>> bayesmill.to_pyagrum(bayesmill.load("asia")).size()
    8
    """
    from bayesmill.inference.backends.pyagrum import build_pyagrum_model

    return build_pyagrum_model(_tabulate_and_log_loss(network, max_parents))


def _tabulate_and_log_loss(network: Network, max_parents: int | None) -> Network:
    tabulated, loss = tabulate(network, max_parents)
    if len(loss):
        logger.warning("Pruning to %d parents loses %.4g nats of KL divergence.", max_parents, loss["kl"].sum())
    return tabulated


def tabulate(network: Network, max_parents: int | None = None, seed: int = 0) -> tuple[Network, pd.DataFrame]:
    """Convert every node to a conditional probability table, and absorb any steering into the tables.

    Parameters
    ----------
    network
        The network to convert.
    max_parents
        If given, each node is pruned to at most this many parents. By default the conversion is exact.
    seed
        The random seed, used only where pruning samples.

    Returns
    -------
    tabulated : Network
        A network of table nodes, with no parameter draws.
    loss : pandas.DataFrame
        One row per pruned node, with the columns `variable`, `parents`, `kept`, `dropped`, `kl` and `tvd`. `kl` sums
        to KL(network ‖ tabulated) in nats. `tvd` is the mean total variation distance between the node's conditionals.

    Raises
    ------
    InputError
        If `max_parents` is negative.
    TooLarge
        If the tables would have more than 2²⁶ cells in total.

    Examples
    --------
    >>> import bayesmill
    >>> tabulated, loss = tabulate(bayesmill.load("asia"), max_parents=1)
    >>> loss[["variable", "kept"]].values.tolist()
    [['either', 'lung'], ['dysp', 'bronc']]
    """
    if max_parents is not None and max_parents < 0:
        raise InputError(f"`max_parents` must be at least 0, not {max_parents}.")

    @cache
    def sample_rows(purpose: str) -> WeightedSample:
        from bayesmill.inference.sampling.forward import sample_codes

        count = _SAMPLE_ROW_COUNTS[purpose]
        return WeightedSample(sample_codes(network, count, derive_seed(seed, purpose)), np.full(count, 1 / count))

    # Folding turns constraint terms into plain tables, and pruning needs those terms.
    original, parents = network, find_folded_parents(network)
    unfolded_names = network.find_ancestors(list_conditioned_variables(network, ()))
    if sum(count_table_cells(network, name, parents[name]) for name in unfolded_names) <= MAX_TABLE_CELLS:
        network, unfolded_names = fold_tilts(network), set()
    unpruned = {name: scope for name, scope in parents.items() if max_parents is None or len(scope) <= max_parents}
    _validate_table_size(network, unpruned, unfolded_names)
    nodes: dict[str, TableNode] = {}
    records: list[dict[str, Any]] = []
    with track_progress("Tables", len(network)) as advance:
        for name in network.names:
            if name in unfolded_names:
                # The exact conditional is intractable, so the table is estimated from sampled states.
                rows = sample_rows("fit")
                indicators = np.arange(len(network.states(name)))[:, None] == rows.columns[name]
                nodes[name] = prune_node(network, name, parents[name], max_parents or 0, rows, indicators)
            elif name in unpruned:
                nodes[name] = TableNode(network[name].variable, parents[name], network.get_table(name))
            else:
                if can_enumerate(network, parents[name], {}):
                    rows = holdout_rows = enumerate_rows(network, parents[name], {})
                else:
                    rows, holdout_rows = sample_rows("fit"), sample_rows("check")
                conditional = rows.compute_conditional(network[name])
                nodes[name] = prune_node(original, name, parents[name], max_parents or 0, rows, conditional)
                kl, tvd = compute_divergences(network[name], nodes[name], holdout_rows)
                records.append({**_describe_pruning(nodes[name], parents[name]), "kl": kl, "tvd": tvd})
            advance(1)
    if unfolded_names:
        kl = _estimate_steered_kl(network, nodes, unfolded_names, sample_rows("check"), seed)
        records.append({"variable": _STEERED_LABEL, "kl": kl})
    loss = pd.DataFrame(records, columns=["variable", "parents", "kept", "dropped", "kl", "tvd"])
    pruning = {"pruning": {"max_parents": max_parents, "kl": float(loss["kl"].sum())}} if records else {}
    return Network(tuple(nodes.values()), network.name, metadata={**network.metadata, **pruning}), loss


def _validate_table_size(network: Network, parents: Mapping[str, tuple[str, ...]], unfolded_names: set[str]) -> None:
    new_tables = (name for name in parents if name in unfolded_names or isinstance(network[name], LogitNode))
    cell_counts = {name: count_table_cells(network, name, parents[name]) for name in new_tables}
    if (total := sum(cell_counts.values())) > MAX_TABLE_CELLS:
        largest = max(cell_counts, key=cell_counts.__getitem__)
        raise TooLarge(
            f"As tables, {network.name} has {total:,} cells, and the limit is {MAX_TABLE_CELLS:,}; "
            f"{largest} has {len(parents[largest])} parents. Prune it to fewer, such as with max_parents=4 or "
            "`bayesmill convert --max-parents 4`."
        )


def _describe_pruning(pruned: TableNode, original_parents: tuple[str, ...]) -> dict[str, Any]:
    kept = ", ".join(pruned.parents)
    dropped = ", ".join(parent for parent in original_parents if parent not in pruned.parents)
    return {"variable": pruned.variable.name, "parents": len(original_parents), "kept": kept, "dropped": dropped}


def _estimate_steered_kl(
    network: Network, nodes: Mapping[str, TableNode], names: set[str], rows: WeightedSample, seed: int
) -> float:
    """Estimate E[log P − log Q] over `names` together, since their joint is known but their conditionals are not."""
    sampler, rng = LatticeSampler(network, (), {}), create_rng(seed, "normaliser")
    normalizer = np.mean([np.exp(sampler.draw_sample(rng).log_weights).mean() for _ in range(_NORMALIZER_BATCH_COUNT)])
    log_ratios = sum(tilt.evaluate_rows(rows.columns)[..., 0] for tilt in network.tilts) - np.log(normalizer)
    for name in names:
        index = (rows.columns[name], np.arange(len(rows)))
        original, approximation = rows.compute_conditional(network[name]), rows.compute_conditional(nodes[name])
        log_ratios += np.log(original[index] / approximation[index])
    return max(0.0, float(log_ratios @ rows.weights))
