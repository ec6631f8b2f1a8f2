"""Arguments and options that several commands share."""

from typing import Annotated, Any

import typer

from bayesmill.errors import InputError

NetworkArgument = Annotated[
    str, typer.Argument(metavar="NETWORK", help="A file, an s3:// address or the name of a distilled study.")
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", envvar="BAYESMILL_STORE", help="A directory or s3://bucket/prefix.", show_default="./store"
    ),
]
RunIdOption = Annotated[str | None, typer.Option("--run-id", help="Give an earlier run's ID to resume it.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the calls, a cost range and a sample prompt, and call no model.")
]
GivenOption = Annotated[
    list[str] | None,
    typer.Option("--given", metavar="VAR=STATE", help="An observation. Repeat a variable for any of its states."),
]
DoOption = Annotated[
    list[str] | None, typer.Option("--do", metavar="VAR=STATE", help="An intervention. Repeat for more.")
]
EncodingOption = Annotated[
    str | None, typer.Option("--encoding", help="The encoding of a CSV input, such as cp1252.", show_default="utf-8")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the rows as a JSON list.")]
OutputNetworkOption = Annotated[str, typer.Option("--out", metavar="NETWORK", help="Where to save the new network.")]
WeightOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Respondents' weights.", show_default="weight")
]
UnweightedOption = Annotated[bool, typer.Option("--unweighted", help="Count every respondent once.")]
SeedOption = Annotated[int, typer.Option(help="Matters only where inference has to sample.")]


def parse_given(pairs: list[str] | None, variables: tuple[str, ...]) -> dict[str, Any]:
    """Parse VAR=STATE `pairs`. Either side may contain `=`, so the longest matching name in `variables` is used.

    A variable with several states maps to a list of them.
    """
    given: dict[str, list[str]] = {}
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"Write the observation {pair!r} as VAR=STATE.")
        name = max((name for name in variables if pair.startswith(f"{name}=")), key=len, default=pair.split("=")[0])
        state = pair[len(name) + 1 :]
        if state not in given.setdefault(name, []):
            given[name].append(state)
    return {name: states if len(states) > 1 else states[0] for name, states in given.items()}


def select_weight(weight: str | None, unweighted: bool) -> str | bool | None:
    if weight and unweighted:
        raise InputError("Give --weight or --unweighted, not both.")
    return False if unweighted else weight
