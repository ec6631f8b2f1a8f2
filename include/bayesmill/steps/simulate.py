"""A simulation run: plan → calibrate, steer or intervene → sample each shard → publish."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from bayesmill.errors import Error
from bayesmill.inference.posterior import compute_posterior
from bayesmill.inputs.files import transcode_table
from bayesmill.inputs.tables import MAX_TABLE_BYTES
from bayesmill.network import formats
from bayesmill.network.conditions import apply_conditions, encode_conditions
from bayesmill.network.intervention import apply_intervention, validate_context_columns
from bayesmill.network.model import Network
from bayesmill.simulation.adjustment.steering import calibrate_and_steer
from bayesmill.simulation.adjustment.target_specs import TargetSpecs
from bayesmill.simulation.marginals import marginals
from bayesmill.simulation.population.context import read_context
from bayesmill.simulation.scenarios import compute_residuals, scenario_report
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps import networks
from bayesmill.steps.adjustment import calibrate, read_target_specs, read_targets, steer
from bayesmill.steps.runs.run import Run, start_run
from bayesmill.store.base import Store
from bayesmill.store.open import open_store, read_address

#: Airflow's default limit on mapped tasks.
MAX_SHARDS = 1024
_BASELINE_KEY, _SCENARIO_KEY, _MARGINALS_KEY = "baseline.json", "scenario.json", "marginals.json"
_CONTEXT_KEY, _PARTS_PREFIX = "context", "population"
_STD_ERROR = 0.0005


def run_simulation(spec: SimulationSpec, store: str | Path | Store | None = None, run_id: str | None = None) -> Run:
    """Calibrate or steer a network, sample a population from it, and publish both to the store.

    Parameters
    ----------
    spec
        The network, the targets and the number of rows.
    store
        A directory, an s3:// address or an open store. By default `BAYESMILL_STORE`, or else ./store.
    run_id
        The ID of the run. If it exists, the run resumes. By default a new ID is generated.

    Returns
    -------
    Run
        The finished run. `table("marginals")` has the baseline and scenario shares.

    Raises
    ------
    InputError
        If `spec` does not match the network, its targets cannot be met, or `run_id` exists with a different spec.
    ImpossibleEvidence
        If `spec.given` has probability 0.

    Examples
    --------
    >>> spec = SimulationSpec(network="asia", rows=0, steer={"dysp": {"yes": 0.6}})
    >>> table = run_simulation(spec, store="store").table("marginals")
    >>> table.query("variable == 'dysp' and state == 'yes'")["share"].round(3).tolist()
    [0.436, 0.6]
    """
    run = plan_simulation(open_store(store), spec, run_id)
    adjust_network(run)
    for shard in list_shards(run):
        sample_shard(run, shard)
    publish_simulation(run)
    return run


def plan_simulation(store: Store, spec: SimulationSpec, run_id: str | None = None) -> Run:
    """Validate all that can be validated without solving, and freeze the network and the targets."""
    address = networks.locate_network(spec.network, store)
    network = networks.load(address)
    intervened = apply_intervention(network, spec.do, spec.given)
    # These two calls raise if `given` has probability 0, or `hold` names an unknown variable.
    conditioned, evidence = apply_conditions(network, encode_conditions(network, spec.given))
    compute_posterior(conditioned, network.names[:1], evidence, std_error=0.1)
    network.get_shape(spec.hold)
    frozen = spec.model_dump(mode="json", exclude={"calibrate", "steer", "encoding"})
    frozen["network"] = networks.parse_network_version(address, store) or PurePosixPath(spec.network).name
    for operation, source in (("calibrate", spec.calibrate), ("steer", spec.steer)):
        frozen[operation] = None
        if source:
            read_targets(source, network, spec.encoding)
            adapter, target_specs = TypeAdapter(TargetSpecs), read_target_specs(source, network, spec.encoding)
            frozen[operation] = adapter.dump_python(adapter.validate_python(target_specs))
    inputs = {_BASELINE_KEY: formats.serialize_network(network, _BASELINE_KEY)}
    if spec.context:
        data = read_address(spec.context, MAX_TABLE_BYTES)
        inputs[_CONTEXT_KEY] = transcode_table(data, spec.context, spec.encoding)
        frozen["context"] = PurePosixPath(spec.context).name
        context = read_context(network, spec.context, inputs[_CONTEXT_KEY])
        validate_context_columns(intervened, context.columns)
        frozen["rows"] = context.resolve_row_count(spec.rows if "rows" in spec.model_fields_set else None)
    # The network name inside a file is often a placeholder, such as "unknown".
    stem = re.split(r"@|\.[A-Za-z]+(?:\.gz)?$", frozen["network"])[0]
    name = spec.name or re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("._-")[:100] or "network"
    return start_run(store, "simulate", name, frozen, identity=frozen, settings={}, inputs=inputs, run_id=run_id)


def adjust_network(run: Run) -> None:
    """Calibrate, then steer, and store the scenario network and the marginals."""
    if run.finished or run.has_file(_MARGINALS_KEY):
        return
    spec = run.spec
    baseline = scenario = _load_baseline(run)
    if spec["calibrate"] and spec["steer"]:
        calibration, steering = read_targets(spec["calibrate"], baseline), read_targets(spec["steer"], baseline)
        scenario = calibrate_and_steer(baseline, calibration, steering, spec["hold"], spec["seed"])
    elif spec["calibrate"]:
        scenario = calibrate(baseline, spec["calibrate"], spec["seed"])
    elif spec["steer"]:
        scenario = steer(baseline, spec["steer"], spec["hold"], spec["seed"])
    elif "do" in spec:
        scenario = apply_intervention(baseline, spec["do"])
    options = {"given": spec["given"], "std_error": _STD_ERROR, "seed": spec["seed"]}
    if scenario is baseline:
        rows = marginals(baseline, **options).assign(scenario="baseline")
    else:
        run.write_file(_SCENARIO_KEY, formats.serialize_network(scenario, _SCENARIO_KEY))
        report = scenario_report(baseline, scenario, **options)
        columns = ("low", "high", "std_error", "interval_scope")
        renames = {"baseline": "share", **{f"baseline_{column}": column for column in columns}}
        baseline_rows = report[["variable", "state", *renames]].rename(columns=renames).assign(scenario="baseline")
        rows = pd.concat([baseline_rows, report.drop(columns=list(renames)).assign(scenario="scenario")])
    run.write_json(_MARGINALS_KEY, rows.reset_index(names="position").to_dict("records"))


def list_shards(run: Run) -> list[int]:
    """Return at least one shard, so that Airflow never skips the mapped task."""
    return list(range(max(1, -(-run.spec["rows"] // _get_shard_row_count(run)))))


def sample_shard(run: Run, shard: int) -> None:
    """Write one file of the population. It stays under work/ until `publish_simulation` moves it."""
    from bayesmill.simulation.population.writers import write_population

    spec, start = run.spec, shard * _get_shard_row_count(run)
    row_count = min(_get_shard_row_count(run), spec["rows"] - start)
    if row_count <= 0 or run.finished or run.has_file(_get_counts_key(shard)):
        return
    network, context = _load_scenario(run), None
    if spec["context"]:
        context = read_context(network, spec["context"], run.read_input(_CONTEXT_KEY), quiet=True)
    with run.open_writer(f"{_PARTS_PREFIX}/part-{shard:05d}.parquet") as file:
        counts = write_population(network, file, "parquet", row_count, spec["seed"], start, spec["given"], context)
    run.write_json(_get_counts_key(shard), np.concatenate([counts[name] for name in network.names]))


def publish_simulation(run: Run) -> str | None:
    """Move the population to its output directory, publish the tables, and return the population's address."""
    spec, output_directory = run.spec, f"populations/{run.name}/{run.run_id}"
    population = run.store.get_address(output_directory) if spec["rows"] else None
    if run.finished:
        return population
    rows = pd.DataFrame(run.read_json(_MARGINALS_KEY)).assign(run_id=run.run_id, network=spec["network"])
    if population:
        if missing := [shard for shard in list_shards(run) if not run.has_file(_get_counts_key(shard))]:
            raise Error(f"The run {run.run_id} has not written shard {missing[0]}. Sample it before publishing.")
        counts = np.sum([run.read_json(_get_counts_key(shard)) for shard in list_shards(run)], axis=0)
        rows.loc[rows["scenario"] == rows["scenario"].iloc[-1], "population_share"] = counts / spec["rows"]
        run.store.move_prefix(run.get_store_key(_PARTS_PREFIX), output_directory)
        # An object store has no atomic directory rename, so readers wait for this marker file, as in Spark.
        run.store.write_object(f"{output_directory}/_SUCCESS", b"")
    operations = _list_operations(run)
    summary: dict[str, Any] = {key: spec[key] for key in ("network", "hold", "given", "rows")}
    summary |= {"operations": operations, "population": population, "scenario_network": None, "residuals": []}
    if operations:
        # Not under networks/, where it would resolve as the study's latest version.
        key = networks.build_scenario_key(run.name, run.run_id)
        run.store.write_object(key, run.read_file(_SCENARIO_KEY))
        records = compute_residuals(_load_baseline(run), _load_scenario(run), spec["given"], spec["seed"])
        summary |= {"scenario_network": run.store.get_address(key), "residuals": records}
    run.publish_table("marginals", rows)
    run.publish_summary(summary)
    return population


def _list_operations(run: Run) -> list[str]:
    return [operation for operation in ("calibrate", "steer", "do") if run.spec.get(operation)]


def _load_baseline(run: Run) -> Network:
    return formats.deserialize_network(run.read_input(_BASELINE_KEY), _BASELINE_KEY)


def _load_scenario(run: Run) -> Network:
    if _list_operations(run):
        return formats.deserialize_network(run.read_file(_SCENARIO_KEY), _SCENARIO_KEY)
    return _load_baseline(run)


def _get_shard_row_count(run: Run) -> int:
    return max(run.spec["shard_rows"], -(-run.spec["rows"] // MAX_SHARDS))


def _get_counts_key(shard: int) -> str:
    return f"counts/{shard:05d}.json"
