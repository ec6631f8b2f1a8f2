"""The commands calibrate and steer."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesmill.cli.options import (
    EncodingOption,
    JsonOption,
    NetworkArgument,
    OutputNetworkOption,
    SeedOption,
    StoreOption,
    UnweightedOption,
    WeightOption,
    select_weight,
)
from bayesmill.cli.output import print_rows
from bayesmill.cli.share_output import format_shares, print_side_by_side
from bayesmill.errors import InputError
from bayesmill.inputs.files import validate_output_path
from bayesmill.progress import logger

if TYPE_CHECKING:
    from bayesmill.network.model import Network

app = typer.Typer()
TargetsArgument = Annotated[
    str,
    typer.Argument(
        metavar="TARGETS", help="YAML or JSON of variable → state → share, a table of those, or respondents."
    ),
]


@app.command()
def calibrate(
    network: NetworkArgument,
    targets: TargetsArgument,
    out: OutputNetworkOption,
    weight: WeightOption = None,
    unweighted: UnweightedOption = False,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make marginals meet known ones. Only the variables that follow them move."""
    from bayesmill.steps import adjustment

    baseline = load_baseline(out, targets, network, store)
    _save_and_report(
        baseline,
        adjustment.calibrate(
            baseline, _decode_targets(targets, baseline, encoding, select_weight(weight, unweighted)), seed
        ),
        out,
        seed,
        as_json,
    )


@app.command()
def steer(
    network: NetworkArgument,
    targets: TargetsArgument,
    out: OutputNetworkOption,
    hold: Annotated[list[str] | None, typer.Option(metavar="VAR", help="Keep its marginal. Repeat for more.")] = None,
    weight: WeightOption = None,
    unweighted: UnweightedOption = False,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the closest population that meets a scenario's marginals, and show how the rest moved."""
    from bayesmill.steps import adjustment

    baseline = load_baseline(out, targets, network, store)
    _save_and_report(
        baseline,
        adjustment.steer(
            baseline, _decode_targets(targets, baseline, encoding, select_weight(weight, unweighted)), hold or (), seed
        ),
        out,
        seed,
        as_json,
    )


def _decode_targets(path: str, network: Network, encoding: str | None, weight: str | bool | None) -> Any:
    """Without an `encoding` or a `weight` this is the path, so that errors in the targets name the file."""
    from bayesmill.steps.adjustment import read_target_specs

    return read_target_specs(path, network, encoding, weight) if encoding or weight is not None else path


def load_baseline(out: str, source: str, reference: str, store: str | None, source_kind: str = "targets") -> Network:
    """Validate `out` before any computation, then load the network."""
    from bayesmill.network import formats
    from bayesmill.steps.networks import load

    validate_output_path(out, source, source_kind)
    if formats.get_format_suffix(out) not in formats.FORMATS:
        raise InputError(f"Cannot tell the format of {out}. End the name in .json, which holds everything.")
    return load(reference, store)


def _save_and_report(baseline: Network, scenario: Network, out: str, seed: int, as_json: bool) -> None:
    import pandas as pd

    from bayesmill.network.conditions import format_given
    from bayesmill.simulation.scenarios import (
        ASSUMED_TARGET_NOTICE,
        NOT_CAUSAL_NOTICE,
        compute_residuals,
        scenario_report,
    )
    from bayesmill.steps.networks import save

    save(scenario, out)
    residual_rows = pd.DataFrame(compute_residuals(baseline, scenario))
    logger.info(
        "Saved %s. The largest residual is %.2g (%s).",
        out,
        residual_rows["residual"].abs().max(),
        _describe_method(scenario),
    )
    _warn_about_moved_targets(baseline, scenario, seed)
    report = scenario_report(baseline, scenario, seed=seed)
    if as_json:
        return print_rows(report, as_json)
    residual_rows["given"] = [format_given(given) or "-" for given in residual_rows["given"]]
    residual_rows["residual"] = [f"{residual:+z.6f}" for residual in residual_rows["residual"]]
    print_rows(residual_rows.drop(columns=["operation", "achieved_without_given"]).round(6))
    print()
    columns = {"baseline": format_shares(report, "baseline"), "scenario": format_shares(report)}
    print_side_by_side(
        report, {"role": list(report["role"]), **columns, "change": format_shares(report, "change", "+")}, report
    )
    if assumed := _list_assumed_variables(scenario):
        logger.info(ASSUMED_TARGET_NOTICE.format(names=", ".join(assumed)))
    return logger.info(NOT_CAUSAL_NOTICE)


def _warn_about_moved_targets(baseline: Network, scenario: Network, seed: int) -> None:
    from bayesmill.network.conditions import format_given
    from bayesmill.simulation.scenarios import find_moved_targets

    for record in find_moved_targets(baseline, scenario, seed):
        subgroup = f", given {format_given(record['given'])}" if record["given"] else ""
        logger.warning(
            "An earlier %s set %s=%s%s to %.1f%%, and it is now %.1f%%. Repeat that target to keep it.",
            *(record["operation"], record["variable"], record["state"], subgroup),
            *(100 * record["target"], 100 * record["achieved"]),
        )


def _list_assumed_variables(scenario: Network) -> list[str]:
    records = scenario.metadata["adjustments"][-1]["residuals"]
    assumed = [record for record in records if record["role"] == "target" and not record["sample_size"]]
    return list(dict.fromkeys(record["variable"] for record in assumed))


def _describe_method(scenario: Network) -> str:
    return "exact" if scenario.metadata["adjustments"][-1]["method"] == "exact" else "checked on fresh rows"
