"""The script with which `make` finds Python and builds .venv, on a PATH that holds only chosen programs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import PROJECT

OTHER_PYTHON = '#!/bin/sh\n[ "$1" = -c ] && echo 3.15 || exit 1\n'


@pytest.fixture
def clone(tmp_path):
    """A clone with a .venv from another Python, on a machine whose `python3` is another version."""
    for name in (".python-version", "requirements-dev.txt", "scripts/create_venv.sh"):
        shutil.copy(PROJECT / name, tmp_path)
    for name in ("bin/python3", ".venv/bin/python"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(OTHER_PYTHON)
        (tmp_path / name).chmod(0o755)
    for name in ("cat", "grep", "mktemp", "rm", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def run_script(clone, **variables):
    environment = {"PATH": str(clone / "bin"), "HOME": str(clone), "UV_OFFLINE": "1", **variables}
    return subprocess.run(["/bin/sh", "create_venv.sh"], cwd=clone, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("has_uv", [False, True])
def test_without_the_required_python_it_stops_with_one_message_and_keeps_the_old_venv(clone, has_uv):
    if has_uv:
        (clone / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    result = run_script(clone)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert "requires Python 3.14" in message
    assert (clone / ".venv/bin/python").read_text() == OTHER_PYTHON


def test_a_named_interpreter_of_another_version_is_refused(clone):
    assert "PYTHON=python3 is not Python 3.14" in run_script(clone, PYTHON="python3").stderr


@pytest.mark.outside
def test_a_venv_from_another_python_is_rebuilt_once(clone):
    def run_with_package_index():
        return subprocess.run(["sh", "create_venv.sh"], cwd=clone, capture_output=True, text=True, check=True).stdout

    assert "Creating .venv" in run_with_package_index()
    assert subprocess.check_output([clone / ".venv/bin/python", "-V"], text=True).startswith("Python 3.14")
    assert run_with_package_index() == ""
