"""Runs the named benchmarks, or all of them, and prints one Markdown table."""

import os
import pkgutil
import subprocess
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from benchmarks.measure import Measurement

MODULE_PREFIX = "bench_"


def format_row(result: Measurement) -> str:
    comparator = "≥" if result.higher_is_better else "≤"
    target = "" if result.target is None else f"{comparator} {result.target:g}{result.unit}"
    verdict = {True: "met", False: "**missed**", None: ""}[result.is_target_met]
    value = f"{result.value:,.0f}" if abs(result.value) >= 100 else f"{result.value:.3g}"
    return f"| {result.workload} | {result.baseline} | {value}{result.unit} | {target} | {verdict} | {result.detail} |"


def print_rows(name: str) -> None:
    table_stream = sys.stdout
    with redirect_stdout(sys.stderr):
        for result in import_module(f"benchmarks.{MODULE_PREFIX}{name}").run_benchmark():
            print(format_row(result), file=table_stream, flush=True)


def main() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    names = sys.argv[1:] or [name.removeprefix(MODULE_PREFIX) for name in modules if name.startswith(MODULE_PREFIX)]
    print("| Work | Against | Measured | Target | | Detail |\n|---|---|---|---|---|---|", flush=True)
    # One process per benchmark, so that none inherits another's threads, caches or memory.
    script = "import sys; from benchmarks.__main__ import print_rows; print_rows(sys.argv[1])"
    failed_names = [name for name in names if subprocess.call([sys.executable, "-c", script, name])]
    sys.exit(f"These benchmarks failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
