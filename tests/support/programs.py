"""Finds outside programs, and runs the command line as a user does."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


def require_program(name):
    """The path of a program. A missing one fails the test, so that a service can never be skipped unnoticed."""
    directories = [PROJECT / ".services/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    found = shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))
    return found or pytest.fail(f"{name} is not installed; .ci/run shows how to install it")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "bayesmill", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
