"""The commands crosstab and compare."""

import shutil
from itertools import batched
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bayesmill.cli.options import GivenOption, JsonOption, NetworkArgument, SeedOption, StoreOption, parse_given
from bayesmill.cli.output import print_rows
from bayesmill.cli.share_output import format_shares, print_method, print_side_by_side
from bayesmill.errors import InputError
from bayesmill.progress import logger

if TYPE_CHECKING:
    import pandas as pd

    from bayesmill.network.model import Network

app = typer.Typer()
_MAX_SIDE_BY_SIDE_GROUPS = 4


@app.command()
def crosstab(
    network: NetworkArgument,
    variables: Annotated[list[str], typer.Argument(metavar="VARIABLE...", help="What to break down.")],
    by: Annotated[list[str], typer.Option(metavar="VAR", help="What forms the groups. Repeat to cross several.")],
    given: GivenOption = None,
    among: Annotated[
        Literal["asked", "everyone"], typer.Option(help="The denominator of a question with skip logic.")
    ] = "everyone",
    seed: SeedOption = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show shares within each group, with 95% intervals."""
    from bayesmill.simulation.analysis import crosstabs
    from bayesmill.steps.networks import load

    loaded_network = load(network, store)
    conditions = parse_given(given, loaded_network.names)
    rows = crosstabs.crosstab(loaded_network, variables, by, conditions, among=among, seed=seed)
    if as_json:
        return print_rows(rows, as_json)
    if among == "everyone" and any(loaded_network[name].variable.not_asked for name in variables):
        logger.info("Shares are of everyone, including those not asked. --among asked leaves them out.")
    return _print_crosstab(rows)


def _print_crosstab(rows: pd.DataFrame) -> None:
    """Set a few groups side by side. Give each of many a line, with the states in panels that fit the terminal."""
    import pandas as pd

    cells = rows.assign(text=format_shares(rows))
    if "asked_share" in rows:
        bases = cells[cells.groupby("variable")["asked_share"].transform("min") < 1].drop_duplicates(
            ["group", "variable"]
        )
        bases = bases.assign(state="(share asked)", text=bases["asked_share"].map("{:.1%}".format))
        cells = pd.concat([bases, cells]).sort_index(kind="stable")
    cells["group"] = [
        f"{group} ({share:.1%})" for group, share in zip(cells["group"], cells["group_share"], strict=True)
    ]
    blocks = dict(iter(cells.groupby("group", sort=False)))
    if len(blocks) <= _MAX_SIDE_BY_SIDE_GROUPS:
        labels = next(iter(blocks.values()))
        labels.attrs = rows.attrs
        return print_side_by_side(labels, {group: list(block["text"]) for group, block in blocks.items()}, rows)
    width = shutil.get_terminal_size((120, 24)).columns
    for name, block in cells.groupby("variable", sort=False):
        columns = {state: list(column) for state, column in block.groupby("state", sort=False)["text"]}
        column_width = 2 + max(len(text) for state, column in columns.items() for text in (state, *column))
        panel_size = max(1, (width - max(map(len, [name, *blocks]))) // column_width)
        for states in batched(columns, panel_size, strict=False):
            panel = pd.DataFrame({state: columns[state] for state in states}, index=list(blocks))
            print(panel.rename_axis(columns=name).to_string(), end="\n\n")
    return print_method(rows, rows.attrs["method"], cells["text"])


@app.command()
def compare(
    network: NetworkArgument,
    first: Annotated[list[str] | None, typer.Option(metavar="VAR=STATE", help="An answer of one profile.")] = None,
    second: Annotated[list[str] | None, typer.Option(metavar="VAR=STATE", help="An answer of the other.")] = None,
    given: GivenOption = None,
    variables: Annotated[list[str] | None, typer.Option("--show", metavar="VAR", help="Show only these.")] = None,
    seed: SeedOption = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set two profiles side by side. A profile with no answers of its own is everyone who matches --given."""
    from bayesmill.simulation.analysis import crosstabs
    from bayesmill.steps.networks import load

    if not first and not second:
        raise InputError("Say how the profiles differ, as in --first age=18-29 --second age=65+.")
    loaded_network = load(network, store)
    profiles = {
        label: _parse_profile(given, answers, loaded_network)
        for label, answers in (("first", first), ("second", second))
    }
    rows = crosstabs.compare(loaded_network, profiles, variables, seed=seed)
    if as_json:
        return print_rows(rows, as_json)
    first_rows, second_rows = (rows.loc[rows["profile"] == label] for label in profiles)
    columns = {
        "first": format_shares(first_rows),
        "second": format_shares(second_rows),
        "difference": format_shares(second_rows, "difference", sign="+"),
    }
    return print_side_by_side(first_rows, columns, rows)


def _parse_profile(given: list[str] | None, answers: list[str] | None, network: Network) -> dict[str, Any]:
    """A profile's own answers narrow `given`, whereas repeating a variable in one option widens it."""
    from bayesmill.network.conditions import decode_conditions, encode_conditions, intersect_conditions

    shared, own = (encode_conditions(network, parse_given(pairs, network.names)) for pairs in (given, answers))
    if (conditions := intersect_conditions(shared, own)) is None:
        raise InputError(f"The profile {' '.join(answers or ())} contradicts --given. Remove its variable from one.")
    return decode_conditions(network, conditions)
