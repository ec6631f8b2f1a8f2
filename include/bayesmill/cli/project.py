"""Commands that set up a project."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


class SpecKind(StrEnum):
    SUITE = "suite"
    STUDY = "study"


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the project.")]) -> None:
    """Write a working Airflow project with the example suites and studies."""
    from bayesmill.steps.project import init_project

    init_project(directory)
    print(
        f"Wrote the project to {directory}. In that directory:\n"
        "  bayesmill evaluate include/suites/nightly.yaml --dry-run   see what a suite would ask\n"
        "  python -m bayesmill.airflow.local up                       start Airflow (needs the airflow extra)"
    )


@app.command()
def schema(kind: SpecKind) -> None:
    """Print the JSON Schema of a suite or a study, for editors."""
    from bayesmill.steps.project import generate_spec_schema

    print(generate_spec_schema(kind), end="")
