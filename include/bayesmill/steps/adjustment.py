"""`calibrate` and `steer`: load the targets from a path, address or value, and adjust a network to them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bayesmill.errors import InputError
from bayesmill.inputs.files import transcode_table
from bayesmill.inputs.specs import MAX_SPEC_BYTES
from bayesmill.network.model import Network
from bayesmill.simulation.adjustment.calibration import calibrate_network
from bayesmill.simulation.adjustment.solver import DEFAULT_TOLERANCE, validate_tolerance
from bayesmill.simulation.adjustment.steering import steer_network
from bayesmill.simulation.adjustment.target_files import (
    has_respondent_rows,
    is_table_file,
    parse_target_file,
    parse_target_table,
)
from bayesmill.simulation.adjustment.targets import Target, resolve_targets
from bayesmill.store.open import read_address

# Calibration and steering do not load pandas unless the targets are a table.
if TYPE_CHECKING:
    import pandas as pd

type TableSource = str | Path | pd.DataFrame
type TargetSource = Mapping[str, object] | TableSource


def calibrate(
    network: Network,
    targets: TargetSource,
    seed: int = 0,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    weight: str | bool | None = None,
) -> Network:
    """Shift the intercepts of the targeted variables until their marginals equal known values.

    In a network that has not been steered, only those variables and their descendants change.

    Parameters
    ----------
    network
        The network to calibrate. It is not modified.
    targets
        Variable → state → share; a DataFrame with the columns `variable`, `state` and `share`; or the path or
        s3:// address of a YAML, JSON or table file. A table with a row per respondent sets each question's shares
        and sample size. docs/scenarios.md describes subgroup targets and `sample_size`.
    seed
        The random seed, used only where inference samples.
    tolerance
        The maximum absolute residual of a share, from 0.0001 to 0.1.
    weight
        If `targets` are respondents, their column of weights, as in `backtest`.

    Returns
    -------
    Network
        The calibrated network. `metadata["adjustments"][-1]["residuals"]` has one record per target share.

    Raises
    ------
    InputError
        If `targets` or `tolerance` is invalid, or the targets cannot be met.
    TooLarge
        If `targets` exceeds a size limit, or estimating its shares would need too many rows.

    Examples
    --------
    >>> import bayesmill
    >>> calibrated = bayesmill.calibrate(bayesmill.load("asia"), {"smoke": {"yes": "20%"}})
    >>> bayesmill.query(calibrated, "lung")["probability"].round(3).tolist()
    [0.028, 0.972]
    """
    validate_tolerance(tolerance)
    return _adjust_network(
        network, targets, weight, lambda resolved: calibrate_network(network, resolved, seed, tolerance)
    )


def steer(
    network: Network,
    targets: TargetSource,
    hold: str | Iterable[str] = (),
    seed: int = 0,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    weight: str | bool | None = None,
) -> Network:
    """Find the joint distribution that meets the targets and is closest to `network` in KL divergence.

    Ancestors of the targeted variables can change, as well as descendants.

    Parameters
    ----------
    network
        The network to steer. It is not modified.
    targets
        The target shares, in any form that `calibrate` accepts.
    hold
        The variables whose marginals must not change.
    seed
        The random seed, used only where inference samples.
    tolerance
        The maximum absolute residual of a share, from 0.0001 to 0.1.
    weight
        If `targets` are respondents, their column of weights, as in `backtest`.

    Returns
    -------
    Network
        The steered network. `metadata["adjustments"][-1]["residuals"]` has one record per target or held share.

    Raises
    ------
    InputError
        If `targets`, `hold` or `tolerance` is invalid, or the targets cannot be met.
    TooLarge
        If `targets` exceeds a size limit, or estimating its shares would need too many rows.

    Examples
    --------
    >>> import bayesmill
    >>> steered = bayesmill.steer(bayesmill.load("asia"), {"dysp": {"yes": 0.6}}, hold=["smoke"])
    >>> [bayesmill.query(steered, name)["probability"].round(3).tolist() for name in ("dysp", "smoke")]
    [[0.6, 0.4], [0.5, 0.5]]
    """
    validate_tolerance(tolerance)
    held_names = [hold] if isinstance(hold, str) else list(hold or ())
    return _adjust_network(
        network, targets, weight, lambda resolved: steer_network(network, resolved, held_names, seed, tolerance)
    )


def read_target_specs(
    source: TargetSource, network: Network, encoding: str | None = None, weight: str | bool | None = None
) -> Mapping[str, object]:
    if not isinstance(source, Mapping) and (specs := _read_survey_targets(source, network, encoding, weight)):
        return specs
    if weight:
        raise InputError(f"weight={weight!r} applies only if `targets` has a row per respondent. Remove it.")
    if isinstance(source, Mapping):
        return source
    if isinstance(source, str | Path):
        return parse_target_file(str(source), read_address(source, MAX_SPEC_BYTES), network, encoding)
    return parse_target_table(source, network)


def read_targets(source: TargetSource, network: Network, encoding: str | None = None) -> list[Target]:
    return _resolve_specs(read_target_specs(source, network, encoding), source, network)


def _resolve_specs(specs: Mapping[str, object], source: TargetSource, network: Network) -> list[Target]:
    source_name = str(source) if isinstance(source, str | Path) else "The targets"
    return resolve_targets(specs, {node.variable.name: node.variable for node in network.nodes}, source_name)


def _adjust_network(
    network: Network, source: TargetSource, weight: str | bool | None, adjust: Callable[[list[Target]], Network]
) -> Network:
    specs = read_target_specs(source, network, weight=weight)
    adjusted = adjust(_resolve_specs(specs, source, network))
    return specs.record_sketch(adjusted) if hasattr(specs, "record_sketch") else adjusted


def _read_survey_targets(
    source: TableSource, network: Network, encoding: str | None, weight: str | bool | None
) -> Mapping[str, object] | None:
    """Return None unless `source` is a table with a row per respondent."""
    if isinstance(source, str | Path) and not is_table_file(source := str(source)):
        return None
    from bayesmill.inputs.tables import MAX_TABLE_BYTES
    from bayesmill.simulation.adjustment.survey_targets import SurveyTargetSpecs
    from bayesmill.simulation.analysis.survey import read_survey

    data = transcode_table(read_address(source, MAX_TABLE_BYTES), source, encoding) if isinstance(source, str) else None
    if not has_respondent_rows(source, network, data):
        return None
    return SurveyTargetSpecs(network, read_survey(network, source, data, weight))
