import os
import subprocess
import sys

import pytest

MODULE_SOURCE = """
from bayesmill.inference.sampling.compiler import compile_kernel

@compile_kernel
def double_value(x):
    return 2 * x

print(double_value(21), sum(double_value.stats.cache_hits.values()))
"""
UNWRITABLE_HOME = "__pycache__/unwritable"


@pytest.fixture
def run_read_only_install(tmp_path):
    """A regular file named `__pycache__` blocks the cache even for root, which permissions would not."""
    (tmp_path / "module.py").write_text(MODULE_SOURCE)
    (tmp_path / "__pycache__").touch()
    (tmp_path / "temporary").mkdir()
    inherited = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}

    def run_module(home):
        """Return the kernel's result and its number of cache hits."""
        environment = inherited | {"HOME": str(tmp_path / home), "TMPDIR": str(tmp_path / "temporary")}
        return subprocess.check_output([sys.executable, tmp_path / "module.py"], env=environment, text=True).split()

    return run_module


@pytest.mark.parametrize("home", ["home", UNWRITABLE_HOME])
def test_read_only_install_compiles_once(run_read_only_install, home):
    assert run_read_only_install(home) == ["42", "0"]
    assert run_read_only_install(home) == ["42", "1"]


def test_world_writable_cache_directory_is_not_used(run_read_only_install, tmp_path):
    run_read_only_install(UNWRITABLE_HOME)
    (tmp_path / "temporary" / f"bayesmill-kernels-{os.getuid()}").chmod(0o777)
    assert run_read_only_install(UNWRITABLE_HOME) == ["42", "0"]


def test_cached_kernel_loads_without_the_compiler_which_still_works_afterwards(tmp_path):
    (tmp_path / "module.py").write_text(MODULE_SOURCE + "import sys; print('numba.np.arraymath' in sys.modules)")

    def run_script(script):
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()

    assert run_script("import module") == ["42", "0", "True"]
    assert run_script("import module; print(module.double_value(0.25))") == ["42", "1", "False", "0.5"]
